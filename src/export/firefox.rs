//! The Firefox Profiler's processed format, in a version that it upgrades when it loads one.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::numbering::Numbering;
use crate::analysis::{Selected, TimedSample};
use crate::model::{
    FileId, FunctionId, Id, LocationId, ModuleId, Node, NodeId, Origin, Thread, inert,
};
use crate::store::shell_words;

const VERSION: u32 = 55;
/// About as many as a browser can load. A longer timeline is thinned, and weights keep the totals.
const MOST_SAMPLES: u64 = 2_000_000;
const VISIBLE_THREADS: usize = 32;
/// In the order of [`Origin`], with the profiler's names for colours. Grey is its default category.
const CATEGORIES: [(&str, &str); Origin::Interpreter as usize + 1] = [
    ("Program", "orange"),
    ("Libraries", "yellow"),
    ("MPI", "blue"),
    ("OpenMP runtime", "green"),
    ("libc", "brown"),
    ("Kernel", "purple"),
    ("Other", "grey"),
    ("GPU runtime", "magenta"),
    ("Interpreter", "lightblue"),
];
const LIBRARY_RESOURCE: u32 = 1;

/// The format stores a table as one list for each column.
fn table<const N: usize>(columns: [&str; N], rows: impl Iterator<Item = [Value; N]>) -> Value {
    let mut lists = columns.map(|_| Vec::new());
    rows.for_each(|row| lists.iter_mut().zip(row).for_each(|(list, cell)| list.push(cell)));
    let length = ("length".to_owned(), lists[0].len().into());
    Value::Object(
        columns.into_iter().map(String::from).zip(lists.map(Value::from)).chain([length]).collect(),
    )
}

fn track(selected: &Selected, thread: &Thread, stride: u32) -> Value {
    let (profile, code, metric) = (selected.profile, selected.code, selected.metric());
    let millis = |tick: u32| f64::from(tick) * profile.grid.tick_nanos as f64 / 1e6;
    let mut stacks = Vec::new();
    let mut frames = Numbering::<LocationId>::default();
    let mut placed = FxHashMap::<NodeId, usize>::default();
    let samples = selected.scaled_samples(metric, thread, stride).into_iter().map(
        |TimedSample { tick, node, amount }| {
            let new: Vec<_> =
                selected.upwards(node).take_while(|node| !placed.contains_key(node)).collect();
            for node in new.into_iter().rev() {
                let Node { parent, label } = selected.nodes[node.index()];
                stacks.push([json!(parent.map(|parent| placed[&parent])), json!(frames.of(label))]);
                placed.insert(node, stacks.len() - 1);
            }
            let weight = if metric.is_time() { amount / 1e6 } else { amount };
            [
                json!(placed[&node]),
                json!((millis(tick) * 1e3).round() / 1e3),
                json!((weight * 1e6).round() / 1e6),
            ]
        },
    );
    let mut samples = table(["stack", "time", "weight"], samples);
    samples["weightType"] = match metric {
        _ if metric.is_time() => "tracing-ms",
        _ if metric.is_memory() => "bytes",
        _ => "samples",
    }
    .into();

    let mut functions = Numbering::<(FunctionId, Option<FileId>)>::default();
    let mut modules = Numbering::<ModuleId>::default();
    let mut strings = Numbering::<String>::default();
    let frames = frames.values().iter().map(|&location| {
        let origin: Origin = code.function_at(location).origin;
        let location = code.location(location);
        let (file, line) = location.line.map(|line| (line.file, line.number)).unzip();
        let function = functions.of((location.function, file));
        [
            json!(-1),
            json!(0),
            json!(origin as u32),
            json!(0),
            json!(function),
            json!(null),
            json!(0),
            json!(line),
            json!(null),
        ]
    });
    let columns = [
        "address",
        "inlineDepth",
        "category",
        "subcategory",
        "func",
        "nativeSymbol",
        "innerWindowID",
        "line",
        "column",
    ];
    let frames = table(columns, frames);
    let functions = functions.values().iter().map(|&(function, file)| {
        let (label, function) = (code.label(function), code.function(function));
        let file = file.map(|file| strings.of(inert(&code.file(file).path)));
        let resource = function.module.map_or(-1, |module| modules.of(module) as i64);
        [
            json!(strings.of(inert(label))),
            json!(false),
            json!(false),
            json!(resource),
            json!(file),
            json!(null),
            json!(null),
        ]
    });
    let functions = table(
        ["name", "isJS", "relevantForJS", "resource", "fileName", "lineNumber", "columnNumber"],
        functions,
    );
    let resources = modules.values().iter().map(|module| {
        [
            json!(module.index()),
            json!(strings.of(inert(code.modules[module.index()].name()))),
            json!(null),
            json!(LIBRARY_RESOURCE),
        ]
    });
    let resources = table(["lib", "name", "host", "type"], resources);
    let start = thread.timeline.first().map(|span| span.start);
    let end = thread.timeline.last().map(|span| span.ticks().end);
    json!({
        "name": inert(&format!("{} {}", thread.label(), thread.name)),
        "isMainThread": thread.number == 0,
        "processType": "default",
        "processName": inert(&format!("rank {} on {}", thread.rank, profile.hosts[thread.host.index()].name)),
        "pid": thread.rank.to_string(),
        "tid": thread.label(),
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": millis(start.unwrap_or(0)),
        "unregisterTime": end.map(millis),
        "pausedRanges": [],
        "samples": samples,
        "markers": table(["data", "name", "startTime", "endTime", "phase", "category"], std::iter::empty()),
        "stackTable": table(["prefix", "frame"], stacks.into_iter()),
        "frameTable": frames,
        "funcTable": functions,
        "resourceTable": resources,
        "nativeSymbols": table(["libIndex", "address", "name", "functionSize"], std::iter::empty()),
        "stringArray": strings.values(),
    })
}

