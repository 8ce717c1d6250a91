//! Which loop of the source each loop of the machine code is a copy of.
//!
//! Debug information does not describe loops. But compilers give the line of a `for` or `do` to the
//! branch that repeats it, in every copy.

use std::ops::Range;
use std::sync::Arc;

use gimli::UnitOffset;
use rustc_hash::FxHashMap;

use super::dwarf::{DebugInfo, RawFrame};
use super::namer::Namer;
use super::source::SourceLoop;
use crate::arch::Width;
use crate::loops::Structure;

/// A function's prologue is within this many rows of the line table.
const PROLOGUE_ROWS: usize = 50;
/// A line is one of a loop's main lines if its largest line has at most this many times its code.
const MAIN_LINE_RATIO: u64 = 4;

/// The loops of one real function.
#[derive(Default)]
pub(super) struct SourceLoops {
    pub all: Vec<Known>,
    /// For each machine loop, a position in `all`.
    pub of_machine: Vec<usize>,
}

pub(super) struct Known {
    pub described: Arc<SourceLoop>,
    /// The function or inlined call that the loop's lines belong to.
    owner: Option<UnitOffset>,
    /// A source loop that contains a copy of this one.
    parent: Option<usize>,
}

/// Code of one line, and how many bytes it has.
type Piece<'a> = (Vec<RawFrame<'a>>, u64);

#[derive(Clone)]
struct Extent {
    owner: Option<UnitOffset>,
    file: String,
    first: u32,
    last: u32,
    /// An instruction that is in `owner`.
    test: u64,
}

/// `pieces` are the loop's code, with that of the loops inside it.
fn extent_of(tests: &[u64], pieces: &[&Piece], debug: &DebugInfo) -> Option<Extent> {
    let tests = tests.iter().filter_map(|&test| Some((test, debug.raw_frames(test).ok()?)));
    let tests: Vec<_> = tests.filter(|(_, frames)| !frames.is_empty()).collect();
    let (test, frames) = tests.first()?;
    let is_in = |other: &[RawFrame], depth: usize| {
        other.get(depth).is_some_and(|at| at.entry == frames[depth].entry)
    };
    let bytes = |holds: &dyn Fn(&[RawFrame]) -> bool| -> u64 {
        pieces.iter().filter(|piece| holds(&piece.0)).map(|piece| piece.1).sum()
    };
    // In `while (next(&it))`, the only test is in an inlined function, and the loop is not.
    let all = bytes(&|_| true);
    let holds_loop = |&depth: &usize| {
        tests.iter().all(|test| is_in(&test.1, depth))
            && 2 * bytes(&|piece| is_in(piece, depth)) > all
    };
    let depth = (1..frames.len()).take_while(holds_loop).last().unwrap_or(0);
    let placed = tests.iter().filter_map(|(_, frames)| frames.get(depth));
    let (mut first, file) = placed.filter_map(|at| at.line.zip(at.file)).min()?;
    let line_of = |piece: &[RawFrame]| {
        piece.get(depth).filter(|at| at.file == Some(file) && is_in(piece, depth))?.line
    };
    let lines = || pieces.iter().filter_map(|piece| line_of(&piece.0));
    let last = lines().fold(first, u32::max);
    // The test of `do ... while` is at its end.
    if 2 * bytes(&|piece| line_of(piece).is_some_and(|line| line < first)) > all {
        first = lines().fold(first, u32::min);
    }
    Some(Extent { owner: frames[depth].entry, file: file.into(), first, last, test: *test })
}

fn pieces<'a>(blocks: &[Range<u64>], debug: &'a DebugInfo) -> Vec<Piece<'a>> {
    let pieces = blocks.iter().flat_map(|block| {
        // A row that starts before a block only runs on into it, and may be anybody's.
        let rows = debug.rows(block.clone()).filter(|row| row.0 >= block.start);
        rows.filter_map(|(start, length, ..)| {
            Some((debug.raw_frames(start).ok()?, length.min(block.end - start)))
        })
    });
    pieces.collect()
}

