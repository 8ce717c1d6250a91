//! Findings about the machine code: loops that leave the vector units idle, and builds without
//! optimisation. An interpreter's own code is left alone, since its users do not build it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analysis::diagnose::activity::Site;
use crate::analysis::diagnose::evidence::{Evidence, NOTABLE_SHARE};
use crate::analysis::diagnose::findings::{Caveat, Cost, Finding, Flags, HotLoop, Problem};
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::query::loops::{LoopFacts, loop_facts};
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::selected::Selected;
use crate::classify::{self, Property};
use crate::model::{
    Extent, FunctionId, Id, LoopId, Marks, ModuleId, NodeId, Optimisation, Routine, Width,
};

/// A loop needs this share of the CPU time to be part of a finding.
const HOT_SHARE: f64 = 0.02;
/// Optimised code seldom takes less than this share of the time that it takes without.
const LEAST_OPTIMISED: f64 = 0.1;
const DOUBLE_BITS: u32 = 64;

/// Where the CPU time was spent.
#[derive(Default)]
struct Spent<'a> {
    unoptimised: BTreeMap<FunctionId, Paths>,
    /// The compiler has recorded -O0 for all of those.
    is_stated: bool,
    /// The own time of each optimised loop, and a function that holds it.
    loops: BTreeMap<LoopId, (Paths, &'a Routine)>,
}

/// Call paths, each with its CPU nanoseconds.
type Paths = Vec<(NodeId, u64)>;

fn nanos_on(paths: &Paths) -> u64 {
    paths.iter().map(|path| path.1).sum()
}

fn spent<'a>(selected: &Selected<'a>) -> Spent<'a> {
    let (code, machine) = (selected.code, &selected.code.machine);
    let is_interpreter = |&(module, _): &(ModuleId, String)| {
        classify::library_is(code.modules[module.index()].name(), Property::Interpreter)
    };
    let interpreters: Vec<_> = machine.builds.iter().map(is_interpreter).collect();
    let owners: Vec<_> = selected.nests().owners().collect();
    let mut spent = Spent { is_stated: true, ..Spent::default() };
    for (node, nanos) in selected.path_sums(Metric::Cpu) {
        let instruction = selected.placed[node.index()].and_then(|placed| placed.instruction);
        let Some((id, _)) = instruction.and_then(|own| own.routine) else { continue };
        let routine = &machine.routines[id.index()];
        let caller = selected.library_callers[node.index()].map(|own| code.location(own).function);
        // The user's flags reach a library's headers, but not a library that was built apart.
        let module = |id| code.function(id).module;
        let is_prebuilt = caller.is_some_and(|caller| module(caller) != module(routine.function));
        match routine.optimisation {
            _ if interpreters[routine.build as usize] || is_prebuilt => {}
            Optimisation::On => {
                if let Some(id) = owners[node.index()] {
                    spent.loops.entry(id).or_insert((Vec::new(), routine)).0.push((node, nanos));
                }
            }
            off => {
                let function = caller.unwrap_or(routine.function);
                spent.unoptimised.entry(function).or_default().push((node, nanos));
                spent.is_stated &= off == Optimisation::Off;
            }
        }
    }
    spent
}

/// Which of the flags that help loops the `compiler` has recorded. The last of a kind counts.
fn flags_of(compiler: &str) -> Flags {
    let last = |prefixes: &[&str]| {
        compiler
            .split(' ')
            .rev()
            .find_map(|word| prefixes.iter().find_map(|prefix| word.strip_prefix(prefix)))
    };
    let level = last(&["-O"]).unwrap_or("0");
    Flags {
        has_level: level == "fast" || level.parse().is_ok_and(|level: u32| level >= 3),
        has_target: last(&["-march=", "-mcpu=", "-xHost", "-xCORE", "-mavx"])
            .is_some_and(|target| !["x86-64", "x86-64-v2", "armv8-a"].contains(&target)),
        has_width: last(&["-mprefer-vector-width="]) == Some("512"),
        has_fast_math: level == "fast" || last(&["-ffast-math", "-fassociative-math"]).is_some(),
    }
}

