//! Sorts the workers' waiting into kinds, and finds the cause of each.
//!
//! For MPI, each rank is one participant in `blame`, and counts with all its workers. Inside each
//! rank that uses OpenMP, the ticks at which the rank is busy are examined again:
//!
//! - While the master runs outside any region, the other threads' idling is charged to its line.
//! - Queueing for a lock is charged to the lines that the busy threads run.
//! - Other waiting in the runtime goes to `blame`, with the threads as participants.

use std::collections::BTreeMap;

use super::blame::{Blame, Delay, Participant, Status};
use super::sums::Sums;
use super::worker_timelines::{Activity, Job, RankTimelines, SiteId, TickState, WorkerId};
use crate::classify::Detail;

/// All amounts are in ticks, summed over workers.
#[derive(Default)]
pub struct Waiting {
    pub mpi: Blame,
    pub barriers: Blame,
    pub serial: Delay,
    pub locks: Delay,
    /// Waiting at barriers for threads that a lock has held up.
    pub behind_locks: Delay,
    /// The time in `MPI_Init` and `MPI_Finalize`.
    pub starting: f64,
    /// Each rank's ticks outside MPI.
    pub outside_mpi: Vec<f64>,
    pub io: Sums<SiteId>,
    pub blocked: Sums<SiteId>,
}

/// A rank waits only while none of its threads works.
fn rank_status(rank: &RankTimelines, tick: usize) -> Status {
    let with =
        |wanted: fn(Activity) -> bool| rank.at(tick).filter(move |state| wanted(state.activity));
    let active = with(|activity| matches!(activity, Activity::Work | Activity::Io));
    // Rotate among the active threads, so that on average each one's line gets its share.
    if let Some(state) = active.clone().nth(tick % active.count().max(1)) {
        Status::Busy(state.site)
    } else if let Some(state) = with(|activity| matches!(activity, Activity::Mpi(_))).next() {
        Status::Waiting(state.site)
    } else if matches!(
        rank.workers[0].states[tick].activity,
        Activity::Starting | Activity::Unknown
    ) {
        Status::Absent
    } else {
        with(|activity| !matches!(activity, Activity::Absent | Activity::Unknown))
            .next()
            .map_or(Status::Absent, |state| Status::Busy(state.site))
    }
}

impl Waiting {
    pub fn of(job: &Job) -> Self {
        let (mut waiting, mut ranks) = (Self::default(), Vec::new());
        for rank in &job.ranks {
            let statuses: Vec<_> = (0..job.ticks).map(|tick| rank_status(rank, tick)).collect();
            let weight = rank.workers.len() as f64;
            let busy = statuses.iter().filter(|status| matches!(status, Status::Busy(_)));
            waiting.outside_mpi.push(busy.count() as f64);
            for state in rank.workers.iter().flat_map(|worker| &worker.states) {
                match state.activity {
                    Activity::Starting => waiting.starting += weight,
                    Activity::Io => waiting.io.add(state.site, 1.0),
                    Activity::Blocked => waiting.blocked.add(state.site, 1.0),
                    _ => {}
                }
            }
            if rank.uses_openmp() {
                waiting.add_team(rank, &statuses);
            }
            let who = WorkerId { rank: rank.rank, thread: 0 };
            ranks.push(Participant { who, weight, statuses });
        }
        waiting.mpi.add(&ranks);
        waiting.mpi.discard_aliasing();
        waiting.barriers.discard_aliasing();
        // A thread that has left a critical section waits at the next barrier for those still
        // queueing. Such a delay has the same cause as the queue, so it counts as the lock's.
        let held = waiting.locks.causes().first().map(|cause| cause.0);
        let queueing = waiting.locks.total();
        let is_for_lock = |delay: &Delay| {
            delay.causes().first().map(|cause| cause.0) == held && delay.total() < 2.0 * queueing
        };
        let (behind, rest): (BTreeMap<_, _>, _) = std::mem::take(&mut waiting.barriers.delays)
            .into_iter()
            .partition(|(_, delay)| is_for_lock(delay));
        behind.values().for_each(|delay| waiting.behind_locks.absorb(delay));
        waiting.barriers.delays = rest;
        waiting.mpi.shared.0.retain(|&site, ticks| {
            let is_ending = job.site(site).activity == Activity::Mpi(Detail::StartUp);
            waiting.starting += if is_ending { *ticks } else { 0.0 };
            !is_ending
        });
        waiting
    }

