//! Samples whose stacks leave the kernel's copy, waiting for their outer frames.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::call_check::Call;
use super::careful::{Seam, Walker};
use super::witness::{Chain, Read, Signature, Whereabouts, Witness};
use super::{Break, DEPTH_LIMIT, Ending, LiveMemory, Process, Trust, Unwinder};
use crate::Frame;

/// A new seam is read again, without new samples, until it has this many good reads...
const WANTED_READS: u32 = 16;
/// ...or has been tried this often since its last sample.
const RETRIES: u32 = 32;
/// Frames that one round may spend on such reads.
const RETRY_FRAMES: usize = 20_000;
/// Rounds at the hurried pace: enough draws to split callers within a point or two.
const HURRIED_ROUNDS: u32 = 5000;
/// Settlements for which a seam without samples is remembered, while there is room.
const IDLE_LIMIT: u32 = 120;
/// Looks at the slots around a seam after each read, where its callers change.
const LOOKS: u32 = 5;
const LONGEST_LOOK_PAUSE_NANOS: u64 = 3001;
const FRAMES_HELD_LIMIT: usize = 500_000;
const SEAM_LIMIT: usize = 8192;

/// How soon the next round of reads is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    /// No seam is open.
    Idle,
    /// Some are.
    Steady,
    /// Callers change from read to read, so each sample should get a draw of its own. Or only
    /// strays may have been seen so far, or reads keep missing a new seam.
    Hurried,
}

struct Waiting<T> {
    ticket: T,
    inner: Vec<Frame>,
    inner_trust: Trust,
    signature: Option<Signature>,
    before: Option<Chain>,
    after: Option<Chain>,
    put_off: bool,
}

struct OpenSeam<T> {
    pid: i32,
    seam: Box<Seam>,
    witness: Witness,
    waiting: Vec<Waiting<T>>,
    tries: u32,
    /// The latest read found the thread in some other function.
    has_missed: bool,
    idle: u32,
    failure: Break,
}

/// Holds cut samples, each with a caller's ticket `T`, until their callers are known.
pub struct Seams<T> {
    open: FxHashMap<(i32, (u64, u64)), OpenSeam<T>>,
    /// The seam that each thread is thought to be in now.
    present: FxHashMap<i32, (u64, u64)>,
    hurried_rounds: u32,
    frames: Vec<Frame>,
}

impl<T> Default for Seams<T> {
    fn default() -> Self {
        Self {
            open: FxHashMap::default(),
            present: FxHashMap::default(),
            hurried_rounds: 0,
            frames: Vec::new(),
        }
    }
}

fn signature(slots: &[(u64, u64)]) -> Option<Signature> {
    (!slots.is_empty()).then(|| FxBuildHasher.hash_one(slots))
}

impl<T> Seams<T> {
    /// Takes a sample of thread `tid` in process `pid`, whose walk gave `inner` and `seam`.
    pub fn defer(&mut self, pid: i32, tid: i32, seam: Box<Seam>, inner: &[Frame], ticket: T) {
        self.present.insert(tid, seam.place);
        let open = self.open.entry((tid, seam.place)).or_insert_with(|| OpenSeam {
            pid,
            seam: seam.clone(),
            witness: Witness::default(),
            waiting: Vec::new(),
            tries: 0,
            has_missed: false,
            idle: 0,
            failure: Break::StackGone,
        });
        open.waiting.push(Waiting {
            ticket,
            inner: inner.to_vec(),
            inner_trust: seam.inner_trust,
            signature: signature(&seam.inner_slots),
            before: open.witness.draw.clone(),
            after: None,
            put_off: false,
        });
        (open.seam, open.tries, open.idle) = (seam, 0, 0);
    }

    /// The thread has been sampled elsewhere, has gone to sleep, or has ended.
    pub fn moved_on(&mut self, tid: i32) {
        self.present.remove(&tid);
    }

