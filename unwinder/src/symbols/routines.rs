//! The real functions of an image, each decoded once: their loops, and their listings.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::dwarf::DebugInfo;
use super::namer::Namer;
use super::source::{CompiledLoop, SourceUnit, Surroundings, Twin};
use super::source_loops::SourceLoops;
use super::twins::twins_at;
use crate::arch::{Flow, Operation, Optimisation, Target, Width};
use crate::loops::{Listing, Structure};

/// A function with more bytes than this is not decoded.
const LARGEST_FUNCTION: u64 = 4 << 20;
/// Functions of the runtimes that do not return, and the starts of such names.
const FINAL: [&str; 7] =
    ["abort", "exit", "_exit", "_Exit", "longjmp", "_Unwind_Resume", "std::terminate"];
const FINAL_STARTS: [&str; 11] = [
    "__assert",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "__cxa_bad_",
    "std::__throw_",
    "std::__glibcxx_assert",
    "_gfortran_runtime_error",
    "_gfortran_os_error",
    "_gfortran_stop_",
    "_gfortran_error_stop_",
];

struct Routine {
    end: u64,
    compiler: Option<Arc<str>>,
    optimisation: Optimisation,
    decoded: Option<(Structure, SourceLoops)>,
    unit: Option<Arc<SourceUnit>>,
    twins: Vec<Twin>,
}

#[derive(Default)]
pub(super) struct Routines {
    known: FxHashMap<u64, Routine>,
    returns: FxHashMap<Target, bool>,
}

impl Namer {
    fn bytes(&self, function: &Range<u64>) -> Option<Vec<u8>> {
        let length =
            Some(function.end - function.start).filter(|&length| length <= LARGEST_FUNCTION)?;
        let mut bytes = vec![0; length as usize];
        (self.elf.as_ref()?.read_code(function.start, &mut bytes) == bytes.len()).then_some(bytes)
    }

    fn operations(&self, function: &Range<u64>) -> Option<Vec<Operation>> {
        self.elf.as_ref()?.instruction_set()?.operations(function.start, &self.bytes(function)?)
    }

    /// Whether a call of `target` comes back. In doubt, it does.
    fn returns(&self, target: Target) -> bool {
        let (name, start) =
            self.elf.as_ref().map(|elf| self.table.callee(elf, target)).unwrap_or_default();
        let is_final = |name: &str| {
            FINAL.contains(&name) || FINAL_STARTS.iter().any(|part| name.starts_with(part))
        };
        let has_way_out = |function: Range<u64>| {
            let leaves = |operation: &Operation| match operation.flow {
                Flow::Jump(to) | Flow::Branch(to) => !function.contains(&to),
                flow => matches!(flow, Flow::Leave | Flow::Dispatch),
            };
            self.operations(&function).is_none_or(|operations| operations.iter().any(leaves))
        };
        !name.as_deref().is_some_and(is_final)
            && start.and_then(|start| self.function_around(start)).is_none_or(has_way_out)
    }
}

impl Routines {
    pub fn surroundings(
        &mut self,
        address: u64,
        namer: &Namer,
        mut debug: Option<&mut DebugInfo>,
    ) -> Option<Surroundings> {
        let (function, Self { known, returns }) =
            (namer.elf.as_ref().and(namer.function_around(address))?, self);
        let routine = known.entry(function.start).or_insert_with(|| {
            let operations = namer.operations(&function);
            let compiler = debug.as_ref().and_then(|debug| debug.compiler(address));
            let optimisation =
                Optimisation::of(compiler.as_deref(), operations.as_deref().unwrap_or_default());
            let decoded = operations.map(|operations| {
                let returns =
                    |target| *returns.entry(target).or_insert_with(|| namer.returns(target));
                let structure = Structure::of(&operations, function.end, returns);
                let loops =
                    SourceLoops::of(function.start, &structure, namer, debug.as_deref_mut());
                (structure, loops)
            });
            let unit = debug.as_deref_mut().and_then(|debug| debug.source_unit(address));
            let twins = twins_at(function.start, namer, debug.as_deref_mut());
            let (end, compiler) = (function.end, compiler.map(Into::into));
            Routine { end, compiler, optimisation, decoded, unit, twins }
        });
        let loops = routine.decoded.as_ref().and_then(|(structure, loops)| {
            loops_around(address, structure, loops, debug.as_deref())
        });
        let Routine { compiler, optimisation, unit, twins, .. } = routine;
        Some(Surroundings {
            routine: function.start,
            compiler: compiler.clone(),
            optimisation: *optimisation,
            loops,
            unit: unit.clone(),
            twins: twins.clone(),
        })
    }

