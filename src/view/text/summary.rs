//! The summary that ends a run.

use std::io;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::diagnosis::{finding_records, write_findings};
use super::list::experiment;
use super::{report, resources};
use crate::analysis::{By, Metric, Part, Ratio, Row, Scope, Selected, Series, Summary};
use crate::model::{
    Easing, Exit, FORBIDDEN_PROGRAM, Host, Origin, Rank, Run, StackCounts, StoredFinding,
};
use crate::store::shell_words;
use crate::view::estimates::{caveat, description};
use crate::view::output::{Format, Output, path_text};
use crate::view::table::{Table, extend, plain, write_json};
use crate::view::units::{Unit, counted, percent, ratio_text, seconds, seconds_of};

/// CPU time that is worth a line even if it gave no sample.
const NOTABLE_NANOS: u64 = 50_000_000;

/// A part's key in JSON, and its name in text.
fn part_names(part: Part) -> (&'static str, &'static str) {
    match part {
        Part::Code(Origin::Program) => ("program", "program"),
        Part::Code(Origin::Library) => ("libraries", "libraries"),
        Part::Code(Origin::Mpi) => ("mpi", "MPI"),
        Part::Code(Origin::OpenMp) => ("openmp", "OpenMP runtime"),
        Part::Code(Origin::Gpu) => ("gpu", "GPU runtime"),
        Part::Code(Origin::Interpreter) => ("interpreter", "interpreter"),
        Part::Code(Origin::Libc) => ("libc", "libc"),
        Part::Code(Origin::Kernel) => ("kernel", "kernel"),
        Part::Code(Origin::Marker) => ("unknown", "unknown"),
        Part::Unsampled => ("unsampled", "unsampled"),
    }
}

pub fn summary(
    output: &mut Output,
    selected: &Selected,
    summary: &Summary,
    findings: &[StoredFinding],
    top_lines: &[Row],
    flame_graph: Option<&Path>,
) -> io::Result<()> {
    match output.format {
        Format::Table => write_text(output, selected, summary, findings, top_lines, flame_graph),
        Format::Json => {
            let mut fields = fields(selected, summary);
            fields["top_lines"] = report::records(selected, By::Line, top_lines);
            fields["findings"] = finding_records(findings).into();
            write_json(output.out, fields)
        }
        Format::Csv => {
            let fields = fields(selected, summary);
            let mut rows = Vec::new();
            for (key, value) in fields.as_object().into_iter().flatten() {
                match value {
                    Value::Object(parts) => rows
                        .extend(parts.iter().map(|(part, value)| (format!("{key}.{part}"), value))),
                    Value::Array(items) => {
                        rows.extend(items.iter().map(|item| (key.clone(), item)))
                    }
                    _ => rows.push((key.clone(), value)),
                }
            }
            let mut table = Table::<(String, &Value)>::new();
            table.data("key", |row| plain(&*row.0));
            table.data("value", |row| plain(row.1.clone()));
            table.write_csv(output.out, &rows)
        }
    }
}

