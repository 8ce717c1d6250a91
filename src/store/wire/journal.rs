//! The messages of a journal. `records.rs` says what each field means.

use super::convert::{StoredAs, messages};
use super::values::{
    Content, Costs, Cpu, Exit, Measurement, Pair, StackCounts, Timeline, id_or_none, optional_id,
    rows,
};
use crate::model::{self, Burst, Node, NodeId};
use crate::store::records::{self, Owner, RawFrame, Reading};
use crate::store::track;

messages! {
    Batch for records::Batch => {
        1 host: required message(Host),
        2 ranks: repeated message(Rank),
        3 processes: repeated message(Process),
        4 threads: repeated message(Thread),
        5 images: repeated message(Image),
        6 kernel_names: repeated message(KernelName),
        7 first_node: uint32,
        8 nodes: bytes,
        9 times: repeated message(Times),
        10 overflows: repeated message(Samples),
        11 counters: repeated message(Counter),
        12 readings: bytes,
        13 warnings: repeated string,
        14 cpu: optional message(Cpu),
        15 settings: repeated message(Pair),
        16 checkpoint: optional uint64,
        17 measurements: repeated message(NumberedMeasurement),
        18 labelled: repeated message(Samples),
        19 gauges: repeated message(Gauge),
        20 functions: repeated message(NumberedFunction),
        21 held: repeated message(Held),
        .. tracks
    }
    Tracks for Vec<track::Track> => (
        1 tracks: repeated message(Track),
    )
    Host for records::HostRecord => {
        1 run: string,
        2 name: string,
        3 frequency: uint32,
        4 eased: optional message(Eased),
        5 samples_kernel: bool,
        6 has_inner_launcher: bool,
        7 cores: uint32,
        8 has_other_cores: bool,
        9 stride: uint32,
        10 clock: required message(Clock),
        11 now: uint64,
        12 lost_samples: uint64,
        13 throttled_samples: uint64,
        14 missed_nanos: uint64,
        15 collector_cpu_nanos: uint64,
        16 collector_peak_bytes: uint64,
        17 has_largest_rings: bool,
        18 ptrace_reason: string,
    }
    Eased for (u64, u64) => (
        1 time: uint64,
        2 period: uint64,
    )
    Clock for records::ClockRecord => {
        1 synchronised_within: optional uint64,
        2 reference: optional message(ReferenceClock),
    }
    ReferenceClock for records::ReferenceClock => {
        1 name: string,
        2 offset: sint64,
        3 error: uint64,
    }
    RankKey for records::RankKey => {
        1 world: string,
        2 rank: uint32,
    }
    Rank for records::RankRecord => {
        1 key: required message(RankKey),
        2 world_size: optional uint32,
        3 command: repeated string,
        4 started: uint64,
        5 refusal: optional string,
        6 ended: optional uint64,
        7 outcome: optional message(Outcome),
    }
    Outcome for records::Outcome => {
        1 exit: optional message(Exit),
        2 cpu: optional message(Usage),
        3 peak_bytes: uint64,
        4 io: bytes,
        5 is_out_of_memory: bool,
    }
    Usage for (u64, u64) => (
        1 user: uint64,
        2 system: uint64,
    )
    Process for records::ProcessRecord => {
        1 id: uint32,
        2 loads_mpi: bool,
        3 cpu_correction: sint64,
    }
    Thread for records::ThreadRecord => {
        1 id: uint32,
        2 rank: required message(RankKey),
        3 process: uint32,
        4 target: uint32,
        5 pid: int32,
        6 tid: int32,
        7 name: string,
        8 cpu_nanos: uint64,
        9 leftover_nanos: uint64,
        10 measured_nanos: uint64,
        11 paused_nanos: uint64,
        12 is_counted_from_start: bool,
        13 creator: optional uint32,
        14 cpus: bytes,
    }
    Image for records::ImageRecord => {
        1 id: uint32,
        2 path: bytes,
        3 content: optional message(Content),
        4 embedded: optional bytes,
        5 is_program: bool,
        6 modified: uint64,
    }
    KernelName for (u64, String) => (
        1 address: uint64,
        2 name: string,
    )
    NumberedFunction for (u32, records::NamedFunction) => (
        1 id: uint32,
        2 function: required message(NamedFunction),
    )
    NamedFunction for records::NamedFunction => {
        1 kind: uint32,
        2 name: string,
        3 file: string,
        4 variant: uint32,
        5 seen: uint64,
    }
    Times for records::Times => {
        1 thread: uint32,
        2 stacks: required message(StackCounts),
        3 on_cpu: required message(Costs),
        4 off_cpu: required message(Costs),
        5 in_kernel: required message(Costs),
    }
    Samples for records::Samples => {
        1 thread: uint32,
        2 of: uint32,
        3 counts: required message(Costs),
        4 amounts: required message(Costs),
    }
    Counter for records::CounterRecord => {
        1 name: string,
        2 canonical: string,
        3 formula: string,
        4 sums: repeated bytes,
        5 skips_cores: bool,
        6 is_sampled: bool,
        7 lack: optional string,
    }
    NumberedMeasurement for (u32, model::Measurement) => (
        1 id: uint32,
        2 measurement: required message(Measurement),
    )
    Gauge for records::GaugeRecord => {
        1 measurement: uint32,
        2 rank: optional message(RankKey),
        3 points: bytes,
    }
    Held for records::HeldRecord => {
        1 rank: required message(RankKey),
        2 samples: repeated message(Samples),
    }
    Track for track::Track => {
        1 thread: uint32,
        2 thinning: required message(Thinning),
        3 timeline: required message(Timeline),
        4 bursts: repeated message(Bursts),
    }
    Thinning for model::Thinning => {
        1 first: uint64,
        2 stride: uint64,
    }
    Bursts for (u32, Vec<Burst>) => (
        1 event: uint32,
        2 bursts: bytes,
    )
}

