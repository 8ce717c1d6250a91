//! Turning a walked stack into the frames that the journal stores.
//!
//! Code in a file is stored by its address, and named at the merge. Python functions and generated code
//! are in no such file, and may be gone a moment later, so they get their names here.

mod functions;
mod generated;
mod search;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use hpcrun_unwinder::{
    AddressSpace, Ending, Frame, ImageAddress, Indexer, Interpreter, JitDescriptor, LiveMemory,
    MixedFrame, Process, Python, PythonStack, StackFrame, UnknownPython, Unwinder,
};

use self::functions::Functions;
use self::generated::GeneratedNames;
use self::search::Search;
use super::clock::Clock;
use super::images::Images;
use crate::model::Marker;
use crate::store::{Batch, RawFrame};

/// After an address has been used again, its sources are polled often for this many nanoseconds.
const HURRY_NANOS: u64 = 10_000_000_000;

/// What one process has of Python and of generated code.
pub struct Runtimes {
    pub python: Option<Arc<Python>>,
    /// It has mapped files since they were last all searched for a Python.
    may_have_python: bool,
    generated: GeneratedNames,
    pid: i32,
    /// Where it last worked. This is kept, since its last samples are named after it has ended.
    folder: PathBuf,
}

/// A stack that has just been walked.
pub struct Walked<'a> {
    pub frames: &'a [StackFrame],
    pub ending: Ending,
    pub python: Option<&'a PythonStack>,
    /// When the thread was there, on the records' clock.
    pub time: u64,
}

pub struct Namer {
    interpreters: Search<Result<Arc<Interpreter>, UnknownPython>>,
    descriptors: Search<ImageAddress>,
    functions: Functions,
    /// Until this time on the records' clock, drains should be frequent.
    pub hurry_until: u64,
    /// A buffer, reused for each stack.
    named: Vec<RawFrame>,
}

impl Runtimes {
    /// `started` is when the process began, in nanoseconds since 1970, or 0 if that is unknown.
    pub fn new(pid: i32, started: u64) -> Self {
        let (generated, folder) = (GeneratedNames::new(started), PathBuf::new());
        Self { python: None, may_have_python: false, generated, pid, folder }
    }

    pub fn forked(&self, pid: i32, started: u64) -> Self {
        Self {
            python: self.python.as_ref().map(|python| python.forked().into()),
            may_have_python: self.may_have_python,
            generated: self.generated.forked(started),
            pid,
            folder: self.folder.clone(),
        }
    }

    fn read_folder(&mut self) {
        if let Ok(folder) = std::fs::read_link(format!("/proc/{}/cwd", self.pid)) {
            self.folder = folder;
        }
    }

    pub fn exec(&mut self) {
        *self = Self::new(self.pid, self.generated.started);
    }

    pub fn note_mapping(&mut self, path: &[u8], has_file: bool) {
        self.may_have_python |= has_file && self.python.is_none();
        self.generated.note_mapping(self.pid, path, has_file);
    }
}

impl Namer {
    pub fn new(indexer: Indexer) -> Self {
        Self {
            interpreters: Search::new(indexer.clone(), |elf| {
                Interpreter::find(elf).map(|found| found.map(Arc::new))
            }),
            descriptors: Search::new(indexer, JitDescriptor::find),
            functions: Functions::default(),
            hurry_until: 0,
            named: Vec::new(),
        }
    }

    /// Looks for a Python among the files that a process has mapped. Returns whether it has found one now,
    /// or `None` while symbols are still being read.
    pub fn find_python(
        &mut self,
        runtimes: &mut Runtimes,
        space: &AddressSpace,
        unwinder: &Unwinder,
    ) -> Option<bool> {
        if !runtimes.may_have_python {
            return Some(false);
        }
        let (found, is_complete) = self.interpreters.in_process(space, unwinder);
        runtimes.python = found.into_iter().find_map(|(image, bias, interpreter)| {
            unwinder.index_ahead(image);
            Some(Python::new(interpreter.ok()?, image, bias).into())
        });
        runtimes.may_have_python = !is_complete && runtimes.python.is_none();
        (!runtimes.may_have_python).then_some(runtimes.python.is_some())
    }

