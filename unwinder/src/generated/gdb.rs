//! GDB's JIT interface: a list of ELF objects in the program's memory, whose head has a fixed symbol.

use std::rc::Rc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{History, Moment};
use super::object::Object;
use super::symbol::{Lines, Symbol};
use crate::{ElfFile, ImageAddress, LiveMemory};

const DESCRIPTOR: &str = "__jit_debug_descriptor";
const VERSION: u32 = 1;
/// A list is taken for a loop past this length.
const ENTRY_LIMIT: usize = 1 << 18;
/// New entries come first, so only this many of the known ones are checked for another object.
const CHECKED_LIMIT: usize = 32;
/// A look at the list ends after this many known ones, and then misses removals.
const KNOWN_LIMIT: usize = 1024;

/// An object of the list, and the start and symbol of each of its functions.
type Registered = (Rc<Object>, Vec<(u64, Rc<Symbol>)>);

/// One list in one process.
pub struct JitDescriptor {
    address: u64,
    /// The descriptor's words at the last poll, with the fingerprint of the object that it had changed.
    seen: Option<([u64; 3], Option<u64>)>,
    /// By the address of their entry.
    known: FxHashMap<u64, Registered>,
    /// The entries that have been found and not read yet, newest first.
    unread: Vec<(u64, Moment)>,
}

fn words<const N: usize>(memory: &dyn LiveMemory, address: u64) -> Option<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    memory.fill(address, bytes.as_flattened_mut()).then(|| bytes.map(u64::from_le_bytes))
}

fn object_of(memory: &dyn LiveMemory, entry: u64) -> Option<Object> {
    let [_next, _previous, start, length] = words(memory, entry)?;
    Object::at(memory, start, length)
}

impl JitDescriptor {
    /// Where the image has a descriptor. LLVM's is often a local symbol.
    pub fn find(elf: &ElfFile) -> Option<ImageAddress> {
        elf.address_of(DESCRIPTOR)
    }

    /// The list whose descriptor is at this run-time `address`.
    pub fn at(address: u64) -> Self {
        Self { address, seen: None, known: FxHashMap::default(), unread: Vec::new() }
    }

    /// Notes what has changed `when`, which is since the last poll. Returns false if the `deadline` has
    /// left objects unread.
    pub fn poll(
        &mut self,
        memory: &dyn LiveMemory,
        history: &mut History,
        when: Moment,
        deadline: Instant,
    ) -> bool {
        // What the list has at the first look may have been there all along.
        let when = if self.seen.is_none() { 0..=*when.end() } else { when };
        if let Some(head @ [version, changed, first]) = words(memory, self.address) {
            let now = Some((head, object_of(memory, changed).map(|own| own.fingerprint)));
            if version as u32 == VERSION && std::mem::replace(&mut self.seen, now) != now {
                self.compare(memory, first, history, &when);
            }
        }
        while let Some((entry, when)) = self.unread.pop_if(|_| Instant::now() < deadline) {
            self.read(memory, entry, history, &when);
        }
        self.unread.is_empty()
    }

    fn compare(
        &mut self,
        memory: &dyn LiveMemory,
        first: u64,
        history: &mut History,
        when: &Moment,
    ) {
        let unread: FxHashSet<_> = self.unread.iter().map(|own| own.0).collect();
        let (mut listed, mut new, mut kept) = (FxHashSet::default(), Vec::new(), 0);
        let mut entry = Some(first);
        while let Some(at) = entry.filter(|&at| at != 0 && kept < KNOWN_LIMIT) {
            if listed.len() == ENTRY_LIMIT || !listed.insert(at) {
                break;
            }
            let is_same = |(known, _): &Registered| {
                kept >= CHECKED_LIMIT
                    || object_of(memory, at).is_some_and(|now| now.fingerprint == known.fingerprint)
            };
            if unread.contains(&at) || self.known.get(&at).is_some_and(is_same) {
                kept += 1;
            } else {
                self.forget(at, history, when);
                new.push((at, when.clone()));
            }
            entry = memory.word(at);
        }
        if entry == Some(0) {
            let gone = self.known.keys().filter(|at| !listed.contains(at)).copied();
            gone.collect::<Vec<_>>().into_iter().for_each(|at| self.forget(at, history, when));
        }
        self.unread.splice(..0, new);
    }

    fn forget(&mut self, entry: u64, history: &mut History, when: &Moment) {
        for (start, symbol) in self.known.remove(&entry).into_iter().flat_map(|own| own.1) {
            history.remove(start, &symbol, when);
        }
    }

    fn read(&mut self, memory: &dyn LiveMemory, entry: u64, history: &mut History, when: &Moment) {
        let Some(object) = object_of(memory, entry).map(Rc::new) else { return };
        let functions =
            object.functions(memory).into_iter().flatten().map(|(addresses, symbol)| {
                let start = addresses.start;
                let symbol =
                    Rc::new(Symbol { lines: Lines::Dwarf(object.clone(), start), ..symbol });
                history.add(addresses, symbol.clone(), when);
                (start, symbol)
            });
        let functions = functions.collect();
        self.known.insert(entry, (object, functions));
    }
}
