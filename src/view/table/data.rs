//! Writing JSON and CSV that are safe to print and to open in a spreadsheet.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::model::{inert, is_active};

const SCHEMA: u32 = 1;

/// Appends the keys of `more`.
pub fn extend(record: &mut Value, more: Value) {
    if let (Value::Object(record), Value::Object(more)) = (record, more) {
        record.extend(more);
    }
}

pub fn write_json(out: &mut dyn Write, fields: Value) -> io::Result<()> {
    let mut object = json!({"schema": SCHEMA});
    extend(&mut object, fields);
    // JSON allows some characters that a terminal acts on, and it is often printed to one.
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

pub fn write_csv(out: &mut dyn Write, rows: impl Iterator<Item = Vec<Value>>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(cell))?;
    }
    out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_becomes_a_formula_and_numbers_stay_numbers() {
        let cells = [json!("=1+1"), json!(" @x"), json!("\t-2"), json!(-2), json!("a=b")]
            .map(|value| cell(&value));
        assert_eq!(cells, ["'=1+1", "' @x", r"\x09-2", "-2", "a=b"]);
    }
}
