//! The diagnosis: findings, efficiencies, causes and the use of the cores.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Map, Value, json};

use crate::analysis::{Cause, Diagnosis, Efficiency, Interval, Selected, Verdict};
use crate::model::{Code, StoredFinding};
use crate::view::findings::{in_words, note_text, with_range};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number};
use crate::view::table::{Cell, Table, optional, plain, write_json};
use crate::view::units::counted;

const HISTOGRAM_ROWS: usize = 9;
const BAR_WIDTH: f64 = 40.0;
/// Text leaves out a cause that is below this share of the largest.
const LEAST_CAUSE: f64 = 0.01;

pub fn finding_records(findings: &[StoredFinding]) -> Vec<Value> {
    let record = |StoredFinding { kind, seconds, text, gain, caveats }: &StoredFinding| {
        json!({
            "kind": kind,
            "seconds": seconds,
            "text": text,
            "gain_seconds": gain.map(|gain| gain.0),
            "low_seconds": gain.map(|gain| gain.1),
            "high_seconds": gain.map(|gain| gain.2),
            "caveats": caveats,
        })
    };
    findings.iter().map(record).collect()
}

pub fn write_findings(output: &mut Output, findings: &[StoredFinding]) -> io::Result<()> {
    (1..).zip(findings).try_for_each(|(number, finding)| {
        let label =
            if finding.is_about_time() { format!("Slow {number}") } else { "Memory".into() };
        output.paragraph(&format!("{label:9}"), &finding.text)
    })
}

fn cause_columns(code: &Code) -> Table<'_, Cause> {
    let name = move |id| code.function(id).name.as_str();
    let mut table = Table::<Cause>::new();
    table.data("function", move |cause| plain(name(cause.site.function)));
    table.data("file", |cause| plain(cause.site.line.map(|line| &*code.file(line.file).path)));
    table.data("line", |cause| plain(cause.site.line.map(|line| line.number)));
    table.data("callee", move |cause| plain(cause.site.callee.map(name)));
    table.column("seconds", Number, "Wait s", |cause| Cell::Decimal(cause.seconds, 2));
    table.text(Name, "Line", move |Cause { site, .. }| {
        let Some(line) = site.line else { return Cell::Symbol(name(site.function).into()) };
        let callee = site.callee.map(|callee| format!(" > {}", short_name(name(callee))));
        plain(code.line_name(line) + &callee.unwrap_or_default())
    });
    table.text(Detail, "Function", move |Cause { site, .. }| {
        optional(site.line.map(|_| short_name(name(site.function))))
    });
    table.column("ranks", Detail, "Ranks", |cause| {
        Cell::Numbers(cause.ranks.iter().map(|rank| rank.0).collect())
    });
    table
}

/// A row is a part of the job, and its efficiency unless the job could not be judged.
fn efficiency_columns() -> Table<'static, (&'static str, Option<Efficiency>)> {
    let percent = |share: Option<f64>| share.map_or(Cell::Plain(Value::Null), Cell::Percent);
    let mut table = Table::<(&str, Option<Efficiency>)>::new();
    table.text(Name, "Efficiency", |row| plain(row.0));
    let columns = [
        ("parallel", "Parallel", (|own| own.parallel) as fn(Efficiency) -> f64),
        ("load_balance", "Load balance", |own| own.load_balance),
        ("communication", "Communication", |own| own.communication),
        ("serialisation", "Serialisation", |own| own.serialisation),
        ("transfer", "Transfer", |own| own.transfer),
    ];
    for (key, heading, share) in columns {
        table.column(key, Number, heading, move |row| percent(row.1.map(share)));
    }
    table
}

fn efficiency_record(efficiency: Option<Efficiency>) -> Value {
    efficiency_columns().records(&[("", efficiency)])[0].take()
}

fn prediction_record(verdict: Option<&Verdict>) -> Value {
    let (balanced, ideal) =
        verdict.map(|own| (own.if_fixed.balanced, own.if_fixed.ideal_network)).unzip();
    let keys = |(name, seconds): (&str, Option<Interval>)| {
        let parts = [
            ("", seconds.map(|own| own.value)),
            ("_low", seconds.map(|own| own.low)),
            ("_high", seconds.map(|own| own.high)),
        ];
        parts.map(|(part, seconds)| (format!("{name}{part}_seconds"), seconds.into()))
    };
    Value::Object(
        [("balanced", balanced), ("ideal_network", ideal)].into_iter().flat_map(keys).collect(),
    )
}

