//! What late reads of one seam have seen, and which callers that justifies for a sample.
//!
//! A late read finds whoever is calling now, and that passes the call check. So a chain of callers
//! is only vouched for if it seldom changes between reads, or if it is nearly always seen together
//! with the return addresses that the sample itself holds.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::{Frame, Trust};

/// Fewer reads than this vouch for nothing.
const LEAST_READS: u32 = 8;
/// Steady callers change at most once in this many reads.
const READS_PER_CHANGE: u32 = 64;
/// Sightings agree if at most one in this many differs.
const SIGHTINGS_PER_DISSENT: u32 = 50;
/// Where direct callers are known, one by pointer has to last for this many more samples.
const STRAY_REPEATS: u32 = 3;
/// Counts are halved here, so that a new phase of the program is noticed.
const MEMORY: u32 = 512;
const SIGNATURE_LIMIT: usize = 256;

/// The callers beyond a seam, innermost first.
pub(super) type Chain = Rc<[Frame]>;

/// A digest of return slots and their contents.
pub(super) type Signature = u64;

/// Where a thread is thought to be at a read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Whereabouts {
    /// Its latest sample is in the seam's function, and it runs.
    Running,
    /// Likewise, but it waits for a CPU. The scheduler mostly stops a thread in a system call,
    /// however short, so such reads find strays far beyond their share of the time.
    Preempted,
    /// It was sampled in another function, or has slept since.
    Elsewhere,
}

/// One late read that passed its checks.
#[derive(Clone, Copy)]
pub(super) struct Read<'a> {
    pub frames: &'a [Frame],
    pub is_by_pointer: bool,
    pub whereabouts: Whereabouts,
    /// The thread has been in the seam's function since the read before.
    pub follows_sample: bool,
    /// What the inner slots held meanwhile.
    pub signature: Option<Signature>,
    /// Neither they nor the callers changed for a while after.
    pub held_still: bool,
}

struct Sightings {
    chain: Chain,
    agreeing: u32,
    dissenting: u32,
    /// Reads that did not hold still. Where these are the rule, the others are chance.
    blurred: u32,
}

#[derive(Default)]
pub(super) struct Witness {
    latest: Option<Chain>,
    /// The latest chain that is fit to give to a sample.
    pub draw: Option<Chain>,
    /// A chain that is no evidence, for when there is nothing else.
    guess: Option<Chain>,
    pub reads: u32,
    changes: u32,
    has_direct_caller: bool,
    /// Some callers by pointer were left out of the sightings.
    has_withheld_sightings: bool,
    /// Samples in a row after which the latest chain was found again.
    repeats: u32,
    sightings: FxHashMap<Signature, Sightings>,
}

fn same(one: &Chain, other: &Chain) -> bool {
    Rc::ptr_eq(one, other) || one == other
}

impl Witness {
    /// Returns the chain, unless it is probably a stray: whatever is called by pointer at the same
    /// depth passes the call check too, even when the seam's own function is not running.
    pub fn saw(&mut self, read: Read) -> Option<Chain> {
        let Read { frames, is_by_pointer, whereabouts, follows_sample, signature, held_still } =
            read;
        if is_by_pointer && whereabouts == Whereabouts::Elsewhere {
            (self.guess, self.repeats) = (Some(frames.into()), 0);
            return None;
        }
        let unchanged = self.latest.clone().filter(|latest| **latest == *frames);
        self.changes += u32::from(self.latest.is_some() && unchanged.is_none());
        self.repeats = if unchanged.is_some() {
            self.repeats.saturating_add(follows_sample.into())
        } else {
            0
        };
        if !is_by_pointer && !std::mem::replace(&mut self.has_direct_caller, true) {
            self.sightings.clear();
        }
        let is_unfair =
            is_by_pointer && self.has_direct_caller && whereabouts == Whereabouts::Preempted;
        self.has_withheld_sightings |= is_unfair;
        let chain = unchanged.unwrap_or_else(|| frames.into());
        self.latest = Some(chain.clone());
        self.reads += 1;
        if self.reads == MEMORY {
            (self.reads, self.changes) = (self.reads / 2, self.changes / 2);
        }
        if let Some(signature) = signature
            && !is_unfair
            && (self.sightings.len() < SIGNATURE_LIMIT || self.sightings.contains_key(&signature))
        {
            let first =
                || Sightings { chain: chain.clone(), agreeing: 0, dissenting: 0, blurred: 0 };
            self.sightings.entry(signature).or_insert_with(first).add(&chain, held_still);
        }
        if is_by_pointer && self.has_direct_caller && self.repeats < STRAY_REPEATS {
            return None;
        }
        self.draw = Some(chain.clone());
        Some(chain)
    }

