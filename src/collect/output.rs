//! The way from a flush to the disk, on threads that may wait, so that the drain never does.
//!
//! ```text
//! drain --flush--> packer --chunks--> writer --> journal, log
//!                    `--images--> keeper --> hashes, saved copies
//! ```
//!
//! While the disk is slow or full, the packer adds up what waits for it, so memory stays flat.

use std::cell::LazyCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{io, thread};

use hpcrun_sampler::KernelSymbols;
use nix::sys::resource::{UsageWho, getrusage};
use rustc_hash::FxHashSet;

use super::cpu_time;
use super::images::Image;
use super::keep::Keeper;
use crate::store::{Batch, Directory, JournalWriter, Log, Step, Unwritten, shell_words};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long a job's end may wait for the disk, in heartbeats of a second.
const CLOSING_SECONDS: u32 = 30;
/// The characters of a command that the log gets.
const LOGGED_COMMAND: usize = 300;

#[derive(Default)]
pub struct Flush {
    pub batch: Batch,
    /// Those sampled for the first time.
    pub images: Vec<Image>,
    pub is_multi_host: bool,
    /// Of all kinds, in the whole run.
    pub lost_records: u64,
}

/// What the packer hands to the writer.
#[derive(Default)]
struct Parcel {
    chunks: Vec<u8>,
    flushes: usize,
    notes: Vec<String>,
}

#[derive(Default)]
struct Shared {
    /// Flushes that are not in the journal yet.
    unwritten: AtomicUsize,
    is_writing: AtomicBool,
    is_closing: AtomicBool,
}

pub struct Output {
    flushes: Sender<Flush>,
    shared: Arc<Shared>,
    result: Receiver<io::Result<()>>,
}

pub struct Closing(Receiver<io::Result<()>>);

impl Output {
    pub fn start(journal: JournalWriter, log: Log, directory: Directory) -> io::Result<Self> {
        let ((flushes, incoming), (parcels, packed)) = (mpsc::channel(), mpsc::channel());
        let ((report, result), shared) = (mpsc::channel(), Arc::<Shared>::default());
        let (keeper, packers, writers) =
            (Keeper::start(directory)?, shared.clone(), shared.clone());
        let failure = report.clone();
        thread::Builder::new().spawn(move || {
            pack_all(incoming, keeper, &parcels, &packers).or_else(|error| failure.send(Err(error)))
        })?;
        thread::Builder::new()
            .spawn(move || report.send(write_all(packed, journal, log, &writers)))?;
        Ok(Self { flushes, shared, result })
    }

    pub fn is_idle(&self) -> bool {
        self.shared.unwritten.load(Ordering::Relaxed) == 0
    }

    pub fn send(&self, flush: Flush) {
        self.shared.unwritten.fetch_add(1, Ordering::Relaxed);
        // If the thread has ended, `Closing::wait` says why.
        self.flushes.send(flush).ok();
    }

    pub fn close(self) -> Closing {
        self.shared.is_closing.store(true, Ordering::Relaxed);
        Closing(self.result)
    }
}

impl Closing {
    /// Returns what went wrong, if anything did.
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

/// What waits for the writer.
#[derive(Default)]
struct Waiting {
    chunks: Unwritten,
    parcel: Parcel,
}

impl Waiting {
    fn add(&mut self, batch: &mut Batch) -> io::Result<()> {
        batch.host.collector_peak_bytes =
            getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64) << 10;
        batch.host.collector_cpu_nanos = cpu_time::of_process(0).unwrap_or(0);
        self.parcel.notes.extend(batch.warnings.iter().cloned());
        self.chunks.add(batch)
    }

    /// If the writer has ended, it has said why.
    fn hand_over(&mut self, parcels: &Sender<Parcel>) {
        _ = parcels.send(Parcel { chunks: self.chunks.take(), ..std::mem::take(&mut self.parcel) });
    }
}

fn pack_all(
    flushes: Receiver<Flush>,
    mut keeper: Keeper,
    parcels: &Sender<Parcel>,
    shared: &Shared,
) -> io::Result<()> {
    let kernel_symbols = LazyCell::new(KernelSymbols::read);
    let (mut kernel_named, mut waiting) = (FxHashSet::default(), Waiting::default());
    let (mut last, mut lost, mut has_told_command) = (Batch::default(), 0, false);
    for Flush { mut batch, images, is_multi_host, lost_records } in flushes {
        keeper.describe(images, is_multi_host, &mut batch);
        for node in &batch.nodes {
            if let Step::Kernel(address) = node.label
                && kernel_named.insert(address)
            {
                let name = kernel_symbols.name(address);
                batch.kernel_names.extend(name.map(|name| (address, name.into())));
            }
        }
        // All ranks run much the same, so only the first and those with trouble are worth a line.
        for rank in &batch.ranks {
            if !std::mem::replace(&mut has_told_command, true) {
                let command: String =
                    shell_words(&rank.command).chars().take(LOGGED_COMMAND).collect();
                waiting.parcel.notes.push(format!("rank {} runs {command}", rank.key.rank));
            }
            let trouble = rank
                .refusal
                .clone()
                .or(rank.exit().filter(|_| rank.has_failed()).map(|exit| exit.to_string()));
            waiting
                .parcel
                .notes
                .extend(trouble.map(|trouble| format!("rank {}: {trouble}", rank.key.rank)));
        }
        waiting.add(&mut batch)?;
        waiting.parcel.flushes += 1;
        (last.host, lost) = (batch.host, lost_records);
        // The last flush is not kept waiting, since the keeper can take long to finish.
        let is_free = !shared.is_writing.swap(true, Ordering::Relaxed);
        if is_free || shared.is_closing.load(Ordering::Relaxed) {
            waiting.hand_over(parcels);
        }
    }
    keeper.finish(&mut last);
    waiting.add(&mut last)?;
    waiting.parcel.notes.push(format!(
        "ending: {lost} records lost, of which {} samples; {} ms of CPU time and {} MB used",
        last.host.lost_samples,
        last.host.collector_cpu_nanos / 1_000_000,
        last.host.collector_peak_bytes >> 20,
    ));
    waiting.hand_over(parcels);
    Ok(())
}

fn write_all(
    parcels: Receiver<Parcel>,
    mut journal: JournalWriter,
    mut log: Log,
    shared: &Shared,
) -> io::Result<()> {
    for Parcel { chunks, flushes, notes } in parcels {
        notes.iter().for_each(|note| log.note(note));
        // Space may be freed while the job runs.
        loop {
            let result = journal.append(&chunks);
            log.note_journal(&result);
            match result {
                Ok(()) => break,
                Err(_) if !shared.is_closing.load(Ordering::Relaxed) => thread::sleep(RETRY_PAUSE),
                Err(error) => {
                    journal.abandon();
                    return Err(error);
                }
            }
        }
        shared.unwritten.fetch_sub(flushes, Ordering::Relaxed);
        shared.is_writing.store(false, Ordering::Relaxed);
    }
    let result = journal.close();
    log.note_journal(&result);
    result
}
