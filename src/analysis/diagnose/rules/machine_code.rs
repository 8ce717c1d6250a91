//! Findings about the machine code: loops that leave the vector units idle, and builds without
//! optimisation.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hpcrun_unwinder::short_name;

use crate::analysis::diagnose::findings::Finding;
use crate::analysis::diagnose::worker_timelines::{Activity, Site};
use crate::analysis::query::loops::{LoopFacts, loop_facts};
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::ranking::{By, Subject};
use crate::analysis::query::selected::Selected;
use crate::model::{Extent, FunctionId, Id, LoopId, Marks, Optimisation, SourceLine, Width};

/// A finding needs this share of the CPU time.
const NOTABLE_SHARE: f64 = 0.08;
/// A loop needs this share of the CPU time to be part of a finding.
const HOT_SHARE: f64 = 0.02;
/// A finding names at most this many loops or functions.
const NAMED: usize = 3;

/// The loops or functions that have one kind of problem.
struct Culprits {
    /// The CPU nanoseconds, the description and the site of each.
    found: Vec<(u64, String, Site)>,
    cpu_nanos: u64,
}

impl Culprits {
    /// Makes a finding if the culprits together are notable. `tell` words it from their cost and
    /// the names of the largest.
    fn finding(
        mut self,
        kind: &'static str,
        tell: impl Fn(&str, &str) -> String,
    ) -> Option<Finding> {
        self.found.sort_by_key(|one| Reverse(one.0));
        let nanos: u64 = self.found.iter().map(|one| one.0).sum();
        let (seconds, share) = (nanos as f64 / 1e9, nanos as f64 / self.cpu_nanos.max(1) as f64);
        let mut named: Vec<_> = self.found.iter().take(NAMED).map(|one| one.1.clone()).collect();
        named.extend(
            (self.found.len() > NAMED).then(|| format!("and {} more", self.found.len() - NAMED)),
        );
        (share >= NOTABLE_SHARE).then(|| Finding {
            kind,
            seconds,
            text: tell(
                &format!("{seconds:.2} s ({:.0}% of the CPU time)", 100.0 * share),
                &named.join("; "),
            ),
            evidence: self.found.iter().take(NAMED).map(|one| one.2).collect(),
        })
    }
}

fn site(function: FunctionId, line: Option<SourceLine>) -> Site {
    Site { function, line, callee: None, activity: Activity::Work }
}

/// Returns the findings about machine code, largest first.
pub fn findings(selected: &Selected) -> Vec<Finding> {
    let (code, machine) = (selected.code, &selected.code.machine);
    let Some(series) = selected.series.iter().position(|series| series.metric == Metric::Cpu)
    else {
        return Vec::new();
    };
    let cpu_nanos = selected.series[series].total;
    let (mut unoptimised, mut is_stated) = (BTreeMap::<_, u64>::new(), true);
    let mut optimised = vec![0; machine.loops.len()];
    for (node, nanos) in selected.path_sums(Metric::Cpu) {
        let Some(instruction) = selected.placed[node.index()].and_then(|placed| placed.instruction)
        else {
            continue;
        };
        let Some(routine) = instruction.routine.map(|(id, _)| &machine.routines[id.index()]) else {
            continue;
        };
        if routine.optimisation == Optimisation::On {
            machine
                .loops_around(instruction.nest)
                .take(1)
                .for_each(|copy| optimised[copy.of.index()] += nanos);
        } else {
            *unoptimised.entry(routine.function).or_default() += nanos;
            is_stated &= routine.optimisation == Optimisation::Off;
        }
    }
    let found = unoptimised
        .into_iter()
        .map(|(id, nanos)| (nanos, short_name(&code.function(id).name), site(id, None)));
    let unoptimised = Culprits { found: found.collect(), cpu_nanos }.finding("unoptimised", |amount, named| {
        let verb = if is_stated { "was" } else { "seems to be" };
        format!("No optimisation: {amount} is in code that {verb} built with -O0: {named}. Build it with -O2 -g.")
    });

    let facts = loop_facts(selected, series);
    let loops = |is_wanted: &dyn Fn(Width) -> bool| {
        let describe = |(index, (facts, &nanos)): (usize, (&LoopFacts, &u64))| {
            // A loop without arrays is a recurrence, which cannot be vectorised. An outer loop is
            // not where the work is.
            let is_candidate =
                facts.marks.contains(Marks::FLOATING | Marks::ARRAYS) && facts.is_innermost;
            if !is_candidate
                || !is_wanted(facts.width())
                || (nanos as f64) < HOT_SHARE * cpu_nanos as f64
            {
                return None;
            }
            let one = machine.loops[index];
            let name =
                Subject::Loop(LoopId::from_index(index)).name(selected, By::Loop, short_name);
            let first = if let Extent::Lines(first, _) = one.extent { Some(first) } else { None };
            let host =
                first.map(|_| format!(" in {}", short_name(&code.function(one.function).name)));
            let width = selected
                .vector_bits(facts.width())
                .filter(|&bits| bits > 0)
                .map(|bits| format!(", at {bits} bits"));
            let calls =
                facts.marks.contains(Marks::CALL).then(|| ", which calls a function".into());
            let words = [Some(name), host, width.or(calls)].into_iter().flatten().collect();
            Some((nanos, words, site(one.function, first)))
        };
        Culprits {
            found: facts.iter().zip(&optimised).enumerate().filter_map(describe).collect(),
            cpu_nanos,
        }
    };
    let scalar = loops(&|width| width == Width::Scalar).finding("scalar_loop", |amount, named| {
        let is_tuned = |flags: &String| (flags.contains(" -O3") || flags.contains(" -Ofast")) && flags.contains(" -march=") && !flags.contains(" -march=x86-64 ");
        let remedy = match machine.compilers.iter().any(is_tuned) {
            true => "A sum needs `omp simd reduction` or -ffast-math",
            false => "Try -O3 -march=native",
        };
        format!(
            "Not vectorised: {amount} is in floating-point loops that run scalar: {named}. {remedy}; \
             the compiler's vectorisation report says what stops it."
        )
    });
    let widest = selected.widest_vectors().unwrap_or(0);
    let is_narrow =
        |width| selected.vector_bits(width).is_some_and(|bits| (1..widest).contains(&bits));
    let is_half_of_512 =
        loops(&|width| is_narrow(width) && width != Width::Bits256).found.is_empty();
    let narrow = loops(&is_narrow).finding("narrow_vectors", |amount, named| {
        let remedy = if is_half_of_512 { "-march=native -mprefer-vector-width=512" } else { "-march=native" };
        format!(
            "Narrow vectors: {amount} is in loops that use less than this CPU's {widest} bits: {named}. \
             Try {remedy}, unless they wait for memory."
        )
    });
    let mut findings: Vec<_> = [unoptimised, scalar, narrow].into_iter().flatten().collect();
    findings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    findings
}
