//! Reading a thread's memory as it was at its sample, with no privilege and without stopping it.
//!
//! ```text
//! thread   ──── runs ────┤sample│·· preempted ··├──── runs on ────
//! reader                         └─ Probe::read ─┘
//! ```
//!
//! Each CPU gets *readers*: threads of ours that are pinned to it. A sample signals one, which
//! then takes the CPU from the sampled thread before that runs another instruction. While the reader
//! works, the thread's memory holds still. What to read is up to a [`Probe`].
//!
//! The signal comes from `O_ASYNC` on the sampled event. Unlike `wakeup_events`, that can be switched
//! at any time, so only the samples that need a read pay for one.
//!
//! The readers of one CPU and purpose are a *team*, and take turns. `lag` says why.
//!
//! The scheduler promises none of this, so each read is checked twice. The reader checks that the
//! thread left the CPU right after its sample: see `timing`. The thread can then be moved to another
//! CPU, so whoever takes a [`Read`] has to check that it was [`Read::finished`] before the thread's
//! next record.

mod allowance;
mod lag;
mod scan;
mod slice;
mod thread;
mod timing;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::eventfd::{EfdFlags, EventFd};
use rustc_hash::FxHashMap;

use self::allowance::Allowance;
use self::lag::Lag;
use self::scan::Scan;
pub use self::slice::wake_promptly;
use self::thread::{Reader, Terms};
use crate::record::Source;
use crate::{Error, Sample, Sampler, Stream};

/// The readers of one [`Role`] on a host share about this many bytes for results that wait to be taken. Past 64
/// CPUs, the team of each CPU keeps a 64th of it.
const WAITING_BYTES: usize = 256 << 20;

/// The scheduler prefers a reader only while that has had less time than the job's threads. Calls can come too
/// fast for that, so each CPU has so many readers for them, which take turns.
const READERS_OF_CALLS: usize = 8;

/// The samples that a reader serves. One that fails to preempt a thread waits for the scheduler's next tick, and misses
/// all its samples until then. That is likeliest in a burst, so those that come in bursts have readers of their own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Steady,
    Touches,
    Calls,
}

impl Role {
    const ALL: [Self; 3] = [Self::Steady, Self::Touches, Self::Calls];

    fn of(source: Source) -> Self {
        match source {
            Source::Touch(_) => Self::Touches,
            Source::Call => Self::Calls,
            _ => Self::Steady,
        }
    }

    /// How many readers take turns on a CPU, and whether they do that to build up lag.
    /// That takes a pair, and was of use only with a short slice.
    fn team(self) -> (usize, Option<Lag>) {
        match self {
            Self::Steady if slice::can_be_chosen() => (2, Some(Lag::default())),
            Self::Steady | Self::Touches => (1, None),
            Self::Calls => (READERS_OF_CALLS, None),
        }
    }
}

/// The readers of one CPU and `role`, which share so many `bytes`.
fn start_team<T>(
    role: Role,
    bytes: usize,
    scan: Scan,
    start: impl Fn(Terms) -> Option<Reader<T>>,
) -> Vec<Reader<T>> {
    let (size, lag) = role.team();
    let terms = Terms { byte_limit: bytes / size, scan, allowance: Allowance::default(), lag };
    let team: Vec<_> = (0..size).filter_map(|_| start(terms.clone())).collect();
    for (reader, next) in team.iter().zip(team.iter().cycle().skip(1)).filter(|_| team.len() > 1) {
        reader.mailbox().successor = Some(next.tid);
    }
    team
}

/// What a reader does while a thread stands at its sample. Each reader has a clone of its own.
pub trait Probe: Clone + Send + 'static {
    /// What it brings back.
    type Output: Send + 'static;

    /// The thread waits while this runs, so it must be brief, and must not block. The `waker` calls
    /// the thread that drains the rings.
    fn read(&mut self, pid: i32, tid: i32, sample: &Sample, waker: &Waker) -> Option<Self::Output>;

    /// The bytes that `output` holds.
    fn size(output: &Self::Output) -> usize;
}

