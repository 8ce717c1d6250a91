//! What the page gets: one JSON text, and columns of numbers. `script/load.js` has their types.

use std::cmp::Reverse;

use hpcrun_unwinder::short_name;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::columns;
use super::matrix::matrix;
use super::overview::{LineRows, overview};
use super::plots::plots;
use crate::analysis::{self, By, Category, Condensed, Lane, Limits, Metric, Selected, Subject};
use crate::model::{Extent, FunctionId, Id, LoopId, NodeId, Thread, inert};
use crate::view::palette;
use crate::view::text::loops;
use crate::view::units::Unit;

/// With these limits, a page stays under 20 MB. `docs/export.md` states them.
const LIMITS: Limits = Limits { lanes: 4096, costs: 1_000_000, cells: 4_000_000, bursts: 500_000 };
const SOURCE_BYTES: usize = 8 << 20;
const NONE: u32 = u32::MAX;

type Parts = Vec<(&'static str, Vec<u8>)>;

fn whole_numbers(numbers: impl Iterator<Item = u32>) -> Vec<u8> {
    numbers.flat_map(u32::to_le_bytes).collect()
}

fn amounts(numbers: impl Iterator<Item = u64>) -> Vec<u8> {
    numbers.flat_map(|number| (number as f64).to_le_bytes()).collect()
}

/// Adds the nodes that have any cost to `parts`, each before its children. Returns the rows of the
/// table of lines.
fn tree(selected: &Selected, condensed: &Condensed, parts: &mut Parts) -> (Vec<Value>, LineRows) {
    let code = selected.code;
    let mut is_used = vec![0; selected.nodes.len()];
    for lane in &condensed.lanes {
        let costs = lane
            .costs
            .iter()
            .flatten()
            .map(|cost| cost.0)
            .chain(lane.cells.iter().flatten().copied());
        let leaves = costs.chain(lane.bursts.iter().flatten().map(|burst| burst.1));
        leaves.for_each(|leaf| is_used[condensed.leaves[leaf as usize].node.index()] = 1);
    }
    let order = analysis::preorder(
        &selected.nodes,
        &analysis::inclusive(&selected.nodes, &is_used),
        |_| {},
    );
    let mut ids = vec![NONE; selected.nodes.len()];
    (0..).zip(&order).for_each(|(id, &(index, _))| ids[index] = id);
    let nodes = || order.iter().map(|&(index, _)| selected.nodes[index]);
    parts.push((
        "parent",
        whole_numbers(nodes().map(|node| node.parent.map_or(NONE, |parent| ids[parent.index()]))),
    ));
    parts.push(("frame", whole_numbers(nodes().map(|node| code.location(node.label).function.0))));
    let leaves = || condensed.leaves.iter();
    parts.push(("leafNode", whole_numbers(leaves().map(|leaf| ids[leaf.node.index()]))));
    parts.push(("leafParent", whole_numbers(leaves().map(|leaf| leaf.parent.unwrap_or(NONE)))));
    parts.push(("leafCategory", whole_numbers(leaves().map(|leaf| leaf.category as u32))));
    parts.push(("leafOnCpu", whole_numbers(leaves().map(|leaf| leaf.is_on_cpu.into()))));

    let [functions, lines] =
        [By::Function, By::Line].map(|by| analysis::shown_subjects(selected, by));
    let function_row = |index: usize| match functions[index] {
        Some((Subject::Function(function), _)) => function.0,
        _ => NONE,
    };
    parts.push(("functionRow", whole_numbers(order.iter().map(|&(index, _)| function_row(index)))));
    let (mut subjects, mut rows) = (LineRows::default(), Vec::new());
    let mut heaviest_first: Vec<_> = order.iter().map(|&(index, _)| index).collect();
    heaviest_first.sort_by_key(|&index| Reverse(selected.own()[index]));
    for (subject, host) in heaviest_first.into_iter().filter_map(|index| lines[index]) {
        if subjects.id(subject).index() == rows.len() {
            let (line, callee, function) = match subject {
                Subject::Line { line, callee } => (Some(line), callee, host),
                Subject::Function(function) => (None, None, Some(function)),
                _ => (None, None, None),
            };
            let [name, short] = [str::to_owned, short_name].map(|shorten: fn(&str) -> String| {
                inert(&subject.name(selected, By::Line, shorten)).into_owned()
            });
            let (file, line) = line.map(|line| (line.file.0, line.number)).unzip();
            let [callee, function] = [callee, function].map(|id| id.map(Id::index));
            rows.push(json!({"name": name, "short": short, "file": file, "line": line, "callee": callee, "function": function}));
        }
    }
    let line_row = |index: usize| lines[index].map_or(NONE, |(subject, _)| subjects.id(subject).0);
    parts.push(("lineRow", whole_numbers(order.iter().map(|&(index, _)| index).map(line_row))));
    (rows, subjects)
}

/// Adds the loop nests to `parts`, each before those inside it. Returns the rows of their table.
fn loops(selected: &Selected, condensed: &Condensed, parts: &mut Parts) -> Vec<Value> {
    let nests = &condensed.nests;
    let order = analysis::preorder(nests, &vec![1; nests.len()], |_| {});
    let mut ids = vec![NONE; nests.len()];
    (0..).zip(&order).for_each(|(id, &(index, _))| ids[index] = id);
    let id = |nest: Option<NodeId>| nest.map_or(NONE, |nest| ids[nest.index()]);
    let nests = || order.iter().map(|&(index, _)| nests[index]);
    let leaves = || condensed.leaves.iter().map(|leaf| leaf.nest.unzip());
    parts.push(("nestParent", whole_numbers(nests().map(|nest| id(nest.parent)))));
    parts.push(("loopRow", whole_numbers(nests().map(|nest| nest.label.of.0))));
    parts.push(("leafNest", whole_numbers(leaves().map(|leaf| id(leaf.0)))));
    parts.push(("leafIsLoops", whole_numbers(leaves().map(|leaf| (leaf.1 == Some(true)).into()))));
    let all = (0..).map(LoopId).zip(selected.loops());
    let rows = all.zip(analysis::loop_facts(selected, 0)).map(|((id, one), facts)| {
        let [name, short] = [str::to_owned, short_name].map(|shorten: fn(&str) -> String| {
            inert(&Subject::Loop(id).name(selected, By::Loop, shorten)).into_owned()
        });
        let (vector, is_decoded) = (loops::vector_cell(&facts), one.extent != Extent::NotDecoded);
        let lines = if let Extent::Lines(first, last) = one.extent { Some((first, last)) } else { None };
        let (file, line, last) = (lines.map(|own| own.0.file.0), lines.map(|own| own.0.number), lines.map(|own| own.1));
        json!({"name": name, "short": short, "function": one.function.0, "file": file, "line": line, "last": last, "vector": vector, "isDecoded": is_decoded})
    });
    rows.collect()
}

/// Adds the costs and timelines of all lanes to `parts`. A lane is one thread, or in a large job
/// a group of threads.
fn lanes(selected: &Selected, condensed: &Condensed, parts: &mut Parts) -> Vec<Value> {
    let Condensed { lanes, grouping: [ranks, numbers], .. } = condensed;
    // A lane is named after its whole group, though some of those ranks may lack its threads.
    let groups = selected.threads.chunk_by(|a, b| a.rank.0 / ranks == b.rank.0 / ranks);
    let groups: FxHashMap<_, _> = groups
        .map(|all| {
            let count = all.chunk_by(|a, b| a.rank == b.rank).count();
            let highest = all.iter().map(|thread| thread.number).max().unwrap_or(0);
            (all[0].rank.0 / ranks, ([all[0].rank, all[all.len() - 1].rank], count, highest))
        })
        .collect();
    let costs = || lanes.iter().flat_map(|lane| lane.costs.iter().flatten());
    let bursts = || lanes.iter().flat_map(|lane| lane.bursts.iter().flatten());
    parts.push(("costLeaf", whole_numbers(costs().map(|cost| cost.0))));
    parts.push(("costAmount", amounts(costs().map(|cost| cost.1))));
    parts.push((
        "cells",
        whole_numbers(lanes.iter().flat_map(|lane| &lane.cells).map(|cell| cell.unwrap_or(NONE))),
    ));
    parts.push(("burstTick", whole_numbers(bursts().map(|burst| burst.0))));
    parts.push(("burstLeaf", whole_numbers(bursts().map(|burst| burst.1))));
    parts.push(("burstAmount", amounts(bursts().map(|burst| burst.2))));
    let mut ends = [0; 3];
    let mut extent = |column: usize, length: usize| {
        ends[column] += length;
        [ends[column] - length, ends[column]]
    };
    let describe = |lane: &Lane| {
        let (first, last) = (lane.threads[0], lane.threads[lane.threads.len() - 1]);
        let (ranks, count, highest) = groups[&(first.rank.0 / ranks)];
        let number = first.number / numbers * numbers;
        let host = |thread: &Thread| inert(&selected.profile.hosts[thread.host.index()].name);
        json!({
            "ranks": ranks.map(|rank| rank.0),
            "numbers": [number, highest.min(number + (numbers - 1))],
            "rankCount": count,
            "threadCount": lane.threads.len(),
            "host": if first.host == last.host { host(first) } else { format!("{} to {}", host(first), host(last)).into() },
            "isHelper": first.is_helper,
            "costs": lane.costs.iter().map(|costs| extent(0, costs.len())).collect::<Vec<_>>(),
            "firstTick": lane.first_tick,
            "cells": extent(1, lane.cells.len()),
            "bursts": lane.bursts.iter().map(|bursts| extent(2, bursts.len())).collect::<Vec<_>>(),
        })
    };
    lanes.iter().map(describe).collect()
}

/// The hottest files get their text first. Also returns the names of those left without it.
fn files(selected: &Selected) -> (Vec<Value>, Vec<String>) {
    let code = selected.code;
    let mut room = SOURCE_BYTES;
    let mut left_out = Vec::new();
    let mut files: Vec<_> =
        code.files.iter().map(|file| json!({"path": inert(&file.path), "lines": null})).collect();
    let ranked =
        analysis::rank_by(selected, By::File).into_iter().filter_map(|row| match row.subject {
            Subject::File(file) => Some(file.index()),
            _ => None,
        });
    let charged =
        analysis::shown_subjects(selected, By::File).into_iter().filter_map(
            |subject| match subject? {
                (Subject::File(file), _) => Some(file.index()),
                _ => None,
            },
        );
    let mut is_done = vec![false; files.len()];
    for index in
        ranked.chain(charged).filter(|&index| !std::mem::replace(&mut is_done[index], true))
    {
        let Some(text) = &code.files[index].text else { continue };
        match room.checked_sub(text.len()) {
            Some(left) => {
                room = left;
                files[index]["lines"] = text
                    .lines()
                    .map(|line| inert(&line.replace('\t', "    ")).into_owned())
                    .collect();
            }
            None => left_out.push(code.files[index].name().to_owned()),
        }
    }
    (files, left_out)
}

/// Sentences on what was left out to keep the page small.
fn reductions(condensed: &Condensed, tick_seconds: f64, without_text: &[String]) -> Vec<String> {
    let &Condensed { grouping: [ranks, threads], stride, burst_ticks, .. } = condensed;
    let step = tick_seconds * f64::from(stride);
    let groups = [("ranks", ranks), ("threads", threads)].into_iter().filter(|group| group.1 > 1);
    let groups: Vec<_> = groups.map(|(noun, size)| format!("{noun} by {size}")).collect();
    let grouped = (!groups.is_empty()).then(|| {
        let groups = groups.join(" and ");
        format!("To stay small, this page groups {groups}. A pick takes whole groups, and the chart shows their means.")
    });
    let thinned = (stride > 1)
        .then(|| format!("To stay small, this page has one instant in every {step:.3} s."));
    let estimated = grouped.as_ref().or(thinned.as_ref()).map(|_| {
        "So figures for a time range are estimates. Those for the whole run are exact.".to_owned()
    });
    let notes = [
        [grouped, thinned, estimated].into_iter().flatten().reduce(|all, one| all + " " + &one),
        (burst_ticks > 1).then(|| {
            format!("This page has counters in steps of {:.3} s.", step * f64::from(burst_ticks))
        }),
        without_text.first().map(|first| {
            let count = without_text.len();
            format!("There was no room for the text of {count} source files, such as {first}.")
        }),
    ];
    notes.into_iter().flatten().collect()
}

pub fn parts(selected: &Selected, options: &str) -> Parts {
    let (profile, code) = (selected.profile, selected.code);
    let condensed = analysis::condense(selected, LIMITS);
    let mut parts = Parts::new();
    let times = [Metric::Cpu, Metric::Wall]
        .map(|metric| selected.series.iter().position(|series| series.metric == metric));
    let shown: Vec<_> =
        times.into_iter().flatten().chain(condensed.counters.iter().copied()).collect();
    let metrics = shown.iter().map(|&index| {
        let series = &selected.series[index];
        json!({
            "name": inert(series.metric.name(profile)),
            "title": inert(Unit::of(selected, series).title()),
            "unit": Unit::of(selected, series).word(),
            "columns": columns::figures(selected, &shown, index),
        })
    });
    let functions = code.functions.iter().enumerate().map(|(index, function)| {
        let module = code.module_of(FunctionId::from_index(index)).map_or("", |module| module.name());
        let label = code.label(FunctionId::from_index(index));
        json!({"name": inert(label), "short": inert(&short_name(label)), "module": inert(module), "origin": function.origin as u32})
    });
    let (files, without_text) = files(selected);
    let tick_seconds = profile.grid.tick_nanos as f64 / 1e9;
    let (lines, line_rows) = tree(selected, &condensed, &mut parts);
    let ticks = profile.grid.ticks.div_ceil(condensed.stride);
    let spans = || {
        condensed
            .lanes
            .iter()
            .filter(|lane| !lane.cells.is_empty())
            .map(|lane| (lane.first_tick, lane.first_tick + lane.cells.len() as u32))
    };
    let window = spans().map(|own| own.0).min().zip(spans().map(|own| own.1).max());
    let metadata = json!({
        "overview": overview(selected, &line_rows, options, reductions(&condensed, tick_seconds, &without_text)),
        "metrics": metrics.collect::<Vec<_>>(),
        "firstMetric": shown.iter().position(|&index| index == 0).unwrap_or(0),
        "nameColumns": columns::names(),
        "origins": palette::ORIGINS.map(|(_, name, colour)| json!({"name": name, "colour": colour})),
        "categories": Category::ALL.map(|category| json!({"name": category.name(), "colour": palette::of_category(category)})),
        "functions": functions.collect::<Vec<_>>(),
        "files": files,
        "lines": lines,
        "messages": matrix(selected, &line_rows),
        "window": window.filter(|_| selected.is_timed).unwrap_or((0, ticks)),
        "loops": loops(selected, &condensed, &mut parts),
        "lanes": lanes(selected, &condensed, &mut parts),
        "plots": plots(selected),
        "hasHelpers": selected.threads.iter().all(|thread| selected.shows(Metric::Wall, thread)),
        "tickNanos": profile.grid.tick_nanos.max(1) * u64::from(condensed.stride),
        "ticks": ticks,
    });
    parts.push(("metadata", metadata.to_string().into_bytes()));
    parts
}
