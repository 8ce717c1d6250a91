//! The calls of MPI by call site, and the messages by pair of ranks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use super::resources::{Line, Lines};
use super::selected::Selected;
use crate::model::{
    FunctionId, HostId, Id, LabelledSamples, Measurement, NodeId, Quantity, Rank, Thread, Unwatched,
};

/// A figure is only a lower bound if over one part in so many of it is.
const SATURATED_PART: u64 = 4;

/// A count, with the range in which the truth lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounded {
    pub value: u64,
    pub low: u64,
    /// `None` if the count is only a lower bound.
    pub high: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub calls: Bounded,
    pub bytes: Bounded,
    /// Some of it is estimated, even if the range is narrow.
    pub is_estimated: bool,
    /// So few windows saw it that only a lower bound is known, and its sizes may be untypical.
    pub is_scarce: bool,
    /// It is a guess at the part in a stretch of time, and so no lower bound.
    is_split: bool,
    /// How far the range of the calls reaches each way, even where it has no upper end.
    margin: u64,
}

pub struct CallSite<'a> {
    pub line: Line,
    /// The innermost function of the user's.
    pub caller: Option<FunctionId>,
    pub callee: &'a str,
    pub traffic: Traffic,
    /// The calls by the power of two that their bytes do not exceed.
    pub sizes: BTreeMap<u64, u64>,
    /// The calls whose bytes could not be read.
    pub unsized_calls: u64,
    pub ranks: BTreeSet<Rank>,
}

pub struct Pair {
    pub from: Rank,
    pub to: Rank,
    pub traffic: Traffic,
}

pub struct MessageUse<'a> {
    /// Every call was to be seen, as opposed to those in windows.
    pub is_complete: bool,
    pub total: Traffic,
    /// The most bytes first.
    pub sites: Vec<CallSite<'a>>,
    /// In the order of their ranks.
    pub pairs: Vec<Pair>,
    /// The entry points that had no breakpoint for some time, and whose calls then are not counted.
    pub unwatched: BTreeMap<&'a str, Unwatched>,
    /// Messages may be missing from `pairs`, or whole pairs.
    pub lacks_pairs: bool,
    /// The most nanoseconds that a rank stood at breakpoints.
    pub cost: u64,
}

impl Default for Bounded {
    fn default() -> Self {
        Self::exact(0)
    }
}

impl Bounded {
    fn exact(value: u64) -> Self {
        Self { value, low: value, high: Some(value) }
    }

    /// `share` is the margin as a part of the value, and `seen` a part that is sure.
    fn around(value: u64, share: f64, seen: f64) -> Self {
        let (margin, sure) =
            ((value as f64 * share).ceil() as u64, (value as f64 * seen.min(1.0)) as u64);
        Self {
            value,
            low: value.saturating_sub(margin).max(sure),
            high: Some(value.saturating_add(margin)),
        }
    }
}

impl AddAssign for Bounded {
    fn add_assign(&mut self, more: Self) {
        self.value = self.value.saturating_add(more.value);
        self.low = self.low.saturating_add(more.low);
        self.high = self.high.zip(more.high).map(|own| own.0.saturating_add(own.1));
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.calls += more.calls;
        self.bytes += more.bytes;
        self.is_estimated |= more.is_estimated;
        self.is_split |= more.is_split;
        self.margin = self.margin.saturating_add(more.margin);
    }
}

impl Traffic {
    pub fn is_lower_bound(&self) -> bool {
        self.is_open(self.calls) || self.is_open(self.bytes)
    }

    /// Whether one of its amounts is only a lower bound.
    pub fn is_open(&self, amount: Bounded) -> bool {
        amount.high.is_none() && !self.is_split
    }

    /// For a finished sum. A margin as large as the count comes from four windows or fewer, and cannot be trusted.
    /// Returns the factor by which the figures have shrunk.
    fn settle(&mut self) -> f64 {
        let Bounded { value, low, .. } = self.calls;
        self.is_scarce = !self.is_split && (1..=self.margin).contains(&value);
        if !self.is_scarce {
            return 1.0;
        }
        self.allow_more();
        (self.calls.value, self.bytes.value) = (low, self.bytes.low);
        low as f64 / value as f64
    }

