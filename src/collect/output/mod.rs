//! Writes flushes to the journal. Other threads do all that can wait for a disk, so the thread that
//! drains the rings never does.
//!
//! ```text
//! drain --flush--> encoder --chunks--> writer --> journal, log
//!                     `--images--> binary cache --> hashes, saved copies
//! ```
//!
//! While the disk is slow or full, the encoder sums the flushes that wait, so memory stays flat.

mod binary_cache;

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use hpcrun_sampler::KernelSymbols;
use nix::sys::resource::{UsageWho, getrusage};
use rustc_hash::FxHashSet;

use self::binary_cache::BinaryCache;
use super::images::Image;
use super::tasks::cpu_time;
use crate::store::{Batch, Directory, JournalWriter, Log, RawFrame, Unwritten, shell_words};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long a job's end may wait for the disk.
const CLOSING_SECONDS: u32 = 30;
/// The log gets at most this many characters of a command.
const LOGGED_COMMAND: usize = 300;

#[derive(Default)]
pub struct Flush {
    pub batch: Batch,
    /// The images that were sampled for the first time.
    pub images: Vec<Image>,
    pub is_multi_host: bool,
    /// The records of all kinds that the kernel has dropped in the whole run.
    pub lost_records: u64,
    /// Lines for the log.
    pub notes: Vec<String>,
}

/// What the encoder hands to the writer.
#[derive(Default)]
struct WriteRequest {
    chunks: Vec<u8>,
    flushes: usize,
    notes: Vec<String>,
}

#[derive(Default)]
struct Progress {
    /// The number of flushes that are not in the journal yet.
    unwritten: AtomicUsize,
    is_writing: AtomicBool,
    is_closing: AtomicBool,
}

pub struct Output {
    flushes: Sender<Flush>,
    progress: Arc<Progress>,
    result: Receiver<io::Result<()>>,
}

pub struct Closing(Receiver<io::Result<()>>);

impl Output {
    pub fn start(journal: JournalWriter, log: Log, directory: Directory) -> io::Result<Self> {
        let (flushes, incoming) = mpsc::channel();
        let (requests, encoded) = mpsc::channel();
        let (report, result) = mpsc::channel();
        let progress = Arc::<Progress>::default();
        let (for_encoder, for_writer) = (progress.clone(), progress.clone());
        let cache = BinaryCache::start(directory)?;
        let failure = report.clone();
        thread::Builder::new().spawn(move || {
            encode_all(incoming, cache, &requests, &for_encoder)
                .or_else(|error| failure.send(Err(error)))
        })?;
        thread::Builder::new()
            .spawn(move || report.send(write_all(encoded, journal, log, &for_writer)))?;
        Ok(Self { flushes, progress, result })
    }

    pub fn is_idle(&self) -> bool {
        self.progress.unwritten.load(Ordering::Relaxed) == 0
    }

    pub fn send(&self, flush: Flush) {
        self.progress.unwritten.fetch_add(1, Ordering::Relaxed);
        // If the thread has ended, `Closing::wait` says why.
        self.flushes.send(flush).ok();
    }

    pub fn close(self) -> Closing {
        self.progress.is_closing.store(true, Ordering::Relaxed);
        Closing(self.result)
    }
}

impl Closing {
    /// Waits for the last write, and calls `heartbeat` each second. Returns the error, if there was
    /// one.
    pub fn wait(self, heartbeat: impl Fn()) -> Option<String> {
        for _ in 0..CLOSING_SECONDS {
            match self.0.recv_timeout(Duration::from_secs(1)) {
                Ok(result) => return result.err().map(|error| error.to_string()),
                Err(RecvTimeoutError::Timeout) => heartbeat(),
                Err(RecvTimeoutError::Disconnected) => return Some("its writer failed".into()),
            }
        }
        Some(format!("the disk did not answer in {CLOSING_SECONDS} s"))
    }
}

/// The flushes that wait until the writer is free.
#[derive(Default)]
struct Queue {
    chunks: Unwritten,
    request: WriteRequest,
}

