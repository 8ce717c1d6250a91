//! The process in front of each rank: it registers the rank, waits for it and mirrors its exit.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};

use serde::{Deserialize, Serialize};

use super::child::{EnvironmentChange, Held};
use super::counters::{check_this_host, first_lack};
use super::identity::{Family, Identity};
use super::output::{self, Output};
use super::program::{self, Search};
use super::session::Session;
use super::signals::Signals;
use super::{Announce, Duty, Finished, LaunchError, News, Settings, open_mpi, stored_command};
use crate::link::{Farewell, Registration, Ticket, from_word, host_name};
use crate::model::Exit;
use crate::store::Log;

/// The first argument that makes `hpcrun-rs` the wrapper of a front end's rank.
pub const RANK_ROLE: &str = "__rank";

/// What a front end tells its wrappers.
#[derive(Serialize, Deserialize)]
pub struct RankOrder {
    pub ticket: Ticket,
    pub family: Family,
}

struct Rank<'a> {
    identity: &'a Identity,
    ticket: &'a Ticket,
    path: &'a Path,
    command: &'a [OsString],
    environment: &'a [EnvironmentChange],
    summarises: bool,
    /// Whether to stop, as opposed to running unprofiled.
    needs_profile: bool,
}

struct Ended {
    exit: Exit,
    elapsed: Duration,
    session: Session,
    farewell: Option<Farewell>,
    notices: Vec<String>,
}

/// `hpcrun-rs ./app`
pub fn run_alone(
    path: &Path,
    command: &[OsString],
    settings: &Settings,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    check_this_host(settings)?;
    let output = Output::create(command, &command[0], settings)?;
    announce(News::Starting(&output.directory));
    let (identity, ticket) = (&Identity::alone(), &output.ticket);
    let rank = Rank {
        identity,
        ticket,
        path,
        command,
        environment: &[],
        summarises: false,
        needs_profile: true,
    };
    let Ended { exit, elapsed, session, notices, .. } =
        rank.run().inspect_err(|_| output.discard())?;
    session.see_off();
    // The merge finds in the log why a journal could not be written, and also says when it stopped.
    let journal = output.directory.journal_paths(&host_name()).next().unwrap_or_default();
    let is_told = Log::journal_failure(&journal).is_some();
    let duty =
        output.finish(Some(exit), elapsed, if is_told { Vec::new() } else { notices.clone() });
    Ok(Finished { exit, duty, notices, hold: None })
}

/// `mpiexec hpcrun-rs ./app`
pub fn run_rank(
    identity: Identity,
    path: &Path,
    command: &[OsString],
    settings: &Settings,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    // One host's refusal is no reason to lose a job that other hosts can profile.
    let is_local = identity.local_size.is_some() && identity.local_size == identity.world_size;
    if is_local {
        check_this_host(settings)?;
    } else {
        first_lack(settings)?;
    }
    let output = match output::join(&identity, command, settings) {
        Err(error) if !is_local && is_disk_full(&error) => {
            return run_unprofiled(&identity, path, command, &error);
        }
        joined => joined?,
    };
    // A launcher that kills the job leaves nobody to say this at the end.
    if identity.key.rank.0 == 0 {
        announce(News::Joined(&output.directory));
    }
    let (identity, ticket) = (&identity, &output.ticket);
    let rank = Rank {
        identity,
        ticket,
        path,
        command,
        environment: &[],
        summarises: true,
        needs_profile: false,
    };
    let Ended { exit, session, farewell, mut notices, .. } = rank.run()?;
    let is_last = matches!(farewell, Some(Farewell::Last { .. }));
    let has_lost_collector = farewell.is_none() && identity.speaks_for_host();
    if has_lost_collector || matches!(farewell, Some(Farewell::FailedEarly)) {
        let (rank, directory) = (identity.key.rank, output.directory.quoted());
        notices.push(format!(
            "rank {rank} has ended ({exit}). If no summary follows, run `hpcrun-rs summary {directory}`."
        ));
    }
    let duty = if is_last { Duty::SummariseIfLast(output.directory) } else { Duty::None };
    Ok(Finished { exit, duty, notices, hold: session.into_link() })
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
    let signals = Signals::hold()?;
    let child = Held::fork(path, command, &[], &signals)?.release(identity.group_signaller())?;
    let (exit, _) = child.wait(&signals, None).context("the program was lost")?;
    let notices =
        vec![format!("rank {} on {} ran unprofiled: {cause:#}", identity.key.rank, host_name())];
    Ok(Finished { exit, duty: Duty::None, notices, hold: None })
}

/// A rank of `hpcrun-rs mpiexec ./app`. `arguments` follow [`RANK_ROLE`].
pub fn run_launched_rank(arguments: &[OsString]) -> Result<Finished, LaunchError> {
    let (order, command) = arguments.split_first().context("the wrapper was given no command")?;
    let RankOrder { ticket, family } = from_word(order)?;
    let name: &OsStr = command.first().context("the wrapper was given no command")?;
    let path = &program::find(name, Search::AsLaunchers)?;
    let identity = &Identity::of_this_process(Some(family)).unwrap_or_else(Identity::alone);
    // A launcher that the program starts itself must not inherit the hook.
    let environment = &open_mpi::AGENT_VARIABLES.map(|name| (name, None));
    let ticket = &ticket;
    let rank = Rank {
        identity,
        ticket,
        path,
        command,
        environment,
        summarises: false,
        needs_profile: false,
    };
    let Ended { exit, session, farewell, notices, .. } = rank.run()?;
    if let Some(Farewell::Last { .. }) = farewell {
        session.see_off();
    }
    Ok(Finished { exit, duty: Duty::None, notices, hold: None })
}

impl Rank<'_> {
    fn run(&self) -> Result<Ended, LaunchError> {
        let signals = Signals::hold()?;
        let held = Held::fork(self.path, self.command, self.environment, &signals)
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
        };
        let mut session = Session::open(self.ticket, registration);
        let started = match session.refusal.as_ref().filter(|_| self.needs_profile) {
            Some(refusal) => {
                held.cancel();
                Err(anyhow!("{refusal}").into())
            }
            None => held.release(self.identity.group_signaller()),
        };
        let child = started.inspect_err(|error: &LaunchError| {
            let exit = Some(Exit::Code(error.status));
            session.report_end(crate::store::Outcome { exit, cpu: None });
            session.await_farewell();
        })?;

        let began = Instant::now();
        let (exit, outcome) = loop {
            match child.wait(&signals, session.socket()) {
                Some(ended) => break ended,
                None => session.serve(),
            }
        };
        let elapsed = began.elapsed();
        session.report_end(outcome);
        drop(child);
        let farewell = session.await_farewell();
        let notices = self.notice(&session, farewell.as_ref()).into_iter().collect();
        Ok(Ended { exit, elapsed, session, farewell, notices })
    }

    /// What only this process knows: a journal cannot tell of its own failure.
    fn notice(&self, session: &Session, farewell: Option<&Farewell>) -> Option<String> {
        let (host, speaks_for_host) = (host_name(), self.identity.speaks_for_host());
        match (farewell, &session.refusal) {
            (Some(Farewell::Last { failure: Some(failure) }), _) => Some(format!(
                "the journal of {host} could not be written ({failure}), so its last samples are lost"
            )),
            (_, Some(refusal)) if speaks_for_host => {
                Some(format!("ranks on {host} ran unprofiled: {refusal}"))
            }
            (None, _) if speaks_for_host => Some(format!(
                "the collector on {host} died or stalled, so its later samples are lost"
            )),
            _ => None,
        }
    }
}
