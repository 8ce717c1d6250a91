//! The job's modules, functions, files and locations, and what each raw frame becomes among them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hpcrun_unwinder::{
    CompiledLoop, FunctionName, ImageAddress, KernelNames, MAIN_PROGRAM, SourceFrame, SourceUnit,
    Surroundings, SymbolSource,
};
use rustc_hash::FxHashMap;

use super::machine_code::MachineCodeBuilder;
use super::naming::Names;
use super::sources::{Build, Sources};
use super::twins;
use crate::classify;
use crate::model::{
    Code, Extent, FrameKind, Function, FunctionId, GENERATED_CODE, Instruction, Interner, Location,
    LocationId, Loop, LoopCopy, MachineCode, Marker, Marks, Module, ModuleId, Naming, Origin,
    RoutineId, SourceLine, Width,
};
use crate::store::{ImageRecord, Journal, NamedFunction, NamedKind, NamedPlace};

/// The binary that holds some code, and whose that is.
#[derive(Clone, Copy)]
struct Holder<'a> {
    module: ModuleId,
    origin: Origin,
    build: Build<'a>,
}

#[derive(Default)]
pub struct Tables {
    pub sources: Sources,
    modules: Interner<Module, ModuleId>,
    functions: Interner<Function, FunctionId>,
    parameters: BTreeMap<FunctionId, String>,
    locations: Interner<Location, LocationId>,
    machine: MachineCodeBuilder,
    /// The unit of each routine, on which the meaning of the paths in its listing depends.
    units: FxHashMap<RoutineId, Arc<SourceUnit>>,
}

impl Tables {
    pub fn marker(&mut self, marker: Marker) -> LocationId {
        self.without_line(Function::of_marker(marker))
    }