fn extents(start: u64, structure: &Structure, debug: &DebugInfo) -> Vec<Option<Extent>> {
    let loops = &structure.loops;
    let own: Vec<_> = loops.iter().map(|machine| pieces(&machine.own, debug)).collect();
    let mut families = vec![Vec::new(); own.len()];
    for (index, pieces) in own.iter().enumerate() {
        structure.around(Some(index)).for_each(|outer| families[outer].push(&pieces[..]));
    }
    let rough = loops.iter().zip(&families).map(|(machine, family)| {
        let body: Vec<_> = family.iter().copied().flatten().collect();
        let extent = extent_of(&machine.tests, &body, debug)?;
        let main_lines = extent.main_lines(family);
        Some((extent, main_lines))
    });
    let rough: Vec<_> = rough.collect();
    let mut extents = Vec::<Option<Extent>>::new();
    for ((machine, family), found) in loops.iter().zip(families).zip(&rough) {
        let mut body: Vec<_> = family.into_iter().flatten().collect();
        let (mut extent, mut room) = (None, 0..u32::MAX);
        if let Some((first_try, main_lines)) = found {
            // An instruction can have a line of another loop, as when both were given one register.
            room = first_try.room_among(main_lines, &rough);
            let pieces = body.len();
            body.retain(|piece| {
                first_try.line_of(&piece.0).is_none_or(|line| room.contains(&line))
            });
            let has_strays = body.len() < pieces;
            extent = if has_strays {
                extent_of(&machine.tests, &body, debug)
            } else {
                Some(first_try.clone())
            };
        }
        if let Some(extent) = extent.as_mut().filter(|_| machine.width != Width::Scalar)
            && let Some(compiler) = debug.compiler(machine.header)
            && compiler.starts_with(if extent.first == extent.last {
                "GNU "
            } else {
                "GNU Fortran"
            })
        {
            let outer = machine.parent.and_then(|parent| extents[parent].as_ref());
            let outer = outer.filter(|outer| outer.owner == extent.owner).map(|outer| outer.first);
            // The prologue has the line of the function's heading.
            let before = debug.rows(start..machine.header).take(PROLOGUE_ROWS);
            let heading =
                || before.filter_map(|row| extent.line_of(&debug.raw_frames(row.0).ok()?)).min();
            let above = outer.or_else(heading).unwrap_or(0).max(room.start.saturating_sub(1));
            extent.find_heading(above, &body, &pieces(&machine.blocks_after, debug));
        }
        extents.push(extent);
    }
    extents
}

impl Extent {
    fn line_of(&self, frames: &[RawFrame]) -> Option<u32> {
        frames
            .iter()
            .find(|frame| frame.entry == self.owner)
            .filter(|frame| frame.file == Some(&self.file))?
            .line
    }

    /// The lines from the first to the last that has much of the code of any loop in this `family`.
    fn main_lines(&self, family: &[&[Piece]]) -> Range<u32> {
        let lines = family.iter().flat_map(|own| {
            let mut bytes = FxHashMap::<u32, u64>::default();
            for (line, length) in
                own.iter().filter_map(|piece| Some((self.line_of(&piece.0)?, piece.1)))
            {
                *bytes.entry(line).or_default() += length;
            }
            let most = bytes.values().copied().max().unwrap_or(0);
            bytes
                .into_iter()
                .filter(move |line| MAIN_LINE_RATIO * line.1 >= most)
                .map(|line| line.0)
        });
        let lines: Vec<_> = lines.collect();
        let ends = lines.iter().min().zip(lines.iter().max());
        ends.map_or(0..u32::MAX, |(&first, &last)| first..last.saturating_add(1))
    }

    /// The lines that lie between the main lines of the loops before this one and of those after it.
    fn room_among(&self, own: &Range<u32>, all: &[Option<(Self, Range<u32>)>]) -> Range<u32> {
        let others = all
            .iter()
            .flatten()
            .filter(|(other, _)| other.owner == self.owner && other.file == self.file);
        let before = others.clone().map(|other| other.1.end).filter(|&end| end <= own.start);
        let after = others.map(|other| other.1.start).filter(|&start| start >= own.end);
        before.max().unwrap_or(0)..after.min().unwrap_or(u32::MAX)
    }

