//! Putting back the functions that have left the stack by a tail call.
//!
//! A call says which function it asked for. If the frame below it is of another, there were jumps in
//! between. The search follows the jumps that leave each function, until it gets to that frame. If
//! several chains do, only what they have in common is shown, around a marker.

use hpcrun_unwinder::Callee;

use super::naming::{LONGEST_CHAIN, Names};
use super::tables::Tables;
use crate::classify::{self, Property};
use crate::model::{FrameKind, Function, LocationId, Marker, Naming, Origin};
use crate::store::ImageRecord;

/// The search gives up after so many jumps, and the chains then count as several.
const MOST_STEPS: usize = 500;

/// An address in an image.
pub type Address<'a> = (&'a ImageRecord, u64);

/// A function that has passed control on.
#[derive(Clone, Copy)]
enum Link<'a> {
    Jump(Address<'a>),
    /// Only the name of this import is known, and perhaps its image.
    Import(&'a str, Option<&'a ImageRecord>),
}

/// The frame that a chain has to end in.
struct Goal<'a> {
    image: &'a ImageRecord,
    start: Option<u64>,
    name: String,
    origin: Origin,
    /// The name says little: it is an address, or one of libc's variants of a routine.
    is_obscure: bool,
}

struct Search<'a> {
    names: &'a Names,
    /// The images of the process's host.
    images: &'a [&'a ImageRecord],
    goal: Goal<'a>,
    chain: Vec<Link<'a>>,
    /// The start of each function on `chain`.
    entered: Vec<Address<'a>>,
    steps: usize,
    found: Vec<(Ending, Vec<Link<'a>>)>,
}

/// Where a chain ends, the nearest to the goal first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Goal,
    /// In an import that is likely to jump on to the goal.
    Likely,
    Possible,
    /// In a jump through a pointer. It can lead anywhere, so no other chain rules it out.
    Pointer,
}

/// The frames between the call at `call` and the frame at `callee`, which has the location `found`.
/// `caller` is the innermost location of the call.
pub fn skipped_frames(
    tables: &mut Tables,
    names: &Names,
    images: &[&ImageRecord],
    (call, caller): (Address, LocationId),
    (callee, found): (Address, LocationId),
) -> Vec<LocationId> {
    let asked = names.place(call.0, call.1).and_then(|named| named.place.callee.as_ref());
    let Some((asked, goal)) = asked.zip(Goal::at(names, callee, tables.function_at(found))) else {
        return Vec::new();
    };
    let (chain, entered) = Default::default();
    let mut search = Search { names, images, goal, chain, entered, steps: 0, found: Vec::new() };
    search.follow(call.0, asked);
    let Search { found: all, steps, .. } = search;
    let best = all.iter().map(|chain| chain.0).min();
    let chains = all.iter().filter(|chain| Some(chain.0) == best || chain.0 == Ending::Pointer);
    let chains = chains.map(|chain| locate(tables, names, &chain.1, caller, found));
    let mut chains: Vec<_> = chains.collect();
    if steps > MOST_STEPS {
        chains.extend(chains.first().map(|chain| chain.iter().copied().take(1).collect()));
    }
    in_common(tables, &chains)
}

impl<'a> Goal<'a> {
    fn at(names: &'a Names, (image, address): Address<'a>, function: &Function) -> Option<Self> {
        let (named, origin) = (names.place(image, address), names.origin(image));
        // The loader runs in between when it binds a function on its first call.
        let file_name = image.path().file_name()?.to_string_lossy();
        let is_variant =
            origin == Origin::Libc && classify::function_is(function, Property::LibcVariant);
        (!classify::library_is(&file_name, Property::Loader)).then(|| Self {
            image,
            start: named.and_then(|named| Some(named.surroundings.as_ref()?.routine)),
            name: function.name.trim_end_matches("@plt").into(),
            origin,
            is_obscure: named.is_some_and(|named| !named.place.is_named()) || is_variant,
        })
    }
}

impl<'a> Search<'a> {
    /// Follows a call or a jump that is made in the image `from`.
    fn follow(&mut self, from: &'a ImageRecord, callee: &'a Callee) {
        let start = callee.address.map(|address| (from, address));
        let start = start.or_else(|| self.exporter(&callee.import.as_ref()?.0));
        let name = callee.import.as_ref().map(|import| import.1.as_str());
        let is = |a: Address, b: Address| a.0.content == b.0.content && a.1 == b.1;
        let is_goal =
            start.zip(self.goal.start).is_some_and(|(own, goal)| is(own, (self.goal.image, goal)));
        if is_goal || name == Some(&self.goal.name) {
            return self.found.push((Ending::Goal, self.chain.clone()));
        }
        if start.is_some_and(|start| self.entered.iter().any(|&own| is(own, start))) {
            return;
        }
        let known = self.found.len();
        start.inspect(|&start| self.leave(start));
        let image = start.map(|start| start.0);
        if let Some(name) = name.filter(|_| self.found.len() == known)
            && from.content != self.goal.image.content
        {
            self.end_in_import(name, image);
        }
    }

