//! The top of the page: the summary, and the findings and causes with their evidence.

use hpcrun_unwinder::short_name;
use serde_json::{Value, json};

use crate::analysis::{
    self, By, Cause, Finding, Memory, Pattern, Places, Problem, Scope, Selected, Site, Subject,
    WorkerId,
};
use crate::model::{FunctionId, Interner, Marker, NodeId, StoredFinding, inert, ranges};
use crate::view::estimates::estimates;
use crate::view::findings::{in_words, note_text};
use crate::view::text::diagnosis::notable_causes;
use crate::view::text::summary;
use crate::view::wording::{listed, site_name};

const CAUSES: usize = 10;
/// A finding has buttons for so many places of each kind.
const PLACES: usize = 3;

/// The rows of the page's table of lines.
pub type LineRows = Interner<Subject, NodeId>;

/// What the page calls this code when it is picked.
pub fn pick(lines: &LineRows, subject: Subject) -> Option<String> {
    match subject {
        Subject::Function(id) => Some(format!("function:{}", id.0)),
        Subject::Loop(id) => Some(format!("loop:{}", id.0)),
        _ => lines.values().iter().position(|&own| own == subject).map(|row| format!("line:{row}")),
    }
}

/// Some code that a finding is about, and how the page is to show it.
struct Evidence {
    name: String,
    subject: Subject,
    metric: &'static str,
    is_total: bool,
    /// What it has to do with the finding's figure.
    note: String,
    /// Empty for all ranks.
    ranks: String,
}

struct Builder<'a> {
    selected: &'a Selected<'a>,
    lines: &'a LineRows,
}

fn ranks_of(workers: &[WorkerId]) -> String {
    let mut ranks = Vec::from_iter(workers.iter().map(|who| who.rank.0));
    ranks.sort_unstable();
    ranks.dedup();
    ranges(ranks)
}

impl Builder<'_> {
    fn at(&self, site: &Site, note: String) -> Evidence {
        let of_line = |callee| site.line.map(|line| Subject::Line { line, callee });
        let known = [of_line(site.callee), of_line(None)]
            .into_iter()
            .flatten()
            .find(|&own| pick(self.lines, own).is_some());
        let subject = known.unwrap_or(Subject::Function(site.callee.unwrap_or(site.function)));
        Evidence {
            name: site_name(self.selected.code, site),
            subject,
            metric: "wall",
            is_total: false,
            note,
            ranks: String::new(),
        }
    }

    /// `role` says what the places do with the `seconds`.
    fn places(&self, places: &Places, seconds: f64, role: &str, ranks: &str) -> Vec<Evidence> {
        let evidence = |(site, percent): &(Site, f64)| {
            let note = format!(
                "{role} {:.2} s of the finding's {seconds:.2} s. The bars have all of its time.",
                seconds * percent / 100.0
            );
            Evidence { ranks: ranks.into(), ..self.at(site, note) }
        };
        places.iter().take(PLACES).map(evidence).collect()
    }

    /// Code whose CPU time is the finding's figure.
    fn machine_code(&self, subjects: Vec<Subject>, by: By, seconds: f64) -> Vec<Evidence> {
        let evidence = |subject: Subject| {
            let part = if subjects.len() > 1 { "is part of" } else { "is" };
            let note = format!("has the self CPU time that {part} the finding's {seconds:.2} s.");
            Evidence {
                name: subject.name(self.selected, by, short_name),
                subject,
                metric: "cpu",
                is_total: false,
                note,
                ranks: String::new(),
            }
        };
        subjects.iter().copied().take(2 * PLACES).map(evidence).collect()
    }

    /// The functions that are wanted, with all that they call.
    fn functions(
        &self,
        is_wanted: impl Fn(FunctionId) -> bool,
        note: String,
        ranks: &str,
    ) -> Vec<Evidence> {
        let (code, mut ids) = (
            self.selected.code,
            Vec::from_iter(
                self.selected
                    .nodes
                    .iter()
                    .map(|node| self.selected.code.location(node.label).function),
            ),
        );
        ids.sort_unstable();
        ids.dedup();
        let evidence = |id| Evidence {
            name: short_name(code.label(id)),
            subject: Subject::Function(id),
            metric: "wall",
            is_total: true,
            note: note.clone(),
            ranks: ranks.into(),
        };
        ids.into_iter().filter(|&id| is_wanted(id)).take(PLACES).map(evidence).collect()
    }

    fn evidence(&self, Finding { problem, cost, .. }: &Finding) -> Vec<Evidence> {
        use Problem::*;
        let (seconds, code) = (cost.seconds, self.selected.code);
        let both = |causes, late: &str, waits, waiting: &str| {
            self.places(causes, seconds, "causes", late)
                .into_iter()
                .chain(self.places(waits, seconds, "waits for", waiting))
                .collect()
        };
        match problem {
            Late { causes, late, waits, waiting, .. } => {
                both(causes, &ranks_of(late), waits, &ranks_of(waiting))
            }
            Lock { causes, waits } => both(causes, "", waits, ""),
            Serial(at) | Gil(at) => self.places(at, seconds, "causes", ""),
            Shared { waits: at, .. }
            | Undecided { waits: at, .. }
            | Imports(at)
            | Pickling(at)
            | PurePython(at)
            | Io(at)
            | Gpu(at)
            | Refaulting(at)
            | Blocked(at)
            | IdleGpus(analysis::IdleGpus::Often { places: at, .. }) => {
                self.places(at, seconds, "has", "")
            }
            Memory(self::Memory::Growth { places, .. } | self::Memory::Uneven { places, .. }) => {
                let evidence = |(site, percent): &(Site, f64)| {
                    let note = format!("has {percent:.0}% of the finding's memory.");
                    Evidence {
                        metric: "memory",
                        ranks: finding_ranks(problem),
                        ..self.at(site, note)
                    }
                };
                places.iter().take(PLACES).map(evidence).collect()
            }
            Unoptimised { functions, .. } => self.machine_code(
                functions.iter().map(|site| Subject::Function(site.function)).collect(),
                By::Function,
                seconds,
            ),
            ScalarLoops(loops) | NarrowVectors { loops, .. } => self.machine_code(
                loops.iter().map(|one| Subject::Loop(one.id)).collect(),
                By::Loop,
                seconds,
            ),
            Starved | Binding(_) | Oversubscription(_) => {
                let note = format!(
                    "is all waiting for a CPU, of which the finding counts {seconds:.2} s."
                );
                self.functions(
                    |id| code.function(id).is(Marker::Runnable),
                    note,
                    &finding_ranks(problem),
                )
            }
            SlowStart => {
                let is_start = |id| {
                    ["mpi_init", "mpi_finalize"]
                        .iter()
                        .any(|name| code.label(id).to_lowercase().contains(name))
                };
                self.functions(is_start, format!("is part of the finding's {seconds:.2} s."), "")
            }
            IdleCores { .. } | SlowHost { .. } | Scattering(_) | Memory(_) | IdleGpus(_) => {
                Vec::new()
            }
        }
    }

    fn record(
        &self,
        Evidence { name, subject, metric, is_total, note, ranks }: Evidence,
        across_threads: bool,
    ) -> Value {
        json!({
            "name": inert(&name),
            "note": inert(&format!("{name} {note}")),
            "pick": pick(self.lines, subject).unwrap_or_default(),
            "metric": metric,
            "part": if is_total { "total" } else { "self" },
            "across": if across_threads { "threads" } else { "ranks" },
            "ranks": ranks,
        })
    }

    fn finding(&self, finding: &Finding, words: StoredFinding) -> Value {
        let across_threads = matches!(
            finding.problem,
            Problem::Late { pattern: Pattern::Threads { .. }, .. } | Problem::Serial(_)
        );
        let evidence =
            self.evidence(finding).into_iter().map(|own| self.record(own, across_threads));
        json!({"text": inert(&words.text), "ranks": finding_ranks(&finding.problem), "evidence": Value::from_iter(evidence)})
    }

    fn cause(&self, Cause { site, seconds, ranks }: &Cause) -> Value {
        let who = listed("rank", ranks.iter().map(|rank| rank.0));
        let evidence = self.at(
            site,
            format!("causes {seconds:.2} s of waiting, on {who}. The bars have its own time."),
        );
        json!({"seconds": seconds, "ranks": who.split_once(' ').filter(|own| own.0.starts_with("rank")).map_or(&*who, |own| own.1), "evidence": self.record(evidence, false)})
    }
}

