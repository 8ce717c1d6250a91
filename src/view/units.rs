//! Numbers as people read them.

use serde_json::Value;

use crate::analysis::{Metric, NamedRun, Selected, Series};

/// How the amounts of one series are written.
#[derive(Clone, Copy)]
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

    /// The unit of the run that has more of the main metric, so that both get the same decimals.
    pub fn of_larger([before, after]: [&'a NamedRun; 2]) -> Self {
        let is_after = after.selected.total() > before.selected.total();
        Self::main(if is_after { &after.selected } else { &before.selected })
    }

    pub fn word(&self) -> &'static str {
        match self.metric {
            Metric::Cpu | Metric::Wall => "seconds",
            Metric::Counter(_) => "events",
            Metric::Memory(_) => "bytes",
        }
    }

    /// The metric's name in a sentence.
    pub fn title(&self) -> &'a str {
        match self.metric {
            Metric::Cpu => "CPU time",
            Metric::Wall => "Wall time",
            Metric::Counter(_) => self.name,
            Metric::Memory(_) => "Memory at the peak",
        }
    }

    pub fn heading(&self) -> String {
        match self.metric {
            Metric::Cpu => "CPU s".into(),
            Metric::Wall => "Wall s".into(),
            Metric::Memory(_) => "Memory".into(),
            Metric::Counter(_) => {
                let is_preset = self.name.to_uppercase().starts_with("PAPI_");
                self.name.get(if is_preset { 5 } else { 0 }..).unwrap_or(self.name).into()
            }
        }
    }

    /// An amount for programs.
    pub fn number(&self, amount: u64) -> Value {
        if self.metric.is_time() { seconds(amount).into() } else { amount.into() }
    }

    /// An amount in a sentence, with its unit.
    pub fn amount(&self, amount: u64) -> String {
        self.text(Some(amount)) + if self.metric.is_time() { " s" } else { "" }
    }

    /// An amount in a column, whose heading has the unit.
    pub fn text(&self, amount: Option<u64>) -> String {
        match amount {
            None => "not counted".into(),
            Some(nanos) if self.metric.is_time() => seconds_of(nanos, self.total),
            Some(count) if self.metric.is_memory() => bytes(count),
            Some(count) => abridged(count),
        }
    }
}

pub fn nothing_matches(selected: &Selected) -> String {
    format!(
        "No {} matches this selection.",
        Unit::main(selected).title().replace("Wall", "wall").replace("Memory", "memory")
    )
}

/// `123456`, `1.23M`, `45.6G`
pub fn abridged(count: u64) -> String {
    let steps = [(1e6, 'M'), (1e9, 'G'), (1e12, 'T'), (1e15, 'P')];
    let Some((size, suffix)) = steps.into_iter().rfind(|step| count as f64 >= step.0) else {
        return count.to_string();
    };
    let value = count as f64 / size;
    let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
    format!("{value:.decimals$}{suffix}")
}

/// `512 B`, `1.50 KB`, `300 MB`. Each unit is 1024 of the one before, as batch systems count.
pub fn bytes(count: u64) -> String {
    let units = (1..)
        .zip(["KB", "MB", "GB", "TB", "PB"])
        .map(|(power, unit)| (count as f64 / 1024f64.powi(power), unit));
    let Some((value, unit)) = units.take_while(|own| own.0 >= 1.0).last() else {
        return format!("{count} B");
    };
    let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
    format!("{value:.decimals$} {unit}")
}

/// `45 s`, `12 minutes`, `3 days`
pub fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3600.0, "hours"), (60.0, "minutes")];
    let (length, unit) = units.into_iter().find(|own| seconds >= 2.0 * own.0).unwrap_or((1.0, "s"));
    format!("{:.0} {unit}", seconds / length)
}

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}

/// Seconds, with as many decimals as the size of `total` makes worthwhile.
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

pub fn whole_percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

pub fn ratio_text(value: f64, is_share: bool) -> String {
    match value {
        _ if is_share => format!("{:.2}%", 100.0 * value),
        ..100.0 => format!("{value:.2}"),
        _ => format!("{value:.0}"),
    }
}

/// `1 rank`, `2 ranks`
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
