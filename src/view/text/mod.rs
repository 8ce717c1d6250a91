//! What each command prints, as text, CSV or JSON.

pub mod annotate;
pub mod assembly;
pub mod balance;
pub mod diagnosis;
pub mod diff;
pub mod events;
pub mod io;
pub mod list;
pub mod loops;
pub mod messages;
pub mod report;
pub mod resources;
pub mod scaling;
mod source;
pub mod summary;
pub mod tidy;
pub mod tree;
