//! The Python frames of a CPython thread, read from outside the process.
//!
//! ```text
//! native stack               Python frames        the stack that is recorded
//!
//! dgemm_                                          dgemm_
//! array_matmul                                    array_matmul
//! _PyEval_EvalFrameDefault   solve (job.py:41)    _PyEval_EvalFrameDefault
//!   has an anchor <--------- <module> (job.py:9)  solve (job.py:41)
//! Py_RunMain                                      <module> (job.py:9)
//!                                                 Py_RunMain
//! ```
//!
//! Each time that C calls Python, the interpreter puts a small structure on the C stack. Its address is
//! the *anchor* of the Python frames that this call runs. It tells which thread they belong to, and where
//! in the native stack they go. Neither needs a symbol, so stripped builds work too.
//!
//! `interpreter` recognises a Python in an ELF file, and `layout` knows where each version keeps what.
//! `reader` follows a thread's frames, with `code` for their names and `lines` for their lines. `stack`
//! joins them with the native ones.
//!
//! The process can hold anything, so every length and chain has a limit. A frame that makes no sense ends
//! the read with no frames at all.

mod code;
mod interpreter;
mod layout;
mod lines;
mod reader;
mod stack;
#[cfg(test)]
mod tests;

pub use code::PythonFunction;
pub use interpreter::{Interpreter, Python, UnknownPython};
pub use reader::PythonReader;
pub use stack::{MixedFrame, PythonStack};
