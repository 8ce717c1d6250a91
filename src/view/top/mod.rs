//! The live view. `keys` changes its `state`, `update` makes the page that the state shows, and
//! `draw` puts that page on the terminal. The other modules each make some kinds of page.

mod code;
mod draw;
mod flame;
mod hang;
mod header;
mod heat;
mod keys;
mod look;
mod page;
mod state;
#[cfg(test)]
mod tests;
mod texts;
mod update;

pub use keys::Reaction;
pub use look::Look;
pub use state::{Tab, Top, Window};
pub use update::Scene;
