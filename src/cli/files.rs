//! The commands that write a profile as a file. None leaves one half written.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::arguments::{ExportArguments, ExportFormat, FlameArguments, HtmlArguments};
use super::console;
use super::read::{check_one_metric, note_estimates, with_selected};
use crate::analysis::{self, Metric, Order, Scope, Selected, Shape};
use crate::model::inert;
use crate::store::{is_record, staging_file};
use crate::{export, view};

fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Where the file really goes: a link stays a link.
fn destination(path: &Path) -> anyhow::Result<PathBuf> {
    ensure!(!is_record(path), "it is part of a profile, which is never overwritten");
    Ok(path.canonicalize().or_else(|_| std::path::absolute(path))?)
}

fn explained<T>(path: &Path, result: anyhow::Result<T>) -> anyhow::Result<T> {
    result.map_err(|error| {
        anyhow::anyhow!("cannot write {}: {error:#}. Choose another place with -o.", path.display())
    })
}

fn to_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let into = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    if is_stdout(path) {
        return into(&mut io::stdout().lock());
    }
    let replace = || {
        // A pipe or a device cannot be replaced.
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return into(&mut File::create(path)?);
        }
        let path = destination(path)?;
        let mut file = staging_file(&path)?;
        into(file.as_file_mut())?;
        file.persist(path).map_err(|failure| failure.error)?;
        Ok(())
    };
    explained(path, replace())
}

fn save(what: &str, path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    to_file(path, |out| Ok(out.write_all(bytes)?))?;
    if !is_stdout(path) {
        console::say(&format!("{what}: {}\n", inert(&path.to_string_lossy())));
    }
    Ok(())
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
        let is_standard = !selected.is_narrowed
            && selected.metric() == Metric::Cpu
            && !selected.internals
            && split.is_none()
            && !reverse
            && !lines;
        let path = output.unwrap_or_else(|| {
            if is_standard {
                directory.flame_graph()
            } else {
                directory.path().join("flame-view.svg")
            }
        });
        save("Flame graph", &path, svg.as_bytes())
    })
}

pub fn html(HtmlArguments { output, source }: HtmlArguments) -> anyhow::Result<()> {
    with_selected(source, true, |directory, selected| {
        let path = output.unwrap_or_else(|| directory.path().join("profile.html"));
        save("Page", &path, view::page(selected)?.as_bytes())
    })
}

fn to_directory(
    path: &Path,
    write: impl FnOnce(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let path = destination(path)?;
    ensure!(!path.exists() || path.read_dir()?.next().is_none(), "it is not empty");
    let mut builder = tempfile::Builder::new();
    let staged = builder
        .permissions(Permissions::from_mode(0o777))
        .tempdir_in(path.parent().unwrap_or(&path))?;
    write(staged.path())?;
    Ok(fs::rename(staged.path(), &path)?)
}

fn to_database(path: &Path, add: impl Fn(&Path) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let path = destination(path)?;
    if !path.exists() {
        let staged = staging_file(&path)?;
        add(staged.path())?;
        match staged.persist_noclobber(&path) {
            // Another export was first.
            Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => {}
            result => return Ok(result.map(drop).map_err(|failure| failure.error)?),
        }
    }
    add(&path)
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
        _ => export::folded(out, selected)?,
    }
    Ok(())
}

pub fn export(ExportArguments { format, output, source }: ExportArguments) -> anyhow::Result<()> {
    use ExportFormat::{Cubex, Firefox, Folded, Otf2, Pprof, Sqlite};
    let path = &output.unwrap_or("-".into());
    let needs_path = matches!(format, Otf2 | Sqlite)
        || matches!(format, Pprof | Cubex) && io::stdout().is_terminal();
    ensure!(
        !needs_path || !is_stdout(path),
        "this format is not text. Say where to write it with -o."
    );
    with_selected(source, true, |directory, selected| {
        let has_one_metric = matches!(format, Folded | Firefox);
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
        match format {
            Otf2 => explained(path, to_directory(path, export::otf2(selected)?)),
            Sqlite => {
                let name = std::path::absolute(directory.path())
                    .context("cannot find the working directory")?;
                explained(
                    path,
                    to_database(path, |path| {
                        export::sqlite(path, selected, &name.to_string_lossy())
                    }),
                )
            }
            _ if format == Pprof
                || format != Cubex
                    && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("gz")) =>
            {
                to_file(path, |out| {
                    let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
                    write_stream(&mut packed, format, selected)?;
                    Ok(packed.into_inner().map_err(|failure| failure.into_error())?.try_finish()?)
                })
            }
            _ => to_file(path, |out| write_stream(out, format, selected)),
        }
    })
}