    pub fn is_exact(&self) -> bool {
        !self.is_estimated && !self.is_lower_bound()
    }

    fn allow_more(&mut self) {
        (self.calls.high, self.bytes.high) = (None, None);
    }
}

/// One thread's calls on one path, and how well they are known.
#[derive(Clone, Copy, Default)]
struct Path {
    totals: [u64; 2],
    margins: [u64; 2],
    seen: u64,
    saturated: u64,
    unwatched: Option<Unwatched>,
    /// The part of the calls that falls into the selected time.
    portion: Option<f64>,
}

impl Path {
    /// Some of the path's calls, with their bytes. If they are those to one rank of several, chance adds to the error.
    fn part(&self, amounts: [u64; 2], is_drawn: bool) -> Traffic {
        let seen = self.seen as f64 / self.totals[0].max(1) as f64;
        let others = 1.0 - amounts[0] as f64 / self.totals[0].max(1) as f64;
        let chance =
            2.0 * ((1.0 - seen).max(0.0) * others / (seen * amounts[0] as f64).max(1.0)).sqrt();
        let [calls, bytes] = [0, 1].map(|at| {
            let share = self.margins[at] as f64 / self.totals[at].max(1) as f64;
            let whole =
                Bounded::around(amounts[at], share + if is_drawn { chance } else { 0.0 }, seen);
            match self.portion {
                Some(portion) => Bounded {
                    value: (whole.value as f64 * portion).round() as u64,
                    low: 0,
                    ..whole
                },
                None => whole,
            }
        });
        let is_estimated =
            self.unwatched.is_some() || self.margins[0] > 0 || self.portion.is_some();
        let mut traffic = Traffic {
            calls,
            bytes,
            is_estimated,
            is_split: self.portion.is_some(),
            is_scarce: false,
            margin: calls.high.unwrap_or(0).saturating_sub(calls.value),
        };
        if self.unwatched > Some(Unwatched::Estimated)
            || self.saturated * SATURATED_PART > self.totals[0]
        {
            traffic.allow_more();
        }
        traffic
    }
}

/// Each path of some samples, with its count and its amount.
fn by_path(samples: &LabelledSamples) -> BTreeMap<NodeId, [u64; 2]> {
    let mut paths = BTreeMap::<NodeId, [u64; 2]>::new();
    for (at, costs) in [&samples.counts, &samples.amounts].into_iter().enumerate() {
        costs.iter().for_each(|(path, cost)| paths.entry(path).or_default()[at] += cost);
    }
    paths
}

type Gaps<'a> = FxHashMap<(HostId, &'a str), Unwatched>;

impl<'a> Selected<'a> {
    fn labelled(
        &self,
        thread: &'a Thread,
        quantity: Quantity,
    ) -> impl Iterator<Item = (&'a Measurement, NodeId, [u64; 2])> {
        let all =
            thread.labelled.iter().map(|own| (self.profile.measurement(own.measurement), own));
        let all = all.filter(move |own| own.0.is(quantity));
        let all = all
            .flat_map(|(what, own)| by_path(own).into_iter().map(move |own| (what, own.0, own.1)));
        all.filter(|own| self.placed[own.1.index()].is_some())
    }

    /// Code without lines is known by its function.
    fn user_function(&self, path: NodeId) -> Option<FunctionId> {
        let upwards = self.upwards(self.placed[path.index()]?.node);
        let mut functions =
            upwards.map(|node| self.code.location(self.nodes[node.index()].label).function);
        functions.find(|&id| {
            self.code.function(id).marker().is_none() && !self.code.function(id).origin.is_runtime()
        })
    }