    /// Reads the live stack at each seam that needs it. Call this after each batch of samples.
    pub fn read<'a>(
        &mut self,
        unwinder: &Unwinder,
        process: impl Fn(i32) -> Option<Process<'a>>,
        is_on_cpu: impl Fn(i32) -> bool,
    ) -> Pace {
        let (mut pace, mut retry_frames) = (Pace::Idle, 0);
        for ((tid, place), open) in self.open.iter_mut().filter(|(_, open)| open.wants_read()) {
            let whereabouts = match (self.present.get(tid) == Some(place), is_on_cpu(*tid)) {
                (false, _) => Whereabouts::Elsewhere,
                (true, true) => Whereabouts::Running,
                (true, false) => Whereabouts::Preempted,
            };
            if (open.tries == 0 || retry_frames < RETRY_FRAMES) && !unwinder.is_late() {
                let is_retry = open.tries > 0;
                open.tries += 1;
                match process(open.pid) {
                    Some(process) => {
                        open.read(Walker { unwinder, process }, whereabouts, &mut self.frames)
                    }
                    None => open.tries = RETRIES,
                }
                retry_frames += if is_retry { self.frames.len() } else { 0 };
            }
            pace = pace.max(Pace::Steady);
        }
        let is_restless = |open: &OpenSeam<T>| {
            let is_new = open.witness.has_only_brief_pointer_calls()
                || open.has_missed && !open.witness.has_enough_reads();
            open.idle == 0 && open.witness.changes_often()
                || is_new && open.wants_read() && open.failure != Break::LiveReadForbidden
        };
        if self.hurried_rounds < HURRIED_ROUNDS && self.open.values().any(is_restless) {
            self.hurried_rounds += 1;
            return Pace::Hurried;
        }
        pace
    }

    /// Hands each sample back with its whole stack. Unless this is the `last` call, one that is
    /// still short of reads waits for the next.
    pub fn settle(&mut self, last: bool, mut deliver: impl FnMut(T, &[Frame], Ending)) {
        for open in self.open.values_mut() {
            open.idle += u32::from(open.waiting.is_empty());
            let may_learn_more = !last && open.tries < RETRIES;
            for mut sample in std::mem::take(&mut open.waiting) {
                let is_short = sample.after.is_none()
                    || !open.witness.has_enough_reads()
                    || open.witness.has_only_brief_pointer_calls();
                if may_learn_more && is_short && !sample.put_off {
                    open.waiting.push(Waiting { put_off: true, ..sample });
                } else {
                    let ending = open.complete(&mut sample);
                    deliver(sample.ticket, &sample.inner, ending);
                }
            }
        }
        let held: usize = self.open.values().map(|open| open.witness.frames_held()).sum();
        let is_full = held > FRAMES_HELD_LIMIT || self.open.len() > SEAM_LIMIT;
        let idle_limit = if is_full { 1 } else { IDLE_LIMIT };
        self.open.retain(|_, open| open.idle < idle_limit);
    }
}

impl<T> OpenSeam<T> {
    fn wants_read(&self) -> bool {
        let Some(newest) = self.waiting.last() else { return false };
        let is_unsure =
            self.witness.reads < WANTED_READS || self.witness.has_only_brief_pointer_calls();
        self.tries < RETRIES && (newest.after.is_none() || is_unsure)
    }

    fn read(&mut self, walker: Walker, whereabouts: Whereabouts, frames: &mut Vec<Frame>) {
        let Some(memory) = walker.process.memory else {
            // Under Yama, the memory may still be on its way from the rank's wrapper.
            self.failure = Break::LiveReadForbidden;
            return;
        };

        self.failure = Break::StackGone;
        let outside = walker.past_seam(&self.seam, memory, frames);
        self.has_missed = outside.is_none();
        let Some(outside) = outside else { return };
        let signature = self.look_at_slots(memory);
        let read = Read {
            frames,
            is_by_pointer: outside.first_call == Call::Possible,
            whereabouts,
            follows_sample: self.tries == 1,
            signature,
            held_still: signature.is_some() && self.holds_still(memory, signature, &outside.slots),
        };
        if !read.is_by_pointer && self.witness.has_only_brief_pointer_calls() {
            self.waiting.iter_mut().for_each(|sample| (sample.before, sample.after) = (None, None));
        }
        let Some(chain) = self.witness.saw(read) else { return };
        let unread = self.waiting.iter_mut().rev().take_while(|sample| sample.after.is_none());
        unread.for_each(|sample| sample.after = Some(chain.clone()));
    }

    /// Whether the slots on both sides of the seam hold still. With calls of a few
    /// microseconds, what is read inside and outside can belong to different calls.
    fn holds_still(
        &self,
        memory: &dyn LiveMemory,
        inner: Option<Signature>,
        outer: &[(u64, u64)],
    ) -> bool {
        let looks = if self.witness.has_changed() { LOOKS } else { 1 };
        let is_still = |look| {
            // At even intervals, all looks could keep step with the program's cycle.
            let draw =
                FxBuildHasher.hash_one((self.witness.reads, look)) % LONGEST_LOOK_PAUSE_NANOS;
            let until = Instant::now() + Duration::from_nanos(draw);
            while Instant::now() < until {}
            outer.iter().all(|&(slot, word)| memory.word(slot) == Some(word))
                && self.look_at_slots(memory) == inner
        };
        (0..looks).all(is_still)
    }

    fn look_at_slots(&self, memory: &dyn LiveMemory) -> Option<Signature> {
        let slots = self.seam.inner_slots.iter().map(|&(slot, _)| Some((slot, memory.word(slot)?)));
        signature(&slots.collect::<Option<Vec<_>>>()?)
    }

    /// Appends the outer frames to the sample's own.
    fn complete(&self, sample: &mut Waiting<T>) -> Ending {
        let (before, after) = (sample.before.as_ref(), sample.after.as_ref());
        let Some((chain, trust)) = self.witness.callers(before, after, sample.signature) else {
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
