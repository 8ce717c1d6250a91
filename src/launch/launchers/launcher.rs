//! Recognises a launcher, and chooses the parser for its command line.
//!
//! Most launchers are known by their file name, as typed or after following links. Several MPIs
//! call theirs `mpiexec` or `mpirun`, so those are asked for their `--version`.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{anyhow, ensure};

use super::plan::Plan;
use super::{hydra, open_mpi, srun};
use crate::launch::identity::Family;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    OpenMpi,
    Hydra,
    Srun,
}

/// The error for a command line that cannot be rewritten. It advises the per-rank form, which works
/// under any launcher.
pub fn advise_per_rank_form(launcher: &OsStr, reason: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{reason}. Put the profiler in front of the program instead: `{} ... hpcrun-rs ./app`",
        launcher.display()
    )
}

pub fn has_profiler(command: &[OsString]) -> bool {
    command
        .iter()
        .map(Path::new)
        .any(|word| word.file_name() == Some("hpcrun-rs".as_ref()) && !word.is_dir())
}

/// Whether a launcher, of which only the command line is known, may start ranks that do not descend from it.
pub fn may_leave_host(command: &[OsString]) -> bool {
    let name = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
    !["mpi", "orte", "prte"].iter().any(|start| name.starts_with(start))
        || open_mpi::plan(command).is_ok_and(|plan| !plan.is_local())
        || hydra::plan(command).is_ok_and(|plan| !plan.is_local())
}

impl Launcher {
    /// Returns `None` for an ordinary program, and an error for a launcher that is not supported.
    pub fn identify(path: &Path, command: &[OsString]) -> anyhow::Result<Option<Self>> {
        let name_of =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let typed = name_of(path);
        let resolved = name_of(&path.canonicalize().unwrap_or(path.into()));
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
        let refuse = |reason: &str| Err(advise_per_rank_form(&command[0], reason));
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
            // Without this variable, MPT starts one process on each host, which forks the ranks in
            // `MPI_Init`.
            let form = [OsStr::new("MPI_SHEPHERD=true"), &command[0]].join(" ".as_ref());
            let advice = advise_per_rank_form(
                &form,
                format!("the command line of {typed} cannot be rewritten"),
            );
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
        ensure!(
            !has_profiler(command),
            "hpcrun-rs is both before and after the launcher. Keep one of the two."
        );
        let planned: anyhow::Result<Box<dyn Plan>> = match self {
            Self::OpenMpi => open_mpi::plan(command).map(|plan| Box::new(plan) as _),
            Self::Hydra => hydra::plan(command).map(|plan| Box::new(plan) as _),
            Self::Srun => srun::plan(command, &|option| srun::ask(path, option))
                .map(|plan| Box::new(plan) as _),
        };
        planned.map_err(|reason| advise_per_rank_form(&command[0], format!("{reason:#}")))
    }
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
