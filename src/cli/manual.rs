//! Completions and manual pages, from the same definitions as `--help`.

use std::ffi::OsString;

use anyhow::Context;
use clap::Command;

use super::arguments::CompletionsArguments;
use super::read;
use crate::view::Format;

/// The first argument that makes `hpcrun-rs` write its manual, for `scripts/package`.
pub const ROLE: &str = "__manual";

pub fn completions(mut command: Command, arguments: CompletionsArguments) -> anyhow::Result<()> {
    // The script goes through a buffer, since `clap_complete` panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "hpcrun-rs", &mut script);
    // For bash, `clap_complete` spells a name with a hyphen in two ways, and the script then finds
    // no subcommand.
    let script = String::from_utf8_lossy(&script).replace("hpcrun__subcmd__rs", "hpcrun__rs");
    read::to_stdout(Format::Table, |output| output.out.write_all(script.as_bytes()))
}

pub fn write_pages(command: Command, directory: Option<&OsString>) -> anyhow::Result<()> {
    let directory = directory.context("name a directory for the pages")?;
    clap_mangen::generate_to(command, directory)
        .with_context(|| format!("cannot write in {}", directory.display()))
}
