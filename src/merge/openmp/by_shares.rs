//! Placing workers without a timeline, from what their master did in the same second.

use std::collections::BTreeMap;

use super::paths::{Known, Paths, Place};
use crate::merge::totals::shares;
use crate::model::{LocationId, Node, NodeId};

type Costs = Vec<(NodeId, u64)>;

pub struct Placer<'a>(Paths<'a>);

/// How long a process's masters had each region open, and how long none.
#[derive(Default)]
pub struct OpenRegions {
    /// The wall time, and the part of that which they computed in it.
    forks: BTreeMap<NodeId, [u64; 2]>,
    serial: u64,
}

impl<'a> Placer<'a> {
    pub fn new(known: &'a Known<'a>) -> Self {
        Self(Paths::new(known))
    }

    /// The paths that it has made, for the tree to take in this order.
    pub fn into_added(self) -> Vec<Node<LocationId>> {
        self.0.into_added()
    }

    /// Threads come in the order of their creation, each once it has been placed.
    pub fn learn(&self, costs: &Costs, is_main: bool, openings: &mut OpenRegions) {
        for &(node, nanos) in costs {
            let mut forks = self.0.forks(node).peekable();
            if is_main && forks.peek().is_none() && self.0.node(node).parent.is_some() {
                openings.serial += nanos;
            }
            let is_work = !self.0.facts(node).is_forking && self.0.stack_of(node) == node;
            for fork in forks {
                let [wall, work] = openings.forks.entry(fork).or_default();
                (*wall, *work) = (*wall + nanos, *work + if is_work { nanos } else { 0 });
            }
        }
    }

    pub fn place(&mut self, costs: &mut Costs, openings: &OpenRegions) {
        let is_workers = |cost: &mut (NodeId, u64)| self.0.facts(cost.0).worker_root.is_some();
        let unplaced: Vec<_> = costs.extract_if(.., is_workers).collect();
        let in_runtime = unplaced.iter().filter(|cost| self.0.facts(cost.0).region.is_none());
        let in_runtime: u64 = in_runtime.map(|cost| cost.1).sum();
        for (node, cost) in unplaced {
            let region = self.0.facts(node).region;
            let opens = |fork| region.is_none_or(|region| self.0.opens(self.0.site(fork), region));
            let mut forks: Vec<_> =
                openings.forks.iter().filter(|(fork, _)| opens(**fork)).collect();
            // No master need have run a task.
            if forks.is_empty() {
                forks.extend(&openings.forks);
            }
            let idle = match region {
                None => {
                    u128::from(cost) * u128::from(openings.serial.min(in_runtime))
                        / u128::from(in_runtime.max(1))
                }
                Some(_) => 0,
            } as u64;
            let is_by_work = region.is_some() && forks.iter().any(|(_, times)| times[1] > 0);
            let weights: Vec<_> =
                forks.iter().map(|(_, times)| times[usize::from(is_by_work)]).collect();
            let is_certain = forks.len() == 1;
            let places = forks.iter().map(|&(&fork, _)| Place::Under { fork, is_certain });
            let mut parts: Vec<_> = places.zip(shares(cost - idle, &weights)).collect();
            let rest = cost - parts.iter().map(|part| part.1).sum::<u64>();
            parts.push((region.map_or(Place::Idle, |_| Place::Unknown), rest));
            for (place, part) in parts.into_iter().filter(|part| part.1 > 0) {
                costs.push((self.0.graft(node, place), part));
            }
        }
    }
}
