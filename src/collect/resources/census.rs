//! Finding how much of each claim is resident, from `/proc/PID/pagemap`. That takes a lock of the
//! process's, so it runs on a thread of its own.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hpcrun_sampler::proc::numbers_in;

use super::painting::Claim;

/// One read covers this many bytes of the address space.
const WINDOW: u64 = 1 << 20;
/// Claims that are larger in all than so many windows are sampled, and not read whole.
const WINDOWS: u64 = 256;

/// The bits of an entry, from the kernel's `pagemap.rst`.
const PRESENT: u64 = 1 << 63;
const FILE_OR_SHARED: u64 = 1 << 61;
const EXCLUSIVE: u64 = 1 << 56;

/// What one process has resident of its claims.
#[derive(Default)]
pub struct Census {
    /// The bytes of each claim.
    pub resident: Vec<u64>,
    /// The addresses at which nothing is.
    pub empty: Vec<Range<u64>>,
    /// The process had at least so many bytes in all, before and after.
    pub least: u64,
}

/// A page that was read and never written is the kernel's page of zeros, and takes no memory. One that is
/// shared since a `fork` looks the same, so those count if the process `has_forked`.
pub fn take(pid: i32, claims: &mut [Claim], has_forked: bool) -> io::Result<Census> {
    let (file, page) = (File::open(format!("/proc/{pid}/pagemap"))?, procfs::page_size());
    let is_held = |entry: u64| {
        entry & PRESENT != 0 && (has_forked || entry & (FILE_OR_SHARED | EXCLUSIVE) != 0)
    };
    let mut buffer = vec![0; 8 * (WINDOW / page + 2) as usize];
    let status = File::open(format!("/proc/{pid}/status"))?;
    let sizes = || match numbers_in(&status, ["VmSize:", "VmRSS:", "HugetlbPages:"])? {
        [Some(mapped), Some(resident), huge] => {
            Ok(Sizes { mapped: mapped << 10, resident: (resident + huge.unwrap_or(0)) << 10 })
        }
        _ => Err(io::Error::other("the process has ended")),
    };
    let before = sizes()?;
    keep_within_mappings(claims, &mappings_of(pid)?);
    let census = count(claims, |addresses| {
        let (first, end) = (addresses.start / page, addresses.end.div_ceil(page));
        let length = file.read_at(&mut buffer[..8 * (end - first) as usize], 8 * first)?;
        let entries = buffer[..length].as_chunks().0.iter();
        Ok(entries.filter(|&&entry| is_held(u64::from_ne_bytes(entry))).count() as f64
            / (end - first) as f64)
    })?;
    let least = sizes()?.staying(&mappings_of(pid)?).min(before.resident);
    Ok(Census { least, ..census })
}

/// A process's bytes, as `/proc/PID/status` has them.
struct Sizes {
    mapped: u64,
    resident: u64,
}

impl Sizes {
    /// The resident bytes that are not being unmapped. `munmap` takes a mapping off the list at once, but
    /// out of the sizes only as it frees the pages, which takes milliseconds.
    fn staying(&self, mappings: &[Range<u64>]) -> u64 {
        let listed = mappings.iter().map(|own| own.end - own.start).sum();
        self.resident.saturating_sub(self.mapped.saturating_sub(listed))
    }
}

fn mappings_of(pid: i32) -> io::Result<Vec<Range<u64>>> {
    let addresses = |line: &[u8]| {
        let (start, end) =
            str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    let maps = fs::read(format!("/proc/{pid}/maps"))?;
    Ok(maps.split(|&byte| byte == b'\n').filter_map(addresses).collect())
}

/// What lies beyond the mapping of its sample is no part of a claim. Without a mapping, it has only its paint.
fn keep_within_mappings(claims: &mut [Claim], mappings: &[Range<u64>]) {
    for Claim { addresses, painted, paint, is_mapped } in claims {
        let own = mappings.get(mappings.partition_point(|own| own.end <= paint.address));
        let own = own.filter(|own| own.contains(&paint.address));
        *is_mapped = own.is_some();
        let own = own.unwrap_or(painted);
        *addresses = addresses.start.max(own.start.min(painted.start))
            ..addresses.end.min(own.end.max(painted.end));
    }
}

/// `share_in` gives the resident share of a window.
pub fn count(
    claims: &[Claim],
    mut share_in: impl FnMut(Range<u64>) -> io::Result<f64>,
) -> io::Result<Census> {
    let size = |addresses: &Range<u64>| addresses.end - addresses.start;
    let step = (claims.iter().map(|own| size(&own.addresses)).sum::<u64>() / WINDOWS).max(WINDOW);
    let mut census = Census::default();
    for Claim { addresses, .. } in claims {
        let mut bytes = 0;
        for start in addresses.clone().step_by(step as usize) {
            let piece = start..addresses.end.min(start.saturating_add(step));
            let margin = size(&piece).saturating_sub(WINDOW).div_ceil(2);
            let share = share_in(piece.start + margin..piece.end - margin)?;
            bytes += (share * size(&piece) as f64) as u64;
            census.empty.extend((share == 0.0).then_some(piece));
        }
        census.resident.push(bytes);
    }
    Ok(census)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_being_unmapped_is_not_taken_to_stay() {
        let sizes = Sizes { mapped: 300, resident: 210 };
        assert_eq!(
            [[0..100, 500..700], [0..60, 500..540]].map(|own| sizes.staying(&own)),
            [210, 10]
        );
    }
}
