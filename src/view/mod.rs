//! Drawing the results of `analysis`.
//!
//! `text` has what the commands print, `svg` the flame graphs and plots, `top` the live view and
//! `page` the HTML page. All of their tables are made from the column lists of `table`.

mod brief;
mod estimates;
mod findings;
mod message_findings;
mod output;
mod page;
mod palette;
mod resource_findings;
mod svg;
mod table;
mod text;
pub mod top;
mod units;
mod wording;

pub use brief::brief;
pub use estimates::estimates;
pub use findings::summary_findings;
pub use output::{Format, Output, Screen, path_text};
pub use page::page;
pub use svg::differential::differential_flame_graph;
pub use svg::flame::flame_graph;
pub use svg::plot::scaling_plot;
pub use text::annotate::annotate;
pub use text::assembly::assembly;
pub use text::balance::balance;
pub use text::diagnosis::diagnosis;
pub use text::diff::{Comparison, Gate, diff};
pub use text::events::{EventRow, events};
pub use text::io::io;
pub use text::list::{ListedRun, list};
pub use text::messages::messages;
pub use text::report::report;
pub use text::scaling::scaling;
pub use text::summary::{run_in_brief, summary};
pub use text::tidy::tidy_csv;
pub use text::tree::tree;
pub use units::nothing_matches;
