//! The rules that turn measurements into findings, with their thresholds.

pub mod machine_code;
mod placement;
mod waiting;