    pub fn without_line(&mut self, function: Function) -> LocationId {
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

    pub fn locate_kernel(&mut self, journal: &Journal, address: u64) -> LocationId {
        let mut place = KernelNames(&journal.kernel_names).place(ImageAddress(address));
        let Some(frame) = place.frames.pop() else { return self.marker(Marker::Kernel) };
        let module = self.modules.id(Module { path: Marker::Kernel.name().into() });
        self.in_module(frame.function.text, FrameKind::Kernel, module, Origin::Kernel)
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
        let build = Build { program: near, modified: named.seen, unit: None };
        let file = (line > 0).then(|| self.sources.file(&named.file, &[], build));
        self.locations.id(Location {
            function,
            line: file.map(|file| SourceLine { file, number: line }),
            is_inlined: named.kind == NamedKind::Inlined,
            instruction: None,
        })
    }

    pub fn module(&mut self, image: &ImageRecord) -> ModuleId {
        self.modules.id(Module { path: image.path().to_string_lossy().into() })
    }

    pub fn location(&self, id: LocationId) -> Location {
        *self.locations.get(id)
    }

    pub fn function_at(&self, location: LocationId) -> &Function {
        self.functions.get(self.location(location).function)
    }

    /// The same frame, at no line in particular.
    pub fn anywhere_in(&mut self, frame: LocationId) -> LocationId {
        self.locations.id(Location { line: None, instruction: None, ..self.location(frame) })
    }

    /// The real function at an address, and then those inlined into it. If that is the code of several
    /// functions, the line of its `caller` can tell which was meant.
    pub fn locate_code(
        &mut self,
        names: &Names,
        (image, address): (&ImageRecord, u64),
        caller: Option<LocationId>,
    ) -> Vec<LocationId> {
        let (module, origin) = (self.module(image), names.origin(image));
        let named = names.place(image, address).filter(|named| !named.place.frames.is_empty());
        let mut build = Build { program: image.path(), modified: image.modified, unit: None };
        let Some(named) = named else {
            let kind = match image.is_generated() {
                true => FrameKind::Generated,
                false => FrameKind::Native(Naming::Image),
            };
            let name = format!("[{}]", self.modules.get(module).name());
            let mut locations = vec![self.in_module(name, kind, module, origin)];
            self.add_instruction(&mut locations, None, Holder { module, origin, build }, address);
            return locations;
        };
        let call = caller.and_then(|caller| self.location(caller).line);
        let resolved = twins::resolve(named, || self.sources.line(call?));
        let NamedPlace { place, surroundings } = resolved.as_ref().unwrap_or(named);
        build.unit = surroundings.as_ref().and_then(|own| own.unit.as_ref());
        let holder = Holder { module, origin, build };
        let locations = place.frames.iter().enumerate().map(|(depth, frame)| {
            let SourceFrame { function, line, checksum } = frame;
            let line = line.as_ref().map(|(file, number)| SourceLine {
                file: self.sources.file(file, checksum, build),
                number: *number,
            });
            let function = self.function(function, line, holder);
            self.locations.id(Location { function, line, is_inlined: depth > 0, instruction: None })
        });
        let mut locations: Vec<_> = locations.collect();
        let number = image.content.as_ref().map(|content| self.machine.build(module, content));
        self.add_instruction(&mut locations, surroundings.as_ref().zip(number), holder, address);
        locations
    }

    /// `line` is any line of the function.
    fn function(
        &mut self,
        name: &FunctionName,
        line: Option<SourceLine>,
        holder: Holder,
    ) -> FunctionId {
        // Only its source has the name of a main program that flang has compiled.
        let renamed = line
            .zip(name.text.strip_prefix(MAIN_PROGRAM))
            .and_then(|(line, rest)| Some((program_name(self.sources.text(line.file)?)?, rest)));
        let (mut text, mut kind) = (name.text.clone(), FrameKind::of(name));
        if let Some((program, rest)) = renamed {
            text = format!("{program}{rest}");
            if let FrameKind::Region(region) = &mut kind {
                region.host = program;
            }
        }
        let origin = classify::function_origin(&text, &kind, holder.origin);
        let (variant, module) = (name.variant, Some(holder.module));
        let id = self.functions.id(Function { name: text, variant, kind, module, origin });
        if !name.parameters.is_empty() && origin.is_users() {
            self.parameters.entry(id).or_insert_with(|| name.parameters.clone());
        }
        id
    }

    /// Gives the last of a raw frame's `locations` its instruction, if it is the user's code. The
    /// surroundings come with the number of their build.
    fn add_instruction(
        &mut self,
        locations: &mut [LocationId],
        found: Option<(&Surroundings, u32)>,
        holder: Holder,
        address: u64,
    ) {
        let real = self.location(locations[0]).function;
        if !self.functions.get(real).origin.is_users() {
            return;
        }
        let loops: Vec<_> = match found.and_then(|found| found.0.loops.as_ref()) {
            Some(loops) => loops.iter().map(|copy| self.loop_copy(copy, holder)).collect(),
            None => {
                let of =
                    self.machine.source_loop(Loop { function: real, extent: Extent::NotDecoded });
                vec![LoopCopy { of, width: Width::Unknown, marks: Marks::empty() }]
            }
        };
        let routine = found.map(|(around, build)| {
            let routine = self.machine.routine(build, real, around);
            self.units.extend(around.unit.clone().map(|unit| (routine, unit)));
            (routine, address.wrapping_sub(around.routine) as u32)
        });
        let (plain, nest) = (locations[locations.len() - 1], self.machine.nests.path(None, loops));
        let instruction = Some(Instruction { plain, routine, nest });
        locations[locations.len() - 1] =
            self.locations.id(Location { instruction, ..self.location(plain) });
    }

    fn loop_copy(&mut self, copy: &CompiledLoop, holder: Holder) -> LoopCopy {
        let lines = copy.source.lines.as_ref().map(|(file, number, last)| {
            (
                SourceLine { file: self.sources.file(file, &[], holder.build), number: *number },
                *last,
            )
        });
        let function = self.function(&copy.source.function, lines.map(|lines| lines.0), holder);
        let extent = lines
            .map_or(Extent::Offset(copy.source.offset), |(first, last)| Extent::Lines(first, last));
        let of = self.machine.source_loop(Loop { function, extent });
        LoopCopy { of, width: copy.width, marks: copy.marks }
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
        for (id, routine) in (0..).map(RoutineId).zip(routines) {
            let image = names.images.get(self.machine.content(routine.build));
            let new = image.and_then(|image| image.listings.get(&routine.start).cloned());
            let old = kept.remove(&(builds[routine.build as usize].1.as_str(), routine.start));
            routine.listing =
                old.into_iter().chain(new).max_by_key(|listing| listing.files.len()).map(
                    |listing| {
                        let files = listing
                            .files
                            .iter()
                            .map(|file| self.sources.known(file, self.units.get(&id)))
                            .collect();
                        (listing, files)
                    },
                );
        }
    }

    /// Appends what `code` does not have yet, but for its files.
    pub fn update(&self, code: &mut Code) {
        if code.locations.len() < self.locations.values().len() {
            code.parameters.clone_from(&self.parameters);
            code.labels = Default::default();
        }
        code.modules.extend_from_slice(&self.modules.values()[code.modules.len()..]);
        code.functions.extend_from_slice(&self.functions.values()[code.functions.len()..]);
        code.locations.extend_from_slice(&self.locations.values()[code.locations.len()..]);
        self.machine.update(&mut code.machine);
    }
}

/// The name in the `program` statement of a Fortran source, in lower case as for other procedures.
fn program_name(text: &str) -> Option<String> {
    text.lines().find_map(|line| {
        let mut words = line.split(['!', ';']).next()?.split_whitespace();
        words.next().filter(|word| word.eq_ignore_ascii_case("program"))?;
        words.next().filter(|name| name.starts_with(char::is_alphabetic)).map(str::to_lowercase)
    })
}
