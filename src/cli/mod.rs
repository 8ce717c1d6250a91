//! The command line. This is the only module that prints errors or exits.
//!
//! A first word that is no command starts a recording, as if `run` stood before it. Three hidden
//! first words make the same executable a wrapper, a collector or the writer of its manual.

mod arguments;
mod compare;
mod console;
mod doctor;
mod events;
mod exit;
mod experiments;
mod files;
mod finish;
mod manual;
mod read;
mod record;
mod settings;
mod staging;
mod top;
mod values;
mod watch;

use std::ffi::OsString;

use arguments::{Cli, Command, RunArguments};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches};
use exit::{USAGE_ERROR, exit_of};

use self::settings::Settings;
use crate::collect;
use crate::launch::{self, LaunchError};
use crate::link::{self, RunSettings};
use crate::model::Exit;

/// Does what the command line says, and exits.
pub fn main() -> ! {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if let Some(link) = launch::stand_in::own_link() {
        launch::exit_like(record::stand_in(&link, &words));
    }
    let first = words.get(1).map(|word| word.to_string_lossy().into_owned()).unwrap_or_default();
    let is_command = first == "help" || Cli::command().find_subcommand(&first).is_some();
    launch::exit_like(match first.as_str() {
        launch::RANK_ROLE => record::conclude(launch::run_launched_rank(&words[2..]), true, None),
        link::COLLECTOR_ROLE => exit_of(run_collector(words.get(2))),
        manual::ROLE => exit_of(manual::write_pages(help(), words.get(2))),
        "-h" | "--help" => exit_of(help().print_help().map_err(Into::into)),
        _ if words.len() <= 1 => {
            console::say(&help().render_help().to_string());
            Exit::Code(USAGE_ERROR)
        }
        _ if is_command || first == "-V" || first == "--version" => run(&words),
        _ => {
            words.insert(1, "run".into());
            run(&words)
        }
    })
}

/// `run` is the default command, so its options show beside the other commands.
fn help() -> clap::Command {
    let about = Cli::command().get_about().cloned().unwrap_or_default();
    RunArguments::augment_args(Cli::command()).about(about)
}

fn command_of(matches: &ArgMatches) -> Result<Command, clap::Error> {
    let mut command = Cli::from_arg_matches(matches)?.command;
    let options = match &mut command {
        Command::Run(arguments) => &mut arguments.options,
        Command::Top(arguments) => &mut arguments.options,
        _ => return Ok(command),
    };
    let source = |id| matches.subcommand().and_then(|own| own.1.value_source(id));
    options.can_do_without_perf = ["event", "messages", "start_paused"]
        .into_iter()
        .all(|id| source(id) <= Some(ValueSource::DefaultValue));
    Ok(command)
}

fn run(words: &[OsString]) -> Exit {
    let launches = words[1] == "run" || words[1] == "top" && words.iter().any(|word| word == "--");
    // When a program is to be launched, status 2 could be mistaken for the program's own.
    let usage = if launches { LaunchError::PROFILER_FAILED } else { USAGE_ERROR };
    let needs_settings =
        !["help", "completions", "-V", "--version"].iter().any(|own| words[1] == *own);
    let settings = match needs_settings.then(|| Settings::load(&Cli::command())).transpose() {
        Ok(settings) => settings.unwrap_or_default(),
        Err(error) => {
            console::complain(&format!("{error:#}"));
            return Exit::Code(usage);
        }
    };
    if !settings.warnings.is_empty()
        && launch::Identity::of_this_process(None).is_none_or(|own| own.key.rank.0 == 0)
    {
        settings.warnings.iter().for_each(|warning| console::complain(warning));
    }
    let matches = settings.apply(Cli::command()).try_get_matches_from(words);
    let command = match matches.and_then(|matches| command_of(&matches)) {
        Ok(command) => command,
        Err(error) => {
            error.print().ok();
            if words[1] == "top"
                && !launches
                && error.kind() == clap::error::ErrorKind::UnknownArgument
            {
                console::complain(
                    "to launch a job, put `--` before it: `hpcrun-rs top -- mpiexec ./app`.",
                );
            }
            return Exit::Code(if error.use_stderr() { usage } else { 0 });
        }
    };
    exit_of(match command {
        Command::Run(arguments) => return record::run(arguments),
        Command::Top(arguments) => return watch::top(*arguments),
        Command::Summary(arguments) => read::summary(arguments),
        Command::Report(arguments) => read::report(arguments),
        Command::Tree(arguments) => read::tree(arguments),
        Command::Annotate(arguments) => read::annotate(arguments),
        Command::Balance(arguments) => read::balance(arguments),
        Command::Diagnose(arguments) => read::diagnose(arguments),
        Command::Io(arguments) => read::io(arguments),
        Command::Messages(arguments) => read::messages(arguments),
        Command::Diff(arguments) => {
            return compare::diff(arguments).unwrap_or_else(|error| exit_of(Err(error)));
        }
        Command::Scaling(arguments) => compare::scaling(arguments),
        Command::List(arguments) => experiments::list(arguments),
        Command::Tag(arguments) => experiments::tag(arguments),
        Command::Flame(arguments) => files::flame(arguments),
        Command::Export(arguments) => files::export(arguments),
        Command::Html(arguments) => files::html(arguments),
        Command::Merge(arguments) => finish::merge(arguments),
        Command::Events(arguments) => events::events(arguments),
        Command::Completions(arguments) => manual::completions(help(), arguments),
        Command::Doctor(arguments) => {
            doctor::doctor(arguments, &settings.describe(&Cli::command()))
        }
    })
}

fn run_collector(argument: Option<&OsString>) -> anyhow::Result<()> {
    let settings: RunSettings =
        link::decode_argument(argument.map_or("".as_ref(), OsString::as_os_str))?;
    collect::serve(collect::detach(&settings.measure)?, &settings);
    Ok(())
}
