//! The typed values of a table, and how each is written for people and for programs.

use hpcrun_unwinder::short_name;
use serde_json::Value;

use crate::model::ranges;
use crate::view::units::{Unit, percent, ratio_text, seconds, seconds_of, whole_percent};

pub enum Cell<'a> {
    /// The column does not apply to the row, so JSON leaves its key out.
    Absent,
    /// Written as it is. `null` is blank in text and CSV.
    Plain(Value),
    /// The name of some code. People see it without its parameters.
    Symbol(String),
    /// Time or events. `None` was not counted.
    Amount(Unit<'a>, Option<u64>),
    Share {
        part: u64,
        whole: u64,
    },
    /// `None` is withheld for too few samples.
    Ratio {
        value: Option<f64>,
        is_share: bool,
    },
    /// Nanoseconds. The size of `scale` decides how many decimals people see.
    Seconds {
        nanos: u64,
        scale: u64,
    },
    /// A number, and how many decimals people see.
    Decimal(f64, usize),
    /// A fraction, which people see as a whole percentage.
    Percent(f64),
    /// A list in JSON, and `0-3,8` elsewhere.
    Numbers(Vec<u32>),
}

pub fn plain(value: impl Into<Value>) -> Cell<'static> {
    Cell::Plain(value.into())
}

pub fn optional(value: Option<impl Into<Value>>) -> Cell<'static> {
    value.map_or(Cell::Absent, plain)
}

impl<'a> Unit<'a> {
    pub fn cell(self, amount: u64) -> Cell<'a> {
        Cell::Amount(self, Some(amount))
    }
}

impl Cell<'_> {
    pub fn text(self) -> String {
        match self {
            Self::Absent | Self::Plain(Value::Null) => String::new(),
            Self::Plain(Value::String(text)) => text,
            Self::Plain(value) => value.to_string(),
            Self::Symbol(name) => short_name(&name),
            Self::Amount(unit, amount) => unit.text(amount),
            Self::Share { part, whole } => percent(part, whole),
            Self::Ratio { value, is_share } => {
                value.map_or("-".into(), |value| ratio_text(value, is_share))
            }
            Self::Seconds { nanos, scale } => seconds_of(nanos, scale),
            Self::Decimal(value, decimals) => format!("{value:.decimals$}"),
            Self::Percent(fraction) => whole_percent(fraction),
            Self::Numbers(numbers) => ranges(numbers),
        }
    }

    pub fn json(self) -> Option<Value> {
        Some(match self {
            Self::Absent => return None,
            Self::Plain(value) => value,
            Self::Symbol(name) => name.into(),
            Self::Amount(unit, amount) => amount.map(|amount| unit.number(amount)).into(),
            Self::Share { part, whole } => (part as f64 / whole.max(1) as f64).into(),
            Self::Ratio { value, .. } => value.into(),
            Self::Seconds { nanos, .. } => seconds(nanos).into(),
            Self::Decimal(value, _) | Self::Percent(value) => value.into(),
            Self::Numbers(numbers) => numbers.into(),
        })
    }

    pub fn csv(self) -> Value {
        match self {
            Self::Numbers(_) => self.text().into(),
            _ => self.json().unwrap_or_default(),
        }
    }
}
