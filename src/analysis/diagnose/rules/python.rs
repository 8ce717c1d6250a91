//! Findings on Python: slow imports, pickling in mpi4py, and hot code that the interpreter runs by itself.
//!
//! Builds of Python are often stripped, so these go by the order of the frames and not by their names.

use std::collections::BTreeMap;

use crate::analysis::diagnose::activity::Site;
use crate::analysis::diagnose::evidence::{Evidence, NOTABLE_SHARE, main_places};
use crate::analysis::diagnose::findings::{Caveat, Cost, Finding, Places, Problem};
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::diagnose::sums::Sums;
use crate::analysis::query::category::Category;
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::selected::Selected;
use crate::classify::{self, Property};
use crate::model::{Code, FrameKind, FunctionId, Id, LocationId, Marker, NodeId, Origin};

/// Every job imports something, so that is a finding only where it is long in itself.
const LONG_IMPORT_SECONDS: f64 = 1.0;
/// A line is pure Python if it spends this share of its time between the interpreter's calls. Loops of
/// arithmetic spend 25 to 60% there, and a line that calls `json.loads` or NumPy next to nothing.
const BYTECODE_SHARE: f64 = 0.1;
/// A function needs this share of the CPU time to be part of a finding.
const HOT_SHARE: f64 = 0.02;
/// Compiled code takes at least about this share of the time that pure Python takes.
const LEAST_COMPILED: f64 = 0.01;

/// What Python does at the end of a path.
#[derive(Clone, Copy, Default)]
struct Doing {
    /// The innermost Python line, and the innermost one outside any import.
    line: Option<LocationId>,
    importer: Option<LocationId>,
    /// The path ends at that line, or in the function that runs its bytecode.
    is_at_line: bool,
    is_bytecode: bool,
    /// The line has called a compiled library that is no part of Python.
    is_compiled: bool,
    /// The line of a call of mpi4py that pickles, if the path is inside one.
    sender: Option<LocationId>,
    /// That call has come back into the interpreter.
    is_pickling: bool,
}

fn pickles(code: &Code, location: LocationId) -> bool {
    let text = code.location(location).line.and_then(|line| code.text_of(line));
    text.is_some_and(|text| classify::statement_is(text, Property::Pickles))
}

fn doings(selected: &Selected) -> Vec<Doing> {
    let code = selected.code;
    let those = |property| -> Vec<bool> {
        code.modules.iter().map(|module| classify::file_is(module.name(), property)).collect()
    };
    let (bindings, mpi4py) = (those(Property::Binding), those(Property::Mpi4py));
    let (mut all, mut senders) = (Vec::<Doing>::new(), BTreeMap::new());
    for (node, class) in selected.profile.nodes.iter().zip(&selected.classes) {
        let above = node.parent.map(|parent| all[parent.index()]).unwrap_or_default();
        let (label, function) = (code.plain(node.label), code.function_at(node.label));
        let is_in = |modules: &[bool]| function.module.is_some_and(|own| modules[own.index()]);
        let mut own = Doing { is_at_line: false, is_bytecode: false, ..above };
        match function.origin {
            Origin::Interpreter => {
                own.is_bytecode = above.is_at_line
                    || above.is_bytecode && classify::function_is(function, Property::Bytecode);
                own.is_pickling |= own.sender.is_some();
            }
            _ if function.kind == FrameKind::Interpreted => {
                let importer = if class.is_importing { above.importer } else { Some(label) };
                own = Doing {
                    line: Some(label),
                    importer,
                    is_at_line: true,
                    is_compiled: false,
                    ..own
                };
            }
            _ if is_in(&mpi4py) => {
                let is_sender = |&line: &LocationId| {
                    *senders.entry(line).or_insert_with(|| pickles(code, line))
                };
                own.sender = own.sender.or(above.line.filter(is_sender));
            }
            Origin::Libc | Origin::Kernel | Origin::Marker => {
                own.is_pickling |= own.sender.is_some() && function.is(Marker::Kernel);
            }
            _ => own.is_compiled |= !is_in(&bindings),
        }
        all.push(own);
    }
    all
}

/// Some paths, each with its nanoseconds and the line that they count for.
struct Spent(Vec<(NodeId, u64, LocationId)>);

