//! The measurements that this release records, by the names that they are stored under.

use super::ids::{Id, MeasurementId};
use super::measurement::{Gauge, LabelledSamples, Measurement};
use super::profile::{Profile, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quantity {
    /// A gauge of what a rank, or all of a host's ranks, have resident.
    Memory,
    /// A gauge of a host, with the label `of`: `cgroup` or `host`.
    MemoryLimit,
    Swapped,
    /// The part of a rank's memory that is mapped files, which the kernel can drop.
    MappedFiles,
    /// These four are running totals of system calls.
    ReadBytes,
    WrittenBytes,
    ReadCalls,
    WriteCalls,
    /// The gauges of GPUs have the labels `device` and `model`. A rank that is on one has its memory there.
    GpuUse,
    GpuMemory,
    GpuCapacity,
    /// What a rank held at its peak, by the path that first touched it.
    Held,
    /// The part of that which was touched in the middle of the run, and so has lasted.
    Grown,
    /// Sampled page faults. The amounts count those at addresses that had faulted before.
    Touches,
    /// Time during which the label `file` was in use. It tells how a path's time is split among files.
    /// If the label `use` is `transfer`, it says nothing of calls that open or close files.
    FileTime,
    /// Calls of MPI and their bytes. The labels are the `call`, its `pattern` (`send` or `collective`), and
    /// `up_to`: the power of two that the bytes of each do not exceed, or nothing if those are not known.
    Calls,
    /// The messages and bytes to one rank. The label `step` is that rank less the sender's.
    Sent,
    /// How far the interval of a path's estimated calls, and of their bytes, reaches each way.
    CallMargin,
    /// The calls that were really seen. The amounts count the estimated calls that are only a lower bound.
    CallsSeen,
    /// A gauge of the time that a rank has stood at breakpoints, and for a host of the time of one hit. The
    /// label `mode` is `sampled` or `all`.
    WatchingCost,
    /// A host's gauge of [`Unwatched`], with the labels `call` and `pattern`.
    Unwatched,
}

/// What is known of the calls that an entry point had while it was not watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unwatched {
    Estimated = 1,
    /// There may have been some, and they are not counted.
    Missed,
    /// Samples show that there were some.
    SeenMissed,
}

impl Quantity {
    fn name_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Self::Memory => ("memory", "bytes"),
            Self::MemoryLimit => ("memory_limit", "bytes"),
            Self::Swapped => ("swapped", "bytes"),
            Self::MappedFiles => ("mapped_files", "bytes"),
            Self::ReadBytes => ("read", "bytes"),
            Self::WrittenBytes => ("written", "bytes"),
            Self::ReadCalls => ("read_calls", "calls"),
            Self::WriteCalls => ("write_calls", "calls"),
            Self::GpuUse => ("gpu_use", "percent"),
            Self::GpuMemory => ("gpu_memory", "bytes"),
            Self::GpuCapacity => ("gpu_capacity", "bytes"),
            Self::Held => ("held_at_peak", "bytes"),
            Self::Grown => ("grown", "bytes"),
            Self::Touches => ("touches", "samples"),
            Self::FileTime => ("file_time", "nanoseconds"),
            Self::Calls => ("mpi_calls", "bytes"),
            Self::Sent => ("sent", "bytes"),
            Self::CallMargin => ("mpi_calls_margin", "bytes"),
            Self::CallsSeen => ("mpi_calls_seen", "calls"),
            Self::WatchingCost => ("watching_cost", "nanoseconds"),
            Self::Unwatched => ("unwatched", "level"),
        }
    }

    /// The `labels` have to be sorted by key.
    pub fn measurement(self, labels: &[(&str, &str)]) -> Measurement {
        let (name, unit) = self.name_and_unit();
        let labels = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        Measurement { name: name.into(), unit: unit.into(), labels }
    }

    /// The four totals of I/O, in the order of `/proc/PID/io`.
    pub const IO: [Self; 4] =
        [Self::ReadBytes, Self::WrittenBytes, Self::ReadCalls, Self::WriteCalls];
}

impl Measurement {
    pub fn is(&self, quantity: Quantity) -> bool {
        self.name == quantity.name_and_unit().0
    }

    /// Empty if there is no such label.
    pub fn label(&self, key: &str) -> &str {
        self.labels.iter().find(|label| label.0 == key).map_or("", |label| &label.1)
    }

    /// Whether a rank's gauge of this needs only its highest point.
    pub fn has_no_history_by_rank(&self) -> bool {
        Quantity::IO
            .into_iter()
            .chain([
                Quantity::Swapped,
                Quantity::MappedFiles,
                Quantity::GpuMemory,
                Quantity::WatchingCost,
            ])
            .any(|own| self.is(own))
    }
}

impl Profile {
    pub fn measurement(&self, id: MeasurementId) -> &Measurement {
        &self.measurements[id.index()]
    }

    /// The first measurement of `quantity`.
    pub fn measurement_of(&self, quantity: Quantity) -> Option<MeasurementId> {
        self.measurements.iter().position(|own| own.is(quantity)).map(Id::from_index)
    }

    pub fn gauges_of(&self, quantity: Quantity) -> impl Iterator<Item = &Gauge> + Clone {
        self.gauges.iter().filter(move |gauge| self.measurement(gauge.measurement).is(quantity))
    }
}

impl Thread {
    pub fn samples_of(&self, measurement: MeasurementId) -> Option<&LabelledSamples> {
        self.labelled.iter().find(|own| own.measurement == measurement)
    }
}

impl Unwatched {
    /// From the level of its gauge.
    pub fn of_level(level: u64) -> Self {
        [Self::SeenMissed, Self::Missed]
            .into_iter()
            .find(|&own| level >= own as u64)
            .unwrap_or(Self::Estimated)
    }
}
