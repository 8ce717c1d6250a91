//! The sources of measurements. CPU and off-CPU samples go to the aggregator. Counter totals are
//! sums already, and go straight into each flush.

pub mod calls;
pub mod counters;
pub mod cpu;
pub mod off_cpu;
pub mod sleep_file;
pub mod traced;
