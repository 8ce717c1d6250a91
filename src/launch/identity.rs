//! Finds out which rank of which job a process is, from the variables that its launcher sets.
//!
//! A process often has several launchers' variables: `mpiexec` runs inside a Slurm step, and
//! Slurm's plug-ins imitate other launchers. All facts are taken from one family of variables, the
//! first of these that gives a rank:
//!
//! 1. The family of the launcher that the front end has recognised.
//! 2. The family of the nearest launcher among the process's ancestors.
//! 3. Each family in the order of [`BY_PRECEDENCE`].

use std::collections::HashMap;

use nix::unistd::{Pid, getpgrp};
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::model::{COUNT_LIMIT, Rank};
use crate::store::RankKey;

/// Slurm's batch, external and interactive steps have ids from here up, and are not ranks.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;
const ANCESTOR_LIMIT: usize = 32;

/// A launcher's set of environment variables.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Family {
    OpenMpi,
    Flux,
    Pals,
    Aprun,
    Jsrun,
    Mvapich,
    Mpt,
    Hydra,
    Slurm,
}

/// Other launchers set Hydra's variables too, and any launcher can run inside Slurm, so those two
/// come last.
const BY_PRECEDENCE: [Family; 9] = {
    use Family::*;
    [OpenMpi, Flux, Pals, Aprun, Jsrun, Mvapich, Mpt, Hydra, Slurm]
};

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub key: RankKey,
    pub world_size: Option<u32>,
    pub local_rank: Option<u32>,
    pub local_size: Option<u32>,
    /// An id that is equal for all ranks of one launch, on every host.
    pub job: Option<String>,
    family: Option<Family>,
}

/// The nearest launcher process above a rank.
#[derive(Default)]
struct Daemon {
    family: Option<Family>,
    arguments: Vec<String>,
}

/// What a rank's ancestors tell about it.
#[derive(Default)]
struct Ancestry {
    daemon: Daemon,
    /// Whether the process belongs to the command that `srun` started. A command that is typed in a
    /// shell under `srun` does not.
    is_slurm_task: bool,
}

impl Ancestry {
    fn of(process: &Process, variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let is_slurm_task = || {
            let task = Process::new(variable("SLURM_TASK_PID")?.parse().ok()?).ok()?.stat().ok()?;
            let starter = Process::new(task.ppid).and_then(|parent| parent.stat()).ok();
            // A shell on a terminal gives each command a process group of its own. A step that was
            // started from such a shell inherits its variables, but has no terminal.
            let is_typed = task.tty_nr != 0 && task.pgrp != process.stat().ok()?.pgrp;
            Some(!is_typed && starter.is_none_or(|starter| starter.comm.starts_with("slurmstepd")))
        };
        Self { daemon: Daemon::above(process), is_slurm_task: is_slurm_task() == Some(true) }
    }
}

/// The result is empty if the process has gone. The file is read directly, since procfs refuses
/// words that are not UTF-8.
pub fn command_line(process: &Process) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect()
}

impl Daemon {
    fn above(process: &Process) -> Self {
        let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
        let ancestors = std::iter::successors(parent(process), parent).take(ANCESTOR_LIMIT);
        let mut daemons = ancestors.filter_map(|ancestor| {
            let family = match ancestor.stat().ok()?.comm.as_str() {
                "orted" | "orterun" | "prted" | "prterun" | "prte" => Family::OpenMpi,
                // Of all launchers by these names, only Open MPI's is its ranks' parent.
                name if name.starts_with("mpirun") || name.starts_with("mpiexec") => {
                    Family::OpenMpi
                }
                "hydra_pmi_proxy" | "pmi_proxy" => Family::Hydra,
                "mpispawn" => Family::Mvapich,
                "flux-shell" => Family::Flux,
                name if name.starts_with("slurmstepd") => Family::Slurm,
                _ => return None,
            };
            Some(Self { family: Some(family), arguments: command_line(&ancestor) })
        });
        daemons.next().unwrap_or_default()
    }

    fn option(&self, name: &str) -> Option<String> {
        self.arguments.iter().skip_while(|argument| *argument != name).nth(1).cloned()
    }
}

