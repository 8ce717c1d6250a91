//! The time that each file took, and each rank's bytes and calls.

use std::cmp::Reverse;
use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Value, json};

use crate::analysis::{By, FileTime, Selected};
use crate::model::Rank;
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number};
use crate::view::table::{Cell, Table, optional, plain, write_json};
use crate::view::units::{bytes, seconds, seconds_of};

/// JSON has so many of a file's lines.
const MOST_LINES: usize = 10;

fn file_columns<'a>(selected: &'a Selected, total: u64) -> Table<'a, FileTime> {
    let mut table = Table::<FileTime>::new();
    table.data("name", |file| plain(&*file.name));
    table.text(Number, "Share", move |file| Cell::Share { part: file.nanos, whole: total });
    table.column("seconds", Number, "Wall s", move |file| Cell::Seconds {
        nanos: file.nanos,
        scale: total,
    });
    table.text(Name, "File", |file| plain(&*file.name));
    table.column("ranks", Detail, "Ranks", |file| {
        Cell::Numbers(file.ranks.keys().map(|rank| rank.0).collect())
    });
    let main_line = |file: &FileTime| {
        file.lines.first().map(|own| own.0.0.name(selected, By::Line, short_name))
    };
    table.column("line", Detail, "Mostly in", move |file| optional(main_line(file))).in_json(false);
    let lines = |file: &FileTime| {
        let lines = file.lines.iter().take(MOST_LINES).map(|&((subject, function), nanos)| {
            let function = function.map(|id| &selected.code.function(id).name);
            json!({"name": subject.name(selected, By::Line, str::to_owned), "function": function, "seconds": seconds(nanos)})
        });
        plain(lines.collect::<Value>())
    };
    table.data("lines", lines).in_csv(false);
    table
}

fn rank_columns() -> Table<'static, (Rank, [u64; 4])> {
    let mut table = Table::<(Rank, [u64; 4])>::new();
    table.column("rank", Number, "Rank", |row| plain(row.0.0));
    for (at, (key, heading)) in
        [("read_bytes", "Read"), ("written_bytes", "Written")].into_iter().enumerate()
    {
        table.data(key, move |row| plain(row.1[at]));
        table.text(Number, heading, move |row| plain(bytes(row.1[at])));
    }
    table.column("read_calls", Number, "Read calls", |row| plain(row.1[2]));
    table.column("write_calls", Number, "Write calls", |row| plain(row.1[3]));
    table
}

/// Shows at most `limit` files, and in text as many ranks.
pub fn io(
    output: &mut Output,
    selected: &Selected,
    files: &[FileTime],
    limit: usize,
) -> io::Result<()> {
    let total = files.iter().map(|file| file.nanos).sum();
    let (table, files) = (file_columns(selected, total), &files[..files.len().min(limit)]);
    let mut ranks: Vec<_> = selected.io_totals().into_iter().collect();
    match output.format {
        Format::Csv => return table.write_csv(output.out, files),
        Format::Json => {
            let (rows, ranks) = (table.records(files), rank_columns().records(&ranks));
            return write_json(
                output.out,
                json!({"total": seconds(total), "rows": rows, "ranks": ranks}),
            );
        }
        Format::Table if files.is_empty() => writeln!(output.out, "No time in I/O was sampled.")?,
        Format::Table => {
            output.paragraph(
                "",
                &format!(
                    "I/O took {} s of wall time, summed over threads",
                    seconds_of(total, total)
                ),
            )?;
            table.write_text(output, files)?;
        }
    }
    if ranks.is_empty() {
        return output.paragraph(
            "",
            "This profile has no names of files and no counts of bytes. Record again for those.",
        );
    }
    let busiest = if ranks.len() > limit {
        format!(", for the {limit} busiest ranks")
    } else {
        String::new()
    };
    ranks.sort_by_key(|(_, own)| Reverse(own[0].saturating_add(own[1])));
    ranks.truncate(limit);
    ranks.sort_unstable();
    writeln!(output.out)?;
    output.paragraph(
        "",
        &format!("System calls in the whole run, on pipes and sockets too{busiest}"),
    )?;
    rank_columns().write_text(output, &ranks)
}
