//! Which groups of events each thread has, and so on which CPUs it is sampled.
//!
//! The kernel does not say what a thread has inherited. A thread's list holds only the groups that it
//! is sure to have. It may have others, and then two events report the same thing. So of the groups
//! that cover a CPU, only the first in the list is heard.

use std::collections::BTreeSet;

use hpcrun_sampler::{GroupId, TargetId};
use nix::sched::CpuSet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Lasting,
    /// It will be closed once its threads have smaller groups.
    Retiring,
    /// Its records from this time on are ignored.
    Closed(u64),
}

pub struct Group {
    pub target: TargetId,
    pub cpus: BTreeSet<u32>,
    /// It covers every CPU of the host.
    pub is_everywhere: bool,
    /// When its opening began and ended. Both are 0 for a target's first group.
    pub opening: [u64; 2],
    pub stage: Stage,
}

/// One thread's groups, and what decides whether it needs others.
#[derive(Default)]
pub struct Membership {
    pub groups: Vec<GroupId>,
    /// The thread was not in the middle of making another at this time.
    pub outside_fork: u64,
    pub creator: Option<i32>,
    /// Its affinity when it was last found to need nothing.
    pub settled: Option<CpuSet>,
    /// How often it was found on CPUs where it had no events.
    pub escapes: u32,
    /// It is to have events on every CPU.
    pub is_roaming: bool,
    /// It was gone at the last check, though no record had said so.
    pub was_missing: bool,
    /// The threads that it has made, and its context switches, since costs were last weighed.
    pub births: u32,
    pub switches: u32,
}

/// All groups of a host.
#[derive(Default)]
pub struct Groups {
    /// By id.
    pub all: Vec<Group>,
    /// Each target's first group, which all of its threads inherit.
    first: Vec<GroupId>,
    leave_out_cpus: bool,
}

impl Groups {
    /// Groups and targets must be added in the order of their ids.
    pub fn add(&mut self, group: Group) {
        if group.target.0 as usize == self.first.len() {
            self.first.push(GroupId(self.all.len() as u32));
        }
        self.leave_out_cpus |= !group.is_everywhere;
        self.all.push(group);
    }

    /// Whether some thread has been without events on some CPU.
    pub fn leave_out_cpus(&self) -> bool {
        self.leave_out_cpus
    }

    pub fn is_first(&self, id: GroupId) -> bool {
        self.first.binary_search_by_key(&id.0, |first| first.0).is_ok()
    }

    pub fn of<'a>(&'a self, thread: &'a Membership) -> impl Iterator<Item = (GroupId, &'a Group)> {
        thread.groups.iter().map(|&id| (id, &self.all[id.0 as usize]))
    }

    /// The CPUs on which the thread has events of groups in these `stages`.
    pub fn cpus(&self, thread: &Membership, stages: &[Stage]) -> BTreeSet<u32> {
        let groups = self.of(thread).filter(|(_, group)| stages.contains(&group.stage));
        groups.flat_map(|(_, group)| group.cpus.iter().copied()).collect()
    }

    /// The membership of a thread that starts at `time`. Events are copied early in a fork, and its
    /// record is written late. So a group that was opened in between may or may not be inherited.
    pub fn inherit(
        &self,
        target: TargetId,
        creator: Option<(i32, &mut Membership)>,
        time: u64,
    ) -> Membership {
        let mut new = Membership { outside_fork: time, ..Membership::default() };
        let Some((tid, creator)) = creator else {
            new.groups.extend(self.first.get(target.0 as usize));
            return new;
        };
        let is_sure = |group: &Group| {
            group.opening[1] <= creator.outside_fork
                && !matches!(group.stage, Stage::Closed(at) if at <= time)
        };
        new.groups =
            self.of(creator).filter(|(_, group)| is_sure(group)).map(|(id, _)| id).collect();
        (creator.outside_fork, creator.births, new.creator) = (time, creator.births + 1, Some(tid));
        new
    }

    /// Whether a record of `group` about this thread counts.
    pub fn is_heard(&self, thread: &Membership, group: GroupId, cpu: u32, time: u64) -> bool {
        let is_live = |group: &Group| {
            group.opening[0] <= time && !matches!(group.stage, Stage::Closed(at) if at <= time)
        };
        self.all.len() == self.first.len()
            || match self.of(thread).find(|(_, own)| is_live(own) && own.cpus.contains(&cpu)) {
                Some((first, _)) => first == group,
                None => self.all.get(group.0 as usize).is_some_and(is_live),
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: TargetId = TargetId(0);

    /// A thread with a first group on CPUs 0 and 1, and a second on 1 and 2 that was opened from time
    /// 100 to 110.
    fn extended() -> (Groups, Membership) {
        let mut groups = Groups::default();
        for (cpus, opening) in [([0, 1], [0, 0]), ([1, 2], [100, 110])] {
            let (cpus, stage) = (cpus.into(), Stage::Lasting);
            groups.add(Group { target: TARGET, cpus, is_everywhere: false, opening, stage });
        }
        let mut thread = groups.inherit(TARGET, None, 1);
        thread.groups.push(GroupId(1));
        (groups, thread)
    }

    #[test]
    fn at_any_time_one_group_is_heard_on_a_cpu_that_two_cover() {
        let (mut groups, thread) = extended();
        groups.all[0].stage = Stage::Closed(200);
        let heard = |cpu, time| [0, 1].map(|id| groups.is_heard(&thread, GroupId(id), cpu, time));
        assert_eq!([heard(1, 199), heard(1, 200)], [[true, false], [false, true]]);
        assert!(heard(2, 105)[1] && heard(0, 199)[0] && !heard(0, 200)[0]);
    }

    #[test]
    fn a_fork_that_may_have_begun_before_a_group_was_open_does_not_count_on_it() {
        let (groups, mut creator) = extended();
        let [first, second] =
            [500, 600].map(|time| groups.inherit(TARGET, Some((7, &mut creator)), time));
        let cpus = |thread| groups.cpus(thread, &[Stage::Lasting]);
        assert_eq!([cpus(&first), cpus(&second)], [[0, 1].into(), [0, 1, 2].into()]);
        assert!(
            groups.is_heard(&first, GroupId(1), 2, 700),
            "it may have inherited it all the same"
        );
    }
}
