//! Finding a thread's state in the interpreter, and following its frames.
//!
//! Threads are matched by address and not by id, since ids differ inside a container, and go stale at a
//! fork. A thread state is the right one if its innermost anchor lies in the thread's stack.

use std::iter::successors;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::code::{Code, CodeCache, Head};
use super::interpreter::Python;
use super::layout::{Anchors, Layout, Position};
use super::stack::{PythonFrame, PythonStack};
use crate::walk::CachedMemory;
use crate::{DEPTH_LIMIT, LiveMemory};

const INTERPRETER_LIMIT: usize = 256;
const THREAD_LIMIT: usize = 1 << 13;
/// A thread without Python costs about this many thread states for each sample, however many there are.
const STATES_PER_READ: usize = 16;
/// A list of frames is taken for a loop past this length. Only the innermost [`DEPTH_LIMIT`] are kept.
const CHAIN_LIMIT: usize = 1 << 17;
/// A thread state of 3.10 is smaller than this.
const STATE_BYTES: u64 = 512;
/// An entry frame's owner is this or higher.
const OWNED_BY_C: u8 = 3;
/// From 3.14, a frame's pointer to its code has flags in these bits.
const TAG_BITS: u64 = 3;
/// A frame that has not begun to run points this many bytes before its first instruction.
const BEFORE_START: i64 = -2;

/// Reads Python frames for one thread of the collector.
#[derive(Clone, Default)]
pub struct PythonReader {
    codes: CodeCache,
    /// What each thread had the last time, by the serial of its process and its id.
    states: FxHashMap<(u64, i32), Known>,
    reads: usize,
}

#[derive(Clone, Copy)]
enum Known {
    /// The address of its thread state, and the `pthread_t` in that.
    State(u64, u64),
    /// It had none, and is not searched for again in this many reads.
    Missing(usize),
}

/// A frame as the list has it.
struct Link {
    code: u64,
    /// As [`Layout::position`] says.
    instruction: u64,
    bytecode_copy: u32,
    anchor: u64,
}

/// A process that is being read.
#[derive(Clone, Copy)]
struct Target<'a> {
    python: &'a Python,
    layout: &'a Layout,
    memory: &'a dyn LiveMemory,
}

impl Target<'_> {
    fn field(&self, address: u64, offset: u64) -> Option<u64> {
        self.memory.word(address.checked_add(offset)?)
    }

    fn list(&self, first: Option<u64>, next: u64) -> impl Iterator<Item = u64> {
        successors(first, move |&item| self.field(item, next)).take_while(|&item| item != 0)
    }

    /// The thread states that a thread with this stack pointer may have. A thread's `pthread_t` lies just
    /// above its stack, except that the first thread's stack is above them all.
    /// Returns each with its `pthread_t`, and the number of all states.
    fn candidates(&self, sp: u64) -> (Vec<(u64, u64)>, usize) {
        let layout = self.layout;
        let first = self.field(self.python.runtime, layout.first_interpreter);
        let interpreters = self.list(first, layout.next_interpreter).take(INTERPRETER_LIMIT);
        let states = interpreters
            .flat_map(|own| self.list(self.field(own, layout.first_thread), layout.next_thread));
        let with_id = |state| Some((self.field(state, layout.thread_id)?, state));
        let all: Vec<_> = states.take(THREAD_LIMIT).filter_map(with_id).collect();
        let above = all.iter().map(|own| own.0).filter(|&id| id > sp).min();
        // Without anchors to tell, the first thread is taken to have the oldest state.
        let oldest = all.last().filter(|_| layout.anchors == Anchors::None).map(|own| own.0);
        let is_possible = |id| above.or(oldest).is_none_or(|wanted| id == wanted);
        (all.iter().rev().filter(|own| is_possible(own.0)).copied().collect(), all.len())
    }

    /// The frames of a thread `state`, innermost first. `None` if they make no sense, or if they are
    /// anchored outside `stack`.
    fn links(&self, state: u64, stack: &Range<u64>) -> Option<Vec<Link>> {
        let (layout, head) = (self.layout, Head::read(self.memory, state));
        let mut cframe = if layout.cframe == 0 { 0 } else { head.word(layout.cframe)? };
        let mut frame = match layout.is_frame_in_cframe {
            true => self.field(cframe, layout.current_frame)?,
            false => head.word(layout.current_frame)?,
        };
        (layout.cframe == 0 || stack.contains(&cframe)).then_some(())?;
        // From 3.11 frames lie side by side, so most need no read of their own.
        let blocks = CachedMemory::new(self.memory);
        let frames = if layout.position == Position::Pointer { &blocks } else { self.memory };
        let (mut links, mut anchored) = (Vec::<Link>::new(), 0);
        for _ in 0..CHAIN_LIMIT {
            if frame == 0 {
                let is_whole = anchored == links.len() || layout.position != Position::Pointer;
                return is_whole.then_some(links).filter(|links| !links.is_empty());
            }
            let head = Head::read(frames, frame);
            let (previous, mark) =
                (head.word(layout.previous_frame)?, head.byte(layout.entry_mark)?);
            let is_entry = layout.anchors == Anchors::EntryFrame && mark >= OWNED_BY_C;
            if !is_entry && links.len() < DEPTH_LIMIT {
                links.push(Link {
                    code: head.word(layout.code)? & !TAG_BITS,
                    instruction: head.word(layout.instruction)?,
                    bytecode_copy: layout
                        .own_bytecode
                        .map_or(Some(0), |own| head.half_word(own.0))?,
                    anchor: 0,
                });
            }
            let is_flagged = layout.anchors == Anchors::CFrameAndFlag && mark != 0;
            if is_entry || is_flagged {
                let anchor = if is_entry { frame } else { cframe };
                (anchored > 0 || stack.contains(&anchor)).then_some(())?;
                links[anchored..].iter_mut().for_each(|link| link.anchor = anchor);
                anchored = links.len();
            }
            if is_flagged {
                let field = |at: u64, offset| blocks.word(at.checked_add(offset)?);
                cframe = field(cframe, layout.previous_cframe)?;
                (field(cframe, layout.current_frame)? == previous).then_some(())?;
            }
            frame = previous;
        }
        None
    }

    /// Gives each of the `links` its `CFrame`. The innermost `CFrame` may have no frame yet, or no more.
    fn anchor_each(&self, state: u64, links: &mut [Link]) -> Option<()> {
        let memory = &CachedMemory::new(self.memory);
        let (near, first) = (Target { memory, ..*self }, self.field(state, self.layout.cframe));
        // The last one is part of the thread state, and its link is never set.
        let cframes = near
            .list(first, self.layout.previous_cframe)
            .take_while(|&at| at.wrapping_sub(state) > STATE_BYTES);
        let cframes: Vec<_> = cframes.take(links.len() + 1).collect();
        let spare = cframes.len().checked_sub(links.len())?;
        links.iter_mut().zip(&cframes[spare..]).for_each(|(link, &at)| link.anchor = at);
        Some(())
    }

    fn links_of(&self, state: u64, stack: &Range<u64>) -> Option<Vec<Link>> {
        let mut links = self.links(state, stack)?;
        if self.layout.anchors == Anchors::CFrameEach {
            self.anchor_each(state, &mut links)?;
        }
        Some(links)
    }

    fn line(&self, link: &Link, code: &Code) -> Option<u32> {
        let offset = match (self.layout.position, self.layout.own_bytecode) {
            (Position::Index(unit), _) => i64::from(link.instruction as i32) * unit,
            // The list of copies starts with its length.
            (Position::Pointer, Some((_, copies))) if link.bytecode_copy > 0 => {
                let place = 8 + 8 * u64::from(link.bytecode_copy);
                link.instruction.wrapping_sub(self.field(self.field(link.code, copies)?, place)?)
                    as i64
            }
            (Position::Pointer, _) => {
                link.instruction.wrapping_sub(link.code).wrapping_sub(self.layout.bytecode) as i64
            }
        };
        match offset {
            BEFORE_START..0 => Some(code.function.first_line),
            _ => code.lines.at(offset.try_into().ok()?),
        }
    }
}

