//! The binary cache. It identifies each sampled image by its content and holds it open. If the
//! merge could not reach the file by its path, it saves a copy in the profile's directory.
//!
//! Hashing or copying a large file takes seconds, so a thread of its own does that, and the journal
//! does not wait for it.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use hpcrun_unwinder::ElfFile;

use crate::collect::images::Image;
use crate::model::Readers;
use crate::store::{Batch, Content, Directory, ImageRecord, is_on_network, readers_of_open};

const LARGEST_COPY: u64 = 2 << 30;
/// How often a held image is compared with the file at its path.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A live view names an image by its first record, so that record waits this long for the image's
/// hash.
const HASH_WAIT: Duration = Duration::from_millis(200);

/// Work for the cache's thread.
struct Request {
    /// The newly sampled images, each with its [`first_record`].
    images: Vec<(Image, ImageRecord)>,
    is_multi_host: bool,
}

/// A result from the cache's thread.
enum Update {
    Described(ImageRecord),
    Warning(String),
}

pub struct BinaryCache {
    requests: Sender<Request>,
    updates: Receiver<Update>,
}

/// A sampled image, held open.
struct HeldImage {
    path: PathBuf,
    elf: Arc<ElfFile>,
    content: Content,
    /// Who could read the file while it was still in its folder.
    readers: Readers,
}

/// The record of what is known without hashing the file.
fn first_record(image: &Image) -> ImageRecord {
    let build_id = image.elf.as_ref().and_then(|elf| elf.build_id());
    ImageRecord {
        id: image.id.0,
        path: image.path.as_os_str().as_bytes().into(),
        content: build_id.map(|id| Content::BuildId(id.into())),
        embedded: image.bytes_to_embed(),
        is_program: image.elf.as_ref().is_some_and(|elf| elf.is_program()),
        modified: image.modified,
    }
}

impl BinaryCache {
    pub fn start(directory: Directory) -> io::Result<Self> {
        let (requests, incoming) = mpsc::channel();
        let (report, updates) = mpsc::channel();
        std::thread::Builder::new().spawn(move || serve(incoming, &directory, &report))?;
        Ok(Self { requests, updates })
    }

    /// Gives `batch` a record of each of the `images`. A fuller one may follow in a later batch.
    pub fn describe(&mut self, images: Vec<Image>, is_multi_host: bool, batch: &mut Batch) {
        let mut awaited: Vec<_> = images.iter().map(first_record).collect();
        let images = images.into_iter().zip(awaited.iter().cloned()).collect();
        _ = self.requests.send(Request { images, is_multi_host });
        let until = Instant::now() + HASH_WAIT;
        loop {
            let until = if awaited.is_empty() { Instant::now() } else { until };
            let timeout = until.saturating_duration_since(Instant::now());
            let Ok(update) = self.updates.recv_timeout(timeout) else { break };
            if let Update::Described(record) = &update {
                awaited.retain(|first| first.id != record.id);
            }
            update.add_to(batch);
        }
        batch.images.append(&mut awaited);
    }

    /// Waits for the last copies.
    pub fn finish(self, batch: &mut Batch) {
        drop(self.requests);
        self.updates.into_iter().for_each(|update| update.add_to(batch));
    }
}

impl Update {
    fn add_to(self, batch: &mut Batch) {
        match self {
            Self::Described(record) => batch.images.push(record),
            Self::Warning(warning) => batch.warnings.push(warning),
        }
    }
}

fn serve(requests: Receiver<Request>, directory: &Directory, report: &Sender<Update>) {
    let mut held = Vec::new();
    let mut last_check = Instant::now();
    let mut is_multi_host = false;
    let send = |update| _ = report.send(update);
    let save_unreachable = |held: &mut Vec<HeldImage>, is_multi_host| {
        for image in held.extract_if(.., |image| image.is_out_of_reach(is_multi_host)) {
            if let Err(error) = image.save(directory) {
                send(Update::Warning(format!(
                    "cannot save a copy of {}: {error}",
                    image.path.display()
                )));
            }
        }
    };
    for Request { images, is_multi_host: spans_hosts } in requests {
        let is_check_due = !images.is_empty() || last_check.elapsed() > CHECK_INTERVAL;
        held.extend(images.into_iter().filter_map(|(image, first)| examine(image, first, send)));
        is_multi_host = spans_hosts;
        if is_check_due {
            save_unreachable(&mut held, is_multi_host);
            last_check = Instant::now();
        }
    }
    save_unreachable(&mut held, is_multi_host);
}

/// Reports the full record of the image. Returns the image to hold open, if it is a file whose
/// symbols can be read.
fn examine(image: Image, first: ImageRecord, send: impl Fn(Update)) -> Option<HeldImage> {
    let content = image.elf.as_ref().and_then(|elf| elf.content_id().ok()).map(Content::from);
    let is_overwritten = matches!(content, Some(Content::Hash(_))) && image.is_overwritten();
    let Image { path, elf, problem, .. } = image;
    let content = content.filter(|_| !is_overwritten);
    let is_file = first.embedded.is_none();
    if let Some(problem) =
        problem.or(is_overwritten.then(|| "it was overwritten after it ran".into()))
    {
        send(Update::Warning(format!("{} has no names: {problem}", path.display())));
    }
    send(Update::Described(ImageRecord { content: content.clone(), ..first }));
    let (elf, content) = elf.zip(content).filter(|_| is_file)?;
    let readers = elf.file().map(|file| readers_of_open(&file)).unwrap_or_default();
    Some(HeldImage { path, elf, content, readers })
}

impl HeldImage {
    /// Whether the file is deleted, replaced, in a container, or on a disk that only this host has.
    fn is_out_of_reach(&self, is_multi_host: bool) -> bool {
        let Ok(file) = self.elf.file() else { return true };
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        self.path.metadata().map(identity).ok() != file.metadata().map(identity).ok()
            || is_multi_host && !is_on_network(&file)
    }

    fn save(&self, directory: &Directory) -> io::Result<()> {
        if self.elf.file()?.metadata()?.len() > LARGEST_COPY {
            return Err(io::Error::other("it is larger than 2 GiB"));
        }
        directory.save_image(&self.content, self.elf.contents()?, self.readers)
    }
}
