//! What has been worked out about code that has no file, and is read from the running process.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::careful::Walker;
use crate::arch::native::{self, Instructions};
use crate::arch::{InstructionSet, Target};
use crate::rule::Rule;

/// Generated code can change, so a rule is kept only while this many bytes at its address are.
const COMPARED_BYTES: usize = 1 << 10;
const ADDRESS_LIMIT: usize = 1 << 14;

/// By run-time address, with the number of the last walk that read the code there.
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

impl Walker<'_> {
    /// Calls `read` once in each walk, with what an earlier one has found.
    fn once_in_walk<T: Clone>(
        &self,
        table: &Table<T>,
        address: u64,
        read: impl FnOnce(Option<T>) -> Option<T>,
    ) -> Option<T> {
        let (mut table, effort) = (table.borrow_mut(), &self.unwinder.effort);
        let value = match table.get(&address).cloned() {
            Some((walk, value)) if walk == effort.walk() => return Some(value),
            _ if !effort.may_search() => return None,
            earlier => read(earlier.map(|(_, value)| value))?,
        };
        if table.len() == ADDRESS_LIMIT {
            table.clear();
        }
        table.insert(address, (effort.walk(), value.clone()));
        Some(value)
    }

    pub(super) fn rule_from_live_code(&self, pc: u64) -> Option<Arc<Rule>> {
        let known = self.once_in_walk(&self.unwinder.generated.rules, pc, |earlier| {
            let mut code = [0; COMPARED_BYTES];
            let count = self.live_code()(pc, &mut code);
            let code_hash = xxhash_rust::xxh3::xxh3_64(&code[..count]);
            match earlier {
                // A process's last samples are walked after it has gone.
                _ if count == 0 => earlier,
                Some(earlier) if earlier.code_hash == code_hash => Some(earlier),
                _ => {
                    let rule = native::rule_from_code(pc, &self.live_code()).map(Arc::new);
                    Some(KnownRule { code_hash, rule })
                }
            }
        });
        known?.rule
    }

    pub(super) fn live_call_before(&self, return_address: u64) -> Option<Target> {
        let decode = |_| Some(Instructions.call_before(return_address, &self.live_code()));
        self.once_in_walk(&self.unwinder.generated.calls, return_address, decode)?
    }

    fn live_code(&self) -> impl Fn(u64, &mut [u8]) -> usize {
        |address, buffer| match self.process.memory {
            Some(memory) if self.process.space.holds(address) => memory.read(address, buffer),
            _ => 0,
        }
    }
}
