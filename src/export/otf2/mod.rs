//! An OTF2 trace: each thread's call path at each tick of wall time, and its counters.

mod library;

use std::path::Path;

use library::{Archive, Event, UNDEFINED};

use super::Numbered;
use crate::analysis::{Metric, Selected};
use crate::model::{FunctionId, Id, NodeId, Origin, SourceLine, Thread};

/// These are values of OTF2's enumerations.
const FUNCTION_ROLE: u8 = 1;
const PROCESS: u8 = 1;
const CPU_THREAD: u8 = 1;
const BY_TIME: u8 = 0;
const DECIMAL: u8 = 1;

fn paradigm(origin: Origin) -> u8 {
    match origin {
        Origin::OpenMp => 3,
        Origin::Mpi => 4,
        _ => 21,
    }
}

/// 1 more than the frames that `now` has entered since `before`. A new line is no new frame.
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
    let (nanos, mut before) =
        (|tick: u32| u64::from(tick) * selected.profile.grid.tick_nanos, None);
    let samples = selected.moments(Metric::Wall, thread, 1).into_iter().map(|moment| {
        let unwind_distance = unwind_distance(selected, before.replace(moment.node), moment.node);
        (nanos(moment.tick), Event::Sample { context: moment.node.0, unwind_distance })
    });
    let mut events: Vec<_> = samples.collect();
    let (first, last) = (thread.timeline.first(), thread.timeline.last());
    let life = [first.map(|span| span.start), last.map(|span| span.ticks().end)]
        .map(|tick| nanos(tick.unwrap_or(0)));
    for (metric, &counter) in (0..).zip(counters).filter(|(_, counter)| counter.is_counted(thread))
    {
        let mut so_far = 0;
        events.push((life[0], Event::Count { metric, so_far }));
        for moments in selected.moments(counter, thread, 1).chunk_by(|a, b| a.tick == b.tick) {
            so_far += moments.iter().map(|moment| moment.amount as u64).sum::<u64>();
            events.push((
                nanos(moments[0].tick).clamp(life[0], life[1]),
                Event::Count { metric, so_far },
            ));
        }
        let total = selected.costs(counter, thread).map(|cost| cost.1).sum();
        events.push((life[1], Event::Count { metric, so_far: total }));
    }
    events.sort_by_key(|event| event.0);
    events
}

/// A string has to be defined before its first use.
struct Strings<'a>(&'a Archive, Numbered<String>);

impl Strings<'_> {
    fn of(&mut self, text: &str) -> anyhow::Result<u32> {
        let (known, id) = (self.1.values().len(), self.1.of(text));
        if id == known {
            self.0.string(id as u32, text)?;
        }
        Ok(id as u32)
    }
}

fn define_code(selected: &Selected, strings: &mut Strings) -> anyhow::Result<()> {
    let (archive, code, nothing) = (strings.0, selected.code, strings.of("")?);
    let (mut regions, mut lines) =
        (Numbered::<FunctionId>::default(), Numbered::<SourceLine>::default());
    for (id, node) in (0..).zip(&selected.nodes) {
        let (location, function) = (code.location(node.label), code.function_at(node.label));
        let file =
            location.line.map_or(Ok(nothing), |line| strings.of(&code.file(line.file).path))?;
        let (known, region) = (regions.values().len(), regions.of(location.function));
        if region == known {
            let name = strings.of(&function.name)?;
            archive.region(
                region as u32,
                name,
                name,
                nothing,
                FUNCTION_ROLE,
                paradigm(function.origin),
                0,
                file,
                0,
                0,
            )?;
        }
        let (known, line) =
            (lines.values().len(), location.line.map(|line| (lines.of(line), line.number)));
        if let Some((_, number)) = line.filter(|line| line.0 == known) {
            archive.source_line(known as u32, file, number)?;
        }
        let (line, parent) = (
            line.map_or(UNDEFINED, |line| line.0 as u32),
            node.parent.map_or(UNDEFINED, |parent| parent.0),
        );
        archive.context(id, region as u32, line, parent)?;
    }
    Ok(())
}

/// Loads the library, and returns what writes the trace into an empty directory.
pub fn otf2(selected: &Selected) -> anyhow::Result<impl FnOnce(&Path) -> anyhow::Result<()>> {
    let library = library::load()?;
    Ok(move |directory: &Path| write(Archive::create(library, directory)?, selected))
}

fn write(archive: Archive, selected: &Selected) -> anyhow::Result<()> {
    let (profile, grid, mut strings) =
        (selected.profile, selected.profile.grid, Strings(&archive, Numbered::default()));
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
        archive.counter(id, strings.of(counter.name(profile))?, strings.of("#")?)?;
    }
    archive.system_node(0, strings.of("job")?, strings.of("machine")?, UNDEFINED)?;
    for (id, host) in (1..).zip(&profile.hosts) {
        archive.system_node(id, strings.of(&host.name)?, strings.of("node")?, 0)?;
    }
    let mut locations = 0..;
    for (group, threads) in (0..).zip(selected.threads.chunk_by(|a, b| a.rank == b.rank)) {
        let (name, host) =
            (strings.of(&format!("rank {}", threads[0].rank))?, threads[0].host.index() as u32);
        archive.group(group, name, PROCESS, host + 1, UNDEFINED)?;
        for (thread, id) in threads.iter().zip(&mut locations) {
            let (events, name) = (
                events_of(selected, thread, &counters),
                strings.of(&format!("{} {}", thread.label(), thread.name))?,
            );
            archive.write_location(id, &events)?;
            archive.location(id, name, CPU_THREAD, events.len() as u64, group)?;
        }
    }
    archive.close()
}