/// Empty for all ranks.
fn finding_ranks(problem: &Problem) -> String {
    match problem {
        Problem::Binding(crowd) | Problem::Oversubscription(crowd) if crowd.groups == 1 => {
            ranks_of(&crowd.workers)
        }
        Problem::SlowHost { ranks, .. }
        | Problem::IdleGpus(analysis::IdleGpus::Unused { ranks, .. })
        | Problem::Memory(
            Memory::Growth { ranks, .. }
            | Memory::Uneven { ranks, .. }
            | Memory::Swapping { ranks, .. },
        ) => ranges(ranks.iter().map(|rank| rank.0)),
        _ => String::new(),
    }
}

/// `options` are those that have selected the page's part of the run.
pub fn overview(
    selected: &Selected,
    lines: &LineRows,
    options: &str,
    reductions: Vec<String>,
) -> Value {
    let (summary, builder) = (analysis::summarise(selected), Builder { selected, lines });
    let diagnosis = (!selected.is_narrowed).then(|| analysis::diagnose(selected, None));
    let (verdict, notes) =
        diagnosis.map(|diagnosis| (diagnosis.verdict, diagnosis.notes)).unwrap_or_default();
    let mut facts = summary::facts(selected, &summary);
    if selected.is_narrowed {
        facts.insert(
            1,
            (
                "Selection",
                format!("{options}. This page has only that part of the run, and so no findings."),
            ),
        );
    }
    let warnings = summary
        .warnings
        .iter()
        .cloned()
        .chain(reductions)
        .chain(estimates(selected, Scope::Code))
        .chain(notes.iter().map(note_text));
    json!({
        "facts": Value::from_iter(facts.iter().map(|(label, text)| json!([label, inert(text)]))),
        "notes": Value::from_iter(warnings.map(|note| inert(&note).into_owned())),
        "verdict": verdict.map(|verdict| json!({
            "findings": Value::from_iter(verdict.findings.iter().zip(in_words(selected, &verdict)).map(|own| builder.finding(own.0, own.1))),
            "causes": Value::from_iter(notable_causes(&verdict.causes, CAUSES).iter().map(|cause| builder.cause(cause))),
            "efficiency": [verdict.efficiency.parallel, verdict.efficiency.load_balance, verdict.efficiency.communication],
            "busyCores": verdict.busy_cores,
        })),
    })
}
