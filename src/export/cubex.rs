//! Cube's archive: `anchor.xml` with the metric, call and system trees, and each metric's values.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::Write;

use anyhow::ensure;

use super::MESSAGE_METRICS;
use super::numbering::Numbering;
use crate::analysis::{Category, Metric, Selected, inclusive, preorder};
use crate::model::{CallTree, FunctionId, Id, NodeId, Origin, SourceLine, Thread, inert};
use crate::store::shell_words;

/// The format has a value for every thread on each call path that any thread has.
const MOST_VALUES: usize = 1 << 28;
const SPARSE_INDEX: u8 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Region {
    /// Cube's tools want one root.
    Job,
    Function(FunctionId),
    /// A child of a function, which holds the own cost of one of its lines.
    Line(SourceLine),
}

/// A region, and the line that it is called from.
type Call = (Region, Option<SourceLine>);

/// One of Cube's metrics.
#[derive(Clone, Copy, PartialEq)]
enum Column {
    /// With a category, it is a child of wall time in the metric tree.
    Cost(Metric, Option<Category>),
    /// An index into [`MESSAGE_METRICS`].
    Messages(usize),
}

impl Column {
    /// A thread's amounts by shown node.
    fn amounts<'a>(self, selected: &Selected<'a>, thread: &'a Thread) -> Vec<(NodeId, u64)> {
        match self {
            Self::Cost(metric, part) => {
                let costs = selected.costs_by_category(metric, thread).into_iter();
                let costs = costs.filter(|own| part.is_none_or(|part| part == own.0.1));
                costs.map(|((node, _), cost)| (node, cost)).collect()
            }
            Self::Messages(at) => {
                selected.calls_by_node(thread).into_iter().map(|own| (own.0, own.1[at])).collect()
            }
        }
    }

    fn is_time(self) -> bool {
        matches!(self, Self::Cost(metric, _) if metric.is_time())
    }
}

fn xml(text: &str) -> String {
    quick_xml::escape::escape(inert(text)).into_owned()
}

/// Returns the tree, and where each shown node's own cost goes in it.
fn call_tree(selected: &Selected) -> (CallTree<Call>, Vec<NodeId>) {
    let (mut tree, mut frames, mut own) = (CallTree::default(), Vec::new(), Vec::new());
    let root = (tree.child(None, (Region::Job, None)), None);
    for (id, node) in (0..).map(NodeId).zip(&selected.nodes) {
        let location = selected.code.location(node.label);
        let (caller, site) = node.parent.map_or(root, |parent| frames[parent.index()]);
        let frame = tree.child(Some(caller), (Region::Function(location.function), site));
        let line = selected.shown_line(id);
        frames.push((frame, line));
        own.push(
            line.map_or(frame, |line| tree.child(Some(frame), (Region::Line(line), Some(line)))),
        );
    }
    (tree, own)
}

