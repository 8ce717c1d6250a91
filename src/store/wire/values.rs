//! The values that both journals and profiles hold.

use hpcrun_unwinder::Architecture;

use super::convert::{StoredAs, messages, numbered, pack_rows, unpack_rows};
use crate::model::{self, Burst, Cpus, Marks, NodeId, Rank};
use crate::store::{records, settings};

messages! {
    Pair for (String, String) => (
        1 key: string,
        2 value: string,
    )
    Cpu for model::Cpu => {
        1 model: string,
        2 vector_bits: uint32,
    }
    StackCounts for model::StackCounts => {
        1 exact: uint64,
        2 recovered: uint64,
        3 uncertain: uint64,
        4 broken: uint64,
    }
    Outline for model::Outline => {
        1 start: uint32,
        2 end: uint32,
        3 paths: uint32,
        4 phase: optional message(OnlyPhase),
    }
    OnlyPhase for (u32, u32) => (
        1 phase: uint32,
        2 ticks: uint32,
    )
    Measurement for model::Measurement => {
        1 name: string,
        2 unit: string,
        3 labels: repeated message(Pair),
    }
}

numbered! {
    model::Marker {
        0 Unknown  1 Kernel  2 Unsampled  3 UncertainCaller  4 Hidden  5 BrokenStack  6 OutsideCode
        7 NoUnwindInfo  8 BadUnwindInfo  9 TooDeep  10 LiveReadForbidden  11 StackGone
        12 NoRegisters  13 DamagedJournal  14 Blocked  15 Runnable  16 OpenMpIdle
        17 UnknownCaller  18 TooManyPaths  19 NoTime  20 PooledRecursion  21 UnreadPython
        22 TailCalls  23 MappedFiles  24 NoFault
    } else Unknown
    model::Origin { 0 Program  1 Library  2 Mpi  3 OpenMp  4 Libc  5 Kernel  6 Marker  7 Gpu
        8 Interpreter } else Library
    records::NamedKind { 0 Interpreted  1 Generated  2 Inlined } else Generated
    model::Naming { 0 Symbol  1 Stub  2 Address  3 Image } else Symbol
    model::Width { 0 Unknown  1 Scalar  2 Bits128  3 Bits256  4 Bits512  5 Neon  6 Sve } else Unknown
    model::Optimisation { 0 On  1 Off  2 SeemsOff } else On
}

/// No guess would do for an unknown instruction set, so a new one needs a new field for its listings.
impl StoredAs<u32> for Architecture {
    fn store(&self) -> u32 {
        match self {
            Self::X86_64 => 0,
            Self::Aarch64 => 1,
        }
    }

    fn load(stored: u32) -> Option<Self> {
        [Self::X86_64, Self::Aarch64].get(stored as usize).copied()
    }
}

/// Stores a struct with one unnamed field as that field.
macro_rules! wrappers {
    ($stored:ty: $($value:path),+) => {$(
        impl StoredAs<$stored> for $value {
            fn store(&self) -> $stored {
                self.0.store()
            }

            fn load(stored: $stored) -> Option<Self> {
                Some(Self(stored))
            }
        }
    )+};
}

wrappers!(String: settings::RunId);
wrappers!(u32: Rank, NodeId, model::HostId, model::ModuleId, model::FileId, model::FunctionId);
wrappers!(u32: model::LocationId, model::LoopId, model::RoutineId, model::MeasurementId);

impl StoredAs<u32> for Marks {
    fn store(&self) -> u32 {
        self.bits().into()
    }

    fn load(stored: u32) -> Option<Self> {
        Some(Self::from_bits_truncate(stored as u8))
    }
}

#[derive(prost::Message)]
pub struct Exit {
    #[prost(uint32, tag = 1)]
    code: u32,
    #[prost(uint32, optional, tag = 2)]
    signal: Option<u32>,
}

impl StoredAs<Exit> for model::Exit {
    fn store(&self) -> Exit {
        match *self {
            Self::Code(code) => Exit { code: code.into(), signal: None },
            Self::Signal(signal) => Exit { code: 0, signal: Some(signal.into()) },
        }
    }

    fn load(Exit { code, signal }: Exit) -> Option<Self> {
        Some(signal.map_or(Self::Code(code as u8), |signal| Self::Signal(signal as u8)))
    }
}

#[derive(prost::Message)]
pub struct Content {
    #[prost(bytes, tag = 1)]
    build_id: Vec<u8>,
    /// Little-endian. It stands in for a build id.
    #[prost(bytes, optional, tag = 2)]
    hash: Option<Vec<u8>>,
}

