//! Truncated stacks: samples whose stacks go on past the kernel's copy.
//!
//! Fortran work arrays and deep recursion outgrow the copy. The outer frames then have to come from
//! a *live read* of the running process, some milliseconds after the sample. Samples are grouped by
//! thread and by the frame in which they are truncated, and each group goes through three stages:
//!
//! 1. [`TruncatedStacks::defer`] holds a sample, with the callers that the last read found.
//! 2. [`TruncatedStacks::read`] walks on from the truncated frame in the live stack, and adds what
//!    it finds to the group's [`CallerHistory`]. A new group is read repeatedly, to build that
//!    history.
//! 3. [`TruncatedStacks::settle`] gives each sample the callers that the history supports.
//!
//! Where callers change from read to read, a sample's callers are only an estimate, and their
//! shares come out best if each sample has a read of its own. [`ReadPace`] then asks for more frequent
//! reads, for a limited number of rounds.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::caller_history::{CallerHistory, Chain, Fingerprint, LiveRead, ThreadStatus};
use super::memory::LiveMemory;
use super::outcome::{Break, Call, DEPTH_LIMIT, Ending, Trust};
use super::process::Process;
use super::slow_path::Truncation;
use super::unwinder::{Unwinder, Walker};
use crate::Frame;

/// A new truncation is read again, without new samples, until it has this many good reads.
const WANTED_READS: u32 = 16;
/// A truncation is read at most this often after its last sample.
const RETRIES: u32 = 32;
/// One round walks at most this many frames in repeated reads.
const RETRY_FRAMES: usize = 20_000;
/// The most rounds at the hurried pace: enough to get the shares of callers within a percentage
/// point or two.
const HURRIED_ROUNDS: u32 = 5000;
/// A truncation without samples is remembered for this many calls of `settle`, while there is room.
const IDLE_LIMIT: u32 = 120;
/// Where callers have changed, the slots around a truncation are checked this often after each
/// read.
const STABILITY_CHECKS: u32 = 5;
const LONGEST_CHECK_PAUSE_NANOS: u64 = 3001;
/// Past either of these limits, truncations without samples are forgotten at once.
const FRAMES_HELD_LIMIT: usize = 500_000;
const WATCHED_LIMIT: usize = 8192;

/// How soon the next round of reads is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadPace {
    /// No sample is waiting for a read.
    Idle,
    /// Some samples are waiting for a read.
    Steady,
    /// Callers change from read to read, so each sample should get a read of its own. Also used
    /// while the reads of a new truncation keep missing it, or find only brief indirect calls.
    Hurried,
}

/// A sample that waits for its outer frames.
struct Waiting<T> {
    payload: T,
    /// The frames inside the sample's copy.
    inner: Vec<Frame>,
    inner_trust: Trust,
    fingerprint: Option<Fingerprint>,
    /// The callers that the last read before the sample found.
    before: Option<Chain>,
    /// The callers that the first read after the sample found.
    after: Option<Chain>,
    /// The sample has been kept for more reads once already.
    was_deferred: bool,
}

/// One truncation of one thread, with its waiting samples.
struct Watched<T> {
    pid: i32,
    truncation: Box<Truncation>,
    history: CallerHistory,
    waiting: Vec<Waiting<T>>,
    /// The reads that have been tried since the last sample.
    tries: u32,
    /// The latest read found the thread in some other function.
    has_missed: bool,
    /// The calls of `settle` in a row that found no sample waiting.
    idle: u32,
    /// Why stacks break here if no read succeeds.
    failure: Break,
}

/// Holds truncated samples, each with a payload `T`, until their callers are known.
pub struct TruncatedStacks<T> {
    /// By thread and [`Truncation::place`].
    watched: FxHashMap<(i32, (u64, u64)), Watched<T>>,
    /// The truncation that each thread is thought to be in now.
    present: FxHashMap<i32, (u64, u64)>,
    hurried_rounds: u32,
    frames: Vec<Frame>,
}

impl<T> Default for TruncatedStacks<T> {
    fn default() -> Self {
        Self {
            watched: FxHashMap::default(),
            present: FxHashMap::default(),
            hurried_rounds: 0,
            frames: Vec::new(),
        }
    }
}

