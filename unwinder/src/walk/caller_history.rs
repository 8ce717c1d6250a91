//! What live reads have found outside one truncated frame, and which callers a sample gets from it.
//!
//! A read comes milliseconds after its sample, and finds whoever is calling by then. That passes
//! the call check just as the true caller would. So a chain of callers counts as *recovered* only
//! if one of two things holds:
//!
//! - The callers change in at most 1 of 64 reads, and were the same just before and after the
//!   sample.
//! - The sample's *fingerprint*, a hash of the outermost return slots in its copy, points to one
//!   chain. Each read also takes the fingerprint of the live stack, and votes for its chain under
//!   that fingerprint. At least 50 votes must agree for each that does not, and in most reads the
//!   slots must have been stable.
//!
//! Otherwise the sample gets the chain that the next read found, and is *uncertain*. Among direct
//! callers, that is an estimate: right on average, though not for each sample.
//!
//! Indirect calls need more care. Any function that is called through a pointer at the same depth
//! passes the call check, even when the truncated frame is long gone. So an indirect caller counts
//! only if the thread's latest sample was in the frame, and it has not slept since. Where the frame
//! has direct callers too, an indirect one must be found after four such samples in a row.
//!
//! Some cases still mislead. A caller with about 1% of a frame's time can be taken for the usual
//! one. A frame that is only ever called indirectly, and briefly, loses part of its uncertain
//! stacks to other such calls. Recursion whose depth keeps changing gives each frame address few
//! reads.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::outcome::Trust;
use crate::Frame;

/// Fewer reads than this prove nothing.
const LEAST_READS: u32 = 8;
/// Steady callers change at most once in this many reads.
const READS_PER_CHANGE: u32 = 64;
/// Votes agree if there are this many for a chain for each one against it.
const VOTES_PER_DISAGREEMENT: u32 = 50;
/// Where direct callers are known, an indirect one has to last for this many more samples.
const INDIRECT_REPEATS: u32 = 3;
/// Counts are halved here, so that a new phase of the program is noticed.
const HALVE_COUNTS_AT: u32 = 512;
const FINGERPRINT_LIMIT: usize = 256;

/// The callers outside a truncation, innermost first.
pub(super) type Chain = Rc<[Frame]>;

/// A hash of return slots and their contents.
pub(super) type Fingerprint = u64;

/// Where a thread is thought to be at a read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ThreadStatus {
    /// The thread's latest sample is in the truncated function, and it is running.
    Running,
    /// The thread's latest sample is in the truncated function, but it waits for a CPU. The
    /// scheduler mostly stops a thread in a system call, however short, so such reads find
    /// unrelated indirect calls far more often than their share of the time.
    Preempted,
    /// The thread was sampled in another function, or has slept since.
    Elsewhere,
}

/// One live read that passed the call check.
#[derive(Clone, Copy)]
pub(super) struct LiveRead<'a> {
    pub frames: &'a [Frame],
    /// The truncated frame was called through a pointer.
    pub is_indirect: bool,
    pub status: ThreadStatus,
    /// The thread has been sampled in the truncated function since the read before.
    pub follows_sample: bool,
    /// What the return slots inside the truncation held at the read.
    pub fingerprint: Option<Fingerprint>,
    /// The return slots on both sides of the truncation stayed the same for a moment after the
    /// read.
    pub was_stable: bool,
}

/// The reads that had one fingerprint, and the chain that most of them found.
struct Votes {
    chain: Chain,
    agreeing: u32,
    disagreeing: u32,
    /// Reads that were not stable. Where these are the majority, the stable ones are mere chance.
    unstable: u32,
}

#[derive(Default)]
pub(super) struct CallerHistory {
    latest: Option<Chain>,
    /// The latest chain that may be given to a sample.
    pub estimate: Option<Chain>,
    /// A chain that is probably unrelated, for samples that would otherwise have none.
    fallback: Option<Chain>,
    pub reads: u32,
    changes: u32,
    has_direct_caller: bool,
    /// Some reads of indirect callers got no vote, because the thread was preempted.
    has_withheld_votes: bool,
    /// Samples in a row after which the latest chain was found again.
    repeats: u32,
    votes: FxHashMap<Fingerprint, Votes>,
}

fn same(one: &Chain, other: &Chain) -> bool {
    Rc::ptr_eq(one, other) || one == other
}

