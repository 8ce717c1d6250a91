//! Numbers as people read them.

use serde_json::Value;

use crate::analysis::{Metric, Selected, Series};

/// How the amounts of one series are written.
pub struct Unit<'a> {
    metric: Metric,
    name: &'a str,
    total: u64,
}

impl<'a> Unit<'a> {
    pub fn of(selected: &Selected<'a>, series: &Series) -> Self {
        let metric = series.metric;
        Self { metric, name: metric.name(selected.profile), total: series.total }
    }

    pub fn main(selected: &Selected<'a>) -> Self {
        Self::of(selected, &selected.series[0])
    }

    pub fn word(&self) -> &'static str {
        if self.metric.is_time() { "seconds" } else { "events" }
    }

    /// For a sentence.
    pub fn title(&self) -> &'a str {
        match self.metric {
            Metric::Cpu => "CPU time",
            Metric::Wall => "Wall time",
            Metric::Counter(_) => self.name,
        }
    }

    pub fn heading(&self) -> String {
        match self.metric {
            Metric::Cpu => "CPU s".into(),
            Metric::Wall => "Wall s".into(),
            Metric::Counter(_) => {
                let is_preset = self.name.to_uppercase().starts_with("PAPI_");
                self.name.get(if is_preset { 5 } else { 0 }..).unwrap_or(self.name).into()
            }
        }
    }

    pub fn number(&self, amount: u64) -> Value {
        if self.metric.is_time() { seconds(amount).into() } else { amount.into() }
    }

    /// For a sentence.
    pub fn amount(&self, amount: u64) -> String {
        self.cell(Some(amount)) + if self.metric.is_time() { " s" } else { "" }
    }

    pub fn cell(&self, amount: Option<u64>) -> String {
        match amount {
            None => "not counted".into(),
            Some(nanos) if self.metric.is_time() => seconds_of(nanos, self.total),
            Some(count) => abridged(count),
        }
    }
}

pub fn nothing_matches(selected: &Selected) -> String {
    format!("No {} matches this selection.", Unit::main(selected).title().replace("Wall", "wall"))
}

/// `123456`, `1.23M`, `45.6G`
fn abridged(count: u64) -> String {
    let steps = [(1e6, 'M'), (1e9, 'G'), (1e12, 'T'), (1e15, 'P')];
    let Some((size, suffix)) = steps.into_iter().rfind(|step| count as f64 >= step.0) else {
        return count.to_string();
    };
    let value = count as f64 / size;
    let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
    format!("{value:.decimals$}{suffix}")
}

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// For a column: with as many decimals as the total makes worthwhile.
pub fn seconds_of(nanos: u64, total: u64) -> String {
    let decimals = match seconds(total) {
        ..10.0 => 3,
        ..1000.0 => 2,
        _ => 1,
    };
    format!("{:.decimals$}", seconds(nanos))
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
