//! `run`: record, then summarise, and end as the program ended.

use super::arguments::RunArguments;
use super::{console, finish};
use crate::launch::{self, Duty, Finished, LaunchError, Settings};
use crate::model::Exit;

pub fn run(arguments: RunArguments) -> Exit {
    let RunArguments { output, rate, quiet, names, mut pid, duration, program } = arguments;
    let output = output.filter(|output| !output.is_empty()).map(Into::into);
    let settings = Settings { output, frequency: rate.frequency, names: names.into() };
    let mut seen = rustc_hash::FxHashSet::default();
    pid.retain(|pid| seen.insert(*pid));
    let result = if pid.is_empty() {
        launch::record(&program, &settings, &|news| {
            if !quiet {
                console::complain(news)
            }
        })
    } else {
        launch::attach(&pid, duration, &settings)
    };
    conclude(result, quiet)
}

pub fn conclude(result: Result<Finished, LaunchError>, quiet: bool) -> Exit {
    let Finished { exit, duty, notices, hold } = match result {
        Ok(finished) => finished,
        Err(LaunchError { status, cause }) => {
            console::complain(&format!("{cause:#}"));
            return Exit::Code(status);
        }
    };
    // A front end's summary has them among its warnings.
    if quiet || !matches!(duty, Duty::Summarise(_)) {
        notices.iter().for_each(|notice| console::complain(notice));
    }
    let report = |result: anyhow::Result<()>| {
        result.unwrap_or_else(|error| console::complain(&format!("{error:#}")))
    };
    match &duty {
        Duty::None => {}
        Duty::Summarise(directory) => {
            launch::in_own_process(|| report(finish::summarise_run(directory, &notices, quiet)))
        }
        Duty::SummariseIfLast(directory) => {
            launch::in_own_process(|| report(finish::summarise_if_last(directory, quiet)))
        }
    }
    drop(hold);
    exit
}