pub fn firefox(out: &mut dyn Write, selected: &Selected) -> io::Result<()> {
    let (profile, metric) = (selected.profile, selected.metric());
    let threads: Vec<_> =
        selected.threads.iter().filter(|thread| selected.shows(metric, thread)).collect();
    let ticks = match metric.is_time() {
        true => selected.total() / profile.grid.tick_nanos.max(1),
        false => 0,
    };
    let stride = ticks.div_ceil(MOST_SAMPLES).max(1) as u32;
    let workers = (0..threads.len()).filter(|&index| !threads[index].is_helper);
    let workers: Vec<_> = workers.take(VISIBLE_THREADS).collect();
    let mut meta = json!({
        "version": 24,
        "preprocessedProfileVersion": VERSION,
        "product": inert(&format!("{} ({})", shell_words(&profile.run.command), metric.name(profile))),
        "startTime": profile.run.started_unix_nanos as f64 / 1e6,
        "interval": profile.grid.tick_nanos as f64 * f64::from(stride) / 1e6,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "keepProfileThreadOrder": true,
        "markerSchema": [],
        "categories": CATEGORIES.map(|(name, color)| json!({"name": name, "color": color, "subcategories": ["Other"]})),
    });
    if !workers.is_empty() {
        (meta["initialSelectedThreads"], meta["initialVisibleThreads"]) =
            (json!(workers[..1]), json!(workers));
    }
    let libs = profile.code.modules.iter().map(|module| {
        let (name, path) = (inert(module.name()), inert(&module.path));
        json!({"name": name, "path": path, "debugName": name, "debugPath": path, "breakpadId": "", "codeId": null, "arch": ""})
    });
    // The threads are written one at a time, since a `Value` takes many times the room of its text.
    write!(
        out,
        r#"{{"meta":{meta},"libs":{},"pages":[],"counters":[],"threads":["#,
        Value::from_iter(libs)
    )?;
    for (index, thread) in threads.iter().enumerate() {
        write!(out, "{}{}", if index > 0 { "," } else { "" }, track(selected, thread, stride))?;
    }
    writeln!(out, "]}}")
}
