//! Chooses the output directory, so that no run overwrites or mixes with another.
//!
//! A run claims an empty directory by creating the manifest in it, with the run's id. A front end
//! draws that id at random. In the per-rank form, each rank derives the id from the launcher's job
//! id, so all arrive at one directory without talking to each other. A job id can come round again:
//! a rank that finds its own record in the directory knows that this is an earlier run's, and
//! derives the next id.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, bail};

use super::finished::NextStep;
use super::identity::Identity;
use super::options::{RecordOptions, stored_command};
use crate::link::{RunSettings, host_name};
use crate::model::Exit;
use crate::store::{Directory, Journal, Manifest, Merged, RunEnd, RunId, own_destination};

const ID_DIGITS: usize = 8;
const LONGEST_PROGRAM_NAME: usize = 40;
/// Runs that can share one job id, as when a launcher's port or process id comes round again.
const REUSE_LIMIT: u32 = 1000;

/// An output directory that belongs to this run.
pub struct Output {
    pub directory: Directory,
    pub run_settings: RunSettings,
    manifest: Manifest,
    existed_before: bool,
}

fn default_name(program: &OsStr, run: &RunId) -> String {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let plain = |c: char| if c.is_alphanumeric() || "-_.+".contains(c) { c } else { '_' };
    let name: String = name.chars().map(plain).take(LONGEST_PROGRAM_NAME).collect();
    format!("hpcrun-{name}-{}", &run.0[..ID_DIGITS])
}

fn folder(options: &RecordOptions) -> &Path {
    options.output_under.as_deref().unwrap_or("".as_ref())
}

fn taken_error<T>(path: &Path) -> anyhow::Result<T> {
    let path = path.display();
    bail!(
        "{path} already holds a profile, which is never overwritten. Choose another -o, or delete it."
    )
}

impl Output {
    /// Makes the directory of a run that has a front end.
    pub fn create(
        command: &[OsString],
        program: &OsStr,
        options: &RecordOptions,
    ) -> anyhow::Result<Self> {
        let run = RunId::from_key(&RandomState::new().hash_one(std::process::id()).to_string());
        let path = options
            .output
            .clone()
            .unwrap_or_else(|| folder(options).join(default_name(program, &run)));
        Self::claim(&path, run, command, options)?.map_or_else(|| taken_error(&path), Ok)
    }

    /// Returns `None` if the directory belongs to another run.
    fn claim(
        path: &Path,
        run: RunId,
        command: &[OsString],
        options: &RecordOptions,
    ) -> anyhow::Result<Option<Self>> {
        let shown = path.display();
        let unusable = |error: io::Error| {
            let message = format!(
                "cannot use {shown} for the output: {error}. Choose another directory with -o."
            );
            anyhow::Error::from(io::Error::new(error.kind(), message))
        };
        let existed_before = path.exists();
        let directory = Directory::at(path);
        directory.make_own().map_err(unusable)?;
        let is_visible =
            |entry: &fs::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_empty = !fs::read_dir(path).map_err(unusable)?.flatten().any(|e| is_visible(&e));
        let own = Manifest::new(
            run,
            stored_command(command),
            options.measure.clone(),
            options.names.clone(),
            options.notes.clone(),
        );
        match is_empty.then(|| own.create(&directory)) {
            Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(unusable(error));
            }
            _ => {}
        }
        let Some(manifest) = Manifest::read(&directory).ok().flatten() else {
            if directory.holds_profile() {
                return Ok(None);
            }
            bail!("{shown} is not empty. Choose a new or empty directory with -o.");
        };
        let absolute = std::path::absolute(path).map_err(unusable)?.into();
        // The first rank's options hold for all.
        let run_settings =
            RunSettings { directory: absolute, run: own.run, measure: manifest.measure.clone() };
        Ok((manifest.run == run_settings.run && directory.is_own()).then_some(Self {
            directory,
            run_settings,
            manifest,
            existed_before,
        }))
    }

    /// Removes what we created, when the program never ran.
    pub fn discard(&self) {
        self.directory.remove_records();
        if !self.existed_before {
            fs::remove_dir(self.directory.path()).ok();
        }
    }

    /// Records the run's end in the manifest. If the disk is too full even for that, the summary
    /// still gets it through the result.
    pub fn finish(mut self, exit: Option<Exit>, wall: Duration, warnings: Vec<String>) -> NextStep {
        let end = RunEnd { exit, wall_nanos: wall.as_nanos() as u64, warnings };
        self.manifest.end = Some(end.clone());
        self.manifest.replace(&self.directory).ok();
        NextStep::Summarise(self.directory, end)
    }

    /// Whether the directory has this rank already, which means that the job id is being reused.
    fn is_from_earlier_run(&self, identity: &Identity) -> bool {
        let host = host_name();
        let journals =
            self.directory.journal_paths(&host).map_while(|path| Journal::read(&path).ok());
        // The earlier run may have had this rank on another host.
        let merged = Merged::read_head(&self.directory);
        merged.is_some_and(|merged| merged.profile.run.ranks.contains(&identity.key.rank))
            || journals.flat_map(|journal| journal.ranks).any(|rank| rank.key == identity.key)
    }
}

