//! The diagnosis: findings, efficiencies, causes and the use of the cores.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Map, Value, json};

use super::data::{write_csv, write_json};
use super::table::{Column, write_table};
use super::units::counted;
use super::{Format, Screen, Sink};
use crate::analysis::{Cause, Diagnosis, Efficiency, Finding, Selected, Verdict};
use crate::model::{Code, Remark, ranges};

const HISTOGRAM_ROWS: usize = 9;
const BAR_WIDTH: f64 = 40.0;
/// Causes below this share of the largest are noise beside it.
const LEAST_CAUSE: f64 = 0.01;

fn remarks(verdict: &Verdict) -> Vec<Remark> {
    verdict.findings.iter().map(Finding::remark).collect()
}

pub fn finding_records(findings: &[Remark]) -> Vec<Value> {
    findings
        .iter()
        .map(|one| json!({"kind": one.kind, "seconds": one.seconds, "text": one.text}))
        .collect()
}

pub fn write_findings(
    out: &mut dyn io::Write,
    screen: Screen,
    findings: &[Remark],
) -> io::Result<()> {
    let mut numbered = (1..).zip(findings);
    numbered.try_for_each(|(number, finding)| {
        screen.paragraph(out, &format!("{:9}", format!("Slow {number}")), &finding.text)
    })
}

fn cause_records(code: &Code, causes: &[Cause]) -> Vec<Value> {
    let records = causes.iter().map(|Cause { site, seconds, ranks }| {
        json!({
            "function": code.function(site.function).name,
            "file": site.line.map(|line| &code.file(line.file).path),
            "line": site.line.map(|line| line.number),
            "callee": site.callee.map(|callee| &code.function(callee).name),
            "seconds": seconds,
            "ranks": ranks,
        })
    });
    records.collect()
}

fn efficiency_record(efficiency: Option<Efficiency>) -> Value {
    json!({
        "parallel": efficiency.map(|e| e.parallel),
        "load_balance": efficiency.map(|e| e.load_balance),
        "communication": efficiency.map(|e| e.communication),
    })
}

/// `limit` is the most causes in a table.
pub fn diagnosis(
    sink: &mut Sink,
    selected: &Selected,
    diagnosis: &Diagnosis,
    limit: usize,
) -> io::Result<()> {
    let (code, verdict) = (selected.code, diagnosis.verdict.as_ref());
    let list = |records: &dyn Fn(&Verdict) -> Vec<Value>| verdict.map(records).unwrap_or_default();
    match sink.format {
        Format::Csv => {
            let columns = ["function", "file", "line", "callee", "seconds", "ranks"];
            let mut rows = list(&|verdict| cause_records(code, &verdict.causes));
            for (row, cause) in
                rows.iter_mut().zip(verdict.into_iter().flat_map(|verdict| &verdict.causes))
            {
                row["ranks"] = ranges(cause.ranks.iter().map(|rank| rank.0)).into();
            }
            write_csv(sink.out, &columns, &rows)
        }
        Format::Json => {
            let mut efficiency = efficiency_record(verdict.map(|verdict| verdict.efficiency));
            for (key, part) in ["mpi", "openmp"]
                .into_iter()
                .zip(verdict.and_then(|v| v.parts).into_iter().flatten())
            {
                efficiency[key] = efficiency_record(Some(part));
            }
            let waiting = verdict
                .into_iter()
                .flat_map(|v| &v.waiting)
                .map(|&(kind, seconds)| (kind.into(), seconds.into()));
            let fields = json!({
                "judged": verdict.is_some(),
                "elapsed_seconds": verdict.map(|verdict| verdict.elapsed),
                "workers": verdict.map(|verdict| verdict.workers),
                "efficiency": efficiency,
                "findings": list(&|verdict| finding_records(&remarks(verdict))),
                "causes": list(&|verdict| cause_records(code, &verdict.causes)),
                "serial": list(&|verdict| cause_records(code, &verdict.serial)),
                "waiting_seconds": waiting.collect::<Map<_, _>>(),
                "seconds_by_busy_cores": verdict.map_or(&[][..], |verdict| &verdict.busy_cores),
                "warnings": diagnosis.notes,
            });
            write_json(sink.out, fields)
        }
        Format::Table => {
            verdict.map(|verdict| overview(sink, verdict)).transpose()?;
            diagnosis
                .notes
                .iter()
                .try_for_each(|note| sink.screen.paragraph(sink.out, "Note     ", note))?;
            let Some(verdict) = verdict else { return Ok(()) };
            efficiencies(sink, verdict)?;
            causes(sink, code, "Waiting, by the line that caused it", &verdict.causes, limit)?;
            causes(sink, code, "Of that, serial stretches", &verdict.serial, limit)?;
            histogram(sink, verdict)
        }
    }
}

