//! The front end of `hpcrun-rs LAUNCHER ...`: it runs the launcher, which is not itself sampled.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::child::Held;
use super::counters::{check_this_host, first_lack};
use super::launcher::{Launcher, Plan, per_rank_form};
use super::output::Output;
use super::signals::Signals;
use super::wrapper::{RANK_ROLE, RankOrder};
use super::{Announce, Duty, Finished, LaunchError, News, Settings, hydra};
use crate::link::to_word;
use crate::model::Exit;
use crate::store::{Directory, Journal, RankRecord};

/// A launcher that has killed its ranks returns before their collectors have closed the journals.
const STRAGGLER_WAIT: Duration = Duration::from_secs(2);
const STRAGGLER_POLL: Duration = Duration::from_millis(10);

pub fn run(
    launcher: Launcher,
    path: &Path,
    command: &[OsString],
    settings: &Settings,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    let plan = launcher.plan(path, command)?;
    // A login node may refuse what the compute nodes allow.
    if plan.is_local() {
        check_this_host(settings)?;
    } else if let Some(lack) = first_lack(settings)? {
        let notice = format!("this host {lack} The job starts, since its own hosts may differ.");
        announce(News::Notice(&notice));
    }
    let output = Output::create(command, plan.program().unwrap_or(&command[0]), settings)?;
    announce(News::Starting(&output.directory));
    let started = Instant::now();
    let order = RankOrder { ticket: output.ticket.clone(), family: launcher.family() };
    let exit = launch(&*plan, path, &order).inspect_err(|_| output.discard())?;
    let wall = started.elapsed();
    wait_for_journals(&output.directory);
    if output.directory.journals().is_ok_and(|journals| journals.is_empty()) {
        let (us, directory) = (std::env::current_exe()?, output.directory.quoted());
        let notice = if plan.is_local() {
            "no rank started, so there is no profile.".to_owned()
        } else {
            format!(
                "no rank left a journal here, so there is no profile. Every host needs the program and {}. If the \
                 job ran and the hosts do not share {directory}, copy their journals into one \
                 directory and run `hpcrun-rs merge` on it.",
                us.display()
            )
        };
        output.discard();
        return Ok(Finished { exit, duty: Duty::None, notices: vec![notice], hold: None });
    }
    let exit = match launcher {
        Launcher::Hydra => first_failure(&output.directory, exit)
            .map_or(exit, |first| hydra::true_exit(exit, first)),
        _ => exit,
    };
    let duty = output.finish(Some(exit), wall, Vec::new());
    Ok(Finished { exit, duty, notices: Vec::new(), hold: None })
}

fn launch(plan: &dyn Plan, path: &Path, order: &RankOrder) -> Result<Exit, LaunchError> {
    let us = std::env::current_exe().context("cannot find the path of hpcrun-rs")?;
    let wrapper = [us.into(), RANK_ROLE.into(), to_word(order)?.into()];
    let name = path.file_name().unwrap_or_default();
    let wrapped = plan.wrap(&wrapper).map_err(|reason| per_rank_form(name, reason))?;
    let signals = Signals::hold()?;
    let held = Held::fork(path, &wrapped.command, &wrapped.environment, &signals);
    let child = held.context("cannot start a process")?.release(None)?;
    let ended = child.wait(&signals, None).context("the launcher was lost")?;
    drop(wrapped.file);
    Ok(ended.0)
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
