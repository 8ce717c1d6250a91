//! Building the job's call tree, whose frames are source locations, from the journals' trees.

use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::machine::MachineBuilder;
use super::naming::{ImageNames, Names};
use super::origin;
use super::sources::Build;
use crate::model::{
    CallTree, Code, Extent, FileId, Function, FunctionId, Id, Interner, Location, LocationId, Loop,
    Machine, Marker, Marks, Module, ModuleId, Node, NodeId, Origin, SourceFile, SourceLine, Spot,
    Turn, Width,
};
use crate::store::{Content, ImageRecord, Journal, NamedPlace, SourceMap, Step};

/// The paths of time that has none of its own.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Markers {
    pub kernel: NodeId,
    pub unsampled: NodeId,
    pub runnable: NodeId,
    /// For samples whose path was in a damaged chunk.
    pub damaged: NodeId,
}

/// What one machine frame becomes.
struct Expansion {
    locations: Vec<LocationId>,
    module: Option<(ModuleId, Origin)>,
    /// The name says little: it is an address, or one of libc's variants of a routine.
    is_obscure: bool,
    imported_callee: Option<String>,
}

/// Where one journal's call paths are in the job's tree.
#[derive(Default)]
pub struct JournalPaths {
    /// By the journal's id. Each comes with what its last frame became.
    placed: Vec<Option<(NodeId, Rc<Expansion>)>>,
}

impl JournalPaths {
    /// By the journal's id. `None` for a path that was lost to damage.
    pub fn places(&self, from: usize) -> impl Iterator<Item = Option<NodeId>> {
        self.placed[from..].iter().map(|placed| Some(placed.as_ref()?.0))
    }
}

#[derive(Default)]
pub struct CodeBuilder {
    source_maps: Vec<SourceMap>,
    modules: Interner<Module, ModuleId>,
    functions: Interner<Function, FunctionId>,
    files: Interner<String, FileId>,
    file_ids: FxHashMap<String, FileId>,
    pub builds: Vec<Build>,
    locations: Interner<Location, LocationId>,
    /// By the module's number in `images`, and the address.
    places: FxHashMap<(usize, u64), Rc<Expansion>>,
    images: FxHashMap<(Vec<u8>, Option<Content>, bool), usize>,
    machine: MachineBuilder,
    pub tree: CallTree<LocationId>,
}

impl CodeBuilder {
    pub fn new(source_maps: &[SourceMap]) -> Self {
        let mut builder = Self { source_maps: source_maps.into(), ..Self::default() };
        for marker in
            [Marker::Hidden, Marker::UncertainCaller, Marker::OpenMpIdle, Marker::UnknownCaller]
        {
            builder.marker_location(marker);
        }
        builder
    }

    pub fn markers(&mut self) -> Markers {
        let [kernel, unsampled, runnable, broken] =
            [Marker::Kernel, Marker::Unsampled, Marker::Runnable, Marker::BrokenStack].map(
                |marker| {
                    let location = self.marker_location(marker);
                    self.tree.child(None, location)
                },
            );
        let reason = self.marker_location(Marker::DamagedJournal);
        Markers { kernel, unsampled, runnable, damaged: self.tree.child(Some(broken), reason) }
    }

    fn marker_location(&mut self, marker: Marker) -> LocationId {
        self.lineless(marker.name(), None, marker.origin())
    }

    fn lineless(&mut self, name: &str, module: Option<ModuleId>, origin: Origin) -> LocationId {
        let function =
            self.functions.id(Function { name: name.into(), variant: 0, module, origin });
        self.locations.id(Location { function, line: None, is_inlined: false, spot: None })
    }

