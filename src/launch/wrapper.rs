//! The process in front of each rank.
//!
//! 1. It forks the rank, and holds it before its `exec`.
//! 2. It registers the rank with the host's collector, which it starts if there is none.
//! 3. It releases the rank, forwards signals to it, and answers the collector's questions.
//! 4. It reports the rank's end, waits for the collector's shutdown reply, and exits as the rank
//!    did.
//!
//! A host's last wrapper stays until the journal is closed, because Slurm kills all that is left of
//! a step once its last task ends. If the collector refuses, dies or stalls, a job's rank runs on
//! and keeps its exit status.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};

use super::announcement::{Announce, Announcement};
use super::connection::Connection;
use super::error::LaunchError;
use super::finished::{Finished, NextStep};
use super::identity::{Family, Identity};
use super::inner::Launches;
use super::launchers::open_mpi;
use super::options::{RecordOptions, stored_command};
use super::output::{self, Output};
use super::preflight::{check_this_host, first_missing_counter};
use super::process::child::{self, EnvironmentChange, HeldChild};
use super::process::priority;
use super::process::program::{self, Search};
use super::process::signals::Signals;
use crate::link::{Registration, RunSettings, ShutdownReply, decode_argument, host_name};
use crate::model::Exit;
use crate::store::{Log, Messages, Outcome};

/// The first argument that makes `hpcrun-rs` the wrapper of a front end's rank.
pub const RANK_ROLE: &str = "__rank";

/// What a front end tells its wrappers.
#[derive(Serialize, Deserialize)]
pub struct WrapperArguments {
    pub run_settings: RunSettings,
    pub family: Family,
}

struct WrappedRank<'a> {
    identity: &'a Identity,
    run_settings: &'a RunSettings,
    path: &'a Path,
    command: &'a [OsString],
    environment: &'a [EnvironmentChange],
    /// Whether the job has no front end, so that a wrapper has to print the summary.
    summarises: bool,
    /// Whether a refusal to sample is an error. Otherwise the rank runs unprofiled.
    needs_profile: bool,
}

struct Ended {
    exit: Exit,
    elapsed: Duration,
    connection: Connection,
    shutdown_reply: Option<ShutdownReply>,
    notices: Vec<String>,
}

/// Runs a plain command: `hpcrun-rs ./app`.
pub fn run_alone(
    path: &Path,
    command: &[OsString],
    options: &RecordOptions,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    check_this_host(options)?;
    let output = Output::create(command, &command[0], options)?;
    announce(Announcement::Starting(&output.directory));
    let mut launches = Launches::new(path, command, &output.directory, options, announce);
    let rank = WrappedRank {
        identity: &Identity::alone(),
        run_settings: &output.run_settings,
        path,
        command,
        environment: &Vec::from_iter(launches.environment()),
        summarises: false,
        needs_profile: true,
    };
    let Ended { exit, elapsed, mut connection, notices, .. } =
        rank.run(Some(&mut launches)).inspect_err(|_| output.discard())?;
    connection.await_collector_exit();
    // If the collector's log says why the journal failed, the merge reports that and when it
    // happened, so our notice would only repeat it.
    let journal = output.directory.journal_paths(&host_name()).next().unwrap_or_default();
    let is_logged = Log::journal_failure(&journal).is_some();
    let next_step = launches.finish(
        output,
        exit,
        elapsed,
        if is_logged { Vec::new() } else { notices.clone() },
    );
    Ok(Finished { exit, next_step, notices, hold: None })
}

/// Runs one rank in the per-rank form: `mpiexec hpcrun-rs ./app`.
pub fn run_rank(
    identity: Identity,
    path: &Path,
    command: &[OsString],
    options: &RecordOptions,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    // One host's refusal is no reason to lose a job that other hosts can profile.
    let is_local = identity.local_size.is_some() && identity.local_size == identity.world_size;
    if is_local {
        check_this_host(options)?;
    } else {
        first_missing_counter(options)?;
    }
    let output = match output::join(&identity, command, options) {
        Err(error) if !is_local && is_disk_full(&error) => {
            return run_unprofiled(&identity, path, command, &error);
        }
        joined => joined?,
    };
    // The directory is named at the start, since the launcher may kill every wrapper before the
    // end.
    if identity.key.rank.0 == 0 {
        announce(Announcement::Joined(&output.directory));
    }
    let rank = WrappedRank {
        identity: &identity,
        run_settings: &output.run_settings,
        path,
        command,
        environment: &[],
        summarises: true,
        needs_profile: false,
    };
    let Ended { exit, connection, shutdown_reply, mut notices, .. } = rank.run(None)?;
    let is_last = matches!(shutdown_reply, Some(ShutdownReply::Last { .. }));
    let has_lost_collector = shutdown_reply.is_none() && identity.reports_for_host();
    if has_lost_collector || matches!(shutdown_reply, Some(ShutdownReply::FailedEarly)) {
        let rank = identity.key.rank;
        let directory = output.directory.quoted();
        notices.push(format!(
            "rank {rank} has ended ({exit}). If no summary follows, run `hpcrun-rs summary {directory}`."
        ));
    }
    let next_step =
        if is_last { NextStep::SummariseIfLast(output.directory) } else { NextStep::None };
    Ok(Finished { exit, next_step, notices, hold: connection.into_link() })
}

