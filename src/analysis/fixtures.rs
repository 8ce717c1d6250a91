//! Builds small profiles for tests from stacks that are written as text, such as `"main:2
//! mpi/MPI_Wait [blocked]"`.

use super::{Order, Selected, Shape, calls};
use crate::model::*;

const TICK: u64 = 2_000_000;
const MARKERS: [Marker; 7] = [
    Marker::Kernel,
    Marker::Hidden,
    Marker::UncertainCaller,
    Marker::Blocked,
    Marker::Runnable,
    Marker::Unsampled,
    Marker::OpenMpIdle,
];

/// Stacks, each with a cost.
pub type Script<'a> = &'a [(&'a str, u64)];

#[derive(Default)]
pub struct Builder {
    modules: Interner<Module, ModuleId>,
    functions: Interner<Function, FunctionId>,
    locations: Interner<Location, LocationId>,
    tree: CallTree<LocationId>,
}

impl Builder {
    /// A frame is `[origin/]function[:line]`, a marker with `_` for a space, or `?` for `[uncertain
    /// caller]`. A library's name, such as `libtbb`, can stand for the origin.
    fn locate(&mut self, frame: &str) -> LocationId {
        let (kind, rest) = frame.split_once('/').unwrap_or(("", frame));
        let (name, line) = rest
            .rsplit_once(':')
            .and_then(|(name, line)| Some((name, Some(line.parse().ok()?))))
            .unwrap_or((rest, None));
        let spelt = frame.replace('_', " ").replace('?', Marker::UncertainCaller.name());
        let marker = MARKERS.into_iter().find(|marker| marker.name() == spelt);
        let origin = match kind {
            "mpi" => Origin::Mpi,
            "omp" => Origin::OpenMp,
            "gpu" => Origin::Gpu,
            "python" => Origin::Interpreter,
            "c" => Origin::Libc,
            _ if kind.starts_with("lib") => Origin::Library,
            "kernel" => Origin::Kernel,
            _ => marker.map_or(Origin::Program, Marker::origin),
        };
        let path = if kind.len() > 3 && origin == Origin::Library {
            kind.into()
        } else {
            format!("m{}", origin as u32)
        };
        let module = self.modules.id(Module { path });
        let (kind, module) = (FrameKind::Native(Naming::Symbol), Some(module));
        let code = Function { name: name.into(), variant: 0, kind, module, origin };
        let function = self.functions.id(marker.map_or(code, Function::of_marker));
        let line = line.map(|number| SourceLine { file: FileId(0), number });
        self.locations.id(Location { function, line, is_inlined: false, instruction: None })
    }

    pub fn node(&mut self, stack: &str) -> NodeId {
        let labels: Vec<_> = stack.split(' ').map(|frame| self.locate(frame)).collect();
        self.tree.path(None, labels).unwrap()
    }

    pub fn finish(mut self, threads: Vec<Thread>) -> Profile {
        self.locate(Marker::Hidden.name());
        let ends = threads.iter().map(|thread| thread.timeline.outline.end);
        Profile {
            run: Run { finished: true, frequency: (1_000_000_000 / TICK) as u32, ..Run::default() },
            hosts: vec![Host { clock_error_nanos: Some(0), ..Host::default() }],
            grid: Grid { tick_nanos: TICK, ticks: ends.max().unwrap_or(0) },
            threads,
            code: Code {
                modules: self.modules.into_values(),
                functions: self.functions.into_values(),
                files: vec![SourceFile { path: "a.c".into(), text: None, is_newer: false }],
                locations: self.locations.into_values(),
                ..Code::default()
            },
            nodes: self.tree.into_values(),
            ..Profile::default()
        }
    }
}

/// Builds a profile of one thread. The costs are in nanoseconds.
pub fn profile(stacks: Script) -> Profile {
    let mut builder = Builder::default();
    let costs = stacks.iter().map(|&(stack, nanos)| (builder.node(stack), nanos)).collect();
    builder.finish(vec![Thread { costs, ..Thread::default() }])
}

/// Builds a profile with timelines. Each rank has a script for each thread, which lists the
/// thread's stacks in order of time, with their lengths in ticks.
pub fn job(ranks: &[&[Script]]) -> Profile {
    let (mut builder, mut threads) = (Builder::default(), Vec::new());
    for (rank, scripts) in (0..).map(Rank).zip(ranks) {
        for (number, script) in (0..).zip(*scripts) {
            let (mut thread, mut start) = (Thread { rank, number, ..Thread::default() }, 0);
            let mut spans = Vec::new();
            for &(stack, ticks) in *script {
                let (node, length) = (builder.node(stack), ticks as u32);
                let is_wait = stack.ends_with("[blocked]") || stack.ends_with("[runnable]");
                if is_wait { &mut thread.waits } else { &mut thread.costs }
                    .add([(node, ticks * TICK)]);
                spans.push(Span { start, length, node, phase: 1, ..Span::default() });
                start += length;
            }
            threads.push(Thread { timeline: Timeline::new(spans), ..thread });
        }
    }
    builder.finish(threads)
}

/// Adds a gauge of the first host, or of a `rank`, that has one `level`.
pub fn add_gauge(profile: &mut Profile, measurement: Measurement, rank: Option<u32>, level: u64) {
    let id = MeasurementId(profile.measurements.len() as u32);
    profile.measurements.push(measurement);
    profile.gauges.push(Gauge {
        measurement: id,
        rank: rank.map(Rank),
        points: vec![(0, level)],
        ..Gauge::default()
    });
}

/// Lets each of these ranks send one message to another, in a job of one thread for each rank.
pub fn add_messages(profile: &mut Profile, pairs: &[(u32, u32)]) {
    add_gauge(profile, Quantity::WatchingCost.measurement(&[("mode", "all")]), None, 0);
    for &(from, to) in pairs {
        let (thread, step) =
            (&mut profile.threads[from as usize], (i64::from(to) - i64::from(from)).to_string());
        let one: Costs = thread.costs.iter().take(1).map(|(node, _)| (node, 1)).collect();
        let call = [("call", "MPI_Send"), ("pattern", "send"), ("up_to", "1")];
        for measurement in
            [Quantity::Calls.measurement(&call), Quantity::Sent.measurement(&[("step", &step)])]
        {
            let id = MeasurementId(profile.measurements.len() as u32);
            profile.measurements.push(measurement);
            thread.labelled.push(LabelledSamples {
                measurement: id,
                counts: one.clone(),
                amounts: one.clone(),
            });
        }
    }
}

/// Adds a counter to the first thread. `costs` has one count for each of that thread's stacks.
pub fn add_counter(profile: &mut Profile, name: &str, costs: &[u64], samples: u64) {
    let (name, canonical) = (name.into(), name.into());
    profile.counters.push(Counter { name, canonical, is_sampled: true, ..Counter::default() });
    let thread = &mut profile.threads[0];
    let costs = thread.costs.iter().zip(costs).map(|(cost, &count)| (cost.0, count)).collect();
    thread.counts.push(Some(Count {
        enabled: 1,
        running: 1,
        sampling: 1,
        samples,
        costs,
        ..Count::default()
    }));
}

/// The shown stacks that have time of their own.
pub fn stacks(selected: &Selected) -> Vec<String> {
    let (mut path, mut stacks) = (Vec::new(), Vec::new());
    for branch in calls(selected, Shape::default(), Order::Name) {
        path.truncate(branch.depth);
        path.push(branch.label.name(selected.code));
        stacks.extend((branch.own > 0).then(|| path.join(" ")));
    }
    stacks
}
