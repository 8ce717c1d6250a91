//! Everything that depends on the instruction set.

mod calls;
mod emulate;
mod plain;

use iced_x86::{Decoder, DecoderOptions, Instruction};

pub(crate) use calls::{Target, call_before, jumps_out_of, stub_slot};
pub(crate) use emulate::rule_from_code;
pub(crate) use plain::{PlainRegisters, PlainUnwinder, is_plain};

/// DWARF register numbers.
pub(crate) const FP: u16 = 6;
pub(crate) const SP: u16 = 7;
pub(crate) const PC: u16 = 16;
pub(crate) const REGISTER_COUNT: usize = 17;

const LONGEST_INSTRUCTION: usize = 15;

/// Fills a buffer with the code at an address, and returns how many bytes there were.
pub(crate) type ReadCode<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

/// Decodes instructions at any address, reading code a block at a time.
struct Code<'a> {
    read: ReadCode<'a>,
    start: u64,
    block: Vec<u8>,
}

impl<'a> Code<'a> {
    const BLOCK: usize = 2048;

    fn new(read: ReadCode<'a>) -> Self {
        Self { read, start: 0, block: Vec::new() }
    }

    fn instruction_at(&mut self, address: u64) -> Option<Instruction> {
        let offset = address.wrapping_sub(self.start);
        if offset.saturating_add(LONGEST_INSTRUCTION as u64) > self.block.len() as u64 {
            self.start = address;
            self.block.resize(Self::BLOCK, 0);
            let count = (self.read)(address, &mut self.block);
            self.block.truncate(count);
        }
        decode(&self.block[(address - self.start) as usize..], address)
    }
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// Serves `code` as if it were loaded at `base`.
#[cfg(test)]
fn loaded_at(base: u64, code: &[u8]) -> impl Fn(u64, &mut [u8]) -> usize {
    move |address, buffer| {
        let rest = code.get(address.wrapping_sub(base) as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        count
    }
}
