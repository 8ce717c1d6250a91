//! Saving the images that the merge could not otherwise reach.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use hpcrun_unwinder::ElfFile;

use crate::store::{Content, Directory, is_on_network};

const LARGEST_COPY: u64 = 2 << 30;

/// A sampled image, held open.
pub struct Held {
    pub path: PathBuf,
    pub elf: Arc<ElfFile>,
    pub content: Content,
}

impl Held {
    /// Whether it is deleted, replaced, in a container, or on a disk that only this host has.
    pub fn is_out_of_reach(&self, is_multi_host: bool) -> bool {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let at_path = self.path.metadata().map(identity).ok();
        at_path != self.elf.file().metadata().map(identity).ok()
            || is_multi_host && !is_on_network(self.elf.file())
    }

    /// Only the first host to get here makes the copy.
    pub fn save(&self, directory: &Directory) -> io::Result<()> {
        let target = directory.saved_image(&self.content);
        if self.elf.file().metadata()?.len() > LARGEST_COPY {
            return Err(io::Error::other("it is larger than 2 GiB"));
        }
        if target.exists() {
            return Ok(());
        }
        fs::create_dir_all(target.parent().unwrap_or(&target))?;
        let claim = target.with_extension("partial");
        let mut copy = match File::create_new(&claim) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            created => created?,
        };
        // A program that others may not read stays that way.
        let mode = self.elf.file().metadata()?.mode() & copy.metadata()?.mode() | 0o600;
        copy.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode & 0o666))
            .and_then(|()| io::copy(&mut self.elf.contents(), &mut copy))
            .and_then(|_| fs::rename(&claim, &target))
            .inspect_err(|_| drop(fs::remove_file(&claim)))
    }
}
