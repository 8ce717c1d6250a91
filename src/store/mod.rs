//! The files of an output directory, as `docs/format.md` describes them.

mod any_path;
mod checkpoint;
mod chunk;
mod depth;
mod directory;
mod exchange;
mod file_system;
mod format;
mod journal;
mod journal_file;
mod log;
mod manifest;
mod merged;
mod notes;
mod ownership;
mod privacy;
mod profile_file;
mod quoting;
mod records;
mod settings;
mod sums;
mod tail;
mod track;
#[cfg(any(test, feature = "fuzzing"))]
pub mod unpacked;
mod v1;
pub mod wire;
mod writer;

pub use checkpoint::Unwritten;
pub use directory::{Directory, is_record};
pub use exchange::Exchange;
pub use file_system::is_on_network;
pub use journal::{FileState, Journal};
pub use log::Log;
pub use manifest::{Manifest, RunEnd};
pub use merged::{JournalFile, Links, Merged, NamedImage, NamedPlace};
pub use ownership::{is_own_entry, own_destination};
pub use privacy::{readers_of, readers_of_open, set_mode_within, staging_file, write_atomically};
pub use quoting::{shell_path, shell_words};
pub use records::*;
pub use settings::{Measure, Messages, NameSettings, RunId, SamplerChoice, SourceMap};
pub use sums::{Pile, Sums, ThreadSums};
pub use tail::JournalTail;
pub use track::Track;
pub use writer::JournalWriter;
