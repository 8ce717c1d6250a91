//! Everything that depends on the instruction set.
//!
//! A profile can be merged anywhere, so naming code and finding loops work for images of both
//! architectures, through [`InstructionSet`]. A stack is walked only on the host that sampled it,
//! so the walk is compiled for one, through [`native`]. `x86_64` and `aarch64` export the same
//! items.

#[cfg_attr(not(target_arch = "aarch64"), allow(unused, reason = "it walks no stacks there"))]
mod aarch64;
mod code;
mod emulate;
mod instruction_set;
mod operation;
mod target;
#[cfg_attr(not(target_arch = "x86_64"), allow(unused, reason = "it walks no stacks there"))]
mod x86_64;

use object::elf::{EM_AARCH64, EM_X86_64};

pub(crate) use instruction_set::{Disassembly, InstructionSet};
pub(crate) use target::Target;

pub use operation::{Architecture, Marks, Optimisation, Width};
pub(crate) use operation::{Flow, Operation};

use crate::ElfFile;

/// The registers and frames of the architecture that this build runs on.
pub(crate) mod native {
    #[cfg(target_arch = "aarch64")]
    pub(crate) use super::aarch64::*;
    #[cfg(target_arch = "x86_64")]
    pub(crate) use super::x86_64::*;
}

impl ElfFile {
    /// The instruction set that the header names. `None` for one that is not supported.
    pub(crate) fn instruction_set(&self) -> Option<&'static dyn InstructionSet> {
        match self.machine {
            EM_X86_64 => Some(of(Architecture::X86_64)),
            EM_AARCH64 => Some(of(Architecture::Aarch64)),
            _ => None,
        }
    }
}

pub(crate) fn of(architecture: Architecture) -> &'static dyn InstructionSet {
    match architecture {
        Architecture::X86_64 => &x86_64::Instructions,
        Architecture::Aarch64 => &aarch64::Instructions,
    }
}
