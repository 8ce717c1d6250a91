//! One page to print or to attach: no scripts, and no source text.

use hpcrun_unwinder::short_name;

use super::findings::{in_words, note_text, with_range};
use super::text::summary;
use super::units::{Unit, counted, percent, whole_percent};
use crate::analysis::{self, Bound, By, Caveat, Row, Selected, Verdict};
use crate::model::{StoredFinding, inert};

const FINDINGS: usize = 3;
const LINES: usize = 8;
const WARNINGS: usize = 3;
/// Texts are cut to so many characters, so that all fits on one sheet.
const LONGEST_NAME: usize = 56;
const LONGEST_PARAGRAPH: usize = 720;
/// A smaller share of the time is not named.
const LEAST_SHARE: f64 = 0.01;

fn text(whole: &str, longest: usize) -> String {
    let cut = whole
        .char_indices()
        .nth(longest)
        .map_or(whole.into(), |(at, _)| format!("{}…", &whole[..at]));
    quick_xml::escape::escape(inert(&cut)).into_owned()
}

fn element(tag: &str, content: &str) -> String {
    format!("<{tag}>{}</{tag}>", text(content, LONGEST_PARAGRAPH))
}

fn definitions<'a>(all: impl IntoIterator<Item = (&'a str, String)>) -> String {
    format!(
        "<dl>{}</dl>",
        String::from_iter(
            all.into_iter().map(|(label, own)| element("dt", label) + &element("dd", &own))
        )
    )
}

fn name(bound: Bound) -> &'static str {
    match bound {
        Bound::Computing => "computing",
        Bound::Communication => "communication",
        Bound::Io => "I/O",
        Bound::Memory => "memory",
        Bound::Gpu => "the GPU",
        Bound::Cores => "a lack of cores",
        Bound::Sleep => "waiting outside the job",
        Bound::Undecided => "either communication or uneven work",
    }
}

/// The answer, and the sentences under it.
fn answer(
    selected: &Selected,
    parts: &[(Bound, f64)],
    verdict: Option<&Verdict>,
) -> (String, String) {
    let Some(&(first, share)) = parts.first() else {
        return ("Nothing was measured.".into(), String::new());
    };
    let second =
        parts.get(1).filter(|_| share < 0.5).map(|own| format!(", and next by {}", name(own.0)));
    let shares = parts
        .iter()
        .filter(|own| own.1 >= LEAST_SHARE)
        .map(|own| format!("{} {}", name(own.0), whole_percent(own.1)));
    let mut sentences =
        vec![format!("Its workers' time goes to: {}.", Vec::from_iter(shares).join(", "))];
    if first == Bound::Computing {
        let may_be_memory = verdict
            .iter()
            .flat_map(|own| &own.findings)
            .any(|own| own.caveats.contains(&Caveat::MemoryBound));
        sentences.push("Computing includes the waiting for others that still compute, and the CPU's waits for its caches and memory.".into());
        sentences.extend(may_be_memory.then(|| "Its hot loops do little arithmetic for each byte, so the memory's speed may be their limit.".into()));
    }
    let failed = selected.profile.run.first_failure.filter(|own| own.is_out_of_memory);
    let headline = failed.map_or_else(
        || format!("This job is bound by {}{}.", name(first), second.unwrap_or_default()),
        |_| "This job is bound by memory: it ran out of it.".into(),
    );
    (headline, sentences.join(" "))
}

fn efficiencies(verdict: &Verdict) -> String {
    let [parallel, balance, communication] = [
        verdict.efficiency.parallel,
        verdict.efficiency.load_balance,
        verdict.efficiency.communication,
    ]
    .map(whole_percent);
    let network = (verdict.ranks > 1).then(|| {
        format!(", and {} with an ideal network", with_range(verdict.if_fixed.ideal_network))
    });
    let rows = [
        (
            "Parallel",
            format!(
                "{parallel} of the time of {} is useful work.",
                counted(verdict.workers, "worker")
            ),
        ),
        ("Load balance", format!("{balance} is the mean worker's work against the busiest one's.")),
        ("Communication", format!("{communication} of the run is the busiest worker's work.")),
        (
            "If fixed",
            format!(
                "The run would take {} with even work{}.",
                with_range(verdict.if_fixed.balanced),
                network.unwrap_or_default()
            ),
        ),
    ];
    element("h2", "Efficiency")
        + &definitions(rows.into_iter().take(if verdict.workers > 1 { usize::MAX } else { 1 }))
}

