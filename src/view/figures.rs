//! The columns and keys that counters add to a table.

use std::io;

use serde_json::{Map, Value, json};

use super::data::{record, write_csv, write_json};
use super::table::Column;
use super::units::Unit;
use super::{Format, Sink};
use crate::analysis::{Amount, Ratio, Scope, Selected, Series};

pub struct Figures<'a> {
    selected: &'a Selected<'a>,
    scope: Scope,
    beside: Vec<usize>,
    ratios: Vec<Ratio>,
    /// Which of a row's amounts its cells and ratios show.
    pick: fn(Amount) -> u64,
    headings: Vec<String>,
    pub main_heading: String,
}

fn heading(selected: &Selected, series: &Series, scope: Scope) -> String {
    let mark = if row_caveat(selected, series, scope).is_some() { "~" } else { "" };
    format!("{mark}{}", Unit::of(selected, series).heading())
}

pub fn ratio_text(ratio: &Ratio, value: f64) -> String {
    match value {
        _ if ratio.is_share => format!("{:.2}%", 100.0 * value),
        ..100.0 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}

/// Why a series is not an exact count, if it is not.
pub fn caveat(selected: &Selected, series: &Series) -> Option<String> {
    let (counter, coverage) = (series.metric.counter(selected.profile)?, series.coverage);
    let uncounted = selected.threads.len() - coverage.counted_threads;
    let turns = coverage.running_share().map(|share| match counter.skips_cores {
        true => format!("on one kind of core, for {:.1}% of the time", 100.0 * share),
        false => format!("scaled, as it ran for {:.1}% of the time", 100.0 * share),
    });
    let threads = format!("not counted on {uncounted} of {} threads", selected.threads.len());
    let caveats: Vec<_> = turns.into_iter().chain((uncounted > 0).then_some(threads)).collect();
    (!caveats.is_empty() && coverage.counted_threads > 0).then(|| caveats.join(", and "))
}

/// Likewise for the rows of a table, which can be estimates where their sum is exact.
pub fn row_caveat(selected: &Selected, series: &Series, scope: Scope) -> Option<String> {
    let (counter, coverage) = (series.metric.counter(selected.profile)?, series.coverage);
    let has_lines = scope == Scope::Code && counter.is_sampled && coverage.counted_threads > 0;
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let notable = |share: f64, least| (share >= least).then(|| percent(share));
    let in_turns = coverage.sampling_share().filter(|_| has_lines && !counter.skips_cores);
    let in_turns = in_turns.map(percent).map(|share| {
        format!("sampled for only {share} of the time, so brief stretches can be missed")
    });
    let barely = notable(coverage.barely_sampled, 0.25).filter(|_| has_lines);
    let barely = barely
        .map(|share| format!("{share} is on threads with too few samples to tell their lines"));
    let shared = notable(coverage.apportioned, 0.01).filter(|_| scope == Scope::Threads);
    let shared = shared.map(|share| {
        format!(
            "{share} is from threads too new to have their own counters, and is shared among them"
        )
    });
    let caveats = [caveat(selected, series), in_turns, barely, shared];
    caveats.into_iter().flatten().reduce(|all, one| format!("{all}; {one}"))
}

/// A sentence for each of the shown series whose rows are estimates.
pub fn estimates(selected: &Selected, scope: Scope) -> Vec<String> {
    let shown = [0].into_iter().chain(selected.beside(scope)).map(|index| &selected.series[index]);
    let note = |series: &Series| {
        Some(format!(
            "{}: {}.",
            series.metric.name(selected.profile),
            row_caveat(selected, series, scope)?
        ))
    };
    shown.filter_map(note).collect()
}

/// A series as JSON describes it.
pub fn described(selected: &Selected, series: &Series) -> Value {
    let (unit, coverage) = (Unit::of(selected, series), series.coverage);
    let counter = series.metric.counter(selected.profile);
    json!({
        "unit": unit.word(),
        "total": (coverage.counted_threads > 0).then(|| unit.number(series.total)),
        "definition": counter.map(|counter| counter.formulas.join("; on other hosts, ")),
        "running_share": counter.map(|_| coverage.running_share().unwrap_or(f64::from(coverage.counted_threads > 0))),
        "scaled": counter.is_some_and(|c| !c.skips_cores) && coverage.running_share().is_some(),
        "sampled": counter.is_none_or(|counter| counter.is_sampled),
        "samples": coverage.samples,
        "uncounted_threads": selected.threads.len() - coverage.counted_threads,
    })
}

impl<'a> Figures<'a> {
    pub fn new(selected: &'a Selected, scope: Scope, pick: fn(Amount) -> u64) -> Self {
        let (beside, ratios) = (selected.beside(scope), selected.ratios(scope));
        let counts = beside.iter().map(|&index| heading(selected, &selected.series[index], scope));
        let headings = ratios.iter().map(|ratio| ratio.heading.clone()).chain(counts).collect();
        Self {
            selected,
            scope,
            beside,
            ratios,
            pick,
            headings,
            main_heading: heading(selected, &selected.series[0], scope),
        }
    }

    fn series(&self) -> impl Iterator<Item = (usize, &Series)> {
        self.beside.iter().map(|&index| (index, &self.selected.series[index]))
    }

    /// What was asked for by name is shown however narrow the terminal is.
    pub fn columns(&self) -> impl Iterator<Item = Column<'_>> {
        let chosen =
            self.ratios.iter().map(|_| false).chain(self.series().map(|(_, s)| s.is_chosen));
        let column = |(heading, is_chosen)| {
            if is_chosen { Column::Number(heading) } else { Column::Extra(heading) }
        };
        self.headings.iter().map(String::as_str).zip(chosen).map(column)
    }

    pub fn cells(&self, amounts: &[Option<Amount>]) -> Vec<String> {
        let ratios = self.ratios.iter().map(|ratio| {
            ratio.of(amounts, self.pick).map_or("-".into(), |value| ratio_text(ratio, value))
        });
        let counts = self.series().map(|(index, series)| {
            Unit::of(self.selected, series).cell(amounts[index].map(self.pick))
        });
        ratios.chain(counts).collect()
    }

    /// Explains each `~` under a table.
    pub fn write_notes(&self, sink: &mut Sink) -> io::Result<()> {
        estimates(self.selected, self.scope)
            .iter()
            .try_for_each(|note| sink.screen.paragraph(sink.out, "~ ", note))
    }

    /// A row for JSON or CSV: its name, its amounts, and the `facts` that apply.
    pub fn row(&self, name: String, amounts: &[Option<Amount>], facts: Value) -> Value {
        let pair = |index: usize| {
            let unit = Unit::of(self.selected, &self.selected.series[index]);
            let number = |pick: fn(Amount) -> u64| amounts[index].map(|a| unit.number(pick(a)));
            json!({"self": number(|amount| amount.own), "total": number(|amount| amount.total)})
        };
        let mut row = Map::from_iter([("name".into(), name.into())]);
        for mut fields in [pair(0), record(facts)] {
            fields.as_object_mut().into_iter().for_each(|fields| row.append(fields));
        }
        let named = |(index, series): (_, &Series)| {
            (series.metric.name(self.selected.profile).into(), pair(index))
        };
        let derived = self.ratios.iter().map(|r| (r.key.clone(), r.of(amounts, self.pick).into()));
        let parts: [(_, Map<_, _>); 2] =
            [("metrics", self.series().map(named).collect()), ("derived", derived.collect())];
        row.extend(
            parts
                .into_iter()
                .filter(|part| !part.1.is_empty())
                .map(|(key, part)| (key.into(), part.into())),
        );
        row.into()
    }

    /// The data form that every table of costs shares.
    pub fn write_rows(
        &self,
        sink: &mut Sink,
        columns: &[&str],
        mut rows: Vec<Value>,
    ) -> io::Result<()> {
        let (selected, first) = (self.selected, &self.selected.series[0]);
        let name = |series: &Series| series.metric.name(selected.profile).to_owned();
        if sink.format == Format::Json {
            let shown = [first].into_iter().chain(self.series().map(|(_, series)| series));
            let metrics: Map<_, _> = shown.map(|s| (name(s), described(selected, s))).collect();
            let own = described(selected, first);
            let fields = json!({
                "metric": name(first), "unit": own["unit"], "total": own["total"], "metrics": metrics,
                "estimates": estimates(selected, self.scope), "rows": rows,
            });
            return write_json(sink.out, fields);
        }
        let mut more: Vec<_> = self
            .ratios
            .iter()
            .map(|r| (r.key.clone(), ["derived", &r.key, ""].map(String::from)))
            .collect();
        for (_, series) in self.series() {
            let path = |part: &str| ["metrics".into(), name(series), part.into()];
            more.extend(
                ["self", "total"].map(|part| (format!("{}.{part}", name(series)), path(part))),
            );
        }
        for row in &mut rows {
            for (column, path) in &more {
                let steps = path.iter().filter(|step| !step.is_empty());
                row[column] = steps.fold(&*row, |value, step| &value[step]).clone();
            }
        }
        let columns = columns.iter().copied().chain(more.iter().map(|(column, _)| column.as_str()));
        write_csv(sink.out, &columns.collect::<Vec<_>>(), &rows)
    }
}
