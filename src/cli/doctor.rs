//! `doctor`: one line for each thing that a run needs.

use std::io::{self, Write};
use std::path::Path;

use anyhow::ensure;

use super::arguments::DoctorArguments;
use super::console;
use crate::launch::{Check, Verdict, run_checks};
use crate::link::host_name;
use crate::model::inert;

/// `settings` are the keys, each with its value and origin unless it has its default.
pub fn doctor(
    arguments: DoctorArguments,
    settings: &[(String, Option<(String, String)>)],
) -> anyhow::Result<()> {
    let output =
        arguments.output.filter(|own| !own.is_empty()).map(Into::into).or(arguments.place.folder());
    let output = Path::new(".").join(output.unwrap_or(".".into()));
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
    writeln!(text, "{}", screen.bold("Settings"))?;
    for (key, (value, origin)) in
        settings.iter().filter_map(|(key, set)| Some((key, set.as_ref()?)))
    {
        writeln!(text, "  {key:<20} {}  (from {})", inert(value), inert(origin))?;
    }
    let unset: Vec<_> = settings.iter().filter(|own| own.1.is_none()).map(|own| &*own.0).collect();
    screen.paragraph(&mut text, &format!("  {:<20} ", "by default"), &unset.join(", "))?;
    io::stdout().write_all(&text)?;
    ensure!(
        checks.iter().all(|check| check.verdict != Verdict::Broken),
        "a run cannot be profiled on {host}"
    );
    Ok(())
}