impl PythonReader {
    /// The Python frames of thread `tid`, which must not run meanwhile. `stack` is as much of its stack as
    /// is known, from its stack pointer up. `None` if it has none, or they cannot be read.
    pub fn read(
        &mut self,
        python: &Arc<Python>,
        memory: &dyn LiveMemory,
        tid: i32,
        stack: Range<u64>,
    ) -> Option<PythonStack> {
        let target = Target { python, layout: &python.interpreter.layout, memory };
        let links = self.find_links(target, tid, &stack)?;
        let was_recycling = self.codes.is_recycling(python);
        let mut frames = self.frames(target, &links)?;
        if self.codes.is_recycling(python) != was_recycling {
            frames = self.frames(target, &links)?;
        }
        Some(PythonStack { python: python.clone(), frames })
    }

    fn find_links(&mut self, target: Target, tid: i32, stack: &Range<u64>) -> Option<Vec<Link>> {
        let key = (target.python.serial, tid);
        match self.states.get_mut(&key) {
            Some(Known::Missing(reads @ 1..)) => {
                *reads -= 1;
                return None;
            }
            // Without anchors, only the id shows that a state has gone to another thread.
            Some(&mut Known::State(state, id)) => {
                let is_own = target.layout.anchors != Anchors::None
                    || target.field(state, target.layout.thread_id) == Some(id) && id > stack.start;
                if let Some(links) = is_own.then(|| target.links_of(state, stack)).flatten() {
                    return Some(links);
                }
            }
            _ => {}
        }
        let (states, count) = target.candidates(stack.start);
        let with_links =
            |(id, state)| Some((Known::State(state, id), target.links_of(state, stack)?));
        let (known, links) = states.into_iter().find_map(with_links).unzip();
        if self.states.len() == THREAD_LIMIT {
            self.states.clear();
        }
        self.states.insert(key, known.unwrap_or(Known::Missing(count / STATES_PER_READ)));
        links
    }

    fn frames(&mut self, target: Target, links: &[Link]) -> Option<Vec<PythonFrame>> {
        self.reads += 1;
        let doubted = [links[0].code, links[self.reads % links.len()].code];
        let (mut frames, mut codes) = (Vec::with_capacity(links.len()), FxHashMap::default());
        for link in links {
            let code = codes.entry(link.code).or_insert_with(|| {
                self.codes.get(
                    target.python,
                    target.memory,
                    link.code,
                    doubted.contains(&link.code),
                )
            });
            let code = code.as_ref()?;
            if code.function.first_line > 0 || target.layout.anchors == Anchors::None {
                let (function, line) = (code.function.clone(), target.line(link, code)?);
                frames.push(PythonFrame { function, line, anchor: link.anchor });
            }
        }
        Some(frames)
    }
}
