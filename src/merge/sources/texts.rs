//! Reading a source file, and checking that it is the one that was compiled.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hpcrun_unwinder::{SourceUnit, bare_name};
use md5::{Digest, Md5};

use crate::model::{Readers, SourceFile};
use crate::store::readers_of;

const LARGEST_SOURCE: u64 = 16 << 20;
/// Copying or unpacking a tree gives its files slightly different times, in any order.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// A source file, and what is known of it as it was compiled.
#[derive(Clone, Default)]
pub struct Source {
    /// The path that the profile has for it.
    pub path: String,
    pub on_disk: Option<PathBuf>,
    /// Its MD5 digest. Empty if the compiler has recorded none.
    pub checksum: Vec<u8>,
    /// Set if the compiler was run on this file, and its path may be another's too.
    pub unit: Option<Arc<SourceUnit>>,
    /// When its binary was written. `None` if the sources have been moved, which resets their times.
    pub built: Option<u64>,
}

pub fn read(path: &Path) -> Option<Vec<u8>> {
    let metadata = fs::metadata(path).ok()?;
    (metadata.is_file() && metadata.len() <= LARGEST_SOURCE).then(|| fs::read(path).ok())?
}

/// Whether a line of source has the name of this function in it, as a word.
pub fn mentions(line: &str, function: &str) -> bool {
    let mut words = line.split(|one: char| !one.is_alphanumeric() && one != '_');
    words.any(|word| word.eq_ignore_ascii_case(bare_name(function)))
}

/// Whether `text` has most of the unit's functions on their lines. A macro can hide some.
pub fn defines(text: &str, unit: &SourceUnit) -> bool {
    let is_there = |(name, line): &&(String, u32)| {
        text.lines().nth((*line as usize).wrapping_sub(1)).is_some_and(|own| mentions(own, name))
    };
    unit.functions.is_empty()
        || 2 * unit.functions.iter().filter(is_there).count() > unit.functions.len()
}

/// Copying a file between systems can change its line ends, and leaves its lines as they were.
pub fn has_checksum(bytes: &[u8], checksum: &[u8]) -> bool {
    let with_ends = |end: &[u8]| {
        let lines = bytes.split(|&byte| byte == b'\n');
        lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect::<Vec<_>>().join(end)
    };
    let fits = |bytes: &[u8]| Md5::digest(bytes)[..] == *checksum;
    fits(bytes) || fits(&with_ends(b"\n")) || fits(&with_ends(b"\r\n"))
}

impl Source {
    /// Whether `bytes` can be the file that was compiled.
    pub fn fits(&self, bytes: &[u8]) -> bool {
        match &self.unit {
            _ if !self.checksum.is_empty() => has_checksum(bytes, &self.checksum),
            Some(unit) => defines(&String::from_utf8_lossy(bytes), unit),
            None => true,
        }
    }

    /// The file with its text, and who may read that. `kept` is the text that an earlier merge found.
    pub fn load(&self, kept: Option<&String>) -> (SourceFile, Readers) {
        let found = self.on_disk.as_deref().and_then(|path| Some((path, read(path)?)));
        let is_another = found.as_ref().is_some_and(|found| !self.fits(&found.1));
        let found = found.filter(|_| !is_another);
        let built = self.built.filter(|_| self.checksum.is_empty());
        let built =
            built.map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos) + TIME_SLACK);
        let modified = found.as_ref().and_then(|found| fs::metadata(found.0).ok()?.modified().ok());
        let is_later = built.is_some() && modified > built;
        let readers = found.as_ref().map_or(Readers::Everyone, |found| readers_of(found.0));
        let now = found.map(|found| String::from_utf8_lossy(&found.1).into_owned());
        // The bytes that were not UTF-8 are lost from a kept text, so its digest tells nothing.
        let kept = kept.filter(|kept| {
            kept.contains(char::REPLACEMENT_CHARACTER) || self.fits(kept.as_bytes())
        });
        let is_newer = is_another && kept.is_none()
            || is_later && kept.is_none_or(|kept| Some(kept) == now.as_ref());
        let text = if is_later { kept.cloned().or(now) } else { now.or_else(|| kept.cloned()) };
        (SourceFile { path: self.path.clone(), text, is_newer }, readers)
    }
}
