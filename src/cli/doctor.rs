//! `doctor`: one line for each thing that a run needs.

use std::io::{self, Write};
use std::path::Path;

use anyhow::ensure;

use super::arguments::DoctorArguments;
use super::console;
use crate::launch::{Check, Verdict, run_checks};
use crate::link::host_name;
use crate::model::inert;

pub fn doctor(arguments: DoctorArguments) -> anyhow::Result<()> {
    let output = Path::new(".").join(arguments.output);
    let Some(checks) = run_checks(&output, arguments.rate.hertz()) else { return Ok(()) };
    let screen = console::screen_of(io::stdout());
    let host = host_name();
    // The text goes out in one write, so that hosts do not interleave.
    let mut text = format!("{}\n", screen.bold(&format!("Host {}", inert(&host)))).into_bytes();
    for Check { subject, verdict, finding } in &checks {
        let mark = match verdict {
            Verdict::Fine => "ok",
            Verdict::Limited => "note",
            Verdict::Broken => "FAIL",
        };
        screen.paragraph(&mut text, &format!("  {mark:<5} {subject:<14} "), finding)?;
    }
    io::stdout().write_all(&text)?;
    ensure!(
        checks.iter().all(|check| check.verdict != Verdict::Broken),
        "a run cannot be profiled on {host}"
    );
    Ok(())
}
