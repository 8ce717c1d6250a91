//! The rows of `report`: costs by line, function, file, module, loop, category, rank, thread or
//! host.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::amounts::{Amount, Amounts, Scope, main_amount};
use super::category::Category;
use super::loops::loop_amounts;
use super::metrics::Metric;
use super::selected::Selected;
use super::source_lines::{Attribution, attribute_lines};
use super::tree_sums::amounts_by;
use crate::classify::Detail;
use crate::model::{
    Code, Extent, FileId, FunctionId, HostId, Id, Loop, LoopId, ModuleId, NodeId, Origin, Rank,
    SourceLine, Thread,
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum By {
    Line,
    Function,
    File,
    Module,
    Rank,
    Thread,
    Host,
    Category,
    Loop,
}

impl By {
    pub fn scope(self) -> Scope {
        if matches!(self, Self::Rank | Self::Thread | Self::Host) {
            Scope::Threads
        } else {
            Scope::Code
        }
    }
}

/// What a row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Line {
        line: SourceLine,
        callee: Option<FunctionId>,
    },
    Function(FunctionId),
    File(FileId),
    Module(ModuleId),
    Rank(Rank, HostId),
    /// An index into the selected threads.
    Thread(usize),
    Host(HostId),
    Category(Category),
    Loop(LoopId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub subject: Subject,
    /// `own` and `total` are in the main metric.
    pub own: u64,
    pub total: u64,
    pub amounts: Amounts,
    /// The function and line in which the row has most of its time.
    pub function: Option<FunctionId>,
    pub line: Option<SourceLine>,
}

/// Returns all rows, the largest own cost first.
pub fn rank_by(selected: &Selected, by: By) -> Vec<Row> {
    let mut rows = match by {
        By::Rank => by_threads(selected, |_, thread| Subject::Rank(thread.rank, thread.host)),
        By::Thread => by_threads(selected, |index, _| Subject::Thread(index)),
        By::Host => by_threads(selected, |_, thread| Subject::Host(thread.host)),
        By::Category => by_category(selected),
        By::Loop => by_loop(selected),
        By::Line | By::Function | By::File | By::Module => by_code(selected, by),
    };
    rows.sort_by_key(|row| (Reverse(row.own), Reverse(row.total), row.subject));
    rows
}

fn by_threads(selected: &Selected, subject_of: impl Fn(usize, &Thread) -> Subject) -> Vec<Row> {
    let mut sums = BTreeMap::<Subject, Amounts>::new();
    for (index, thread) in selected.threads.iter().enumerate() {
        let amounts = sums
            .entry(subject_of(index, thread))
            .or_insert_with(|| vec![None; selected.series.len()]);
        for (series, amount) in selected.series.iter().zip(amounts) {
            if series.metric.is_counted(thread) {
                let more: u64 = selected.costs(series.metric, thread).map(|(_, cost)| cost).sum();
                let own = amount.unwrap_or_default().own + more;
                *amount = Some(Amount { own, total: own });
            }
        }
    }
    sums.into_iter().map(|(subject, amounts)| Row::new(subject, amounts, None, None)).collect()
}

impl Row {
    fn new(
        subject: Subject,
        amounts: Amounts,
        function: Option<FunctionId>,
        line: Option<SourceLine>,
    ) -> Self {
        let Amount { own, total } = main_amount(&amounts);
        Self { subject, own, total, amounts, function, line }
    }

    fn has_own(&self, series: &[usize]) -> bool {
        self.own > 0 || series.iter().any(|&index| self.amounts[index].is_some_and(|a| a.own > 0))
    }
}

fn module_or_marker(code: &Code, function: FunctionId) -> Subject {
    code.function(function).module.map_or(Subject::Function(function), Subject::Module)
}

/// The cost of each category, in the order of [`Category::ALL`].
pub fn category_sums(selected: &Selected, metric: Metric) -> [u64; Category::ALL.len()] {
    let mut sums = [0; Category::ALL.len()];
    for (node, cost) in selected.path_sums(metric) {
        sums[selected.classes[node.index()].category() as usize] += cost;
    }
    sums
}

