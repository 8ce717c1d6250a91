//! The code of a profile of format 1. That format had no kinds of frame, so here, and nowhere else,
//! a kind is worked out from a name.

use std::collections::BTreeMap;
use std::sync::Arc;

use hpcrun_unwinder::{
    Architecture, Callee, CompiledLoop, FunctionName, Listing, Place, SourceFrame, SourceLoop,
    Surroundings,
};

use super::read::{Read, byte, enums, read, structs};
use crate::model::*;
use crate::store::merged::{NamedImage, NamedPlace};
use crate::store::records::Content;

structs! {
    Module { path: String, }
    SourceFile { path: String, text: Option<String>, is_newer: bool, }
    SourceLine { file: FileId, number: u32, }
    Location {
        function: FunctionId, line: Option<SourceLine>, is_inlined: bool,
        instruction: Option<Instruction>,
    }
    Instruction { plain: LocationId, routine: Option<(RoutineId, u32)>, nest: Option<NodeId>, }
    MachineCode {
        builds: Vec<(ModuleId, String)>, compilers: Vec<String>, routines: Vec<Routine>,
        loops: Vec<Loop>, nests: Vec<Node<LoopCopy>>,
    }
    Routine {
        function: FunctionId, build: u32, start: u64, compiler: Option<u32>,
        optimisation: Optimisation, listing: Option<(Listing, Vec<Option<FileId>>)>,
    }
    Listing {
        architecture: Architecture, start: u64, bytes: Vec<u8>, files: Vec<String>,
        lines: Vec<(u32, (u32, u32))>, depths: Vec<(u32, u32)>, callees: Vec<(u32, String)>,
    }
    Loop { function: FunctionId, extent: Extent, }
    LoopCopy { of: LoopId, width: Width, marks: Marks, }
    NamedImage { content: Content, places: BTreeMap<u64, NamedPlace>, .. runtime links }
    SourceFrame { function: FunctionName, line: Option<(String, u32)>, .. checksum }
    Surroundings {
        routine: u64, compiler: Option<Arc<str>>, optimisation: Optimisation,
        loops: Option<Vec<CompiledLoop>>, .. unit twins
    }
    CompiledLoop { source: Arc<SourceLoop>, width: Width, marks: Marks, }
}

enums! {
    Origin { 0 Program  1 Library  2 Mpi  3 OpenMp  4 Libc  5 Kernel  6 Marker }
    Extent { 0 Lines(SourceLine, u32)  1 Offset(u32)  2 NotDecoded }
    Width { 0 Unknown  1 Scalar  2 Bits128  3 Bits256  4 Bits512  5 Neon  6 Sve }
    Optimisation { 0 On  1 Off  2 SeemsOff }
    Architecture { 0 X86_64  1 Aarch64 }
}

impl Read for Marks {
    fn read(input: &mut &[u8]) -> Option<Self> {
        byte(input).map(Self::from_bits_truncate)
    }
}

impl Read for SourceLoop {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let function = read(input)?;
        let lines = read::<Option<(String, (u32, u32))>>(input)?;
        let lines = lines.map(|(file, (first, last))| (file, first, last));
        Some(Self { function, lines, offset: read::<u32>(input)? })
    }
}

impl Read for NamedPlace {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let (frames, _is_named) = read::<(Vec<SourceFrame>, bool)>(input)?;
        let import = read::<Option<String>>(input)?.map(|name| (name.clone(), name));
        let place =
            Place { frames, callee: import.is_some().then_some(Callee { address: None, import }) };
        Some(Self { place, surroundings: read(input)? })
    }
}

impl Read for FunctionName {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let (text, variant) = read::<(String, u32)>(input)?;
        let region = region_named(&text);
        let naming = match () {
            () if region.is_some() => Naming::Symbol,
            () if text.ends_with("@plt") || text == "[plt]" => Naming::Stub,
            () if text.starts_with('[') && text.ends_with(']') => Naming::Image,
            () if text.contains("+0x") => Naming::Address,
            () => Naming::Symbol,
        };
        Some(Self { text, variant, naming, region, parameters: String::new() })
    }
}

/// Reads `solve [omp heat.c:12]`, `solve [omp region 3]` or `[omp region 3]`.
fn region_named(name: &str) -> Option<Region> {
    let (host, place) = name.strip_suffix(']')?.split_once("[omp ")?;
    let directive =
        place.rsplit_once(':').and_then(|(file, line)| Some((file.into(), line.parse().ok()?)));
    Some(Region { host: host.trim_end().into(), directive })
}

fn marker_named(name: &str) -> Marker {
    let markers = (0..).map_while(|number: u8| read::<Marker>(&mut &[number][..]));
    { markers }.find(|marker| marker.name() == name).unwrap_or(Marker::Unknown)
}

impl Read for Code {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let modules = read::<Vec<Module>>(input)?;
        let functions = read::<Vec<(FunctionName, (Option<ModuleId>, Origin))>>(input)?;
        let is_generated =
            |id: ModuleId| modules.get(id.index()).is_some_and(|own| own.path == GENERATED_CODE);
        let functions = functions.into_iter().map(|(name, (module, origin))| {
            let kind = match module {
                None => FrameKind::Marker(marker_named(&name.text)),
                Some(_) if origin == Origin::Kernel => FrameKind::Kernel,
                Some(id) if is_generated(id) => FrameKind::Generated,
                Some(_) => FrameKind::of(&name),
            };
            Function { name: name.text, variant: name.variant, kind, module, origin }
        });
        let functions = functions.collect();
        let (files, locations) = read(input)?;
        Some(Self {
            modules,
            functions,
            files,
            locations,
            machine: read(input)?,
            ..Self::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_come_back_from_the_names_of_format_1() {
        let kind = |name: &str| {
            let bytes = postcard::to_stdvec(&(name, 0)).unwrap();
            FrameKind::of(&read(&mut &bytes[..]).unwrap())
        };
        let region =
            |host: &str, directive| FrameKind::Region(Region { host: host.into(), directive });
        assert_eq!(kind("a::b [omp my:file.c:12]"), region("a::b", Some(("my:file.c".into(), 12))));
        assert_eq!(kind("operator[] [omp region 3]"), region("operator[]", None));
        assert_eq!(kind("[omp region 0x11a0]"), region("", None));
        for (name, naming) in [
            ("operator[]", Naming::Symbol),
            ("exp@plt", Naming::Stub),
            ("libm.so.6+0x1f0", Naming::Address),
            ("[libm.so.6]", Naming::Image),
        ] {
            assert_eq!(kind(name), FrameKind::Native(naming));
        }
        assert_eq!(marker_named("[too many call paths]"), Marker::TooManyPaths);
    }
}
