//! The MPI that one process has loaded.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use hpcrun_sampler::UserRegisters;
use hpcrun_unwinder::{ImageId, LiveMemory};

use super::calls::{Arguments, Call, Message};
use super::mpich::{Mpich, Sections};
use super::objects::{Fact, Objects, Query};
use super::open_mpi::{OpenMpi, Variables};
use super::symbols::{MappedImage, Symbols};

/// A layout that has not been confirmed at so many calls will not be.
const ATTEMPTS: u32 = 8;

enum Implementation {
    OpenMpi(Variables),
    Mpich { sections: Sections, is_standard: bool },
}

pub struct Library {
    pub image: ImageId,
    pub bias: u64,
    /// The addresses of each entry point's code, in ascending order.
    entries: Vec<(Range<u64>, Call)>,
    /// Calls from these addresses are MPI's own. It is empty if MPI is linked into the program.
    own_code: Range<u64>,
    implementation: Implementation,
    /// This process's rank, as its launcher has it.
    pub rank: u32,
    objects: OnceLock<Arc<dyn Objects>>,
    attempts: AtomicU32,
}

impl Library {
    /// `None` if none of the `images` has MPI's entry points.
    pub fn among(images: &[(&MappedImage, &Symbols)], rank: u32) -> Option<Self> {
        let &(mapped, symbols) = images.iter().find(|own| !own.1.entries.is_empty())?;
        let placed = |own: &Range<u64>| {
            own.start.wrapping_add(mapped.bias)..own.end.wrapping_add(mapped.bias)
        };
        let mut entries: Vec<_> =
            symbols.entries.iter().map(|own| (placed(own.1), *own.0)).collect();
        entries.sort_by_key(|own| (own.0.start, own.1));
        // A program has its own copy of each variable of a library that it names, and that is the one in use.
        let owners = [(mapped, symbols)]
            .into_iter()
            .chain(images.iter().copied().filter(|own| own.1.is_program));
        let variables = owners.flat_map(|(mapped, symbols)| {
            symbols.variables.iter().map(|own| (own.0.clone(), own.1.wrapping_add(mapped.bias)))
        });
        let implementation = match symbols.variables.is_empty() {
            false => Implementation::OpenMpi(variables.collect()),
            true => {
                let Sections { data, zeros } = &symbols.sections;
                let sections = Sections { data: placed(data), zeros: placed(zeros) };
                Implementation::Mpich { sections, is_standard: mapped.is_standard }
            }
        };
        Some(Self {
            image: mapped.image,
            bias: mapped.bias,
            entries,
            own_code: if symbols.is_program { 0..0 } else { mapped.code.clone() },
            implementation,
            rank,
            objects: OnceLock::new(),
            attempts: AtomicU32::new(0),
        })
    }

    /// The entry points that the `images` name. With MPI linked into the program, that is all of them.
    pub fn named_by(&self, images: &[(&MappedImage, &Symbols)]) -> BTreeSet<Call> {
        let imports = images.iter().filter(|own| !own.0.is_mpi).flat_map(|own| &own.1.imports);
        let linked = self.entries.iter().map(|own| &own.1).filter(|_| self.own_code.is_empty());
        imports.chain(linked).copied().filter(|&call| self.address_of(call).is_some()).collect()
    }

    pub fn address_of(&self, call: Call) -> Option<u64> {
        self.entries.iter().find(|own| own.1 == call).map(|own| own.0.start)
    }

    /// The entry point whose code has this address.
    pub fn around(&self, address: u64) -> Option<Call> {
        let (code, call) =
            self.entries[..self.entries.partition_point(|own| own.0.start <= address)].last()?;
        code.contains(&address).then_some(*call)
    }

    /// The call that the program is making at a breakpoint. MPI's calls of itself are parts of another.
    pub fn entered(&self, registers: &UserRegisters, stack: &[u8]) -> Option<Call> {
        let is_inner =
            registers.return_address(stack).is_some_and(|own| self.own_code.contains(&own));
        self.around(registers.pc).filter(|_| !is_inner)
    }

    fn confirm(&self, memory: &dyn LiveMemory) -> Option<Arc<dyn Objects>> {
        Some(match &self.implementation {
            Implementation::OpenMpi(variables) => {
                Arc::new(OpenMpi::confirm(memory, variables, self.rank)?)
            }
            Implementation::Mpich { sections, is_standard } => {
                Arc::new(Mpich::confirm(memory, sections, *is_standard, self.rank)?)
            }
        })
    }

    /// Whether the world communicator is there, so that the program may have made calls.
    pub fn has_started(&self, memory: &dyn LiveMemory) -> bool {
        self.confirm(memory).is_some()
    }

    /// Confirms the layout, unless that is done or given up. Call it only once the program has entered a call.
    pub fn learn(&self, memory: &dyn LiveMemory) {
        if self.objects.get().is_none()
            && self.attempts.fetch_add(1, Ordering::Relaxed) < ATTEMPTS
            && let Some(objects) = self.confirm(memory)
        {
            self.objects.set(objects).ok();
        }
    }

    pub fn is_confirmed(&self) -> bool {
        self.objects.get().is_some()
    }

    /// Appends the messages of a call. `ask` gets the queries whose answers can change.
    pub fn decode(
        &self,
        call: Call,
        arguments: &Arguments,
        mut ask: impl FnMut(Query) -> Option<u64>,
        messages: &mut Vec<Message>,
    ) {
        let has_small_handles =
            matches!(self.implementation, Implementation::Mpich { is_standard: false, .. });
        let objects = self.objects.get();
        let ask = |query: Query| query.fixed_answer(&**objects?).or_else(|| ask(query));
        call.decode(arguments, if has_small_handles { 4 } else { 8 }, ask, messages);
    }

    pub fn read(&self, query: Query, memory: &dyn LiveMemory) -> Option<u64> {
        query.read(&**self.objects.get()?, memory)
    }

    /// Reads what the arguments of a thread's call stand for, while that stands at its breakpoint.
    pub fn facts_at(
        &self,
        registers: &UserRegisters,
        stack: &[u8],
        memory: &dyn LiveMemory,
    ) -> Vec<Fact> {
        let mut facts = Vec::new();
        if let Some(call) = self.entered(registers, stack) {
            self.learn(memory);
            let ask =
                |query| self.read(query, memory).inspect(|&answer| facts.push((query, answer)));
            self.decode(call, &Arguments::at_entry(registers, stack), ask, &mut Vec::new());
        }
        facts
    }
}
