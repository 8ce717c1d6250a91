//! The part of a profile that a view shows.

use std::ops::Range;

use anyhow::{bail, ensure};
use regex::Regex;

use super::NumberSet;
use super::category::{Class, classify};
use super::fold::{Placed, fold};
use super::metrics::{Coverage, Metric, Series};
use super::window::Window;
use crate::model::{Code, Id, LocationId, Marker, Node, NodeId, Profile, Thread, ranges};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub ranks: Option<NumberSet>,
    pub threads: Option<NumberSet>,
    /// Empty for all.
    pub hosts: Vec<String>,
    /// Nanoseconds from the start of the run.
    pub time: Option<Range<u64>>,
    pub phases: Option<NumberSet>,
    /// Keeps the stacks that have a matching function.
    pub focus: Option<Regex>,
    /// Removes matching functions from stacks, so that their callers get their time.
    pub hide: Option<Regex>,
    /// The first orders the rows. Empty for CPU time, with all counters beside it.
    pub metrics: Vec<String>,
    pub internals: bool,
}

pub struct Selected<'a> {
    pub profile: &'a Profile,
    pub code: &'a Code,
    pub threads: Vec<&'a Thread>,
    /// The call tree as it is shown: folded, and without hidden functions.
    pub nodes: Vec<Node<LocationId>>,
    /// Every metric of the profile, the main one first.
    pub series: Vec<Series>,
    /// Each selected thread is there in full, so its totals are exact.
    pub has_whole_threads: bool,
    /// Some threads, stacks or functions are left out.
    pub is_narrowed: bool,
    pub internals: bool,
    /// For each of the profile's nodes. `None` if it is out of focus.
    pub(super) placed: Vec<Option<Placed>>,
    /// For each of the profile's nodes.
    pub(super) classes: Vec<Class>,
    /// The path of kernel time that has no stack.
    pub(super) kernel_node: Option<NodeId>,
    pub(super) window: Window,
    /// Costs come from the timeline, since only part of the run is wanted.
    pub is_timed: bool,
    /// Otherwise their wall time, which is nearly all sleep, is left out.
    pub(super) has_helpers: bool,
}

pub fn check_exist(
    what: &str,
    wanted: Option<&NumberSet>,
    existing: impl Iterator<Item = u32>,
) -> anyhow::Result<()> {
    let Some(wanted) = wanted else { return Ok(()) };
    let mut existing: Vec<_> = existing.collect();
    existing.sort_unstable();
    match wanted.first_unmatched(&existing) {
        Some(absent) if existing.is_empty() => {
            bail!("there is no {what} {absent}: nothing was recorded")
        }
        Some(absent) => bail!("there is no {what} {absent}. Choose from {}.", ranges(existing)),
        None => Ok(()),
    }
}

impl Selection {
    pub fn apply<'a>(&self, profile: &'a Profile) -> anyhow::Result<Selected<'a>> {
        let threads = self.threads_of(profile)?;
        let is_timed = self.time.is_some() || self.phases.is_some();
        let is_kernel = |node: &Node<LocationId>| {
            node.parent.is_none() && profile.code.function_at(node.label).is(Marker::Kernel)
        };
        let is_narrowed = threads.len() < profile.threads.len()
            || self.focus.is_some()
            || self.hide.is_some()
            || is_timed;
        let (nodes, placed) = fold(profile, self);
        let mut selected = Selected {
            profile,
            code: &profile.code,
            threads,
            nodes,
            series: Vec::new(),
            has_whole_threads: self.focus.is_none() && (!is_timed || profile.is_live),
            classes: classify(profile),
            kernel_node: profile.nodes.iter().position(is_kernel).map(NodeId::from_index),
            window: Window::new(profile, self.time.clone(), self.phases.clone())?,
            is_timed,
            has_helpers: self.internals || self.threads.is_some(),
            is_narrowed,
            internals: self.internals,
            placed,
        };
        let chosen = self.metrics.iter().map(|name| Metric::find(profile, name));
        let chosen = chosen.collect::<anyhow::Result<Vec<_>>>()?;
        for metric in Metric::all(profile) {
            let mut all = selected.threads.iter().flat_map(|thread| metric.costs(thread));
            ensure!(
                all.try_fold(0u64, |sum, costs| sum.checked_add(costs.total())).is_some(),
                "the sum of {} on these threads does not fit in 64 bits. Choose fewer with --rank.",
                metric.name(profile)
            );
        }
        for metric in chosen.iter().copied().chain(Metric::all(profile)) {
            if selected.series.iter().all(|series| series.metric != metric) {
                selected.series.push(selected.measure(metric, chosen.contains(&metric)));
            }
        }
        if selected.series[0].coverage.counted_threads == 0 && !selected.metric().is_time() {
            let name = selected.metric().name(profile);
            if !selected.can_narrow(selected.metric()) {
                bail!(
                    "{name} has only whole threads' totals. To select by code or time, record with `-e {name}`."
                );
            }
            bail!("{name} was not counted on these threads. `hpcrun-rs summary` says why.");
        }
        Ok(selected)
    }

    fn threads_of<'a>(&self, profile: &'a Profile) -> anyhow::Result<Vec<&'a Thread>> {
        let names = |host: &str, wanted: &String| {
            let short = host.split('.').next().unwrap_or(host);
            [host, short].iter().any(|name| name.eq_ignore_ascii_case(wanted.trim()))
        };
        for wanted in &self.hosts {
            if !profile.hosts.iter().any(|host| names(&host.name, wanted)) {
                let known: Vec<_> =
                    profile.hosts.iter().take(10).map(|host| host.name.as_str()).collect();
                bail!("there is no host {wanted}. The hosts include {}.", known.join(", "));
            }
        }
        let is_wanted =
            |host: &str| self.hosts.is_empty() || self.hosts.iter().any(|w| names(host, w));
        let wanted_hosts: Vec<_> = profile.hosts.iter().map(|host| is_wanted(&host.name)).collect();
        check_exist("rank", self.ranks.as_ref(), profile.run.ranks.iter().map(|rank| rank.0))?;
        let holds =
            |set: &Option<NumberSet>, number| set.as_ref().is_none_or(|set| set.contains(number));
        let mut threads: Vec<_> = profile.threads.iter().collect();
        threads.retain(|thread| {
            wanted_hosts[thread.host.index()] && holds(&self.ranks, thread.rank.0)
        });
        if threads.is_empty() && self.ranks.is_some() && !self.hosts.is_empty() {
            bail!("none of those ranks ran on that host. See `hpcrun-rs report --by rank`.");
        }
        check_exist("thread", self.threads.as_ref(), threads.iter().map(|thread| thread.number))?;
        threads.retain(|thread| holds(&self.threads, thread.number));
        Ok(threads)
    }
}

