//! What the file `profile` holds: the merged result, which needs neither the journals nor the binaries.

use std::collections::BTreeMap;

use hpcrun_unwinder::{Place, Surroundings, TailCall};

use super::records::Content;
use super::settings::NameSettings;
use crate::model::{Origin, Profile};

#[derive(Debug, PartialEq)]
pub struct Merged {
    /// The journals that it was made from, each with how much had been written to it.
    pub journals: Vec<(JournalFile, u64)>,
    pub settings: NameSettings,
    pub profile: Profile,
    pub images: Vec<NamedImage>,
    /// The profile's threads are stored in chunks of their own, so this shows whether all are there.
    pub thread_count: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JournalFile {
    pub name: String,
    pub bytes: u64,
}

/// What an image's addresses were found to be, kept for a later merge without the image.
#[derive(Debug, PartialEq)]
pub struct NamedImage {
    pub content: Content,
    /// The runtime that the image is, to judge by the functions that it exports.
    pub runtime: Option<Origin>,
    pub places: BTreeMap<u64, NamedPlace>,
    /// `None` if no merge has been able to read them.
    pub links: Option<Links>,
}

/// Where the calls of a job can lead without leaving a frame.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Links {
    /// The address of each symbol that the image exports, and that some call asks for.
    pub exports: BTreeMap<String, u64>,
    /// The tail calls of the user's functions that those calls reach, by each function's start.
    pub tail_calls: BTreeMap<u64, Vec<TailCall>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NamedPlace {
    pub place: Place,
    /// Only the user's code has its loops looked for.
    pub surroundings: Option<Surroundings>,
}
