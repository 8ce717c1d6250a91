//! Queries on one profile.
//!
//! Every query starts from a `Selected`, which `selection` builds from the user's options with the
//! help of `border`, `fold`, `window`, `category` and `metrics`. The sums that many queries share are in
//! `amounts`, `tree_sums` and `source_lines`. Most other modules serve one command or view.
//!
//! Four terms recur:
//!
//! - A *path* is a node of the profile's own call tree, which has every recorded frame.
//! - A *shown node* is a node of the smaller tree that remains after folding and hiding.
//! - A *series* is one metric, summed over the selected threads. The first is the *main* metric.
//! - A *tick* is one step of the timeline.

pub mod amounts;
pub mod annotate;
pub mod assembly;
pub mod balance;
pub mod border;
pub mod call_tree;
pub mod category;
pub mod condense;
pub mod files;
pub mod fold;
pub mod hang;
pub mod heat_map;
pub mod lookup;
pub mod loops;
pub mod messages;
pub mod metrics;
pub mod nests;
pub mod number_set;
mod polling;
mod portions;
pub mod ranking;
pub mod ratios;
pub mod resources;
pub mod selected;
pub mod selection;
pub mod setup;
pub mod source_lines;
pub mod summary;
pub mod thread_costs;
pub mod tree_sums;
pub mod trend;
pub mod window;