impl Selected<'_> {
    pub fn metric(&self) -> Metric {
        self.series[0].metric
    }

    /// The main metric on each of `nodes`, without its children.
    pub fn own(&self) -> &[u64] {
        &self.series[0].own
    }

    pub fn total(&self) -> u64 {
        self.series[0].total
    }

    /// A thread's costs on the profile's paths that are in focus. A path can come more than once.
    pub(super) fn path_costs(
        &self,
        metric: Metric,
        thread: &Thread,
    ) -> impl Iterator<Item = (NodeId, u64)> {
        let mut costs = Vec::new();
        self.visit_costs(metric, thread, self.ticks(), |node, cost| {
            costs.extend(self.placed[node.index()].map(|_| (node, cost)));
        });
        costs.into_iter()
    }

    /// Likewise on the shown tree.
    pub fn costs(&self, metric: Metric, thread: &Thread) -> impl Iterator<Item = (NodeId, u64)> {
        self.path_costs(metric, thread)
            .filter_map(|(node, cost)| Some((self.placed[node.index()]?.node, cost)))
    }

    /// A shown node and its callers, innermost first.
    pub fn upwards(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| self.nodes[node.index()].parent)
    }

    /// A shown path without a last `[blocked]` or `[runnable]`.
    pub(super) fn without_state(&self, node: NodeId) -> NodeId {
        let Node { parent, label } = self.nodes[node.index()];
        parent.filter(|_| self.code.function_at(label).is_state()).unwrap_or(node)
    }

    /// Without samples, a total cannot be split by code or time.
    fn can_narrow(&self, metric: Metric) -> bool {
        self.has_whole_threads
            || metric.counter(self.profile).is_none_or(|counter| counter.is_sampled)
    }

    /// The selected threads, or fewer that have the same sums, if need be `by_time`.
    pub(super) fn pooled(&self, metric: Metric, by_time: bool) -> Vec<&Thread> {
        let Profile { threads, pooled, .. } = self.profile;
        let is_everything = self.threads.len() == threads.len() && !pooled.is_empty();
        if is_everything && metric.is_time() && (!by_time || self.profile.is_live) {
            pooled.iter().collect()
        } else {
            self.threads.clone()
        }
    }

    fn measure(&self, metric: Metric, is_chosen: bool) -> Series {
        let threads = if self.can_narrow(metric) { &self.threads[..] } else { &[] };
        let (mut by_path, mut own) = (vec![0; self.placed.len()], vec![0; self.nodes.len()]);
        for thread in self.pooled(metric, self.is_timed).into_iter().filter(|_| !threads.is_empty())
        {
            self.visit_costs(metric, thread, self.ticks(), |node, cost| {
                by_path[node.index()] += cost
            });
        }
        for (placed, cost) in self.placed.iter().zip(&mut by_path) {
            match placed {
                Some(placed) => own[placed.node.index()] += *cost,
                None => *cost = 0,
            }
        }
        let coverage = Coverage::of(metric, threads);
        Series { metric, total: own.iter().sum(), own, by_path, coverage, is_chosen }
    }

    /// The selected threads' sum on each of the profile's paths that has any.
    pub(super) fn path_sums(&self, metric: Metric) -> impl Iterator<Item = (NodeId, u64)> {
        let sums = self
            .series
            .iter()
            .filter(move |series| series.metric == metric)
            .flat_map(|series| &series.by_path);
        (0..).map(NodeId).zip(sums.copied()).filter(|sum| sum.1 > 0)
    }
}
