//! A sampling profiler for MPI and OpenMP programs. This is the inside of the `hpcrun-rs` command,
//! and has no interface for other programs. See `docs/architecture.md` for the layout.

mod analysis;
mod classify;
mod cli;
mod collect;
mod export;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod launch;
mod link;
mod merge;
mod model;
mod store;
mod view;

#[doc(hidden)]
pub use cli::main;
