//! From a place in a function's bytecode to its line, by CPython's three formats of line table.

use super::layout::LineFormat;

/// Each instruction, and each cache entry after it, takes this many bytes.
const UNIT: u32 = 2;

/// From each offset on, the line. It is 0 for instructions that belong to no line.
#[derive(Debug, Default)]
pub(super) struct Lines {
    starts: Vec<(u32, u32)>,
    end: u32,
}

/// A signed number in groups of six bits, with its sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i64 {
    const MORE: u8 = 0x40;
    let length = bytes.iter().take(5).take_while(|&byte| byte & MORE != 0).count() + 1;
    let value = bytes.iter().take(length).rfold(0, |sum, byte| sum << 6 | i64::from(byte & 0x3f));
    if value & 1 == 1 { -(value >> 1) } else { value >> 1 }
}

impl Lines {
    pub fn decode(format: LineFormat, table: &[u8], first_line: u32) -> Self {
        let (mut lines, mut line) = (Self::default(), i64::from(first_line));
        let pairs = table.as_chunks().0.iter().map(|&[bytes, step]| (bytes.into(), step as i8));
        match format {
            LineFormat::Starts => {
                for (bytes, step) in pairs {
                    lines.add(bytes, line);
                    line += i64::from(step);
                }
                lines.add(u32::MAX, line);
            }
            LineFormat::Ranges => {
                for (bytes, step) in pairs {
                    line += if step == i8::MIN { 0 } else { step.into() };
                    lines.add(bytes, if step == i8::MIN { 0 } else { line });
                }
            }
            // The first byte of an entry, and no other, has its top bit set.
            LineFormat::Locations => {
                for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                    let (kind, units) = (entry[0] >> 3 & 15, u32::from(entry[0] & 7) + 1);
                    line += match kind {
                        10..=12 => i64::from(kind - 10),
                        13 | 14 => signed_varint(&entry[1..]),
                        _ => 0,
                    };
                    lines.add(UNIT * units, if kind == 15 { 0 } else { line });
                }
            }
        }
        lines
    }

    fn add(&mut self, bytes: u32, line: i64) {
        let line = line.try_into().unwrap_or(0);
        if bytes > 0 && self.starts.last().is_none_or(|last| last.1 != line) {
            self.starts.push((self.end, line));
        }
        self.end = self.end.saturating_add(bytes);
    }

    /// `None` if the function has no such offset.
    pub fn at(&self, offset: u32) -> Option<u32> {
        let before = &self.starts[..self.starts.partition_point(|start| start.0 <= offset)];
        before.last().filter(|_| offset < self.end).map(|start| start.1)
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.starts[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_of(format: LineFormat, table: &[u8], count: u32) -> Vec<Option<u32>> {
        let lines = Lines::decode(format, table, 100);
        (0..count).map(|unit| lines.at(UNIT * unit)).collect()
    }

    #[test]
    fn each_format_steps_forwards_and_backwards_and_knows_its_end() {
        let starts = lines_of(LineFormat::Starts, &[0, 1, 4, 127, 0, 3, 2, 0xfe], 5);
        assert_eq!(starts, [101, 101, 231, 229, 229].map(Some));
        let ranges = lines_of(LineFormat::Ranges, &[2, 1, 0, 127, 2, 3, 2, 0x80, 2, 0xfe], 5);
        assert_eq!(ranges, [Some(101), Some(231), Some(0), Some(229), None]);
        let entry = |kind: u8, units: u8| 0x80 | kind << 3 | (units - 1);
        let table = [
            &[entry(3, 1), 0x12][..],
            &[entry(12, 2), 4, 9],
            &[entry(15, 1)],
            &[entry(14, 1), 0x48, 3, 0, 1, 1],
            &[entry(13, 1), 7],
        ];
        let locations = lines_of(LineFormat::Locations, &table.concat(), 7);
        assert_eq!(locations[..6], [100, 102, 102, 0, 202, 199].map(Some));
        assert_eq!(locations[6], None);
    }
}