impl CallerHistory {
    /// Adds a read. Returns its chain, unless that is probably an unrelated indirect call.
    pub fn record(&mut self, read: LiveRead) -> Option<Chain> {
        let LiveRead { frames, is_indirect, status, follows_sample, fingerprint, was_stable } =
            read;
        if is_indirect && status == ThreadStatus::Elsewhere {
            (self.fallback, self.repeats) = (Some(frames.into()), 0);
            return None;
        }
        let unchanged = self.latest.clone().filter(|latest| **latest == *frames);
        self.changes += u32::from(self.latest.is_some() && unchanged.is_none());
        self.repeats = if unchanged.is_some() {
            self.repeats.saturating_add(follows_sample.into())
        } else {
            0
        };
        if !is_indirect && !std::mem::replace(&mut self.has_direct_caller, true) {
            self.votes.clear();
        }
        let is_biased = is_indirect && self.has_direct_caller && status == ThreadStatus::Preempted;
        self.has_withheld_votes |= is_biased;
        let chain = unchanged.unwrap_or_else(|| frames.into());
        self.latest = Some(chain.clone());
        self.reads += 1;
        if self.reads == HALVE_COUNTS_AT {
            (self.reads, self.changes) = (self.reads / 2, self.changes / 2);
        }
        if let Some(fingerprint) = fingerprint
            && !is_biased
            && (self.votes.len() < FINGERPRINT_LIMIT || self.votes.contains_key(&fingerprint))
        {
            let first = || Votes { chain: chain.clone(), agreeing: 0, disagreeing: 0, unstable: 0 };
            self.votes.entry(fingerprint).or_insert_with(first).add(&chain, was_stable);
        }
        if is_indirect && self.has_direct_caller && self.repeats < INDIRECT_REPEATS {
            return None;
        }
        self.estimate = Some(chain.clone());
        Some(chain)
    }

    /// Whether all reads so far may have been of unrelated indirect calls.
    pub fn has_only_brief_indirect_calls(&self) -> bool {
        !self.has_direct_caller && self.repeats < INDIRECT_REPEATS
    }

    pub fn has_enough_reads(&self) -> bool {
        self.reads >= LEAST_READS
    }

    pub fn has_changed(&self) -> bool {
        self.changes > 0
    }

    pub fn changes_often(&self) -> bool {
        self.changes * READS_PER_CHANGE > self.reads
    }

    /// The callers for a sample, given the reads just before and after it.
    pub fn callers(
        &self,
        before: Option<&Chain>,
        after: Option<&Chain>,
        fingerprint: Option<Fingerprint>,
    ) -> Option<(Chain, Trust)> {
        let Some(estimate) = after.or(before) else {
            return Some((self.fallback.clone()?, Trust::Uncertain));
        };
        let is_same_before_and_after = before.is_none_or(|before| same(before, estimate));
        if is_same_before_and_after && self.has_enough_reads() && !self.changes_often() {
            return Some((estimate.clone(), Trust::Recovered));
        }
        let votes = fingerprint.and_then(|fingerprint| self.votes.get(&fingerprint));
        // During one long call, even a fingerprint that every caller shares has votes that agree.
        // So near a change of caller, votes count only if some other fingerprint has another chain.
        let is_informative = |own: &Votes| {
            is_same_before_and_after && !self.has_withheld_votes
                || self.votes.values().any(|other| !same(&other.chain, &own.chain))
        };
        Some(match votes.filter(|votes| votes.agree() && is_informative(votes)) {
            Some(votes) => (votes.chain.clone(), Trust::Recovered),
            None => (estimate.clone(), Trust::Uncertain),
        })
    }

    pub fn frames_held(&self) -> usize {
        self.latest.as_ref().map_or(0, |chain| chain.len()) * (1 + self.votes.len())
    }
}

impl Votes {
    /// Counts a read. The chain is replaced once more reads disagree with it than agree.
    fn add(&mut self, chain: &Chain, was_stable: bool) {
        if !was_stable {
            self.unstable += 1;
        } else if same(&self.chain, chain) {
            self.agreeing += 1;
        } else if self.disagreeing < self.agreeing {
            self.disagreeing += 1;
        } else {
            (self.chain, self.agreeing, self.disagreeing) =
                (chain.clone(), 1, self.agreeing.min(1));
        }
        if self.agreeing + self.unstable >= HALVE_COUNTS_AT {
            [self.agreeing, self.disagreeing, self.unstable] =
                [self.agreeing, self.disagreeing, self.unstable].map(|count| count / 2);
        }
    }

    fn agree(&self) -> bool {
        self.agreeing >= LEAST_READS.max(self.unstable)
            && self.disagreeing * VOTES_PER_DISAGREEMENT <= self.agreeing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ImageAddress, ImageId};

    fn chain(caller: u64) -> Chain {
        [Frame { image: ImageId(0), address: ImageAddress(caller) }].into()
    }

