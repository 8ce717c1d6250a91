//! Unwind rules and call targets for code that has no file, such as a JIT compiler's.
//!
//! The code is read from the running process, and can change at any time. So a cached result serves
//! only the walk that read the code. A later walk reads the code again, and keeps a cached rule if
//! the code's hash is the same.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::process::Process;
use crate::arch::native::{self, Instructions};
use crate::arch::{InstructionSet, Target};
use crate::rule::Rule;

/// A cached rule is kept while this many bytes of code at its address stay the same.
const COMPARED_BYTES: usize = 1 << 10;
const ADDRESS_LIMIT: usize = 1 << 14;

/// Maps a run-time address to the number of the last walk that read the code there, and its result.
type Table<T> = RefCell<FxHashMap<u64, (u64, T)>>;

#[derive(Default)]
pub(super) struct GeneratedCode {
    rules: Table<KnownRule>,
    calls: Table<Option<Target>>,
}

#[derive(Clone)]
struct KnownRule {
    code_hash: u64,
    rule: Option<Arc<Rule>>,
}

impl GeneratedCode {
    /// The rule for the frame that is running at `pc`, found by following its code.
    pub fn rule(&self, pc: u64, process: Process, budget: &Budget) -> Option<Arc<Rule>> {
        let read_code = code_of(process);
        let known = once_in_walk(&self.rules, pc, budget, |earlier| {
            let mut code = [0; COMPARED_BYTES];
            let count = read_code(pc, &mut code);
            let code_hash = xxhash_rust::xxh3::xxh3_64(&code[..count]);
            match earlier {
                // A process's last samples are walked after it has gone.
                _ if count == 0 => earlier,
                Some(earlier) if earlier.code_hash == code_hash => Some(earlier),
                _ => {
                    let rule = native::rule_from_code(pc, &read_code).map(Arc::new);
                    Some(KnownRule { code_hash, rule })
                }
            }
        });
        known?.rule
    }

    /// The target of the call that ends at `return_address`, if there is a call.
    pub fn call_before(
        &self,
        return_address: u64,
        process: Process,
        budget: &Budget,
    ) -> Option<Target> {
        let decode = |_| Some(Instructions.call_before(return_address, &code_of(process)));
        once_in_walk(&self.calls, return_address, budget, decode)?
    }
}

/// Calls `read` at most once in each walk for each address, with the result of an earlier walk.
fn once_in_walk<T: Clone>(
    table: &Table<T>,
    address: u64,
    budget: &Budget,
    read: impl FnOnce(Option<T>) -> Option<T>,
) -> Option<T> {
    let mut table = table.borrow_mut();
    let value = match table.get(&address).cloned() {
        Some((walk, value)) if walk == budget.walk_number() => return Some(value),
        _ if !budget.may_search() => return None,
        earlier => read(earlier.map(|(_, value)| value))?,
    };
    if table.len() == ADDRESS_LIMIT {
        table.clear();
    }
    table.insert(address, (budget.walk_number(), value.clone()));
    Some(value)
}

fn code_of(process: Process) -> impl Fn(u64, &mut [u8]) -> usize {
    move |address, buffer| match process.memory {
        Some(memory) if process.space.holds(address) => memory.read(address, buffer),
        _ => 0,
    }
}
