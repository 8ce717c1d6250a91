//! The commands that write a profile as a file.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::arguments::{ExportArguments, ExportFormat, FlameArguments, HtmlArguments};
use super::console;
use super::read::{check_one_metric, note_estimates, with_selected};
use super::staging::{is_stdout, to_database, to_directory, to_file};
use crate::analysis::{self, Metric, Order, Scope, Selected, Shape};
use crate::model::Readers;
use crate::{export, view};

pub fn save(what: &str, path: &Path, bytes: &[u8], readers: Readers) -> anyhow::Result<()> {
    to_file(path, readers, |out| Ok(out.write_all(bytes)?))?;
    if !is_stdout(path) {
        console::say(&format!("{what}: {}\n", view::path_text(path)));
    }
    Ok(())
}

/// Prepares a default path inside the profile. A profile can come from anybody, so a link or a pipe
/// at that path is removed, never written through.
fn in_profile(path: PathBuf) -> anyhow::Result<PathBuf> {
    if path.symlink_metadata().is_ok_and(|entry| !entry.is_file() && !entry.is_dir()) {
        std::fs::remove_file(&path).with_context(|| {
            format!("{} is not an ordinary file. Choose another place with -o", path.display())
        })?;
    }
    Ok(path)
}

pub fn flame(
    FlameArguments { output, split, reverse, lines, source }: FlameArguments,
) -> anyhow::Result<()> {
    with_selected(source, true, |directory, selected| {
        check_one_metric(selected)?;
        let branches = analysis::calls(selected, Shape { split, reverse, lines }, Order::Name);
        let svg = view::flame_graph(selected, &branches, reverse)?;
        let svg = svg.with_context(|| {
            format!("there is nothing to draw. {}", view::nothing_matches(selected))
        })?;
        let is_default_view = !selected.is_narrowed
            && selected.metric() == Metric::Cpu
            && !selected.internals
            && split.is_none()
            && !reverse
            && !lines;
        let default_path = if is_default_view {
            directory.flame_graph()
        } else {
            directory.path().join("flame-view.svg")
        };
        let path = output.map_or_else(|| in_profile(default_path), Ok)?;
        save("Flame graph", &path, svg.as_bytes(), selected.profile.readers)
    })
}

pub fn html(HtmlArguments { brief, output, mut source }: HtmlArguments) -> anyhow::Result<()> {
    source.selection.has_memory = true;
    let options = source.selection.clone().into_selection().options();
    with_selected(source, true, |directory, selected| {
        let (name, page) = match brief {
            true => ("brief.html", view::brief(selected, &options)),
            false => ("profile.html", view::page(selected, &options)?),
        };
        let path = output.map_or_else(|| in_profile(directory.path().join(name)), Ok)?;
        save("Page", &path, page.as_bytes(), selected.profile.readers)
    })
}

fn write_stream(
    out: &mut dyn Write,
    format: ExportFormat,
    selected: &Selected,
) -> anyhow::Result<()> {
    match format {
        ExportFormat::Pprof => out.write_all(&export::pprof(selected))?,
        ExportFormat::Firefox => export::firefox(out, selected)?,
        ExportFormat::Cubex => export::cubex(out, selected)?,
        ExportFormat::Csv => view::tidy_csv(out, selected)?,
        _ => export::folded(out, selected)?,
    }
    Ok(())
}

pub fn export(
    ExportArguments { format, output, mut source }: ExportArguments,
) -> anyhow::Result<()> {
    use ExportFormat::{Cubex, Firefox, Folded, Otf2, Pprof, Sqlite};
    let path = &output.unwrap_or("-".into());
    let needs_path = matches!(format, Otf2 | Sqlite)
        || matches!(format, Pprof | Cubex) && io::stdout().is_terminal();
    ensure!(
        !needs_path || !is_stdout(path),
        "this format is not text. Say where to write it with -o."
    );
    let has_one_metric = matches!(format, Folded | Firefox);
    source.selection.has_memory = !has_one_metric;
    with_selected(source, true, |directory, selected| {
        if has_one_metric {
            check_one_metric(selected)?;
        }
        ensure!(
            format == Folded || !selected.threads.is_empty(),
            "nothing was recorded, so there is nothing to export"
        );
        if !has_one_metric || !selected.metric().is_time() {
            note_estimates(selected, Scope::Code);
        }
        let readers = selected.profile.readers;
        match format {
            Otf2 => to_directory(path, readers, export::otf2(selected)?),
            Sqlite => {
                let name = std::path::absolute(directory.path())
                    .context("cannot find the working directory")?;
                to_database(path, readers, |path| {
                    export::sqlite(path, selected, &name.to_string_lossy())
                })
            }
            _ if format == Pprof
                || format != Cubex
                    && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz")) =>
            {
                to_file(path, readers, |out| {
                    let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
                    write_stream(&mut packed, format, selected)?;
                    Ok(packed.into_inner().map_err(|failure| failure.into_error())?.try_finish()?)
                })
            }
            _ => to_file(path, readers, |out| write_stream(out, format, selected)),
        }
    })
}
