//! The real binary, run as an ordinary user on programs that know their own truth.

mod accounting;
mod attach;
mod bad_input;
mod builds;
mod cluster;
mod comparing;
mod control;
mod counters;
mod diagnosis;
mod endings;
mod exports;
mod guest;
mod launchers;
mod loops;
mod names;
mod processes;
mod production;
mod recording;
mod rig;
mod stacks;
mod top;
mod views;
mod wall;