    /// Whether a direct caller would show the draws so far to have been strays.
    pub fn has_only_brief_pointer_calls(&self) -> bool {
        !self.has_direct_caller && self.repeats < STRAY_REPEATS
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
        signature: Option<Signature>,
    ) -> Option<(Chain, Trust)> {
        let Some(draw) = after.or(before) else {
            return Some((self.guess.clone()?, Trust::Uncertain));
        };
        let bracketed = before.is_none_or(|before| same(before, draw));
        if bracketed && self.has_enough_reads() && !self.changes_often() {
            return Some((draw.clone(), Trust::Recovered));
        }
        let sightings = signature.and_then(|signature| self.sightings.get(&signature));
        // Return addresses that come with every caller only seem to agree during a long call.
        let is_telling = |own: &Sightings| {
            bracketed && !self.has_withheld_sightings
                || self.sightings.values().any(|other| !same(&other.chain, &own.chain))
        };
        Some(match sightings.filter(|sightings| sightings.agree() && is_telling(sightings)) {
            Some(sightings) => (sightings.chain.clone(), Trust::Recovered),
            None => (draw.clone(), Trust::Uncertain),
        })
    }

    pub fn frames_held(&self) -> usize {
        self.latest.as_ref().map_or(0, |chain| chain.len()) * (1 + self.sightings.len())
    }
}

impl Sightings {
    fn add(&mut self, chain: &Chain, held_still: bool) {
        if !held_still {
            self.blurred += 1;
        } else if same(&self.chain, chain) {
            self.agreeing += 1;
        } else if self.dissenting < self.agreeing {
            self.dissenting += 1;
        } else {
            (self.chain, self.agreeing, self.dissenting) = (chain.clone(), 1, self.agreeing.min(1));
        }
        if self.agreeing + self.blurred >= MEMORY {
            [self.agreeing, self.dissenting, self.blurred] =
                [self.agreeing, self.dissenting, self.blurred].map(|count| count / 2);
        }
    }

    fn agree(&self) -> bool {
        self.agreeing >= LEAST_READS.max(self.blurred)
            && self.dissenting * SIGHTINGS_PER_DISSENT <= self.agreeing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ImageAddress, ImageId};

    fn chain(caller: u64) -> Chain {
        [Frame { image: ImageId(0), address: ImageAddress(caller) }].into()
    }

    fn after(reads: impl IntoIterator<Item = (u64, Option<Signature>)>) -> Witness {
        let mut witness = Witness::default();
        for (caller, signature) in reads {
            let frames = &chain(caller);
            witness.saw(Read {
                frames,
                is_by_pointer: false,
                whereabouts: Whereabouts::Running,
                follows_sample: true,
                held_still: true,
                signature,
            });
        }
        witness
    }

    #[test]
    fn a_caller_that_stays_is_vouched_for_once_it_has_been_read_enough() {
        let verdict = |reads| after(vec![(1, None); reads]).callers(None, Some(&chain(1)), None);
        assert_eq!(verdict(3), Some((chain(1), Trust::Uncertain)));
        assert_eq!(verdict(8), Some((chain(1), Trust::Recovered)));
    }

