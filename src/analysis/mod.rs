//! Pure queries on a profile. Views draw these results and compute nothing themselves.

mod annotate;
mod calls;
mod figures;
mod fold;
mod lines;
mod lookup;
mod metrics;
mod numbers;
mod ranking;
mod selection;
mod summary;
mod totals;

#[cfg(test)]
mod sketch;

pub use annotate::{AnnotatedFile, annotate};
pub use calls::{Branch, Order, Shape, Split, callers, calls};
pub use figures::{Amount, Amounts, Ratio, Scope};
pub use lookup::{find_files, find_functions};
pub use metrics::{Metric, Series};
pub use numbers::NumberSet;
pub use ranking::{By, Row, Subject, rank_by};
pub use selection::{Selected, Selection};
pub use summary::{Part, Summary, summarise};