rows! {
    Node<RawFrame>: |node| node_row(node), |row| Some(node_of(row));
    (NodeId, Node<RawFrame>):
        |(id, node)| { let [a, b, c, d] = node_row(node); [id.0.into(), a, b, c, d] },
        |[id, a, b, c, d]| Some((NodeId(id as u32), node_of([a, b, c, d])));
    ((Owner, u32), Reading):
        |((owner, event), Reading { count, enabled, running })| match owner {
            Owner::Thread(id) => [0, id.into(), event.into(), count, enabled, running],
            Owner::Target(id) => [1, id.into(), event.into(), count, enabled, running],
        },
        |[kind, id, event, count, enabled, running]| {
            let owner = [Owner::Thread, Owner::Target].get(kind as usize)?(id as u32);
            Some(((owner, event as u32), Reading { count, enabled, running }))
        };
}

impl StoredAs<Vec<u8>> for [u64; 4] {
    fn store(&self) -> Vec<u8> {
        self.iter().flat_map(|number| number.to_le_bytes()).collect()
    }

    fn load(bytes: Vec<u8>) -> Option<Self> {
        let mut numbers = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        Some([(); 4].map(|()| numbers.next().unwrap_or(0)))
    }
}

/// A path's row has its parent, the kind of its last frame, and two numbers that depend on the kind.
fn node_row(Node { parent, label }: Node<RawFrame>) -> [u64; 4] {
    let parent = optional_id(parent);
    match label {
        RawFrame::Code { image, address } => [parent, 0, image.into(), address],
        RawFrame::Kernel(address) => [parent, 1, 0, address],
        RawFrame::Marker(marker) => [parent, 2, marker.store().into(), 0],
        RawFrame::Named { function, line } => [parent, 3, function.into(), line.into()],
    }
}

fn node_of([parent, kind, owner, address]: [u64; 4]) -> Node<RawFrame> {
    let label = match kind {
        0 => RawFrame::Code { image: owner as u32, address },
        1 => RawFrame::Kernel(address),
        3 => RawFrame::Named { function: owner as u32, line: address as u32 },
        _ => {
            let marker = model::Marker::load(owner as u32).filter(|_| kind == 2);
            RawFrame::Marker(marker.unwrap_or(model::Marker::Unknown))
        }
    };
    Node { parent: id_or_none(parent), label }
}
