//! Machine code with the cost of each instruction.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use hpcrun_unwinder::Disassembled;

use super::amounts::{Amount, Amounts, main_amount};
use super::annotate::with_regions;
use super::selected::Selected;
use super::tree_sums::sum_by;
use crate::model::{FileId, FunctionId, Id, Routine, RoutineId};

pub struct AnnotatedInstruction<'a> {
    pub code: Disassembled<'a>,
    /// The path and number of the instruction's source line, and the file's id if the profile has
    /// one.
    pub line: Option<(&'a str, u32, Option<FileId>)>,
    pub amounts: Amounts,
}

pub struct AnnotatedRoutine<'a> {
    pub routine: &'a Routine,
    pub instructions: Vec<AnnotatedInstruction<'a>>,
}

/// A routine's amounts in each series, by the offset of the instruction.
type Costs = BTreeMap<u32, Vec<Amount>>;

fn costs(selected: &Selected) -> BTreeMap<RoutineId, Costs> {
    let (nodes, mut costs) = (&selected.profile.nodes, BTreeMap::<RoutineId, Costs>::new());
    for (position, series) in selected.series.iter().enumerate() {
        let mut add = |(routine, offset), own, total| {
            let nothing = || vec![Amount::default(); selected.series.len()];
            let amount =
                &mut costs.entry(routine).or_default().entry(offset).or_insert_with(nothing)
                    [position];
            (amount.own, amount.total) = (amount.own + own, amount.total + total);
        };
        let instruction =
            |index: usize| selected.code.location(nodes[index].label).instruction?.routine;
        sum_by(nodes, &series.by_path, instruction)
            .into_iter()
            .for_each(|(at, sum)| add(at, 0, sum.total));
        for (placed, &cost) in
            selected.placed.iter().zip(&series.by_path).filter(|path| *path.1 > 0)
        {
            placed.and_then(|placed| placed.instruction?.routine).inspect(|&at| add(at, cost, 0));
        }
    }
    costs
}

/// Annotates the compiled functions that hold sampled code of `functions` and `files`, which may be
/// inlined, the hottest first. With neither, it takes only the hottest of all.
pub fn annotate_assembly<'a>(
    selected: &Selected<'a>,
    functions: Option<Vec<FunctionId>>,
    files: Option<Vec<FileId>>,
) -> anyhow::Result<Vec<AnnotatedRoutine<'a>>> {
    let (code, machine) = (selected.code, &selected.code.machine);
    let is_wanted = with_regions(code, functions.as_deref());
    let (mut is_chosen, mut in_frame) = (vec![false; machine.routines.len()], Vec::<bool>::new());
    for node in &selected.profile.nodes {
        let location = code.location(node.label);
        let is_in_file =
            |files: &Vec<FileId>| location.line.is_some_and(|line| files.contains(&line.file));
        let is_inside =
            location.is_inlined && node.parent.is_some_and(|parent| in_frame[parent.index()]);
        in_frame.push(
            is_inside
                || is_wanted[location.function.index()] && files.as_ref().is_none_or(is_in_file),
        );
        if let Some((routine, _)) = location.instruction.and_then(|instruction| instruction.routine)
        {
            is_chosen[routine.index()] |= in_frame[in_frame.len() - 1];
        }
    }
    let mut chosen: Vec<_> =
        costs(selected).into_iter().filter(|(routine, _)| is_chosen[routine.index()]).collect();
    chosen.sort_by_key(|(_, costs)| {
        Reverse(costs.values().map(|amounts| amounts[0].own).sum::<u64>())
    });
    if functions.is_none() && files.is_none() {
        chosen.truncate(1);
    }
    ensure!(
        !chosen.is_empty(),
        "no instruction of that has any cost in this selection. The profile has no machine code of \
         MPI, OpenMP or libc, of generated code, or of a binary that was gone before the merge."
    );
    let annotated = chosen.into_iter().filter_map(|(id, costs)| {
        let routine = &machine.routines[id.index()];
        let (listing, files) = routine.listing.as_ref()?;
        let mut all = listing.disassemble().into_iter().peekable();
        let instructions = std::iter::from_fn(|| {
            let own = all.next()?;
            // A caller's address is the last byte of its call.
            let offset = |one: &Disassembled| one.address.wrapping_sub(routine.start) as u32;
            let here =
                costs.range(offset(&own)..all.peek().map_or(u32::MAX, offset).max(offset(&own)));
            let amounts = selected.amounts(|series| {
                let add = |sum: Amount, one: Amount| Amount {
                    own: sum.own + one.own,
                    total: sum.total + one.total,
                };
                here.clone().map(|at| at.1[series]).fold(Amount::default(), add)
            });
            let line = own.line.map(|(file, number)| match files[file] {
                Some(id) => (code.file(id).path.as_str(), number, Some(id)),
                None => (listing.files[file].as_str(), number, None),
            });
            Some(AnnotatedInstruction { code: own, line, amounts })
        });
        Some(AnnotatedRoutine { routine, instructions: instructions.collect() })
    });
    Some(annotated.collect::<Vec<_>>()).filter(|annotated| !annotated.is_empty()).context(
        "that has no lines and almost no time of its own, so the profile does not keep its machine code. \
         Build it with -g.",
    )
}

impl AnnotatedInstruction<'_> {
    pub fn main(&self) -> Amount {
        main_amount(&self.amounts)
    }
}
