//! What a worker is doing on each call path, and where in the code.

use crate::analysis::query::category::{Category, Class, State};
use crate::analysis::query::ranking::Subject;
use crate::analysis::query::resources::Line;
use crate::analysis::query::selected::Selected;
use crate::analysis::query::source_lines::attribute_lines;
use crate::classify::Detail;
use crate::model::{Code, Delay, FunctionId, Id, Interner, Marker, NodeId, SourceLine};

/// A place in the code, as in the table of lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: FunctionId,
    pub line: Option<SourceLine>,
    pub callee: Option<FunctionId>,
    pub activity: Activity,
    /// The same line can run both inside a parallel region and outside.
    pub is_in_region: bool,
    pub is_in_openmp: bool,
    pub is_sending: bool,
}

impl Site {
    /// `None` for the row of a marker, which is no place in the code.
    pub fn of_line(code: &Code, (subject, host): Line) -> Option<Self> {
        let is_code = |&id: &FunctionId| code.function(id).marker().is_none();
        match subject {
            Subject::Line { line, callee } => {
                Some(Self { callee: callee.filter(is_code), ..Self::of_work(host?, Some(line)) })
            }
            Subject::Function(id) => is_code(&id).then(|| Self::of_work(id, None)),
            _ => None,
        }
    }

    pub fn of_work(function: FunctionId, line: Option<SourceLine>) -> Self {
        Self {
            function,
            line,
            callee: None,
            activity: Activity::Work,
            is_in_region: false,
            is_in_openmp: false,
            is_sending: false,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId(pub u32);

impl Id for SiteId {
    fn from_index(index: usize) -> Self {
        Self(index as u32)
    }

    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Activity {
    /// The worker had no thread at this tick, or was not being measured.
    #[default]
    Absent,
    Work,
    Io,
    Gpu,
    Blocked,
    /// Off the CPU, with no stack to tell why.
    Unknown,
    /// In `MPI_Init`.
    Starting,
    Mpi(Detail),
    OpenMp(Detail),
    /// Waiting for another thread, outside OpenMP.
    Threads(Detail),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TickState {
    pub activity: Activity,
    pub site: SiteId,
    pub is_in_region: bool,
    pub is_on_cpu: bool,
    pub is_asleep: bool,
    pub is_copying: bool,
    pub delay: Option<Delay>,
}

impl Activity {
    fn of(class: Class) -> Self {
        let detail = class.detail.unwrap_or(Detail::Other);
        match class.purpose {
            Category::Mpi if class.is_starting => Self::Starting,
            Category::Mpi if detail == Detail::FileAccess => Self::Io,
            Category::Mpi => Self::Mpi(detail),
            Category::OpenMp => Self::OpenMp(detail),
            // What Python reads or waits for in an import is part of that.
            Category::Io | Category::Work if class.is_importing => Self::Work,
            Category::Io => Self::Io,
            Category::Gpu => Self::Gpu,
            Category::Blocked => Self::Threads(detail),
            _ if class.category() == Category::Blocked => Self::Blocked,
            _ => Self::Work,
        }
    }

    /// Whether the worker waits for no other worker, so that others may be waiting for it.
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Work | Self::Io | Self::Gpu | Self::Blocked)
    }

    /// How the worker waits for another thread of its rank, if it does.
    pub fn wait_for_threads(self) -> Option<Detail> {
        if let Self::OpenMp(detail) | Self::Threads(detail) = self { Some(detail) } else { None }
    }
}

/// Returns the state that each path of the profile stands for, and the table of sites.
pub fn states_of_nodes(selected: &Selected) -> (Vec<TickState>, Vec<Site>) {
    let attributions = attribute_lines(selected);
    let mut sites = Interner::<Site, SiteId>::default();
    let states = selected.classes.iter().zip(&selected.placed).map(|(&class, placed)| {
        let Some(shown) = placed.map(|placed| selected.without_state(placed.node)) else {
            return TickState::default();
        };
        let has_stack = !selected.code.function_at(selected.nodes[shown.index()].label).is_state();
        let activity = if has_stack { Activity::of(class) } else { Activity::Unknown };
        let attribution = attributions[shown.index()];
        // Without lines, time in the kernel is named after the function that entered it.
        let function_at =
            |node: NodeId| selected.code.location(selected.nodes[node.index()].label).function;
        let is_named = |&id: &FunctionId| match selected.code.function(id).marker() {
            Some(Marker::Kernel) => false,
            // Below the start of a thread, such a guess says nothing.
            Some(Marker::UncertainCaller) => activity == Activity::Work,
            _ => true,
        };
        let named = selected.upwards(shown).map(function_at).find(is_named);
        let own = named
            .filter(|&id| !selected.code.function(id).is(Marker::UncertainCaller))
            .unwrap_or(function_at(shown));
        let site = Site {
            function: attribution.map_or(own, |at| at.function),
            line: attribution.map(|at| at.line),
            callee: attribution.and_then(|at| at.callee).filter(|_| activity != Activity::Work),
            activity,
            is_in_region: class.is_in_region,
            is_in_openmp: class.is_in_openmp,
            is_sending: class.is_sending,
        };
        TickState {
            activity,
            site: sites.id(site),
            is_in_region: class.is_in_region,
            is_on_cpu: class.state == State::Running,
            is_asleep: class.state == State::Blocked,
            is_copying: class.is_copying && class.state == State::Running,
            delay: None,
        }
    });
    (states.collect(), sites.into_values())
}
