//! The values that both journals and profiles of format 1 hold.

use std::path::PathBuf;

use super::read::{Read, byte, enums, read, structs};
use crate::model::*;
use crate::store::records::Content;
use crate::store::settings::RunId;

macro_rules! wrappers {
    ($type:ty: $($name:ty),+) => {$(
        impl Read for $name {
            fn read(input: &mut &[u8]) -> Option<Self> {
                read::<$type>(input).map(Self)
            }
        }
    )+};
}

wrappers!(u32: Rank, HostId, ModuleId, FileId, FunctionId, LocationId, NodeId, LoopId, RoutineId);
wrappers!(String: RunId);
wrappers!(Vec<(u16, u16)>: Cpus);

structs! {
    Cpu { model: String, vector_bits: u32, }
    StackCounts { exact: u64, recovered: u64, uncertain: u64, broken: u64, }
}

enums! {
    Content { 0 BuildId(Vec<u8>)  1 Hash(u128) }
    Marker {
        0 Kernel  1 Unsampled  2 UncertainCaller  3 Hidden  4 BrokenStack  5 OutsideCode
        6 NoUnwindInfo  7 BadUnwindInfo  8 TooDeep  9 LiveReadForbidden  10 StackGone
        11 NoRegisters  12 DamagedJournal  13 Blocked  14 Runnable  15 OpenMpIdle
        16 UnknownCaller  17 TooManyPaths
    }
}

impl Read for Exit {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let kind = *[Self::Code, Self::Signal].get(read::<u32>(input)? as usize)?;
        byte(input).map(kind)
    }
}

impl Read for PathBuf {
    fn read(input: &mut &[u8]) -> Option<Self> {
        read::<String>(input).map(Into::into)
    }
}

impl<L: Read> Read for Node<L> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        Some(Self { parent: read(input)?, label: read(input)? })
    }
}

/// Costs and timelines are packed as they are in format 2, but without their totals and outlines.
impl Read for Costs {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let packed = read::<Vec<u8>>(input)?;
        let add = |(total, _), (node, cost): (NodeId, u64)| (total + cost, node.0 + 1);
        let (total, end) =
            Self::from_packed(packed.clone(), u64::MAX, u32::MAX).iter().fold((0, 0), add);
        Some(Self::from_packed(packed, total, end))
    }
}

impl Read for Timeline {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let mut timeline = Self::from_packed(read(input)?, Vec::new(), Outline::WIDEST);
        timeline.outline = Outline::of(timeline.unpack());
        Some(timeline)
    }
}
