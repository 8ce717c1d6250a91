//! The thread that does all that can wait for a disk: hashing, saving images, and the journal.

use std::cell::LazyCell;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use hpcrun_sampler::KernelSymbols;
use nix::sys::resource::{UsageWho, getrusage};
use rustc_hash::FxHashSet;

use super::clock::modified_nanos;
use super::cpu_time;
use super::images::Image;
use super::keep::Held;
use crate::store::{Batch, Content, Directory, ImageRecord, JournalWriter, Step};

const QUEUE_LIMIT: usize = 2;
/// How often a held image is compared with the file at its path.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long a job's end may wait for the disk, in heartbeats of a second.
const CLOSING_SECONDS: u32 = 30;

#[derive(Default)]
pub struct Flush {
    pub batch: Batch,
    /// Those sampled for the first time.
    pub images: Vec<Image>,
    pub is_multi_host: bool,
}

#[derive(Default)]
struct Shared {
    queued: AtomicUsize,
    is_closing: AtomicBool,
}

pub struct Writer {
    flushes: Sender<Flush>,
    shared: Arc<Shared>,
    result: Receiver<io::Result<()>>,
}

pub struct Closing(Receiver<io::Result<()>>);

impl Writer {
    pub fn start(journal: JournalWriter, directory: Directory) -> Self {
        let ((flushes, incoming), (report, result)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::<Shared>::default();
        let theirs = shared.clone();
        thread::spawn(move || report.send(write_all(journal, &directory, incoming, &theirs)));
        Self { flushes, shared, result }
    }

    pub fn has_room(&self) -> bool {
        self.shared.queued.load(Ordering::Relaxed) < QUEUE_LIMIT
    }

    pub fn is_idle(&self) -> bool {
        self.shared.queued.load(Ordering::Relaxed) == 0
    }

    pub fn send(&self, flush: Flush) {
        self.shared.queued.fetch_add(1, Ordering::Relaxed);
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

fn write_all(
    mut journal: JournalWriter,
    directory: &Directory,
    flushes: Receiver<Flush>,
    shared: &Shared,
) -> io::Result<()> {
    let (mut held, mut last_check, mut is_multi_host) = (Vec::new(), Instant::now(), false);
    let kernel_symbols = LazyCell::new(KernelSymbols::read);
    let (mut kernel_named, mut host) = (FxHashSet::default(), Default::default());
    let mut warnings = Vec::new();
    for Flush { mut batch, images, is_multi_host: spans_hosts } in flushes {
        let is_check_due = !images.is_empty() || last_check.elapsed() > CHECK_INTERVAL;
        images.into_iter().for_each(|image| describe(image, &mut batch, &mut held));
        for node in &batch.nodes {
            if let Step::Kernel(address) = node.label
                && kernel_named.insert(address)
            {
                batch
                    .kernel_names
                    .extend(kernel_symbols.name(address).map(|n| (address, n.into())));
            }
        }
        batch.warnings.append(&mut warnings);
        append(&mut journal, &mut batch, shared)?;
        (host, is_multi_host) = (batch.host, spans_hosts);
        if is_check_due {
            warnings = save_unreachable(&mut held, directory, is_multi_host);
            last_check = Instant::now();
        }
        shared.queued.fetch_sub(1, Ordering::Relaxed);
    }
    warnings.extend(save_unreachable(&mut held, directory, is_multi_host));
    append(&mut journal, &mut Batch { host, warnings, ..Batch::default() }, shared)?;
    journal.close()
}

/// Keeps trying while the job runs: space may be freed, and readers skip a half-written chunk.
fn append(journal: &mut JournalWriter, batch: &mut Batch, shared: &Shared) -> io::Result<()> {
    batch.host.collector_peak_bytes =
        getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64) << 10;
    batch.host.collector_cpu_nanos = cpu_time::of_process(0).unwrap_or(0);
    loop {
        match journal.append(batch) {
            Err(_) if !shared.is_closing.load(Ordering::Relaxed) => thread::sleep(RETRY_PAUSE),
            result => return result,
        }
    }
}

fn describe(image: Image, batch: &mut Batch, held: &mut Vec<Held>) {
    let embedded = image.bytes_to_embed();
    let is_file = embedded.is_none();
    let content = image.elf.as_ref().and_then(|elf| elf.content_id().ok()).map(Content::from);
    let is_anothers = matches!(content, Some(Content::Hash(_))) && image.is_overwritten();
    let Image { id, path, elf, problem, .. } = image;
    let content = content.filter(|_| !is_anothers);
    let problem = problem.or(is_anothers.then(|| "it was overwritten after it ran".into()));
    let metadata = elf.as_ref().and_then(|elf| elf.file().metadata().ok());
    let unnamed = |problem| format!("{} has no names: {problem}", path.display());
    batch.warnings.extend(problem.map(unnamed));
    batch.images.push(ImageRecord {
        id: id.0,
        path: path.clone().into_os_string().into_vec(),
        content: content.clone(),
        embedded,
        is_program: elf.as_ref().is_some_and(|elf| elf.is_program()),
        modified: metadata.as_ref().map_or(0, modified_nanos),
    });
    held.extend(elf.zip(content).filter(|_| is_file).map(|(elf, content)| Held {
        path,
        elf,
        content,
    }));
}

fn save_unreachable(
    held: &mut Vec<Held>,
    directory: &Directory,
    is_multi_host: bool,
) -> Vec<String> {
    let unreachable = held.extract_if(.., |image| image.is_out_of_reach(is_multi_host));
    let failures = unreachable.filter_map(|image| {
        let error = image.save(directory).err()?;
        Some(format!("cannot save a copy of {}: {error}", image.path.display()))
    });
    failures.collect()
}
