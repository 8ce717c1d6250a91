//! The metrics of a profile (CPU time, wall time, each counter and memory), and how well they were
//! measured.

use anyhow::bail;

use crate::model::{Costs, Count, Counter, MeasurementId, Profile, Quantity, Thread};

/// A thread with fewer samples of a counter says little about the lines that caused the events.
const FEW_SAMPLES: u64 = 5;
/// A sample of memory stands for about this many bytes.
const BYTES_PER_SAMPLE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Cpu,
    /// CPU time, and time off the CPU.
    Wall,
    /// An index into the profile's counters.
    Counter(usize),
    /// What each rank held at its peak, which the profile has as this measurement.
    Memory(MeasurementId),
}

/// The part that a counter can play in a ratio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Cycles,
    Instructions,
    Branches,
    BranchMisses,
    /// Misses of a cache or a TLB.
    Misses,
    /// Floating-point operations of one precision, `"SP"` or `"DP"`, or `""` for both.
    Flops(&'static str),
}

impl Role {
    pub fn of(canonical: &str) -> Option<Self> {
        let preset = canonical.strip_prefix("PAPI_").unwrap_or_default();
        let is_cache_miss = preset.ends_with('M') && preset.starts_with(['L', 'T']);
        Some(match canonical {
            "cycles" | "PAPI_TOT_CYC" => Self::Cycles,
            "instructions" | "PAPI_TOT_INS" => Self::Instructions,
            "branches" | "PAPI_BR_INS" => Self::Branches,
            "branch-misses" | "PAPI_BR_MSP" => Self::BranchMisses,
            "PAPI_FP_OPS" => Self::Flops(""),
            "PAPI_DP_OPS" => Self::Flops("DP"),
            "PAPI_SP_OPS" => Self::Flops("SP"),
            _ if is_cache_miss || canonical == "PAPI_TLB_TL" => Self::Misses,
            _ if canonical.ends_with("-misses") => Self::Misses,
            _ => return None,
        })
    }
}

impl Metric {
    pub fn all(profile: &Profile) -> impl Iterator<Item = Self> + use<> {
        let counters = (0..profile.counters.len()).map(Self::Counter);
        let memory = profile.measurement_of(Quantity::Held).map(Self::Memory);
        [Self::Cpu, Self::Wall].into_iter().chain(counters).chain(memory)
    }

    pub fn find(profile: &Profile, wanted: &str) -> anyhow::Result<Self> {
        let wanted = wanted.trim();
        let role = Role::of(&wanted.to_lowercase()).or(Role::of(&wanted.to_uppercase()));
        let role = role.filter(|role| matches!(role, Role::Cycles | Role::Instructions));
        let is_alias = |counter: &Counter| {
            counter.canonical.eq_ignore_ascii_case(wanted)
                || role.is_some() && role == Role::of(&counter.canonical)
        };
        let by_name = Self::all(profile).find(|one| one.name(profile).eq_ignore_ascii_case(wanted));
        match by_name.or(profile.counters.iter().position(is_alias).map(Self::Counter)) {
            Some(metric) => Ok(metric),
            None if wanted.eq_ignore_ascii_case("memory") => {
                bail!(
                    "memory was not measured in this run. Record it again, for longer than a moment."
                )
            }
            None => {
                let known: Vec<_> = Self::all(profile).map(|metric| metric.name(profile)).collect();
                bail!(
                    "this profile has no metric `{wanted}`. Choose from {}, or record with -e.",
                    known.join(", ")
                )
            }
        }
    }

    pub fn counter(self, profile: &Profile) -> Option<&Counter> {
        if let Self::Counter(index) = self { Some(&profile.counters[index]) } else { None }
    }

    pub fn name(self, profile: &Profile) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::Counter(index) => &profile.counters[index].name,
            Self::Memory(_) => "memory",
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Cpu | Self::Wall)
    }

    pub fn is_memory(self) -> bool {
        matches!(self, Self::Memory(_))
    }

    pub fn is_counter(self) -> bool {
        matches!(self, Self::Counter(_))
    }

    pub fn is_counted(self, thread: &Thread) -> bool {
        let Self::Counter(index) = self else { return true };
        thread.counts[index].as_ref().is_some_and(Count::has_run)
    }

    /// Nanoseconds, events or bytes by call path, over the whole run.
    pub fn costs(self, thread: &Thread) -> impl Iterator<Item = &Costs> {
        let parts = match self {
            Self::Cpu => [Some(&thread.costs), None],
            Self::Wall => [Some(&thread.costs), Some(&thread.waits)],
            Self::Counter(index) => [thread.counts[index].as_ref().map(|count| &count.costs), None],
            Self::Memory(id) => [thread.samples_of(id).map(|own| &own.amounts), None],
        };
        parts.into_iter().flatten()
    }
}

/// How well a metric was measured on some threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub counted_threads: usize,
    /// The CPU time of the threads on which the metric was counted.
    pub counted_nanos: u64,
    /// The share of the events whose split among the threads is an estimate.
    pub apportioned: f64,
    /// The amount that one sample stands for, on average.
    pub grain: f64,
    pub samples: u64,
    /// The share of the events that are on threads with fewer than `FEW_SAMPLES` samples.
    pub barely_sampled: f64,
    enabled: u64,
    running: u64,
    sampling: u64,
}

impl Coverage {
    pub fn of(metric: Metric, threads: &[&Thread]) -> Self {
        let (mut coverage, mut amount, mut samples) = (Self::default(), 0, 0);
        for thread in threads {
            let cpu_nanos = thread.costs.total();
            let sum = if metric.is_time() {
                cpu_nanos
            } else {
                metric.costs(thread).map(Costs::total).sum()
            };
            if metric.is_counted(thread) {
                coverage.counted_threads += 1;
                coverage.counted_nanos += cpu_nanos;
                amount += sum;
            }
            match metric {
                Metric::Counter(index) => {
                    let Some(count) = &thread.counts[index] else { continue };
                    coverage.enabled += count.enabled;
                    coverage.running += count.running;
                    if count.has_run() {
                        coverage.sampling += count.sampling;
                        coverage.apportioned += count.apportioned as f64;
                        coverage.barely_sampled +=
                            if count.samples < FEW_SAMPLES { sum as f64 } else { 0.0 };
                    }
                    samples += count.samples;
                }
                Metric::Memory(_) => samples += sum.div_ceil(BYTES_PER_SAMPLE),
                _ => samples += thread.stacks.samples(),
            }
        }
        Self {
            barely_sampled: coverage.barely_sampled / amount.max(1) as f64,
            apportioned: coverage.apportioned / amount.max(1) as f64,
            grain: amount.max(1) as f64 / samples.max(1) as f64,
            samples,
            ..coverage
        }
    }

    /// The share of the time in which the counter could give samples, or `None` from 90% on.
    pub fn sampling_share(&self) -> Option<f64> {
        Some(self.sampling as f64 / self.enabled as f64).filter(|&share| share < 0.9)
    }

    /// The share of the time in which the event was being counted, or `None` if it always was.
    pub fn running_share(&self) -> Option<f64> {
        (self.running < self.enabled).then(|| self.running as f64 / self.enabled as f64)
    }
}

/// One metric on the selected call tree.
pub struct Series {
    pub metric: Metric,
    /// The cost of each shown node, without its children.
    pub own: Vec<u64>,
    /// The cost of each path, or 0 if the path is out of focus.
    pub(in crate::analysis) by_path: Vec<u64>,
    pub total: u64,
    pub coverage: Coverage,
    /// The user asked for this metric by name.
    pub is_chosen: bool,
}
