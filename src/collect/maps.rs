//! A running process's code mappings from `/proc`, for what the kernel's records do not tell.

use std::ops::Range;

use hpcrun_sampler::{FileIdentity, Mapping};
use hpcrun_unwinder::AddressSpace;

use super::clock::Clock;

/// `/proc` is asked which regions are still mapped once a process has this many more than twice
/// those kept the last time.
const SPARE_REGIONS: usize = 1 << 12;

/// Removes unmapped regions from an address space. The kernel reports no unmapping, so a program
/// that keeps mapping code would otherwise fill the collector's memory.
#[derive(Default)]
pub struct Pruning {
    /// The number of regions after the last pruning.
    kept: usize,
    /// When `/proc` was read, and the ranges that it listed. They are applied once the records have
    /// caught up with that time.
    mapped: Option<(u64, Vec<Range<u64>>)>,
}

impl Pruning {
    pub fn before_mapping(&mut self, space: &mut AddressSpace, pid: i32, time: u64, clock: &Clock) {
        if let Some((_, mapped)) = self.mapped.take_if(|(asked, _)| *asked <= time) {
            // An empty list means that the process has gone.
            if !mapped.is_empty() {
                space.keep_only(&mapped);
            }
            self.kept = space.regions();
        } else if self.mapped.is_none() && space.regions() > 2 * self.kept + SPARE_REGIONS {
            let (asked, mut mapped) = (clock.unix_now(), Vec::new());
            for_each_mapping(pid, |now| mapped.push(now.start..now.start + now.length));
            self.mapped = Some((asked, mapped));
        }
    }
}

/// Visits the process's executable mappings, or none if it is gone.
pub fn for_each_mapping(pid: i32, visit: impl FnMut(Mapping)) {
    let maps = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(parse_executable).for_each(visit);
}

/// Parsed as bytes, since a path need not be UTF-8.
pub fn parse_executable(line: &[u8]) -> Option<Mapping<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, permissions, offset, _, inode) = (text()?, text()?, text()?, text()?, text()?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = range.split_once('-')?;
    permissions.contains('x').then_some(Mapping {
        start: hex(start)?,
        length: hex(end)?.checked_sub(hex(start)?)?,
        file_offset: hex(offset)?,
        identity: FileIdentity::Inode(inode.parse().ok()?),
        path: fields.next().unwrap_or_default().trim_ascii_start(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_counts_and_paths_keep_their_spaces() {
        let code = parse_executable(b"7f00-7f80 r-xp 00002000 08:01 42     /a b/\xff.so").unwrap();
        assert_eq!((code.start, code.length, code.file_offset), (0x7f00, 0x80, 0x2000));
        assert_eq!((code.identity, code.path), (FileIdentity::Inode(42), &b"/a b/\xff.so"[..]));
        assert_eq!(parse_executable(b"7f00-7f80 rw-p 00000000 00:00 0 "), None);
    }
}