/// Finds or makes the directory in the per-rank form, where all ranks must arrive at the same one.
pub fn join(
    identity: &Identity,
    command: &[OsString],
    options: &RecordOptions,
) -> anyhow::Result<Output> {
    let claim = |path: &Path, run| {
        let output = Output::claim(path, run, command, options)?;
        anyhow::Ok(output.filter(|output| !output.is_from_earlier_run(identity)))
    };
    if let Some(path) = &options.output {
        let run = RunId::from_key(identity.job.as_deref().unwrap_or_default());
        return claim(path, run)?.map_or_else(|| taken_error(path), Ok);
    }
    let job = identity.job.clone().unwrap_or_else(parent_as_job);
    for reuse in 0..REUSE_LIMIT {
        let run = RunId::from_key(&format!("{job} {reuse}"));
        let path = agree_on_name(&Path::new(".").join(folder(options)), &command[0], &run)
            .with_context(|| {
                let place = options
                    .output_under
                    .as_ref()
                    .map_or("the working directory".into(), |own| own.display().to_string());
                format!("cannot make an output directory in {place}. Choose one with -o")
            })?;
        let path = path.map(|name| folder(options).join(name));
        // A job's id can be guessed, so another user may have taken the name.
        if let Some(path) = path.filter(|path| own_destination(path).is_ok())
            && let Some(output) = claim(&path, run)?
        {
            return Ok(output);
        }
    }
    bail!("{REUSE_LIMIT} profiles here have this job's id. Choose a directory with -o.")
}

/// Where a launcher gives no job id, ranks with one parent are one job.
fn parent_as_job() -> String {
    let parent = nix::unistd::getppid().as_raw();
    let started = procfs::process::Process::new(parent).and_then(|parent| parent.stat());
    format!("{} {parent} {:?}", host_name(), started.ok().map(|stat| stat.starttime))
}

/// Returns the directory name that all of the run's ranks use.
///
/// The ranks of an MPMD job would each name the directory after their own program. So each tries to
/// make the same symbolic link, to the name that it wants, which is atomic even on NFS. The winner
/// makes the directory and removes the link. Returns `None` if the link is not one of ours.
fn agree_on_name(folder: &Path, program: &OsStr, run: &RunId) -> io::Result<Option<PathBuf>> {
    fs::create_dir_all(folder)?;
    let suffix = format!("-{}", &run.0[..ID_DIGITS]);
    let existing = || {
        let mut names =
            fs::read_dir(folder)?.flatten().filter_map(|e| e.file_name().into_string().ok());
        io::Result::Ok(names.find(|name| name.starts_with("hpcrun-") && name.ends_with(&suffix)))
    };
    let (own, claim) = (default_name(program, run), folder.join(format!(".hpcrun{suffix}")));
    loop {
        if let Some(name) = existing()? {
            return Ok(Some(name.into()));
        }
        match std::os::unix::fs::symlink(&own, &claim) {
            Ok(()) => {
                let name = existing()?.unwrap_or(own);
                fs::create_dir_all(folder.join(&name)).and(fs::remove_file(&claim))?;
                return Ok(Some(name.into()));
            }
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            // The winner makes its directory next, unless it has found one.
            Err(_) => match fs::read_link(&claim) {
                Ok(name) => {
                    let name = existing()?.map_or(name, PathBuf::from);
                    let is_ours = |name: &str| !name.contains('/') && name.ends_with(&suffix);
                    return Ok(name.to_str().is_some_and(is_ours).then_some(name));
                }
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                Err(_) => {}
            },
        }
    }
}
