//! Drawing the results of `analysis`: as tables, CSV, JSON, flame graphs, a page and the live view.

mod annotate;
mod balance;
mod data;
mod diagnosis;
mod events;
mod figures;
mod flame;
mod page;
mod palette;
mod report;
mod summary;
mod table;
pub mod top;
mod tree;
mod units;

use std::io::Write;

pub use annotate::annotate;
pub use balance::balance;
pub use diagnosis::diagnosis;
pub use events::{EventRow, events};
pub use figures::estimates;
pub use flame::flame_graph;
pub use page::page;
pub use report::report;
pub use summary::summary;
pub use table::Screen;
pub use tree::tree;
pub use units::nothing_matches;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// Where a view goes, and in which form.
pub struct Sink<'a> {
    pub out: &'a mut dyn Write,
    pub format: Format,
    pub screen: Screen,
}
