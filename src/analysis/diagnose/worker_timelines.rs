//! What each worker of the job did at each tick.
//!
//! A worker stands for one core. Threads of a rank whose lifetimes do not overlap share a worker,
//! so a program that keeps starting short threads is not judged as if it had a core for each.
//! A main thread that only waits for another lends that one its worker. Helper threads are left out, and
//! so are others that only wait for something to do.

use rayon::prelude::*;

use super::activity::{Activity, Site, SiteId, TickState, states_of_nodes};
use super::sums::Sums;
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::number_set::NumberSet;
use crate::analysis::query::selected::Selected;
use crate::classify::Detail;
use crate::model::{HostId, Id, Rank, Thread};

/// A thread that waits for a signal for more than this share of the time takes no part in the work.
const ONLY_WAITING: f64 = 0.98;
/// A thread that waits for another to end cannot be late, so for that a smaller share will do.
const ONLY_JOINING: f64 = 0.9;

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
    /// Its ticks outside MPI and the runtimes of threads.
    pub useful: f64,
}

pub struct RankTimelines<'a> {
    pub rank: Rank,
    pub host: HostId,
    /// The main thread's worker is first.
    pub workers: Vec<WorkerTimeline<'a>>,
}

/// Threads that get their work from a runtime, in parallel regions.
pub struct Pool {
    /// The worker that opens the regions.
    pub master: usize,
    pub members: Vec<usize>,
}

pub struct Job<'a> {
    pub selected: &'a Selected<'a>,
    pub ranks: Vec<RankTimelines<'a>>,
    pub sites: Vec<Site>,
    /// What each of the profile's paths stands for.
    of_nodes: Vec<TickState>,
    pub ticks: usize,
    pub tick_seconds: f64,
    /// Ranks that only hand out work have been left out.
    pub has_coordinators: bool,
}

impl<'a> WorkerTimeline<'a> {
    pub fn id(&self) -> WorkerId {
        WorkerId { rank: self.threads[0].rank, thread: self.threads[0].number }
    }

    fn add(&mut self, thread: &'a Thread, selected: &Selected, of_nodes: &[TickState]) {
        let window = &selected.window;
        for span in window.spans(thread) {
            let state = TickState { delay: span.delay, ..of_nodes[span.node.index()] };
            self.states[(span.start - window.ticks.start) as usize..][..span.length as usize]
                .fill(state);
            self.useful += if state.activity.is_busy() { span.length.into() } else { 0.0 };
        }
        self.threads.push(thread);
    }

    /// Whether this worker waits for other threads for nearly all the time that `other` is there.
    fn only_awaits(&self, other: &Self) -> bool {
        let during = self.states.iter().zip(&other.states);
        let during = during.filter(|(_, other)| other.activity != Activity::Absent);
        let (mut joining, mut waiting, mut all) = (0.0, 0.0, 0.0);
        for (own, _) in during {
            match own.activity {
                Activity::Threads(Detail::Join) | Activity::Absent => joining += 1.0,
                Activity::Threads(Detail::Barrier) if !own.is_in_region => waiting += 1.0,
                // It has just started the others, and they have taken the CPUs.
                _ if !own.is_on_cpu && !own.is_asleep => continue,
                _ => {}
            }
            all += 1.0;
        }
        joining > ONLY_JOINING * all || joining + waiting > ONLY_WAITING * all
    }

    fn ever(&self, holds: impl Fn(&TickState) -> bool) -> bool {
        self.states.iter().any(holds)
    }

    fn absorb(&mut self, other: Self) {
        for (own, other) in self.states.iter_mut().zip(other.states) {
            if other.activity != Activity::Absent {
                *own = other;
            }
        }
        self.useful = self.states.iter().filter(|state| state.activity.is_busy()).count() as f64;
        self.threads.extend(other.threads);
    }
}

/// The workers of one rank's `threads`.
fn workers_of<'a>(
    threads: &[&'a Thread],
    selected: &Selected,
    of_nodes: &[TickState],
) -> Vec<WorkerTimeline<'a>> {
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
            let states = vec![TickState::default(); selected.window.ticks.len()];
            workers.push(WorkerTimeline { threads: Vec::new(), states, useful: 0.0 });
            workers.len() - 1
        });
        workers[index].add(thread, selected, of_nodes);
    }
    let mut is_main = true;
    workers.retain(|worker| std::mem::take(&mut is_main) || !worker.only_awaits(worker));
    if workers.len() > 1 && workers[0].only_awaits(&workers[1]) {
        let awaited = workers.remove(1);
        workers[0].absorb(awaited);
    }
    workers
}

impl<'a> Job<'a> {
    /// `coordinators` are left out.
    pub fn new(selected: &'a Selected<'a>, coordinators: Option<&NumberSet>) -> Self {
        let ((of_nodes, sites), window) = (states_of_nodes(selected), &selected.window);
        let takes_part = |rank: Rank| coordinators.is_none_or(|set| !set.contains(rank.0));
        let mut threads = selected.threads.clone();
        threads.retain(|thread| !thread.is_helper && takes_part(thread.rank));
        threads.retain(|thread| window.spans(thread).next().is_some());
        let ranks = threads.par_chunk_by(|a, b| a.rank == b.rank).map(|threads| {
            let workers = workers_of(threads, selected, &of_nodes);
            RankTimelines { rank: threads[0].rank, host: threads[0].host, workers }
        });
        Self {
            selected,
            ranks: ranks.collect(),
            sites,
            of_nodes,
            ticks: window.ticks.len(),
            tick_seconds: selected.profile.grid.tick_nanos as f64 / 1e9,
            has_coordinators: coordinators.is_some(),
        }
    }

