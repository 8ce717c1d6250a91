//! `run`: records, then summarises, and ends as the program ended.

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use super::arguments::{Cli, PlaceArgument, RecordArguments, RunArguments};
use super::top::{LastFrame, Viewer};
use super::values::{self, nanos};
use super::{console, experiments, finish};
use crate::launch::{self, Announcement, Finished, LaunchError, NextStep, RecordOptions};
use crate::model::Exit;
use crate::store::{Directory, Manifest, Measure};

/// When the sampling rate drops, unless the user gives `--ease-after` or `-F`.
const EASE_AFTER: Duration = Duration::from_secs(300);

/// A stop by ptrace costs ten or more times what a sample by perf_event does, so the rate is lower.
const PTRACE_FREQUENCY: u32 = 73;

pub fn run(RunArguments { options, place, live, program }: RunArguments) -> Exit {
    record(options, &place, &program, live.then(Viewer::default))
}

/// Runs a launcher for a command that is being profiled.
pub fn stand_in(link: &Path, words: &[OsString]) -> Exit {
    let announce = |announcement: Announcement| {
        if let Announcement::Notice(notice) = announcement {
            console::complain(notice)
        }
    };
    conclude(launch::stand_in::run(link, words, &announce), true, None)
}

pub fn record(
    options: RecordArguments,
    place: &PlaceArgument,
    program: &[OsString],
    viewer: Option<Viewer>,
) -> Exit {
    let RecordArguments {
        output,
        rate,
        ease_after,
        event,
        quiet,
        names,
        notes,
        mut pid,
        delay,
        duration,
        start_paused,
        messages,
        sampler,
        can_do_without_perf,
    } = options;
    let output = output
        .filter(|own| !own.0.as_os_str().is_empty() && place.yields_to(own.1))
        .map(|own| own.0);
    let events = match hpcrun_sampler::split_event_list(&event.join(",")) {
        Ok(events) => events,
        Err(cause) => return conclude(Err(anyhow::anyhow!(cause).into()), quiet, None),
    };
    let settings = RecordOptions {
        output,
        output_under: place.folder(),
        measure: Measure {
            frequency: rate.hertz(),
            ease_after_nanos: ease_after
                .or(rate.frequency.is_none().then_some(EASE_AFTER))
                .map(nanos),
            events,
            delay_nanos: nanos(delay),
            duration_nanos: duration.map(nanos),
            starts_paused: start_paused,
            messages,
            sampler,
            ptrace_frequency: rate.frequency.is_none().then_some(PTRACE_FREQUENCY),
        },
        names: names.into(),
        notes: notes.into(),
        can_do_without_perf,
    };
    let mut seen = rustc_hash::FxHashSet::default();
    pid.retain(|pid| seen.insert(*pid));
    let viewer = RefCell::new(viewer);
    let live_view = RefCell::new(None);
    let announce = |announcement: Announcement| match announcement {
        Announcement::Starting(directory) => {
            *live_view.borrow_mut() =
                viewer.take().and_then(|viewer| viewer.start(directory, !pid.is_empty()))
        }
        Announcement::Caveat(caveat) => {
            viewer.borrow_mut().iter_mut().for_each(|viewer| viewer.notices.push(caveat.into()))
        }
        Announcement::Joined(directory) if viewer.borrow().is_some() => {
            let directory = directory.quoted();
            console::complain(&format!(
                "a rank has no terminal to draw on. Watch with `hpcrun-rs top {directory}`."
            ))
        }
        _ if quiet => {}
        Announcement::Joined(directory) => {
            console::complain(&format!("recording to {}", directory.quoted()))
        }
        Announcement::Notice(notice) => console::complain(notice),
    };
    let result = if pid.is_empty() {
        launch::record(program, &settings, &announce)
            .map_err(|error| with_suggestion(error, &program[0]))
    } else {
        launch::attach(
            &pid,
            duration.map(|duration| duration.saturating_add(delay)),
            &settings,
            &announce,
        )
    };
    let last_frame = live_view.take().and_then(|(view, last_frame)| {
        view.finish();
        last_frame
    });
    conclude(result, quiet, last_frame.as_ref())
}

/// A program that is not found may be one of our commands, mistyped, or a value that lacks its `=`.
fn with_suggestion(mut error: LaunchError, name: &OsString) -> LaunchError {
    let commands = <Cli as clap::CommandFactory>::command();
    let typed = name.to_string_lossy().to_lowercase();
    let near = match &*typed {
        "all" | "sampled" => Some(format!("--messages={typed}")),
        _ => values::nearest(&typed, commands.get_subcommands().map(clap::Command::get_name))
            .map(Into::into),
    };
    if let Some(near) =
        near.filter(|_| error.status == LaunchError::NOT_FOUND && !Path::new(name).exists())
    {
        error.cause = anyhow::anyhow!("{:#} Did you mean `hpcrun-rs {near}`?", error.cause);
    }
    error
}

/// Prints the notices, and summarises if that falls to this process. The merge runs in a child, so
/// that no failure of it changes the exit status.
pub fn conclude(
    result: Result<Finished, LaunchError>,
    quiet: bool,
    last_frame: Option<&LastFrame>,
) -> Exit {
    let Finished { exit, next_step, notices, hold } = match result {
        Ok(finished) => finished,
        Err(LaunchError { status, cause }) => {
            console::complain(&format!("{cause:#}"));
            return Exit::Code(status);
        }
    };
    // A front end's summary lists the notices among its warnings, so they are printed only without
    // one.
    if quiet || !matches!(next_step, NextStep::Summarise(..)) {
        notices.iter().for_each(|notice| console::complain(notice));
    }
    let report = |result: anyhow::Result<()>| {
        result.unwrap_or_else(|error| console::complain(&format!("{error:#}")))
    };
    let summarise = |directory: &Directory, work: &dyn Fn() -> anyhow::Result<()>| {
        let ending = launch::in_own_process(|| report(work()));
        if ending != Exit::SUCCESS {
            let is_killed = ending == Exit::Signal(libc::SIGKILL as u8);
            console::complain(&format!(
                "the merge was cut short ({ending}){}. The samples are safe: `hpcrun-rs merge {}` \
                 repeats it.",
                if is_killed { ", perhaps for lack of memory" } else { "" },
                directory.quoted()
            ));
        }
    };
    match &next_step {
        NextStep::None => {}
        NextStep::Summarise(directory, end) => {
            summarise(directory, &|| finish::summarise_run(directory, end, quiet, last_frame))
        }
        NextStep::SummariseIfLast(directory) => {
            summarise(directory, &|| finish::summarise_if_last(directory, quiet))
        }
        NextStep::List(directories) => {
            for directory in directories {
                if let Some(end) =
                    Manifest::read(directory).ok().flatten().and_then(|manifest| manifest.end)
                {
                    summarise(directory, &|| finish::summarise_run(directory, &end, true, None));
                }
            }
            if !quiet {
                launch::in_own_process(|| report(experiments::list_launches(directories)));
            }
        }
    }
    drop(hold);
    exit
}