    fn call_paths(&self, thread: &'a Thread, gaps: &Gaps) -> FxHashMap<NodeId, Path> {
        let mut paths = FxHashMap::<NodeId, Path>::default();
        for (what, path, amounts) in self.labelled(thread, Quantity::Calls) {
            let own = paths.entry(path).or_default();
            own.totals = [0, 1].map(|at| own.totals[at].saturating_add(amounts[at]));
            own.unwatched = gaps.get(&(thread.host, what.label("call"))).copied();
        }
        for (_, path, margins) in self.labelled(thread, Quantity::CallMargin) {
            paths.entry(path).and_modify(|own| own.margins = margins);
        }
        for (_, path, [seen, saturated]) in self.labelled(thread, Quantity::CallsSeen) {
            paths.entry(path).and_modify(|own| (own.seen, own.saturated) = (seen, saturated));
        }
        if self.is_timed && !paths.is_empty() {
            let (portions, whole) = (self.portions(std::slice::from_ref(thread)), 1 << 32);
            for (&path, own) in &mut paths {
                own.portion =
                    Some(portions.part(&self.profile.nodes, path, whole) as f64 / whole as f64);
            }
        }
        paths
    }

    /// A thread's calls of MPI and their bytes, by shown node.
    pub fn calls_by_node(&self, thread: &'a Thread) -> BTreeMap<NodeId, [u64; 2]> {
        let mut nodes = BTreeMap::<NodeId, [u64; 2]>::new();
        for (path, own) in self.call_paths(thread, &Gaps::default()) {
            let (Some(placed), part) = (self.placed[path.index()], own.part(own.totals, false))
            else {
                continue;
            };
            let sums = nodes.entry(placed.node).or_default();
            *sums = [
                sums[0].saturating_add(part.calls.value),
                sums[1].saturating_add(part.bytes.value),
            ];
        }
        nodes
    }

    /// `None` if messages were not watched.
    pub fn messages(&self) -> Option<MessageUse<'a>> {
        let (profile, costs) = (self.profile, self.gauges(Quantity::WatchingCost));
        let is_complete = profile.measurement(costs.first()?.measurement).label("mode") == "all";
        let (mut gaps, mut unwatched, mut send_gaps) =
            (Gaps::default(), BTreeMap::new(), FxHashMap::default());
        for gauge in self.gauges(Quantity::Unwatched) {
            let (what, how) =
                (profile.measurement(gauge.measurement), Unwatched::of_level(gauge.peak().1));
            gaps.insert((gauge.host, what.label("call")), how);
            let known = unwatched.entry(what.label("call")).or_insert(how);
            *known = how.max(*known);
            if what.label("pattern") == "send" {
                let known = send_gaps.entry(gauge.host).or_insert(how);
                *known = how.max(*known);
            }
        }
        unwatched.retain(|_, how| *how > Unwatched::Estimated);

