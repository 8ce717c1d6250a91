//! Describing the sampled images, and saving those that the merge could not otherwise reach.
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

use super::images::Image;
use crate::model::Readers;
use crate::store::{Batch, Content, Directory, ImageRecord, is_on_network, readers_of_open};

const LARGEST_COPY: u64 = 2 << 30;
/// How often a held image is compared with the file at its path.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A live view names an image by its first record, so that waits a little for the hash.
const PATIENCE: Duration = Duration::from_millis(200);

enum News {
    Described(ImageRecord),
    Warning(String),
}

pub struct Keeper {
    /// New images, and whether the job has other hosts.
    work: Sender<(Vec<Image>, bool)>,
    news: Receiver<News>,
}

/// A sampled image, held open.
struct Held {
    path: PathBuf,
    elf: Arc<ElfFile>,
    content: Content,
    /// As they were while it was still in its folder.
    readers: Readers,
}

/// All that is known without reading the file.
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

impl Keeper {
    pub fn start(directory: Directory) -> io::Result<Self> {
        let ((work, incoming), (report, news)) = (mpsc::channel(), mpsc::channel());
        std::thread::Builder::new().spawn(move || keep_all(incoming, &directory, &report))?;
        Ok(Self { work, news })
    }

    /// Gives `batch` a record of each of the `images`. A fuller one may follow in a later batch.
    pub fn describe(&mut self, images: Vec<Image>, is_multi_host: bool, batch: &mut Batch) {
        let mut awaited: Vec<_> = images.iter().map(first_record).collect();
        _ = self.work.send((images, is_multi_host));
        let until = Instant::now() + PATIENCE;
        loop {
            let until = if awaited.is_empty() { Instant::now() } else { until };
            let patience = until.saturating_duration_since(Instant::now());
            let Ok(news) = self.news.recv_timeout(patience) else { break };
            if let News::Described(record) = &news {
                awaited.retain(|first| first.id != record.id);
            }
            news.add_to(batch);
        }
        batch.images.append(&mut awaited);
    }

    /// Waits for the last copies.
    pub fn finish(self, batch: &mut Batch) {
        drop(self.work);
        self.news.into_iter().for_each(|news| news.add_to(batch));
    }
}

impl News {
    fn add_to(self, batch: &mut Batch) {
        match self {
            Self::Described(record) => batch.images.push(record),
            Self::Warning(warning) => batch.warnings.push(warning),
        }
    }
}

fn keep_all(work: Receiver<(Vec<Image>, bool)>, directory: &Directory, report: &Sender<News>) {
    let (mut held, mut last_check, mut is_multi_host) = (Vec::new(), Instant::now(), false);
    let tell = |news| _ = report.send(news);
    let save_unreachable = |held: &mut Vec<Held>, is_multi_host| {
        for image in held.extract_if(.., |image| image.is_out_of_reach(is_multi_host)) {
            if let Err(error) = image.save(directory) {
                tell(News::Warning(format!(
                    "cannot save a copy of {}: {error}",
                    image.path.display()
                )));
            }
        }
    };
    for (images, spans_hosts) in work {
        let is_check_due = !images.is_empty() || last_check.elapsed() > CHECK_INTERVAL;
        held.extend(images.into_iter().filter_map(|image| examine(image, tell)));
        is_multi_host = spans_hosts;
        if is_check_due {
            save_unreachable(&mut held, is_multi_host);
            last_check = Instant::now();
        }
    }
    save_unreachable(&mut held, is_multi_host);
}

/// Tells what the image is, and holds it if it is a file with names.
fn examine(image: Image, tell: impl Fn(News)) -> Option<Held> {
    let first = first_record(&image);
    let content = image.elf.as_ref().and_then(|elf| elf.content_id().ok()).map(Content::from);
    let is_anothers = matches!(content, Some(Content::Hash(_))) && image.is_overwritten();
    let Image { path, elf, problem, .. } = image;
    let (content, is_file) = (content.filter(|_| !is_anothers), first.embedded.is_none());
    if let Some(problem) = problem.or(is_anothers.then(|| "it was overwritten after it ran".into()))
    {
        tell(News::Warning(format!("{} has no names: {problem}", path.display())));
    }
    tell(News::Described(ImageRecord { content: content.clone(), ..first }));
    let (elf, content) = elf.zip(content).filter(|_| is_file)?;
    let readers = elf.file().map(|file| readers_of_open(&file)).unwrap_or_default();
    Some(Held { path, elf, content, readers })
}

impl Held {
    /// Whether it is deleted, replaced, in a container, or on a disk that only this host has.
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
