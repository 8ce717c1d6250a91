//! The job as rows of ticks, one for each core's worth of workers.

use hpcrun_unwinder::short_name;

use crate::analysis::category::{Category, Class, Detail, State};
use crate::analysis::lines::charges;
use crate::analysis::{Metric, Selected};
use crate::model::{Code, FunctionId, HostId, Id, Interner, Rank, SourceLine, Thread};

/// A place in the code, as in the table of lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: FunctionId,
    pub line: Option<SourceLine>,
    pub callee: Option<FunctionId>,
    pub doing: Doing,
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
pub enum Doing {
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
pub struct Cell {
    pub doing: Doing,
    pub site: SiteId,
    pub is_in_region: bool,
    pub is_on_cpu: bool,
}

/// Workers that never live at the same time, and so could share a core.
pub struct Lane<'a> {
    pub threads: Vec<&'a Thread>,
    pub cells: Vec<Cell>,
    /// Nanoseconds of useful work.
    pub work: f64,
}

pub struct RankLanes<'a> {
    pub rank: Rank,
    pub host: HostId,
    /// The main thread's is first.
    pub lanes: Vec<Lane<'a>>,
}

pub struct Job<'a> {
    pub selected: &'a Selected<'a>,
    pub ranks: Vec<RankLanes<'a>>,
    pub sites: Vec<Site>,
    pub ticks: usize,
    pub tick_seconds: f64,
}

impl Doing {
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

    /// It waits for no other worker, so others may be waiting for it.
    pub fn is_busy(self) -> bool {
        matches!(self, Self::Work | Self::Io | Self::Blocked)
    }
}

impl Site {
    /// `solve (a.c:12)`, or `write in dump (a.c:40)`.
    pub fn name(&self, code: &Code) -> String {
        let name = |id| short_name(&code.function(id).name);
        let line = self.line.map(|line| format!(" ({})", code.line_name(line))).unwrap_or_default();
        let callee = self.callee.map(|callee| format!("{} in ", name(callee))).unwrap_or_default();
        format!("{callee}{}{line}", name(self.function))
    }
}

/// For each of the profile's nodes, with its site.
fn cells_of_nodes(selected: &Selected) -> (Vec<Cell>, Vec<Site>) {
    let (charges, mut sites) = (charges(selected), Interner::<Site, SiteId>::default());
    let cells = selected.classes.iter().zip(&selected.placed).map(|(&class, placed)| {
        let Some(shown) = placed.map(|placed| selected.without_state(placed.node)) else {
            return Cell::default();
        };
        let has_stack = !selected.code.function_at(selected.nodes[shown.index()].label).is_state();
        let (doing, charge) =
            (if has_stack { Doing::of(class) } else { Doing::Unknown }, charges[shown.index()]);
        let own = selected.code.location(selected.nodes[shown.index()].label).function;
        let site = Site {
            function: charge.map_or(own, |charge| charge.function),
            line: charge.map(|charge| charge.line),
            callee: charge.and_then(|charge| charge.callee).filter(|_| doing != Doing::Work),
            doing,
        };
        let (is_in_region, is_on_cpu) = (class.is_in_region, class.state == State::Running);
        Cell { doing, site: sites.id(site), is_in_region, is_on_cpu }
    });
    (cells.collect(), sites.into_values())
}

impl<'a> Lane<'a> {
    /// Kernel time has no stack, and counts as work as far as the timeline shows it to serve that.
    fn add(&mut self, thread: &'a Thread, selected: &Selected, of_nodes: &[Cell]) {
        let (mut in_kernel, mut for_work, window) = (0, 0, &selected.window);
        for span in window.spans(thread) {
            let cell = of_nodes[span.node.index()];
            self.cells[(span.start - window.ticks.start) as usize..][..span.length as usize]
                .fill(cell);
            in_kernel += span.length * u32::from(span.in_kernel);
            for_work += span.length * u32::from(span.in_kernel && cell.doing == Doing::Work);
        }
        let (mut own, mut kernel) = (0, 0);
        selected.visit_costs(Metric::Cpu, thread, selected.ticks(), |node, nanos| {
            let sum = if Some(node) == selected.kernel_node { &mut kernel } else { &mut own };
            *sum += nanos * u64::from(of_nodes[node.index()].doing == Doing::Work);
        });
        let kernel_share =
            if in_kernel == 0 { 1.0 } else { f64::from(for_work) / f64::from(in_kernel) };
        self.work += own as f64 + kernel as f64 * kernel_share;
        self.threads.push(thread);
    }
}

impl<'a> Job<'a> {
    pub fn new(selected: &'a Selected<'a>, takes_part: impl Fn(Rank) -> bool) -> Self {
        let ((of_nodes, sites), window) = (cells_of_nodes(selected), &selected.window);
        let ticks = window.ticks.len();
        let workers =
            selected.threads.iter().filter(|thread| !thread.is_helper && takes_part(thread.rank));
        let workers: Vec<&Thread> =
            workers.copied().filter(|thread| window.spans(thread).next().is_some()).collect();
        let ranks = workers.chunk_by(|a, b| a.rank == b.rank).map(|threads| {
            let mut lanes = Vec::<Lane>::new();
            for &thread in threads {
                // A thread can start within the tick at which another ends.
                let end = |lane: &Lane| lane.threads.last().map(|thread| thread.timeline.ticks.end);
                let free = lanes
                    .iter()
                    .position(|lane| end(lane) <= Some(thread.timeline.ticks.start + 1));
                let index = free.unwrap_or_else(|| {
                    lanes.push(Lane {
                        threads: Vec::new(),
                        cells: vec![Cell::default(); ticks],
                        work: 0.0,
                    });
                    lanes.len() - 1
                });
                lanes[index].add(thread, selected, &of_nodes);
            }
            RankLanes { rank: threads[0].rank, host: threads[0].host, lanes }
        });
        let tick_seconds = selected.profile.grid.tick_nanos as f64 / 1e9;
        Self { selected, ranks: ranks.collect(), sites, ticks, tick_seconds }
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane<'a>> + Clone {
        self.ranks.iter().flat_map(|rank| &rank.lanes)
    }

    pub fn site(&self, id: SiteId) -> Site {
        self.sites[id.index()]
    }

    /// For each tick, how many lanes it holds for.
    pub fn census(&self, holds: impl Fn(&Cell) -> bool) -> Vec<u32> {
        let mut counts = vec![0; self.ticks];
        for lane in self.lanes() {
            counts
                .iter_mut()
                .zip(&lane.cells)
                .for_each(|(count, cell)| *count += u32::from(holds(cell)));
        }
        counts
    }
}

impl RankLanes<'_> {
    pub fn at(&self, tick: usize) -> impl Iterator<Item = Cell> + Clone {
        self.lanes.iter().map(move |lane| lane.cells[tick])
    }

    /// Ticks at which it was measured.
    pub fn presence(&self) -> usize {
        (0..self.lanes[0].cells.len())
            .filter(|&tick| self.at(tick).any(|cell| cell.doing != Doing::Absent))
            .count()
    }

    pub fn uses_openmp(&self) -> bool {
        let shows_it = |cell: &Cell| cell.is_in_region || matches!(cell.doing, Doing::OpenMp(_));
        self.lanes[1..].iter().any(|lane| lane.cells.iter().any(shows_it))
    }
}
