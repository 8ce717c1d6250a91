//! Recognising a Python in an executable or a library, by the symbols that it exports.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;

use super::layout::{Anchors, Layout, TABLE_BYTES, VERSIONS};
use crate::arch::native::Instructions;
use crate::arch::{InstructionSet, Target};
use crate::cfi::CallFrameInfo;
use crate::{ElfFile, Frame, ImageId};

const RUNTIME: &str = "_PyRuntime";
const EVAL: &str = "_PyEval_EvalFrameDefault";
/// Python states its version from 3.11 on. Before, each is known by a function that it has added.
const STATED_VERSION: &str = "Py_Version";
const ADDED: [(u8, &str); 2] = [(10, "PyModule_AddObjectRef"), (9, "PyFrame_GetBack")];
const ANY_CPYTHON: &str = "Py_Initialize";
const ANY_PYPY: &str = "pypy_execute_source";

static SYMBOLS: LazyLock<Regex> = LazyLock::new(|| {
    let names = [RUNTIME, EVAL, STATED_VERSION, ADDED[0].1, ADDED[1].1, ANY_CPYTHON, ANY_PYPY];
    Regex::new(&names.join("|")).expect("it is fixed")
});

/// A build of CPython whose frames can be read.
#[derive(Debug)]
pub struct Interpreter {
    pub(super) layout: Layout,
    /// The image's own address of `_PyRuntime`.
    runtime: u64,
    /// The function that runs bytecode. Where there are no anchors, its cold parts are here too.
    eval: Vec<Range<u64>>,
}

/// A Python whose frames cannot be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} is not a CPython from 3.{} to 3.{}", VERSIONS.start(), VERSIONS.end())]
pub struct UnknownPython {
    name: String,
}

/// An interpreter in one process.
#[derive(Debug)]
pub struct Python {
    pub(super) interpreter: Arc<Interpreter>,
    /// The image that holds the interpreter.
    pub image: ImageId,
    /// The run-time address of `_PyRuntime`.
    pub(super) runtime: u64,
    /// Tells apart what is cached for different processes.
    pub(super) serial: u64,
}

/// The parts that the compiler has split off a function. Unlike a function that it jumps to, they begin
/// with its frame still on the stack.
fn cold_parts(elf: &ElfFile, function: Range<u64>) -> Vec<Range<u64>> {
    let (cfi, code) = (CallFrameInfo::read(elf), |at, bytes: &mut [u8]| elf.read_code(at, bytes));
    let cfa_at = |address| Some(cfi.row(address)?.ok()?.rule.cfa);
    let at_entry = cfa_at(function.start);
    let jumps = Instructions.jumps_out_of(function, &code).into_iter();
    let targets =
        jumps.filter_map(|jump| if let Target::Direct(to) = jump { Some(to) } else { None });
    let inside = targets.filter(|&to| cfa_at(to) != at_entry && elf.stub_section(to).is_none());
    let mut parts: Vec<_> = inside.filter_map(|to| cfi.function(to)).collect();
    parts.dedup();
    parts
}

impl Interpreter {
    /// `None` if the file holds no Python.
    pub fn find(elf: &ElfFile) -> Option<Result<Self, UnknownPython>> {
        let symbols = elf.symbols_like(&SYMBOLS);
        let defined = |name| symbols.iter().find_map(|own| own.1.clone().filter(|_| own.0 == name));
        let unknown = |name: &str| UnknownPython { name: name.into() };
        if defined(ANY_PYPY).is_some() {
            return Some(Err(unknown("PyPy")));
        }
        defined(EVAL).or_else(|| defined(ANY_CPYTHON))?;
        let stated = defined(STATED_VERSION).and_then(|at| elf.read_data::<4>(at.start));
        let added = || ADDED.iter().find(|own| defined(own.1).is_some()).map(|own| (3, own.0));
        let version = stated.map(|[_, _, minor, major]| (major, minor)).or_else(added);
        let read = || {
            let ((3, minor), runtime, eval) = (version?, defined(RUNTIME)?.start, defined(EVAL)?)
            else {
                return None;
            };
            let layout = Layout::of(minor, &elf.read_data(runtime).unwrap_or([0; TABLE_BYTES]))?;
            let cold = (layout.anchors == Anchors::None).then(|| cold_parts(elf, eval.clone()));
            Some(Self { layout, runtime, eval: [vec![eval], cold.unwrap_or_default()].concat() })
        };
        let name = version.map(|(major, minor)| format!("Python {major}.{minor}"));
        Some(read().ok_or_else(|| unknown(name.as_deref().unwrap_or("this Python"))))
    }

    /// A Python 3 of this `minor` version whose image is `runtime` alone, for trying the reader on any bytes.
    pub fn without_code(minor: u8, runtime: &[u8]) -> Option<Self> {
        let layout = Layout::of(minor, runtime.first_chunk()?)?;
        Some(Self { layout, runtime: 0, eval: std::iter::once(0..1).collect() })
    }
}

impl Python {
    /// The `interpreter` of an image that is mapped with this load `bias`.
    pub fn new(interpreter: Arc<Interpreter>, image: ImageId, bias: u64) -> Self {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let (runtime, serial) =
            (interpreter.runtime.wrapping_add(bias), NEXT_SERIAL.fetch_add(1, Ordering::Relaxed));
        Self { interpreter, image, runtime, serial }
    }

    /// The same in a child of the process, whose objects soon differ.
    pub fn forked(&self) -> Self {
        let bias = self.runtime.wrapping_sub(self.interpreter.runtime);
        Self::new(self.interpreter.clone(), self.image, bias)
    }

    /// Whether `frame` is one of the function that runs bytecode.
    pub fn runs_bytecode(&self, frame: Frame) -> bool {
        frame.image == self.image
            && self.interpreter.eval.iter().any(|part| part.contains(&frame.address.0))
    }
}