    pub fn listing(&self, start: u64, namer: &Namer, debug: Option<&DebugInfo>) -> Option<Listing> {
        let (routine, elf) = (self.known.get(&start)?, namer.elf.as_ref()?);
        let (function, offset) =
            (start..routine.end, |address: u64| address.saturating_sub(start) as u32);
        let mut files = Vec::<String>::new();
        let rows = debug.into_iter().flat_map(|debug| debug.rows(function.clone()));
        let lines = rows.map(|(address, _, file, line)| {
            let known = files.iter().rposition(|known| known == file).unwrap_or(files.len());
            files.extend((known == files.len()).then(|| file.into()));
            (offset(address), (known as u32, line))
        });
        let mut lines: Vec<_> = lines.collect();
        lines.dedup_by_key(|row| row.1);
        let depths = routine.decoded.iter().flat_map(|(structure, loops)| {
            structure.blocks.iter().map(|block| {
                (offset(block.start), nest_of(block.innermost, structure, loops).len() as u32)
            })
        });
        let mut depths: Vec<_> = depths.collect();
        depths.dedup_by_key(|block| block.1);
        let mut names = FxHashMap::default();
        let callees = namer.operations(&function).into_iter().flatten().filter_map(|operation| {
            let Flow::Call(target) = operation.flow else { return None };
            let name = names.entry(target).or_insert_with(|| namer.table.callee(elf, target).0);
            Some((offset(operation.address), name.clone()?))
        });
        let (architecture, bytes) =
            (elf.instruction_set()?.architecture(), namer.bytes(&function)?);
        Some(Listing {
            architecture,
            start,
            bytes,
            files,
            lines,
            depths,
            callees: callees.collect(),
        })
    }
}

/// The source loops around a block, outermost first, each with its innermost machine copy.
fn nest_of(
    innermost: Option<usize>,
    structure: &Structure,
    loops: &SourceLoops,
) -> Vec<(usize, usize)> {
    let mut nest = Vec::<(usize, usize)>::new();
    for machine in structure.around(innermost) {
        let source = loops.of_machine[machine];
        nest.extend(nest.iter().all(|known| known.0 != source).then_some((source, machine)));
    }
    nest.reverse();
    nest
}

fn loops_around(
    address: u64,
    structure: &Structure,
    loops: &SourceLoops,
    debug: Option<&DebugInfo>,
) -> Option<Vec<CompiledLoop>> {
    let block = structure.block_at(address)?;
    let copies = nest_of(block.innermost, structure, loops);
    let mut nest: Vec<_> = copies.iter().map(|copy| copy.0).collect();
    if let Some(debug) = debug.filter(|_| loops.have_lines()) {
        loops.complete(&mut nest, &debug.raw_frames(address).unwrap_or_default());
    }
    let loops_around = nest.iter().map(|&source| {
        let copy = copies.iter().find(|copy| copy.0 == source).map(|copy| &structure.loops[copy.1]);
        let (width, marks) =
            copy.map_or((Width::Scalar, block.marks), |copy| (copy.width, copy.marks));
        // The vectors in an outer loop's copy are mostly the remainder of an inner one.
        let width = if loops.has_inner(source) { Width::Scalar } else { width };
        let width = block.width.filter(|_| nest.last() == Some(&source)).unwrap_or(width);
        CompiledLoop { source: loops.all[source].described.clone(), width, marks }
    });
    Some(loops_around.collect())
}