fn overview(sink: &mut Sink, verdict: &Verdict) -> io::Result<()> {
    let all = verdict.elapsed * verdict.workers as f64;
    let job = format!(
        "{} in {} for {:.2} s. Times below are wall time summed over workers: {all:.2} s in all.",
        counted(verdict.workers, "worker"),
        counted(verdict.ranks, "rank"),
        verdict.elapsed
    );
    sink.screen.paragraph(sink.out, "Job      ", &job)?;
    let notable = verdict.waiting.iter().filter(|(_, seconds)| *seconds > all / 1000.0);
    let words = notable.map(|(kind, seconds)| {
        let kind =
            kind.replace("start_up", "MPI start-up").replace("openmp", "OpenMP").replace('_', " ");
        format!("{kind} {seconds:.2} s")
    });
    let waiting = Some(words.collect::<Vec<_>>().join(", ")).filter(|words| !words.is_empty());
    sink.screen.paragraph(
        sink.out,
        "Waiting  ",
        waiting.as_deref().unwrap_or("no worker waits for another"),
    )?;
    if verdict.findings.is_empty() {
        sink.screen.paragraph(
            sink.out,
            "Findings ",
            "none: no kind of waiting, and no badly compiled code, takes a notable share.",
        )?;
    }
    write_findings(sink.out, sink.screen, &remarks(verdict))
}

fn efficiencies(sink: &mut Sink, verdict: &Verdict) -> io::Result<()> {
    let parts =
        ["  MPI part", "  OpenMP part"].into_iter().zip(verdict.parts.into_iter().flatten());
    let rows = [("Whole job", verdict.efficiency)].into_iter().chain(parts).map(|(name, one)| {
        let shares = [one.parallel, one.load_balance, one.communication]
            .map(|share| format!("{:.0}%", 100.0 * share));
        [name.to_owned()].into_iter().chain(shares).collect()
    });
    let columns = [
        Column::Name("Efficiency"),
        Column::Number("Parallel"),
        Column::Number("Load balance"),
        Column::Number("Communication"),
    ];
    writeln!(sink.out)?;
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())
}

fn causes(
    sink: &mut Sink,
    code: &Code,
    title: &str,
    causes: &[Cause],
    limit: usize,
) -> io::Result<()> {
    let Some(largest) = causes.first() else { return Ok(()) };
    let shown =
        causes.iter().take(limit).filter(|cause| cause.seconds >= LEAST_CAUSE * largest.seconds);
    let rows = shown.map(|Cause { site, seconds, ranks }| {
        let name = |id| short_name(&code.function(id).name);
        let callee = site.callee.map(|callee| format!(" > {}", name(callee))).unwrap_or_default();
        let (line, function) = match site.line {
            Some(line) => (code.line_name(line) + &callee, name(site.function)),
            None => (name(site.function), String::new()),
        };
        vec![format!("{seconds:.2}"), line, function, ranges(ranks.iter().map(|rank| rank.0))]
    });
    let columns = [
        Column::Number("Wait s"),
        Column::Name("Line"),
        Column::Detail("Function"),
        Column::Detail("Ranks"),
    ];
    writeln!(sink.out, "\n{title}")?;
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())
}

fn histogram(sink: &mut Sink, verdict: &Verdict) -> io::Result<()> {
    let step = verdict.workers.div_ceil(HISTOGRAM_ROWS - 1).max(1);
    let bins = [&verdict.busy_cores[..1]].into_iter().chain(verdict.busy_cores[1..].chunks(step));
    let rows = bins.scan(0, |next, bin| {
        let (first, seconds) =
            (std::mem::replace(next, *next + bin.len() as u32), bin.iter().sum::<f64>());
        let bar =
            "#".repeat(
                (BAR_WIDTH * seconds / verdict.busy_cores.iter().sum::<f64>()).round() as usize
            );
        Some(vec![ranges(first..*next), format!("{seconds:.2}"), bar])
    });
    writeln!(sink.out, "\nCores doing useful work at once")?;
    let columns = [Column::Number("Cores"), Column::Number("Elapsed s"), Column::Detail("")];
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())
}
