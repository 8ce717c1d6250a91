//! From the names that people type to the events that count them on this host.
//!
//! `list` splits what was typed into names. `catalogue` turns a name into a `definition`, from the
//! kernel's `generic` events, the units in sysfs (`pmu`), PAPI's `presets`, or `libpfm`. `plan`
//! then opens each event on trial, and decides which are counted and which are sampled too.
//! `papi` says where a preset differs from PAPI's own.

mod catalogue;
mod definition;
mod generic;
mod libpfm;
mod list;
mod papi;
mod plan;
mod pmu;
mod presets;

pub use catalogue::{Catalogue, Listed};
pub use definition::CounterError;
pub use list::split_event_list;
pub(crate) use plan::PlannedEvent;
pub use plan::{Counter, CounterPlan};