/// What a probe found at one sample.
#[derive(Debug)]
pub struct Read<T> {
    /// The sampled thread.
    pub tid: i32,
    /// The time in the sample's record.
    pub sampled: u64,
    /// When the probe had finished, on this process's monotonic clock.
    pub finished: Duration,
    /// What the probe returned.
    pub output: T,
}

/// Makes [`Readers::waker`] readable.
#[derive(Clone)]
pub struct Waker(Arc<EventFd>);

impl Waker {
    /// Asks for a drain.
    pub fn wake(&self) {
        self.0.write(1).ok();
    }
}

/// The readers of a host. Each starts when its CPU first needs it.
pub struct Readers<P: Probe> {
    probe: P,
    waker: Waker,
    /// By CPU. Readers that could not be started or pinned are left out.
    readers: FxHashMap<(u32, Role), Vec<Reader<P::Output>>>,
}

impl<P: Probe> Readers<P> {
    /// Starts no thread yet.
    pub fn new(probe: P) -> Result<Self, Error> {
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map_err(|errno| Error::System { what: "make an eventfd", source: errno.into() })?;
        Ok(Self { probe, waker: Waker(waker.into()), readers: FxHashMap::default() })
    }

    /// A probe and a waker, for a thread that reads at samples of its own.
    pub fn tools(&self) -> (P, Waker) {
        (self.probe.clone(), self.waker.clone())
    }

    /// Becomes readable when a reader asks for a drain, until [`Self::take_all`].
    pub fn waker(&self) -> BorrowedFd<'_> {
        self.waker.0.as_fd()
    }

    /// Has a stream's samples on a CPU read if, and only if, `is_wanted` says so. Returns false if the
    /// `deadline` came first. Call it again then, and whenever the sampler has new events.
    pub fn direct(
        &mut self,
        sampler: &mut Sampler,
        is_wanted: impl Fn(Stream, u32) -> bool,
        deadline: Instant,
    ) -> bool {
        let (mut is_done, Sampler { events, rings, machine, .. }) = (true, sampler);
        for (&id, open) in events.iter_mut() {
            let Some((index, stream)) = open.ring.zip(open.origin.stream()) else { continue };
            let cpu = machine.cpus[index];
            if is_wanted(stream, cpu) == open.is_read {
                continue;
            }
            if Instant::now() >= deadline {
                is_done = false;
                break;
            }
            open.is_read ^= true;
            let role = Role::of(open.origin.source);
            let team = self.readers.entry((cpu, role)).or_insert_with(|| {
                let bytes = WAITING_BYTES / machine.cpus.len().clamp(8, 64);
                start_team(role, bytes, Scan::new(&rings.samples[index].view()), |terms| {
                    let (probe, ring) = (self.probe.clone(), rings.samples[index].view());
                    Reader::start(probe, cpu, terms, ring, self.waker.clone()).ok()
                })
            });
            for reader in team.iter().filter(|_| open.is_read) {
                reader.mailbox().events.insert(id, (open.origin, Arc::downgrade(&open.event)));
            }
            if let Some(first) = team.get(id as usize % team.len().max(1)) {
                open.event.signal_samples_to(open.is_read.then_some(first.tid));
            }
        }
        for reader in self.readers.values().flatten() {
            reader.mailbox().events.retain(|id, _| events.get(id).is_some_and(|open| open.is_read));
        }
        is_done
    }

    /// The reads on this CPU that have not been taken yet.
    pub fn take(&self, cpu: u32) -> Vec<Read<P::Output>> {
        let teams = Role::ALL.into_iter().filter_map(|role| self.readers.get(&(cpu, role)));
        teams.flatten().flat_map(Reader::take_reads).collect()
    }

    /// The reads on all CPUs that have not been taken yet.
    pub fn take_all(&self) -> impl Iterator<Item = Read<P::Output>> {
        self.waker.0.read().ok();
        self.readers.values().flatten().flat_map(Reader::take_reads)
    }
}
