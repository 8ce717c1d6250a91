//! The file behind an image, which is held open as long as there are descriptors to spare.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::sys::resource::{Resource, getrlimit};
use object::read::ReadCacheOps;

/// Descriptors that images leave to sockets, `/proc` and the journal.
const SPARE_DESCRIPTORS: u64 = 256;

#[derive(Debug)]
pub(crate) enum ImageFile {
    /// An open file, which can still be read after it has been deleted.
    Held(Arc<File>),
    /// A path that is opened for each read, as long as it has this device and inode.
    At(PathBuf, (u64, u64)),
}

fn identity(metadata: Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Where an open file is now, with no link in the path.
fn path_of(file: &File) -> io::Result<PathBuf> {
    Path::new("/proc/self/fd").join(file.as_raw_fd().to_string()).read_link()
}

impl ImageFile {
    pub fn new(file: Arc<File>) -> Self {
        // A new descriptor gets the lowest number that is free, so all below it are in use.
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let is_scarce = file.as_raw_fd() as u64 + SPARE_DESCRIPTORS.min(limit / 4) > limit;
        let by_path = || Some(Self::At(path_of(&file).ok()?, identity(file.metadata().ok()?)));
        let closed = is_scarce.then(by_path).flatten().filter(|closed| closed.open().is_ok());
        closed.unwrap_or(Self::Held(file))
    }

    pub fn open(&self) -> io::Result<Arc<File>> {
        match self {
            Self::Held(file) => Ok(file.clone()),
            Self::At(path, then) if identity(path.metadata()?) == *then => {
                File::open(path).map(Arc::new)
            }
            Self::At(..) => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// Reads by position, since threads share the descriptor.
pub(crate) struct FileCursor {
    file: Arc<File>,
    position: u64,
}

impl FileCursor {
    pub fn new(file: Arc<File>) -> Self {
        Self { file, position: 0 }
    }
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl ReadCacheOps for FileCursor {
    fn len(&mut self) -> Result<u64, ()> {
        self.file.metadata().map(|metadata| metadata.len()).map_err(drop)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        Read::read(self, buffer).map_err(drop)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        Read::read_exact(self, buffer).map_err(drop)
    }
}
