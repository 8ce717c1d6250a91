//! Names for the kernel's addresses. They differ with every boot, so they are noted while recording.

use std::collections::BTreeMap;

use super::source::{FunctionName, Naming, Place, SourceFrame, SymbolSource};
use crate::ImageAddress;

/// The function at each sampled address of one host's kernel.
pub struct KernelNames<'a>(pub &'a BTreeMap<u64, String>);

impl SymbolSource for KernelNames<'_> {
    fn place(&mut self, address: ImageAddress) -> Place {
        let frame = self.0.get(&address.0).map(|name| SourceFrame {
            function: FunctionName::new(name.clone(), Naming::Symbol),
            line: None,
            checksum: Vec::new(),
        });
        Place { frames: frame.into_iter().collect(), callee: None }
    }
}