fn fingerprint(slots: &[(u64, u64)]) -> Option<Fingerprint> {
    (!slots.is_empty()).then(|| FxBuildHasher.hash_one(slots))
}

impl<T> TruncatedStacks<T> {
    /// Takes a sample of thread `tid` in process `pid`, whose walk gave `inner` and `truncation`.
    pub fn defer(
        &mut self,
        pid: i32,
        tid: i32,
        truncation: Box<Truncation>,
        inner: &[Frame],
        payload: T,
    ) {
        self.present.insert(tid, truncation.place);
        let watched = self.watched.entry((tid, truncation.place)).or_insert_with(|| Watched {
            pid,
            truncation: truncation.clone(),
            history: CallerHistory::default(),
            waiting: Vec::new(),
            tries: 0,
            has_missed: false,
            idle: 0,
            failure: Break::StackGone,
        });
        watched.waiting.push(Waiting {
            payload,
            inner: inner.to_vec(),
            inner_trust: truncation.inner_trust,
            fingerprint: fingerprint(&truncation.inner_slots),
            before: watched.history.estimate.clone(),
            after: None,
            was_deferred: false,
        });
        (watched.truncation, watched.tries, watched.idle) = (truncation, 0, 0);
    }

    /// The thread has been sampled elsewhere, has gone to sleep, or has ended.
    pub fn moved_on(&mut self, tid: i32) {
        self.present.remove(&tid);
    }

    /// Reads the live stack at each truncation that needs it. Call this after each batch of
    /// samples.
    pub fn read<'a>(
        &mut self,
        unwinder: &Unwinder,
        process: impl Fn(i32) -> Option<Process<'a>>,
        is_on_cpu: impl Fn(i32) -> bool,
    ) -> ReadPace {
        let (mut pace, mut retry_frames) = (ReadPace::Idle, 0);
        for ((tid, place), watched) in
            self.watched.iter_mut().filter(|(_, watched)| watched.wants_read())
        {
            let status = match (self.present.get(tid) == Some(place), is_on_cpu(*tid)) {
                (false, _) => ThreadStatus::Elsewhere,
                (true, true) => ThreadStatus::Running,
                (true, false) => ThreadStatus::Preempted,
            };
            if (watched.tries == 0 || retry_frames < RETRY_FRAMES) && !unwinder.is_late() {
                let is_retry = watched.tries > 0;
                watched.tries += 1;
                match process(watched.pid) {
                    Some(process) => {
                        watched.read(Walker { unwinder, process }, status, &mut self.frames)
                    }
                    None => watched.tries = RETRIES,
                }
                retry_frames += if is_retry { self.frames.len() } else { 0 };
            }
            pace = pace.max(ReadPace::Steady);
        }
        let needs_haste = |watched: &Watched<T>| {
            let is_new = watched.history.has_only_brief_indirect_calls()
                || watched.has_missed && !watched.history.has_enough_reads();
            watched.idle == 0 && watched.history.changes_often()
                || is_new && watched.wants_read() && watched.failure != Break::LiveReadForbidden
        };
        if self.hurried_rounds < HURRIED_ROUNDS && self.watched.values().any(needs_haste) {
            self.hurried_rounds += 1;
            return ReadPace::Hurried;
        }
        pace
    }

    /// Hands each sample back with its whole stack. Unless this is the `last` call, a sample whose
    /// truncation needs more reads waits for the next call, but only once.
    pub fn settle(&mut self, last: bool, mut deliver: impl FnMut(T, &[Frame], Ending)) {
        for watched in self.watched.values_mut() {
            watched.idle += u32::from(watched.waiting.is_empty());
            let may_learn_more = !last && watched.tries < RETRIES;
            for mut sample in std::mem::take(&mut watched.waiting) {
                let needs_reads = sample.after.is_none()
                    || !watched.history.has_enough_reads()
                    || watched.history.has_only_brief_indirect_calls();
                if may_learn_more && needs_reads && !sample.was_deferred {
                    watched.waiting.push(Waiting { was_deferred: true, ..sample });
                } else {
                    let ending = watched.complete(&mut sample);
                    deliver(sample.payload, &sample.inner, ending);
                }
            }
        }
        let held: usize = self.watched.values().map(|watched| watched.history.frames_held()).sum();
        let is_full = held > FRAMES_HELD_LIMIT || self.watched.len() > WATCHED_LIMIT;
        let idle_limit = if is_full { 1 } else { IDLE_LIMIT };
        self.watched.retain(|_, watched| watched.idle < idle_limit);
    }
}

