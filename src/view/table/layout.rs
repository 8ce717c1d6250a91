//! Fitting a table of text into the terminal's width.
//!
//! Room is made in this order: details are cut, names are cut to a good width, details are left
//! out, optional numbers are left out from the right, and last the names are cut further.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::inert;

const GAP: usize = 2;
/// Without a terminal, only a cell that no reader wants whole is cut.
const WIDEST_CELL: usize = 240;
const NARROWEST_DETAIL: usize = 14;
const NARROWEST_NAME: usize = 10;

/// How a column is aligned, and how it gives way in a narrow terminal.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// Aligned right, and never cut.
    Number,
    /// A number that is left out if there is no room.
    Optional,
    /// Brief text, which is never cut.
    Word,
    /// The row's name. It is cut last, in the middle.
    Name,
    /// Cut first, at the end, and left out if there is no room or nothing in it.
    Detail,
}

impl Fit {
    pub fn is_number(self) -> bool {
        matches!(self, Self::Number | Self::Optional)
    }
}

pub struct LaidOut<'a> {
    pub heading: String,
    pub lines: Vec<String>,
    /// The headings of the numbers that were left out.
    pub dropped: Vec<&'a str>,
}

/// Each column is given with its heading.
pub fn lay_out<'a>(
    columns: &[(Fit, &'a str)],
    rows: &[Vec<String>],
    room: usize,
    good_name_width: usize,
) -> LaidOut<'a> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| inert(cell)).collect()).collect();
    let natural = columns.iter().enumerate().map(|(index, &(fit, heading))| {
        match rows.iter().map(|row| row[index].width()).max().unwrap_or(0) {
            0 if fit == Fit::Detail => 0,
            widest => widest.max(heading.width()).min(WIDEST_CELL),
        }
    });
    let widths = narrowed(columns, natural.collect(), room, good_name_width);
    let line = |cells: &[Cow<str>]| {
        let shown = cells.iter().zip(columns).zip(&widths).filter(|(_, width)| **width > 0);
        let padded = shown.map(|((cell, &(fit, _)), &width)| pad(cell, fit, width));
        padded.collect::<Vec<_>>().join(&" ".repeat(GAP)).trim_end().to_owned()
    };
    let headings: Vec<_> = columns.iter().map(|(_, heading)| inert(heading)).collect();
    let dropped =
        columns.iter().zip(&widths).filter(|pair| matches!(pair, ((Fit::Optional, _), 0)));
    LaidOut {
        heading: line(&headings),
        lines: rows.iter().map(|row| line(row)).collect(),
        dropped: dropped.map(|(&(_, heading), _)| heading).collect(),
    }
}

/// A width of 0 leaves its column out.
fn narrowed(
    columns: &[(Fit, &str)],
    mut widths: Vec<usize>,
    room: usize,
    good_name_width: usize,
) -> Vec<usize> {
    let is_too_wide = |widths: &[usize]| {
        widths.iter().filter(|&&w| w > 0).map(|w| w + GAP).sum::<usize>() > room.saturating_add(GAP)
    };
    let with_fit = |fit: Fit| (0..columns.len()).filter(move |&index| columns[index].0 == fit);
    let narrow = |widths: &mut Vec<usize>, fit: Fit, least: usize| {
        while is_too_wide(widths)
            && let Some(widest) = with_fit(fit).max_by_key(|&index| widths[index])
            && widths[widest] > least
        {
            widths[widest] = if least == 0 { 0 } else { widths[widest] - 1 };
        }
    };
    narrow(&mut widths, Fit::Detail, NARROWEST_DETAIL);
    narrow(&mut widths, Fit::Name, good_name_width);
    narrow(&mut widths, Fit::Detail, 0);
    for index in with_fit(Fit::Optional).rev() {
        if is_too_wide(&widths) {
            widths[index] = 0;
        }
    }
    narrow(&mut widths, Fit::Name, NARROWEST_NAME);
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

/// Cuts or pads `cell` to `width`, which must not be 0.
pub fn pad(cell: &str, fit: Fit, width: usize) -> String {
    let tail_width = if fit == Fit::Name { width / 2 } else { 0 };
    let cell: String = if cell.width() > width {
        let tail = fitting(cell.chars().rev(), tail_width).into_iter().rev();
        fitting(cell.chars(), width - 1 - tail_width).into_iter().chain(['…']).chain(tail).collect()
    } else {
        cell.into()
    };
    let padding = " ".repeat(width.saturating_sub(cell.width()));
    if fit.is_number() { padding + &cell } else { cell + &padding }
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
            let columns = [(Fit::Number, "Self"), (Fit::Name, "Line"), (Fit::Detail, "Source")];
            let table = lay_out(&columns, &[vec!["12.5%".into(), name, detail]], width, 36);
            let text = format!("{}\n{}", table.heading, table.lines.join("\n"));
            prop_assert_eq!(text.lines().count(), 2);
            prop_assert!(text.lines().all(|line| line.width() <= width && !line.contains('\x1b')));
            prop_assert!(text.contains("12.5%"));
        }
    }
}
