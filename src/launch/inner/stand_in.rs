//! Stand-ins for launchers: links to our own executable, in a private folder at the start of `PATH`.
//!
//! Beside them, the folder has links to the command's own profile and to the place for new ones. Each stand-in adds a
//! link to its launch's profile, and waits for a file which says that the command's own sampling has ended.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use tempfile::TempDir;

use crate::launch::announcement::{Announce, Announcement};
use crate::launch::error::LaunchError;
use crate::launch::finished::{Finished, NextStep};
use crate::launch::front_end;
use crate::launch::launchers::{self, Launcher};
use crate::launch::options::RecordOptions;
use crate::launch::process::child::{self, EnvironmentChange};
use crate::launch::process::program::{self, Search};
use crate::launch::process::tree;
use crate::store::{Directory, Manifest};

const NAMES: [&str; 12] = [
    "mpiexec",
    "mpirun",
    "srun",
    "oshrun",
    "orterun",
    "prterun",
    "mpiexec.openmpi",
    "mpirun.openmpi",
    "mpiexec.mpich",
    "mpirun.mpich",
    "mpiexec.hydra",
    "mpirun.hydra",
];
const DAEMONS: [&str; 5] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy"];
const OWN_PROFILE: &str = ".hpcrun-profile";
const PLACE: &str = ".place";
const LAUNCHES: &str = ".launches";
const OPEN: &str = ".open";
/// A launch starts after this long, even if the command's wrapper has not answered.
const OPENING_WAIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

pub struct StandIns {
    folder: TempDir,
    search_path: OsString,
}

pub struct Launch {
    /// The stand-in's process.
    pub pid: i32,
    link: PathBuf,
}

impl StandIns {
    /// The launches get the options of the command's `own` profile, and their directories go `under` a folder.
    pub fn new(own: &Directory, under: Option<&Path>) -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("hpcrun-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        let (executable, at) = (std::env::current_exe()?, |name: &str| folder.path().join(name));
        // A script may ask which launchers there are.
        for name in
            NAMES.into_iter().filter(|name| program::find(name.as_ref(), Search::LikeShell).is_ok())
        {
            symlink(&executable, at(name))?;
        }
        symlink(std::path::absolute(own.path())?, at(OWN_PROFILE))?;
        symlink(std::path::absolute(under.unwrap_or(".".as_ref()))?, at(PLACE))?;
        fs::create_dir(at(LAUNCHES))?;
        let before = std::env::var_os("PATH").context("there is no PATH")?;
        let search_path =
            std::env::join_paths([at("")].into_iter().chain(std::env::split_paths(&before)))?;
        Ok(Self { folder, search_path })
    }

    pub fn search_path(&self) -> EnvironmentChange {
        ("PATH", Some(self.search_path.clone()))
    }

    /// Lets the launches start.
    pub fn open(&self) {
        File::create(self.folder.path().join(OPEN)).ok();
    }

    pub fn launches(&self) -> impl Iterator<Item = Launch> + use<> {
        let entries =
            fs::read_dir(self.folder.path().join(LAUNCHES)).into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            Some(Launch {
                pid: entry.file_name().to_str()?.split('-').next()?.parse().ok()?,
                link: entry.path(),
            })
        })
    }

    /// Each launch's start and profile, once all have ended or the `patience` is over.
    pub fn await_launches(&self, patience: Duration) -> Vec<(SystemTime, Directory)> {
        wait_until(patience, || !self.launches().any(|launch| tree::is_running(launch.pid)));
        let here = std::env::current_dir().unwrap_or_default();
        let read = |Launch { link, .. }| {
            let path = fs::read_link(&link)?;
            io::Result::Ok((
                link.symlink_metadata()?.modified()?,
                Directory::at(path.strip_prefix(&here).unwrap_or(&path)),
            ))
        };
        self.launches().flat_map(read).collect()
    }
}

fn wait_until(patience: Duration, is_over: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while !is_over() && Instant::now() < deadline {
        std::thread::sleep(POLL);
    }
}

fn has_stand_ins(folder: &Path) -> bool {
    folder.join(OWN_PROFILE).is_symlink()
}

/// Takes the stand-ins out of this process's `PATH`, so that it finds the launchers themselves.
pub fn leave_search_path() {
    let folders: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let is_ours = |folder: &PathBuf| {
        folder.file_name().is_some_and(|name| name.as_bytes().starts_with(b"hpcrun-"))
            && has_stand_ins(folder)
    };
    if folders.iter().any(is_ours)
        && let Ok(rest) = std::env::join_paths(folders.iter().filter(|own| !is_ours(own)))
    {
        child::set_own_variable("PATH", &rest);
    }
}

/// The link through which this process was started, if it is a stand-in.
pub fn own_link() -> Option<PathBuf> {
    let link = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    (NAMES.contains(&link.file_name()?.to_str()?) && has_stand_ins(link.parent()?))
        .then(|| link.into())
}

/// Runs the launcher that `link` stands in for. Whatever goes wrong with the profile, the launcher runs.
pub fn run(link: &Path, words: &[OsString], announce: Announce) -> Result<Finished, LaunchError> {
    leave_search_path();
    let (folder, name) = (link.with_file_name(""), link.file_name().unwrap_or_default());
    let path = program::find(name, Search::LikeShell)?;
    let typed = if words[0].as_bytes().contains(&b'/') { path.as_os_str() } else { &words[0] };
    let command = [&[typed.to_owned()], &words[1..]].concat();
    let exit = match record(&folder, &path, &command) {
        Ok(Some(finished)) => return Ok(Finished { next_step: NextStep::None, ..finished }),
        Ok(None) => child::run(&path, &command, None)?,
        Err(LaunchError { cause, .. }) => {
            let notice = format!(
                "this launch is only sampled as far as its ranks are found on this host: {cause:#}"
            );
            announce(Announcement::Notice(&notice));
            child::run(&path, &command, None)?
        }
    };
    Ok(Finished { exit, next_step: NextStep::None, notices: Vec::new(), hold: None })
}

/// `None` if the command starts no ranks, as with `--version`, or has a profiler of its own.
fn record(
    folder: &Path,
    path: &Path,
    command: &[OsString],
) -> Result<Option<Finished>, LaunchError> {
    // Inside a batch job, `mpiexec` starts its own daemons with `srun`.
    let is_daemon = |word: &OsString| {
        Path::new(word).file_name().is_some_and(|name| DAEMONS.iter().any(|own| name == *own))
    };
    if launchers::has_profiler(command)
        || command.iter().any(is_daemon)
        || command[1..].iter().all(|word| word.as_bytes().starts_with(b"-"))
    {
        return Ok(None);
    }
    let Some(launcher) = Launcher::identify(path, command)? else { return Ok(None) };
    let manifest = Manifest::read(&Directory::at(folder.join(OWN_PROFILE)))?;
    let Manifest { measure, names, notes, .. } =
        manifest.context("the command's own profile is gone")?;
    let options = RecordOptions {
        output: None,
        output_under: Some(fs::read_link(folder.join(PLACE))?),
        measure,
        names,
        notes,
        can_do_without_perf: true,
    };
    let register = |announcement: Announcement| {
        if let Announcement::Starting(directory) = announcement {
            let unique = directory.path().file_name().unwrap_or_default().display();
            symlink(
                directory.path(),
                folder.join(LAUNCHES).join(format!("{}-{unique}", std::process::id())),
            )
            .ok();
            wait_until(OPENING_WAIT, || folder.join(OPEN).exists());
        }
    };
    front_end::run(launcher, path, command, &options, &register).map(Some)
}
