//! pprof's protocol buffer, before compression. The field numbers are those of its `profile.proto`.

use std::collections::BTreeMap;

use prost::Message;

use super::numbering::Numbering;
use crate::analysis::{Metric, Selected};
use crate::model::{FileId, FunctionId, Id, LocationId, ModuleId, NodeId, Origin, inert};
use crate::store::shell_words;

/// Each field is a name, a number and a type, as in the `.proto` file.
macro_rules! messages {
    ($($name:ident { $($field:ident = $tag:literal, $kind:ident $(, $label:ident)?: $type:ty;)* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        struct $name {
            $(#[prost($kind, $($label,)? tag = $tag)] $field: $type,)*
        }
    )*};
}

messages! {
    Profile {
        sample_type = "1", message, repeated: Vec<ValueType>;
        sample = "2", message, repeated: Vec<Sample>;
        mapping = "3", message, repeated: Vec<Mapping>;
        location = "4", message, repeated: Vec<Location>;
        function = "5", message, repeated: Vec<Function>;
        string_table = "6", string, repeated: Vec<String>;
        time_nanos = "9", uint64: u64;
        duration_nanos = "10", uint64: u64;
        comment = "13", uint64, repeated: Vec<u64>;
        default_sample_type = "14", uint64: u64;
    }
    ValueType { kind = "1", uint64: u64; unit = "2", uint64: u64; }
    Sample {
        location_id = "1", uint64, repeated: Vec<u64>;
        value = "2", uint64, repeated: Vec<u64>;
        label = "3", message, repeated: Vec<Label>;
    }
    Label { key = "1", uint64: u64; text = "2", uint64: u64; }
    Mapping {
        id = "1", uint64: u64;
        filename = "5", uint64: u64;
        has_functions = "7", bool: bool;
        has_filenames = "8", bool: bool;
        has_line_numbers = "9", bool: bool;
    }
    Location {
        id = "1", uint64: u64;
        mapping_id = "2", uint64: u64;
        line = "4", message, repeated: Vec<Line>;
    }
    Line { function_id = "1", uint64: u64; line = "2", uint64: u64; }
    Function { id = "1", uint64: u64; name = "2", uint64: u64; filename = "4", uint64: u64; }
}

pub fn pprof(selected: &Selected) -> Vec<u8> {
    let (profile, code) = (selected.profile, selected.code);
    let mut strings = Numbering::<String>::default();
    let mut text = |text: &str| strings.of(inert(text)) as u64;
    // The format requires string 0 to be empty.
    text("");
    let metrics: Vec<_> = selected.measured().map(|series| series.metric).collect();
    let mut locations = Numbering::<LocationId>::default();
    let mut sample = Vec::new();
    for thread in &selected.threads {
        // The labels are text, since pprof drops a numeric label that is 0.
        let host = profile.hosts[thread.host.index()].name.clone();
        let labels =
            [("rank", thread.rank.to_string()), ("thread", thread.label()), ("host", host)];
        let label = labels.map(|(key, value)| Label { key: text(key), text: text(&value) });
        let mut values = BTreeMap::<NodeId, Vec<u64>>::new();
        for (index, &metric) in metrics.iter().enumerate() {
            for (node, cost) in selected.costs(metric, thread) {
                values.entry(node).or_insert_with(|| vec![0; metrics.len()])[index] += cost;
            }
        }
        sample.extend(values.into_iter().map(|(node, value)| {
            let stack = selected
                .upwards(node)
                .map(|node| 1 + locations.of(selected.nodes[node.index()].label) as u64);
            Sample { location_id: stack.collect(), value, label: label.to_vec() }
        }));
    }
    // pprof takes the first mapping for the program.
    let mut modules = Numbering::<ModuleId>::default();
    let programs = code.functions.iter().filter(|function| function.origin == Origin::Program);
    programs
        .filter_map(|function| function.module)
        .take(1)
        .for_each(|module| _ = modules.of(module));
    let mut functions = Numbering::<(FunctionId, Option<FileId>)>::default();
    let location = (1..).zip(locations.values()).map(|(id, &location)| {
        let (function, line) = (code.location(location).function, code.location(location).line);
        let function_id = 1 + functions.of((function, line.map(|line| line.file))) as u64;
        let mapping_id =
            code.function(function).module.map_or(0, |module| 1 + modules.of(module) as u64);
        Location {
            id,
            mapping_id,
            line: vec![Line { function_id, line: line.map_or(0, |line| line.number.into()) }],
        }
    });
    let location = location.collect();
    let function = (1..).zip(functions.values()).map(|(id, &(function, file))| Function {
        id,
        name: text(code.label(function)),
        filename: text(file.map_or("", |file| &code.file(file).path)),
    });
    let function = function.collect();
    let mapping = (1..).zip(modules.values()).map(|(id, module)| Mapping {
        id,
        filename: text(&code.modules[module.index()].path),
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
    });
    let mapping = mapping.collect();
    let sample_type = metrics.iter().map(|metric| ValueType {
        kind: text(metric.name(profile)),
        unit: text(match metric {
            Metric::Cpu | Metric::Wall => "nanoseconds",
            Metric::Counter(_) => "count",
            Metric::Memory(_) => "bytes",
        }),
    });
    Profile {
        sample_type: sample_type.collect(),
        sample,
        mapping,
        location,
        function,
        time_nanos: profile.run.started_unix_nanos,
        duration_nanos: profile.run.wall_nanos,
        comment: vec![text(&shell_words(&profile.run.command))],
        default_sample_type: text(selected.metric().name(profile)),
        string_table: strings.values().to_vec(),
    }
    .encode_to_vec()
}
