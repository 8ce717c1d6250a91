//! Writes output so that a failure or a signal leaves nothing half written, and nothing harmed.
//!
//! A file or directory is written under a temporary name beside its destination, and renamed when
//! it is complete. A signal removes the temporary one. Nobody gets to read the result who may not
//! read the profile.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{AccessFlags, access};

use super::console;
use crate::launch::exit_like;
use crate::model::{Exit, Readers};
use crate::store::{is_own_entry, is_record, own_destination, set_mode_within, staging_file};

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-")
}

/// Removes `staged` if a signal ends the process. It also blocks SIGXFSZ, so that a file size limit
/// gives an error.
fn remove_on_signal(staged: &Path) -> io::Result<()> {
    // Ignored signals are left alone. Once blocked they would be delivered, even under `nohup`.
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    let ignored = status.map_or(0, |status| status.sigign);
    let signals = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter();
    let signals =
        SigSet::from_iter(signals.filter(|&signal| ignored >> (signal as u32 - 1) & 1 == 0));
    let staged = staged.to_owned();
    (signals | Signal::SIGXFSZ).thread_block()?;
    let watch = move || {
        let Ok(signal) = signals.wait() else { return };
        // The writer goes on meanwhile, and may add a file to a directory.
        while fs::remove_file(&staged)
            .or_else(|_| fs::remove_dir_all(&staged))
            .is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
        {}
        exit_like(Exit::Signal(signal as u8));
    };
    std::thread::Builder::new()
        .spawn(watch)
        .map(drop)
        .or_else(|_| Ok(SigSet::thread_unblock(&signals)?))
}

/// Calls `write` with the path after following links, so that the user's own link stays a link.
fn at_destination(
    path: &Path,
    write: impl FnOnce(PathBuf) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let attempt = || {
        ensure!(!is_record(path), "it is part of a profile, which is never overwritten");
        ensure!(!path.exists() || access(path, AccessFlags::W_OK).is_ok(), "it is read-only");
        write(own_destination(path)?)
    };
    let path = path.display();
    attempt()
        .map_err(|error| anyhow::anyhow!("cannot write {path}: {error:#}. Choose another place."))
}

fn is_database(path: &Path) -> bool {
    let mut start = [0; 16];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"SQLite format 3\0"
}

pub fn to_file(
    path: &Path,
    readers: Readers,
    write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let into = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    if is_stdout(path) {
        return into(&mut io::stdout().lock());
    }
    at_destination(path, |real| {
        let before = path.metadata().ok();
        // A pipe or a device cannot be replaced.
        if before.as_ref().is_some_and(|before| !before.is_file()) {
            return into(&mut File::create(path)?);
        }
        ensure!(!is_database(path), "it is a database, which is never overwritten");
        let mut file = staging_file(&real, readers)?;
        remove_on_signal(file.path())?;
        if let Some(before) = before.filter(|_| is_own_entry(&real)) {
            set_mode_within(file.path(), before.permissions().mode(), readers)?;
        }
        into(file.as_file_mut())?;
        file.persist(real).map_err(|failure| failure.error)?;
        Ok(())
    })
}

fn restrict_permissions(path: &Path, readers: Readers) -> io::Result<()> {
    set_mode_within(path, path.metadata()?.permissions().mode(), readers)?;
    let entries = path.is_dir().then(|| path.read_dir()).transpose()?;
    entries
        .into_iter()
        .flatten()
        .try_for_each(|entry| restrict_permissions(&entry?.path(), readers))
}

/// An empty directory that exists is filled, not replaced, since it may be somebody's working
/// directory.
pub fn to_directory(
    path: &Path,
    readers: Readers,
    write: impl FnOnce(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    at_destination(path, |path| {
        let is_there = path.exists();
        ensure!(!is_there || path.read_dir()?.next().is_none(), "it is not empty");
        let parent = path.parent().filter(|_| !is_there).unwrap_or(&path);
        // Nobody else can look in until the files have their permissions.
        let mut builder = tempfile::Builder::new();
        let private = builder.permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        remove_on_signal(private.path())?;
        let staged = private.path().join("export");
        fs::create_dir(&staged)?;
        write(&staged)?;
        restrict_permissions(&staged, readers)?;
        if !is_there {
            return Ok(fs::rename(&staged, &path)?);
        }
        let entries = staged.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        Ok(entries
            .iter()
            .try_for_each(|entry| fs::rename(entry.path(), path.join(entry.file_name())))?)
    })
}

/// Creates a database, or adds to one that exists. `add` must be one transaction.
pub fn to_database(
    path: &Path,
    readers: Readers,
    add: impl Fn(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    at_destination(path, |path| {
        if !path.exists() {
            // The database is staged in a directory, since SQLite puts a journal beside its file.
            let staged = tempfile::tempdir_in(path.parent().unwrap_or(&path))?;
            remove_on_signal(staged.path())?;
            let file = staging_file(&staged.path().join("database"), readers)?;
            add(file.path())?;
            match file.persist_noclobber(&path) {
                // Another export has created the database meanwhile, so we add to that one.
                Err(failure) if failure.error.kind() == io::ErrorKind::AlreadyExists => {}
                result => return Ok(result.map(drop).map_err(|failure| failure.error)?),
            }
        }
        SigSet::from(Signal::SIGXFSZ).thread_block()?;
        let narrowed = is_database(&path)
            .then(|| set_mode_within(&path, path.metadata()?.permissions().mode(), readers));
        if narrowed.transpose().context("others can read it who may not read this profile")?
            == Some(true)
        {
            console::complain(&format!(
                "{} is now as private as the profile that it gets. `chmod go+r` shares it again.",
                path.display()
            ));
        }
        add(&path)
    })
}
