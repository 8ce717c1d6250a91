//! What the gauges say of the selected ranks: their memory, their I/O and their GPUs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::ranking::{By, Subject, shown_subjects};
use super::selected::Selected;
use crate::model::{FunctionId, Gauge, HostId, Id, Marker, NodeId, Profile, Quantity, Rank, Span};

/// A sleep of more than so many nanoseconds has a stack of its own, and not that of an earlier one.
const SAMPLED_SLEEP: u64 = 50_000_000;

/// A row of the table of lines, and the function that holds its line.
pub type Line = (Subject, Option<FunctionId>);

/// Finds the line of each path.
pub struct Lines<'a> {
    selected: &'a Selected<'a>,
    of_shown: Vec<Option<Line>>,
}

pub struct MemoryUse<'a> {
    /// The highest peak first.
    pub ranks: Vec<(Rank, &'a Gauge)>,
    /// The gauge of the host with the highest peak.
    pub host: Option<&'a Gauge>,
}

/// What a host's processes may hold together.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimit {
    pub bytes: u64,
    pub is_cgroup: bool,
}

pub struct Gpu<'a> {
    pub host: HostId,
    pub index: &'a str,
    pub model: &'a str,
    /// The percentage of the time in which it ran any kernel.
    pub usage: Option<&'a Gauge>,
    pub memory: Option<&'a Gauge>,
    pub capacity: Option<u64>,
    pub ranks: Vec<Rank>,
}

impl<'a> Lines<'a> {
    pub fn new(selected: &'a Selected<'a>) -> Self {
        Self { selected, of_shown: shown_subjects(selected, By::Line) }
    }

    pub fn of(&self, path: NodeId) -> Option<Line> {
        self.of_shown[self.selected.placed[path.index()]?.node.index()]
    }

    /// Sums `amounts` by line, the largest first.
    pub fn ranked(&self, amounts: impl Iterator<Item = (NodeId, u64)>) -> Vec<(Line, u64)> {
        let mut sums = BTreeMap::<Line, u64>::new();
        for (line, amount) in amounts.filter_map(|(path, amount)| Some((self.of(path)?, amount))) {
            let sum = sums.entry(line).or_default();
            *sum = sum.saturating_add(amount);
        }
        let mut sums: Vec<_> = sums.into_iter().filter(|own| own.1 > 0).collect();
        sums.sort_by_key(|own| Reverse(own.1));
        sums
    }

    /// The lines that have a `quantity` of these ranks' samples, the largest first.
    pub fn holding(&self, quantity: Quantity, ranks: &[Rank]) -> Vec<(Line, u64)> {
        let (profile, id) = (self.selected.profile, self.selected.profile.measurement_of(quantity));
        let threads = ranks.iter().flat_map(|&rank| profile.threads_of(rank));
        self.ranked(
            threads.filter_map(|thread| thread.samples_of(id?)).flat_map(|own| own.amounts.iter()),
        )
    }

    /// The line at which the rank's main thread was last seen. The stack of time in the kernel is only an
    /// estimate, and its exit is such time, so that counts last.
    pub fn last_seen(&self, rank: Rank) -> Option<Line> {
        let Profile { code, nodes, grid, .. } = self.selected.profile;
        let spans = self.selected.profile.threads_of(rank).first()?.timeline.unpack();
        let is_code = |line: &Line| !matches!(line.0, Subject::Function(id) if code.function(id).marker().is_some());
        let is_seen = |span: &Span| match code.function_at(nodes[span.node.index()].label).marker()
        {
            Some(Marker::Blocked) => {
                u64::from(span.length).saturating_mul(grid.tick_nanos) > SAMPLED_SLEEP
            }
            Some(Marker::Kernel | Marker::Runnable) => false,
            _ => true,
        };
        let lines =
            spans.filter_map(|span| Some((is_seen(&span), self.of(span.node).filter(is_code)?)));
        lines.max_by_key(|own| own.0).map(|own| own.1)
    }
}

impl<'a> Selected<'a> {
    /// The gauges of the selected ranks, and those of their hosts.
    pub fn gauges(&self, quantity: Quantity) -> Vec<&'a Gauge> {
        let mut all: Vec<_> = self.profile.gauges_of(quantity).collect();
        if self.threads.len() < self.profile.threads.len() {
            let (ranks, hosts): (BTreeSet<_>, BTreeSet<_>) =
                self.threads.iter().map(|own| (own.rank, own.host)).unzip();
            all.retain(|gauge| {
                gauge.rank.map_or(hosts.contains(&gauge.host), |rank| ranks.contains(&rank))
            });
        }
        all
    }

    /// `None` if memory was not measured.
    pub fn memory_use(&self) -> Option<MemoryUse<'a>> {
        let mut all = self.gauges(Quantity::Memory);
        all.sort_by_cached_key(|gauge| (Reverse(gauge.peak().1), gauge.rank));
        let ranks: Vec<_> = all.iter().filter_map(|&gauge| Some((gauge.rank?, gauge))).collect();
        ranks.first().filter(|first| first.1.peak().1 > 0)?;
        Some(MemoryUse { ranks, host: all.into_iter().find(|gauge| gauge.rank.is_none()) })
    }

    pub fn memory_limit(&self, host: HostId) -> Option<MemoryLimit> {
        let gauge =
            self.profile.gauges_of(Quantity::MemoryLimit).find(|gauge| gauge.host == host)?;
        let is_cgroup = self.profile.measurement(gauge.measurement).label("of") == "cgroup";
        Some(MemoryLimit { bytes: gauge.peak().1, is_cgroup })
    }

    /// Each rank's totals, in the order of `Quantity::IO`.
    pub fn io_totals(&self) -> BTreeMap<Rank, [u64; 4]> {
        let mut totals = BTreeMap::<Rank, [u64; 4]>::new();
        for (at, quantity) in Quantity::IO.into_iter().enumerate() {
            for gauge in self.gauges(quantity) {
                gauge.rank.inspect(|&rank| totals.entry(rank).or_default()[at] = gauge.peak().1);
            }
        }
        totals
    }

    pub fn gpus(&self) -> Vec<Gpu<'a>> {
        let mut devices = BTreeMap::new();
        for quantity in [Quantity::GpuUse, Quantity::GpuMemory, Quantity::GpuCapacity] {
            for gauge in self.gauges(quantity) {
                let (host, measurement) = (gauge.host, self.profile.measurement(gauge.measurement));
                let (index, model) = (measurement.label("device"), measurement.label("model"));
                let new = Gpu {
                    host,
                    index,
                    model,
                    usage: None,
                    memory: None,
                    capacity: None,
                    ranks: Vec::new(),
                };
                let own = devices.entry((host, index.len(), index)).or_insert(new);
                match (quantity, gauge.rank) {
                    (_, Some(rank)) => own.ranks.push(rank),
                    (Quantity::GpuUse, _) => own.usage = Some(gauge),
                    (Quantity::GpuMemory, _) => own.memory = Some(gauge),
                    _ => own.capacity = Some(gauge.peak().1),
                }
            }
        }
        devices.values_mut().for_each(|own| own.ranks.sort_unstable());
        devices.into_values().collect()
    }
}
