//! Naming each distinct address once for the whole job, one image per task.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use hpcrun_unwinder::{DebugSearch, ElfFile, ImageAddress, Listing, Symbolizer};
use indicatif::ProgressBar;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{HostJournal, origin, stage};
use crate::model::Readers;
use crate::store::{
    Content, Directory, ImageRecord, Journal, NameSettings, NamedFrame, NamedImage, NamedPlace,
    Step, readers_of_open,
};

/// A function without lines keeps its machine code only if it has one sample in this many.
const RAREST_LISTED: u64 = 5000;

pub struct ImageNames {
    pub named: NamedImage,
    /// By their start.
    pub listings: BTreeMap<u64, Listing>,
    pub problem: Option<String>,
    /// Who may read the files that these are from.
    pub readers: Readers,
}

/// Where the job's call tree gets its names from.
pub trait Names {
    fn place(&mut self, image: &ImageRecord, address: u64) -> Option<&NamedPlace>;
}

impl Names for &[ImageNames] {
    fn place(&mut self, image: &ImageRecord, address: u64) -> Option<&NamedPlace> {
        let index = self
            .binary_search_by_key(&image.content.as_ref()?, |names| &names.named.content)
            .ok()?;
        self[index].named.place(address)
    }
}

/// One build, wherever the hosts had it.
#[derive(Default)]
struct Wanted<'a> {
    records: Vec<&'a ImageRecord>,
    /// With the nanoseconds that were sampled right there.
    addresses: FxHashMap<u64, u64>,
}

