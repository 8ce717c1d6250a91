//! The clock that records are stamped with, and how it relates to other hosts' clocks.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use nix::sys::statfs::{NFS_SUPER_MAGIC, fstatfs};
use nix::time::{ClockId, clock_gettime};

use crate::store::{ClockRecord, JournalWriter, ReferenceClock, is_on_network};

/// File times come from a clock that advances once a tick, and a tick is at most this long.
pub const TICK_NANOS: u64 = 10_000_000;

#[derive(Clone)]
pub struct Clock {
    /// A time namespace shifts this process's monotonic clock, but not the kernel's records.
    namespace_offset: i64,
    unix_at_zero: u64,
}

pub fn unix_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

impl Clock {
    pub fn new() -> Self {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let mut monotonic = offsets.split_whitespace().skip(1).map(|n| n.parse().unwrap_or(0i64));
        let (seconds, nanos) = (monotonic.next().unwrap_or(0), monotonic.next().unwrap_or(0));
        let clock = Self { namespace_offset: seconds * 1_000_000_000 + nanos, unix_at_zero: 0 };
        Self { unix_at_zero: unix_nanos().wrapping_sub(clock.now()), ..clock }
    }

    /// The time on the monotonic clock that stamps the records.
    pub fn now(&self) -> u64 {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
        self.of_records(now)
    }

    /// Converts from this process's monotonic clock to the one that stamps the records.
    pub fn of_records(&self, time: Duration) -> u64 {
        (time.as_nanos() as u64).wrapping_add_signed(-self.namespace_offset)
    }

    pub fn to_unix(&self, time: u64) -> u64 {
        time.wrapping_add(self.unix_at_zero)
    }

    pub fn unix_now(&self) -> u64 {
        self.to_unix(self.now())
    }
}

pub fn modified_nanos(metadata: &fs::Metadata) -> u64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec()) as u64
}

/// Creates the journal, and compares this host's clock with the one that set the new file's time.
pub fn compare_with_file_system(
    create: impl FnOnce() -> io::Result<JournalWriter>,
) -> io::Result<(JournalWriter, ClockRecord)> {
    let before = unix_nanos();
    let journal = create()?;
    let stamp = journal.file().metadata()?;
    let spent = unix_nanos().saturating_sub(before);
    let name = if fstatfs(journal.file())?.filesystem_type() == NFS_SUPER_MAGIC {
        Some("the file server".to_owned())
    } else if is_on_network(journal.file()) {
        // Lustre and similar file systems let each client stamp its own files, so they offer no
        // common clock.
        None
    } else {
        fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    };
    let uncertainty = spent + if stamp.mtime_nsec() == 0 { 1_000_000_000 } else { TICK_NANOS };
    let middle = (before + spent).wrapping_sub(uncertainty / 2);
    let offset = modified_nanos(&stamp).wrapping_sub(middle) as i64;
    let reference = name.map(|name| ReferenceClock { name, offset, error: uncertainty / 2 });
    Ok((journal, ClockRecord { synchronised_within: synchronised_within(), reference }))
}

/// The kernel's bound on this clock's error in nanoseconds, if a service such as NTP keeps it
/// synchronised.
#[allow(unsafe_code)]
fn synchronised_within() -> Option<u64> {
    // SAFETY: all zeros is a valid `timex`.
    let mut status: libc::timex = unsafe { std::mem::zeroed() };
    // SAFETY: with no mode bits set, the kernel only fills `status` in.
    let state = unsafe { libc::adjtimex(&mut status) };
    (state >= 0 && state != libc::TIME_ERROR).then(|| status.maxerror.unsigned_abs() * 1000)
}
