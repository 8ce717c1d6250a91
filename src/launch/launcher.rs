//! Recognising a launcher, and getting the wrapper in front of each of its ranks.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::child::EnvironmentChange;
use super::identity::Family;
use super::{hydra, open_mpi, srun};

const LAUNCH_FILE_LIMIT: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    OpenMpi,
    Hydra,
    Srun,
}

/// A launcher's command line that has been understood.
pub trait Plan {
    /// The first program in it.
    fn program(&self) -> Option<&OsStr>;
    /// Whether it can only start ranks on this host.
    fn is_local(&self) -> bool;
    /// `wrapper` is the executable, then its arguments, which are all plain words.
    fn wrap(&self, wrapper: &[OsString]) -> anyhow::Result<Wrapped>;
}

#[derive(Default)]
pub struct Wrapped {
    pub command: Vec<OsString>,
    pub environment: Vec<EnvironmentChange>,
    /// A rewritten launch file, which lives as long as this does.
    pub file: Option<File>,
}

/// The error for a command line that is not understood.
pub fn per_rank_form(launcher: &OsStr, reason: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{reason}. Put the profiler in front of the program instead: `{} ... hpcrun-rs ./app`",
        launcher.display()
    )
}

impl Launcher {
    /// `None` for a command that is no launcher.
    pub fn identify(path: &Path, command: &[OsString]) -> anyhow::Result<Option<Self>> {
        let name_of =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (typed, resolved) =
            (name_of(path), name_of(&path.canonicalize().unwrap_or(path.into())));
        let is_named =
            |names: &[&str]| [&typed, &resolved].iter().any(|name| names.contains(&name.as_str()));
        // Distributions add a suffix: `mpiexec.mpich`, `mpirun-openmpi`.
        let has_stem = |names: &[&str]| {
            [&typed, &resolved]
                .iter()
                .any(|name| names.contains(&name.split(['.', '-']).next().unwrap_or("")))
        };
        // A simulation may well be called `flux`.
        let is_flux = is_named(&["flux"])
            && command
                .get(1)
                .is_some_and(|verb| ["run", "submit", "mini"].iter().any(|known| verb == known));
        let refuse = |reason: &str| Err(per_rank_form(&command[0], reason));
        if is_named(&["orterun", "prterun"]) {
            Ok(Some(Self::OpenMpi))
        } else if is_named(&["srun"]) {
            Ok(Some(Self::Srun))
        } else if has_stem(&["mpiexec", "mpirun", "oshrun"]) {
            let version = Command::new(path).arg("--version").stdin(Stdio::null()).output();
            let said = version.map(|output| [output.stdout, output.stderr].concat());
            match Self::from_version(&String::from_utf8_lossy(&said.unwrap_or_default())) {
                None => refuse(&format!("{typed} is neither Open MPI's launcher nor Hydra")),
                known => Ok(known),
            }
        } else if is_flux || is_named(&["aprun", "jsrun", "ibrun", "lrun", "prun", "mpirun_rsh"]) {
            refuse(&format!("the command line of {typed} cannot be rewritten"))
        } else if is_named(&["mpiexec_mpt", "mpirun_mpt"]) {
            // Otherwise MPT starts one process on each host, which forks the ranks in `MPI_Init`.
            let form = [OsStr::new("MPI_SHEPHERD=true"), &command[0]].join(" ".as_ref());
            let advice =
                per_rank_form(&form, format!("the command line of {typed} cannot be rewritten"));
            Err(anyhow!("{advice}. On several hosts, give hpcrun-rs `-o DIR` too."))
        } else if is_named(&["sbatch", "salloc", "qsub", "bsub"]) {
            Err(anyhow!(
                "{typed} only asks for nodes. Put the profiler inside the job instead: \
                 `hpcrun-rs srun ./app` or `srun ... hpcrun-rs ./app`"
            ))
        } else {
            Ok(None)
        }
    }

    fn from_version(text: &str) -> Option<Self> {
        let says = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
        let open_mpi = says(&["(Open MPI)", "(OpenRTE)", "(PRRTE)"]).then_some(Self::OpenMpi);
        open_mpi.or(says(&["HYDRA build details", "Intel(R) MPI Library"]).then_some(Self::Hydra))
    }

    pub fn family(self) -> Family {
        match self {
            Self::OpenMpi => Family::OpenMpi,
            Self::Hydra => Family::Hydra,
            Self::Srun => Family::Slurm,
        }
    }

    pub fn plan(self, path: &Path, command: &[OsString]) -> anyhow::Result<Box<dyn Plan>> {
        let is_us = |word: &OsString| Path::new(word).file_name() == Some("hpcrun-rs".as_ref());
        ensure!(
            !command.iter().any(|word| is_us(word) && !Path::new(word).is_dir()),
            "hpcrun-rs is both before and after the launcher. Keep one of the two."
        );
        let planned: anyhow::Result<Box<dyn Plan>> = match self {
            Self::OpenMpi => open_mpi::plan(command).map(|plan| Box::new(plan) as _),
            Self::Hydra => hydra::plan(command).map(|plan| Box::new(plan) as _),
            Self::Srun => srun::plan(command, &|option| srun::ask(path, option))
                .map(|plan| Box::new(plan) as _),
        };
        planned.map_err(|reason| per_rank_form(&command[0], format!("{reason:#}")))
    }
}