/// Each image and address once, by image, with the nanoseconds that were sampled right there.
fn addresses_of(journal: &Journal) -> Vec<((u32, u64), u64)> {
    let (mut sums, mut sampled) =
        (FxHashMap::<_, u64>::default(), journal.sampled.iter().peekable());
    for (id, node) in &journal.nodes {
        let own = std::iter::from_fn(|| sampled.next_if(|cost| cost.0 <= *id)).last();
        if let Step::Code { image, address } = node.label {
            let sum = sums.entry((image, address)).or_default();
            *sum = sum.saturating_add(own.filter(|cost| cost.0 == *id).map_or(0, |cost| cost.1));
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|sum| sum.0.0);
    sums
}

/// Sorted by content.
pub fn name_all(
    directory: &Directory,
    journals: &[HostJournal],
    settings: &NameSettings,
    earlier: &[NamedImage],
    progress: &ProgressBar,
) -> Vec<ImageNames> {
    let mut wanted = BTreeMap::<&Content, Wanted>::new();
    let each: Vec<_> = journals.par_iter().map(|own| addresses_of(&own.journal)).collect();
    for (HostJournal { journal, .. }, addresses) in journals.iter().zip(each) {
        for own in addresses.chunk_by(|a, b| a.0.0 == b.0.0) {
            let Some(record) = journal.images.get(&own[0].0.0) else { continue };
            let Some(content) = &record.content else { continue };
            let image = wanted.entry(content).or_default();
            if image.records.iter().all(|known| known.path != record.path) {
                image.records.push(record);
            }
            for &((_, address), nanos) in own {
                let sum = image.addresses.entry(address).or_default();
                *sum = sum.saturating_add(nanos);
            }
        }
    }
    let search = debug_search(settings);
    let least_listed = wanted
        .values()
        .flat_map(|image| image.addresses.values())
        .map(|nanos| nanos / RAREST_LISTED)
        .sum::<u64>();
    stage(progress, "naming addresses", wanted.len());
    let wanted: Vec<_> = wanted.into_iter().collect();
    let named = wanted.into_par_iter().with_max_len(1).map(|(content, wanted)| {
        let earlier = earlier.iter().find(|image| image.content == *content);
        name_one(directory, content, &wanted, &search, earlier, least_listed)
    });
    named.inspect(|_| progress.inc(1)).collect()
}

pub fn debug_search(settings: &NameSettings) -> DebugSearch {
    let under = |variable, name| env::var_os(variable).map(|path| PathBuf::from(path).join(name));
    let places = [
        under("DEBUGINFOD_CACHE_PATH", ""),
        under("XDG_CACHE_HOME", "debuginfod_client"),
        under("HOME", ".cache/debuginfod_client"),
        under("HOME", ".debuginfod_client_cache"),
    ];
    DebugSearch {
        directories: settings.debug_dirs.clone(),
        debuginfod_caches: places.into_iter().flatten().collect(),
    }
}

/// `records` are the places at which the hosts had this build.
pub fn open(
    directory: &Directory,
    content: &Content,
    records: &[&ImageRecord],
    search: &DebugSearch,
) -> Symbolizer {
    let path = records[0].path();
    let file_name = path.file_name().unwrap_or_default();
    let mut places = (records.iter().map(|record| record.path().to_owned()))
        .chain([directory.saved_image(content)])
        .chain(search.directories.iter().map(|directory| directory.join(file_name)));
    let is_this_build =
        |elf: &ElfFile| elf.content_id().is_ok_and(|id| Content::from(id) == *content);
    let elf = match &records[0].embedded {
        Some(bytes) => ElfFile::from_bytes(bytes).ok(),
        None => places.find_map(|place| ElfFile::open(&place).ok().filter(is_this_build)),
    };
    let build_id = match content {
        Content::BuildId(id) => Some(id.as_slice()),
        Content::Hash(_) => None,
    };
    Symbolizer::new(path, build_id, elf, search)
}

fn name_one(
    directory: &Directory,
    content: &Content,
    wanted: &Wanted,
    search: &DebugSearch,
    earlier: Option<&NamedImage>,
    least_listed: u64,
) -> ImageNames {
    let mut symbolizer = open(directory, content, &wanted.records, search);
    let (is_gone, mut is_nameless, mut is_all_kept) = (symbolizer.image().is_none(), false, true);
    let (has_loops, mut routines) = (is_users(wanted.records[0]), BTreeMap::<u64, u64>::new());
    let places = BTreeMap::from_iter(&wanted.addresses).into_iter().map(|(&address, &nanos)| {
        let place = name(&mut symbolizer, address, has_loops);
        if let Some(spot) = &place.spot {
            let worth = if detail(&place).1 { u64::MAX } else { nanos };
            routines
                .entry(spot.routine)
                .and_modify(|sum| *sum = sum.saturating_add(worth))
                .or_insert(worth);
        }
        let kept = earlier.and_then(|earlier| earlier.place(address)).filter(|kept| {
            detail(kept) > detail(&place) || is_gone && detail(kept) == detail(&place)
        });
        is_all_kept &= kept.is_some();
        let place = kept.cloned().unwrap_or(place);
        is_nameless |= is_gone && kept.is_none() && !place.is_named;
        (address, place)
    });
    let named = NamedImage { content: content.clone(), places: places.collect() };
    let gone = || {
        format!(
            "{} was deleted or rebuilt after it ran, so it has no names. If you have that build, \
             give its directory to `hpcrun-rs merge --debug-dir`.",
            wanted.records[0].path().display()
        )
    };
    let problem = symbolizer.problem().filter(|_| !is_all_kept).map(Into::into);
    let listed = routines.into_iter().filter(|&(_, worth)| worth > least_listed);
    let listings =
        listed.filter_map(|(start, _)| Some((start, symbolizer.listing(start)?))).collect();
    let files = symbolizer.files().filter(|_| wanted.records[0].embedded.is_none());
    let readers =
        files.map(|elf| elf.file().map(|file| readers_of_open(&file)).unwrap_or_default());
    let readers = Readers::of_all(readers);
    ImageNames { named, listings, problem: is_nameless.then(gone).or(problem), readers }
}

fn detail(place: &NamedPlace) -> (bool, bool, usize) {
    (place.is_named, place.frames.iter().any(|frame| frame.line.is_some()), place.frames.len())
}

/// Nobody tunes the loops of MPI or libc.
pub fn is_users(image: &ImageRecord) -> bool {
    let name = image.path().file_name().unwrap_or_default().to_string_lossy();
    !origin::of_module(&name, image.is_program).is_runtime()
}

pub fn name(symbolizer: &mut Symbolizer, address: u64, has_loops: bool) -> NamedPlace {
    let place = symbolizer.place(ImageAddress(address));
    let frames = place.frames.into_iter().map(|frame| NamedFrame {
        function: frame.function,
        variant: frame.variant,
        line: frame.line,
    });
    NamedPlace {
        frames: frames.collect(),
        is_named: place.is_named,
        imported_callee: place.imported_callee,
        spot: has_loops.then(|| symbolizer.spot(ImageAddress(address))).flatten(),
    }
}