        let (lines, mut lacks_pairs) = (Lines::new(self), false);
        let (mut sites, mut pairs) = (BTreeMap::new(), BTreeMap::<_, Traffic>::new());
        for &thread in self.threads.iter().filter(|thread| !thread.labelled.is_empty()) {
            let (paths, mut unpaired) = (self.call_paths(thread, &gaps), 0i128);
            for (what, path, amounts) in self.labelled(thread, Quantity::Calls) {
                let (Some(line), part) = (lines.of(path), paths[&path].part(amounts, false)) else {
                    continue;
                };
                let (callee, is_send) = (what.label("call"), what.label("pattern") == "send");
                let caller = line.1.or_else(|| self.user_function(path));
                unpaired += if is_send { amounts[0].into() } else { 0 };
                let new = || CallSite {
                    line,
                    caller,
                    callee,
                    traffic: Traffic::default(),
                    sizes: BTreeMap::new(),
                    unsized_calls: 0,
                    ranks: BTreeSet::new(),
                };
                sites.entry((line, caller, callee)).or_insert_with(new).add(
                    thread.rank,
                    what.label("up_to").parse().ok(),
                    part,
                );
            }
            let own = self.labelled(thread, Quantity::Sent).filter_map(|(what, path, amounts)| {
                let to = i64::from(thread.rank.0).checked_add(what.label("step").parse().ok()?)?;
                Some((Rank(to.try_into().ok()?), amounts[0], paths.get(&path)?.part(amounts, true)))
            });
            let own: Vec<_> = own.collect();
            let gap = send_gaps.get(&thread.host).copied();
            let is_short = gap > Some(Unwatched::Estimated)
                || unpaired > own.iter().map(|own| i128::from(own.1)).sum();
            lacks_pairs |= is_short;
            for (to, _, mut traffic) in own {
                is_short.then(|| traffic.allow_more());
                traffic.is_estimated |= gap.is_some();
                *pairs.entry((thread.rank, to)).or_default() += traffic;
            }
        }
        let mut sites: Vec<_> =
            sites.into_values().filter(|site| site.traffic.calls.value > 0).collect();
        let mut total = Traffic::default();
        sites.iter().for_each(|site| total += site.traffic);
        total.settle();
        (!unwatched.is_empty()).then(|| total.allow_more());
        sites.iter_mut().for_each(CallSite::settle);
        pairs.values_mut().for_each(|traffic| _ = traffic.settle());
        sites.sort_by_key(|site| Reverse((site.traffic.bytes.value, site.traffic.calls.value)));
        let pairs = pairs.into_iter().filter(|own| own.1.calls.value > 0);
        Some(MessageUse {
            is_complete,
            total,
            sites,
            pairs: pairs.map(|((from, to), traffic)| Pair { from, to, traffic }).collect(),
            unwatched,
            lacks_pairs,
            cost: costs
                .iter()
                .filter(|own| own.rank.is_some())
                .map(|own| own.peak().1)
                .max()
                .unwrap_or(0),
        })
    }
}

impl CallSite<'_> {
    fn add(&mut self, rank: Rank, size: Option<u64>, mut part: Traffic) {
        // A request that could not be read may have been a receive.
        if size.is_none() && self.callee.starts_with("MPI_Start") {
            (part.calls.low, part.is_estimated) = (0, true);
        }
        self.traffic += part;
        self.ranks.extend((part.calls.value > 0).then_some(rank));
        match size {
            _ if part.calls.value == 0 => {}
            Some(size) => *self.sizes.entry(size).or_default() += part.calls.value,
            None => {
                (self.unsized_calls, self.traffic.bytes.high) =
                    (self.unsized_calls + part.calls.value, None)
            }
        }
    }

    fn settle(&mut self) {
        let factor = self.traffic.settle();
        let scale = |calls: &mut u64| *calls = (*calls as f64 * factor).ceil() as u64;
        self.sizes.values_mut().chain([&mut self.unsized_calls]).for_each(scale);
    }

    /// `None` if no call's bytes could be read.
    pub fn mean_bytes(&self) -> Option<u64> {
        self.traffic
            .bytes
            .value
            .checked_div(self.traffic.calls.value.saturating_sub(self.unsized_calls))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 10,000 estimated calls, of which 200 were seen.
    fn settled(margin: u64, saturated: u64, portion: Option<f64>) -> Traffic {
        let (totals, unwatched) = ([10_000, 80_000], Some(Unwatched::Estimated));
        let path = Path {
            totals,
            margins: [margin, 8 * margin],
            seen: 200,
            saturated,
            unwatched,
            portion,
        };
        let mut traffic = path.part(totals, false);
        traffic.settle();
        traffic
    }

    #[test]
    fn calls_that_few_windows_saw_are_a_lower_bound() {
        assert_eq!(
            settled(2000, 0, None).calls,
            Bounded { value: 10_000, low: 8000, high: Some(12_000) }
        );
        for saturated in [0, 10_000] {
            let scarce = settled(20_000, saturated, None);
            assert!(scarce.is_scarce && scarce.is_lower_bound());
            assert_eq!([scarce.calls.value, scarce.bytes.value], [200, 1600]);
        }
    }

    #[test]
    fn a_part_in_time_of_a_lower_bound_is_none() {
        assert!(settled(0, 10_000, None).is_lower_bound());
        let part = settled(0, 10_000, Some(0.5));
        assert!(!part.is_lower_bound() && !part.is_exact() && part.calls.high.is_none());
    }
}
