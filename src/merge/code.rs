//! Joining the journals' call trees, whose frames are addresses, into the job's, whose frames are
//! source locations.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::naming::Names;
use super::tables::Tables;
use super::tail_calls::skipped_frames;
use crate::model::{
    CallTree, Id, Interner, LocationId, Marker, Measurement, MeasurementId, Node, NodeId,
};
use crate::store::{Content, ImageRecord, Journal, RawFrame};

/// The paths of time that has no stack of its own.
#[derive(Clone, Copy, Default)]
pub struct Markers {
    pub kernel: NodeId,
    pub unsampled: NodeId,
    pub runnable: NodeId,
    /// For samples whose path was in a damaged chunk.
    pub damaged: NodeId,
}

/// What one journal's ids are in the whole job.
#[derive(Default)]
pub struct JournalIds {
    /// By the journal's id of a path. `None` for a path that was lost to damage.
    pub paths: Vec<Option<NodeId>>,
    pub measurements: BTreeMap<u32, MeasurementId>,
    /// For each of the `paths`, the expansion of its last frame.
    pub last_frames: Vec<u32>,
    /// How many of the journal's nodes have been added.
    pub nodes_added: usize,
}

/// What one raw frame becomes.
struct Expansion {
    /// The real function first, then those inlined into it.
    locations: Vec<LocationId>,
    /// For native code, the number of its image and its address.
    code: Option<(u32, u64)>,
}

impl Expansion {
    fn of(location: LocationId) -> Self {
        Self { locations: vec![location], code: None }
    }
}

pub struct CodeBuilder {
    pub tables: Tables,
    pub tree: CallTree<LocationId>,
    pub markers: Markers,
    pub measurements: Interner<Measurement, MeasurementId>,
    /// A number for each image, by its path, its content and whether it is the program.
    images: FxHashMap<(Vec<u8>, Option<Content>, bool), u32>,
    records: Vec<ImageRecord>,
    expansions: Vec<Expansion>,
    /// The expansion at each address, by the number of its image.
    expanded: FxHashMap<(u32, u64), u32>,
    /// The same for the frames that came with their names.
    named: FxHashMap<LocationId, u32>,
    /// The path that a call leads to, by the caller's path and expansion and the callee's expansion.
    /// Hosts have nearly the same paths, so most are found here in one step.
    calls: FxHashMap<(Option<(NodeId, u32)>, u32), NodeId>,
    /// The frames that a call adds, by the expansions of the caller and the callee.
    called_frames: FxHashMap<(u32, u32), Vec<LocationId>>,
}

impl Default for CodeBuilder {
    fn default() -> Self {
        let (mut tables, mut tree) = (Tables::default(), CallTree::default());
        // Queries and the placing of OpenMP workers need these, and cannot add locations.
        for marker in
            [Marker::Hidden, Marker::UncertainCaller, Marker::OpenMpIdle, Marker::UnknownCaller]
        {
            tables.marker(marker);
        }
        let [kernel, unsampled, runnable, broken] =
            [Marker::Kernel, Marker::Unsampled, Marker::Runnable, Marker::BrokenStack]
                .map(|marker| tree.child(None, tables.marker(marker)));
        let damaged = tree.child(Some(broken), tables.marker(Marker::DamagedJournal));
        Self {
            tables,
            tree,
            markers: Markers { kernel, unsampled, runnable, damaged },
            measurements: Interner::default(),
            images: FxHashMap::default(),
            records: Vec::new(),
            called_frames: FxHashMap::default(),
            expansions: Vec::new(),
            expanded: FxHashMap::default(),
            named: FxHashMap::default(),
            calls: FxHashMap::default(),
        }
    }
}

