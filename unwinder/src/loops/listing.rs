//! A function's machine code, with all that is needed to show it once its image is gone.

use crate::arch::{self, Architecture};

/// One function. Its lists ascend by an offset from `start`.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    /// The instruction set that `bytes` are in.
    pub architecture: Architecture,
    /// The address of the first byte, as the linker assigned it.
    pub start: u64,
    /// The machine code.
    pub bytes: Vec<u8>,
    /// The source files that its lines are in.
    pub files: Vec<String>,
    /// From each offset on: a position in `files`, and a line.
    pub lines: Vec<(u32, (u32, u32))>,
    /// From each offset on: how many loops are around the code.
    pub depths: Vec<(u32, u32)>,
    /// At each offset: the function that is called.
    pub callees: Vec<(u32, String)>,
}

/// One instruction of a [`Listing`].
pub struct Disassembled<'a> {
    /// As the linker assigned it.
    pub address: u64,
    /// As the GNU tools write it. `None` for bytes that could not be decoded.
    pub text: Option<String>,
    /// A position among the listing's files, and a line.
    pub line: Option<(usize, u32)>,
    /// How many loops are around it.
    pub depth: u32,
    /// The function that it calls.
    pub callee: Option<&'a str>,
}

fn last_from<T>(list: &[(u32, T)], offset: u32) -> Option<&(u32, T)> {
    list[..list.partition_point(|entry| entry.0 <= offset)].last()
}

impl Listing {
    /// All of its instructions, in order.
    pub fn disassemble(&self) -> Vec<Disassembled<'_>> {
        let texts = arch::of(self.architecture).texts(self.start, &self.bytes);
        let described = texts.into_iter().map(|(address, text)| {
            let offset = address.wrapping_sub(self.start) as u32;
            let line =
                last_from(&self.lines, offset).map(|&(_, (file, line))| (file as usize, line));
            let callee = last_from(&self.callees, offset).filter(|call| call.0 == offset);
            Disassembled {
                address,
                text,
                line: line.filter(|&(file, line)| file < self.files.len() && line > 0),
                depth: last_from(&self.depths, offset).map_or(0, |depth| depth.1),
                callee: callee.map(|call| call.1.as_str()),
            }
        });
        described.collect()
    }
}
