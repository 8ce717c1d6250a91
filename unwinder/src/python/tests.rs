//! Tests on the memory of a Python 3.11 that is laid out by hand, and so can be caught at any moment.

use std::sync::Arc;

use super::*;
use crate::{Break, Ending, Frame, ImageAddress, ImageId, LiveMemory, StackFrame, Trust};

const STATE: usize = 0x200;
const CFRAMES: [usize; 3] = [0x8100, 0x8500, 0x300];
const FRAMES: [usize; 3] = [0x1000, 0x1100, 0x1200];
const CODES: [usize; 3] = [0x2000, 0x3000, 0x4000];
const WHOLE: Ending = Ending::Whole(Trust::Exact);

struct Memory(Vec<u8>);

impl LiveMemory for Memory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        std::io::Read::read(&mut self.0.get(address as usize..).unwrap_or_default(), buffer)
            .unwrap()
    }
}

impl Memory {
    fn put(&mut self, address: usize, bytes: &[u8]) {
        self.0[address..][..bytes.len()].copy_from_slice(bytes);
    }

    fn set(&mut self, fields: &[(usize, usize)]) {
        fields.iter().for_each(|&(address, value)| self.put(address, &value.to_le_bytes()));
    }

    fn put_ascii(&mut self, address: usize, text: &str) {
        self.set(&[(address + 16, text.len()), (address + 32, 0b110_0100)]);
        self.put(address + 48, text.as_bytes());
    }

    /// `outer` has called `middle`, which has called C, which has called `inner`. They begin at lines 10, 20
    /// and 30, innermost first, and each is at its second line.
    fn new() -> Self {
        let mut memory = Self(vec![0; 0x9000]);
        memory.set(&[
            (40, 0x100),
            (0x100 + 16, STATE),
            (STATE + 56, CFRAMES[0]),
            (0x400 + 24, 0x480),
        ]);
        memory.put(0x480, b"code");
        for (index, name) in ["inner", "middle", "outer"].into_iter().enumerate() {
            let (frame, code) = (FRAMES[index], CODES[index]);
            let previous = FRAMES.get(index + 1).copied().unwrap_or(0);
            memory.set(&[(frame + 32, code), (frame + 48, previous), (frame + 56, code + 186)]);
            memory.put(frame + 68, &[u8::from(index != 1)]);
            memory.set(&[
                (code + 8, 0x400),
                (code + 72, 10 * (index + 1)),
                (code + 112, code + 0x200),
            ]);
            memory.set(&[
                (code + 128, code + 0x300),
                (code + 136, code + 0x400),
                (code + 0x410, 6),
            ]);
            memory.put_ascii(code + 0x200, "job.py");
            memory.put_ascii(code + 0x300, name);
            memory.put(code + 0x420, &[0xd0, 0, 0, 0xd8, 0, 0]);
        }
        for index in 0..2 {
            memory.set(&[
                (CFRAMES[index] + 8, FRAMES[index]),
                (CFRAMES[index] + 16, CFRAMES[index + 1]),
            ]);
        }
        memory
    }
}

fn python() -> Arc<Python> {
    let interpreter = Interpreter::without_code(11, &[0; 1024]).unwrap();
    Python::new(interpreter.into(), ImageId(0), 0).into()
}

fn read(reader: &mut PythonReader, python: &Arc<Python>, memory: &Memory) -> Option<PythonStack> {
    reader.read(python, memory, 7, 0x8000..0x9000)
}

/// The stack in words. Each native frame is given as its image and its stack pointer.
fn joined(stack: &PythonStack, native: &[(u32, u64)], ending: Ending) -> Option<String> {
    let code = |image| Frame { image: ImageId(image), address: ImageAddress(0) };
    let native: Vec<_> =
        native.iter().map(|&(image, sp)| StackFrame { code: code(image), sp }).collect();
    let words = stack.join(&native, ending)?.into_iter().map(|frame| match frame {
        MixedFrame::Native(frame) => frame.image.0.to_string(),
        MixedFrame::Python(function, line) => format!("{}:{line}", function.name),
    });
    Some(words.collect::<Vec<_>>().join(" "))
}

#[test]
fn python_frames_go_outside_the_native_frame_that_has_their_anchor() {
    let stack = read(&mut PythonReader::default(), &python(), &Memory::new()).unwrap();
    let native = [(1, 0x8000), (0, 0x8080), (2, 0x8200), (0, 0x8400), (3, 0x8600)];
    assert_eq!(joined(&stack, &native, WHOLE).unwrap(), "1 0 inner:11 2 0 middle:21 outer:31 3");
    let broken = joined(&stack, &native[..3], Ending::Broken(Break::NoUnwindInfo));
    assert_eq!(broken.unwrap(), "1 0 inner:11 2 middle:21 outer:31");
    assert_eq!(joined(&stack, &native[..3], WHOLE), None, "an anchor beyond the root");
    assert_eq!(joined(&stack, &[(1, 0x8000), (3, 0x8600)], WHOLE), None, "an anchor in other code");
}

#[test]
fn a_thread_that_is_caught_half_way_or_is_another_has_no_frames() {
    for (what, change) in [
        ("another thread's anchor", (STATE + 56, 0x7000)),
        ("a frame that is not linked yet", (FRAMES[0] + 48, FRAMES[2])),
        ("a frame without its code", (FRAMES[1] + 32, CODES[1] + 0x200)),
        ("an instruction outside the code", (FRAMES[1] + 56, CODES[1] + 188)),
        ("a loop", (FRAMES[1] + 48, FRAMES[1])),
        ("an endless name", (CODES[2] + 0x310, 1 << 40)),
    ] {
        let mut memory = Memory::new();
        memory.set(&[change]);
        assert_eq!(read(&mut PythonReader::default(), &python(), &memory), None, "{what}");
    }
}

#[test]
fn new_code_in_an_old_object_is_soon_noticed_and_never_missed_again() {
    let (mut reader, python, mut memory) = (PythonReader::default(), python(), Memory::new());
    let mut outermost = |memory: &Memory| {
        read(&mut reader, &python, memory).unwrap().frames[2].function.name.clone()
    };
    assert_eq!(outermost(&memory), "outer");
    memory.put_ascii(CODES[2] + 0x300, "other");
    assert_eq!([(); 3].map(|()| outermost(&memory))[2], "other");
    for name in ["a", "b", "c", "d"] {
        memory.put_ascii(CODES[2] + 0x300, name);
        assert_eq!(outermost(&memory), name);
    }
}