impl StoredAs<Content> for records::Content {
    fn store(&self) -> Content {
        match self {
            Self::BuildId(id) => Content { build_id: id.clone(), hash: None },
            Self::Hash(hash) => {
                Content { build_id: Vec::new(), hash: Some(hash.to_le_bytes().into()) }
            }
        }
    }

    fn load(Content { build_id, hash }: Content) -> Option<Self> {
        let Some(hash) = hash else { return Some(Self::BuildId(build_id)) };
        Some(Self::Hash(u128::from_le_bytes(hash.try_into().ok()?)))
    }
}

#[derive(prost::Message)]
pub struct Costs {
    #[prost(bytes, tag = 1)]
    packed: Vec<u8>,
    #[prost(uint64, tag = 2)]
    total: u64,
    #[prost(uint32, tag = 3)]
    end: u32,
}

impl StoredAs<Costs> for model::Costs {
    fn store(&self) -> Costs {
        Costs { packed: self.to_packed(), total: self.total(), end: self.end() as u32 }
    }

    fn load(Costs { packed, total, end }: Costs) -> Option<Self> {
        Some(Self::from_packed(packed, total, end))
    }
}

#[derive(prost::Message)]
pub struct Timeline {
    #[prost(bytes, tag = 1)]
    packed: Vec<u8>,
    #[prost(message, required, tag = 2)]
    outline: Outline,
    #[prost(bytes, tag = 3)]
    delays: Vec<u8>,
}

impl StoredAs<Timeline> for model::Timeline {
    fn store(&self) -> Timeline {
        let (packed, delays) = (self.packed().into(), self.packed_delays().into());
        Timeline { packed, outline: self.outline.store(), delays }
    }

    fn load(Timeline { packed, outline, delays }: Timeline) -> Option<Self> {
        Some(Self::from_packed(packed, delays, StoredAs::load(outline)?))
    }
}

impl StoredAs<Vec<u8>> for Cpus {
    fn store(&self) -> Vec<u8> {
        pack_rows(self.0.iter().map(|&(first, last)| [first.into(), last.into()]))
    }

    fn load(stored: Vec<u8>) -> Option<Self> {
        unpack_rows(&stored, |[first, last]| Some((first as u16, last as u16))).map(Self)
    }
}

/// Each row has the step from the tick before, the path, the phase and the events.
impl StoredAs<Vec<u8>> for Vec<Burst> {
    fn store(&self) -> Vec<u8> {
        let mut latest = 0;
        pack_rows(self.iter().map(|&Burst { tick, node, phase, events }| {
            let step = tick.wrapping_sub(std::mem::replace(&mut latest, tick));
            [step, node.0.into(), phase.into(), events]
        }))
    }

    fn load(stored: Vec<u8>) -> Option<Self> {
        let mut tick = 0u64;
        unpack_rows(&stored, |[step, node, phase, events]| {
            tick = tick.wrapping_add(step);
            Some(Burst { tick, node: NodeId(node as u32), phase: phase as u32, events })
        })
    }
}

/// Stores a list as rows of numbers, given how an item becomes a row, and a row an item.
macro_rules! rows {
    ($($item:ty: |$value:pat_param| $row:expr, |$numbers:pat_param| $load:expr;)+) => {$(
        impl $crate::store::wire::StoredAs<Vec<u8>> for Vec<$item> {
            fn store(&self) -> Vec<u8> {
                $crate::store::wire::pack_rows(self.iter().map(|&$value| $row))
            }

            fn load(stored: Vec<u8>) -> Option<Self> {
                $crate::store::wire::unpack_rows(&stored, |$numbers| $load)
            }
        }
    )+};
}

pub(super) use rows;

rows! {
    Rank: |rank| [rank.0.into()], |[rank]| Some(Rank(rank as u32));
    (u32, u32): |(one, other)| [one.into(), other.into()], |[one, other]| Some((one as u32, other as u32));
    (u64, u64): |(one, other)| [one, other], |[one, other]| Some((one, other));
    Option<NodeId>: |node| [optional_id(node)], |[node]| Some(id_or_none(node));
    Option<model::FileId>: |file| [optional_id(file)], |[file]| Some(id_or_none(file));
}

/// In a row, 0 stands for no id, and any other number is one more than the id.
pub(super) fn optional_id(id: Option<impl model::Id>) -> u64 {
    id.map_or(0, |id| id.index() as u64 + 1)
}

pub(super) fn id_or_none<I: model::Id>(number: u64) -> Option<I> {
    number.checked_sub(1).map(|index| I::from_index(index as usize))
}
