//! What the tests stand on.

mod hosts;
mod profile;
mod sandbox;
mod tmux;

pub use hosts::Hosts;
pub use profile::{Profile, assert_share, loop_at};
pub use sandbox::{
    Job, Ran, Sandbox, marked_line, needs_root, source_root, stored_text, unpacked, wait_until,
};
pub use tmux::Tmux;
