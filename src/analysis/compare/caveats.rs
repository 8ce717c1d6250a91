//! Warnings about runs that are not comparable: unfinished ones, or different programs, metrics,
//! CPUs or measured parts.

use std::collections::BTreeSet;

use super::matching::{Matcher, has_text_of_build};
use super::named::NamedRun;
use crate::analysis::query::selected::Selected;
use crate::model::{Exit, FileId, FrameKind, Function, Origin};

/// Nearly all programs have these functions, so sharing them does not make two programs the same.
const COMMON_FUNCTIONS: [&str; 3] = ["_start", "main", "MAIN__"];

fn comma_list(all: impl IntoIterator<Item = String>, nothing: &str) -> String {
    let all: BTreeSet<_> = all.into_iter().collect();
    all.into_iter().reduce(|all, one| format!("{all}, {one}")).unwrap_or(nothing.into())
}

/// The program that has the most time under it.
fn program(selected: &Selected) -> String {
    let (code, mut costs) = (selected.code, vec![0; selected.code.modules.len()]);
    let mut programs = Vec::new();
    for (node, cost) in selected.nodes.iter().zip(selected.own()) {
        let function = code.function_at(node.label);
        let above = node.parent.and_then(|parent| programs[parent.0 as usize]);
        let own = function.module.filter(|_| function.origin == Origin::Program);
        // A Python job is its outermost script, whatever that imports or compiles.
        let is_part = matches!(function.kind, FrameKind::Interpreted | FrameKind::Generated);
        programs.push(if is_part { above.or(own) } else { own.or(above) });
        programs[programs.len() - 1].inspect(|module| costs[module.0 as usize] += cost);
    }
    let most = code.modules.iter().zip(costs).filter(|one| one.1 > 0).max_by_key(|one| one.1);
    most.map_or("no sampled program", |most| most.0.name()).into()
}

fn own_functions<'a>(selected: &Selected<'a>) -> BTreeSet<&'a str> {
    let own = selected.code.functions.iter().filter(|function| function.origin == Origin::Program);
    let names = own.filter(|function| function.has_source_name()).map(Function::host_name);
    names.filter(|name| !COMMON_FUNCTIONS.contains(name)).collect()
}

/// Returns a warning if `fact` is not the same for all runs.
fn differing(runs: &[NamedRun], what: &str, fact: impl Fn(&Selected) -> String) -> Option<String> {
    let first = fact(&runs[0].selected);
    let (name, other) =
        runs[1..].iter().map(|run| (&run.name, fact(&run.selected))).find(|run| run.1 != first)?;
    Some(format!("the {what} differ: {} has {first}, and {name} has {other}.", runs[0].name))
}

/// Returns a warning if the program was rebuilt and the lines of one of its files cannot be
/// followed.
fn untraceable_files(run: &NamedRun, last: &NamedRun) -> Option<String> {
    let (from, to) = (run.selected.code, last.selected.code);
    let builds = |run: &NamedRun| {
        let machine = &run.selected.code.machine;
        let listed = machine.routines.iter().filter(|routine| routine.compiler.is_some());
        listed
            .map(|routine| machine.builds[routine.build as usize].1.clone())
            .collect::<BTreeSet<_>>()
    };
    let own = from
        .locations
        .iter()
        .filter(|location| from.function(location.function).origin == Origin::Program);
    let own: BTreeSet<_> = own.filter_map(|location| Some(location.line?.file)).collect();
    let matcher = Matcher::new(from, to);
    let lacks_text = |file: &FileId| {
        matcher.files[file.0 as usize].is_some_and(|new| {
            !has_text_of_build(from.file(*file)) || !has_text_of_build(to.file(new))
        })
    };
    let file = own.into_iter().find(lacks_text).filter(|_| builds(run) != builds(last))?;
    Some(format!(
        "the builds differ, and {} or {} lacks the text that {} had at its build. So its lines are matched by number, even if they moved.",
        run.name,
        last.name,
        from.file(file).name()
    ))
}

/// With `counts_workers`, the runs should also have the same number of ranks.
pub fn caveats(runs: &[NamedRun], counts_workers: bool) -> Vec<String> {
    let mut caveats = Vec::new();
    for NamedRun { name, selected } in runs {
        let run = &selected.profile.run;
        if !run.finished {
            caveats.push(format!("{name} did not finish, or a journal of it is missing or damaged, so it is only part of a run."));
        } else if let Some(exit) = run.exit.filter(|&exit| exit != Exit::SUCCESS) {
            caveats.push(format!("{name} ended with {exit}, so it may be only part of a run."));
        }
        if run.has_inner_launcher {
            caveats.push(format!(
                "the command of {name} started a launcher itself, so its ranks are not told apart."
            ));
        }
    }
    let (first, last) = (&runs[0], &runs[runs.len() - 1]);
    let unrelated = runs[1..].iter().find_map(|run| {
        let [one, other] = [first, run].map(|run| own_functions(&run.selected));
        let (example, counter_example) = one.first().zip(other.first()).filter(|_| one.is_disjoint(&other))?;
        Some(format!("the programs differ: {} has functions such as {example}, and {} has only others, such as {counter_example}.", first.name, run.name))
    });
    caveats.extend(differing(runs, "programs", program).or(unrelated));
    caveats.extend(differing(runs, "symbols", |selected| {
        let own =
            selected.code.functions.iter().filter(|function| function.origin == Origin::Program);
        let has_names = own.clone().any(Function::has_source_name);
        if has_names || own.count() == 0 {
            "the names of its functions"
        } else {
            "a stripped program"
        }
        .into()
    }));
    caveats.extend(differing(runs, "metrics", |selected| {
        comma_list(
            selected.profile.counters.iter().map(|counter| counter.canonical.clone()),
            "no counters",
        )
    }));
    caveats.extend(differing(runs, "definitions of the metric", |selected| {
        comma_list(
            selected
                .metric()
                .counter(selected.profile)
                .into_iter()
                .flat_map(|counter| counter.formulas.clone()),
            "time",
        )
    }));
    caveats.extend(differing(runs, "CPUs", |selected| {
        comma_list(selected.profile.hosts.iter().map(|host| host.cpu.model.clone()), "none")
    }));
    caveats.extend(differing(runs, "measured parts", |selected| {
        if selected.profile.run.paused_nanos > 0 {
            "a delay, a duration or pauses"
        } else {
            "the whole run"
        }
        .into()
    }));
    if counts_workers {
        let ranks = |selected: &Selected| selected.profile.run.ranks.len().to_string();
        caveats.extend(differing(runs, "numbers of ranks", ranks));
    }
    caveats.extend(runs[..runs.len() - 1].iter().find_map(|run| untraceable_files(run, last)));
    caveats
}
