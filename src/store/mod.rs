//! The files of an output directory, as `docs/format.md` describes them.

mod any_path;
mod checkpoint;
mod chunk;
mod directory;
mod exchange;
mod journal;
mod log;
mod manifest;
mod merged;
mod notes;
mod ownership;
mod privacy;
mod quoting;
mod records;
mod tail;
mod tallies;
mod track;
#[cfg(any(test, feature = "fuzzing"))]
pub mod unpacked;
mod writer;

pub use checkpoint::Unwritten;
pub use directory::{Directory, JournalFile, is_on_network, is_record};
pub use exchange::Exchange;
pub use journal::Journal;
pub use log::Log;
pub use manifest::{Manifest, Measure, NameSettings, RunEnd, RunId, SourceMap};
pub use merged::{Merged, NamedFrame, NamedImage, NamedPlace};
pub use ownership::{is_own_entry, own_destination};
pub use privacy::{readers_of, readers_of_open, set_mode_within, staging_file, write_atomically};
pub use quoting::{shell_path, shell_words};
pub use records::*;
pub use tail::JournalTail;
pub use tallies::Tallies;
pub use track::{Pulse, Stretch, Track};
pub use writer::JournalWriter;

/// The version of every file's layout. Version 2 only adds markers, so one reader serves both.
const FORMAT_VERSION: u32 = 2;

/// Sets room aside for a small file to grow in when the disk is full, where the file system can.
fn reserve(file: &std::fs::File, bytes: usize) {
    _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes as u64);
}

fn check_version(version: u32, path: &std::path::Path) -> anyhow::Result<()> {
    anyhow::ensure!(
        (1..=FORMAT_VERSION).contains(&version),
        "{} has format version {version}, and this hpcrun-rs reads up to version {FORMAT_VERSION}. \
         Open it with a newer hpcrun-rs.",
        path.display()
    );
    Ok(())
}
