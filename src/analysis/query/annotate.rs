//! Source text with the cost of each line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};

use super::amounts::{Amount, Amounts, Scope, main_amount};
use super::selected::Selected;
use super::source_lines::{Attribution, attribute_lines};
use super::tree_sums::{amounts_by, sum_by};
use crate::model::{Code, FileId, Function, FunctionId, Id};

/// Lines shown on each side of one that has a cost.
const CONTEXT: u32 = 3;

pub struct AnnotatedLine<'a> {
    pub number: u32,
    /// The line's own cost, which includes the code without lines that it calls.
    pub own: u64,
    pub total: u64,
    pub amounts: Amounts,
    pub text: Option<&'a str>,
}

pub struct AnnotatedFile<'a> {
    pub file: FileId,
    /// The function that was asked for, or chosen.
    pub function: Option<FunctionId>,
    /// The lines that have a cost and their context, in ascending order.
    pub lines: Vec<AnnotatedLine<'a>>,
}

/// For each function, whether it is one of `functions` or an OpenMP region of one. `None` selects
/// all.
pub fn with_regions(code: &Code, functions: Option<&[FunctionId]>) -> Vec<bool> {
    let hosts = functions.into_iter().flatten().map(|&id| &code.function(id).name);
    let hosts: Vec<_> = hosts.collect();
    let is_wanted = |(index, function): (usize, &Function)| {
        functions.is_none_or(|wanted| wanted.contains(&FunctionId::from_index(index)))
            || function.region().is_some_and(|region| hosts.contains(&&region.host))
    };
    code.functions.iter().enumerate().map(is_wanted).collect()
}

/// Annotates the lines that are in both `functions` and `files`, the hottest file first. With
/// neither, it takes the hottest function that has lines.
pub fn annotate<'a>(
    selected: &Selected<'a>,
    functions: Option<Vec<FunctionId>>,
    files: Option<Vec<FileId>>,
) -> anyhow::Result<Vec<AnnotatedFile<'a>>> {
    let (code, attributions) = (selected.code, attribute_lines(selected));
    let functions = match functions {
        None if files.is_none() => Some(vec![hottest(selected, &attributions)?]),
        chosen => chosen,
    };
    let is_wanted = with_regions(code, functions.as_deref());
    let sums = amounts_by(selected, &selected.extra_series(Scope::Code), |index| {
        let Attribution { line, function, .. } = attributions[index]?;
        let is_in_file = files.as_ref().is_none_or(|files| files.contains(&line.file));
        (is_wanted[function.index()] && is_in_file).then_some(line)
    });
    ensure!(
        !sums.is_empty(),
        "no source line of that has any cost in this selection. If it was built without -g, \
         rebuild it with -g; for a library, MPI, OpenMP or libc, add --internals."
    );
    let mut by_file = BTreeMap::<FileId, BTreeMap<u32, _>>::new();
    for (line, _, sum) in sums {
        by_file.entry(line.file).or_default().insert(line.number, sum);
    }
    let annotated = by_file.into_iter().map(|(file, sums)| {
        let text: Vec<_> = code.file(file).text.iter().flat_map(|text| text.lines()).collect();
        let near = |&number: &u32| {
            number.saturating_sub(CONTEXT).max(1)
                ..=number.saturating_add(CONTEXT).min(text.len() as u32)
        };
        let numbers: BTreeSet<u32> =
            sums.keys().flat_map(near).chain(sums.keys().copied()).collect();
        let lines = numbers.into_iter().map(|number| {
            let amounts = sums
                .get(&number)
                .cloned()
                .unwrap_or_else(|| selected.amounts(|_| Amount::default()));
            let Amount { own, total } = main_amount(&amounts);
            let text = text.get((number as usize).wrapping_sub(1)).copied();
            AnnotatedLine { number, own, total, amounts, text }
        });
        let function = functions.as_ref().and_then(|functions| functions.first().copied());
        AnnotatedFile { file, function, lines: lines.collect() }
    });
    let mut annotated: Vec<_> = annotated.collect();
    annotated.sort_by_key(|file| Reverse(file.lines.iter().map(|line| line.own).sum::<u64>()));
    Ok(annotated)
}

fn hottest(
    selected: &Selected,
    attributions: &[Option<Attribution>],
) -> anyhow::Result<FunctionId> {
    // Time in the function itself comes first: `main` is seldom what people want to see.
    // A library's headers are compiled into it, and count as its own.
    let module = |id| selected.code.function(id).module;
    let own_code = |index: usize| {
        let Attribution { function, callee, .. } = attributions[index]?;
        let is_header = |callee| selected.is_library[index] && module(callee) == module(function);
        callee.is_none_or(is_header).then_some(function)
    };
    let sums = sum_by(&selected.nodes, selected.own(), own_code);
    let hottest =
        sums.into_iter().max_by_key(|(function, sum)| (sum.own, Reverse(sum.total), *function));
    hottest.map(|(function, _)| function).context(
        "no sample has a source line. Build the program with -g, which does not slow it, or see \
         `hpcrun-rs report --by function`.",
    )
}
