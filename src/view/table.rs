//! Tables that fit the terminal.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::inert;

const GAP: usize = 2;
const GOOD_NAME: usize = 36;
/// Without a terminal, only a cell that no reader wants whole is cut.
const WIDEST_CELL: usize = 240;

/// What the output can show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Screen {
    pub width: Option<usize>,
    pub has_colour: bool,
}

impl Screen {
    pub fn bold(self, text: &str) -> String {
        let style = if self.has_colour { Style::new().bold() } else { Style::new() };
        format!("{style}{text}{style:#}")
    }

    /// Writes `label`, and beside it `text` broken at spaces to fit.
    pub fn paragraph(self, out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
        let (indent, text) = (label.width(), inert(text));
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
        let options = textwrap::Options::new(room)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let lines = textwrap::wrap(&text, options);
        writeln!(out, "{}{}", self.bold(label), lines.join(&format!("\n{:indent$}", "")))
    }
}

#[derive(Clone, Copy)]
pub enum Column<'a> {
    Number(&'a str),
    /// A number that is left out if there is no room.
    Extra(&'a str),
    /// Brief text, which is never cut.
    Word(&'a str),
    /// What the row is. It is cut last, in the middle.
    Name(&'a str),
    /// Cut first, at the end, and left out if there is no room or nothing in it.
    Detail(&'a str),
}

impl<'a> Column<'a> {
    fn heading(self) -> &'a str {
        let (Self::Number(heading)
        | Self::Extra(heading)
        | Self::Word(heading)
        | Self::Name(heading)
        | Self::Detail(heading)) = self;
        heading
    }
}

pub fn write_table(
    out: &mut dyn Write,
    screen: Screen,
    columns: &[Column],
    rows: &[Vec<String>],
) -> io::Result<()> {
    let table = lay_out(columns, rows, screen.width.unwrap_or(usize::MAX), GOOD_NAME);
    writeln!(out, "{}", screen.bold(&table.heading))?;
    table.lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    if table.dropped.is_empty() {
        return Ok(());
    }
    screen.paragraph(
        out,
        "",
        &format!("No room for {}. Choose with --metric.", table.dropped.join(", ")),
    )
}

pub struct LaidOut<'a> {
    pub heading: String,
    pub lines: Vec<String>,
    /// The headings of the numbers that were left out.
    pub dropped: Vec<&'a str>,
}

/// Names are cut to `good_name` before any detail is left out.
pub fn lay_out<'a>(
    columns: &[Column<'a>],
    rows: &[Vec<String>],
    room: usize,
    good_name: usize,
) -> LaidOut<'a> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| inert(cell)).collect()).collect();
    let natural = columns.iter().enumerate().map(|(index, column)| {
        match rows.iter().map(|row| row[index].width()).max().unwrap_or(0) {
            0 if matches!(column, Column::Detail(_)) => 0,
            widest => widest.max(column.heading().width()).min(WIDEST_CELL),
        }
    });
    let widths = fit(columns, natural.collect(), room, good_name);
    let line = |cells: &mut dyn Iterator<Item = &str>| {
        let shown = cells.zip(columns).zip(&widths).filter(|(_, width)| **width > 0);
        let padded = shown.map(|((cell, column), &width)| pad(cell, *column, width));
        padded.collect::<Vec<_>>().join(&" ".repeat(GAP)).trim_end().to_owned()
    };
    let headings: Vec<_> = columns.iter().map(|column| inert(column.heading())).collect();
    let dropped = columns.iter().zip(&widths).filter(|pair| matches!(pair, (Column::Extra(_), 0)));
    LaidOut {
        heading: line(&mut headings.iter().map(|heading| &**heading)),
        lines: rows.iter().map(|row| line(&mut row.iter().map(|cell| &**cell))).collect(),
        dropped: dropped.map(|(column, _)| column.heading()).collect(),
    }
}

fn fit(columns: &[Column], mut widths: Vec<usize>, room: usize, good_name: usize) -> Vec<usize> {
    const LEAST_DETAIL: usize = 14;
    const LEAST_NAME: usize = 10;
    let is_too_wide = |widths: &[usize]| {
        widths.iter().filter(|&&w| w > 0).map(|w| w + GAP).sum::<usize>() > room.saturating_add(GAP)
    };
    let narrow = |widths: &mut Vec<usize>, details: bool, least: usize| {
        let is_kind = |index: &usize| match columns[*index] {
            Column::Number(_) | Column::Extra(_) | Column::Word(_) => false,
            column => matches!(column, Column::Detail(_)) == details,
        };
        while is_too_wide(widths)
            && let Some(widest) =
                (0..columns.len()).filter(is_kind).max_by_key(|&index| widths[index])
            && widths[widest] > least
        {
            widths[widest] = if least == 0 { 0 } else { widths[widest] - 1 };
        }
    };
    narrow(&mut widths, true, LEAST_DETAIL);
    narrow(&mut widths, false, good_name);
    narrow(&mut widths, true, 0);
    for (index, column) in columns.iter().enumerate().rev() {
        if matches!(column, Column::Extra(_)) && is_too_wide(&widths) {
            widths[index] = 0;
        }
    }
    narrow(&mut widths, false, LEAST_NAME);
    widths
}

/// As many of `characters` as fit in `width`.
fn fitting(characters: impl Iterator<Item = char>, mut width: usize) -> Vec<char> {
    characters
        .take_while(|c| {
            width.checked_sub(c.width().unwrap_or(0)).map(|left| width = left).is_some()
        })
        .collect()
}

/// `width` must not be 0.
pub fn pad(cell: &str, column: Column, width: usize) -> String {
    let tail_width = if matches!(column, Column::Name(_)) { width / 2 } else { 0 };
    let cell: String = if cell.width() > width {
        let tail = fitting(cell.chars().rev(), tail_width).into_iter().rev();
        fitting(cell.chars(), width - 1 - tail_width).into_iter().chain(['…']).chain(tail).collect()
    } else {
        cell.into()
    };
    let padding = " ".repeat(width.saturating_sub(cell.width()));
    if matches!(column, Column::Number(_) | Column::Extra(_)) {
        padding + &cell
    } else {
        cell + &padding
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_fits_the_screen_and_keeps_its_number(
            name in "[a-z漢é\\x1b\\n ]{1,90}",
            detail in "[a-z漢é\\x1b\\t ]{0,90}",
            width in 20..120usize,
        ) {
            let (mut out, screen) = (Vec::new(), Screen { width: Some(width), has_colour: false });
            let columns = [Column::Number("Self"), Column::Name("Line"), Column::Detail("Source")];
            write_table(&mut out, screen, &columns, &[vec!["12.5%".into(), name, detail]]).unwrap();
            let text = String::from_utf8(out).unwrap();
            prop_assert_eq!(text.lines().count(), 2);
            prop_assert!(text.lines().all(|line| line.width() <= width && !line.contains('\x1b')));
            prop_assert!(text.contains("12.5%"));
        }
    }
}