fn is_disk_full(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

fn run_unprofiled(
    identity: &Identity,
    path: &Path,
    command: &[OsString],
    cause: &anyhow::Error,
) -> Result<Finished, LaunchError> {
    let exit = child::run(path, command, identity.group_signaller())?;
    let notices =
        vec![format!("rank {} on {} ran unprofiled: {cause:#}", identity.key.rank, host_name())];
    Ok(Finished { exit, next_step: NextStep::None, notices, hold: None })
}

/// Runs one rank for a front end: `hpcrun-rs mpiexec ./app`. `arguments` follow [`RANK_ROLE`].
pub fn run_launched_rank(arguments: &[OsString]) -> Result<Finished, LaunchError> {
    let (encoded, command) = arguments.split_first().context("the wrapper was given no command")?;
    let WrapperArguments { run_settings, family } = decode_argument(encoded)?;
    let name: &OsStr = command.first().context("the wrapper was given no command")?;
    let path = &program::find(name, Search::LikeLauncher)?;
    let identity = &Identity::of_this_process(Some(family)).unwrap_or_else(Identity::alone);
    // If the program starts a launcher itself, that one must not inherit Open MPI's hook.
    let environment = &open_mpi::AGENT_VARIABLES.map(|name| (name, None));
    let rank = WrappedRank {
        identity,
        run_settings: &run_settings,
        path,
        command,
        environment,
        summarises: false,
        needs_profile: false,
    };
    let Ended { exit, mut connection, shutdown_reply, notices, .. } = rank.run(None)?;
    if let Some(ShutdownReply::Last { .. }) = shutdown_reply {
        connection.await_collector_exit();
    }
    Ok(Finished { exit, next_step: NextStep::None, notices, hold: None })
}

impl WrappedRank<'_> {
    fn run(&self, mut launches: Option<&mut Launches>) -> Result<Ended, LaunchError> {
        let signals = Signals::hold()?;
        let mut environment = self.environment.to_vec();
        environment.extend(super::julia::variable(self.path, self.command));
        let held = HeldChild::fork(self.path, self.command, &environment, &signals)
            .context("cannot start a process")?;
        let registration = Registration {
            key: self.identity.key.clone(),
            world_size: self.identity.world_size,
            local_size: self.identity.local_size,
            pid: held.pid.as_raw(),
            is_attached: false,
            command: stored_command(self.command),
            privilege: program::privilege(self.path),
            summarises: self.summarises,
            follows_launches: launches.is_some(),
            takes_children: false,
        };
        let mut connection = Connection::open(self.run_settings, registration);
        if self.run_settings.measure.messages == Some(Messages::All) && connection.refusal.is_none()
        {
            priority::yield_to_readers(held.pid);
        }
        let started = match connection.refusal.as_ref().filter(|_| self.needs_profile) {
            Some(refusal) => {
                held.cancel();
                Err(anyhow!("{refusal}").into())
            }
            None => held.release(self.identity.group_signaller()),
        };
        let child = started.inspect_err(|error: &LaunchError| {
            let exit = Some(Exit::Code(error.status));
            connection.report_end(Outcome { exit, ..Outcome::default() });
            connection.await_shutdown_reply();
        })?;

        let (began, pid) = (Instant::now(), child.pid.as_raw());
        let (exit, outcome) = loop {
            if let Some(ended) = child.check(&signals) {
                break ended;
            }
            connection.serve(pid);
            let pause = launches.as_mut().and_then(|launches| launches.serve(pid, &mut connection));
            let sockets =
                connection.sockets().chain(launches.iter().flat_map(|launches| launches.sockets()));
            signals.sleep(sockets, pause.into_iter().chain(connection.stopping.patience()).min());
        };
        let elapsed = began.elapsed();
        connection.stopping.finish(pid);
        connection.report_end(outcome);
        drop(child);
        let shutdown_reply = connection.await_shutdown_reply();
        let has_left = launches.is_some_and(|launches| launches.has_begun());
        let notices =
            Vec::from_iter(self.notice(&connection, shutdown_reply.as_ref()).filter(|_| !has_left));
        Ok(Ended { exit, elapsed, connection, shutdown_reply, notices })
    }

    /// A failure that the collector could not record in its journal, so the wrapper has to print
    /// it.
    fn notice(
        &self,
        connection: &Connection,
        shutdown_reply: Option<&ShutdownReply>,
    ) -> Option<String> {
        let host = host_name();
        let reports_for_host = self.identity.reports_for_host();
        match (shutdown_reply, &connection.refusal) {
            (Some(ShutdownReply::Last { failure: Some(failure) }), _) => Some(format!(
                "the journal of {host} could not be written ({failure}), so its last samples are lost"
            )),
            (_, Some(refusal)) if reports_for_host => {
                Some(format!("ranks on {host} ran unprofiled: {refusal}"))
            }
            (None, _) if reports_for_host => Some(format!(
                "the collector on {host} died or stalled, so its later samples are lost"
            )),
            _ => None,
        }
    }
}
