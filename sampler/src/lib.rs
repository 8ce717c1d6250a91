//! The kernel side of hpcrun-rs: perf events, their ring buffers and the records in them, and ptrace.
//!
//! This crate knows nothing of ELF or DWARF. It is internal to hpcrun-rs and has no stable API.

mod account;
mod budget;
mod counters;
mod encoding;
mod error;
mod event;
mod kernel_symbols;
mod machine;
mod order;
mod periods;
mod prefetch;
pub mod proc;
mod readers;
mod record;
mod registers;
mod replay;
mod ring;
mod rings;
mod sampler;
mod stopper;
mod totals;

pub use budget::{CpuCoverage, RingPlan, cpu_coverage};
pub use counters::{Catalogue, Counter, CounterError, CounterPlan, Listed, split_event_list};
pub use error::Error;
pub use event::{Reading, Start};
pub use kernel_symbols::KernelSymbols;
pub use machine::{Machine, descriptor_limit, raise_descriptor_limit};
pub use readers::{Probe, Read, Readers, Waker, wake_promptly};
pub use record::{Body, Cause, FileIdentity, GroupId, Mapping, Record, Sample, Stream, TargetId};
pub use registers::UserRegisters;
pub use replay::replay;
pub use sampler::{
    BREAKPOINTS, CallEvents, EASING, FINE_TOUCH_PERIOD, Sampler, Watch, breakpoint_cost, probe,
    probe_breakpoints,
};
pub use stopper::{LONGEST_HOLD, Place, Stopped, Stopper, probe_ptrace};
pub use totals::ThreadCounts;
