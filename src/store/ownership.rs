//! Telling our own files from those that another user has put in our way.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;

/// The kernel's own limit.
const LINK_LIMIT: usize = 40;

/// Whether the entry at `path`, whose `metadata` this is, is this user's. Some file systems show every
/// file under one owner, or map ours to another, so in doubt it is compared with a new file's.
pub(super) fn is_ours(path: &Path, metadata: &Metadata) -> bool {
    let folder = if metadata.is_dir() { path.to_owned() } else { path.with_file_name(".") };
    metadata.uid() == geteuid().as_raw()
        || tempfile::tempfile_in(folder)
            .and_then(|file| file.metadata())
            .is_ok_and(|new| new.uid() == metadata.uid())
}

/// Whether the entry at `path` is there, is no link, and is this user's.
pub fn is_own_entry(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| !metadata.is_symlink() && is_ours(path, &metadata))
}

/// Where writing to `path` leads. It fails if another user, root aside, could choose that: by a link,
/// or by a folder or a pipe of their own at its end. An ordinary file can be anybody's, and so can the
/// folders on the way, with the links that their owners have put in them.
pub fn own_destination(path: &Path) -> io::Result<PathBuf> {
    let mut rest = parts_last_first(&std::path::absolute(path)?);
    let (mut reached, mut links) = (PathBuf::new(), 0);
    while let Some(part) = rest.pop() {
        let entry = reached.join(part);
        let Ok(metadata) = entry.symlink_metadata() else {
            reached = entry;
            continue;
        };
        let is_of_folder = || reached.metadata().is_ok_and(|folder| folder.uid() == metadata.uid());
        let matters = match rest.is_empty() {
            true => !metadata.is_file(),
            false => metadata.is_symlink() && !is_of_folder(),
        };
        if matters && metadata.uid() != 0 && !is_ours(&entry, &metadata) {
            let what = if metadata.is_symlink() { "is a link that belongs" } else { "belongs" };
            let message = format!("{} {what} to another user", entry.display());
            return Err(io::Error::new(ErrorKind::PermissionDenied, message));
        }
        if !metadata.is_symlink() {
            reached = entry;
        } else if links == LINK_LIMIT {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        } else {
            links += 1;
            rest.extend(parts_last_first(&fs::read_link(&entry)?));
        }
    }
    Ok(reached)
}

fn parts_last_first(path: &Path) -> Vec<PathBuf> {
    path.iter().rev().map(Into::into).collect()
}
