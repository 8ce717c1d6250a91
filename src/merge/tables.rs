//! The job's modules, functions, files and locations, and what each raw frame becomes among them.

use std::path::Path;

use hpcrun_unwinder::{
    CompiledLoop, FunctionName, ImageAddress, KernelNames, Surroundings, SymbolSource,
};
use rustc_hash::FxHashMap;

use super::machine_code::MachineCodeBuilder;
use super::naming::Names;
use super::sources::{Build, normalised};
use crate::classify::{self, Property};
use crate::model::{
    Code, Extent, FileId, FrameKind, Function, FunctionId, GENERATED_CODE, Instruction, Interner,
    Location, LocationId, Loop, LoopCopy, MachineCode, Marker, Marks, Module, ModuleId, Naming,
    Origin, SourceFile, SourceLine, Width,
};
use crate::store::{ImageRecord, Journal, NamedFunction, NamedKind, NamedPlace, SourceMap};

/// What one raw frame becomes.
#[derive(Default)]
pub struct Expansion {
    /// The real function first, then those inlined into it.
    pub locations: Vec<LocationId>,
    /// The module of native code, with its origin.
    module: Option<(ModuleId, Origin)>,
    /// The name says little: it is an address, or one of libc's variants of a routine.
    is_obscure: bool,
    imported_callee: Option<String>,
}

impl Expansion {
    pub fn of(location: LocationId) -> Self {
        Self { locations: vec![location], ..Self::default() }
    }
}

#[derive(Default)]
pub struct Tables {
    pub source_maps: Vec<SourceMap>,
    modules: Interner<Module, ModuleId>,
    functions: Interner<Function, FunctionId>,
    files: Interner<String, FileId>,
    /// By the path that the debug information has.
    file_ids: FxHashMap<String, FileId>,
    /// For each file, the binary that it went into.
    pub builds: Vec<Build>,
    locations: Interner<Location, LocationId>,
    machine: MachineCodeBuilder,
}

impl Tables {
    pub fn marker(&mut self, marker: Marker) -> LocationId {
        self.without_line(Function::of_marker(marker))
    }

    fn without_line(&mut self, function: Function) -> LocationId {
        let function = self.functions.id(function);
        self.locations.id(Location { function, line: None, is_inlined: false, instruction: None })
    }

    fn in_module(
        &mut self,
        name: String,
        kind: FrameKind,
        module: ModuleId,
        origin: Origin,
    ) -> LocationId {
        self.without_line(Function { name, variant: 0, kind, module: Some(module), origin })
    }

    pub fn expand_marker(&mut self, marker: Marker) -> Expansion {
        Expansion::of(self.marker(marker))
    }

    pub fn expand_kernel(&mut self, journal: &Journal, address: u64) -> Expansion {
        let mut place = KernelNames(&journal.kernel_names).place(ImageAddress(address));
        let Some(frame) = place.frames.pop() else { return self.expand_marker(Marker::Kernel) };
        let module = self.modules.id(Module { path: Marker::Kernel.name().into() });
        let location =
            self.in_module(frame.function.text, FrameKind::Kernel, module, Origin::Kernel);
        Expansion::of(location)
    }

    /// An interpreted function's module is its source file.
    pub fn locate_named(&mut self, named: &NamedFunction, line: u32) -> LocationId {
        let (kind, path, origin) = match named.kind {
            NamedKind::Interpreted => {
                (FrameKind::Interpreted, named.file.as_str(), classify::script_origin(&named.file))
            }
            _ => (FrameKind::Generated, GENERATED_CODE, Origin::Program),
        };
        let module = Some(self.modules.id(Module { path: path.into() }));
        let (name, variant) = (named.name.clone(), named.variant);
        let function = self.functions.id(Function { name, variant, kind, module, origin });
        // A relative path here is one of the compiler's own files, and so is looked for nowhere.
        let near = Path::new(if named.file.starts_with('/') { named.file.as_str() } else { "" });
        let file = (line > 0).then(|| self.file(&named.file, near, named.seen));
        self.locations.id(Location {
            function,
            line: file.map(|file| SourceLine { file, number: line }),
            is_inlined: named.kind == NamedKind::Inlined,
            instruction: None,
        })
    }

