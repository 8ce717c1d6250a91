//! Naming each distinct address once for the whole job, one image on each core.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use hpcrun_unwinder::{
    Callee, DebugSearch, ElfFile, ElfSymbols, ImageAddress, Listing, SymbolSource,
};
use indicatif::ProgressBar;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::progress::start_stage;
use crate::classify;
use crate::model::{Interner, Node, NodeId, Origin, Readers};
use crate::store::{
    Content, Directory, ImageRecord, Journal, Links, NameSettings, NamedImage, NamedPlace,
    RawFrame, readers_of_open,
};

/// A function without lines keeps its machine code only if it has one sample in this many.
const RAREST_LISTED: u64 = 5000;
/// So many tail calls in a row are followed. Real chains have one or two.
pub const LONGEST_CHAIN: usize = 6;

/// What has been found out about one build of a binary.
pub struct ImageNames {
    pub named: NamedImage,
    /// The machine code of its sampled functions, by their start.
    pub listings: BTreeMap<u64, Listing>,
    pub problem: Option<String>,
    /// Who may read the files that the names come from.
    pub readers: Readers,
    /// The source stays open while the job runs, since more addresses are to come.
    source: Option<Box<dyn SymbolSource + Send>>,
    /// The build was nowhere to be found.
    is_gone: bool,
    /// The collector had not saved a copy of it then, but may yet.
    may_turn_up: bool,
    /// Only the user's code has its loops and tail calls looked for.
    is_users: bool,
    /// The symbols that its calls ask for, and that the job's list of those does not have yet.
    new_imports: Vec<String>,
    /// How many of the job's imports have been looked for here.
    imports_tried: usize,
    /// For each function whose tail calls were followed, how far that went.
    followed: FxHashMap<u64, usize>,
}

#[derive(Default)]
pub struct Names {
    pub images: BTreeMap<Content, ImageNames>,
    /// The symbols that any call asks for.
    imports: Interner<String, NodeId>,
}

/// Where names are looked for.
pub struct Search<'a> {
    pub directory: &'a Directory,
    pub settings: &'a NameSettings,
    /// The images of an earlier merge, whose names stay where they are better than what is found now.
    pub earlier: &'a [NamedImage],
    /// No more addresses will come, so each image gets its listings, and is closed.
    pub is_final: bool,
}

impl Search<'_> {
    fn earlier(&self, content: &Content) -> Option<&NamedImage> {
        self.earlier.iter().find(|own| own.content == *content)
    }
}

/// Some of a journal's call paths.
pub type Paths<'a> = (&'a Journal, &'a [(NodeId, Node<RawFrame>)]);

/// The addresses of one build that need names.
#[derive(Default)]
struct Wanted<'a> {
    /// One for each path at which the hosts had the build.
    records: Vec<&'a ImageRecord>,
    /// Each with the nanoseconds that were sampled right there.
    addresses: FxHashMap<u64, u64>,
}