    /// A stable read of a direct caller, just after a sample of a running thread.
    fn direct(frames: &[Frame]) -> LiveRead<'_> {
        LiveRead {
            frames,
            is_indirect: false,
            status: ThreadStatus::Running,
            follows_sample: true,
            fingerprint: None,
            was_stable: true,
        }
    }

    fn after(reads: impl IntoIterator<Item = (u64, Option<Fingerprint>)>) -> CallerHistory {
        let mut history = CallerHistory::default();
        for (caller, fingerprint) in reads {
            let frames = &chain(caller);
            history.record(LiveRead { fingerprint, ..direct(frames) });
        }
        history
    }

    #[test]
    fn a_caller_that_stays_is_recovered_once_it_has_been_read_enough() {
        let verdict = |reads| after(vec![(1, None); reads]).callers(None, Some(&chain(1)), None);
        assert_eq!(verdict(3), Some((chain(1), Trust::Uncertain)));
        assert_eq!(verdict(8), Some((chain(1), Trust::Recovered)));
    }

    #[test]
    fn a_sample_at_a_change_of_caller_is_uncertain() {
        let history = after((0..200).map(|read| (read / 100, None)));
        let verdict = history.callers(Some(&chain(0)), Some(&chain(1)), None);
        assert_eq!(verdict, Some((chain(1), Trust::Uncertain)));
        let just_changed = after((0..102).map(|read| (read / 100, Some(7))));
        let verdict = just_changed.callers(Some(&chain(0)), Some(&chain(1)), Some(7));
        assert_eq!(verdict, Some((chain(1), Trust::Uncertain)));
    }

    #[test]
    fn votes_overrule_the_late_caller_only_where_they_agree() {
        let late = Some(&chain(0));
        let distinct = after((0..100).map(|read| (read % 2, Some(read % 2))));
        assert_eq!(distinct.callers(late, late, Some(1)), Some((chain(1), Trust::Recovered)));
        let shared = after((0..100).map(|read| (read % 2, Some(1))));
        assert_eq!(shared.callers(late, late, Some(1)), Some((chain(0), Trust::Uncertain)));
    }

    #[test]
    fn an_indirect_caller_is_never_recovered_after_the_thread_has_moved_on() {
        let (mut history, frames) = (CallerHistory::default(), &chain(2));
        let read =
            LiveRead { is_indirect: true, status: ThreadStatus::Elsewhere, ..direct(frames) };
        assert!((0..20).all(|_| history.record(read).is_none()));
        assert_eq!(history.callers(None, None, None), Some((chain(2), Trust::Uncertain)));
    }

    #[test]
    fn beside_direct_callers_an_indirect_one_is_no_estimate_until_it_lasts() {
        let mut history = after(vec![(1, None); 100]);
        let frames = &chain(2);
        let read = LiveRead { is_indirect: true, ..direct(frames) };
        let estimates = [true, false, false, true, true, true]
            .map(|follows_sample| history.record(LiveRead { follows_sample, ..read }));
        assert_eq!(estimates, [None, None, None, None, None, Some(chain(2))]);
        assert_eq!(CallerHistory::default().record(read), Some(chain(2)));
    }

    #[test]
    fn indirect_calls_of_a_preempted_thread_do_not_outvote_direct_callers() {
        let verdict = |fingerprints: u64, status| {
            let mut history =
                after((0..100).map(|read| (read % fingerprints, Some(read % fingerprints))));
            for _ in 0..100 {
                history.record(LiveRead {
                    is_indirect: true,
                    status,
                    follows_sample: false,
                    fingerprint: Some(0),
                    ..direct(&chain(9))
                });
                history.record(LiveRead { status, fingerprint: Some(0), ..direct(&chain(0)) });
            }
            history.callers(Some(&chain(0)), Some(&chain(0)), Some(0)).unwrap().1
        };
        assert_eq!(verdict(2, ThreadStatus::Preempted), Trust::Recovered);
        assert_eq!(verdict(2, ThreadStatus::Running), Trust::Uncertain);
        assert_eq!(verdict(1, ThreadStatus::Preempted), Trust::Uncertain);
    }

    #[test]
    fn a_few_stable_reads_among_unstable_ones_are_chance() {
        let mut history = after((0..100).map(|read| (read % 2, None)));
        for read in 0..100 {
            let (frames, was_stable) = (&chain(1), read % 10 == 0);
            history.record(LiveRead { fingerprint: Some(1), was_stable, ..direct(frames) });
        }
        let late = Some(&chain(0));
        assert_eq!(history.callers(late, late, Some(1)), Some((chain(0), Trust::Uncertain)));
    }

    #[test]
    fn a_long_steady_past_does_not_hide_recent_changes() {
        let reads = (0..100_000).map(|_| 0).chain((0..12).map(|read| read % 2));
        assert!(after(reads.map(|caller| (caller, None))).changes_often());
    }
}
