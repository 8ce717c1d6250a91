//! `run -p PID`: samples processes that are already running.
//!
//! This process acts as the wrapper of all of them, with one connection to the collector for each.
//! They are not our children, so their end is found by polling `/proc`, and their exit status is
//! unknown.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use procfs::process::Process;

use super::announcement::{Announce, Announcement};
use super::connection::Connection;
use super::error::LaunchError;
use super::finished::Finished;
use super::identity::{Identity, command_line};
use super::options::{RecordOptions, stored_command};
use super::output::Output;
use super::preflight::check_this_host;
use super::process::signals::Signals;
use super::process::tree::is_running;
use crate::link::{Registration, ShutdownReply};
use crate::model::{Exit, Rank};
use crate::store::{Directory, Outcome, RankKey};

const POLL: Duration = Duration::from_millis(20);

fn open(pid: i32) -> anyhow::Result<Process> {
    let process = Process::new(pid).ok().filter(|_| is_running(pid));
    let process = process.ok_or(hpcrun_sampler::Error::NoSuchProcess(pid))?;
    // procfs refuses this file if the program's name is not UTF-8.
    let status = std::fs::read(format!("/proc/{pid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let group = status
        .lines()
        .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
        .unwrap_or(pid);
    ensure!(group == pid, "{pid} is a thread of process {group}. Attach to that.");
    Ok(process)
}

fn command_of(process: &Process) -> Vec<OsString> {
    let words = Some(command_line(process)).filter(|words| !words.is_empty());
    words.unwrap_or_else(|| vec![process.pid.to_string()]).into_iter().map(Into::into).collect()
}

/// Ranks of one job keep their numbers. Other processes are numbered in the order given.
fn ranks_of(processes: &[Process]) -> Vec<Rank> {
    let identities: Option<Vec<_>> = processes.iter().map(Identity::of_process).collect();
    let ranks = identities.filter(|all| all.iter().all(|one| one.job == all[0].job));
    let ranks = ranks.map(|all| all.into_iter().map(|one| one.key.rank).collect::<Vec<_>>());
    let is_distinct =
        |ranks: &Vec<Rank>| (1..ranks.len()).all(|at| !ranks[..at].contains(&ranks[at]));
    ranks.filter(is_distinct).unwrap_or_else(|| (0..processes.len() as u32).map(Rank).collect())
}

/// A notice that lists the children that will not be sampled. Whoever attaches to a launcher or a
/// shell often means the processes that it has started.
fn children_left_out(pids: &[i32]) -> Option<String> {
    let us = std::process::id() as i32;
    let all =
        procfs::process::all_processes().ok()?.filter_map(|process| process.ok()?.stat().ok());
    let children =
        all.filter(|stat| pids.contains(&stat.ppid) && !pids.contains(&stat.pid) && stat.pid != us);
    let ids: Vec<_> = children.map(|stat| stat.pid.to_string()).collect();
    (!ids.is_empty()).then(|| {
        format!(
            "child processes that were already running are not sampled. For those: -p {}",
            ids.join(",")
        )
    })
}

/// Samples until the processes have ended, `duration` has passed or we are told to stop.
pub fn attach(
    pids: &[i32],
    duration: Option<Duration>,
    options: &RecordOptions,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    check_this_host(options)?;
    let processes = pids.iter().map(|&pid| open(pid)).collect::<anyhow::Result<Vec<_>>>()?;
    let command = command_of(&processes[0]);
    let signals = Signals::hold()?;
    let mut attached = Attached::new(Output::create(&command, &command[0], options)?);
    let notices = Vec::from_iter(children_left_out(pids));
    for (process, rank) in processes.iter().zip(ranks_of(&processes)) {
        let rank = registration(process, RankKey { world: String::new(), rank });
        attached.add(Registration { local_size: Some(pids.len() as u32), ..rank });
    }
    let refusal = attached.refusal();
    if refusal.is_none() {
        notices.iter().for_each(|notice| announce(Announcement::Caveat(notice)));
        announce(Announcement::Starting(attached.directory()));
    }
    let is_stop =
        |number| [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&number);
    while refusal.is_none()
        && attached.is_running()
        && duration.is_none_or(|duration| attached.started.elapsed() < duration)
        && !std::iter::from_fn(|| signals.next()).any(|received| is_stop(received.number))
    {
        attached.serve(0);
        signals.sleep(attached.sockets(), Some(POLL));
    }
    let (output, wall, notices) = attached.end(notices);
    if let Some(refusal) = refusal {
        output.discard();
        return Err(anyhow!(refusal).into());
    }
    let next_step = output.finish(None, wall, notices.clone());
    Ok(Finished { exit: Exit::SUCCESS, next_step, notices, hold: None })
}

pub(super) fn registration(process: &Process, key: RankKey) -> Registration {
    Registration {
        key,
        world_size: None,
        local_size: None,
        pid: process.pid,
        is_attached: true,
        privilege: None,
        command: stored_command(&command_of(process)),
        summarises: false,
        follows_launches: false,
        takes_children: false,
    }
}

/// The processes that are sampled into one profile.
pub(super) struct Attached {
    output: Output,
    started: Instant,
    ranks: Vec<(i32, Connection)>,
}

impl Attached {
    pub fn new(output: Output) -> Self {
        Self { output, started: Instant::now(), ranks: Vec::new() }
    }

    pub fn directory(&self) -> &Directory {
        &self.output.directory
    }

    pub fn add(&mut self, rank: Registration) {
        self.ranks.push((rank.pid, Connection::open(&self.output.run_settings, rank)));
    }

    pub fn count(&self) -> usize {
        self.ranks.len()
    }

    fn refusal(&self) -> Option<String> {
        self.ranks.iter().find_map(|rank| rank.1.refusal.clone())
    }

    pub fn is_running(&self) -> bool {
        self.ranks.iter().any(|rank| is_running(rank.0))
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.ranks.iter().flat_map(|rank| rank.1.sockets())
    }

    pub fn serve(&mut self, own_child: i32) {
        self.ranks.iter_mut().for_each(|rank| rank.1.serve(own_child));
    }

    /// Detaches. Returns the elapsed time too, and the `notices` with what has gone wrong.
    pub fn end(mut self, mut notices: Vec<String>) -> (Output, Duration, Vec<String>) {
        self.ranks.iter_mut().for_each(|rank| rank.1.stopping.finish(0));
        let wall = self.started.elapsed();
        self.ranks.iter().for_each(|rank| rank.1.report_end(Outcome::default()));
        // The collector replies to the last connection first, and to the others only after that, so
        // they are read in reverse.
        for (_, mut connection) in self.ranks.into_iter().rev() {
            if let Some(ShutdownReply::Last { failure }) = connection.await_shutdown_reply() {
                notices.extend(
                    failure.map(|failure| format!("the journal could not be written: {failure}")),
                );
                connection.await_collector_exit();
            }
        }
        (self.output, wall, notices)
    }
}