fn findings(all: &[StoredFinding]) -> String {
    let item = |finding: &StoredFinding| element("li", &finding.text);
    let list = format!("<ol>{}</ol>", String::from_iter(all.iter().take(FINDINGS).map(item)));
    let none = element(
        "p",
        "None: no kind of waiting, and no badly compiled code, takes a notable share.",
    );
    element("h2", "Findings") + if all.is_empty() { &none } else { &list }
}

fn hot_lines(selected: &Selected) -> String {
    let unit = Unit::main(selected);
    let row = |row: &Row| {
        let function = row
            .function
            .filter(|_| row.line.is_some())
            .map(|id| short_name(selected.code.label(id)));
        let cells = [
            percent(row.own, selected.total()),
            unit.text(Some(row.own)),
            row.subject.name(selected, By::Line, short_name),
            function.unwrap_or_default(),
        ];
        format!(
            "<tr>{}</tr>",
            String::from_iter(cells.map(|cell| format!("<td>{}</td>", text(&cell, LONGEST_NAME))))
        )
    };
    let rows = String::from_iter(
        analysis::rank_by(selected, By::Line).iter().filter(|row| row.own > 0).take(LINES).map(row),
    );
    let head = String::from_iter(
        ["Self", &unit.heading(), "Line", "Function"].map(|own| element("th", own)),
    );
    format!("<h2>Hot lines</h2><table><tr>{head}</tr>{rows}</table>")
}

/// `options` are those that have selected a part of the run.
pub fn brief(selected: &Selected, options: &str) -> String {
    let (summary, profile) = (analysis::summarise(selected), selected.profile);
    let diagnosis = analysis::diagnose(selected, None);
    let verdict = diagnosis.verdict.as_ref().filter(|_| !selected.is_narrowed);
    let facts = summary::facts(selected, &summary);
    let those =
        |labels: &'static [&str]| facts.iter().filter(move |own| labels.contains(&own.0)).cloned();
    let (headline, reasons) =
        answer(selected, &analysis::bounds(&summary.categories, verdict), verdict);
    let command = text(&facts[0].1, 3 * LONGEST_NAME);
    let part = selected
        .is_narrowed
        .then(|| ("Selection", format!("{options}. A part of a run gets no findings.")));
    let started =
        jiff::Timestamp::from_nanosecond(profile.run.started_unix_nanos.into()).unwrap_or_default();
    let method = format!(
        "hpcrun-rs {} sampled the call stacks of every thread from outside, with the program unchanged, on {}. Shares are estimates from those samples.",
        env!("CARGO_PKG_VERSION"),
        started.strftime("%F at %R UTC"),
    );
    let cpu = summary.hosts.first().map(|host| {
        (
            "CPU",
            format!(
                "{}, {} on {}",
                host.cpu.model,
                counted(host.cores as usize, "core"),
                host.name
            ),
        )
    });
    let has_counters = !profile.counters.is_empty();
    let measured = those(&["Sampler", "Samples", "Left out", "Counters"])
        .filter(|own| own.0 != "Counters" || has_counters);
    let warnings = Vec::from_iter(
        summary.warnings.iter().cloned().chain(diagnosis.notes.iter().map(note_text)),
    );
    let more = (warnings.len() > WARNINGS).then(|| {
        ("", format!("`hpcrun-rs diagnose` and `summary` have {} more.", warnings.len() - WARNINGS))
    });
    let body = [
        format!("<h1>{command}</h1><p class=\"answer\">{}</p>", text(&headline, LONGEST_PARAGRAPH)),
        element("p", &reasons),
        definitions(
            part.into_iter().chain(those(&["Run", "Failure", "Tags", "Comment", "Memory", "GPU"])),
        ),
        verdict
            .map(|verdict| efficiencies(verdict) + &findings(&in_words(selected, verdict)))
            .unwrap_or_default(),
        hot_lines(selected),
        element("h2", "How it was measured"),
        definitions(
            [("Method", method)]
                .into_iter()
                .chain(cpu)
                .chain(measured)
                .chain(warnings.into_iter().take(WARNINGS).map(|own| ("Note", own)))
                .chain(more),
        ),
    ];
    let (start, end) = include_str!("brief.html").split_once("</title>").unwrap_or_default();
    format!("{start}: {command}</title>{}", end.replace("<!-- body -->", &body.join("\n")))
}
