//! The columns that all tables of costs share: shares and amounts of the main metric, then ratios,
//! then the other metrics.

use std::io;

use serde_json::{Map, json};

use super::cell::Cell;
use super::columns::{Section, Table};
use super::layout::Fit;
use crate::analysis::{Amount, Ratio, Scope, Selected};
use crate::view::estimates::{description, estimates, row_caveat};
use crate::view::output::Output;
use crate::view::units::Unit;

/// A row's cost without what it calls, or with it.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Own,
    Total,
}

impl Part {
    fn getter(self) -> fn(Amount) -> u64 {
        match self {
            Self::Own => |amount| amount.own,
            Self::Total => |amount| amount.total,
        }
    }
}

/// What a column of costs measures. This is plain data, so that the page can compute it too.
#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    /// The row's share of the main metric.
    Share(Part),
    /// The amount of the series at this position in the selection. The main metric is at 0.
    Amount(usize),
    /// The ratio at this position in [`Costs::ratios`].
    Ratio(usize),
}

/// A row's amount in each series. A row that only separates others has none.
type Amounts = [Option<Amount>];

pub fn main_amount(amounts: &Amounts) -> Amount {
    amounts.first().copied().flatten().unwrap_or_default()
}

pub struct Costs<'a> {
    pub selected: &'a Selected<'a>,
    scope: Scope,
    /// The part that the table is about, which its amounts and ratios show.
    part: Part,
    pub ratios: Vec<Ratio>,
    pub figures: Vec<Figure>,
}

impl<'a> Costs<'a> {
    pub fn new(selected: &'a Selected, scope: Scope, part: Part) -> Self {
        Self::of_series(selected, scope, part, 0, selected.extra_series(scope))
    }

    /// `main` and `beside` are positions among the selection's series.
    pub fn of_series(
        selected: &'a Selected,
        scope: Scope,
        part: Part,
        main: usize,
        beside: Vec<usize>,
    ) -> Self {
        let ratios = selected.ratios(scope);
        let other_part = if part == Part::Own { Part::Total } else { Part::Own };
        let mut figures =
            vec![Figure::Share(part), Figure::Amount(main), Figure::Share(other_part)];
        figures.extend((0..ratios.len()).map(Figure::Ratio));
        figures.extend(beside.into_iter().map(Figure::Amount));
        Self { selected, scope, part, ratios, figures }
    }

    pub fn remove(&mut self, figure: Figure) {
        self.figures.retain(|&other| other != figure);
    }

    /// A `~` marks a metric whose rows are estimates.
    pub fn heading(&self, figure: Figure) -> String {
        match figure {
            Figure::Share(Part::Own) => "Self".into(),
            Figure::Share(Part::Total) => "Total".into(),
            Figure::Ratio(index) => self.ratios[index].heading.clone(),
            Figure::Amount(index) => {
                let series = &self.selected.series[index];
                let mark =
                    if row_caveat(self.selected, series, self.scope).is_some() { "~" } else { "" };
                format!("{mark}{}", Unit::of(self.selected, series).heading())
            }
        }
    }

    fn cell(&self, figure: Figure, part: Part, amounts: &Amounts) -> Cell<'a> {
        match figure {
            Figure::Share(part) => Cell::Share {
                part: part.getter()(main_amount(amounts)),
                whole: self.selected.total(),
            },
            Figure::Amount(index) => {
                let unit = Unit::of(self.selected, &self.selected.series[index]);
                Cell::Amount(unit, amounts[index].map(part.getter()))
            }
            Figure::Ratio(index) => {
                let ratio = &self.ratios[index];
                Cell::Ratio { value: ratio.of(amounts, part.getter()), is_share: ratio.is_share }
            }
        }
    }

    /// Adds the figures to `table`. `is_blank` tells which cells the text leaves empty.
    pub fn add_to<R: 'a>(
        &'a self,
        table: &mut Table<'a, R>,
        amounts: fn(&R) -> &Amounts,
        is_blank: fn(Figure, &R) -> bool,
    ) {
        for &figure in &self.figures {
            let heading = self.heading(figure);
            let cell = move |part| move |row: &R| self.cell(figure, part, amounts(row));
            let is_blank = move |row: &R| is_blank(figure, row);
            match figure {
                Figure::Share(part) => {
                    table.text(Fit::Number, &heading, cell(part)).blank_if(is_blank);
                }
                Figure::Ratio(index) => {
                    let key = &self.ratios[index].key;
                    let column = table.column(key, Fit::Optional, &heading, cell(self.part));
                    column.section(Section::Derived).blank_if(is_blank);
                }
                Figure::Amount(index) => {
                    let series = &self.selected.series[index];
                    let name = series.metric.name(self.selected.profile);
                    // A metric that was asked for by name is shown however narrow the terminal is.
                    let fit =
                        if index == 0 || series.is_chosen { Fit::Number } else { Fit::Optional };
                    for (key, part) in [("self", Part::Own), ("total", Part::Total)] {
                        let column = table.data(key, cell(part));
                        if index > 0 {
                            column.section(Section::Metric(name));
                        }
                        if part == self.part {
                            column.heading(fit, &heading).blank_if(is_blank);
                        }
                    }
                }
            }
        }
    }

    /// Explains each `~` under a table.
    pub fn write_notes(&self, output: &mut Output) -> io::Result<()> {
        estimates(self.selected, self.scope)
            .iter()
            .try_for_each(|note| output.paragraph("~ ", note))
    }

    /// Writes CSV, or JSON that also describes the metrics.
    pub fn write_data<R>(
        &self,
        output: &mut Output,
        table: &Table<R>,
        rows: &[R],
    ) -> io::Result<()> {
        let selected = self.selected;
        let shown = [0]
            .into_iter()
            .chain(selected.extra_series(self.scope))
            .map(|index| &selected.series[index]);
        let metrics: Map<_, _> = shown
            .map(|series| {
                (series.metric.name(selected.profile).into(), description(selected, series))
            })
            .collect();
        let main = description(selected, &selected.series[0]);
        let fields = json!({
            "metric": selected.metric().name(selected.profile),
            "unit": main["unit"],
            "total": main["total"],
            "metrics": metrics,
            "estimates": estimates(selected, self.scope),
        });
        table.write_data(output, fields, rows)
    }
}
