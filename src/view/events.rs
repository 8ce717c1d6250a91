//! The list of events that this host can count.

use std::io;

use serde_json::json;

use super::data::{record, write_csv, write_json};
use super::{Format, Sink};

pub struct EventRow {
    pub name: String,
    pub kind: &'static str,
    pub meaning: String,
    /// Or why it cannot be counted.
    pub definition: Result<String, String>,
}

const KINDS: [(&str, &str); 4] = [
    ("set", "Sets"),
    ("preset", "PAPI presets"),
    ("generic", "Generic events"),
    ("sysfs", "Events that the kernel's drivers name"),
];

/// `hardware` and `natives` are sentences on the host's counters and on libpfm.
pub fn events(
    sink: &mut Sink,
    [hardware, natives]: [&str; 2],
    rows: &[EventRow],
) -> io::Result<()> {
    if sink.format != Format::Table {
        let rows = rows.iter().map(|row| {
            record(json!({
                "name": row.name,
                "kind": row.kind,
                "available": row.definition.is_ok(),
                "meaning": row.meaning,
                "definition": row.definition.as_ref().ok(),
                "reason": row.definition.as_ref().err(),
            }))
        });
        let rows: Vec<_> = rows.collect();
        return match sink.format {
            Format::Json => write_json(sink.out, json!({"hardware": hardware, "rows": rows})),
            _ => write_csv(
                sink.out,
                &["name", "kind", "available", "meaning", "definition", "reason"],
                &rows,
            ),
        };
    }
    sink.screen.paragraph(sink.out, "Hardware ", hardware)?;
    sink.screen.paragraph(sink.out, "libpfm   ", natives)?;
    if rows.is_empty() {
        writeln!(sink.out, "\nNo event matches. --all adds those that this host lacks.")?;
    }
    for (kind, heading) in KINDS {
        let rows: Vec<_> = rows.iter().filter(|row| row.kind == kind).collect();
        let Some(width) = rows.iter().map(|row| row.name.len()).max() else { continue };
        writeln!(sink.out, "\n{heading}")?;
        for row in rows {
            let text = match &row.definition {
                Ok(definition) if row.meaning.is_empty() => definition.clone(),
                Ok(definition) => format!("{}: {definition}", row.meaning),
                Err(reason) => format!("NOT HERE: {reason}"),
            };
            let label = format!("  {:width$}  ", crate::model::inert(&row.name));
            sink.screen.paragraph(sink.out, &label, &text)?;
        }
    }
    Ok(())
}