    /// GCC can give the test of a vector copy no line, so that it seems to be a statement of the body.
    /// The `do` or `for` then shows only in the remainder, on a line below `above`.
    fn find_heading(&mut self, above: u32, body: &[&Piece], blocks_after: &[Piece]) {
        let body =
            body.iter().filter_map(|piece| self.line_of(&piece.0)).filter(|&line| line > above);
        let first = body.fold(self.first, u32::min);
        let after = blocks_after.iter().rev().filter_map(|piece| self.line_of(&piece.0));
        let remainder = after.skip_while(|line| !(first..=self.last).contains(line));
        self.first =
            remainder.filter(|line| (above + 1..first).contains(line)).max().unwrap_or(first);
    }
}

impl SourceLoops {
    pub fn of(
        start: u64,
        structure: &Structure,
        namer: &Namer,
        mut debug: Option<&mut DebugInfo>,
    ) -> Self {
        let mut extents = debug
            .as_deref()
            .map(|debug| extents(start, structure, debug))
            .unwrap_or_default()
            .into_iter();
        let (mut loops, mut positions) = (Self::default(), FxHashMap::default());
        let mut real = None;
        for machine in &structure.loops {
            let extent = extents.next().flatten();
            let key =
                extent.as_ref().map(|extent| (extent.owner, extent.file.clone(), extent.first));
            let position =
                key.map_or(loops.all.len(), |key| *positions.entry(key).or_insert(loops.all.len()));
            if position == loops.all.len() {
                let inlined =
                    extent.as_ref().zip(debug.as_deref_mut()).and_then(|(extent, debug)| {
                        let mut described = debug.frames(extent.test, None);
                        let depth =
                            described.entries.iter().position(|&entry| Some(entry) == extent.owner);
                        Some(described.frames.swap_remove(depth.filter(|&depth| depth > 0)?))
                    });
                let frame = inlined.unwrap_or_else(|| {
                    let outermost =
                        || namer.place(machine.header, debug.as_deref_mut()).frames.swap_remove(0);
                    real.get_or_insert_with(outermost).clone()
                });
                let described = Arc::new(SourceLoop {
                    function: frame.function,
                    lines: extent
                        .as_ref()
                        .map(|extent| (extent.file.clone(), extent.first, extent.last)),
                    offset: (machine.header - start) as u32,
                });
                loops.all.push(Known {
                    described,
                    owner: extent.as_ref().and_then(|extent| extent.owner),
                    parent: None,
                });
            }
            let known = &mut loops.all[position];
            if let Some(((.., last), extent)) =
                Arc::make_mut(&mut known.described).lines.as_mut().zip(extent)
            {
                *last = extent.last.max(*last);
            }
            let parent = machine.parent.map(|parent| loops.of_machine[parent]);
            known.parent = known.parent.or(parent.filter(|&parent| parent != position));
            loops.of_machine.push(position);
        }
        loops
    }

    pub fn has_inner(&self, outer: usize) -> bool {
        self.all.iter().any(|known| known.parent == Some(outer))
    }

    pub fn have_lines(&self) -> bool {
        self.all.iter().any(|known| known.described.lines.is_some())
    }

    /// Adds to `nest`, which is outermost first, the loops that the code is a peeled part of.
    pub fn complete(&self, nest: &mut Vec<usize>, frames: &[RawFrame]) {
        let covers = |known: &Known| {
            let at = frames.iter().find(|frame| frame.entry == known.owner);
            at.zip(known.described.lines.as_ref()).is_some_and(|(at, (file, first, last))| {
                at.file == Some(file)
                    && at.line.is_some_and(|line| (*first..=*last).contains(&line))
            })
        };
        while let Some(outer) = nest.first().and_then(|&first| self.all[first].parent)
            && !nest.contains(&outer)
        {
            nest.insert(0, outer);
        }
        let is_next = |nest: &[usize], index: usize| {
            self.all[index].parent == nest.last().copied()
                && !nest.contains(&index)
                && covers(&self.all[index])
        };
        while let Some(inner) = (0..self.all.len()).rfind(|&index| is_next(nest, index)) {
            nest.push(inner);
        }
    }
}
