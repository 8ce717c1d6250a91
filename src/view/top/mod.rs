//! The live view. `keys` changes its `state`, `update` makes the page that the state shows, and
//! `draw` puts that page on the terminal. The other modules each make some kinds of page.

mod code;
mod draw;
mod flame;
mod hang;
mod header;
mod heat;
mod keys;
mod page;
mod state;
#[cfg(test)]
mod tests;
mod texts;
mod update;
mod viewport;

pub use keys::Reaction;
pub use state::{Tab, Top, Window};
pub use update::JobState;
pub use viewport::Viewport;