fn fields(selected: &Selected, summary: &Summary) -> Value {
    let run = &selected.profile.run;
    let in_seconds = |(name, nanos): (&str, u64)| (name.to_owned(), seconds(nanos).into());
    let parts = summary.parts.iter().map(|&(part, nanos)| (part_names(part).0, nanos));
    let categories = summary.categories.iter().map(|&(category, nanos)| (category.name(), nanos));
    let phases =
        summary.phases.iter().map(|&(phase, nanos)| (phase.to_string(), seconds(nanos).into()));
    let hosts = || summary.hosts.iter();
    let each_counter = |pick: fn(Value) -> Value| -> Map<_, _> {
        counters(selected)
            .map(|(name, series)| (name.into(), pick(description(selected, series))))
            .collect()
    };
    let derived = ratios(selected).map(|(ratio, value)| (ratio.key, value.into()));
    let numbers = |ranks: &[Rank]| ranks.iter().map(|rank| rank.0).collect::<Vec<_>>();
    let StackCounts { exact, recovered, uncertain, broken } = summary.stacks;
    let mut fields = json!({
        "command": run.command,
        "finished": run.finished,
        "exit_status": run.exit.map(Exit::status),
        "started_unix_seconds": seconds(run.started_unix_nanos),
        "wall_seconds": seconds(run.wall_nanos),
        "cpu_seconds": seconds(summary.cpu_nanos),
        "cpu_seconds_in": parts.map(in_seconds).collect::<Map<_, _>>(),
        "worker_seconds_in": categories.map(in_seconds).collect::<Map<_, _>>(),
        "worker_seconds_by_phase": phases.collect::<Map<_, _>>(),
        "paused_cpu_seconds": seconds(run.paused_nanos),
        "hosts": hosts().map(|host| &host.name).collect::<Vec<_>>(),
        "clock_error_seconds": summary.clock_error.map(seconds),
        "ranks": summary.ranks,
        "missing_ranks": numbers(&run.missing_ranks),
        "unfinished_ranks": numbers(&run.unfinished_ranks),
        "threads": selected.threads.len(),
        "sampler": if traced_hosts(summary).is_empty() { "perf" } else { "ptrace" },
        "frequency": run.frequency,
        "eased_after_seconds": run.easing.map(|easing| seconds(easing.after_nanos)),
        "eased_frequency": run.easing.map(|easing| 1e9 / easing.period_nanos as f64),
        "samples": summary.stacks.samples(),
        "lost_samples": summary.lost_samples,
        "throttled_samples": summary.throttled_samples,
        "stacks": {"exact": exact, "recovered": recovered, "uncertain": uncertain, "broken": broken},
        "broken_seconds": summary.breaks.iter().copied().map(in_seconds).collect::<Map<_, _>>(),
        "collector": {
            "cpu_seconds": seconds(hosts().map(|host| host.collector_cpu_nanos).sum()),
            "peak_bytes": hosts().map(|host| host.collector_peak_bytes).max(),
        },
        "counters": each_counter(|details| details["total"].clone()),
        "counter_details": each_counter(|details| details),
        "derived": derived.collect::<Map<_, _>>(),
        "warnings": summary.warnings,
    });
    extend(&mut fields, resources::fields(selected));
    extend(&mut fields, experiment(selected.profile));
    fields
}

/// The lines above the table, each with its label.
pub fn facts(selected: &Selected, summary: &Summary) -> Vec<(&'static str, String)> {
    let run = &selected.profile.run;
    let has_samples = summary.stacks.samples() > 0;
    let mut facts =
        vec![("Command", shell_words(&run.command)), ("Run", run_line(selected, summary))];
    facts.extend(resources::failure_line(selected).map(|line| ("Failure", line)));
    facts.extend((!run.notes.tags.is_empty()).then(|| ("Tags", run.notes.tag_list())));
    facts.extend(run.notes.comment.clone().map(|comment| ("Comment", comment)));
    if has_samples || summary.cpu_nanos > NOTABLE_NANOS {
        let parts = summary.parts.iter().map(|&(part, nanos)| (part_names(part).1.into(), nanos));
        facts.push(("CPU time", shares_line("", parts.collect())));
    }
    if summary.categories.iter().map(|part| part.1).sum::<u64>() > NOTABLE_NANOS {
        let parts =
            summary.categories.iter().map(|&(category, nanos)| (category.name().into(), nanos));
        facts.push(("Wall", shares_line(" over all workers", parts.collect())));
    }
    if summary.phases.iter().any(|phase| phase.0 != 1) {
        let parts = summary.phases.iter().map(|&(phase, nanos)| (format!("phase {phase}"), nanos));
        facts.push(("Phases", shares_line(" of wall time", parts.collect())));
    }
    if run.paused_nanos > 0 {
        let paused = seconds_of(run.paused_nanos, run.paused_nanos);
        facts.push((
            "Left out",
            format!("{paused} s of CPU time, by --delay, --duration or a pause"),
        ));
    }
    facts.extend(resources::memory_line(selected).map(|line| ("Memory", line)));
    facts.extend(resources::gpu_lines(selected).into_iter().map(|line| ("GPU", line)));
    facts.extend(sampler_line(summary).map(|line| ("Sampler", line)));
    facts.push(("Counters", counters_line(selected)));
    facts.push((
        "Samples",
        if has_samples { samples_line(run, summary) } else { why_no_samples(selected) },
    ));
    facts
}

