//! Runs a child so that it cannot tell that the profiler is its parent.
//!
//! The child gets the signals, descriptors and environment that it would have had on its own.

pub mod child;
mod descriptors;
mod io_totals;
pub mod priority;
pub mod program;
mod signal_probe;
pub mod signals;
pub mod tree;
