//! Writing files that are no more readable than what they hold.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::model::Readers;

const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;

/// Who has `permission` on the one file or folder at `path`.
fn granted(path: &Path, metadata: &Metadata, permission: u32) -> Readers {
    let has = |shift: u32| metadata.mode() >> shift & permission != 0;
    match (has(3), has(0)) {
        (true, true) => Readers::Everyone,
        (true, false) if !has_access_list(path) => Readers::Group(metadata.gid()),
        _ => Readers::Nobody,
    }
}

/// With an access list, the group's bits say only the most that any entry of it grants.
fn has_access_list(path: &Path) -> bool {
    ["system.posix_acl_access", "system.nfs4_acl"]
        .into_iter()
        .any(|name| rustix::fs::getxattr(path, name, &mut [0u8; 0]).is_ok())
}

/// Who can get through all the folders above `path`, which has no link in it.
pub(super) fn reaching(path: &Path) -> Readers {
    Readers::of_all(path.ancestors().skip(1).map(|folder| {
        folder.metadata().map(|metadata| granted(folder, &metadata, SEARCH)).unwrap_or_default()
    }))
}

/// Who may read the file at `path` once they can reach it.
pub(super) fn readers_by_mode(path: &Path) -> Readers {
    path.metadata().map(|metadata| granted(path, &metadata, READ)).unwrap_or_default()
}

/// Who may read the file at `path`, given the folders that it is in.
pub fn readers_of(path: &Path) -> Readers {
    let real = path.canonicalize().and_then(|path| Ok((path.metadata()?, path)));
    real.map(|(metadata, path)| granted(&path, &metadata, READ).and(reaching(&path)))
        .unwrap_or_default()
}

/// Who may read a file that may have been deleted. If its folder has gone too, it counts as private.
pub fn readers_of_open(file: &File) -> Readers {
    let link = Path::new("/proc/self/fd").join(file.as_raw_fd().to_string());
    let found = link.read_link().and_then(|path| Ok((file.metadata()?, path)));
    found
        .map(|(metadata, path)| granted(&link, &metadata, READ).and(reaching(&path)))
        .unwrap_or_default()
}

/// The permission bits that the existing file or folder at `path` may have.
fn allowed_mode(path: &Path, readers: Readers) -> io::Result<u32> {
    Ok(match readers {
        Readers::Everyone => 0o7777,
        Readers::Group(id) if path.metadata()?.gid() == id && !has_access_list(path) => 0o7770,
        _ => 0o7700,
    })
}

/// Gives the file at `path` as much of `mode` as lets in only the `readers`. Returns whether that
/// is less than `mode`.
pub fn set_mode_within(path: &Path, mode: u32, readers: Readers) -> io::Result<bool> {
    let narrowed = mode & allowed_mode(path, readers)?;
    if narrowed != path.metadata()?.mode() & 0o7777 {
        std::fs::set_permissions(path, Permissions::from_mode(narrowed))?;
    }
    Ok(narrowed != mode & 0o7777)
}

/// An empty, hidden file beside `path`, that at no moment more than the `readers` can open.
pub fn staging_file(path: &Path, readers: Readers) -> io::Result<NamedTempFile> {
    let create = |mode| {
        let mut builder = tempfile::Builder::new();
        builder.permissions(Permissions::from_mode(mode));
        builder.tempfile_in(path.parent().unwrap_or(Path::new(".")))
    };
    // Only a trial shows which group a new file gets.
    let file = create(0o666)?;
    match allowed_mode(file.path(), readers)? & 0o666 {
        0o666 => Ok(file),
        mode => create(mode),
    }
}

pub(super) fn staged(
    path: &Path,
    mut contents: impl Read,
    readers: Readers,
) -> io::Result<NamedTempFile> {
    let mut file = staging_file(path, readers)?;
    io::copy(&mut contents, file.as_file_mut())?;
    Ok(file)
}

/// A reader sees the old file or the new one, never a part. A link at `path` is replaced, not followed.
pub fn write_atomically(path: &Path, contents: impl Read, readers: Readers) -> io::Result<()> {
    staged(path, contents, readers)?.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_file_is_as_private_as_the_most_private_folder_above_it() {
        let root = tempfile::tempdir().unwrap();
        let (file, link) = (root.path().join("a.c"), root.path().join("link"));
        fs::write(&file, "").and(std::os::unix::fs::symlink(&file, &link)).unwrap();
        let group = Readers::Group(file.metadata().unwrap().gid());
        for (folder_mode, file_mode, expected, copy_mode) in [
            (0o755, 0o644, Readers::Everyone, 0o666),
            (0o711, 0o644, Readers::Everyone, 0o666),
            (0o750, 0o644, group, 0o660),
            (0o755, 0o640, group, 0o660),
            (0o700, 0o644, Readers::Nobody, 0o600),
            (0o755, 0o600, Readers::Nobody, 0o600),
        ] {
            fs::set_permissions(&root, Permissions::from_mode(folder_mode)).unwrap();
            fs::set_permissions(&file, Permissions::from_mode(file_mode)).unwrap();
            let expected = expected.and(reaching(root.path()));
            assert_eq!(
                [readers_of(&link), readers_of_open(&File::open(&link).unwrap())],
                [expected; 2]
            );
            let copy = staging_file(&file, expected).unwrap();
            assert_eq!(copy.as_file().metadata().unwrap().mode() & 0o777 & !copy_mode, 0);
        }
        let of_another_group = staging_file(&file, Readers::Group(u32::MAX - 1)).unwrap();
        assert_eq!(of_another_group.as_file().metadata().unwrap().mode() & 0o77, 0);
    }
}