/// The wall time of the workers among `threads`, for each category that has any.
pub fn wall_of_threads(selected: &Selected, threads: &[&Thread]) -> Vec<(Category, u64)> {
    let mut sums = Category::ALL.map(|category| (category, 0));
    for (node, nanos) in threads.iter().flat_map(|thread| selected.path_costs(Metric::Wall, thread))
    {
        sums[selected.classes[node.index()].category() as usize].1 += nanos;
    }
    sums.into_iter().filter(|sum| sum.1 > 0).collect()
}

fn by_category(selected: &Selected) -> Vec<Row> {
    let sums: Vec<_> =
        selected.series.iter().map(|series| category_sums(selected, series.metric)).collect();
    let row = |category: Category| {
        let amount = |series: usize| {
            let own = sums[series][category as usize];
            Amount { own, total: own }
        };
        Row::new(Subject::Category(category), selected.amounts(amount), None, None)
    };
    let can_occur = |&category: &Category| match category {
        Category::Runnable => selected.metric() == Metric::Wall,
        Category::Gpu => sums.iter().any(|sums| sums[category as usize] > 0),
        _ => true,
    };
    Category::ALL.into_iter().filter(can_occur).map(row).collect()
}

fn by_loop(selected: &Selected) -> Vec<Row> {
    let rows = loop_amounts(selected, &selected.extra_series(Scope::Code)).into_iter().map(
        |(id, amounts)| {
            let Loop { function, extent } = selected.shown_loop(id);
            let first = if let Extent::Lines(first, _) = extent { Some(first) } else { None };
            Row::new(Subject::Loop(id), amounts, Some(function), first)
        },
    );
    rows.collect()
}

/// The parts of a category in the main metric, largest first.
pub fn details(selected: &Selected, category: Category) -> Vec<(Detail, u64)> {
    let mut sums = BTreeMap::<Detail, u64>::new();
    for (node, cost) in selected.path_sums(selected.metric()) {
        let class = selected.classes[node.index()];
        if let Some(detail) = class.detail.filter(|_| class.category() == category) {
            *sums.entry(detail).or_default() += cost;
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, cost)| Reverse(*cost));
    sums
}

fn subject_of(
    selected: &Selected,
    by: By,
    attributions: &[Option<Attribution>],
    index: usize,
) -> Option<Subject> {
    let code = selected.code;
    let function_at = |index: usize| code.location(selected.nodes[index].label).function;
    // A marker such as `[uncertain caller]` is no place in the code. Unless it has a cost of its
    // own, it gets a row only in the table of functions.
    if code.function(function_at(index)).origin == Origin::Marker
        && !code.function(function_at(index)).is_state()
        && selected.series.iter().all(|series| series.own[index] == 0)
        && by != By::Function
    {
        return None;
    }
    let function = function_at(selected.without_state(NodeId::from_index(index)).index());
    Some(match (by, attributions[index]) {
        (By::Line, Some(attribution)) => {
            Subject::Line { line: attribution.line, callee: attribution.callee }
        }
        (By::File, Some(attribution)) => Subject::File(attribution.line.file),
        (By::File | By::Module, _) => module_or_marker(code, function),
        _ => Subject::Function(function),
    })
}

/// For each path, the row whose own cost it adds to.
pub fn subjects(selected: &Selected, by: By) -> Vec<Option<Subject>> {
    if by == By::Loop {
        return selected.nests().owners().map(|owner| owner.map(Subject::Loop)).collect();
    }
    let attributions = attribute_lines(selected);
    let subjects = selected.placed.iter().zip(&selected.classes).map(|(placed, class)| match by {
        By::Category => Some(Subject::Category(class.category())),
        _ => subject_of(selected, by, &attributions, placed.as_ref()?.node.index()),
    });
    subjects.collect()
}

/// For each shown node, the row whose own cost it adds to, and the function that holds its line.
pub fn shown_subjects(selected: &Selected, by: By) -> Vec<Option<(Subject, Option<FunctionId>)>> {
    let attributions = attribute_lines(selected);
    let subject = |index: usize| {
        Some((
            subject_of(selected, by, &attributions, index)?,
            attributions[index].map(|c| c.function),
        ))
    };
    (0..attributions.len()).map(subject).collect()
}

