//! Following a file of symbols as it grows.

use std::io::Read;
use std::time::Instant;

use super::history::{History, Moment};
use super::jitdump::Jitdump;
use super::perf_map;

/// So much is read between two looks at the clock.
const PIECE_BYTES: u64 = 256 << 10;
/// A file is given up at a line or record that is longer than this.
const LONGEST_RECORD: usize = 64 << 20;

/// A perf map or a jitdump.
pub struct SymbolFile {
    /// `None` once it has been given up.
    source: Option<Box<dyn Read>>,
    jitdump: Option<Jitdump>,
    /// What has been read and is not a whole line or record yet.
    rest: Vec<u8>,
    /// The time of the last poll that came to the end, if a later one did not.
    behind_since: Option<u64>,
}

impl SymbolFile {
    /// A file such as `/tmp/perf-PID.map`.
    pub fn perf_map(source: impl Read + 'static) -> Self {
        Self { source: Some(Box::new(source)), jitdump: None, rest: Vec::new(), behind_since: None }
    }

    /// A file such as `jit-PID.dump`.
    pub fn jitdump(source: impl Read + 'static) -> Self {
        Self { jitdump: Some(Jitdump::default()), ..Self::perf_map(source) }
    }

    /// Notes what was written `when`, which is since the last poll. Returns false if the `deadline` came
    /// before the end of the file.
    pub fn poll(&mut self, history: &mut History, when: Moment, deadline: Instant) -> bool {
        let when = *self.behind_since.get_or_insert(*when.start())..=*when.end();
        while let Some(source) = &mut self.source {
            let count = source.take(PIECE_BYTES).read_to_end(&mut self.rest).unwrap_or(0);
            let done = match &mut self.jitdump {
                Some(dump) => dump.parse(&self.rest, history, &when),
                None => Some(perf_map::parse(&self.rest, history, &when)),
            };
            match done.filter(|done| self.rest.len() - done <= LONGEST_RECORD) {
                Some(done) => _ = self.rest.drain(..done),
                None => (self.source, self.rest) = (None, Vec::new()),
            }
            if (count as u64) < PIECE_BYTES {
                break;
            } else if Instant::now() >= deadline {
                return false;
            }
        }
        self.behind_since = None;
        true
    }
}