/// Each image and address once, sorted by image, with the nanoseconds that were sampled right there.
fn addresses_of(&(journal, nodes): &Paths) -> Vec<((u32, u64), u64)> {
    let mut sums = FxHashMap::<_, u64>::default();
    let mut sampled = journal.sampled.iter().peekable();
    for (id, node) in nodes {
        let own = std::iter::from_fn(|| sampled.next_if(|cost| cost.0 <= *id)).last();
        if let RawFrame::Code { image, address } = node.label {
            let sum = sums.entry((image, address)).or_default();
            *sum = sum.saturating_add(own.filter(|cost| cost.0 == *id).map_or(0, |cost| cost.1));
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|sum| sum.0.0);
    sums
}

fn wanted_by<'a>(paths: &[Paths<'a>]) -> BTreeMap<&'a Content, Wanted<'a>> {
    let mut wanted = BTreeMap::<&Content, Wanted>::new();
    let each: Vec<_> = paths.par_iter().map(addresses_of).collect();
    for ((journal, _), addresses) in paths.iter().zip(each) {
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
    wanted
}

impl Names {
    /// Names the addresses on these `paths`.
    pub fn add(&mut self, paths: &[Paths], search: &Search, progress: &ProgressBar) {
        let wanted = wanted_by(paths);
        let nanos = wanted.values().flat_map(|image| image.addresses.values());
        let least_listed = nanos.map(|nanos| nanos / RAREST_LISTED).sum::<u64>();
        start_stage(progress, "naming addresses", wanted.len());
        let tasks =
            wanted.iter().map(|(&content, own)| (content, own, self.images.remove(content)));
        let tasks: Vec<_> = tasks.collect();
        let named = tasks.into_par_iter().with_max_len(1).map(|(content, wanted, known)| {
            let mut image =
                known.unwrap_or_else(|| ImageNames::open(content, &wanted.records, search));
            image.add(wanted, search);
            progress.inc(1);
            (content.clone(), image)
        });
        self.images.par_extend(named);
        self.link(search);
        if search.is_final {
            let images = self.images.par_iter_mut();
            images.for_each(|(content, image)| image.close(&wanted[content], least_listed));
        }
    }

    /// Finds the image that exports each import. Its tail calls from there can ask for more.
    fn link(&mut self, search: &Search) {
        for _ in 0..LONGEST_CHAIN {
            let new = self.images.values_mut().flat_map(|image| image.new_imports.drain(..));
            new.for_each(|symbol| _ = self.imports.id(symbol));
            let imports = self.imports.values();
            let behind = self.images.values_mut().filter(|own| own.imports_tried < imports.len());
            behind.collect::<Vec<_>>().into_par_iter().for_each(|own| own.export(imports, search));
        }
    }

    pub fn links(&self, image: &ImageRecord) -> Option<&Links> {
        self.images.get(image.content.as_ref()?)?.named.links.as_ref()
    }

    pub fn place(&self, image: &ImageRecord, address: u64) -> Option<&NamedPlace> {
        self.images.get(image.content.as_ref()?)?.named.places.get(&address)
    }

    /// Whether the code at this address is that of several functions.
    pub fn has_twins(&self, (image, address): (&ImageRecord, u64)) -> bool {
        let surroundings = self.place(image, address).and_then(|own| own.surroundings.as_ref());
        surroundings.is_some_and(|own| !own.twins.is_empty())
    }

    pub fn origin(&self, image: &ImageRecord) -> Origin {
        let names = image.content.as_ref().and_then(|content| self.images.get(content));
        origin_of(image, names.and_then(|names| names.named.runtime))
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.images.values().filter_map(|image| image.problem.clone())
    }

    /// A collector saves an image that others cannot reach just after it has first used it.
    pub fn have_improved(&self, directory: &Directory) -> bool {
        let mut awaited = self.images.iter().filter(|(_, image)| image.may_turn_up);
        awaited.any(|(content, _)| directory.saved_image(content).exists())
    }
}

impl ImageNames {
    fn open(content: &Content, records: &[&ImageRecord], search: &Search) -> Self {
        let (path, saved) = (records[0].path(), search.directory.saved_image(content));
        let was_saved = saved.exists();
        let file_name = path.file_name().unwrap_or_default();
        let mut places = (records.iter().map(|record| record.path().to_owned()))
            .chain([saved])
            .chain(search.settings.debug_dirs.iter().map(|directory| directory.join(file_name)));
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
        let is_gone = elf.is_none();
        let earlier = search.earlier(content);
        let (runtime, links) = match &elf {
            Some(elf) => {
                (classify::runtime_exporting(&elf.exported_functions()), Some(Links::default()))
            }
            None => {
                (earlier.and_then(|own| own.runtime), earlier.and_then(|own| own.links.clone()))
            }
        };
        let source = ElfSymbols::new(path, build_id, elf, &debug_search(search.settings));
        Self {
            named: NamedImage { content: content.clone(), runtime, places: BTreeMap::new(), links },
            listings: BTreeMap::new(),
            problem: None,
            readers: Readers::Nobody,
            source: Some(Box::new(source)),
            is_gone,
            may_turn_up: is_gone && !was_saved,
            is_users: origin_of(records[0], runtime).is_users(),
            new_imports: Vec::new(),
            imports_tried: 0,
            followed: FxHashMap::default(),
        }
    }

    /// Names one address. Returns whether the earlier merge knew better.
    fn name(&mut self, address: u64, search: &Search) -> bool {
        let Self { named, source: Some(source), is_gone, is_users, .. } = self else {
            return false;
        };
        let found = NamedPlace {
            place: source.place(ImageAddress(address)),
            surroundings: is_users.then(|| source.surroundings(ImageAddress(address))).flatten(),
        };
        let kept = search.earlier(&named.content).and_then(|earlier| earlier.places.get(&address));
        let kept = kept.filter(|kept| {
            quality(kept) > quality(&found) || *is_gone && quality(kept) == quality(&found)
        });
        named.places.insert(address, kept.cloned().unwrap_or(found));
        kept.is_some()
    }

    /// Notes where a call can lead, and names the jumps on the way.
    fn follow(&mut self, callee: Callee, jumps_left: usize, search: &Search) {
        self.new_imports.extend(callee.import.map(|import| import.0));
        let (Some(source), Some(links)) = (&self.source, &mut self.named.links) else { return };
        let Some(start) = callee.address.filter(|_| self.is_users) else { return };
        let most_left = self.followed.entry(start).or_default();
        if std::mem::replace(most_left, jumps_left.max(*most_left)) >= jumps_left {
            return;
        }
        let calls = links.tail_calls.entry(start).or_insert_with(|| source.tail_calls(start));
        for call in calls.clone() {
            if !self.named.places.contains_key(&call.address) {
                self.name(call.address, search);
            }
            call.callee.into_iter().for_each(|callee| self.follow(callee, jumps_left - 1, search));
        }
    }

    fn export(&mut self, imports: &[String], search: &Search) {
        let new = &imports[std::mem::replace(&mut self.imports_tried, imports.len())..];
        let (Some(source), Some(links)) = (&self.source, &mut self.named.links) else { return };
        links.exports.extend(source.exports_among(new));
        let starts: Vec<_> =
            new.iter().filter_map(|symbol| links.exports.get(symbol).copied()).collect();
        for start in starts {
            self.follow(Callee { address: Some(start), import: None }, LONGEST_CHAIN, search);
        }
    }

    fn add(&mut self, wanted: &Wanted, search: &Search) {
        let mut addresses: Vec<_> = wanted.addresses.keys().copied().collect();
        addresses.retain(|address| !self.named.places.contains_key(address));
        addresses.sort_unstable();
        let (mut is_nameless, mut is_all_kept, mut callees) = (false, true, Vec::new());
        for address in addresses {
            let is_kept = self.name(address, search);
            let Some(NamedPlace { place, .. }) = self.named.places.get(&address) else { continue };
            is_all_kept &= is_kept;
            is_nameless |= self.is_gone && !is_kept && !place.is_named();
            callees.extend(place.callee.clone());
        }
        callees.into_iter().for_each(|callee| self.follow(callee, LONGEST_CHAIN, search));
        let Some(source) = &self.source else { return };
        let path = wanted.records[0].path().display();
        let gone = is_nameless.then(|| match search.is_final {
            true => format!(
                "{path} was deleted or rebuilt after it ran, so it has no names. If you have that \
                 build, give its directory to `hpcrun-rs merge --debug-dir`."
            ),
            // The binary of a running job can be on its compute nodes alone.
            false => format!("{path} has no names, since that build is not here"),
        });
        let damage = source.problem().filter(|_| !is_all_kept).map(Into::into);
        self.problem = gone.or(self.problem.take()).or(damage);
    }

    /// Lists the functions that have lines, or more than `least_listed` nanoseconds of their own.
    fn close(&mut self, wanted: &Wanted, least_listed: u64) {
        let Some(source) = self.source.take() else { return };
        let mut routines = BTreeMap::<u64, u64>::new();
        for (address, named) in &self.named.places {
            let Some(surroundings) = &named.surroundings else { continue };
            let Some(&nanos) = wanted.addresses.get(address) else { continue };
            let worth = if has_lines(named) { u64::MAX } else { nanos };
            let sum = routines.entry(surroundings.routine).or_default();
            *sum = sum.saturating_add(worth);
        }
        let listed = routines.into_iter().filter(|&(_, worth)| worth > least_listed);
        self.listings =
            listed.filter_map(|(start, _)| Some((start, source.listing(start)?))).collect();
        let files = source.files().into_iter().filter(|_| wanted.records[0].embedded.is_none());
        self.readers = Readers::of_all(
            files.map(|elf| elf.file().map(|file| readers_of_open(&file)).unwrap_or_default()),
        );
    }
}

fn debug_search(settings: &NameSettings) -> DebugSearch {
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

fn has_lines(named: &NamedPlace) -> bool {
    named.place.frames.iter().any(|frame| frame.line.is_some())
}

/// Orders what is known of an address: a name counts most, then lines, then inlined frames.
fn quality(named: &NamedPlace) -> (bool, bool, usize) {
    (named.place.is_named(), has_lines(named), named.place.frames.len())
}

/// A library whose name says nothing can be the `runtime` that its exports suggest.
fn origin_of(image: &ImageRecord, runtime: Option<Origin>) -> Origin {
    let name = image.path().file_name().unwrap_or_default().to_string_lossy();
    match classify::library_origin(&name) {
        Origin::Interpreter => Origin::Interpreter,
        _ if image.is_program => Origin::Program,
        _ if classify::script_origin(&image.path().to_string_lossy()) == Origin::Interpreter => {
            Origin::Interpreter
        }
        Origin::Library => runtime.unwrap_or(Origin::Library),
        origin => origin,
    }
}
