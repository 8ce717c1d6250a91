//! On which CPUs a thread should have events. This is pure arithmetic on sets.

use std::collections::BTreeSet;

use crate::collect::tasks::groups::Membership;

/// The events of fewer CPUs than this cost too little to risk missing a thread that moves there.
const WORTHWHILE_CPUS: usize = 8;
/// What the events of one CPU add to making a thread, and to a context switch, in nanoseconds. With
/// those of 256 CPUs, the two took 970 and 10 microseconds in place of 23 and 3.
const BIRTH_NANOS: u64 = 3700;
const SWITCH_NANOS: u64 = 27;
/// Groups are replaced by smaller ones if they waste one part in this many of a CPU.
const TOLERATED_WASTE: u64 = 200;

/// Whether to leave out the CPUs that a new target is not bound to.
pub fn is_worth_binding(online: usize, allowed: usize) -> bool {
    allowed > 0 && online >= allowed + WORTHWHILE_CPUS
}

/// The nanoseconds that a thread has lately lost to the events of CPUs that it does not need.
pub fn waste(thread: &Membership, covered: usize, needed: usize) -> u64 {
    let each = u64::from(thread.births) * BIRTH_NANOS + u64::from(thread.switches) * SWITCH_NANOS;
    if is_worth_binding(covered, needed) { each * (covered - needed) as u64 } else { 0 }
}

pub fn is_worth_narrowing(waste: u64, elapsed: u64) -> bool {
    waste * TOLERATED_WASTE > elapsed
}

/// What a thread may run on, and where it has events.
pub struct Situation<'a> {
    pub online: &'a BTreeSet<u32>,
    pub allowed: &'a BTreeSet<u32>,
    /// Where the threads that it makes are known to run.
    pub of_children: &'a BTreeSet<u32>,
    /// The CPUs of its groups that stay open, and of all its open groups.
    pub lasting: &'a BTreeSet<u32>,
    pub present: &'a BTreeSet<u32>,
}

#[derive(Debug, PartialEq)]
pub struct Extension {
    pub cpus: BTreeSet<u32>,
    /// The thread may have run unseen.
    pub is_escape: bool,
}

/// The group that the thread needs, if any. One that has moved twice gets every CPU, since each move
/// costs some samples.
pub fn extension(thread: &Membership, situation: &Situation) -> Option<Extension> {
    let &Situation { online, allowed, of_children, lasting, present } = situation;
    let is_escape = !allowed.is_subset(present);
    let is_roaming = thread.is_roaming || is_escape && thread.escapes > 0;
    let wanted = if is_roaming { online.clone() } else { allowed | of_children };
    Some(Extension { cpus: &wanted - lasting, is_escape }).filter(|new| !new.cpus.is_empty())
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn needs(thread: &Membership, sets: [Range<u32>; 4]) -> Option<(Vec<u32>, bool)> {
        let [allowed, of_children, lasting, present] = &sets.map(BTreeSet::from_iter);
        let situation =
            Situation { online: &(0..6).collect(), allowed, of_children, lasting, present };
        extension(thread, &situation).map(|new| (new.cpus.into_iter().collect(), new.is_escape))
    }

    #[test]
    fn a_thread_that_moves_gets_its_new_cpus_and_the_second_time_all() {
        let mut thread = Membership::default();
        assert_eq!(needs(&thread, [0..1, 0..0, 0..2, 0..2]), None);
        assert_eq!(needs(&thread, [1..3, 0..0, 0..2, 0..2]), Some((vec![2], true)));
        thread.escapes = 1;
        assert_eq!(needs(&thread, [1..3, 0..0, 0..3, 0..3]), None);
        assert_eq!(needs(&thread, [3..4, 0..0, 0..3, 0..3]), Some((vec![3, 4, 5], true)));
    }

    #[test]
    fn a_retiring_group_is_replaced_by_the_threads_cpus_and_its_childrens() {
        let thread = Membership::default();
        assert_eq!(needs(&thread, [0..1, 4..6, 0..0, 0..6]), Some((vec![0, 4, 5], false)));
    }

    #[test]
    fn only_a_bound_thread_that_is_busy_making_threads_or_switching_is_narrowed() {
        let is_narrowed = |births, switches, covered, needed| {
            let thread = Membership { births, switches, ..Membership::default() };
            is_worth_narrowing(waste(&thread, covered, needed), 1_000_000_000)
        };
        assert!(is_narrowed(100, 0, 64, 1) && is_narrowed(0, 10_000, 64, 1));
        assert!(!is_narrowed(2, 100, 256, 1), "it loses too little");
        assert!(!is_narrowed(10_000, 0, 256, 256), "it is not bound");
        assert!(!is_narrowed(10_000, 0, 4, 1), "the host is small");
    }
}
