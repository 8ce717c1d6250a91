//! Flame graphs and plots, as SVG files.

pub mod differential;
pub mod flame;
pub mod plot;
mod pooling;
