//! The user's choice of ranks, threads, time, code and metrics, and how it is checked and applied.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{bail, ensure};
use regex::Regex;

use super::border::{Border, Sides};
use super::category::classify;
use super::fold::{Folded, fold};
use super::metrics::Metric;
use super::number_set::NumberSet;
use super::selected::Selected;
use super::window::Window;
use crate::model::{Id, LocationId, Marker, Node, NodeId, Profile, Thread, ranges};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub ranks: Option<NumberSet>,
    pub threads: Option<NumberSet>,
    /// An empty list selects all hosts.
    pub hosts: Vec<String>,
    /// Nanoseconds from the start of the run.
    pub time: Option<Range<u64>>,
    pub phases: Option<NumberSet>,
    /// Keeps the stacks that have a matching function.
    pub focus: Option<Regex>,
    /// Removes matching functions from stacks, so that their callers get their time.
    pub hide: Option<Regex>,
    /// The first metric orders the rows. An empty list means CPU time, with all counters beside it.
    pub metrics: Vec<String>,
    /// Memory is among the series even if it was not chosen, as for an export that has all metrics.
    pub has_memory: bool,
    /// Shows the frames inside libraries and runtimes, which are otherwise folded.
    pub internals: bool,
    pub border: Border,
}

/// Fails, and lists the choices, if a range of `wanted` has none of the `existing` numbers.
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
    /// The options that leave out a part of the run, as they would be typed.
    pub fn options(&self) -> String {
        let second = |nanos: u64| {
            if nanos == u64::MAX { String::new() } else { format!("{}s", nanos as f64 / 1e9) }
        };
        let options = [
            ("rank", self.ranks.as_ref().map(NumberSet::to_string)),
            ("thread", self.threads.as_ref().map(NumberSet::to_string)),
            ("host", Some(self.hosts.join(",")).filter(|own| !own.is_empty())),
            (
                "time",
                self.time.as_ref().map(|own| format!("{}..{}", second(own.start), second(own.end))),
            ),
            ("phase", self.phases.as_ref().map(NumberSet::to_string)),
            ("focus", self.focus.as_ref().map(Regex::to_string)),
            ("hide", self.hide.as_ref().map(Regex::to_string)),
        ];
        Vec::from_iter(
            options.into_iter().filter_map(|(name, value)| Some(format!("--{name} {}", value?))),
        )
        .join(" ")
    }

    pub fn apply<'a>(&self, profile: &'a Profile) -> anyhow::Result<Selected<'a>> {
        let threads = self.threads_of(profile)?;
        // A run that is shorter than one tick has none, and is still whole from its start.
        let time = self.time.clone().filter(|time| time.start > 0 || profile.grid.ticks > 0);
        let is_timed = time.is_some() || self.phases.is_some();
        let is_kernel = |node: &Node<LocationId>| {
            node.parent.is_none() && profile.code.function_at(node.label).is(Marker::Kernel)
        };
        let is_narrowed = threads.len() < profile.threads.len()
            || self.focus.is_some()
            || self.hide.is_some()
            || is_timed;
        // A running job may yet sample the code that the options name.
        if !profile.is_live {
            self.border.check(&profile.code)?;
        }
        let sides = (!self.internals).then(|| Sides::new(profile, &self.border));
        let Folded { nodes, is_library, placed, library_callers } =
            fold(profile, self.focus.as_ref(), self.hide.as_ref(), sides.as_ref());
        let mut selected = Selected {
            profile,
            code: &profile.code,
            threads,
            nodes,
            series: Vec::new(),
            has_whole_threads: self.focus.is_none() && (!is_timed || profile.is_live),
            classes: classify(profile),
            kernel_node: profile.nodes.iter().position(is_kernel).map(NodeId::from_index),
            window: Window::new(profile, time, self.phases.clone())?,
            common_portions: OnceLock::new(),
            peak_ticks: OnceLock::new(),
            is_timed,
            has_helpers: self.internals || self.threads.is_some(),
            is_narrowed,
            internals: self.internals,
            is_library,
            placed,
            library_callers,
            nests: OnceLock::new(),
        };
        let chosen = self.metrics.iter().map(|name| Metric::find(profile, name));
        let chosen = chosen.collect::<anyhow::Result<Vec<_>>>()?;
        ensure!(
            !is_timed || profile.is_live || !chosen.iter().any(|metric| metric.is_memory()),
            "memory is what each rank held at its peak, so it takes no --time or --phase"
        );
        let beside = Metric::all(profile)
            .filter(|metric| !metric.is_memory() || self.has_memory && !is_timed);
        let metrics: Vec<_> = chosen.iter().copied().chain(beside).collect();
        for metric in &metrics {
            let mut all = selected.threads.iter().flat_map(|thread| metric.costs(thread));
            ensure!(
                all.try_fold(0u64, |sum, costs| sum.checked_add(costs.total())).is_some(),
                "the sum of {} on these threads does not fit in 64 bits. Choose fewer with --rank.",
                metric.name(profile)
            );
        }
        for metric in metrics {
            if selected.series.iter().all(|series| series.metric != metric) {
                selected.series.push(selected.measure(metric, chosen.contains(&metric)));
            }
        }
        if selected.series[0].coverage.counted_threads == 0 && selected.metric().is_counter() {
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
