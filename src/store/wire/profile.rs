//! The messages of a merged profile. `src/model` says what each field means.

use super::code::{Code, NamedImage};
use super::convert::{StoredAs, messages};
use super::decode::items;
use super::values::{
    Costs, Cpu, Exit, Measurement, Pair, StackCounts, Timeline, id_or_none, optional_id, rows,
};
use crate::model::{self, LocationId, Node};
use crate::store::{merged, settings};

messages! {
    Merged for merged::Merged => {
        1 journals: repeated message(MergedJournal),
        2 settings: required message(NameSettings),
        3 profile: required message(Profile),
        4 images: repeated message(NamedImage),
        5 thread_count: uint32,
    }
    Threads for Vec<model::Thread> => (
        1 threads: repeated message(Thread),
    )
    MergedJournal for (merged::JournalFile, u64) => (
        1 file: required message(JournalFile),
        2 written: uint64,
    )
    JournalFile for merged::JournalFile => {
        1 name: string,
        2 bytes: uint64,
    }
    NameSettings for settings::NameSettings => {
        1 debug_dirs: repeated bytes,
        2 source_maps: repeated message(SourceMap),
    }
    SourceMap for settings::SourceMap => {
        1 from: bytes,
        2 to: bytes,
    }
    Profile for model::Profile => {
        1 run: required message(Run),
        2 hosts: repeated message(Host),
        3 counters: repeated message(Counter),
        4 grid: required message(Grid),
        5 code: required message(Code),
        6 nodes: bytes,
        7 warnings: repeated string,
        8 pooled: repeated message(Thread),
        9 findings: optional message(StoredFindings),
        10 measurements: repeated message(Measurement),
        11 gauges: repeated message(Gauge),
        .. threads readers is_live
    }
    Run for model::Run => {
        1 command: repeated string,
        2 notes: required message(Notes),
        3 started_unix_nanos: uint64,
        4 wall_nanos: uint64,
        5 frequency: uint32,
        6 easing: optional message(Easing),
        7 exit: optional message(Exit),
        8 ranks: bytes,
        9 missing_ranks: bytes,
        10 absent_ranks: uint32,
        11 unfinished_ranks: bytes,
        12 paused_nanos: uint64,
        13 has_inner_launcher: bool,
        14 is_damaged: bool,
        15 finished: bool,
        16 first_failure: optional message(Failure),
    }
    Failure for model::Failure => {
        1 rank: uint32,
        2 exit: required message(Exit),
        3 after_nanos: uint64,
        4 is_out_of_memory: bool,
    }
    Notes for model::Notes => {
        1 tags: repeated message(Pair),
        2 comment: optional string,
    }
    Easing for model::Easing => {
        1 after_nanos: uint64,
        2 period_nanos: uint64,
    }
    Host for model::Host => {
        1 name: string,
        2 cores: uint32,
        3 has_other_cores: bool,
        4 cpu: required message(Cpu),
        5 settings: repeated message(Pair),
        6 lost_samples: uint64,
        7 throttled_samples: uint64,
        8 clock_error_nanos: optional uint64,
        9 collector_cpu_nanos: uint64,
        10 collector_peak_bytes: uint64,
        11 has_largest_rings: bool,
        12 ptrace_reason: string,
    }
    Counter for model::Counter => {
        1 name: string,
        2 canonical: string,
        3 formulas: repeated string,
        4 is_sampled: bool,
        5 skips_cores: bool,
    }
    Grid for model::Grid => {
        1 tick_nanos: uint64,
        2 ticks: uint32,
    }
    StoredFindings for Vec<model::StoredFinding> => (
        1 findings: repeated message(StoredFinding),
    )
    StoredFinding for model::StoredFinding => {
        1 kind: string,
        2 seconds: double,
        3 text: string,
        4 gain: optional message(Gain),
        5 caveats: repeated string,
    }
    Gain for (f64, f64, f64) => (
        1 seconds: double,
        2 low: double,
        3 high: double,
    )
    Gauge for model::Gauge => {
        1 measurement: uint32,
        2 host: uint32,
        3 rank: optional uint32,
        4 points: bytes,
    }
    Thread for model::Thread => {
        1 rank: uint32,
        2 number: uint32,
        3 host: uint32,
        4 pid: int32,
        5 tid: int32,
        6 creator: optional int32,
        7 name: string,
        8 is_helper: bool,
        9 cpus: bytes,
        10 stacks: required message(StackCounts),
        11 costs: required message(Costs),
        12 waits: required message(Costs),
        13 timeline: required message(Timeline),
        14 counts: repeated message(CountIfAny),
        15 labelled: repeated message(LabelledSamples),
        .. recent
    }
    CountIfAny for Option<model::Count> => (
        1 count: optional message(Count),
    )
    Count for model::Count => {
        1 enabled: uint64,
        2 running: uint64,
        3 sampling: uint64,
        4 samples: uint64,
        5 apportioned: uint64,
        6 costs: required message(Costs),
        7 bursts: bytes,
    }
    LabelledSamples for model::LabelledSamples => {
        1 measurement: uint32,
        2 counts: required message(Costs),
        3 amounts: required message(Costs),
    }
}

impl Threads {
    /// How many threads an encoded message has.
    pub fn count(bytes: &[u8]) -> u64 {
        items(bytes).filter(|&(tag, _)| tag == 1).count() as u64
    }

    pub fn of(threads: &[model::Thread]) -> Self {
        Self { threads: threads.iter().map(StoredAs::store).collect() }
    }
}

rows! {
    Node<LocationId>:
        |Node { parent, label }| [optional_id(parent), label.0.into()],
        |[parent, label]| Some(Node { parent: id_or_none(parent), label: LocationId(label as u32) });
}
