//! Finds the file that a command names, and tells whether the kernel lets us sample it.

use std::env;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use nix::sys::prctl::get_no_new_privs;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getegid, geteuid};

use crate::launch::error::LaunchError;

#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// Look in `PATH`.
    LikeShell,
    /// Look in Open MPI's `--path`, then in `PATH`, and last in the working directory.
    LikeLauncher,
}

fn is_runnable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

/// Returns the program's name and the reason, if running it gains privilege or it cannot be read.
/// The kernel then takes all perf events away from the process.
pub fn privilege(path: &Path) -> Option<(String, String)> {
    let (metadata, disk) = (path.metadata().ok()?, statvfs(path).ok()?);
    // The kernel ignores the set-ID bits of a script.
    let mut start = [0; 2];
    let is_script = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"#!";
    let may_gain =
        !is_script && !disk.flags().contains(FsFlags::ST_NOSUID) && get_no_new_privs() == Ok(false);
    let has = |bits: u32| may_gain && metadata.mode() & bits == bits;
    let has_capabilities = rustix::fs::getxattr(path, "security.capability", &mut [0u8; 0]).is_ok();
    let reasons = [
        (has(libc::S_ISUID) && metadata.uid() != geteuid().as_raw(), "is set-user-ID"),
        (
            has(libc::S_ISGID | libc::S_IXGRP) && metadata.gid() != getegid().as_raw(),
            "is set-group-ID",
        ),
        (may_gain && has_capabilities && !geteuid().is_root(), "has capabilities"),
        (access(path, AccessFlags::R_OK).is_err(), "cannot be read"),
    ];
    let (_, reason) = reasons.into_iter().find(|(applies, _)| *applies)?;
    Some((path.file_name()?.display().to_string(), reason.into()))
}

pub fn find(name: &OsStr, search: Search) -> Result<PathBuf, LaunchError> {
    let here = Path::new(".").join(name);
    let mut candidates = Vec::new();
    if name.as_encoded_bytes().contains(&b'/') {
        candidates.push(name.into());
    } else if !name.is_empty() {
        let like_launcher = search == Search::LikeLauncher;
        let extra = env::var_os("OMPI_exec_path").filter(|_| like_launcher);
        let path = env::var_os("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        let directories = extra.iter().chain([&path]).flat_map(env::split_paths);
        candidates.extend(directories.map(|directory| Path::new(".").join(directory).join(name)));
        candidates.extend(like_launcher.then(|| here.clone()));
    }
    if let Some(found) = candidates.iter().find(|candidate| is_runnable(candidate)) {
        return Ok(found.clone());
    }
    let shown = name.display();
    let (status, cause) = match candidates.iter().find(|candidate| candidate.exists()) {
        Some(found) if found.is_dir() => {
            (LaunchError::CANNOT_RUN, anyhow!("cannot run {shown}: it is a directory"))
        }
        Some(_) => (
            LaunchError::CANNOT_RUN,
            anyhow!("cannot run {shown}: it is not executable. Try `chmod +x` on it."),
        ),
        None if is_runnable(&here) => {
            (LaunchError::NOT_FOUND, anyhow!("{shown}: command not found. Write it as ./{shown}"))
        }
        None => (
            LaunchError::NOT_FOUND,
            anyhow!("{shown}: command not found. Check its path, or see `hpcrun-rs --help`."),
        ),
    };
    Err(LaunchError { status, cause })
}
