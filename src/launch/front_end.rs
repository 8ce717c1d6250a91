//! The front end of `hpcrun-rs LAUNCHER ...`.
//!
//! It makes the output directory, runs the launcher with the wrapper in front of each rank, and
//! waits for the hosts' journals to close. The launcher itself is not sampled.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::announcement::{Announce, Announcement};
use super::error::LaunchError;
use super::finished::{Finished, NextStep};
use super::launchers::{Launcher, Plan, advise_per_rank_form, hydra};
use super::options::RecordOptions;
use super::output::Output;
use super::preflight::{check_this_host, first_missing_counter};
use super::process::child::HeldChild;
use super::process::signals::Signals;
use super::wrapper::{RANK_ROLE, WrapperArguments};
use crate::link::encode_argument;
use crate::model::Exit;
use crate::store::{Directory, Journal, RankRecord};

/// A launcher that has killed its ranks returns before their collectors have closed the journals.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);
const STRAGGLER_POLL: Duration = Duration::from_millis(10);

pub fn run(
    launcher: Launcher,
    path: &Path,
    command: &[OsString],
    options: &RecordOptions,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    let plan = launcher.plan(path, command)?;
    // A login node may refuse what the compute nodes allow.
    if plan.is_local() {
        check_this_host(options)?;
    } else if let Some(lack) = first_missing_counter(options)? {
        let notice = format!("this host {lack} The job starts, since its own hosts may differ.");
        announce(Announcement::Notice(&notice));
    }
    let output = Output::create(command, plan.program().unwrap_or(&command[0]), options)?;
    announce(Announcement::Starting(&output.directory));
    let started = Instant::now();
    let arguments =
        WrapperArguments { run_settings: output.run_settings.clone(), family: launcher.family() };
    let exit = launch(&*plan, path, &arguments).inspect_err(|_| output.discard())?;
    let wall = started.elapsed();
    wait_for_journals(&output.directory);
    if output.directory.journals().is_ok_and(|journals| journals.is_empty()) {
        let executable = std::env::current_exe()?;
        let directory = output.directory.quoted();
        let notice = if plan.is_local() {
            "no rank started, so there is no profile.".to_owned()
        } else {
            format!(
                "no rank left a journal here, so there is no profile. Every host needs the program and {}. If the \
                 job ran and the hosts do not share {directory}, copy their journals into one \
                 directory and run `hpcrun-rs merge` on it.",
                executable.display()
            )
        };
        output.discard();
        return Ok(Finished { exit, next_step: NextStep::None, notices: vec![notice], hold: None });
    }
    let exit = match launcher {
        Launcher::Hydra => first_failure(&output.directory, exit)
            .map_or(exit, |first| hydra::corrected_exit(exit, first)),
        _ => exit,
    };
    let next_step = output.finish(Some(exit), wall, Vec::new());
    Ok(Finished { exit, next_step, notices: Vec::new(), hold: None })
}

fn launch(plan: &dyn Plan, path: &Path, arguments: &WrapperArguments) -> Result<Exit, LaunchError> {
    let executable = std::env::current_exe().context("cannot find the path of hpcrun-rs")?;
    let wrapper = [executable.into(), RANK_ROLE.into(), encode_argument(arguments)?.into()];
    let name = path.file_name().unwrap_or_default();
    let wrapped = plan.wrap(&wrapper).map_err(|reason| advise_per_rank_form(name, reason))?;
    let signals = Signals::hold()?;
    let held = HeldChild::fork(path, &wrapped.command, &wrapped.environment, &signals);
    let child = held.context("cannot start a process")?.release(None)?;
    let exit = child.wait(&signals);
    drop(wrapped.file);
    Ok(exit)
}

/// How the first rank to fail ended, if the launcher reports a failure.
fn first_failure(directory: &Directory, launcher: Exit) -> Option<Exit> {
    let files = directory.journals().ok().filter(|_| launcher != Exit::SUCCESS)?;
    let journals =
        files.iter().filter_map(|file| Journal::read(&directory.path().join(&file.name)).ok());
    let ranks: Vec<_> = journals.flat_map(|journal| journal.ranks).collect();
    RankRecord::first_failure(ranks.iter())
}

fn wait_for_journals(directory: &Directory) {
    let deadline = Instant::now() + STRAGGLER_WAIT;
    while !directory.journals_are_closed() && Instant::now() < deadline {
        std::thread::sleep(STRAGGLER_POLL);
    }
}