    /// Adds the `nodes` of `journal`, which follow those that `paths` has.
    pub fn add_paths(
        &mut self,
        names: &mut impl Names,
        journal: &Journal,
        nodes: &[(NodeId, Node<Step>)],
        paths: &mut JournalPaths,
    ) {
        let images = journal.images.iter().map(|(&id, image)| {
            let (key, next) =
                ((image.path.clone(), image.content.clone(), image.is_program), self.images.len());
            (id, *self.images.entry(key).or_insert(next))
        });
        let (images, mut others): (FxHashMap<_, _>, _) = (images.collect(), FxHashMap::default());
        for &(id, Node { parent, label }) in nodes {
            let expansion = match label {
                // Without its image, which was in a damaged chunk, the path is lost.
                Step::Code { image, address } => images.get(&image).map(|&number| {
                    self.places.get(&(number, address)).cloned().unwrap_or_else(|| {
                        let expansion = self.expand_code(names, &journal.images[&image], address);
                        self.places.entry((number, address)).or_insert(expansion).clone()
                    })
                }),
                _ => Some(
                    others
                        .entry(label)
                        .or_insert_with(|| self.expand_other(label, journal))
                        .clone(),
                ),
            };
            let placed = |parent: NodeId| paths.placed.get(parent.index())?.as_ref();
            let (Some(expansion), Some(caller)) =
                (expansion, parent.map_or(Some(None), |parent| placed(parent).map(Some)))
            else {
                continue;
            };
            let mut node = caller.map(|caller| caller.0);
            // `exp` jumps to a variant that has no exported name, but its caller asked for `exp`.
            if let (Some((_, caller)), Some((module, origin))) = (caller, expansion.module)
                && let Some(import) = &caller.imported_callee
                && (expansion.is_obscure || origin == Origin::Mpi && import.starts_with("MPI_"))
                && caller.module.is_none_or(|(from, _)| from != module)
                && self.name_at(expansion.locations[0]) != import
            {
                let entry = self.lineless(import, Some(module), origin);
                node = Some(self.tree.child(node, entry));
            }
            if let Some(node) = self.tree.path(node, expansion.locations.iter().copied()) {
                paths.placed.resize(paths.placed.len().max(id.index() + 1), None);
                paths.placed[id.index()] = Some((node, expansion));
            }
        }
    }

    fn name_at(&self, location: LocationId) -> &str {
        &self.functions.get(self.locations.get(location).function).name
    }

    fn expand_other(&mut self, step: Step, journal: &Journal) -> Rc<Expansion> {
        let location = match step {
            Step::Marker(marker) => self.marker_location(marker),
            Step::Kernel(address) if journal.kernel_names.contains_key(&address) => {
                let module = self.modules.id(Module { path: Marker::Kernel.name().into() });
                self.lineless(&journal.kernel_names[&address], Some(module), Origin::Kernel)
            }
            _ => self.marker_location(Marker::Kernel),
        };
        Rc::new(Expansion {
            locations: vec![location],
            module: None,
            is_obscure: false,
            imported_callee: None,
        })
    }

    fn expand_code(
        &mut self,
        names: &mut impl Names,
        image: &ImageRecord,
        address: u64,
    ) -> Rc<Expansion> {
        let described = Module { path: image.path().to_string_lossy().into() };
        let name = described.name().to_owned();
        let (module, origin) =
            (self.modules.id(described), origin::of_module(&name, image.is_program));
        let found = names.place(image, address);
        let Some(place) = found.filter(|place| !place.frames.is_empty()) else {
            let mut locations = vec![self.lineless(&format!("[{name}]"), Some(module), origin)];
            self.add_spot(&mut locations, None, image);
            let module = Some((module, origin));
            return Rc::new(Expansion {
                locations,
                module,
                is_obscure: false,
                imported_callee: None,
            });
        };
        let is_variant = origin == Origin::Libc && place.frames[0].function.starts_with("__");
        let mut locations = self.locations_of(place, module, origin, image);
        let build = image.content.as_ref().map(|content| self.machine.build(module, content));
        let spot = place.spot.as_ref().zip(build).map(|(spot, build)| (spot, build, address));
        self.add_spot(&mut locations, spot, image);
        Rc::new(Expansion {
            locations,
            module: Some((module, origin)),
            // The loader runs in between when it binds a function on its first call.
            is_obscure: (!place.is_named || is_variant) && !name.starts_with("ld-"),
            imported_callee: place.imported_callee.clone(),
        })
    }

    fn locations_of(
        &mut self,
        place: &NamedPlace,
        module: ModuleId,
        origin: Origin,
        image: &ImageRecord,
    ) -> Vec<LocationId> {
        let locations = place.frames.iter().enumerate().map(|(depth, frame)| {
            let function = self.functions.id(Function {
                name: frame.function.clone(),
                variant: frame.variant,
                module: Some(module),
                origin: origin::of_function(&frame.function, origin),
            });
            let line = frame
                .line
                .as_ref()
                .map(|(file, number)| SourceLine { file: self.file(file, image), number: *number });
            self.locations.id(Location { function, line, is_inlined: depth > 0, spot: None })
        });
        locations.collect()
    }