fn traced_hosts<'a>(summary: &Summary<'a>) -> Vec<&'a Host> {
    summary.hosts.iter().copied().filter(|host| !host.ptrace_reason.is_empty()).collect()
}

/// `None` if perf_event took all samples.
fn sampler_line(summary: &Summary) -> Option<String> {
    let hosts = traced_hosts(summary);
    let part = format!(" on {} of {} hosts", hosts.len(), summary.hosts.len());
    Some(format!(
        "ptrace{}, which has no counters, messages, MPI_Pcontrol or lines for memory. {}",
        if hosts.len() < summary.hosts.len() { &part } else { "" },
        hosts.first()?.ptrace_reason
    ))
}

fn write_text(
    output: &mut Output,
    selected: &Selected,
    summary: &Summary,
    findings: &[StoredFinding],
    top_lines: &[Row],
    flame_graph: Option<&Path>,
) -> io::Result<()> {
    for (label, text) in facts(selected, summary) {
        output.paragraph(&format!("{label:9}"), &text)?;
    }
    if summary.stacks.samples() > 0 {
        writeln!(output.out)?;
        report::write_text(output, &report::costs(selected, By::Line, false), By::Line, top_lines)?;
        if flame_graph.is_some() || !summary.warnings.is_empty() || !findings.is_empty() {
            writeln!(output.out)?;
        }
    }
    write_findings(output, findings)?;
    summary.warnings.iter().try_for_each(|warning| output.paragraph("Warning  ", warning))?;
    // The path is never wrapped, so that it can be copied.
    flame_graph.map_or(Ok(()), |path| {
        writeln!(output.out, "{}{}", output.screen.bold("Flame graph: "), path_text(path))
    })
}

fn shares_line(scope: &str, parts: Vec<(String, u64)>) -> String {
    let total = parts.iter().map(|part| part.1).sum();
    let parts = parts.iter().filter(|(_, nanos)| *nanos > total / 2000);
    let parts = parts.map(|(name, nanos)| format!("{name} {}", percent(*nanos, total)));
    format!("{} s{scope}: {}", seconds_of(total, total), parts.collect::<Vec<_>>().join(", "))
}

fn counters<'a>(selected: &'a Selected) -> impl Iterator<Item = (&'a str, &'a Series)> {
    let series = selected.series.iter().filter(|series| series.metric.is_counter());
    series.map(|series| (series.metric.name(selected.profile), series))
}

fn ratios(selected: &Selected) -> impl Iterator<Item = (Ratio, f64)> {
    let totals = selected.totals();
    let ratios = selected.ratios(Scope::Threads).into_iter();
    ratios.filter_map(move |ratio| {
        ratio.of(&totals, |amount| amount.total).map(|value| (ratio, value))
    })
}