    pub fn expand_code(&mut self, names: &Names, image: &ImageRecord, address: u64) -> Expansion {
        let described = Module { path: image.path().to_string_lossy().into() };
        let file_name = described.name().to_owned();
        let (module, origin) = (self.modules.id(described), names.origin(image));
        let named = names.place(image, address).filter(|named| !named.place.frames.is_empty());
        let Some(NamedPlace { place, surroundings }) = named else {
            let kind = match image.is_generated() {
                true => FrameKind::Generated,
                false => FrameKind::Native(Naming::Image),
            };
            let mut locations =
                vec![self.in_module(format!("[{file_name}]"), kind, module, origin)];
            self.add_instruction(&mut locations, None, image, address);
            return Expansion { locations, module: Some((module, origin)), ..Expansion::default() };
        };
        let locations = place.frames.iter().enumerate().map(|(depth, frame)| {
            let FunctionName { text, variant, .. } = frame.function.clone();
            let kind = FrameKind::of(&frame.function);
            let origin = classify::function_origin(&text, &kind, origin);
            let function = Function { name: text, variant, kind, module: Some(module), origin };
            let function = self.functions.id(function);
            let line = frame.line.as_ref().map(|(file, number)| self.line(file, *number, image));
            self.locations.id(Location { function, line, is_inlined: depth > 0, instruction: None })
        });
        let mut locations: Vec<_> = locations.collect();
        let build = image.content.as_ref().map(|content| self.machine.build(module, content));
        self.add_instruction(&mut locations, surroundings.as_ref().zip(build), image, address);
        let is_variant = origin == Origin::Libc
            && classify::function_is(self.function_at(locations[0]), Property::LibcVariant);
        // The loader runs in between when it binds a function on its first call.
        let is_obscure = (!place.is_named() || is_variant)
            && !classify::library_is(&file_name, Property::Loader);
        let imported_callee = place.imported_callee.clone();
        Expansion { locations, module: Some((module, origin)), is_obscure, imported_callee }
    }

    fn function_at(&self, location: LocationId) -> &Function {
        self.functions.get(self.locations.get(location).function)
    }

    /// The function that `caller` asked for, if that has left no frame on the way to `callee`. For
    /// example, `exp` jumps to a variant that has no exported name.
    pub fn skipped_entry(&mut self, caller: &Expansion, callee: &Expansion) -> Option<LocationId> {
        let (import, (module, origin)) = caller.imported_callee.as_ref().zip(callee.module)?;
        if caller.module.is_some_and(|(from, _)| from == module)
            || self.function_at(callee.locations[0]).name == *import
        {
            return None;
        }
        let kind = FrameKind::Native(Naming::Symbol);
        let entry =
            Function { name: import.clone(), variant: 0, kind, module: Some(module), origin };
        (callee.is_obscure || classify::function_is(&entry, Property::MpiInterface))
            .then(|| self.without_line(entry))
    }

    /// Gives the last of a raw frame's `locations` its instruction, if it is the user's code. The
    /// surroundings come with the number of their build.
    fn add_instruction(
        &mut self,
        locations: &mut [LocationId],
        found: Option<(&Surroundings, u32)>,
        image: &ImageRecord,
        address: u64,
    ) {
        let real = self.locations.get(locations[0]).function;
        if !self.functions.get(real).origin.is_users() {
            return;
        }
        let loops: Vec<_> = match found.and_then(|found| found.0.loops.as_ref()) {
            Some(loops) => loops.iter().map(|copy| self.loop_copy(copy, real, image)).collect(),
            None => {
                let of =
                    self.machine.source_loop(Loop { function: real, extent: Extent::NotDecoded });
                vec![LoopCopy { of, width: Width::Unknown, marks: Marks::empty() }]
            }
        };
        let routine = found.map(|(around, build)| {
            (self.machine.routine(build, real, around), address.wrapping_sub(around.routine) as u32)
        });
        let (plain, nest) = (locations[locations.len() - 1], self.machine.nests.path(None, loops));
        let instruction = Some(Instruction { plain, routine, nest });
        locations[locations.len() - 1] =
            self.locations.id(Location { instruction, ..*self.locations.get(plain) });
    }

