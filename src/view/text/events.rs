//! The list of events that this host can count.

use std::io;

use serde_json::json;

use crate::model::inert;
use crate::view::output::{Format, Output};
use crate::view::table::{Table, optional, plain};

pub struct EventRow {
    pub name: String,
    pub kind: &'static str,
    pub meaning: String,
    /// How the event is counted, or why it cannot be.
    pub definition: Result<String, String>,
    /// How a preset that can be counted differs from PAPI's, if it does.
    pub papi_difference: Option<String>,
}

const KINDS: [(&str, &str); 4] = [
    ("set", "Sets"),
    ("preset", "PAPI presets"),
    ("generic", "Generic events"),
    ("sysfs", "Events that the kernel's drivers name"),
];

/// `hardware` and `natives` are sentences on the host's counters and on libpfm.
pub fn events(
    output: &mut Output,
    hardware: &str,
    natives: &str,
    rows: &[EventRow],
) -> io::Result<()> {
    if output.format != Format::Table {
        let mut table = Table::<EventRow>::new();
        table.data("name", |row| plain(&*row.name));
        table.data("kind", |row| plain(row.kind));
        table.data("available", |row| plain(row.definition.is_ok()));
        table.data("meaning", |row| plain(&*row.meaning));
        table.data("definition", |row| optional(row.definition.clone().ok()));
        table.data("reason", |row| optional(row.definition.clone().err()));
        table.data("papi_difference", |row| optional(row.papi_difference.clone()));
        return table.write_data(output, json!({"hardware": hardware}), rows);
    }
    output.paragraph("Hardware ", hardware)?;
    output.paragraph("libpfm   ", natives)?;
    if rows.is_empty() {
        writeln!(output.out, "\nNo event matches. --all adds those that this host lacks.")?;
    }
    for (kind, heading) in KINDS {
        let rows: Vec<_> = rows.iter().filter(|row| row.kind == kind).collect();
        let Some(width) = rows.iter().map(|row| row.name.len()).max() else { continue };
        writeln!(output.out, "\n{heading}")?;
        for row in rows {
            let text = match &row.definition {
                Ok(definition) if row.meaning.is_empty() => definition.clone(),
                Ok(definition) => format!("{}: {definition}", row.meaning),
                Err(reason) => format!("NOT HERE: {reason}"),
            };
            let label = format!("  {:width$}  ", inert(&row.name));
            output.paragraph(&label, &text)?;
            if let Some(difference) = &row.papi_difference {
                let indent = " ".repeat(width + 4);
                output.paragraph(&indent, &format!("Differs: {difference}."))?;
            }
        }
    }
    Ok(())
}
