//! The real binary, run as an ordinary user on programs that know their own truth.
//!
//! `scripts/test` runs the tests that are not ignored. An ignored test is of one of two kinds:
//!
//! - Its reason starts with "long", and `scripts/test-release` runs it.
//! - It needs something of the machine. Its name then ends in one of the conditions that
//!   `scripts/conditions` lists, and `scripts/test` runs it wherever that condition holds.

mod accounting;
mod attach;
mod bad_input;
mod brief;
mod builds;
mod cluster;
mod comparing;
mod control;
mod counters;
mod diagnosis;
mod endings;
mod exports;
mod files;
mod first_release;
mod frozen;
mod generated;
mod gpus;
mod guest;
mod launchers;
mod libraries;
mod limits;
mod long_runs;
mod loops;
mod memory;
mod messages;
mod names;
mod namesakes;
mod notices;
mod outer_frames;
mod page;
mod privacy;
mod processes;
mod production;
mod ptrace;
mod python;
mod recording;
mod rig;
mod roots;
mod scripts;
mod settings;
mod shared_merge;
mod stacks;
mod stress;
mod tail_calls;
mod top;
mod views;
mod waiting;
mod wall;
mod wide_guest;
