//! Findings about the machine code: loops that leave the vector units idle, and builds without
//! optimisation.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analysis::diagnose::findings::{Cost, Finding, HotLoop, Problem};
use crate::analysis::diagnose::worker_timelines::{Activity, Site};
use crate::analysis::query::loops::{LoopFacts, loop_facts};
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::selected::Selected;
use crate::model::{Extent, FunctionId, Id, LoopId, Marks, Optimisation, SourceLine, Width};

/// A finding needs this share of the CPU time.
const NOTABLE_SHARE: f64 = 0.08;
/// A loop needs this share of the CPU time to be part of a finding.
const HOT_SHARE: f64 = 0.02;

/// Makes a finding if the loops or functions in `found` together have enough CPU nanoseconds.
fn finding<T>(
    mut found: Vec<(u64, T)>,
    cpu_nanos: u64,
    problem: impl FnOnce(Vec<T>) -> Problem,
) -> Option<Finding> {
    found.sort_by_key(|one| Reverse(one.0));
    let nanos: u64 = found.iter().map(|one| one.0).sum();
    let share = nanos as f64 / cpu_nanos.max(1) as f64;
    (share >= NOTABLE_SHARE).then(|| Finding {
        problem: problem(found.into_iter().map(|one| one.1).collect()),
        cost: Cost { seconds: nanos as f64 / 1e9, percent: 100.0 * share },
        doubt: None,
    })
}

fn site(function: FunctionId, line: Option<SourceLine>) -> Site {
    Site { function, line, callee: None, activity: Activity::Work }
}

/// Returns the findings about machine code, largest first.
pub fn findings(selected: &Selected) -> Vec<Finding> {
    let machine = &selected.code.machine;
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
    let found = unoptimised.into_iter().map(|(id, nanos)| (nanos, site(id, None))).collect();
    let unoptimised =
        finding(found, cpu_nanos, |functions| Problem::Unoptimised { functions, is_stated });

    let facts = loop_facts(selected, series);
    let loops = |is_wanted: &dyn Fn(Width) -> bool| {
        let hot_loop = |(index, (facts, &nanos)): (usize, (&LoopFacts, &u64))| {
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
            let first = if let Extent::Lines(first, _) = one.extent { Some(first) } else { None };
            let hot = HotLoop {
                id: LoopId::from_index(index),
                site: site(one.function, first),
                vector_bits: selected.vector_bits(facts.width()).filter(|&bits| bits > 0),
                has_call: facts.marks.contains(Marks::CALL),
            };
            Some((nanos, hot))
        };
        facts.iter().zip(&optimised).enumerate().filter_map(hot_loop).collect::<Vec<_>>()
    };
    let is_tuned = |flags: &String| {
        (flags.contains(" -O3") || flags.contains(" -Ofast"))
            && flags.contains(" -march=")
            && !flags.contains(" -march=x86-64 ")
    };
    let scalar = finding(loops(&|width| width == Width::Scalar), cpu_nanos, |loops| {
        Problem::ScalarLoops { loops, has_tuned_flags: machine.compilers.iter().any(is_tuned) }
    });
    let widest_bits = selected.widest_vectors().unwrap_or(0);
    let is_narrow =
        |width| selected.vector_bits(width).is_some_and(|bits| (1..widest_bits).contains(&bits));
    let narrow = finding(loops(&is_narrow), cpu_nanos, |loops| Problem::NarrowVectors {
        loops,
        widest_bits,
    });
    let mut findings: Vec<_> = [unoptimised, scalar, narrow].into_iter().flatten().collect();
    findings.sort_by(|a, b| b.cost.seconds.total_cmp(&a.cost.seconds));
    findings
}
