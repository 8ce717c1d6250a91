//! One reader: the thread, and its owner's end.

use std::io;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::thread::{Builder, JoinHandle};
use std::time::Duration;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::pthread::pthread_kill;
use nix::sys::signal::{SigSet, Signal};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, gettid};
use rustc_hash::FxHashMap;

use super::allowance::Allowance;
use super::lag::Lag;
use super::scan::Scan;
use super::slice::Slice;
use super::timing::Sampled;
use super::{Probe, Read, Waker};
use crate::event::Event;
use crate::record::{HEADER_BYTES, Origin, Source};
use crate::ring::RingView;
use crate::{Body, Record};

/// A host can have hundreds of readers, and each needs little stack.
const STACK_BYTES: usize = 256 << 10;

/// What a reader and its owner share.
pub(super) struct Mailbox<T> {
    /// The events that wake the reader, by id.
    pub events: FxHashMap<u64, (Origin, Weak<Event>)>,
    /// The reader whose turn comes after this one's.
    pub successor: Option<Pid>,
    reads: Vec<Read<T>>,
    bytes: usize,
}

/// What the readers of one team have in common.
#[derive(Clone)]
pub(super) struct Terms {
    /// A reader stops reading while this many bytes of its results wait to be taken.
    pub byte_limit: usize,
    pub scan: Scan,
    pub allowance: Allowance,
    /// With this, a turn lasts until the reader's lag is used up. Without, it lasts for one read.
    pub lag: Option<Lag>,
}

struct Shared<T> {
    mailbox: Mutex<Mailbox<T>>,
    is_over: AtomicBool,
}

impl<T> Shared<T> {
    fn mailbox(&self) -> MutexGuard<'_, Mailbox<T>> {
        self.mailbox.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has all events wake the successor from now on. Returns false if there is none.
    fn pass_all_signals(&self) -> bool {
        let mailbox = self.mailbox();
        let Some(successor) = mailbox.successor else { return false };
        let events: Vec<_> = mailbox.events.values().map(|own| own.1.clone()).collect();
        // The job may preempt this reader, and the thread that drains must not wait for the lock.
        drop(mailbox);
        for event in events.iter().filter_map(Weak::upgrade) {
            event.pass_signals_to(successor);
        }
        true
    }
}

/// The owner's end of a reader, which stops when this is dropped.
pub(super) struct Reader<T> {
    pub tid: Pid,
    shared: Arc<Shared<T>>,
    thread: Option<JoinHandle<()>>,
}

struct Worker<P: Probe> {
    probe: P,
    ring: RingView,
    shared: Arc<Shared<P::Output>>,
    waker: Waker,
    slice: Slice,
    terms: Terms,
    record: Vec<u8>,
}

impl<T: Send + 'static> Reader<T> {
    /// Fails if the user may have no more threads, or this process may not run on `cpu`.
    pub fn start(
        probe: impl Probe<Output = T>,
        cpu: u32,
        terms: Terms,
        ring: RingView,
        waker: Waker,
    ) -> io::Result<Self> {
        let mailbox =
            Mailbox { events: FxHashMap::default(), successor: None, reads: Vec::new(), bytes: 0 };
        let shared = Arc::new(Shared { mailbox: mailbox.into(), is_over: false.into() });
        let worker = Worker {
            probe,
            ring,
            shared: shared.clone(),
            waker,
            slice: Slice::default(),
            terms,
            record: Vec::new(),
        };
        let (introduce, introduction) = mpsc::channel();
        let thread = Builder::new().name(format!("reader-{cpu}")).stack_size(STACK_BYTES).spawn(
            move || {
                worker.slice.request();
                if SigSet::all().thread_block().is_ok() && introduce.send(gettid()).is_ok() {
                    worker.run();
                }
            },
        )?;
        let tid = introduction.recv().map_err(io::Error::other)?;
        let (reader, mut only) = (Self { tid, shared, thread: Some(thread) }, CpuSet::new());
        only.set(cpu as usize)?;
        sched_setaffinity(tid, &only)?;
        Ok(reader)
    }
}

