//! What each worker of the job did at each tick.
//!
//! A worker stands for one core. Threads of a rank whose lifetimes do not overlap share a worker,
//! so a program that keeps starting short threads is not judged as if it had a core for each.
//! Helper threads are left out.

use crate::analysis::query::category::{Category, Class, State};
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::selected::Selected;
use crate::analysis::query::source_lines::attribute_lines;
use crate::classify::Detail;
use crate::model::{FunctionId, HostId, Id, Interner, Rank, SourceLine, Thread};

/// A place in the code, as in the table of lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: FunctionId,
    pub line: Option<SourceLine>,
    pub callee: Option<FunctionId>,
    pub activity: Activity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SiteId(u32);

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
    Blocked,
    /// Off the CPU, with no stack to tell why.
    Unknown,
    /// In `MPI_Init`.
    Starting,
    Mpi(Detail),
    OpenMp(Detail),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TickState {
    pub activity: Activity,
    pub site: SiteId,
    pub is_in_region: bool,
    pub is_on_cpu: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId {
    pub rank: Rank,
    /// The number of the worker's first thread.
    pub thread: u32,
}

/// The timeline of one worker. Its `threads` never live at the same time.
pub struct WorkerTimeline<'a> {
    pub threads: Vec<&'a Thread>,
    /// One state for each selected tick.
    pub states: Vec<TickState>,
    /// Nanoseconds of useful work.
    pub work: f64,
}

pub struct RankTimelines<'a> {
    pub rank: Rank,
    pub host: HostId,
    /// The main thread's worker is first.
    pub workers: Vec<WorkerTimeline<'a>>,
}

pub struct Job<'a> {
    pub selected: &'a Selected<'a>,
    pub ranks: Vec<RankTimelines<'a>>,
    pub sites: Vec<Site>,
    pub ticks: usize,
    pub tick_seconds: f64,
}

impl Activity {
    fn of(class: Class) -> Self {
        let detail = class.detail.unwrap_or(Detail::Other);
        match class.purpose {
            Category::Mpi if class.is_starting => Self::Starting,
            Category::Mpi if detail == Detail::FileAccess => Self::Io,
            Category::Mpi => Self::Mpi(detail),
            Category::OpenMp => Self::OpenMp(detail),
            Category::Io => Self::Io,
            _ if class.category() == Category::Blocked => Self::Blocked,
            _ => Self::Work,
        }
    }

    /// Whether the worker waits for no other worker, so that others may be waiting for it.
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Work | Self::Io | Self::Blocked)
    }
}

/// Returns the state that each path of the profile stands for, and the table of sites.
fn states_of_nodes(selected: &Selected) -> (Vec<TickState>, Vec<Site>) {
    let attributions = attribute_lines(selected);
    let mut sites = Interner::<Site, SiteId>::default();
    let states = selected.classes.iter().zip(&selected.placed).map(|(&class, placed)| {
        let Some(shown) = placed.map(|placed| selected.without_state(placed.node)) else {
            return TickState::default();
        };
        let has_stack = !selected.code.function_at(selected.nodes[shown.index()].label).is_state();
        let activity = if has_stack { Activity::of(class) } else { Activity::Unknown };
        let attribution = attributions[shown.index()];
        let own = selected.code.location(selected.nodes[shown.index()].label).function;
        let site = Site {
            function: attribution.map_or(own, |at| at.function),
            line: attribution.map(|at| at.line),
            callee: attribution.and_then(|at| at.callee).filter(|_| activity != Activity::Work),
            activity,
        };
        let (is_in_region, is_on_cpu) = (class.is_in_region, class.state == State::Running);
        TickState { activity, site: sites.id(site), is_in_region, is_on_cpu }
    });
    (states.collect(), sites.into_values())
}

impl<'a> WorkerTimeline<'a> {
    pub fn id(&self) -> WorkerId {
        WorkerId { rank: self.threads[0].rank, thread: self.threads[0].number }
    }

