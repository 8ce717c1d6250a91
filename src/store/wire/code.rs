//! The messages that describe a program's code. `src/model` and the unwinder say what each field means.

use hpcrun_unwinder as unwinder;

use super::convert::{StoredAs, messages};
use super::values::{Content, rows};
use crate::model::{self, FileId, FrameKind, FunctionId, LoopCopy, ModuleId, Node, RoutineId};
use crate::store::merged;

messages! {
    Code for model::Code => {
        1 modules: repeated message(Module),
        2 functions: repeated message(Function),
        3 files: repeated message(SourceFile),
        4 locations: repeated message(Location),
        5 machine: required message(MachineCode),
        6 parameters: repeated message(Parameters),
        7 prefixes: repeated string,
        .. labels
    }
    Parameters for (FunctionId, String) => (
        1 function: uint32,
        2 list: string,
    )
    Module for model::Module => {
        1 path: string,
    }
    Function for model::Function => {
        1 name: string,
        2 variant: uint32,
        3 kind: required message(Kind),
        4 module: optional uint32,
        5 origin: uint32,
    }
    Region for model::Region => {
        1 host: string,
        2 directive: optional message(NamedLine),
    }
    NamedLine for (String, u32) => (
        1 file: string,
        2 number: uint32,
    )
    SourceFile for model::SourceFile => {
        1 path: string,
        2 text: optional string,
        3 is_newer: bool,
    }
    SourceLine for model::SourceLine => {
        1 file: uint32,
        2 number: uint32,
    }
    Location for model::Location => {
        1 function: uint32,
        2 line: optional message(SourceLine),
        3 is_inlined: bool,
        4 instruction: optional message(Instruction),
    }
    Instruction for model::Instruction => {
        1 plain: uint32,
        2 routine: optional message(RoutineOffset),
        3 nest: optional uint32,
    }
    RoutineOffset for (RoutineId, u32) => (
        1 routine: uint32,
        2 offset: uint32,
    )
    MachineCode for model::MachineCode => {
        1 builds: repeated message(Build),
        2 compilers: repeated string,
        3 routines: repeated message(Routine),
        4 loops: repeated message(Loop),
        5 nests: repeated message(Nest),
    }
    Build for (ModuleId, String) => (
        1 module: uint32,
        2 id: string,
    )
    Routine for model::Routine => {
        1 function: uint32,
        2 build: uint32,
        3 start: uint64,
        4 compiler: optional uint32,
        5 optimisation: uint32,
        6 listing: optional message(ListingWithFiles),
    }
    ListingWithFiles for (unwinder::Listing, Vec<Option<FileId>>) => (
        1 listing: required message(Listing),
        2 files: bytes,
    )
    Listing for unwinder::Listing => {
        1 architecture: uint32,
        2 start: uint64,
        3 bytes: bytes,
        4 files: repeated string,
        5 lines: bytes,
        6 depths: bytes,
        7 callees: repeated message(Callee),
    }
    Callee for (u32, String) => (
        1 offset: uint32,
        2 name: string,
    )
    Loop for model::Loop => {
        1 function: uint32,
        2 extent: required message(Extent),
    }
    Nest for Node<LoopCopy> => {
        1 parent: optional uint32,
        2 label: required message(NestedLoop),
    }
    NestedLoop for LoopCopy => {
        1 of: uint32,
        2 width: uint32,
        3 marks: uint32,
    }

    NamedImage for merged::NamedImage => {
        1 content: required message(Content),
        2 places: repeated message(AddressName),
        3 runtime: optional uint32,
        4 links: optional message(Links),
    }
    Links for merged::Links => {
        1 exports: repeated message(Export),
        2 tail_calls: repeated message(TailCalls),
    }
    Export for (String, u64) => (
        1 symbol: string,
        2 address: uint64,
    )
    TailCalls for (u64, Vec<unwinder::TailCall>) => (
        1 function: uint64,
        2 calls: repeated message(TailCall),
    )
    TailCall for unwinder::TailCall => {
        1 address: uint64,
        2 callee: optional message(AskedFor),
    }
    AskedFor for unwinder::Callee => {
        1 address: optional uint64,
        2 import: optional message(Import),
    }
    Import for (String, String) => (
        1 symbol: string,
        2 name: string,
    )
    AddressName for (u64, merged::NamedPlace) => (
        1 address: uint64,
        2 named: required message(NamedPlace),
    )
    NamedPlace for merged::NamedPlace => {
        1 place: required message(Place),
        2 surroundings: optional message(Surroundings),
    }
    Place for unwinder::Place => {
        1 frames: repeated message(SourceFrame),
        2 callee: optional message(AskedFor),
    }
    SourceFrame for unwinder::SourceFrame => {
        1 function: required message(FunctionName),
        2 line: optional message(NamedLine),
        3 checksum: bytes,
    }
    FunctionName for unwinder::FunctionName => {
        1 text: string,
        2 variant: uint32,
        3 naming: uint32,
        4 region: optional message(Region),
        5 parameters: string,
    }
    Surroundings for unwinder::Surroundings => {
        1 routine: uint64,
        2 compiler: optional string,
        3 optimisation: uint32,
        4 loops: optional message(CompiledLoops),
        5 unit: optional message(SourceUnit),
        6 twins: repeated message(Twin),
    }
    SourceUnit for unwinder::SourceUnit => {
        1 path: string,
        2 functions: repeated message(NamedLine),
    }
    Twin for unwinder::Twin => {
        1 heading: required message(SourceFrame),
        2 is_likely: bool,
    }
    CompiledLoops for Vec<unwinder::CompiledLoop> => (
        1 loops: repeated message(CompiledLoop),
    )
    CompiledLoop for unwinder::CompiledLoop => {
        1 source: required message(SourceLoop),
        2 width: uint32,
        3 marks: uint32,
    }
    SourceLoop for unwinder::SourceLoop => {
        1 function: required message(FunctionName),
        2 lines: optional message(NamedLines),
        3 offset: uint32,
    }
    NamedLines for (String, u32, u32) => (
        1 file: string,
        2 first: uint32,
        3 last: uint32,
    )
}

