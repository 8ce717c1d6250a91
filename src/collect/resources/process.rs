//! One process's memory and I/O, as `/proc` has them. It is read often while those change, and seldom
//! while they do not.

use std::fs::File;
use std::io::{self, ErrorKind};

use hpcrun_sampler::proc::numbers_in;

use super::levels::Resident;
use super::touches::Density;
use crate::collect::ranks::Slot;

/// The pause between two readings, in nanoseconds. It doubles while the memory stays the same.
const SHORTEST_PAUSE: u64 = 10_000_000;
const LONGEST_PAUSE: u64 = 160_000_000;
/// At these rates, I/O can take a noticeable time: in bytes and in calls a second.
const BUSY_RATES: [f64; 2] = [1e6, 200.0];

pub struct Process {
    pub pid: i32,
    pub slot: Slot,
    status: io::Result<File>,
    io: io::Result<File>,
    pub resident: Resident,
    pub swapped: u64,
    /// The most that it has had resident since the collector first saw it, by the kernel's record.
    pub peak: u64,
    /// Its totals of I/O, with those of the children that it has waited for.
    pub totals: [u64; 4],
    /// The peak and the totals from before the collector attached to it. `None` until they are read.
    earlier: Option<(u64, [u64; 4])>,
    pub is_busy: bool,
    pub density: Density,
    read_at: u64,
    pause: u64,
    is_steady: bool,
    /// When it last rose to a new peak.
    peaked_at: u64,
}

impl Process {
    pub fn new(pid: i32, slot: Slot, family: u32, is_attached: bool) -> Self {
        let [status, io] = ["status", "io"].map(|name| File::open(format!("/proc/{pid}/{name}")));
        Self {
            pid,
            slot,
            status,
            io,
            resident: Resident { family, ..Resident::default() },
            swapped: 0,
            peak: 0,
            totals: [0; 4],
            earlier: (!is_attached).then(Default::default),
            is_busy: false,
            density: Density::new(procfs::page_size()),
            read_at: 0,
            pause: SHORTEST_PAUSE,
            is_steady: false,
            peaked_at: 0,
        }
    }

    pub fn due(&self) -> u64 {
        self.read_at + self.pause
    }

    /// Its memory is changing. That matters the less, the longer it has stayed below its peak.
    pub fn hurry(&mut self) {
        self.pause = (self.read_at.saturating_sub(self.peaked_at) / 16)
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE / 2);
        self.is_steady = false;
    }

    /// It is changing, and has lately had a new peak.
    pub fn is_rising(&self) -> bool {
        self.pause == SHORTEST_PAUSE
    }

    pub fn is_steady(&self) -> bool {
        self.is_steady
    }

    /// What cannot be measured of a process that is alive, and why.
    pub fn lack(&self) -> Option<String> {
        let (what, error) = match (&self.status, &self.io) {
            (Err(error), _) => ("memory", error),
            (_, Err(error)) => ("bytes read and written", error),
            _ => return None,
        };
        // The files of a process that is ending belong to root.
        let is_gone = error.kind() == ErrorKind::NotFound && self.status.is_err()
            || self.status.is_ok() && self.resident.total() == 0;
        (!is_gone).then(|| format!("/proc does not give the {what} of some processes ({error})."))
    }

    /// A process that has just ended keeps its last figures.
    pub fn read(&mut self, now: u64) {
        let seconds = now.saturating_sub(std::mem::replace(&mut self.read_at, now)) as f64 / 1e9;
        let keys = ["VmHWM:", "RssAnon:", "RssFile:", "RssShmem:", "VmSwap:", "HugetlbPages:"];
        let status = self.status.as_ref().ok().and_then(|file| numbers_in(file, keys).ok());
        let status = status.filter(|numbers| numbers[0].is_some());
        let totals = self
            .io
            .as_ref()
            .ok()
            .and_then(|file| numbers_in(file, ["rchar:", "wchar:", "syscr:", "syscw:"]).ok());
        let totals = totals.map(|numbers| numbers.map(Option::unwrap_or_default));
        let peak = status.and_then(|numbers| numbers[0]).unwrap_or(0) << 10;
        let earlier = *self.earlier.get_or_insert((peak, totals.unwrap_or_default()));
        (self.pause, self.is_steady) = ((2 * self.pause).min(LONGEST_PAUSE), true);
        if let Some(numbers) = status {
            let [_, anonymous, files, segments, swapped, huge] =
                numbers.map(|own| own.unwrap_or(0) << 10);
            let before = self.resident.total();
            self.resident =
                Resident { anonymous: anonymous + huge, files, segments, ..self.resident };
            let after = self.resident.total();
            self.density.note_size(before, after, self.peak);
            if peak.max(after) > self.peak + self.peak / 256 {
                self.peaked_at = now;
            }
            (self.swapped, self.peak) =
                (swapped, if peak > earlier.0 { peak.max(after) } else { after });
            if before.abs_diff(after) > (after / 256).max(1 << 19) {
                self.hurry();
            }
        }
        if let Some(totals) = totals {
            let totals = [0, 1, 2, 3].map(|at| totals[at].saturating_sub(earlier.1[at]));
            let rate = |at: usize| {
                (totals[at] + totals[at + 1]).saturating_sub(self.totals[at] + self.totals[at + 1])
                    as f64
                    / seconds
            };
            (self.is_busy, self.totals) =
                (rate(0) > BUSY_RATES[0] || rate(2) > BUSY_RATES[1], totals);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_read_costs_only_its_own_measurement() {
        let mut process = Process::new(std::process::id() as i32, Slot(0), 0, false);
        process.io = Err(ErrorKind::PermissionDenied.into());
        process.read(1);
        assert!(process.resident.total() > 0 && process.totals == [0; 4]);
        assert!(process.lack().unwrap().contains("bytes read and written"));
    }
}
