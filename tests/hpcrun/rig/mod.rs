//! Sandboxes, hosts and terminals to run the program in, and ways to read its results.

mod hosts;
mod profile;
mod sandbox;
mod tmux;

pub use hosts::Hosts;
pub use profile::{Profile, assert_share, field, loop_at, number};
pub use sandbox::{
    Job, Ran, Sandbox, marked_line, needs_root, source_root, stored_text, unpacked, wait_until,
};
pub use tmux::Tmux;
