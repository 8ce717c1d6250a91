//! The exit statuses of the commands that launch no program.

use std::io;

use super::console;
use crate::model::Exit;

const FAILURE: u8 = 1;
pub const USAGE_ERROR: u8 = 2;

/// Prints the error, if there is one. A closed pipe, as after `| head`, counts as success.
pub fn exit_of(result: anyhow::Result<()>) -> Exit {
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
