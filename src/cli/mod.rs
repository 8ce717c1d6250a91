//! The command line. The only place that prints errors or exits.

mod arguments;
mod compare;
mod console;
mod doctor;
mod events;
mod experiments;
mod files;
mod finish;
mod manual;
mod read;
mod record;
mod staging;
mod top;
mod values;

use std::ffi::OsString;
use std::io;

use arguments::{Cli, Command, RunArguments};
use clap::{Args, CommandFactory, Parser};

use crate::collect;
use crate::launch::{self, LaunchError};
use crate::link::{self, Ticket};
use crate::model::Exit;

const FAILURE: u8 = 1;
const USAGE_ERROR: u8 = 2;

/// Does what the command line says, and exits.
pub fn main() -> ! {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let first = words.get(1).map(|word| word.to_string_lossy().into_owned()).unwrap_or_default();
    let is_command = first == "help" || Cli::command().find_subcommand(&first).is_some();
    launch::exit_like(match first.as_str() {
        launch::RANK_ROLE => record::conclude(launch::run_launched_rank(&words[2..]), true),
        link::COLLECTOR_ROLE => conclude(run_collector(words.get(2))),
        manual::ROLE => conclude(manual::write_pages(help(), words.get(2))),
        "-h" | "--help" => conclude(help().print_help().map_err(Into::into)),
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

fn run(words: &[OsString]) -> Exit {
    let command = match Cli::try_parse_from(words) {
        Ok(cli) => cli.command,
        Err(error) => {
            error.print().ok();
            let launches =
                words[1] == "run" || words[1] == "top" && words.iter().any(|word| word == "--");
            if words[1] == "top"
                && !launches
                && error.kind() == clap::error::ErrorKind::UnknownArgument
            {
                console::complain(
                    "to launch a job, put `--` before it: `hpcrun-rs top -- mpiexec ./app`.",
                );
            }
            // Status 2 could be the program's own.
            let usage = if launches { LaunchError::OURS } else { USAGE_ERROR };
            return Exit::Code(if error.use_stderr() { usage } else { 0 });
        }
    };
    conclude(match command {
        Command::Run(arguments) => return record::run(arguments),
        Command::Top(arguments) => return top::top(*arguments),
        Command::Summary(arguments) => read::summary(arguments),
        Command::Report(arguments) => read::report(arguments),
        Command::Tree(arguments) => read::tree(arguments),
        Command::Annotate(arguments) => read::annotate(arguments),
        Command::Balance(arguments) => read::balance(arguments),
        Command::Diagnose(arguments) => read::diagnose(arguments),
        Command::Diff(arguments) => compare::diff(arguments),
        Command::Scaling(arguments) => compare::scaling(arguments),
        Command::List(arguments) => experiments::list(arguments),
        Command::Tag(arguments) => experiments::tag(arguments),
        Command::Flame(arguments) => files::flame(arguments),
        Command::Export(arguments) => files::export(arguments),
        Command::Html(arguments) => files::html(arguments),
        Command::Merge(arguments) => finish::merge(arguments),
        Command::Events(arguments) => events::events(arguments),
        Command::Completions(arguments) => manual::completions(help(), arguments),
        Command::Doctor(arguments) => doctor::doctor(arguments),
    })
}

fn run_collector(ticket: Option<&OsString>) -> anyhow::Result<()> {
    let ticket: Ticket = link::from_word(ticket.map_or("".as_ref(), OsString::as_os_str))?;
    collect::serve(collect::detach()?, &ticket);
    Ok(())
}

fn conclude(result: anyhow::Result<()>) -> Exit {
    let is_closed_pipe = |error: &anyhow::Error| {
        error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            console::complain(&format!("{error:#}"));
            Exit::Code(FAILURE)
        }
        _ => Exit::SUCCESS,
    }
}