impl Spent {
    fn of(selected: &Selected, metric: Metric, line: impl Fn(usize) -> Option<LocationId>) -> Self {
        let paths = selected.path_sums(metric);
        let paths = paths.filter(|path| selected.classes[path.0.index()].purpose != Category::Mpi);
        Self(paths.filter_map(|(path, nanos)| Some((path, nanos, line(path.index())?))).collect())
    }

    fn seconds(&self) -> f64 {
        self.0.iter().map(|path| path.1 as f64).sum::<f64>() / 1e9
    }

    fn by_line(&self) -> Sums<LocationId> {
        let mut sums = Sums::default();
        self.0.iter().for_each(|&(_, nanos, line)| sums.add(line, nanos as f64));
        sums
    }

    fn places(&self, code: &Code) -> Places {
        let site = |id| Site::of_work(code.location(id).function, code.location(id).line);
        main_places(&self.by_line().ranked(), site)
    }

    /// The gain is between the mean over the workers, and the most that any has.
    fn finding(&self, evidence: &Evidence, problem: fn(Places) -> Problem) -> Finding {
        let cost = evidence.cost(self.seconds() / evidence.job.tick_seconds);
        let most = evidence.most_saved(Metric::Wall, self.0.iter().map(|path| (path.0, 1.0)));
        Finding {
            problem: problem(self.places(evidence.job.selected.code)),
            cost,
            gain: Interval::new(most, cost.seconds / evidence.workers, most),
            caveats: vec![Caveat::IfAllGone],
        }
    }
}

fn pure_python(evidence: &Evidence, doings: &[Doing]) -> Option<Finding> {
    let (selected, code) = (evidence.job.selected, evidence.job.selected.code);
    let own_line = |path: usize| {
        let (doing, class) = (doings[path], selected.classes[path]);
        let is_plain = !doing.is_compiled && !doing.is_pickling && class.purpose == Category::Work;
        doing.line.filter(|&line| is_plain && code.function_at(line).origin == Origin::Program)
    };
    let mut spent = Spent::of(selected, Metric::Cpu, own_line);
    let bytecode =
        Spent::of(selected, Metric::Cpu, |at| own_line(at).filter(|_| doings[at].is_bytecode));
    let (lines, bytecode) = (spent.by_line().0, bytecode.by_line().0);
    spent.0.retain(|(_, _, line)| {
        bytecode.get(line).is_some_and(|own| *own >= BYTECODE_SHARE * lines[line])
    });
    let (mut functions, function) =
        (Sums::<FunctionId>::default(), |id| code.location(id).function);
    spent.0.iter().for_each(|&(_, nanos, line)| functions.add(function(line), nanos as f64));
    let cpu = selected.path_sums(Metric::Cpu).map(|path| path.1 as f64).sum::<f64>();
    spent.0.retain(|path| functions.0[&function(path.2)] >= HOT_SHARE * cpu);
    let share = spent.seconds() * 1e9 / cpu;
    (share >= NOTABLE_SHARE).then(|| {
        let saved = spent.0.iter().map(|path| (path.0, 1.0 - LEAST_COMPILED));
        let most = evidence.most_saved(Metric::Cpu, saved);
        Finding {
            problem: Problem::PurePython(spent.places(code)),
            cost: Cost { seconds: spent.seconds(), percent: 100.0 * share },
            gain: Interval::new(most / 2.0, 0.0, most),
            caveats: Vec::new(),
        }
    })
}

pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let selected = evidence.job.selected;
    if selected.code.functions.iter().all(|function| function.kind != FrameKind::Interpreted) {
        return Vec::new();
    }
    let doings = doings(selected);
    let importer = |at: usize| doings[at].importer.filter(|_| selected.classes[at].is_importing);
    let sender = |at: usize| doings[at].sender.filter(|_| doings[at].is_pickling);
    let notable = NOTABLE_SHARE * evidence.elapsed * evidence.job.tick_seconds;
    let imports = Spent::of(selected, Metric::Wall, importer).finding(evidence, Problem::Imports);
    let pickling = Spent::of(selected, Metric::Wall, sender).finding(evidence, Problem::Pickling);
    let found = [(imports, notable.max(LONG_IMPORT_SECONDS)), (pickling, notable)].into_iter();
    let found =
        found.filter_map(|(finding, least)| (finding.gain.value >= least).then_some(finding));
    found.chain(pure_python(evidence, &doings)).collect()
}
