//! Showing how far a merge has come.

use indicatif::ProgressBar;

pub fn start_stage(progress: &ProgressBar, name: &'static str, steps: usize) {
    progress.set_message(name);
    progress.set_position(0);
    progress.set_length(steps as u64);
}
