//! An OTF2 trace: each thread's call path at each tick of wall time, and its counters.

mod library;

use std::path::Path;

use library::{Archive, Event, UNDEFINED};

use super::numbering::Numbering;
use crate::analysis::{Metric, Selected};
use crate::model::{FunctionId, Id, NodeId, Origin, SourceLine, Thread};

/// These are values of OTF2's enumerations.
const FUNCTION_ROLE: u8 = 1;
const PROCESS: u8 = 1;
const CPU_THREAD: u8 = 1;
const BY_TIME: u8 = 0;
const DECIMAL: u8 = 1;

/// OTF2's numbers for OpenMP, MPI and sampling.
fn paradigm(origin: Origin) -> u8 {
    match origin {
        Origin::OpenMp => 3,
        Origin::Mpi => 4,
        _ => 21,
    }
}

/// OTF2's measure of how a stack changed: 1 more than the number of frames that `now` has entered
/// since `before`. Moving to another line enters no frame.
fn unwind_distance(selected: &Selected, before: Option<NodeId>, now: NodeId) -> u32 {
    if before == Some(now) {
        return 1;
    }
    let stack = |node: Option<NodeId>| -> Vec<_> {
        let frames = node.into_iter().flat_map(|node| selected.upwards(node));
        frames
            .map(|node| selected.nodes[node.index()])
            .map(|node| (node.parent, selected.code.location(node.label).function))
            .collect()
    };
    let (before, now) = (stack(before), stack(Some(now)));
    let shared = before.iter().rev().zip(now.iter().rev()).take_while(|(one, other)| one == other);
    (now.len() - shared.count()) as u32 + 1
}

fn events_of(selected: &Selected, thread: &Thread, counters: &[Metric]) -> Vec<(u64, Event)> {
    let nanos = |tick: u32| u64::from(tick) * selected.profile.grid.tick_nanos;
    let mut before = None;
    let samples = selected.samples(Metric::Wall, thread, 1).into_iter().map(|sample| {
        let unwind_distance = unwind_distance(selected, before.replace(sample.node), sample.node);
        (nanos(sample.tick), Event::Sample { context: sample.node.0, unwind_distance })
    });
    let mut events: Vec<_> = samples.collect();
    let (first, last) = (thread.timeline.first(), thread.timeline.last());
    let life = [first.map(|span| span.start), last.map(|span| span.ticks().end)]
        .map(|tick| nanos(tick.unwrap_or(0)));
    for (metric, &counter) in (0..).zip(counters).filter(|(_, counter)| counter.is_counted(thread))
    {
        let mut so_far = 0;
        events.push((life[0], Event::Count { metric, so_far }));
        for samples in selected.samples(counter, thread, 1).chunk_by(|a, b| a.tick == b.tick) {
            so_far += samples.iter().map(|sample| sample.amount as u64).sum::<u64>();
            events.push((
                nanos(samples[0].tick).clamp(life[0], life[1]),
                Event::Count { metric, so_far },
            ));
        }
        let total = selected.costs(counter, thread).map(|cost| cost.1).sum();
        events.push((life[1], Event::Count { metric, so_far: total }));
    }
    events.sort_by_key(|event| event.0);
    events
}

/// Defines each string in the archive before its first use, as OTF2 requires.
struct Strings<'a> {
    archive: &'a Archive,
    numbering: Numbering<String>,
}

impl Strings<'_> {
    fn of(&mut self, text: &str) -> anyhow::Result<u32> {
        let (id, is_new) = self.numbering.insert(text);
        if is_new {
            self.archive.string(id, text)?;
        }
        Ok(id)
    }
}

fn define_code(selected: &Selected, strings: &mut Strings) -> anyhow::Result<()> {
    let (archive, code) = (strings.archive, selected.code);
    let empty = strings.of("")?;
    let mut regions = Numbering::<FunctionId>::default();
    let mut lines = Numbering::<SourceLine>::default();
    for (id, node) in (0..).zip(&selected.nodes) {
        let (location, function) = (code.location(node.label), code.function_at(node.label));
        let file =
            location.line.map_or(Ok(empty), |line| strings.of(&code.file(line.file).path))?;
        let (region, is_new) = regions.insert(location.function);
        if is_new {
            let (name, paradigm) =
                (strings.of(code.label(location.function))?, paradigm(function.origin));
            archive.region(region, name, name, empty, FUNCTION_ROLE, paradigm, 0, file, 0, 0)?;
        }
        let mut line_id = UNDEFINED;
        if let Some(line) = location.line {
            let is_new;
            (line_id, is_new) = lines.insert(line);
            if is_new {
                archive.source_line(line_id, file, line.number)?;
            }
        }
        archive.context(id, region, line_id, node.parent.map_or(UNDEFINED, |parent| parent.0))?;
    }
    Ok(())
}

/// Loads the library, and returns what writes the trace into an empty directory.
pub fn otf2(selected: &Selected) -> anyhow::Result<impl FnOnce(&Path) -> anyhow::Result<()>> {
    let library = library::load()?;
    Ok(move |directory: &Path| write(Archive::create(library, directory)?, selected))
}

fn write(archive: Archive, selected: &Selected) -> anyhow::Result<()> {
    let profile = selected.profile;
    let grid = profile.grid;
    let mut strings = Strings { archive: &archive, numbering: Numbering::default() };
    archive.clock(
        1_000_000_000,
        0,
        u64::from(grid.ticks) * grid.tick_nanos,
        profile.run.started_unix_nanos,
    )?;
    archive.timer(0, strings.of("wall time")?, BY_TIME, DECIMAL, -9, grid.tick_nanos)?;
    define_code(selected, &mut strings)?;
    let counters: Vec<_> = selected
        .measured()
        .map(|series| series.metric)
        .filter(|metric| !metric.is_time())
        .collect();
    for (id, counter) in (0..).zip(&counters) {
        archive.counter(
            id,
            strings.of(counter.name(profile))?,
            strings.of(if counter.is_memory() { "bytes" } else { "#" })?,
        )?;
    }
    archive.system_node(0, strings.of("job")?, strings.of("machine")?, UNDEFINED)?;
    for (id, host) in (1..).zip(&profile.hosts) {
        archive.system_node(id, strings.of(&host.name)?, strings.of("node")?, 0)?;
    }
    let mut locations = 0..;
    for (group, threads) in (0..).zip(selected.threads.chunk_by(|a, b| a.rank == b.rank)) {
        let name = strings.of(&format!("rank {}", threads[0].rank))?;
        let host = threads[0].host.index() as u32;
        archive.group(group, name, PROCESS, host + 1, UNDEFINED)?;
        for (thread, id) in threads.iter().zip(&mut locations) {
            let events = events_of(selected, thread, &counters);
            let name = strings.of(&format!("{} {}", thread.label(), thread.name))?;
            archive.write_location(id, &events)?;
            archive.location(id, name, CPU_THREAD, events.len() as u64, group)?;
        }
    }
    archive.close()
}