impl Queue {
    fn add(&mut self, batch: &mut Batch) -> io::Result<()> {
        batch.host.collector_peak_bytes =
            getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64) << 10;
        batch.host.collector_cpu_nanos = cpu_time::of_process(0).unwrap_or(0);
        self.request.notes.extend(batch.warnings.iter().cloned());
        self.chunks.add(batch)
    }

    /// A failure to send is ignored, since a writer that has ended has reported why.
    fn hand_over(&mut self, requests: &Sender<WriteRequest>) {
        _ = requests
            .send(WriteRequest { chunks: self.chunks.take(), ..std::mem::take(&mut self.request) });
    }
}

fn encode_all(
    flushes: Receiver<Flush>,
    mut cache: BinaryCache,
    requests: &Sender<WriteRequest>,
    progress: &Progress,
) -> io::Result<()> {
    let kernel_symbols = LazyCell::new(KernelSymbols::read);
    let mut kernel_named = FxHashSet::default();
    let mut queue = Queue::default();
    let mut last = Batch::default();
    let mut lost = 0;
    let mut has_logged_command = false;
    for Flush { mut batch, images, is_multi_host, lost_records, notes } in flushes {
        queue.request.notes.extend(notes);
        cache.describe(images, is_multi_host, &mut batch);
        for node in &batch.nodes {
            if let RawFrame::Kernel(address) = node.label
                && kernel_named.insert(address)
            {
                let name = kernel_symbols.name(address);
                batch.kernel_names.extend(name.map(|name| (address, name.into())));
            }
        }
        // All ranks run much the same command, so the log gets only the first, and the ranks that
        // have trouble.
        for rank in &batch.ranks {
            if !std::mem::replace(&mut has_logged_command, true) {
                let command: String =
                    shell_words(&rank.command).chars().take(LOGGED_COMMAND).collect();
                queue.request.notes.push(format!("rank {} runs {command}", rank.key.rank));
            }
            let trouble = rank
                .refusal
                .clone()
                .or(rank.exit().filter(|_| rank.has_failed()).map(|exit| exit.to_string()));
            queue
                .request
                .notes
                .extend(trouble.map(|trouble| format!("rank {}: {trouble}", rank.key.rank)));
        }
        queue.add(&mut batch)?;
        queue.request.flushes += 1;
        (last.host, lost) = (batch.host, lost_records);
        // The last flush is handed over even to a busy writer, since the binary cache can take long
        // to finish.
        let is_free = !progress.is_writing.swap(true, Ordering::Relaxed);
        if is_free || progress.is_closing.load(Ordering::Relaxed) {
            queue.hand_over(requests);
        }
    }
    cache.finish(&mut last);
    queue.add(&mut last)?;
    queue.request.notes.push(format!(
        "ending: {lost} records lost, of which {} samples; {} ms of CPU time and {} MB used",
        last.host.lost_samples,
        last.host.collector_cpu_nanos / 1_000_000,
        last.host.collector_peak_bytes >> 20,
    ));
    queue.hand_over(requests);
    Ok(())
}

fn write_all(
    requests: Receiver<WriteRequest>,
    mut journal: JournalWriter,
    mut log: Log,
    progress: &Progress,
) -> io::Result<()> {
    for WriteRequest { chunks, flushes, notes } in requests {
        notes.iter().for_each(|note| log.note(note));
        // A failed write is tried again, since space may be freed while the job runs.
        loop {
            let result = journal.append(&chunks);
            log.note_journal(&result);
            match result {
                Ok(()) => break,
                Err(_) if !progress.is_closing.load(Ordering::Relaxed) => {
                    thread::sleep(RETRY_PAUSE)
                }
                Err(error) => {
                    journal.abandon();
                    return Err(error);
                }
            }
        }
        progress.unwritten.fetch_sub(flushes, Ordering::Relaxed);
        progress.is_writing.store(false, Ordering::Relaxed);
    }
    let result = journal.close();
    log.note_journal(&result);
    result
}