    /// Adds a thread's ticks and work. The totals have no stacks for kernel time, so it counts as
    /// work in the share in which the timeline shows the kernel being entered from work.
    fn add(&mut self, thread: &'a Thread, selected: &Selected, of_nodes: &[TickState]) {
        let (mut in_kernel, mut for_work, window) = (0, 0, &selected.window);
        for span in window.spans(thread) {
            let state = of_nodes[span.node.index()];
            self.states[(span.start - window.ticks.start) as usize..][..span.length as usize]
                .fill(state);
            in_kernel += span.length * u32::from(span.in_kernel);
            for_work += span.length * u32::from(span.in_kernel && state.activity == Activity::Work);
        }
        let (mut own, mut kernel) = (0, 0);
        selected.visit_costs(Metric::Cpu, thread, selected.ticks(), |node, nanos| {
            let sum = if Some(node) == selected.kernel_node { &mut kernel } else { &mut own };
            *sum += nanos * u64::from(of_nodes[node.index()].activity == Activity::Work);
        });
        let kernel_share =
            if in_kernel == 0 { 1.0 } else { f64::from(for_work) / f64::from(in_kernel) };
        self.work += own as f64 + kernel as f64 * kernel_share;
        self.threads.push(thread);
    }
}

impl<'a> Job<'a> {
    pub fn new(selected: &'a Selected<'a>, takes_part: impl Fn(Rank) -> bool) -> Self {
        let (of_nodes, sites) = states_of_nodes(selected);
        let window = &selected.window;
        let ticks = window.ticks.len();
        let mut threads = selected.threads.clone();
        threads.retain(|thread| !thread.is_helper && takes_part(thread.rank));
        threads.retain(|thread| window.spans(thread).next().is_some());
        let ranks = threads.chunk_by(|a, b| a.rank == b.rank).map(|threads| {
            let mut workers = Vec::<WorkerTimeline>::new();
            for &thread in threads {
                // A thread can start within the tick at which another ends.
                let end = |worker: &WorkerTimeline| {
                    worker.threads.last().map(|thread| thread.timeline.outline.end)
                };
                let free = workers
                    .iter()
                    .position(|worker| end(worker) <= Some(thread.timeline.outline.start + 1));
                let index = free.unwrap_or_else(|| {
                    workers.push(WorkerTimeline {
                        threads: Vec::new(),
                        states: vec![TickState::default(); ticks],
                        work: 0.0,
                    });
                    workers.len() - 1
                });
                workers[index].add(thread, selected, &of_nodes);
            }
            RankTimelines { rank: threads[0].rank, host: threads[0].host, workers }
        });
        let tick_seconds = selected.profile.grid.tick_nanos as f64 / 1e9;
        Self { selected, ranks: ranks.collect(), sites, ticks, tick_seconds }
    }

    pub fn workers(&self) -> impl Iterator<Item = &WorkerTimeline<'a>> + Clone {
        self.ranks.iter().flat_map(|rank| &rank.workers)
    }

    pub fn site(&self, id: SiteId) -> Site {
        self.sites[id.index()]
    }

    /// Counts, for each tick, the workers whose state satisfies `holds`.
    pub fn count_by_tick(&self, holds: impl Fn(&TickState) -> bool) -> Vec<u32> {
        let mut counts = vec![0; self.ticks];
        for worker in self.workers() {
            counts
                .iter_mut()
                .zip(&worker.states)
                .for_each(|(count, state)| *count += u32::from(holds(state)));
        }
        counts
    }
}

impl RankTimelines<'_> {
    pub fn at(&self, tick: usize) -> impl Iterator<Item = TickState> + Clone {
        self.workers.iter().map(move |worker| worker.states[tick])
    }

    /// Counts the ticks at which any worker of the rank was measured.
    pub fn measured_ticks(&self) -> usize {
        (0..self.workers[0].states.len())
            .filter(|&tick| self.at(tick).any(|state| state.activity != Activity::Absent))
            .count()
    }

    pub fn uses_openmp(&self) -> bool {
        let shows_it =
            |state: &TickState| state.is_in_region || matches!(state.activity, Activity::OpenMp(_));
        self.workers[1..].iter().any(|worker| worker.states.iter().any(shows_it))
    }
}

/// The numbers of ranks and of workers, and the elapsed seconds, of the part of a run that is
/// selected and measured.
pub fn extent(selected: &Selected) -> (usize, usize, f64) {
    let (job, run) = (Job::new(selected, |_| true), &selected.profile.run);
    let seconds = match selected.is_timed || run.paused_nanos > 0 {
        true => {
            job.ranks.iter().map(|rank| rank.measured_ticks()).max().unwrap_or(0) as f64
                * job.tick_seconds
        }
        false => run.wall_nanos as f64 / 1e9,
    };
    (job.ranks.len(), job.workers().count(), seconds)
}