impl Identity {
    /// The identity of a plain command, which is the only rank of its job.
    pub fn alone() -> Self {
        let key = RankKey { world: String::new(), rank: Rank(0) };
        let (world_size, local_size) = (Some(1), Some(1));
        Self { key, world_size, local_rank: Some(0), local_size, job: None, family: None }
    }

    /// Returns `None` outside a job. `family` is the launcher's, if a front end has recognised it.
    pub fn of_this_process(family: Option<Family>) -> Option<Self> {
        let variable = |name: &str| std::env::var(name).ok();
        let ancestry = Process::myself().map(|myself| Ancestry::of(&myself, &variable));
        Self::choose(family, &variable, &ancestry.unwrap_or_default())
    }

    pub fn of_process(process: &Process) -> Option<Self> {
        let variables: HashMap<_, _> = process.environ().ok()?;
        let variable =
            |name: &str| variables.get(std::ffi::OsStr::new(name))?.to_str().map(Into::into);
        Self::choose(None, &variable, &Ancestry::of(process, &variable))
    }

    fn choose(
        known: Option<Family>,
        variable: &dyn Fn(&str) -> Option<String>,
        Ancestry { daemon, is_slurm_task }: &Ancestry,
    ) -> Option<Self> {
        let step = Self::read(Family::Slurm, variable, daemon);
        let is_under_slurm = *is_slurm_task || daemon.family == Some(Family::Slurm);
        let read = |family| {
            let own = Self::read(family, variable, daemon)?;
            let is_set_by_slurm =
                step.as_ref().is_some_and(|step| own.is_copy_of(step, is_under_slurm, variable));
            (known == Some(family) || daemon.family == Some(family) || !is_set_by_slurm)
                .then_some(own)
        };
        // These launchers have no daemon that we recognise. One of them may stand between Slurm's
        // daemon and the rank, so its variables win over Slurm's.
        let mut unseen = [Family::Pals, Family::Aprun, Family::Jsrun, Family::Mpt].into_iter();
        let nearest = daemon.family.filter(|family| {
            *family != Family::Slurm || unseen.all(|family| read(family).is_none())
        });
        let chosen = known.into_iter().chain(nearest).chain(BY_PRECEDENCE).find_map(read)?;
        // The shell of `srun -n 4 --pty bash` is rank 0 of 4, but what is typed there runs alone.
        let is_typed = chosen.family == Some(Family::Slurm)
            && chosen.key.rank == Rank(0)
            && variable("SLURM_PTY_PORT").is_some()
            && known.is_none()
            && !is_slurm_task;
        (!is_typed).then_some(chosen)
    }