impl CodeBuilder {
    /// Adds the paths and measurements of `journal` that `ids` does not have yet.
    pub fn add(&mut self, names: &Names, journal: &Journal, ids: &mut JournalIds) {
        for (&id, measurement) in &journal.measurements {
            ids.measurements.entry(id).or_insert_with(|| self.measurements.id(measurement.clone()));
        }
        let nodes = &journal.nodes[std::mem::replace(&mut ids.nodes_added, journal.nodes.len())..];
        let images = journal.images.iter().filter(|_| !nodes.is_empty()).map(|(&id, image)| {
            let key = (image.path.clone(), image.content.clone(), image.is_program);
            let number = self.images.entry(key).or_insert_with(|| {
                self.records.push(image.clone());
                self.records.len() as u32 - 1
            });
            (id, *number)
        });
        let images: FxHashMap<_, _> = images.collect();
        let own_images: Vec<_> = journal.images.values().collect();
        // Kernel addresses differ between hosts, so their expansions are not kept for the next journal.
        let mut others = FxHashMap::default();
        for &(id, Node { parent, label }) in nodes {
            let Self { tables, expansions, expanded, named, .. } = self;
            let mut keep = |expansion| {
                expansions.push(expansion);
                expansions.len() as u32 - 1
            };
            let callee = match label {
                RawFrame::Code { image, address } => {
                    // Without its image, which was in a damaged chunk, the path is lost.
                    let Some(&number) = images.get(&image) else { continue };
                    let expand = || {
                        let locations =
                            tables.locate_code(names, (&journal.images[&image], address), None);
                        keep(Expansion { locations, code: Some((number, address)) })
                    };
                    *expanded.entry((number, address)).or_insert_with(expand)
                }
                RawFrame::Named { function, line } => {
                    let Some(function) = journal.functions.get(&function) else { continue };
                    *others.entry(label).or_insert_with(|| {
                        let location = tables.locate_named(function, line);
                        *named.entry(location).or_insert_with(|| keep(Expansion::of(location)))
                    })
                }
                RawFrame::Kernel(address) => *others
                    .entry(label)
                    .or_insert_with(|| keep(Expansion::of(tables.locate_kernel(journal, address)))),
                RawFrame::Marker(marker) => *others
                    .entry(label)
                    .or_insert_with(|| keep(Expansion::of(tables.marker(marker)))),
            };
            let placed =
                |id: NodeId| Some(((*ids.paths.get(id.index())?)?, ids.last_frames[id.index()]));
            let caller = parent.and_then(placed);
            if caller.is_some() == parent.is_some() {
                let length = ids.paths.len().max(id.index() + 1);
                ids.paths.resize(length, None);
                ids.last_frames.resize(length, 0);
                ids.paths[id.index()] = Some(self.call(names, &own_images, caller, callee));
                ids.last_frames[id.index()] = callee;
            }
        }
    }

    fn call(
        &mut self,
        names: &Names,
        images: &[&ImageRecord],
        caller: Option<(NodeId, u32)>,
        callee: u32,
    ) -> NodeId {
        let Self { tables, records, expansions, called_frames, .. } = self;
        *self.calls.entry((caller, callee)).or_insert_with(|| {
            let inner = &expansions[callee as usize];
            let labels = caller.and_then(|(_, caller)| {
                let outer = &expansions[caller as usize];
                let address =
                    |own: &Expansion| own.code.map(|(image, at)| (&records[image as usize], at));
                let (call, found) = address(outer).zip(address(inner))?;
                let site = *outer.locations.last()?;
                Some(&*called_frames.entry((caller, callee)).or_insert_with(|| {
                    let mut frames = skipped_frames(
                        tables,
                        names,
                        images,
                        (call, site),
                        (found, inner.locations[0]),
                    );
                    let site = frames.last().copied().unwrap_or(site);
                    match names.has_twins(found) {
                        true => frames.extend(tables.locate_code(names, found, Some(site))),
                        false => frames.extend(&inner.locations),
                    }
                    frames
                }))
            });
            let labels = labels.unwrap_or(&inner.locations).iter().copied();
            self.tree.path(caller.map(|caller| caller.0), labels).unwrap_or(self.markers.damaged)
        })
    }
}