    /// Brings the names of generated code up to date, if the stack has any such code. Returns false if a name
    /// is missing that may yet come.
    pub fn prepare(
        &mut self,
        runtimes: &mut Runtimes,
        process: Process,
        stack: &Walked,
        unwinder: &Unwinder,
        clock: &Clock,
    ) -> bool {
        let is_generated = |frame: &&StackFrame| {
            **frame != StackFrame::UNCERTAIN_CALLER && unwinder.elf(frame.code.image).is_none()
        };
        let mut addresses =
            stack.frames.iter().filter(is_generated).map(|own| own.code.address.0).peekable();
        let generated = &mut runtimes.generated;
        if addresses.peek().is_none() {
            return true;
        }
        if generated.is_due(stack.time, clock) {
            generated.find_descriptors(|| self.descriptors.in_process(process.space, unwinder));
            let deadline = Instant::now() + unwinder.time_left();
            generated.poll(runtimes.pid, process.memory, clock, deadline);
            let reused = generated.history.last_unclear_reuse;
            self.hurry_until = self.hurry_until.max(reused.map_or(0, |time| time + HURRY_NANOS));
        }
        generated.is_complete()
            || addresses.all(|at| generated.history.find(at, stack.time).is_some())
    }

    /// The frames to store, innermost first. `runtimes` are those of the stack's process, if that is still known.
    pub fn name(
        &mut self,
        mut runtimes: Option<&mut Runtimes>,
        memory: Option<&dyn LiveMemory>,
        stack: &Walked,
        unwinder: &Unwinder,
    ) -> &[RawFrame] {
        if stack.python.is_some_and(PythonStack::has_relative_file) {
            runtimes.iter_mut().for_each(|own| own.read_folder());
        }
        let (Self { named, functions, .. }, runtimes) = (self, runtimes.as_deref());
        named.clear();
        let add_native = |named: &mut Vec<RawFrame>, functions: &mut Functions, frame: Frame| {
            let (image, address) = (frame.image.0, frame.address.0);
            if frame == Frame::UNCERTAIN_CALLER {
                return named.push(RawFrame::Marker(Marker::UncertainCaller));
            } else if unwinder.elf(frame.image).is_some() {
                return named.push(RawFrame::Code { image, address });
            }
            match runtimes.and_then(|own| own.generated.history.find(address, stack.time)) {
                None => named.push(RawFrame::Code { image, address: 0 }),
                Some((symbol, _)) if symbol.is_entry && !named.is_empty() => {}
                Some((symbol, offset)) => {
                    let frames = symbol.frames(offset, memory).into_iter().enumerate().rev();
                    named.extend(frames.map(|(depth, own)| functions.generated(own, depth > 0)));
                }
            }
        };
        if let Some(all) = stack.python.and_then(|own| own.join(stack.frames, stack.ending)) {
            for frame in all {
                match frame {
                    MixedFrame::Native(frame) => add_native(named, functions, frame),
                    MixedFrame::Python(function, line) => {
                        named.push(functions.python(
                            function,
                            line,
                            runtimes.map(|own| (&*own.folder, own.generated.started)),
                        ));
                    }
                }
            }
            return named;
        }
        let python = runtimes.and_then(|own| own.python.as_ref());
        let outermost = python
            .and_then(|python| stack.frames.iter().rposition(|own| python.runs_bytecode(own.code)));
        for (index, frame) in stack.frames.iter().enumerate() {
            add_native(named, functions, frame.code);
            named.extend(
                (Some(index) == outermost).then_some(RawFrame::Marker(Marker::UnreadPython)),
            );
        }
        named
    }

    /// Adds the functions that are new. Returns a warning for each Python that has run and cannot be read.
    pub fn fill(&mut self, batch: &mut Batch, images: &Images) -> impl Iterator<Item = String> {
        batch.functions = std::mem::take(&mut self.functions.new);
        let sampled = self.interpreters.found().filter(|own| images.is_sampled(own.0));
        sampled.filter_map(|(_, found)| {
            let unknown = found.as_ref().err()?;
            Some(format!("{unknown}, so its stacks show the interpreter, and no Python lines."))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_keeps_its_folder_after_it_has_ended() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let mut runtimes = Runtimes::new(child.id() as i32, 1);
        runtimes.read_folder();
        child.wait().unwrap();
        runtimes.read_folder();
        assert_eq!(runtimes.folder, std::env::current_dir().unwrap());
    }
}