/// Whether a batch system or a host file may send ranks elsewhere without any option saying so.
pub fn has_other_hosts() -> bool {
    let batch = ["SLURM_JOB_ID", "PBS_NODEFILE", "LSB_JOBID", "PE_HOSTFILE", "FLUX_URI"];
    std::env::vars_os().any(|(name, _)| {
        let name = name.to_string_lossy();
        batch.contains(&&*name) || name.ends_with("HOST_FILE") || name.ends_with("_hostfile")
    })
}

/// The wrapper as words that survive being split at spaces and passed through a remote shell.
pub fn plain_words(wrapper: &[OsString], is_local: bool) -> anyhow::Result<String> {
    let is_plain = |word: &&str| word.chars().all(|c| c.is_alphanumeric() || "/._-+,@".contains(c));
    let executable = match wrapper[0].to_str().filter(is_plain) {
        Some(path) => path.to_owned(),
        None if is_local => format!("/proc/{}/exe", std::process::id()),
        None => {
            let path = wrapper[0].display();
            anyhow::bail!("the launcher would split the path {path} on other hosts");
        }
    };
    Ok(format!("{executable} {}", wrapper[1..].join(" ".as_ref()).display()))
}

pub fn read_launch_file(path: &OsStr) -> anyhow::Result<Vec<u8>> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    File::open(path)
        .and_then(|file| {
            std::io::copy(&mut std::io::Read::take(file, LAUNCH_FILE_LIMIT + 1), &mut bytes)
        })
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(bytes.len() as u64 <= LAUNCH_FILE_LIMIT, "{shown} is larger than 64 MiB");
    Ok(bytes)
}

/// A copy of `text` with `words` put in at each ascending offset, and a path to that. It is in
/// memory, so that no ending leaves it behind.
pub fn rewritten_file(
    text: &[u8],
    offsets: &[usize],
    words: &str,
) -> anyhow::Result<(File, OsString)> {
    let mut file = File::from(memfd_create(c"launch", MFdFlags::MFD_CLOEXEC)?);
    let mut done = 0;
    for &offset in offsets {
        file.write_all(&[&text[done..offset], words.as_bytes(), b" "].concat())?;
        done = offset;
    }
    file.write_all(&text[done..])?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, path.into()))
}

/// A copy of `command` with `wrapper` put in before each of the ascending `positions`.
pub fn rewritten_command(
    command: &[OsString],
    positions: &[usize],
    wrapper: &[OsString],
) -> Vec<OsString> {
    let words = command.iter().enumerate().flat_map(|(position, word)| {
        let before = if positions.binary_search(&position).is_ok() { wrapper } else { &[] };
        before.iter().chain([word])
    });
    words.cloned().collect()
}

/// The words of each line of a launch file, with their offsets.
pub fn lines_of_words(text: &[u8]) -> impl Iterator<Item = Vec<(usize, &[u8])>> {
    text.split(|&byte| byte == b'\n').map(move |line| {
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word)).collect()
    })
}

/// Reads `command` as each launcher's, and checks that wrapping it loses no word.
#[cfg(any(test, feature = "fuzzing"))]
pub fn wrap_as_each(command: &[OsString]) {
    let plans = [
        open_mpi::plan(command).map(|plan| Box::new(plan) as Box<dyn Plan>),
        hydra::plan(command).map(|plan| Box::new(plan) as _),
        srun::plan(command, &|option| Some(option.len().is_multiple_of(2)))
            .map(|plan| Box::new(plan) as _),
    ];
    for plan in plans.into_iter().flatten() {
        let wrapped = plan.wrap(&["W".into(), "1".into()]);
        assert!(wrapped.ok().is_none_or(|wrapped| wrapped.command.len() >= command.len()));
        _ = (plan.program(), plan.is_local());
    }
}

/// Splits a line at spaces and wraps it with `W`, showing a rewritten file in place of its path.
#[cfg(test)]
pub fn wrapped_line<P: Plan>(
    line: &str,
    plan: impl Fn(&[OsString]) -> anyhow::Result<P>,
) -> anyhow::Result<String> {
    let command: Vec<OsString> = line.split(' ').map(Into::into).collect();
    let wrapped = plan(&command)?.wrap(&["W".into(), "1".into()])?;
    let words = wrapped.command.iter().map(|word| match word.to_string_lossy() {
        path if path.starts_with("/proc/") => {
            format!("<{}>", std::fs::read_to_string(&*path).unwrap())
        }
        word => word.into_owned(),
    });
    Ok(words.collect::<Vec<_>>().join(" "))
}