rows! {
    (u32, (u32, u32)):
        |(offset, (file, line))| [offset.into(), file.into(), line.into()],
        |[offset, file, line]| Some((offset as u32, (file as u32, line as u32)));
}

/// A frame's kind. One that a later release has added reads as a native function, under its name.
#[derive(prost::Message)]
pub struct Kind {
    #[prost(uint32, tag = 1)]
    number: u32,
    /// A native function's naming, or which marker it is.
    #[prost(uint32, tag = 2)]
    detail: u32,
    #[prost(message, optional, tag = 3)]
    region: Option<Region>,
}

impl StoredAs<Kind> for FrameKind {
    fn store(&self) -> Kind {
        let (number, detail, region) = match self {
            Self::Native(naming) => (0, naming.store(), None),
            Self::Region(region) => (1, 0, Some(region.store())),
            Self::Interpreted => (2, 0, None),
            Self::Generated => (3, 0, None),
            Self::Kernel => (4, 0, None),
            Self::Marker(marker) => (5, marker.store(), None),
        };
        Kind { number, detail, region }
    }

    fn load(Kind { number, detail, region }: Kind) -> Option<Self> {
        Some(match number {
            0 => Self::Native(StoredAs::load(detail)?),
            1 => Self::Region(StoredAs::load(region?)?),
            2 => Self::Interpreted,
            3 => Self::Generated,
            4 => Self::Kernel,
            5 => Self::Marker(StoredAs::load(detail)?),
            _ => Self::Native(model::Naming::Symbol),
        })
    }
}

/// A loop with neither lines nor an offset stands for a function that was not decoded.
#[derive(prost::Message)]
pub struct Extent {
    #[prost(message, optional, tag = 1)]
    first: Option<SourceLine>,
    #[prost(uint32, tag = 2)]
    last: u32,
    #[prost(uint32, optional, tag = 3)]
    offset: Option<u32>,
}

impl StoredAs<Extent> for model::Extent {
    fn store(&self) -> Extent {
        match *self {
            Self::Lines(first, last) => Extent { first: Some(first.store()), last, offset: None },
            Self::Offset(offset) => Extent { offset: Some(offset), ..Extent::default() },
            Self::NotDecoded => Extent::default(),
        }
    }

    fn load(Extent { first, last, offset }: Extent) -> Option<Self> {
        Some(match first {
            Some(first) => Self::Lines(StoredAs::load(first)?, last),
            None => offset.map_or(Self::NotDecoded, Self::Offset),
        })
    }
}