pub fn counters_line(selected: &Selected) -> String {
    let ratios = ratios(selected).map(|(ratio, value)| {
        // A rate is per second of CPU time, and so is not that of the whole job.
        let is_rate = selected.series[ratio.parts[1].0].metric == Metric::Cpu;
        let scope = if is_rate { " for each busy core" } else { "" };
        format!("{} {}{scope}", ratio.heading, ratio_text(value, ratio.is_share))
    });
    let counts = counters(selected).map(|(name, series)| {
        let total = (series.coverage.counted_threads > 0).then_some(series.total);
        let total = Unit::of(selected, series).text(total);
        match caveat(selected, series) {
            Some(caveat) => format!("{name} ~{total} ({caveat})"),
            None => format!("{name} {total}"),
        }
    });
    let line = ratios.chain(counts).collect::<Vec<_>>().join(", ");
    if line.is_empty() {
        "none; `hpcrun-rs events` lists what this host can count".into()
    } else {
        line
    }
}

fn why_no_samples(selected: &Selected) -> String {
    let run = &selected.profile.run;
    if run.paused_nanos > 0 {
        return "No samples in the part that was measured.".into();
    }
    if selected.profile.warnings.iter().any(|warning| warning.ends_with(FORBIDDEN_PROGRAM)) {
        return "No samples: see the warning.".into();
    }
    if !run.finished {
        return "No samples had been recorded by then.".into();
    }
    format!(
        "No samples: the run was too short. A thread has to compute for {:.1} ms to give one, so \
         run for longer or raise -F.",
        1e3 / f64::from(run.frequency)
    )
}

/// One line that tells a run from the others of its command.
pub fn run_in_brief(run: &Run) -> String {
    let exit = run.exit.map(|exit| format!(", {exit}")).unwrap_or_default();
    let (ranks, elapsed) =
        (counted(run.ranks.len(), "rank"), seconds_of(run.wall_nanos, run.wall_nanos));
    format!("{ranks}, {elapsed} s{exit}: {}", shell_words(&run.command))
}

fn run_line(selected: &Selected, summary: &Summary) -> String {
    let run = &selected.profile.run;
    let hosts = match (&summary.hosts[..], summary.clock_error) {
        ([host], _) => host.name.clone(),
        ([], _) => "no host".into(),
        (hosts, Some(error)) => {
            format!("{} hosts (clocks within {:.0} ms)", hosts.len(), (error as f64 / 1e6).ceil())
        }
        (hosts, None) => format!("{} hosts (clocks not synchronised)", hosts.len()),
    };
    // Without its end, a run is known only as far as its journals reach.
    let bound = if run.exit.is_none() && !run.finished { "at least " } else { "" };
    let exit = run.exit.map(|exit| format!(", {exit}")).unwrap_or_default();
    format!(
        "{}, {} on {hosts}; {bound}{} s elapsed, {} s CPU{exit}{}",
        counted(summary.ranks, "rank"),
        counted(selected.threads.len(), "thread"),
        seconds_of(run.wall_nanos, run.wall_nanos),
        seconds_of(summary.cpu_nanos, run.wall_nanos),
        if run.finished { "" } else { "; NOT FINISHED" },
    )
}

fn samples_line(run: &Run, summary: &Summary) -> String {
    let stacks = summary.stacks;
    let inexact = [
        (stacks.recovered, "recovered"),
        (stacks.uncertain, "uncertain"),
        (stacks.broken, "broken"),
    ];
    let inexact = inexact
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, kind)| format!(", {count} {kind}"));
    let throttled = Some(summary.throttled_samples).filter(|&count| count > 0);
    let eased = run.easing.map(|Easing { after_nanos, period_nanos }| {
        format!(" and after {:.0} s at {:.0} Hz", seconds(after_nanos), 1e9 / period_nanos as f64)
    });
    // Rounded down, so that 100% means all.
    let whole = (stacks.samples() - stacks.broken) * 1000 / stacks.samples();
    format!(
        "{} at {} Hz{}, {} lost{}; stacks {} whole ({} exact{})",
        stacks.samples(),
        run.frequency,
        eased.unwrap_or_default(),
        summary.lost_samples,
        throttled.map(|count| format!(", {count} throttled")).unwrap_or_default(),
        percent(whole, 1000),
        stacks.exact,
        inexact.collect::<String>(),
    )
}