    /// Gives the last of a machine frame's `locations` its instruction, if it is the user's code.
    /// `found` comes with its build and address.
    fn add_spot(
        &mut self,
        locations: &mut [LocationId],
        found: Option<(&hpcrun_unwinder::Spot, u32, u64)>,
        image: &ImageRecord,
    ) {
        let (real, plain) =
            (self.locations.get(locations[0]).function, locations[locations.len() - 1]);
        let &Function { module, origin, .. } = self.functions.get(real);
        if origin.is_runtime() {
            return;
        }
        let turns: Vec<_> = match found.and_then(|found| found.0.loops.as_ref()) {
            Some(turns) => (turns.iter())
                .map(|hpcrun_unwinder::Turn { source, width, marks }| {
                    let (name, variant) = (source.function.clone(), source.variant);
                    let function = self.functions.id(Function { name, variant, module, origin });
                    let extent = source.lines.as_ref().map_or(
                        Extent::Offset(source.offset),
                        |(file, first, last)| {
                            Extent::Lines(
                                SourceLine { file: self.file(file, image), number: *first },
                                *last,
                            )
                        },
                    );
                    Turn {
                        of: self.machine.source_loop(Loop { function, extent }),
                        width: *width,
                        marks: *marks,
                    }
                })
                .collect(),
            None => {
                let of =
                    self.machine.source_loop(Loop { function: real, extent: Extent::NotDecoded });
                vec![Turn { of, width: Width::Unknown, marks: Marks::empty() }]
            }
        };
        let routine = found.map(|(spot, build, address)| {
            (self.machine.routine(build, real, spot), address.wrapping_sub(spot.routine) as u32)
        });
        let spot = Some(Spot { plain, routine, nest: self.machine.nests.path(None, turns) });
        locations[locations.len() - 1] =
            self.locations.id(Location { spot, ..*self.locations.get(plain) });
    }

    /// A listing that cannot be made any more, or that had more lines then, is the `earlier` one.
    pub fn attach_listings(
        &self,
        code: &mut Code,
        names: &[ImageNames],
        earlier: Option<&Machine>,
    ) {
        let kept = earlier.into_iter().flat_map(|earlier| {
            earlier.routines.iter().filter_map(|routine| {
                let build = earlier.builds[routine.build as usize].1.as_str();
                Some(((build, routine.start), routine.listing.as_ref()?.0.clone()))
            })
        });
        let mut kept: FxHashMap<_, _> = kept.collect();
        let Machine { routines, builds, .. } = &mut code.machine;
        for routine in routines {
            let image = names.binary_search_by_key(&self.machine.content(routine.build), |names| {
                &names.named.content
            });
            let new =
                image.ok().and_then(|image| names[image].listings.get(&routine.start).cloned());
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

    fn file(&mut self, recorded: &str, image: &ImageRecord) -> FileId {
        if let Some(&known) = self.file_ids.get(recorded) {
            return known;
        }
        let (path, program) = (normalised(Path::new(recorded)), image.path().to_owned());
        let mut maps = self.source_maps.iter();
        let moved =
            maps.find_map(|map| Some(map.to.join(path.strip_prefix(normalised(&map.from)).ok()?)));
        let build = Build { program, modified: moved.is_none().then_some(image.modified) };
        let id = self.files.id(moved.unwrap_or(path).to_string_lossy().into());
        self.builds.resize(self.files.values().len(), build);
        self.file_ids.insert(recorded.into(), id);
        id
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

/// Units reach one header by different routes, such as `src/../include`.
fn normalised(path: &Path) -> PathBuf {
    // Only the file system knows where `..` leads from behind a symbolic link.
    if path.is_absolute()
        && let Some(back) = path.ancestors().find(|part| part.ends_with(".."))
        && let (Ok(real), Ok(rest)) = (back.canonicalize(), path.strip_prefix(back))
    {
        return real.join(rest).components().collect();
    }
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if clean.file_name().is_some() => _ = clean.pop(),
            _ => clean.push(component),
        }
    }
    clean
}
