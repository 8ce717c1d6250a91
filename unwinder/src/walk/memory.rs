//! The two sources of stack words: the copy in a sample, and the running process.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

/// No page is smaller than this, so an aligned block is either readable or not as a whole.
pub(super) const BLOCK: u64 = 4 << 10;

/// The memory of a running process.
pub trait LiveMemory {
    /// Fills `buffer` from `address` on, and returns how many bytes could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize;

    /// Fills all of `buffer` from `address` on, and returns whether it could.
    fn fill(&self, address: u64, buffer: &mut [u8]) -> bool {
        self.read(address, buffer) == buffer.len()
    }

    /// The word at `address`.
    fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.fill(address, &mut bytes).then(|| u64::from_le_bytes(bytes))
    }
}

/// An open `/proc/PID/mem`.
impl LiveMemory for File {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.read_at(buffer, address).unwrap_or(0)
    }
}

/// Bytes of a stack, from the address `start` up.
#[derive(Clone, Copy)]
pub(super) struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackCopy<'_> {
    #[inline]
    pub fn word(&self, address: u64) -> Option<u64> {
        let rest = self.bytes.get(address.checked_sub(self.start)? as usize..)?;
        rest.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
    }
}

/// Reads a live stack upwards in blocks, so that neighbouring frames are seen at one moment.
pub(super) struct LiveStack<'a> {
    memory: &'a dyn LiveMemory,
    start: u64,
    block: Vec<u8>,
}

impl<'a> LiveStack<'a> {
    const BLOCK: usize = 8 << 10;
    /// Saved registers lie just below the return address, which is asked for first.
    const LEAD: u64 = 128;

    pub fn new(memory: &'a dyn LiveMemory) -> Self {
        Self { memory, start: 0, block: Vec::new() }
    }

    pub fn word(&mut self, address: u64) -> Option<u64> {
        self.held(address).or_else(|| {
            self.start = address.saturating_sub(Self::LEAD);
            self.block.resize(Self::BLOCK, 0);
            let count = self.memory.read(self.start, &mut self.block);
            self.block.truncate(count);
            self.held(address).or_else(|| self.memory.word(address))
        })
    }

    fn held(&self, address: u64) -> Option<u64> {
        StackCopy { start: self.start, bytes: &self.block }.word(address)
    }
}

/// Reads each block of a process once, for a search that looks at the same words again and again.
pub(crate) struct CachedMemory<'a> {
    memory: &'a dyn LiveMemory,
    blocks: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl<'a> CachedMemory<'a> {
    pub fn new(memory: &'a dyn LiveMemory) -> Self {
        Self { memory, blocks: RefCell::default() }
    }
}

impl LiveMemory for CachedMemory<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len()
            && let count @ 1.. =
                self.read_block(address.wrapping_add(done as u64), &mut buffer[done..])
        {
            done += count;
        }
        done
    }
}

impl CachedMemory<'_> {
    /// Stops at the end of the block that it starts in.
    fn read_block(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut blocks = self.blocks.borrow_mut();
        let block = blocks.entry(address / BLOCK).or_insert_with(|| {
            let mut bytes = vec![0; BLOCK as usize];
            let count = self.memory.read(address / BLOCK * BLOCK, &mut bytes);
            bytes.truncate(count);
            bytes
        });
        let held = block.get((address % BLOCK) as usize..).unwrap_or_default();
        let count = held.len().min(buffer.len());
        buffer[..count].copy_from_slice(&held[..count]);
        count
    }
}