/// Makes a finding if the loops or functions in `found` together have enough CPU nanoseconds. Each comes
/// with the least share of its time that a better build would leave. How near it gets to that is unknown.
fn finding<T>(
    evidence: &Evidence,
    mut found: Vec<(&Paths, f64, T)>,
    cpu_nanos: u64,
    problem: impl FnOnce(Vec<T>) -> Problem,
) -> Option<Finding> {
    found.sort_by_cached_key(|one| Reverse(nanos_on(one.0)));
    let nanos: u64 = found.iter().map(|one| nanos_on(one.0)).sum();
    let share = nanos as f64 / cpu_nanos.max(1) as f64;
    (share >= NOTABLE_SHARE).then(|| {
        let saved = found.iter().flat_map(|one| one.0.iter().map(|path| (path.0, 1.0 - one.1)));
        let most = evidence.most_saved(Metric::Cpu, saved);
        let problem = problem(found.into_iter().map(|one| one.2).collect());
        let may_wait = problem.loops().iter().any(|one| one.may_wait_for_memory);
        Finding {
            problem,
            cost: Cost { seconds: nanos as f64 / 1e9, percent: 100.0 * share },
            gain: Interval::new(most / 2.0, 0.0, most),
            caveats: may_wait.then_some(Caveat::MemoryBound).into_iter().collect(),
        }
    })
}

fn hot_loop(selected: &Selected, id: LoopId, facts: &LoopFacts, routine: &Routine) -> HotLoop {
    let machine = &selected.code.machine;
    let one = selected.shown_loop(id);
    let first = if let Extent::Lines(first, _) = one.extent { Some(first) } else { None };
    let compiler = routine.compiler.map(|index| machine.compilers[index as usize].as_str());
    HotLoop {
        id,
        site: Site::of_work(one.function, first),
        vector_bits: selected.vector_bits(facts.width()).filter(|&bits| bits > 0),
        has_call: facts.marks.contains(Marks::CALL),
        // Divisions, roots and calls take longer than fetching their operands does.
        may_wait_for_memory: !facts.marks.intersects(Marks::DIVISION | Marks::ROOT | Marks::CALL),
        flags: flags_of(compiler.unwrap_or_default()),
    }
}

pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let selected = evidence.job.selected;
    let Some(series) = selected.series.iter().position(|series| series.metric == Metric::Cpu)
    else {
        return Vec::new();
    };
    let (cpu_nanos, Spent { unoptimised, is_stated, loops }) =
        (selected.series[series].total, spent(selected));
    let found =
        unoptimised.iter().map(|(&id, paths)| (paths, LEAST_OPTIMISED, Site::of_work(id, None)));
    let unoptimised = finding(evidence, found.collect(), cpu_nanos, |functions| {
        Problem::Unoptimised { functions, is_stated }
    });

    let (facts, widest_bits) =
        (loop_facts(selected, series), selected.widest_vectors().unwrap_or(0));
    let those = |is_wanted: &dyn Fn(Width) -> bool| {
        let wanted = loops.iter().filter(|(id, (paths, _))| {
            let facts = &facts[id.index()];
            // A loop without arrays is a recurrence, which cannot be vectorised. An outer loop is
            // not where the work is.
            facts.marks.contains(Marks::FLOATING | Marks::ARRAYS)
                && facts.is_innermost
                && is_wanted(facts.width())
                && nanos_on(paths) as f64 >= HOT_SHARE * cpu_nanos as f64
        });
        let found = wanted.map(|(&id, (paths, routine))| {
            let hot = hot_loop(selected, id, &facts[id.index()], routine);
            let used = f64::from(hot.vector_bits.unwrap_or(DOUBLE_BITS));
            (paths, used / f64::from(widest_bits.max(2 * DOUBLE_BITS)), hot)
        });
        found.collect::<Vec<_>>()
    };
    let scalar =
        finding(evidence, those(&|width| width == Width::Scalar), cpu_nanos, Problem::ScalarLoops);
    let is_narrow =
        |width| selected.vector_bits(width).is_some_and(|bits| (1..widest_bits).contains(&bits));
    let narrow = finding(evidence, those(&is_narrow), cpu_nanos, |loops| Problem::NarrowVectors {
        loops,
        widest_bits,
    });
    [unoptimised, scalar, narrow].into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_flags_are_known_in_each_spelling() {
        for (compiler, level, target) in [
            ("GNU C17 12.2.0 -mtune=generic -march=x86-64 -g -O2", false, false),
            ("GNU C99 12.2.0 -mtune=generic -march=x86-64 -g -O5", true, false),
            ("GNU Fortran2008 12.2.0 -march=znver3 -mavx2 -O3 -O1", false, true),
            ("GNU C17 14.1.0 -mcpu=neoverse-v2 -Ofast", true, true),
            ("Debian clang version 14.0.6", false, false),
        ] {
            let flags = flags_of(compiler);
            assert_eq!((flags.has_level, flags.has_target), (level, target), "{compiler}");
        }
    }
}
