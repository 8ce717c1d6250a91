//! Takes the events of other CPUs from a rank that has bound itself, if that pays.
//!
//! A thread cannot shed an event that it has inherited, unless all threads do. So the rank's groups
//! are marked as retiring, the next check gives each thread a group for its own CPUs, and the old
//! ones are closed after a check that has found no more need.

use std::collections::{BTreeMap, BTreeSet};

use hpcrun_sampler::{GroupId, TargetId};
use rustc_hash::FxHashSet;

use super::rules::{is_worth_binding, is_worth_narrowing, waste};
use super::{Context, Coverage, Creators, living};
use crate::collect::tasks::groups::Stage;
use crate::collect::tasks::{Tasks, Thread};

/// After an escape, a rank is not narrowed for this many nanoseconds. Each narrowing doubles that.
const FIRST_TRUCE: u64 = 1_000_000_000;
const MOST_DOUBLINGS: u32 = 20;

fn retire(tasks: &mut Tasks, target: TargetId) {
    for group in &mut tasks.groups.all {
        if group.target == target && group.stage == Stage::Lasting {
            group.stage = Stage::Retiring;
        }
    }
    for thread in tasks.threads.values_mut().filter(|thread| thread.record.target == target.0) {
        let own = &mut thread.membership;
        (own.settled, own.is_roaming, own.escapes) = (None, false, 0);
    }
}

impl Coverage {
    /// Starts to narrow the ranks for which that pays.
    pub(super) fn weigh(&mut self, context: &mut Context, now: u64) {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last_weighing, now));
        let tasks = &mut context.source.tasks;
        let used = std::mem::take(&mut tasks.used_cpus);
        // The totals of sampled counters are those of their events, so these have to stay.
        if !is_worth_binding(self.online.len(), 1) || context.sampler.plan().is_sampled() {
            return;
        }
        let mut ranks = BTreeMap::<u32, Vec<&Thread>>::new();
        living(tasks)
            .for_each(|thread| ranks.entry(thread.record.target).or_default().push(thread));
        let mut chosen = Vec::new();
        for (id, threads) in ranks {
            let (target, id) = (&self.targets[id as usize], TargetId(id));
            let truce = FIRST_TRUCE << target.narrowings.min(MOST_DOUBLINGS);
            let most = threads.iter().map(|thread| waste(&thread.membership, self.online.len(), 1));
            if target.creators.is_some()
                || now < target.last_escape + truce
                || !is_worth_narrowing(most.sum(), elapsed)
            {
                continue;
            }
            let cpus =
                self.online.iter().copied().filter(|&cpu| used.contains(&(id, cpu))).collect();
            let (wasted, places) = self.waste_and_places(tasks, &threads, &cpus);
            if is_worth_narrowing(wasted, elapsed) && 2 * places < context.sampler.spare_places() {
                let makers = threads.iter().filter(|thread| thread.membership.births > 0);
                chosen.push((
                    id,
                    Creators { tids: makers.map(|thread| thread.record.tid).collect(), cpus },
                ));
            }
        }
        for (id, creators) in chosen {
            retire(tasks, id);
            let target = &mut self.targets[id.0 as usize];
            (target.narrowings, target.creators) = (target.narrowings + 1, Some(creators));
            self.next_check = 0;
        }
        for Thread { membership, .. } in tasks.threads.values_mut() {
            (membership.births, membership.switches) = (0, 0);
        }
    }

    /// The nanoseconds that the threads have lately wasted, and how many pairs of a thread and a CPU
    /// would have to be opened to end that.
    fn waste_and_places(
        &self,
        tasks: &Tasks,
        threads: &[&Thread],
        used: &BTreeSet<u32>,
    ) -> (u64, usize) {
        threads.iter().fold((0, 0), |(wasted, places), Thread { membership: own, record, .. }| {
            let lasting = tasks.groups.of(own).filter(|(_, group)| group.stage == Stage::Lasting);
            let covered = lasting.map(|(_, group)| group.cpus.len()).sum();
            let mut needed = self.allowed(record.tid);
            needed.extend(used.iter().filter(|_| own.births > 0));
            (wasted + waste(own, covered, needed.len()), places + needed.len())
        })
    }

    /// Must come after a check that found no need. Closes the retiring groups, and with `is_thorough`
    /// also the later groups whose threads have all ended.
    pub(super) fn close_unneeded(&mut self, context: &mut Context, is_thorough: bool) {
        let (now, tasks) = (context.clock.unix_now(), &mut context.source.tasks);
        let may_close_unused = is_thorough && !context.sampler.plan().is_sampled();
        let members = tasks.threads.values().flat_map(|thread| &thread.membership.groups);
        let in_use: FxHashSet<_> = members.copied().collect();
        for id in (0..tasks.groups.all.len() as u32).map(GroupId) {
            let is_unused = may_close_unused && !in_use.contains(&id) && !tasks.groups.is_first(id);
            let group = &mut tasks.groups.all[id.0 as usize];
            match group.stage {
                // Some thread may have got no replacement.
                Stage::Retiring if self.lacks_descriptors => group.stage = Stage::Lasting,
                Stage::Lasting if !is_unused => {}
                Stage::Closed(_) => {}
                Stage::Lasting | Stage::Retiring => {
                    group.stage = Stage::Closed(now);
                    self.closing.push(id);
                }
            }
        }
        self.targets.iter_mut().for_each(|target| target.creators = None);
    }
}
