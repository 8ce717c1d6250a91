//! Finding and polling the sources that name one process's generated code.
//!
//! Nothing is looked for until a sample has been in such code, since that takes the symbols of every library.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Instant;

use hpcrun_unwinder::{History, ImageAddress, JitDescriptor, LiveMemory, SymbolFile};
use rustc_hash::FxHashMap;

use super::search::Found;
use crate::collect::clock::{Clock, TICK_NANOS, modified_nanos};
use crate::collect::images::as_seen_by;

/// Work that a poll has left is taken up again after this many nanoseconds.
const RETRY_NANOS: u64 = 2_000_000;
/// A process has at most this many jitdump files.
const DUMP_LIMIT: usize = 8;

#[derive(Default)]
pub struct GeneratedNames {
    pub history: History,
    /// When the process began, in nanoseconds since 1970. An older file is that of another process.
    pub started: u64,
    /// By their address.
    descriptors: FxHashMap<u64, JitDescriptor>,
    /// Some of its images have yet to be searched for a descriptor.
    is_unsearched: bool,
    own_id: Option<i32>,
    perf_map: Option<SymbolFile>,
    /// By their path.
    dumps: FxHashMap<Vec<u8>, SymbolFile>,
    /// On the records' clock.
    polled_at: u64,
    /// A source had more than there was time to read.
    is_behind: bool,
}

/// Opens a file that process `pid` has written. Others can put anything into `/tmp`, so it has to be a plain
/// file of the same user.
fn open_own(pid: i32, path: &Path, started: u64) -> Option<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(as_seen_by(pid, path)).ok()?;
    let (own, process) =
        (file.metadata().ok()?, Path::new(&format!("/proc/{pid}")).metadata().ok()?);
    let is_new = modified_nanos(&own).saturating_add(TICK_NANOS) >= started;
    (own.is_file() && own.uid() == process.uid() && is_new).then_some(file)
}

/// The id by which a process knows itself, which differs from ours inside a container.
fn own_id(pid: i32) -> Option<i32> {
    procfs::process::Process::new(pid).ok()?.status().ok()?.nspid?.pop()
}

impl GeneratedNames {
    pub fn new(started: u64) -> Self {
        Self { started, ..Self::default() }
    }

    pub fn forked(&self, started: u64) -> Self {
        Self { history: self.history.clone(), is_unsearched: true, ..Self::new(started) }
    }

    /// A compiler announces its jitdump by mapping it as code.
    pub fn note_mapping(&mut self, pid: i32, path: &[u8], has_file: bool) {
        self.is_unsearched |= has_file;
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is_dump = name.starts_with(b"jit-") && name.ends_with(b".dump");
        if is_dump && self.dumps.len() < DUMP_LIMIT && !self.dumps.contains_key(path) {
            let file = open_own(pid, Path::new(OsStr::from_bytes(path)), 0);
            self.dumps.extend(file.map(|file| (path.into(), SymbolFile::jitdump(file))));
        }
    }

    /// Whether all that the sources said at the last poll is known.
    pub fn is_complete(&self) -> bool {
        !self.is_unsearched && !self.is_behind
    }

    /// Whether to poll before a sample of this `time` is named.
    pub fn is_due(&self, time: u64, clock: &Clock) -> bool {
        self.polled_at < time || !self.is_complete() && self.polled_at + RETRY_NANOS < clock.now()
    }

    pub fn find_descriptors(&mut self, search: impl FnOnce() -> Found<ImageAddress>) {
        let Some((found, is_complete)) = self.is_unsearched.then(search) else { return };
        for address in found.into_iter().map(|(_, bias, own)| own.0.wrapping_add(bias)) {
            self.descriptors.entry(address).or_insert_with(|| JitDescriptor::at(address));
        }
        self.is_unsearched = !is_complete;
    }

    pub fn poll(
        &mut self,
        pid: i32,
        memory: Option<&dyn LiveMemory>,
        clock: &Clock,
        deadline: Instant,
    ) {
        let (before, now) = (self.polled_at, clock.now());
        if self.perf_map.is_none() {
            let id = *self.own_id.get_or_insert_with(|| own_id(pid).unwrap_or(pid));
            let file = open_own(pid, Path::new(&format!("/tmp/perf-{id}.map")), self.started);
            self.perf_map = file.map(SymbolFile::perf_map);
        }
        (self.polled_at, self.is_behind) = (now, false);
        // A later source replaces what an earlier one says of the same code, so those with lines come last.
        for file in self.perf_map.iter_mut().chain(self.dumps.values_mut()) {
            self.is_behind |= !file.poll(&mut self.history, before..=now, deadline);
        }
        for (list, memory) in self.descriptors.values_mut().filter_map(|own| Some((own, memory?))) {
            self.is_behind |= !list.poll(memory, &mut self.history, before..=now, deadline);
        }
    }
}
