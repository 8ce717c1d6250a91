//! A list of columns, and the text, CSV and JSON that it makes of rows.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::cell::Cell;
use super::data::{write_csv, write_json};
use super::layout::{Fit, LaidOut, lay_out};
use crate::view::output::{Format, Output};

/// Names keep this width before a detail is left out to make room.
const GOOD_NAME_WIDTH: usize = 36;

/// Text shows the columns in the order of their list. CSV and JSON order them by section first.
pub enum Section<'a> {
    Name,
    Main,
    Detail,
    /// A metric beside the main one: `metrics.NAME.KEY` in JSON, and `NAME.KEY` in CSV.
    Metric(&'a str),
    /// A ratio of metrics: `derived.KEY` in JSON.
    Derived,
    Loop,
}

pub struct Column<'a, R> {
    /// `None` keeps the column out of text.
    heading: Option<(Fit, String)>,
    key: String,
    section: Section<'a>,
    is_in_csv: bool,
    is_in_json: bool,
    cell: Box<dyn Fn(&R) -> Cell<'a> + 'a>,
    is_blank: Box<dyn Fn(&R) -> bool + 'a>,
}

impl<'a, R> Column<'a, R> {
    pub fn heading(&mut self, fit: Fit, heading: &str) -> &mut Self {
        self.heading = Some((fit, heading.into()));
        self
    }

    pub fn section(&mut self, section: Section<'a>) -> &mut Self {
        self.section = section;
        self
    }

    pub fn in_csv(&mut self, is_in_csv: bool) -> &mut Self {
        self.is_in_csv = is_in_csv;
        self
    }

    pub fn in_json(&mut self, is_in_json: bool) -> &mut Self {
        self.is_in_json = is_in_json;
        self
    }

    /// Hides the cells of some rows from people. Programs still get them.
    pub fn blank_if(&mut self, is_blank: impl Fn(&R) -> bool + 'a) -> &mut Self {
        self.is_blank = Box::new(is_blank);
        self
    }

    fn text(&self, row: &R) -> String {
        if (self.is_blank)(row) { String::new() } else { (self.cell)(row).text() }
    }
}

/// The columns of a table whose rows are of type `R`.
pub struct Table<'a, R>(Vec<Column<'a, R>>);

impl<'a, R> Table<'a, R> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds a column to CSV and JSON.
    pub fn data(&mut self, key: &str, cell: impl Fn(&R) -> Cell<'a> + 'a) -> &mut Column<'a, R> {
        let index = self.0.len();
        self.0.push(Column {
            heading: None,
            key: key.into(),
            section: Section::Main,
            is_in_csv: true,
            is_in_json: true,
            cell: Box::new(cell),
            is_blank: Box::new(|_| false),
        });
        &mut self.0[index]
    }

    /// Adds a column to all three forms.
    pub fn column(
        &mut self,
        key: &str,
        fit: Fit,
        heading: &str,
        cell: impl Fn(&R) -> Cell<'a> + 'a,
    ) -> &mut Column<'a, R> {
        self.data(key, cell).heading(fit, heading)
    }

    /// Adds a column to the text alone.
    pub fn text(
        &mut self,
        fit: Fit,
        heading: &str,
        cell: impl Fn(&R) -> Cell<'a> + 'a,
    ) -> &mut Column<'a, R> {
        self.column("", fit, heading, cell).in_csv(false).in_json(false)
    }

    /// Moves the column that was added last, so that it follows the first column of the text.
    pub fn show_last_second(&mut self) {
        if let Some(first) = self.0.iter().position(|column| column.heading.is_some())
            && let [_, later @ ..] = &mut self.0[first..]
            && !later.is_empty()
        {
            later.rotate_right(1);
        }
    }

    fn shown(&self) -> impl Iterator<Item = (Fit, &str, &Column<'a, R>)> {
        self.0.iter().filter_map(|column| {
            column.heading.as_ref().map(|(fit, heading)| (*fit, heading.as_str(), column))
        })
    }

    /// Each heading, with the text that `row` has under it.
    pub fn labelled(&self, row: &R) -> Vec<(&str, String)> {
        self.shown().map(|(_, heading, column)| (heading, column.text(row))).collect()
    }

    /// Whether any text of `row`, apart from its numbers, passes `test`.
    pub fn any_word(&self, row: &R, test: impl Fn(&str) -> bool) -> bool {
        self.shown().any(|(fit, _, column)| !fit.is_number() && test(&column.text(row)))
    }

    pub fn lay_out(&self, rows: &[R], room: usize, good_name_width: usize) -> LaidOut<'_> {
        let columns: Vec<_> = self.shown().map(|(fit, heading, _)| (fit, heading)).collect();
        let cells = |row| self.shown().map(|(.., column)| column.text(row)).collect();
        lay_out(&columns, &rows.iter().map(cells).collect::<Vec<_>>(), room, good_name_width)
    }

    pub fn write_text(&self, output: &mut Output, rows: &[R]) -> io::Result<()> {
        let table = self.lay_out(rows, output.screen.width.unwrap_or(usize::MAX), GOOD_NAME_WIDTH);
        writeln!(output.out, "{}", output.screen.bold(&table.heading))?;
        table.lines.iter().try_for_each(|line| writeln!(output.out, "{line}"))?;
        if table.dropped.is_empty() {
            return Ok(());
        }
        output.paragraph(
            "",
            &format!("No room for {}. Choose with --metric.", table.dropped.join(", ")),
        )
    }

    /// The columns of CSV or of JSON, in the order that users' scripts rely on.
    fn keyed(&self, format: Format) -> Vec<&Column<'a, R>> {
        let is_csv = format == Format::Csv;
        let is_kept =
            |column: &&Column<R>| if is_csv { column.is_in_csv } else { column.is_in_json };
        let mut columns: Vec<_> = self.0.iter().filter(is_kept).collect();
        columns.sort_by_key(|column| match (&column.section, is_csv) {
            (Section::Name, _) => 0,
            (Section::Main, _) => 1,
            (Section::Detail, _) => 2,
            (Section::Metric(_), false) | (Section::Loop, true) => 3,
            (Section::Derived, _) => 4,
            (Section::Metric(_), true) | (Section::Loop, false) => 5,
        });
        columns
    }

    /// A JSON object for each row.
    pub fn records(&self, rows: &[R]) -> Value {
        let columns = self.keyed(Format::Json);
        let record = |row| {
            let mut record = json!({});
            for Column { key, section, cell, .. } in &columns {
                let Some(value) = cell(row).json() else { continue };
                match section {
                    Section::Metric(name) => record["metrics"][name][key] = value,
                    Section::Derived => record["derived"][key] = value,
                    _ => record[key] = value,
                }
            }
            record
        };
        rows.iter().map(record).collect()
    }

    pub fn write_csv(&self, out: &mut dyn Write, rows: &[R]) -> io::Result<()> {
        let columns = self.keyed(Format::Csv);
        let keys = columns.iter().map(|column| match column.section {
            Section::Metric(name) => format!("{name}.{}", column.key).into(),
            _ => column.key.as_str().into(),
        });
        let rows =
            rows.iter().map(|row| columns.iter().map(|column| (column.cell)(row).csv()).collect());
        write_csv(out, [keys.collect()].into_iter().chain(rows))
    }

    /// Writes CSV, or else a JSON object that has `fields` and then `rows`.
    pub fn write_data(&self, output: &mut Output, mut fields: Value, rows: &[R]) -> io::Result<()> {
        if output.format == Format::Csv {
            return self.write_csv(output.out, rows);
        }
        fields["rows"] = self.records(rows);
        write_json(output.out, fields)
    }
}