fn write_metrics(out: &mut String, selected: &Selected, columns: &[Column]) -> fmt::Result {
    for (id, &column) in columns.iter().enumerate() {
        // Scalasca's tools look for `time`.
        let (shown, unique) = match column {
            Column::Cost(_, Some(category)) => (category.name(), category.name().into()),
            Column::Cost(Metric::Wall, _) => ("Wall time", "time".into()),
            Column::Cost(Metric::Cpu, _) => ("CPU time", "cpu".into()),
            Column::Cost(metric, _) => {
                let name = metric.name(selected.profile);
                (name, name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
            }
            Column::Messages(at) => (["MPI calls", "MPI bytes"][at], MESSAGE_METRICS[at].into()),
        };
        let (kind, unit) = match column {
            _ if column.is_time() => ("DOUBLE", "sec"),
            Column::Cost(Metric::Memory(_), _) | Column::Messages(1) => ("UINT64", "bytes"),
            _ => ("UINT64", "occ"),
        };
        let shown = xml(shown);
        let has_children = column == Column::Cost(Metric::Wall, None);
        write!(
            out,
            r#"<metric id="{id}" type="EXCLUSIVE"><disp_name>{shown}</disp_name><uniq_name>{unique}</uniq_name>"#
        )?;
        writeln!(out, "<dtype>{kind}</dtype><uom>{unit}</uom><url></url><descr>{shown}</descr>")?;
        // The last category also closes wall time.
        let ends = usize::from(!has_children)
            + usize::from(column == Column::Cost(Metric::Wall, Category::ALL.last().copied()));
        out.push_str(&"</metric>\n".repeat(ends));
    }
    Ok(())
}

fn write_program(out: &mut String, selected: &Selected, calls: &[(Call, usize)]) -> fmt::Result {
    let code = selected.code;
    let mut regions = Numbering::<Region>::default();
    let place = |line: Option<SourceLine>| {
        line.map_or((-1, String::new()), |line| {
            (i64::from(line.number), xml(&code.file(line.file).path))
        })
    };
    let mut extents = BTreeMap::<FunctionId, (SourceLine, u32)>::new();
    for (function, line) in
        code.locations.iter().filter_map(|location| Some((location.function, location.line?)))
    {
        let (first, last) = extents.entry(function).or_insert((line, line.number));
        if first.file == line.file {
            (*first, *last) = (line.min(*first), line.number.max(*last));
        }
    }
    let mut nodes = String::new();
    for (id, &((region, site), depth)) in calls.iter().enumerate() {
        let (line, file) = place(site);
        let callee = regions.of(region);
        writeln!(nodes, r#"<cnode id="{id}" line="{line}" mod="{file}" calleeId="{callee}">"#)?;
        nodes.push_str(
            &"</cnode>\n"
                .repeat((depth + 1).saturating_sub(calls.get(id + 1).map_or(0, |next| next.1))),
        );
    }
    for (id, &region) in regions.values().iter().enumerate() {
        let (name, extent, origin, role) = match region {
            Region::Job => (shell_words(&selected.profile.run.command), None, None, "artificial"),
            Region::Line(line) => (code.line_name(line), Some((line, line.number)), None, "code"),
            Region::Function(id) => (
                code.label(id).to_owned(),
                extents.get(&id).copied(),
                Some(code.function(id).origin),
                "function",
            ),
        };
        let paradigm = match origin {
            Some(Origin::Mpi) => "mpi",
            Some(Origin::OpenMp) => "openmp",
            _ => "sampling",
        };
        let name = xml(&name);
        let (begin, file) = place(extent.map(|(first, _)| first));
        let end = extent.map_or(-1, |(_, last)| i64::from(last));
        write!(
            out,
            r#"<region id="{id}" mod="{file}" begin="{begin}" end="{end}"><name>{name}</name>"#
        )?;
        writeln!(
            out,
            "<mangled_name>{name}</mangled_name><paradigm>{paradigm}</paradigm><role>{role}</role><url></url><descr></descr></region>"
        )?;
    }
    out.write_str(&nodes)
}

/// `threads` must be ordered by host, then by rank.
fn write_system(out: &mut String, selected: &Selected, threads: &[&Thread]) -> fmt::Result {
    writeln!(out, r#"<systemtreenode Id="0"><name>job</name><class>machine</class>"#)?;
    let (mut groups, mut locations) = (0.., 0..);
    for (id, of_host) in (1..).zip(threads.chunk_by(|a, b| a.host == b.host)) {
        let name = xml(&selected.profile.hosts[of_host[0].host.index()].name);
        writeln!(out, r#"<systemtreenode Id="{id}"><name>{name}</name><class>node</class>"#)?;
        for (of_rank, id) in of_host.chunk_by(|a, b| a.rank == b.rank).zip(&mut groups) {
            let rank = of_rank[0].rank;
            writeln!(
                out,
                r#"<locationgroup Id="{id}"><name>rank {rank}</name><rank>{rank}</rank><type>process</type>"#
            )?;
            for (thread, id) in of_rank.iter().zip(&mut locations) {
                let name = xml(&format!("{} {}", thread.label(), thread.name));
                let number = thread.number;
                writeln!(
                    out,
                    r#"<location Id="{id}"><name>{name}</name><rank>{number}</rank><type>thread</type></location>"#
                )?;
            }
            writeln!(out, "</locationgroup>")?;
        }
        writeln!(out, "</systemtreenode>")?;
    }
    writeln!(out, "</systemtreenode>")
}

pub fn cubex(out: &mut dyn Write, selected: &Selected) -> anyhow::Result<()> {
    let (tree, own) = call_tree(selected);
    let mut threads = selected.threads.clone();
    threads.sort_by_key(|thread| thread.host);
    let mut is_used = vec![0; tree.values().len()];
    for series in &selected.series {
        own.iter()
            .zip(&series.own)
            .for_each(|(node, &cost)| is_used[node.index()] |= u64::from(cost > 0));
    }
    let callers = threads.iter().flat_map(|thread| selected.calls_by_node(thread).into_keys());
    let has_calls = callers.inspect(|node| is_used[own[node.index()].index()] = 1).count() > 0;
    let count = is_used.iter().sum::<u64>() as usize * threads.len();
    ensure!(
        count <= MOST_VALUES,
        "Cube would need {count} values for each metric, and the limit is {MOST_VALUES}. Select fewer with --rank."
    );
    is_used[0] = 1;
    let order = preorder(tree.values(), &inclusive(tree.values(), &is_used), |_| {});
    let mut ids = vec![0; is_used.len()];
    (0u32..).zip(&order).for_each(|(id, &(index, _))| ids[index] = id);
    let calls: Vec<_> =
        order.iter().map(|&(index, depth)| (tree.values()[index].label, depth)).collect();
    let columns = selected.measured().flat_map(|series| {
        let parts = Category::ALL.into_iter().filter(|_| series.metric == Metric::Wall).map(Some);
        [None].into_iter().chain(parts).map(|category| Column::Cost(series.metric, category))
    });
    let columns: Vec<_> =
        columns.chain((0..2).map(Column::Messages).filter(|_| has_calls)).collect();

    let mut anchor =
        String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<cube version=\"4.4\">\n");
    anchor +=
        "<attr key=\"Creator\" value=\"hpcrun-rs\"/>\n<doc><mirrors></mirrors></doc>\n<metrics>\n";
    write_metrics(&mut anchor, selected, &columns)?;
    anchor += "</metrics>\n<program>\n";
    write_program(&mut anchor, selected, &calls)?;
    anchor += "</program>\n<system>\n";
    write_system(&mut anchor, selected, &threads)?;
    anchor += "<topologies></topologies>\n</system>\n</cube>\n";
    let mut archive = tar::Builder::new(out);
    let mut add = |name: &str, bytes: &[u8]| {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(selected.profile.run.started_unix_nanos / 1_000_000_000);
        archive.append_data(&mut header, name, bytes)
    };
    for (id, column) in columns.iter().enumerate() {
        let mut rows = BTreeMap::<u32, Vec<u64>>::new();
        for (location, thread) in threads.iter().enumerate() {
            for (node, cost) in column.amounts(selected, thread) {
                if cost > 0 {
                    rows.entry(ids[own[node.index()].index()])
                        .or_insert_with(|| vec![0; threads.len()])[location] += cost;
                }
            }
        }
        rows.entry(0).or_insert_with(|| vec![0; threads.len()]);
        // The 1 tells the byte order, and the 0 is a version.
        let mut index =
            [&b"CUBEX.INDEX"[..], &1u32.to_le_bytes(), &0u16.to_le_bytes(), &[SPARSE_INDEX]]
                .concat();
        index.extend(
            [rows.len() as u32].iter().chain(rows.keys()).flat_map(|number| number.to_le_bytes()),
        );
        let bytes = |cost: u64| {
            if column.is_time() { (cost as f64 / 1e9).to_le_bytes() } else { cost.to_le_bytes() }
        };
        let data: Vec<_> = b"CUBEX.DATA"
            .iter()
            .copied()
            .chain(rows.into_values().flatten().flat_map(bytes))
            .collect();
        add(&format!("{id}.data"), &data)?;
        add(&format!("{id}.index"), &index)?;
    }
    add("anchor.xml", anchor.as_bytes())?;
    Ok(archive.finish()?)
}
