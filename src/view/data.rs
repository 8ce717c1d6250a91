//! JSON and CSV, for programs.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::model::{inert, is_active};

const SCHEMA: u32 = 1;

/// Leaves out the keys that do not apply.
pub fn record(mut fields: Value) -> Value {
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    fields
}

/// Appends the keys of `more`.
pub fn extend(record: &mut Value, mut more: Value) {
    record
        .as_object_mut()
        .zip(more.as_object_mut())
        .into_iter()
        .for_each(|(all, more)| all.append(more));
}

pub fn write_json(out: &mut dyn Write, fields: Value) -> io::Result<()> {
    let mut object = Map::from_iter([("schema".to_owned(), SCHEMA.into())]);
    object.extend(fields.as_object().cloned().unwrap_or_default());
    // JSON lets these through, and it is often printed to a terminal.
    let mut text = String::new();
    for character in serde_json::to_string_pretty(&object)?.chars() {
        if is_active(character) && character != '\n' {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    writeln!(out, "{text}")
}

/// Text that a spreadsheet would take for a formula gets the quote that marks it as text.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::Number(number) => return number.to_string(),
        Value::String(text) => inert(text).into_owned(),
        other => inert(&other.to_string()).into_owned(),
    };
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

pub fn write_csv(out: &mut dyn Write, columns: &[&str], rows: &[Value]) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|&column| cell(&column.into())))?;
    for row in rows {
        writer.write_record(columns.iter().map(|&column| cell(&row[column])))?;
    }
    out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_text_becomes_a_formula_and_numbers_stay_numbers() {
        let cells = [json!("=1+1"), json!(" @x"), json!("\t-2"), json!(-2), json!("a=b")]
            .map(|value| cell(&value));
        assert_eq!(cells, ["'=1+1", "' @x", r"\x09-2", "-2", "a=b"]);
    }
}