    /// Adds the waiting of one rank's OpenMP threads.
    fn add_team(&mut self, rank: &RankTimelines, rank_statuses: &[Status]) {
        let who = |worker: usize| rank.workers[worker].id();
        let participant = |worker| Participant {
            who: who(worker),
            weight: 1.0,
            statuses: vec![Status::Absent; rank_statuses.len()],
        };
        let mut participants: Vec<_> = (0..rank.workers.len()).map(participant).collect();
        // Threads are sampled up to a tick apart. So while the master is in a brief serial stretch,
        // a worker's sample can still be from a neighbouring region. Then one of its waits during a
        // region really belongs to the stretch, and the two samples are swapped.
        let mut misplaced = vec![Vec::<SiteId>::new(); rank.workers.len()];
        for tick in
            (0..rank_statuses.len()).filter(|&tick| matches!(rank_statuses[tick], Status::Busy(_)))
        {
            let (master, states) = (rank.workers[0].states[tick], rank.at(tick).enumerate());
            // The master's own sample decides, so this holds for stretches of any length.
            if master.activity.is_busy() && !master.is_in_region {
                let is_own_thread =
                    |state: &TickState| state.activity.is_busy() && !state.is_in_region;
                for (worker, state) in states.skip(1).filter(|(_, state)| !is_own_thread(state)) {
                    misplaced[worker].extend(state.activity.is_busy().then_some(state.site));
                    self.serial.waited.add(who(worker), 1.0);
                    self.serial.waited_at.add(master.site, 1.0);
                    self.serial.charge(master.site, who(0), 1.0);
                }
                continue;
            }
            let busy = states.clone().filter(|(_, state)| state.activity.is_busy());
            for (worker, state) in states {
                participants[worker].statuses[tick] = match state.activity {
                    Activity::OpenMp(Detail::Lock) => {
                        self.locks.waited.add(who(worker), 1.0);
                        self.locks.waited_at.add(state.site, 1.0);
                        let each = 1.0 / busy.clone().count() as f64;
                        busy.clone().for_each(|(holder, state)| {
                            self.locks.charge(state.site, who(holder), each)
                        });
                        Status::Absent
                    }
                    Activity::OpenMp(_) => {
                        misplaced[worker].pop().map_or(Status::Waiting(state.site), Status::Busy)
                    }
                    Activity::Absent | Activity::Unknown => Status::Absent,
                    _ => Status::Busy(state.site),
                };
            }
        }
        self.barriers.add(&participants);
    }

    /// The ticks of each kind of waiting, under its key in the JSON output.
    pub fn by_kind(&self) -> [(&'static str, f64); 7] {
        let late = |blame: &Blame| blame.delays.values().fold(0.0, |sum, one| sum + one.total());
        [
            ("late_ranks", late(&self.mpi)),
            ("communication", self.mpi.shared.total()),
            ("start_up", self.starting),
            ("late_threads", late(&self.barriers)),
            ("serial", self.serial.total()),
            ("locks", self.locks.total() + self.behind_locks.total()),
            ("openmp_overhead", self.barriers.shared.total()),
        ]
    }

    pub fn delays(&self) -> impl Iterator<Item = &Delay> {
        let blamed = self.mpi.delays.values().chain(self.barriers.delays.values());
        blamed.chain([&self.serial, &self.locks, &self.behind_locks])
    }
}
