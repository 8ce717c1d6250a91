//! What the ranks of a merge send each other. All run the same build, so these messages can change freely.

use crate::merge::code::{JournalIds, Markers};
use crate::merge::plan::{Assignment, Part, Plan};
use crate::merge::ranks::Numbering;
use crate::model::{Code, Costs, LocationId, MeasurementId, Node, NodeId};
use crate::store::wire::{code, journal, messages, profile, values};
use crate::store::{Batch, FileState, Journal, JournalFile, RawFrame};

/// The journals to merge, and how many ranks share them.
#[derive(Default)]
pub struct Files {
    pub files: Vec<JournalFile>,
    pub ranks: u32,
}

/// A journal without its sums and readings, which is all that rank 0 needs to plan the merge.
#[derive(Default)]
pub struct Outline {
    /// If this is set, a rank could not read its journals, and the rest is empty.
    pub error: Option<String>,
    name: String,
    file: FileState,
    description: Option<Batch>,
    nodes: Vec<(NodeId, Node<RawFrame>)>,
    sampled: Costs,
    ticks: u64,
    last_tick: u64,
}

pub struct Job {
    pub plan: Plan,
    pub code: Code,
    pub nodes: Vec<Node<LocationId>>,
}

impl Outline {
    pub fn failed(error: &anyhow::Error) -> Self {
        Self { error: Some(format!("{error:#}")), ..Self::default() }
    }

    /// Takes the journal's call paths, which only rank 0 needs.
    pub fn of(journal: &mut Journal) -> Self {
        Self {
            error: None,
            name: journal.name.clone(),
            file: journal.file,
            description: journal.has_batches.then(|| journal.description()),
            nodes: std::mem::take(&mut journal.nodes),
            sampled: journal.sampled.clone(),
            ticks: journal.ticks,
            last_tick: journal.last_tick,
        }
    }

    pub fn into_journal(self) -> Journal {
        let Self { name, file, description, nodes, sampled, ticks, last_tick, .. } = self;
        let mut journal =
            Journal { name, file, nodes, sampled, ticks, last_tick, ..Journal::default() };
        description.into_iter().for_each(|batch| journal.add(batch));
        journal
    }
}

messages! {
    FilesMessage for Files => {
        1 files: repeated message(profile::JournalFile),
        2 ranks: uint32,
    }
    OutlineMessage for Outline => {
        1 error: optional string,
        2 name: string,
        3 file: required message(FileStateMessage),
        4 description: optional message(journal::Batch),
        5 nodes: bytes,
        6 sampled: required message(values::Costs),
        7 ticks: uint64,
        8 last_tick: uint64,
    }
    FileStateMessage for FileState => {
        1 bytes: uint64,
        2 written: uint64,
        3 damaged_bytes: uint64,
        4 is_closed: bool,
    }
    JobMessage for Job => {
        1 plan: required message(PlanMessage),
        2 code: required message(code::Code),
        3 nodes: bytes,
    }
    PlanMessage for Plan => {
        1 counters: repeated message(profile::Counter),
        2 numbering: required message(NumberingMessage),
        3 markers: required message(MarkersMessage),
    }
    NumberingMessage for Numbering => {
        1 worlds: repeated message(World),
    }
    World for (String, (u32, u32)) => (
        1 name: string,
        2 ranks: required message(WorldRanks),
    )
    WorldRanks for (u32, u32) => (
        1 first: uint32,
        2 size: uint32,
    )
    MarkersMessage for Markers => {
        1 kernel: uint32,
        2 unsampled: uint32,
        3 runnable: uint32,
        4 damaged: uint32,
    }
    AssignmentMessage for Assignment => {
        1 file: uint32,
        2 host: uint32,
        3 thinning: required message(journal::Thinning),
        4 ids: required message(IdsMessage),
    }
    IdsMessage for JournalIds => {
        1 paths: bytes,
        2 measurements: repeated message(MeasurementIds),
        .. last_frames nodes_added
    }
    MeasurementIds for (u32, MeasurementId) => (
        1 in_journal: uint32,
        2 in_job: uint32,
    )
    PartMessage for Part => {
        1 file: uint32,
        2 threads: repeated message(profile::Thread),
        3 grafts: bytes,
        .. thread_ids block
    }
}
