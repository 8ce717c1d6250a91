//! Small profiles for tests, from stacks written as text.

use super::{Order, Selected, Shape, calls};
use crate::model::*;

/// A frame is `[origin/]function[:line]`, or `?` for the uncertain caller.
pub fn profile(stacks: &[(&str, u64)]) -> Profile {
    let (mut functions, mut locations) = (Interner::default(), Interner::default());
    let mut locate = |frame: &str| {
        let (kind, rest) = frame.split_once('/').unwrap_or(("", frame));
        let (name, line) =
            rest.split_once(':').map_or((rest, None), |(name, line)| (name, line.parse().ok()));
        let (name, origin) = match kind {
            _ if frame == "?" => (Marker::UncertainCaller.name(), Origin::Marker),
            _ if frame == Marker::Hidden.name() => (frame, Origin::Marker),
            "mpi" => (name, Origin::Mpi),
            "omp" => (name, Origin::OpenMp),
            "c" => (name, Origin::Libc),
            "lib" => (name, Origin::Library),
            "kernel" => (name, Origin::Kernel),
            _ => (name, Origin::Program),
        };
        let module = (origin != Origin::Marker).then_some(ModuleId(origin as u32));
        let function = functions.id(Function { name: name.into(), variant: 0, module, origin });
        let line = line.map(|number| SourceLine { file: FileId(0), number });
        locations.id(Location { function, line, is_inlined: false })
    };
    locate(Marker::Hidden.name());
    let mut tree = CallTree::default();
    let mut cost = |&(stack, nanos): &(&str, u64)| {
        (tree.path(None, stack.split(' ').map(&mut locate)).unwrap(), nanos)
    };
    let costs = stacks.iter().map(&mut cost).collect();

    Profile {
        hosts: vec![Host::default()],
        threads: vec![Thread { costs, ..Thread::default() }],
        code: Code {
            modules: (0..6).map(|number| Module { path: format!("m{number}") }).collect(),
            functions: functions.into_values(),
            files: vec![SourceFile { path: "a.c".into(), text: None }],
            locations: locations.into_values(),
        },
        nodes: tree.into_values(),
        ..Profile::default()
    }
}

/// `costs` follow the profile's stacks.
pub fn add_counter(profile: &mut Profile, name: &str, costs: &[u64], samples: u64) {
    let (name, canonical) = (name.into(), name.into());
    profile.counters.push(Counter { name, canonical, is_sampled: true, ..Counter::default() });
    let thread = &mut profile.threads[0];
    let costs = thread.costs.iter().zip(costs).map(|(cost, &count)| (cost.0, count)).collect();
    thread.counts.push(Some(Count { enabled: 1, running: 1, samples, costs, ..Count::default() }));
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