fn by_code(selected: &Selected, by: By) -> Vec<Row> {
    let attributions = attribute_lines(selected);
    let location = |index| {
        selected.code.location(
            selected.nodes[selected.without_state(NodeId::from_index(index)).index()].label,
        )
    };
    let subject_of = |index| subject_of(selected, by, &attributions, index);
    let beside = selected.extra_series(Scope::Code);
    let rows = amounts_by(selected, &beside, subject_of).into_iter().map(
        |(subject, heaviest, amounts)| {
            let (function, line) = match subject {
                Subject::Line { line, .. } => {
                    (attributions[heaviest].map(|c| c.function), Some(line))
                }
                Subject::Function(function) if by == By::Function => {
                    (Some(function), location(heaviest).line)
                }
                Subject::Function(function) => (Some(function), None),
                _ => (None, None),
            };
            Row::new(subject, amounts, function, line)
        },
    );
    // Frames such as `_start` are on every stack but have no line and no cost, so they get no row.
    let is_outer_frame = |row: &Row| by == By::Line && row.line.is_none() && !row.has_own(&beside);
    rows.filter(|row| !is_outer_frame(row)).collect()
}

impl Subject {
    /// `shorten` is applied to each function's name.
    pub fn name(self, selected: &Selected, by: By, shorten: fn(&str) -> String) -> String {
        let code = selected.code;
        let function = |id| shorten(code.label(id));
        match self {
            Self::Line { line, callee: None } => code.line_name(line),
            Self::Line { line, callee: Some(callee) } => {
                format!("{} > {}", code.line_name(line), function(callee))
            }
            Self::Function(id) => match code.module_of(id).filter(|_| by == By::Line) {
                Some(module) if !code.function(id).is_named_by_module() => {
                    format!("{} ({})", function(id), module.name())
                }
                _ => function(id),
            },
            Self::File(file) => code.file_label(file).into(),
            Self::Module(id) if by == By::File => format!("({})", code.modules[id.index()].name()),
            Self::Module(id) => code.modules[id.index()].name().into(),
            Self::Loop(id) => {
                let Loop { function: host, extent } = selected.shown_loop(id);
                match extent {
                    Extent::Lines(first, last) if last > first.number => {
                        format!("{}-{last}", code.line_name(first))
                    }
                    Extent::Lines(first, _) => code.line_name(first),
                    Extent::Offset(offset) => format!("{}+{offset:#x}", function(host)),
                    Extent::NotDecoded => format!("{} (not decoded)", function(host)),
                }
            }
            Self::Category(category) => category.name().into(),
            Self::Rank(rank, _) => rank.to_string(),
            Self::Thread(index) => selected.threads[index].label(),
            Self::Host(host) => selected.profile.hosts[host.index()].name.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::analysis::fixtures::profile;

    fn rows(stacks: &[(&str, u64)], by: By) -> Vec<String> {
        let profile = profile(stacks);
        let selected = Selection::default().apply(&profile).unwrap();
        let show = |row: &Row| {
            format!("{} {}/{}", row.subject.name(&selected, by, str::to_owned), row.own, row.total)
        };
        rank_by(&selected, by).iter().map(show).collect()
    }

    #[test]
    fn time_without_lines_goes_to_the_calling_line() {
        let stacks = [
            ("main:1 mpi/MPI_Wait:900 mpi/spin:901", 8),
            ("main:2 ? lib/dgemm lib/kernel", 4),
            ("main:2", 2),
            ("c/start:700 lib/worker", 1),
        ];
        let expected = [
            "a.c:1 > MPI_Wait 8/8",
            "a.c:2 > dgemm 4/4",
            "a.c:2 2/6",
            "worker (m1) 1/1",
            "a.c:1 0/8",
        ];
        assert_eq!(rows(&stacks, By::Line), expected);
    }

    #[test]
    fn recursion_counts_each_sample_once() {
        let stacks = [("main walk walk walk", 3), ("main walk leaf", 2)];
        assert_eq!(rows(&stacks, By::Function), ["walk 3/5", "leaf 2/2", "main 0/5"]);
    }
}
