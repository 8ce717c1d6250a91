//! The parts of a stack that lie past a sample's copy, and were read while the thread stood still.

use std::cell::Cell;
use std::ops::Range;

use super::memory::{LiveMemory, StackCopy};

/// No more than this is read for one sample, which bounds the time that its thread is held up.
const BYTE_LIMIT: usize = 2 << 20;

/// Stretches of one thread's stack, all as they were at one sample.
#[derive(Debug, Default)]
pub struct StackPieces {
    /// The address of each piece, and where it is in `bytes`.
    pieces: Vec<(u64, Range<usize>)>,
    bytes: Vec<u8>,
    /// The piece that held the last word. A walk goes outwards, so it mostly holds the next too.
    latest: Cell<Option<usize>>,
}

impl StackPieces {
    /// The number of bytes held.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Whether a word has been taken from the pieces.
    pub fn were_used(&self) -> bool {
        self.latest.get().is_some()
    }

    pub(super) fn forget_use(&self) {
        self.latest.set(None);
    }

    #[inline]
    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.latest
            .get()
            .and_then(|index| self.word_in(index, address))
            .or_else(|| self.search(address))
    }

    fn word_in(&self, index: usize, address: u64) -> Option<u64> {
        let (start, ref place) = self.pieces[index];
        StackCopy { start, bytes: &self.bytes[place.clone()] }.word(address)
    }

    fn search(&self, address: u64) -> Option<u64> {
        let first = self.latest.get().unwrap_or(0);
        (first..self.pieces.len()).chain(0..first).find_map(|index| {
            self.word_in(index, address).inspect(|_| self.latest.set(Some(index)))
        })
    }

    /// The addresses of the piece that was added last.
    pub(super) fn last(&self) -> Option<Range<u64>> {
        self.pieces.last().map(|(start, place)| *start..start + place.len() as u64)
    }

    /// Adds as much of `addresses` as can be read.
    pub(super) fn add(&mut self, memory: &dyn LiveMemory, addresses: Range<u64>) {
        let held = self.bytes.len();
        let wanted = addresses.end.saturating_sub(addresses.start) as usize;
        self.bytes.resize(held + wanted.min(BYTE_LIMIT - held), 0);
        let count = match &mut self.bytes[held..] {
            [] => 0,
            buffer => memory.read(addresses.start, buffer),
        };
        self.bytes.truncate(held + count);
        self.pieces.extend((count > 0).then_some((addresses.start, held..held + count)));
    }
}
