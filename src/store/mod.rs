//! The files of an output directory, as `docs/format.md` describes them.

mod checkpoint;
mod chunk;
mod directory;
mod exchange;
mod journal;
mod manifest;
mod merged;
mod notes;
mod records;
mod tail;
mod tallies;
mod track;
#[cfg(any(test, feature = "fuzzing"))]
pub mod unpacked;
mod writer;

pub use directory::{
    Directory, JournalFile, is_on_network, is_record, shell_words, staging_file, write_atomically,
};
pub use exchange::Exchange;
pub use journal::Journal;
pub use manifest::{Manifest, Measure, NameSettings, RunEnd, RunId, SourceMap};
pub use merged::{Merged, NamedFrame, NamedImage, NamedPlace};
pub use records::*;
pub use tail::JournalTail;
pub use tallies::Tallies;
pub use track::{Pulse, Stretch, Track};
pub use writer::JournalWriter;

/// The version of every file's layout.
const FORMAT_VERSION: u32 = 1;

fn check_version(version: u32, path: &std::path::Path) -> anyhow::Result<()> {
    anyhow::ensure!(
        version == FORMAT_VERSION,
        "{} has format version {version}, and this hpcrun-rs reads version {FORMAT_VERSION}. \
         Open it with a newer hpcrun-rs.",
        path.display()
    );
    Ok(())
}