    fn loop_copy(
        &mut self,
        copy: &CompiledLoop,
        real: FunctionId,
        image: &ImageRecord,
    ) -> LoopCopy {
        let (source, &Function { module, origin, .. }) = (&copy.source, self.functions.get(real));
        let FunctionName { text, variant, .. } = source.function.clone();
        let kind = FrameKind::of(&source.function);
        let function = self.functions.id(Function { name: text, variant, kind, module, origin });
        let extent = match &source.lines {
            Some((file, first, last)) => Extent::Lines(self.line(file, *first, image), *last),
            None => Extent::Offset(source.offset),
        };
        let of = self.machine.source_loop(Loop { function, extent });
        LoopCopy { of, width: copy.width, marks: copy.marks }
    }

    fn line(&mut self, file: &str, number: u32, image: &ImageRecord) -> SourceLine {
        SourceLine { file: self.file(file, image.path(), image.modified), number }
    }

    /// The file went into `program`, at the time that was `built`.
    fn file(&mut self, recorded: &str, program: &Path, built: u64) -> FileId {
        if let Some(&known) = self.file_ids.get(recorded) {
            return known;
        }
        let (path, program) = (normalised(Path::new(recorded)), program.to_owned());
        let mut maps = self.source_maps.iter();
        let moved =
            maps.find_map(|map| Some(map.to.join(path.strip_prefix(normalised(&map.from)).ok()?)));
        let build = Build { program, modified: moved.is_none().then_some(built) };
        let id = self.files.id(moved.unwrap_or(path).to_string_lossy().into());
        self.builds.resize(self.files.values().len(), build);
        self.file_ids.insert(recorded.into(), id);
        id
    }

    /// A listing that cannot be made any more, or that had more lines then, is the `earlier` one.
    pub fn attach_listings(&self, code: &mut Code, names: &Names, earlier: Option<&MachineCode>) {
        let kept = earlier.into_iter().flat_map(|earlier| {
            earlier.routines.iter().filter_map(|routine| {
                let build = earlier.builds[routine.build as usize].1.as_str();
                Some(((build, routine.start), routine.listing.as_ref()?.0.clone()))
            })
        });
        let mut kept: FxHashMap<_, _> = kept.collect();
        let MachineCode { routines, builds, .. } = &mut code.machine;
        for routine in routines {
            let image = names.images.get(self.machine.content(routine.build));
            let new = image.and_then(|image| image.listings.get(&routine.start).cloned());
            let old = kept.remove(&(builds[routine.build as usize].1.as_str(), routine.start));
            routine.listing = old
                .into_iter()
                .chain(new)
                .max_by_key(|listing| listing.files.len())
                .map(|listing| {
                    let files =
                        listing.files.iter().map(|file| self.file_ids.get(file).copied()).collect();
                    (listing, files)
                });
        }
    }

    /// Appends what `code` does not have yet. Files come without their text.
    pub fn update(&self, code: &mut Code) {
        code.modules.extend_from_slice(&self.modules.values()[code.modules.len()..]);
        code.functions.extend_from_slice(&self.functions.values()[code.functions.len()..]);
        code.locations.extend_from_slice(&self.locations.values()[code.locations.len()..]);
        self.machine.update(&mut code.machine);
        let files = self.files.values()[code.files.len()..].iter().cloned();
        code.files.extend(files.map(|path| SourceFile { path, text: None, is_newer: false }));
    }
}