    /// Whether these variables are only Slurm's copy of its own `step`: `--mpi=pmi2` sets Hydra's, and
    /// Cray's plug-in sets those of PALS. The real launchers also count a host's ranks in their own way,
    /// and the ranks of PALS do not descend from Slurm.
    fn is_copy_of(
        &self,
        step: &Self,
        is_under_slurm: bool,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> bool {
        let is_set_by_plug_in = match self.family {
            Some(Family::Hydra) => variable("MPI_LOCALNRANKS").is_none(),
            Some(Family::Pals) => {
                variable("PALS_LOCAL_SIZE").is_none()
                    && (is_under_slurm || variable("PMI_LOCAL_SIZE").is_some())
            }
            _ => false,
        };
        is_set_by_plug_in
            && self.key.rank == step.key.rank
            && self.world_size.is_none_or(|size| step.world_size == Some(size))
    }

    fn read(
        family: Family,
        variable: &dyn Fn(&str) -> Option<String>,
        daemon: &Daemon,
    ) -> Option<Self> {
        let number = |name: &str| variable(name)?.trim().parse::<u32>().ok();
        let [rank, size, local_rank, local_size] = match family {
            Family::OpenMpi => ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"]
                .map(|name| number(&format!("OMPI_COMM_WORLD_{name}"))),
            Family::Jsrun => ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"]
                .map(|name| number(&format!("JSM_NAMESPACE_{name}"))),
            Family::Flux => {
                ["FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", ""].map(number)
            }
            Family::Pals => {
                ["PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"].map(number)
            }
            Family::Mvapich => ["RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"].map(|name| {
                ["MV2", "MVP"]
                    .into_iter()
                    .find_map(|own| number(&format!("{own}_COMM_WORLD_{name}")))
            }),
            Family::Mpt => [number("MPT_MPI_RANK"), None, number("MPT_LRANK"), None],
            Family::Aprun => [number("ALPS_APP_PE"), None, None, None],
            Family::Hydra => {
                let rank = if variable("PMI_RANK").is_some() { "PMI_RANK" } else { "PMI_ID" };
                [rank, "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"].map(number)
            }
            Family::Slurm => {
                number("SLURM_STEP_ID").filter(|&step| step < FIRST_SPECIAL_STEP)?;
                let here = variable("SLURM_GTIDS").map(|ranks| ranks.split(',').count() as u32);
                [
                    number("SLURM_PROCID"),
                    number("SLURM_STEP_NUM_TASKS"),
                    number("SLURM_LOCALID"),
                    here,
                ]
            }
        };
        let with_batch_job = |id: String| {
            let batch =
                ["SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PBS_JOBID", "LSB_JOBID"].map(variable);
            format!("{id} {batch:?}")
        };
        let (job, world) = match family {
            Family::OpenMpi => {
                let namespace = variable("PMIX_NAMESPACE");
                (variable("OMPI_MCA_orte_hnp_uri").or(namespace.clone()), namespace)
            }
            Family::Hydra => {
                let job = daemon.option("--control-port").or_else(|| variable("I_MPI_HYDRA_UUID"));
                (job, daemon.option("--pgid"))
            }
            Family::Flux => (variable("FLUX_JOB_ID").map(with_batch_job), None),
            Family::Pals => (variable("PALS_APID"), None),
            // `MPIRUN_ID` is only the process id of `mpirun_rsh`, so it needs the batch job to be
            // unique.
            Family::Mvapich => (variable("MPIRUN_ID").map(with_batch_job), None),
            Family::Mpt => (None, None),
            Family::Aprun => (variable("ALPS_APP_ID"), None),
            Family::Jsrun => (variable("PMIX_NAMESPACE").map(with_batch_job), None),
            Family::Slurm => (variable("SLURM_STEP_ID").map(with_batch_job), None),
        };
        let rank = rank.filter(|&rank| rank < COUNT_LIMIT)?;
        Some(Self {
            key: RankKey { world: world.unwrap_or_default(), rank: Rank(rank) },
            world_size: size.filter(|size| (rank + 1..=COUNT_LIMIT).contains(size)),
            local_rank,
            local_size: local_size
                .or_else(|| number("PMI_LOCAL_SIZE").filter(|_| family == Family::Pals))
                .filter(|size| (1..=COUNT_LIMIT).contains(size)),
            job,
            family: Some(family),
        })
    }

    /// Whether this is the one rank that prints messages about its whole host.
    pub fn reports_for_host(&self) -> bool {
        self.local_rank.unwrap_or(0) == 0
    }

    /// The launcher's process, if it is known to send signals to the rank's whole process group.
    pub fn group_signaller(&self) -> Option<Pid> {
        matches!(self.family?, Family::OpenMpi | Family::Hydra).then_some(())?;
        Some(Pid::from_raw(Process::new(getpgrp().as_raw()).ok()?.stat().ok()?.ppid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";

    fn identity(variables: &str, nearest: Option<Family>) -> Option<Identity> {
        identity_of_task(variables, nearest, false)
    }

    fn identity_of_task(
        variables: &str,
        nearest: Option<Family>,
        is_slurm_task: bool,
    ) -> Option<Identity> {
        let variable = |name: &str| {
            let mut assignments = variables.split(' ').filter_map(|word| word.split_once('='));
            assignments.rfind(|(known, _)| *known == name).map(|(_, value)| value.to_owned())
        };
        let daemon = Daemon { family: nearest, arguments: Vec::new() };
        Identity::choose(None, &variable, &Ancestry { daemon, is_slurm_task })
    }

    fn rank(variables: &str, nearest: Option<Family>) -> Option<(u32, Option<u32>)> {
        identity(variables, nearest).map(|identity| (identity.key.rank.0, identity.world_size))
    }

    #[test]
    fn every_launcher_wins_over_the_slurm_step_around_it() {
        for (own, size) in [
            ("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4", Some(4)),
            ("PMI_RANK=3 PMI_SIZE=4", Some(4)),
            ("PMI_ID=3", None),
            ("FLUX_TASK_RANK=3 FLUX_JOB_SIZE=4", Some(4)),
            ("PALS_RANKID=3", None),
            ("ALPS_APP_PE=3", None),
            ("PMI_ID=3 MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=4", Some(4)),
            ("PMI_ID=3 MVP_COMM_WORLD_RANK=3 MVP_COMM_WORLD_SIZE=4", Some(4)),
            ("MPT_MPI_RANK=3", None),
            ("JSM_NAMESPACE_RANK=3 JSM_NAMESPACE_SIZE=4", Some(4)),
        ] {
            assert_eq!(rank(&format!("{STEP} {own}"), None), Some((3, size)), "{own}");
        }
    }

    #[test]
    fn the_nearest_launcher_wins_over_variables_left_by_an_outer_one() {
        let variables = format!("OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 {STEP}");
        assert_eq!(rank(&variables, Some(Family::Slurm)), Some((1, Some(2))));
    }

    #[test]
    fn batch_scripts_and_interactive_shells_are_not_ranks() {
        assert_eq!(rank("SLURM_JOB_ID=7 SLURM_PROCID=0", Some(Family::Slurm)), None);
        assert_eq!(rank(&format!("{STEP} SLURM_STEP_ID=4294967290"), Some(Family::Slurm)), None);
    }

    #[test]
    fn what_slurms_plug_ins_set_is_the_step_whether_or_not_its_daemon_can_be_seen() {
        let step = format!("{STEP} SLURM_LOCALID=1 SLURM_GTIDS=0,1");
        for own in [
            "PMI_RANK=1 PMI_SIZE=2",
            "PALS_RANKID=1 PALS_APID=9 PMI_LOCAL_SIZE=2",
            "PALS_RANKID=1 PALS_APID=9 PMI_RANK=1 PMI_SIZE=2 PMI_LOCAL_SIZE=2",
        ] {
            for nearest in [None, Some(Family::Slurm)] {
                assert_eq!(
                    identity(&format!("{step} {own}"), nearest),
                    identity(&step, None),
                    "{own}"
                );
            }
        }
        let family = |own| identity(&format!("{step} {own}"), None).unwrap().family;
        assert_eq!(family("PALS_RANKID=1 PALS_LOCAL_SIZE=2"), Some(Family::Pals));
        assert_eq!(family("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2"), Some(Family::Hydra));
        let alone =
            identity("PALS_RANKID=1 PMI_SIZE=4 PMI_LOCAL_SIZE=2 PALS_APID=9", None).unwrap();
        assert_eq!(
            (alone.world_size, alone.local_size, alone.job),
            (Some(4), Some(2), Some("9".into()))
        );
    }

    #[test]
    fn a_command_typed_in_the_shell_of_srun_is_no_rank_but_its_own_command_is() {
        for plug_in in ["", "PMI_RANK=0 PMI_SIZE=2", "PALS_RANKID=0 PMI_LOCAL_SIZE=2"] {
            let shell = format!("{STEP} SLURM_PROCID=0 SLURM_PTY_PORT=4000 {plug_in}");
            for nearest in [None, Some(Family::Slurm)] {
                assert_eq!(identity(&shell, nearest), None, "{plug_in}");
                assert!(identity_of_task(&shell, nearest, true).is_some(), "{plug_in}");
            }
        }
        assert_eq!(rank(&format!("{STEP} SLURM_PTY_PORT=4000"), None), Some((1, Some(2))));
    }

    #[test]
    fn steps_jobs_and_requeued_jobs_all_differ() {
        let job = |change| identity(&format!("{STEP} {change}"), None).unwrap().job;
        assert_eq!(job("SLURM_PROCID=0"), job("SLURM_PROCID=1"));
        for change in ["SLURM_STEP_ID=1", "SLURM_JOB_ID=8", "SLURM_RESTART_COUNT=1"] {
            assert_ne!(job(change), job("SLURM_PROCID=1"), "{change}");
        }
    }
}