    #[test]
    fn a_sample_at_a_change_of_caller_is_uncertain() {
        let witness = after((0..200).map(|read| (read / 100, None)));
        let verdict = witness.callers(Some(&chain(0)), Some(&chain(1)), None);
        assert_eq!(verdict, Some((chain(1), Trust::Uncertain)));
        let just_changed = after((0..102).map(|read| (read / 100, Some(7))));
        let verdict = just_changed.callers(Some(&chain(0)), Some(&chain(1)), Some(7));
        assert_eq!(verdict, Some((chain(1), Trust::Uncertain)));
    }

    #[test]
    fn sightings_overrule_the_late_caller_only_where_they_agree() {
        let late = Some(&chain(0));
        let telling = after((0..100).map(|read| (read % 2, Some(read % 2))));
        assert_eq!(telling.callers(late, late, Some(1)), Some((chain(1), Trust::Recovered)));
        let silent = after((0..100).map(|read| (read % 2, Some(1))));
        assert_eq!(silent.callers(late, late, Some(1)), Some((chain(0), Trust::Uncertain)));
    }

    #[test]
    fn a_caller_by_pointer_is_never_vouched_for_after_the_thread_has_moved_on() {
        let (mut witness, frames) = (Witness::default(), &chain(2));
        let read = Read {
            frames,
            is_by_pointer: true,
            whereabouts: Whereabouts::Elsewhere,
            follows_sample: true,
            held_still: true,
            signature: None,
        };
        assert!((0..20).all(|_| witness.saw(read).is_none()));
        assert_eq!(witness.callers(None, None, None), Some((chain(2), Trust::Uncertain)));
    }

    #[test]
    fn beside_direct_callers_one_by_pointer_is_no_draw_until_it_lasts() {
        let mut witness = after(vec![(1, None); 100]);
        let read = Read {
            frames: &chain(2),
            is_by_pointer: true,
            whereabouts: Whereabouts::Running,
            follows_sample: true,
            held_still: true,
            signature: None,
        };
        let draws = [true, false, false, true, true, true]
            .map(|follows_sample| witness.saw(Read { follows_sample, ..read }));
        assert_eq!(draws, [None, None, None, None, None, Some(chain(2))]);
        assert_eq!(Witness::default().saw(read), Some(chain(2)));
    }

    #[test]
    fn strays_under_a_preempted_thread_do_not_outvote_direct_callers() {
        let verdict = |signatures: u64, whereabouts| {
            let mut witness =
                after((0..100).map(|read| (read % signatures, Some(read % signatures))));
            for _ in 0..100 {
                witness.saw(Read {
                    frames: &chain(9),
                    is_by_pointer: true,
                    whereabouts,
                    follows_sample: false,
                    signature: Some(0),
                    held_still: true,
                });
                witness.saw(Read {
                    frames: &chain(0),
                    is_by_pointer: false,
                    whereabouts,
                    follows_sample: true,
                    signature: Some(0),
                    held_still: true,
                });
            }
            witness.callers(Some(&chain(0)), Some(&chain(0)), Some(0)).unwrap().1
        };
        assert_eq!(verdict(2, Whereabouts::Preempted), Trust::Recovered);
        assert_eq!(verdict(2, Whereabouts::Running), Trust::Uncertain);
        assert_eq!(verdict(1, Whereabouts::Preempted), Trust::Uncertain);
    }

    #[test]
    fn a_few_still_reads_among_blurred_ones_are_chance() {
        let mut witness = after((0..100).map(|read| (read % 2, None)));
        for read in 0..100 {
            let (frames, held_still) = (&chain(1), read % 10 == 0);
            witness.saw(Read {
                frames,
                is_by_pointer: false,
                whereabouts: Whereabouts::Running,
                follows_sample: true,
                signature: Some(1),
                held_still,
            });
        }
        let late = Some(&chain(0));
        assert_eq!(witness.callers(late, late, Some(1)), Some((chain(0), Trust::Uncertain)));
    }

    #[test]
    fn a_long_steady_past_does_not_hide_a_restless_present() {
        let reads = (0..100_000).map(|_| 0).chain((0..12).map(|read| read % 2));
        assert!(after(reads.map(|caller| (caller, None))).changes_often());
    }
}
