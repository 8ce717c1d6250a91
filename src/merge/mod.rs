//! From the journals of all hosts to one profile with names. `reducer.rs` is the place to start.

mod accounting;
mod clocks;
mod code;
mod counts;
mod failure;
mod follower;
mod grid;
mod input;
mod load;
mod machine_code;
mod naming;
mod openmp;
mod overview;
mod plan;
mod pool;
mod prefixes;
mod progress;
mod ranks;
mod reducer;
mod reported;
mod roles;
mod second;
mod shared;
mod snapshot;
mod sources;
mod state;
mod tables;
mod tail_calls;
#[cfg(test)]
mod tests;
mod threads;
mod totals;
mod twins;
mod usable;
mod warnings;

pub use follower::{Follower, has_ended};
pub use load::{load, merge};
pub use shared::{MergeGroup, help, lead};