    /// Follows each jump out of the function at `start`.
    fn leave(&mut self, (image, start): Address<'a>) {
        let calls = self.names.links(image).and_then(|links| links.tail_calls.get(&start));
        self.entered.push((image, start));
        for call in calls.into_iter().flatten() {
            self.steps += 1;
            self.chain.push(Link::Jump((image, call.address)));
            match &call.callee {
                _ if self.steps > MOST_STEPS => {}
                Some(callee) if self.chain.len() < LONGEST_CHAIN => self.follow(image, callee),
                Some(_) => self.found.push((Ending::Possible, self.chain.clone())),
                None => self.found.push((Ending::Pointer, self.chain.clone())),
            }
            self.chain.pop();
        }
        self.entered.pop();
    }

    /// Decides whether an import, whose own jumps are not known, can have led to the goal. For example,
    /// `exp` jumps to a variant that has no exported name.
    fn end_in_import(&mut self, name: &'a str, exporter: Option<&'a ImageRecord>) {
        let Goal { image, origin, is_obscure, .. } = self.goal;
        let knows_exports = self.names.links(image).is_some();
        let is_beside_goal = exporter.map_or(!knows_exports, |own| own.content == image.content);
        let is_interface = classify::name_is(name, origin, Property::MpiInterface);
        let with = |image| [&self.chain[..], &[Link::Import(name, image)]].concat();
        // libc's variants of `memcpy` are those of `memmove`.
        let stem = |name: &str| name.replace("memmove", "memcpy");
        let is_its_variant = is_obscure && stem(&self.goal.name).contains(&stem(name));
        self.found.push(match exporter {
            _ if is_beside_goal && is_its_variant => (Ending::Goal, with(Some(image))),
            _ if is_beside_goal && is_obscure || is_interface => {
                (Ending::Likely, with(Some(image)))
            }
            // The goal may be the import itself, under another of its names.
            _ if is_beside_goal => (Ending::Possible, self.chain.clone()),
            Some(own) if self.names.origin(own).is_users() => return,
            _ => (Ending::Possible, with(exporter)),
        });
    }

    /// Where a symbol leads. That is in doubt if several images other than the goal's have it.
    fn exporter(&self, symbol: &str) -> Option<Address<'a>> {
        let export =
            |image: &'a ImageRecord| Some((image, *self.names.links(image)?.exports.get(symbol)?));
        export(self.goal.image).or_else(|| {
            let mut all = self.images.iter().filter_map(|&image| export(image));
            all.next().filter(|_| all.next().is_none())
        })
    }
}

fn locate(
    tables: &mut Tables,
    names: &Names,
    chain: &[Link],
    caller: LocationId,
    found: LocationId,
) -> Vec<LocationId> {
    let mut frames = Vec::<Vec<LocationId>>::new();
    for &link in chain {
        let caller = frames.last().and_then(|own| own.last()).copied().unwrap_or(caller);
        frames.push(match link {
            Link::Jump(jump) => tables.locate_code(names, jump, Some(caller)),
            Link::Import(name, image) => {
                let (kind, module) =
                    (FrameKind::Native(Naming::Symbol), image.map(|own| tables.module(own)));
                let origin = image.map_or(Origin::Library, |own| names.origin(own));
                vec![tables.without_line(Function {
                    name: name.into(),
                    variant: 0,
                    kind,
                    module,
                    origin,
                })]
            }
        });
    }
    // A jump to a function's own cold or split-off part is no call.
    let function = |frame: LocationId| tables.location(frame).function;
    let next = frames.iter().skip(1).map(|own| own[0]).chain([found]);
    let calls = frames.iter().zip(next).filter(|(own, next)| function(own[0]) != function(*next));
    calls.flat_map(|(own, _)| own).copied().collect()
}

/// The frames with which all chains start, and those with which they all end.
fn in_common(tables: &mut Tables, chains: &[Vec<LocationId>]) -> Vec<LocationId> {
    let Some(shortest) = chains.iter().map(Vec::len).min() else { return Vec::new() };
    let mut shared = |index: &dyn Fn(usize) -> usize| {
        let frames: Vec<_> = chains.iter().map(|chain| chain[index(chain.len())]).collect();
        let first = tables.location(frames[0]);
        let others = || frames.iter().map(|&frame| tables.location(frame));
        match others().all(|own| own.function == first.function) {
            true if others().all(|own| own.line == first.line) => Some(frames[0]),
            true => Some(tables.anywhere_in(frames[0])),
            false => None,
        }
    };
    let mut frames: Vec<_> = (0..shortest).map_while(|at| shared(&|_| at)).collect();
    let ends = (1..=shortest - frames.len()).map_while(|back| shared(&|length| length - back));
    let ends: Vec<_> = ends.collect();
    if chains.iter().any(|chain| chain.len() > frames.len() + ends.len()) {
        frames.push(tables.marker(Marker::TailCalls));
    }
    frames.extend(ends.into_iter().rev());
    frames
}