    /// Whether the selection leaves out workers of the ranks that it has.
    pub fn lacks_threads(&self) -> bool {
        let Selected { threads, profile, .. } = self.selected;
        let is_selected = |rank| threads.binary_search_by_key(&rank, |own| own.rank).is_ok();
        let all = profile.threads.iter().filter(|own| !own.is_helper && is_selected(own.rank));
        threads.iter().filter(|own| !own.is_helper).count() < all.count()
    }

    pub fn spans_hosts(&self) -> bool {
        self.ranks.iter().any(|rank| rank.host != self.ranks[0].host)
    }

    /// How many nanoseconds apart the clocks of two ranks may be. `None` if nothing bounds that.
    pub fn clocks_apart(&self) -> Option<u64> {
        let hosts = &self.selected.profile.hosts;
        let mut errors = self.ranks.iter().map(|rank| hosts[rank.host.index()].clock_error_nanos);
        match self.spans_hosts() {
            true => errors.try_fold(0, |most: u64, error| Some(error?.saturating_mul(2).max(most))),
            false => Some(0),
        }
    }

    pub fn workers(&self) -> impl Iterator<Item = &WorkerTimeline<'a>> + Clone {
        self.ranks.iter().flat_map(|rank| &rank.workers)
    }

    pub fn site(&self, id: SiteId) -> Site {
        self.sites[id.index()]
    }

    /// The wall time of the activities for which `holds` is true, in ticks. It comes from the exact totals, so that
    /// it agrees with the other views. `holds` is also told whether the worker is its rank's only one.
    pub fn time_in(&self, holds: impl Fn(Activity, bool) -> bool + Sync) -> Sums<SiteId> {
        let of_rank = |rank: &RankTimelines| {
            let mut sums = Sums::default();
            for thread in rank.workers.iter().flat_map(|worker| &worker.threads) {
                for (path, nanos) in self.selected.path_costs(Metric::Wall, thread) {
                    let TickState { activity, site, .. } = self.of_nodes[path.index()];
                    if holds(activity, rank.workers.len() == 1) {
                        sums.add(site, nanos as f64 / 1e9 / self.tick_seconds);
                    }
                }
            }
            sums
        };
        let (all, mut sums): (Vec<_>, _) =
            (self.ranks.par_iter().map(of_rank).collect(), Sums::default());
        all.iter().for_each(|own| sums.absorb(own));
        sums
    }

    /// A quick upper bound on the total of [`Self::time_in`].
    pub fn most_time_in(&self, holds: impl Fn(Activity, bool) -> bool) -> f64 {
        let has_lone_worker = self.ranks.iter().any(|rank| rank.workers.len() == 1);
        let sums = self.selected.path_sums(Metric::Wall);
        let sums = sums.filter(|sum| holds(self.of_nodes[sum.0.index()].activity, has_lone_worker));
        sums.map(|sum| sum.1 as f64).sum::<f64>() / 1e9 / self.tick_seconds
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

    /// Threads that merely call a threaded library are no pool.
    pub fn pool(&self, sites: &[Site]) -> Option<Pool> {
        let is_idle = |state: &TickState| state.activity.wait_for_threads() == Some(Detail::Idle);
        let opens =
            |own: &WorkerTimeline| own.ever(|state| state.is_in_region) && !own.ever(is_idle);
        let is_first_master = self.workers[0].ever(|state| state.is_in_region);
        let master = self.workers.iter().position(opens).filter(|_| !is_first_master).unwrap_or(0);
        let is_in_runtime = |state: &TickState| match state.activity {
            Activity::Absent => false,
            Activity::OpenMp(_) => true,
            _ => is_idle(state) || sites[state.site.index()].is_in_openmp,
        };
        let later = master + 1..self.workers.len();
        let members: Vec<_> = later.filter(|&at| self.workers[at].ever(is_in_runtime)).collect();
        (!members.is_empty()).then_some(Pool { master, members })
    }

    /// Whether its threads work in parallel regions.
    pub fn has_regions(&self) -> bool {
        self.workers[1..].iter().any(|worker| {
            worker.ever(|state| state.is_in_region || matches!(state.activity, Activity::OpenMp(_)))
        })
    }

    /// Whether its threads wait for each other.
    pub fn has_team(&self) -> bool {
        let waits = |state: &TickState| state.activity.wait_for_threads().is_some();
        self.has_regions()
            || self.workers.len() > 1 && self.workers.iter().any(|own| own.ever(waits))
    }
}

/// The numbers of ranks and of workers, and the elapsed seconds, of the part of a run that is
/// selected and measured.
pub fn extent(selected: &Selected) -> (usize, usize, f64) {
    let (job, run) = (Job::new(selected, None), &selected.profile.run);
    let seconds = match selected.is_timed || run.paused_nanos > 0 {
        true => {
            job.ranks.iter().map(|rank| rank.measured_ticks()).max().unwrap_or(0) as f64
                * job.tick_seconds
        }
        false => run.wall_nanos as f64 / 1e9,
    };
    (job.ranks.len(), job.workers().count(), seconds)
}