impl<T> Reader<T> {
    pub fn mailbox(&self) -> MutexGuard<'_, Mailbox<T>> {
        self.shared.mailbox()
    }

    pub fn take_reads(&self) -> Vec<Read<T>> {
        let mut mailbox = self.mailbox();
        mailbox.bytes = 0;
        std::mem::take(&mut mailbox.reads)
    }
}

impl<T> Drop for Reader<T> {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::Release);
        if let Some(thread) = self.thread.take() {
            pthread_kill(thread.as_pthread_t(), Signal::SIGIO).ok();
            thread.join().ok();
        }
    }
}

fn monotonic_time() -> Option<Duration> {
    clock_gettime(ClockId::CLOCK_MONOTONIC).ok().map(Duration::from)
}

impl<P: Probe> Worker<P> {
    fn run(mut self) {
        // The reader waits for nothing else. All threads of a process share a signalfd's queue, and
        // every exit of a thread wakes a ring's, so polling either would wake all readers at once.
        let signal = SigSet::from(Signal::SIGIO);
        while signal.wait().is_ok() && !self.shared.is_over.load(Ordering::Acquire) {
            self.read_standing_threads();
            // Nobody polls a ring whose samples signal, and a burst of records could fill it.
            if self.ring.is_half_full() {
                self.waker.wake();
            }
            if let Some(lag) = &mut self.terms.lag {
                lag.renew(&self.slice, || self.shared.pass_all_signals());
            }
        }
    }

    fn read_standing_threads(&mut self) {
        self.terms.scan.advance(&self.ring, |touch| self.is_slow_fault(touch));
        while let Some(sampled) = self.terms.scan.take_standing() {
            self.read(sampled);
        }
    }

    fn is_slow_fault(&self, (id, address): (u64, u64)) -> bool {
        // Huge pages have 2 MB or a multiple of that.
        let is_aligned = address >= 2 << 20 && address % (2 << 20) < 4096;
        is_aligned
            && self
                .shared
                .mailbox()
                .events
                .get(&id)
                .is_some_and(|own| matches!(own.0.source, Source::Touch(_)))
    }

    fn read(&mut self, Sampled { tid, time, position }: Sampled) -> Option<()> {
        let id = u64::from_ne_bytes(self.ring.word(position + HEADER_BYTES as u64));
        let mailbox = self.shared.mailbox();
        let (origin, event) =
            mailbox.events.get(&id).cloned().filter(|_| mailbox.bytes < self.terms.byte_limit)?;
        let successor = mailbox.successor.filter(|_| self.terms.lag.is_none());
        drop(mailbox);
        if let Some((event, successor)) = successor.and_then(|own| Some((event.upgrade()?, own))) {
            event.pass_signals_to(successor);
        }
        // The cost of watching calls is measured, and has a budget of its own.
        let is_permitted =
            |&now: &Duration| origin.source == Source::Call || self.terms.allowance.permits(now);
        let began = monotonic_time().filter(is_permitted)?;
        let (copied, bytes) = self.ring.copy_sample(position, &mut self.record)?;
        let origin = (copied == id).then_some(origin);
        let record =
            Record::parse(bytes, 0, |_| origin).filter(|own| (own.tid, own.time) == (tid, time))?;
        let Body::Sample(sample) = &record.body else { return None };
        let output = self.probe.read(record.pid, tid, sample, &self.waker);
        let finished = monotonic_time()?;
        self.terms.allowance.charge(began, finished);
        let output = output?;
        let mut mailbox = self.shared.mailbox();
        mailbox.bytes += P::size(&output);
        mailbox.reads.push(Read { tid, sampled: time, finished, output });
        let is_filling = mailbox.bytes > self.terms.byte_limit / 2;
        drop(mailbox);
        if self.slice.note_read(finished - began) {
            self.slice.request();
        }
        is_filling.then(|| self.waker.wake())
    }
}