/// Text shows at most `limit` causes in each table.
pub fn diagnosis(
    output: &mut Output,
    selected: &Selected,
    diagnosis: &Diagnosis,
    limit: usize,
) -> io::Result<()> {
    let verdict = diagnosis.verdict.as_ref();
    let table = cause_columns(selected.code);
    let causes = verdict.map_or(&[][..], |verdict| &verdict.causes);
    let serial = verdict.map_or(&[][..], |verdict| &verdict.serial);
    let findings = verdict.map(|verdict| in_words(selected, verdict)).unwrap_or_default();
    let notes: Vec<_> = diagnosis.notes.iter().map(note_text).collect();
    match output.format {
        Format::Csv => table.write_csv(output.out, causes),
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
                "if_fixed": prediction_record(verdict),
                "findings": finding_records(&findings),
                "causes": table.records(causes),
                "serial": table.records(serial),
                "waiting_seconds": waiting.collect::<Map<_, _>>(),
                "seconds_by_busy_cores": verdict.map_or(&[][..], |verdict| &verdict.busy_cores),
                "warnings": notes,
            });
            write_json(output.out, fields)
        }
        Format::Table => {
            verdict.map(|verdict| overview(output, verdict)).transpose()?;
            write_findings(output, &findings)?;
            notes.iter().try_for_each(|note| output.paragraph("Note     ", note))?;
            let Some(verdict) = verdict else { return Ok(()) };
            efficiencies(output, verdict)?;
            write_causes(output, &table, "Waiting, by the line that caused it", causes, limit)?;
            write_causes(output, &table, "Of that, serial stretches", serial, limit)?;
            histogram(output, verdict)
        }
    }
}

fn overview(output: &mut Output, verdict: &Verdict) -> io::Result<()> {
    let all = verdict.elapsed * verdict.workers as f64;
    let job = format!(
        "{} in {} for {:.2} s. Waiting is wall time summed over workers: {all:.2} s in all.",
        counted(verdict.workers, "worker"),
        counted(verdict.ranks, "rank"),
        verdict.elapsed
    );
    output.paragraph("Job      ", &job)?;
    let notable =
        verdict.waiting.iter().filter(|(_, seconds)| *seconds > (all / 1000.0).max(0.005));
    let words = notable.map(|(kind, seconds)| {
        let kind = kind
            .replace("start_up", "MPI start-up")
            .replace("openmp", "threads'")
            .replace('_', " ");
        format!("{kind} {seconds:.2} s")
    });
    let waiting = Some(words.collect::<Vec<_>>().join(", ")).filter(|words| !words.is_empty());
    output.paragraph("Waiting  ", waiting.as_deref().unwrap_or("no worker waits for another"))?;
    if verdict.workers > 1 {
        let network =
            format!(", and {} with an ideal network", with_range(verdict.if_fixed.ideal_network));
        let network = if verdict.ranks > 1 { &network } else { "" };
        let balanced = with_range(verdict.if_fixed.balanced);
        output.paragraph(
            "If fixed ",
            &format!("The run would take {balanced} with even work{network}."),
        )?;
    }
    if verdict.findings.is_empty() {
        output.paragraph(
            "Findings ",
            "none: no kind of waiting, and no badly compiled code, takes a notable share.",
        )?;
    }
    Ok(())
}

fn efficiencies(output: &mut Output, verdict: &Verdict) -> io::Result<()> {
    let parts =
        ["  MPI part", "  OpenMP part"].into_iter().zip(verdict.parts.into_iter().flatten());
    let rows = [("Whole job", verdict.efficiency)].into_iter().chain(parts);
    let rows: Vec<_> = rows.map(|(name, efficiency)| (name, Some(efficiency))).collect();
    writeln!(output.out)?;
    efficiency_columns().write_text(output, &rows)
}

fn write_causes(
    output: &mut Output,
    table: &Table<Cause>,
    title: &str,
    causes: &[Cause],
    limit: usize,
) -> io::Result<()> {
    if causes.is_empty() {
        return Ok(());
    }
    writeln!(output.out, "\n{title}")?;
    table.write_text(output, notable_causes(causes, limit))
}

/// The causes are ordered from the largest down.
pub fn notable_causes(causes: &[Cause], limit: usize) -> &[Cause] {
    let is_notable = |cause: &&Cause| cause.seconds >= LEAST_CAUSE * causes[0].seconds;
    &causes[..causes.iter().take(limit).take_while(is_notable).count()]
}

fn histogram(output: &mut Output, verdict: &Verdict) -> io::Result<()> {
    let step = verdict.workers.div_ceil(HISTOGRAM_ROWS - 1).max(1);
    let all: f64 = verdict.busy_cores.iter().sum();
    // The time in which no core works has a row of its own.
    let bins = [&verdict.busy_cores[..1]].into_iter().chain(verdict.busy_cores[1..].chunks(step));
    let rows = bins.scan(0, |next, bin| {
        let first = std::mem::replace(next, *next + bin.len() as u32);
        Some(((first..*next).collect(), bin.iter().sum()))
    });
    let mut table = Table::<(Vec<u32>, f64)>::new();
    table.text(Number, "Cores", |(cores, _)| Cell::Numbers(cores.clone()));
    table.text(Number, "Elapsed s", |&(_, seconds)| Cell::Decimal(seconds, 2));
    table.text(Detail, "", |(_, seconds)| {
        plain("#".repeat((BAR_WIDTH * seconds / all).round() as usize))
    });
    writeln!(output.out, "\nCores doing useful work at once")?;
    table.write_text(output, &rows.collect::<Vec<_>>())
}
