//! Drawing the results of `analysis`: as tables, CSV, JSON, flame graphs, a page and the live view.

mod annotate;
mod assembly;
mod balance;
mod data;
mod diagnosis;
mod diff;
mod events;
mod figures;
mod flame;
mod list;
mod loops;
mod page;
mod palette;
mod plot;
mod report;
mod scaling;
mod summary;
mod table;
pub mod top;
mod tree;
mod units;

use std::io::Write;

pub use annotate::annotate;
pub use assembly::assembly;
pub use balance::balance;
pub use diagnosis::diagnosis;
pub use diff::{diff, differential_flame_graph};
pub use events::{EventRow, events};
pub use figures::estimates;
pub use flame::flame_graph;
pub use list::{Entry, list};
pub use page::page;
pub use plot::scaling_plot;
pub use report::report;
pub use scaling::scaling;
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

/// A path to be copied from the screen: as it is, unless it takes a shell's quoting to write it.
pub fn path_text(path: &std::path::Path) -> String {
    path.to_str()
        .map_or_else(|| crate::store::shell_path(path), |text| crate::model::inert(text).into())
}
