//! A thread's Python frames, and their places among its native ones.

use std::sync::Arc;

use super::code::PythonFunction;
use super::interpreter::Python;
use super::layout::Anchors;
use crate::{Ending, Frame, StackFrame};

#[derive(Debug, PartialEq)]
pub(super) struct PythonFrame {
    pub function: Arc<PythonFunction>,
    pub line: u32,
    /// An address inside the native frame that runs it.
    pub anchor: u64,
}

/// The Python frames of a thread at one moment.
#[derive(Debug)]
pub struct PythonStack {
    pub(super) python: Arc<Python>,
    /// Innermost first.
    pub(super) frames: Vec<PythonFrame>,
}

/// One frame of a stack that has both kinds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MixedFrame<'a> {
    /// A machine frame.
    Native(Frame),
    /// A function and its line, which is 0 at an instruction that has none.
    Python(&'a Arc<PythonFunction>, u32),
}

impl PartialEq for PythonStack {
    fn eq(&self, other: &Self) -> bool {
        self.frames == other.frames
    }
}

impl PythonStack {
    /// The bytes that it holds.
    pub fn size(&self) -> usize {
        size_of_val(&self.frames[..])
    }

    /// Whether any of its functions has such a file: see [`PythonFunction::has_relative_file`].
    pub fn has_relative_file(&self) -> bool {
        self.frames.iter().any(|own| own.function.has_relative_file())
    }

    /// All frames, innermost first. The Python frames come right outside the native frame that runs them,
    /// so that they read as its callers. `None` if they do not fit the `native` stack.
    pub fn join(&self, native: &[StackFrame], ending: Ending) -> Option<Vec<MixedFrame<'_>>> {
        let runners = match self.python.interpreter.layout.anchors {
            Anchors::None => self.runners_in_order(native, ending)?,
            _ => self.runners_by_anchor(native, ending)?,
        };
        let mut all = Vec::with_capacity(native.len() + self.frames.len());
        let mut python = runners.into_iter().zip(&self.frames).peekable();
        for (index, frame) in native.iter().enumerate() {
            all.push(MixedFrame::Native(frame.code));
            while let Some((_, own)) = python.next_if(|&(runner, _)| runner == index) {
                all.push(MixedFrame::Python(&own.function, own.line));
            }
        }
        Some(all)
    }

    /// For each Python frame, the position of the native one that has its anchor. A broken stack's last
    /// frame gets all that lie beyond it, since those are its callers in any case.
    fn runners_by_anchor(&self, native: &[StackFrame], ending: Ending) -> Option<Vec<usize>> {
        let mut real =
            native.iter().enumerate().filter(|own| *own.1 != StackFrame::UNCERTAIN_CALLER);
        let (mut inner, mut outer) = (real.next()?, real.next());
        let runner = |frame: &PythonFrame| loop {
            match outer {
                Some(next) if !(inner.1.sp..next.1.sp).contains(&frame.anchor) => {
                    (inner, outer) = (next, real.next());
                }
                Some(_) => return (inner.1.code.image == self.python.image).then_some(inner.0),
                None => return matches!(ending, Ending::Broken(_)).then_some(inner.0),
            }
        };
        self.frames.iter().map(runner).collect()
    }

    /// The same where each Python frame has a native one. The innermost of those may have none yet.
    fn runners_in_order(&self, native: &[StackFrame], ending: Ending) -> Option<Vec<usize>> {
        let is_runner = |&index: &usize| self.python.runs_bytecode(native[index].code);
        let mut runners: Vec<_> = (0..native.len()).filter(is_runner).collect();
        let spare = runners.len().checked_sub(self.frames.len())?;
        (spare <= 1 && matches!(ending, Ending::Whole(_))).then(|| runners.split_off(spare))
    }
}