impl<T> Watched<T> {
    fn wants_read(&self) -> bool {
        let Some(newest) = self.waiting.last() else { return false };
        let is_unsure =
            self.history.reads < WANTED_READS || self.history.has_only_brief_indirect_calls();
        self.tries < RETRIES && (newest.after.is_none() || is_unsure)
    }

    fn read(&mut self, walker: Walker, status: ThreadStatus, frames: &mut Vec<Frame>) {
        let Some(memory) = walker.process.memory else {
            // Under Yama, the memory may still be on its way from the rank's wrapper.
            self.failure = Break::LiveReadForbidden;
            return;
        };

        self.failure = Break::StackGone;
        let outer = walker.read_outer_frames(&self.truncation, memory, frames);
        self.has_missed = outer.is_none();
        let Some(outer) = outer else { return };
        let fingerprint = self.live_fingerprint(memory);
        let read = LiveRead {
            frames,
            is_indirect: outer.first_call == Call::Possible,
            status,
            follows_sample: self.tries == 1,
            fingerprint,
            was_stable: fingerprint.is_some() && self.is_stable(memory, fingerprint, &outer.slots),
        };
        // This is the first direct caller, so the indirect ones before it were probably unrelated.
        if !read.is_indirect && self.history.has_only_brief_indirect_calls() {
            self.waiting.iter_mut().for_each(|sample| (sample.before, sample.after) = (None, None));
        }
        let Some(chain) = self.history.record(read) else { return };
        let unread = self.waiting.iter_mut().rev().take_while(|sample| sample.after.is_none());
        unread.for_each(|sample| sample.after = Some(chain.clone()));
    }

    /// Whether the return slots on both sides of the truncation stay the same for a moment. With
    /// calls of a few microseconds, what is read inside and outside can belong to different calls.
    fn is_stable(
        &self,
        memory: &dyn LiveMemory,
        inner: Option<Fingerprint>,
        outer: &[(u64, u64)],
    ) -> bool {
        let checks = if self.history.has_changed() { STABILITY_CHECKS } else { 1 };
        let is_unchanged = |check| {
            // At even intervals, all checks could keep step with the program's cycle.
            let pause =
                FxBuildHasher.hash_one((self.history.reads, check)) % LONGEST_CHECK_PAUSE_NANOS;
            let until = Instant::now() + Duration::from_nanos(pause);
            while Instant::now() < until {}
            outer.iter().all(|&(slot, word)| memory.word(slot) == Some(word))
                && self.live_fingerprint(memory) == inner
        };
        (0..checks).all(is_unchanged)
    }

    /// The fingerprint of what the sample's outermost return slots hold now.
    fn live_fingerprint(&self, memory: &dyn LiveMemory) -> Option<Fingerprint> {
        let slots =
            self.truncation.inner_slots.iter().map(|&(slot, _)| Some((slot, memory.word(slot)?)));
        fingerprint(&slots.collect::<Option<Vec<_>>>()?)
    }

    /// Appends the outer frames to the sample's own.
    fn complete(&self, sample: &mut Waiting<T>) -> Ending {
        let (before, after) = (sample.before.as_ref(), sample.after.as_ref());
        let Some((chain, trust)) = self.history.callers(before, after, sample.fingerprint) else {
            return Ending::Broken(self.failure);
        };
        let is_too_deep = sample.inner.len() + chain.len() >= DEPTH_LIMIT;
        sample.inner.extend((trust == Trust::Uncertain).then_some(Frame::UNCERTAIN_CALLER));
        sample.inner.extend_from_slice(&chain);
        if is_too_deep {
            sample.inner.truncate(DEPTH_LIMIT);
            return Ending::Broken(Break::TooDeep);
        }
        Ending::Whole(trust.max(sample.inner_trust))
    }
}
