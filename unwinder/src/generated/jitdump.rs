//! perf's jitdump format: a header, and then records with the time at which each function was made.

use std::rc::Rc;

use gimli::{EndianSlice, LittleEndian, Reader};

use super::history::{History, Moment};
use super::symbol::{Lines, Symbol};

const MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const DEBUG_INFO: u32 = 2;
/// Each record starts with its kind, its length and its time.
const RECORD_HEAD: usize = 16;
/// The header's flag for times that are the CPU's ticks, and not the monotonic clock's.
const HAS_TICKS: u64 = 1;
/// perf puts each function behind an ELF header of this length, so LLVM and V8 add that to their lines.
const PERF_SHIFT: u64 = 0x40;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Rows = Vec<(u64, (Rc<str>, u32))>;

#[derive(Default)]
pub(super) struct Jitdump {
    /// `None` before the header has been read.
    flags: Option<u64>,
    /// Lines come before their function. These are for the one at this address.
    lines: Option<(u64, Rows)>,
}

fn text<'a>(bytes: &mut Bytes<'a>) -> gimli::Result<std::borrow::Cow<'a, str>> {
    Ok(String::from_utf8_lossy(bytes.read_null_terminated_slice()?.slice()))
}

fn lines(mut body: Bytes) -> gimli::Result<(u64, Rows)> {
    let (start, count, mut rows) = (body.read_u64()?, body.read_u64()?, Rows::new());
    for _ in 0..count {
        let (address, line, _column) = (body.read_u64()?, body.read_u32()?, body.read_u32()?);
        let (file, before) = (text(&mut body)?, rows.last().map(|row| &row.1.0));
        // The byte 0xff stands for the file of the row before.
        let same = before.filter(|before| file == ***before || file == "\u{fffd}");
        rows.push((
            address.wrapping_sub(start),
            (same.map_or_else(|| file.into(), Rc::clone), line),
        ));
    }
    rows.sort_by_key(|row| row.0);
    let shift = rows.first().map_or(0, |first| if first.0 >= PERF_SHIFT { PERF_SHIFT } else { 0 });
    rows.iter_mut().for_each(|row| row.0 -= shift);
    Ok((start, rows))
}

impl Jitdump {
    /// Adds the whole records of `bytes`, which were written `when`, and returns their length. `None` if
    /// they are no jitdump.
    pub fn parse(&mut self, bytes: &[u8], history: &mut History, when: &Moment) -> Option<usize> {
        let mut done = 0;
        // Both the header and a record have their length within the first 16 bytes.
        while let Some(head) = bytes[done..].first_chunk::<RECORD_HEAD>() {
            let [kind, second, third, _] =
                [0, 1, 2, 3].map(|at| u32::from_le_bytes(head.as_chunks().0[at]));
            let length = if self.flags.is_some() { second } else { third } as usize;
            let Some(record) = bytes[done..].get(..length) else { break };
            let mut body =
                Bytes::new(record.get(8..).filter(|_| length >= RECORD_HEAD)?, LittleEndian);
            match self.flags {
                None if kind != MAGIC => return None,
                None => self.flags = Some(body.skip(24).and_then(|()| body.read_u64()).ok()?),
                Some(flags) => {
                    let time = body.read_u64().ok().filter(|time| (1..=*when.end()).contains(time));
                    let time = time.filter(|_| flags & HAS_TICKS == 0);
                    _ = self.add(kind, body, history, &time.map_or(when.clone(), |at| at..=at));
                }
            }
            done += length;
        }
        Some(done)
    }

    fn add(
        &mut self,
        kind: u32,
        mut body: Bytes,
        history: &mut History,
        when: &Moment,
    ) -> gimli::Result<()> {
        match kind {
            DEBUG_INFO => self.lines = Some(lines(body)?),
            CODE_LOAD => {
                body.skip(16)?;
                let (start, length, _index) =
                    (body.read_u64()?, body.read_u64()?, body.read_u64()?);
                let rows = self.lines.take_if(|own| own.0 == start);
                let lines = rows.map_or(Lines::None, |own| Lines::Listed(own.1));
                let symbol = Symbol { lines, ..Symbol::named(&text(&mut body)?) };
                history.add(start..start.saturating_add(length), symbol.into(), when);
            }
            CODE_MOVE => {
                body.skip(16)?;
                let (from, to, length) = (body.read_u64()?, body.read_u64()?, body.read_u64()?);
                if let Some(symbol) = history.retire(from, when) {
                    history.add(to..to.saturating_add(length), symbol, when);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u32, time: u64, words: &[u64], rest: &[u8]) -> Vec<u8> {
        let length = (RECORD_HEAD + 8 * words.len() + rest.len()) as u64;
        let words = [&[u64::from(kind) | length << 32, time], words].concat();
        words.into_iter().flat_map(u64::to_le_bytes).chain(rest.iter().copied()).collect()
    }

    #[test]
    fn functions_have_their_times_and_lines_and_can_move() {
        let header = [u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0].map(u64::to_le_bytes).concat();
        let row = |address: u64, line: u64| {
            [&address.to_le_bytes()[..], &line.to_le_bytes(), b"/a.jl\0"].concat()
        };
        let bytes = [
            header,
            record(DEBUG_INFO, 10, &[0x1000, 2], &[row(0x1040, 3), row(0x1048, 4)].concat()),
            record(CODE_LOAD, 10, &[0, 0, 0x1000, 0x20, 0], b"first\0"),
            record(CODE_MOVE, 20, &[0, 0, 0x1000, 0x2000, 0x20, 0], b""),
            record(CODE_LOAD, 30, &[0, 0, 0x1000, 0x20, 1], b"second\0"),
        ];
        let (bytes, mut history, mut dump) =
            (bytes.concat(), History::default(), Jitdump::default());
        let done = dump.parse(&bytes[..bytes.len() - 3], &mut history, &(0..=99)).unwrap();
        assert_eq!(dump.parse(&bytes[done..], &mut history, &(0..=99)), Some(bytes.len() - done));
        let place = |(address, time)| {
            let frame = history.find(address, time).map(|own| own.0.frames(own.1, None).remove(0));
            frame.map(|own| format!("{}:{}", own.name, own.line.map_or(0, |line| line.1)))
        };
        let found = [(0x1007, 15), (0x2008, 25), (0x1008, 25), (0x1008, 35)].map(place);
        assert_eq!(found.map(Option::unwrap_or_default), ["first:3", "first:4", "", "second:0"]);
        assert_eq!(Jitdump::default().parse(&[0; 64], &mut history, &(0..=1)), None);
    }
}
