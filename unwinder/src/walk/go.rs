//! The functions of Go's runtime that switch stacks. Their unwind information does not say so.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::ElfFile;
use crate::arch::native;
use crate::rule::{Cfa, Correction, Rule, Saved};

static SWITCHES: LazyLock<Regex> = LazyLock::new(|| {
    let names = "goexit|rt0_go|mstart|mcall|morestack|systemstack|asmcgocall|nanotime1|walltime";
    Regex::new(&format!(r"(?-u)runtime\.({names})(\.abi0)?(\x00|$)")).expect("the pattern is valid")
});

#[derive(Clone, Copy)]
enum Switch {
    /// The function starts a goroutine, or the runtime's own work on the thread's stack.
    Root,
    /// It calls C on the thread's stack, and notes where the goroutine's was.
    CallOfC,
    /// It reads the clock on the thread's stack, and keeps the goroutine's stack pointer in a register.
    Clock,
}

#[derive(Default)]
pub(super) struct GoRuntime(Vec<(Range<u64>, Switch)>);

impl GoRuntime {
    pub fn of(elf: &ElfFile) -> Self {
        if !elf.has_section(".go.buildinfo") {
            return Self::default();
        }
        let switches = elf.symbols_like(&SWITCHES).into_iter().filter_map(|(name, addresses)| {
            let switch = match name.trim_end_matches(".abi0") {
                "runtime.asmcgocall" => Switch::CallOfC,
                "runtime.nanotime1" | "runtime.walltime" => Switch::Clock,
                _ => Switch::Root,
            };
            Some((addresses?, switch))
        });
        Self(switches.collect())
    }

    /// `stated` is what the unwind information has at `address`.
    pub fn correction(&self, elf: &ElfFile, address: u64, stated: &Rule) -> Option<Correction> {
        let (function, switch) = self.0.iter().find(|own| own.0.contains(&address))?;
        let read = |address, buffer: &mut [u8]| elf.read_code(address, buffer);
        let with = |cfa| Correction::Known(Rule { cfa: Cfa::OnOtherStack(cfa), ..stated.clone() });
        match switch {
            Switch::Root => {
                Some(Correction::Known(Rule { return_address: Saved::Lost, ..stated.clone() }))
            }
            Switch::Clock => {
                native::go::frame_in_register(function.clone(), address, &stated.cfa, &read)
                    .map(with)
            }
            Switch::CallOfC => {
                let cfa = native::go::frame_of_c_call(address.wrapping_add(1), &stated.cfa, &read);
                Some(cfa.map_or(Correction::Stale, with))
            }
        }
    }
}
