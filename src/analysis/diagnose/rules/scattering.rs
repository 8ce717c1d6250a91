//! The finding on heavy traffic between hosts that another placement of the ranks would keep on one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::analysis::diagnose::evidence::Evidence;
use crate::analysis::diagnose::findings::{Finding, Problem, Scattering};
use crate::analysis::diagnose::interval::Interval;

/// Another placement has to keep this share of all bytes from crossing.
const NOTABLE_SAVING: f64 = 0.25;

/// For each rank, the ranks that it exchanges with, and the bytes. Ranks are given by their positions.
type Neighbours = Vec<Vec<(usize, u64)>>;

/// The bytes between ranks whose `hosts` differ.
fn crossing(neighbours: &Neighbours, hosts: &[usize]) -> f64 {
    let all = neighbours
        .iter()
        .zip(hosts)
        .flat_map(|(own, host)| own.iter().filter(move |other| hosts[other.0] != *host));
    all.map(|own| own.1 as f64).sum()
}

/// Fills each host in turn, always with the rank that exchanges most with those that it has.
fn gathered(neighbours: &Neighbours, capacities: &[usize]) -> Vec<usize> {
    let mut hosts = vec![usize::MAX; neighbours.len()];
    let mut next_free = 0;
    for (host, &capacity) in capacities.iter().enumerate() {
        let (mut ties, mut best) = (BTreeMap::<usize, u64>::new(), BinaryHeap::new());
        for _ in 0..capacity {
            let tied = std::iter::from_fn(|| best.pop())
                .map(|(_, Reverse(rank))| rank)
                .find(|&rank: &usize| hosts[rank] == usize::MAX);
            next_free += hosts[next_free..].iter().take_while(|&&own| own != usize::MAX).count();
            let rank = tied.unwrap_or(next_free);
            hosts[rank] = host;
            for &(other, bytes) in &neighbours[rank] {
                let tie = ties.entry(other).or_default();
                *tie = tie.saturating_add(bytes);
                best.push((*tie, Reverse(other)));
            }
        }
    }
    hosts
}

/// The better placement with as many ranks on each host, and whether that is one of consecutive ranks.
fn better_placement(neighbours: &Neighbours, hosts: &[usize]) -> (Vec<usize>, bool) {
    let mut capacities = vec![0; hosts.iter().max().map_or(0, |last| last + 1)];
    hosts.iter().for_each(|&host| capacities[host] += 1);
    let blocks: Vec<_> = capacities
        .iter()
        .enumerate()
        .flat_map(|(host, &count)| std::iter::repeat_n(host, count))
        .collect();
    let gathered = gathered(neighbours, &capacities);
    if crossing(neighbours, &blocks) <= crossing(neighbours, &gathered) {
        (blocks, true)
    } else {
        (gathered, false)
    }
}

pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let (job, shared) = (evidence.job, evidence.waiting.ranks.shared_ticks());
    let messages = evidence
        .messages
        .as_ref()
        .filter(|_| job.spans_hosts() && evidence.is_notable(shared.high));
    let Some(messages) = messages else { return Vec::new() };
    let position = |rank| job.ranks.binary_search_by_key(&rank, |own| own.rank).ok();
    let mut neighbours: Neighbours = vec![Vec::new(); job.ranks.len()];
    for pair in &messages.pairs {
        let Some((from, to)) = position(pair.from).zip(position(pair.to)) else { continue };
        neighbours[from].push((to, pair.traffic.bytes.value));
        neighbours[to].push((from, pair.traffic.bytes.value));
    }
    let hosts: Vec<_> = job.ranks.iter().map(|rank| rank.host.0 as usize).collect();
    let (better, is_consecutive) = better_placement(&neighbours, &hosts);
    // Each pair's bytes are in the lists twice. Those of collective calls count as staying where they are.
    let all = 2.0 * messages.total.bytes.value.max(1) as f64;
    let [now, then] = [&hosts, &better].map(|own| crossing(&neighbours, own) / all);
    let together =
        job.ranks.iter().zip(&better).filter(|own| *own.1 == better[0]).map(|own| own.0.rank);
    let scattering = Scattering {
        percents: [100.0 * now, 100.0 * then],
        together: together.collect(),
        is_consecutive,
    };
    let ticks = Interval::new(shared.value, 0.0, shared.high)
        .times((now - then) / now.max(f64::MIN_POSITIVE));
    Vec::from_iter(
        (now - then >= NOTABLE_SAVING)
            .then(|| evidence.finding(Problem::Scattering(scattering), ticks, Vec::new())),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each of 8 ranks exchanges with the one that is `step` further, in a ring.
    fn ring(step: usize) -> Neighbours {
        (0..8).map(|rank| vec![((rank + step) % 8, 10), ((rank + 8 - step) % 8, 10)]).collect()
    }

    #[test]
    fn neighbours_that_were_dealt_round_the_hosts_are_put_together() {
        let (hosts, is_consecutive) = better_placement(&ring(1), &[0, 1, 0, 1, 0, 1, 0, 1]);
        assert_eq!((crossing(&ring(1), &hosts), is_consecutive), (40.0, true));
        let (hosts, is_consecutive) = better_placement(&ring(2), &[0, 0, 0, 0, 2, 2, 2, 2]);
        assert_eq!((hosts, is_consecutive), (vec![0, 2, 0, 2, 0, 2, 0, 2], false));
    }
}
