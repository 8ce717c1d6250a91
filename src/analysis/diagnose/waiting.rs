//! Sorts the workers' waiting into kinds, and has the estimator find the cause of each.
//!
//! For MPI, each rank is one participant, and counts with all its workers. Inside each rank that has
//! several workers, the ticks at which the rank is busy are examined again:
//!
//! - While the master runs outside any region, the idling of its pool is charged to its line.
//! - Queueing for a lock is charged to the lines that the busy threads run.
//! - The other waiting goes to the estimator, with the threads as participants.

use std::collections::BTreeMap;

use super::activity::{Activity, SiteId, TickState};
use super::circles;
use super::estimate::{Estimate, Group, Holdup, Observation, Participant, Role, Sampling};
use super::interval::Interval;
use super::sums::Sums;
use super::worker_timelines::{Job, Pool, RankTimelines, WorkerId};
use crate::analysis::query::messages::MessageUse;
use crate::classify::Detail;

/// All amounts are in ticks, summed over workers.
#[derive(Default)]
pub struct Waiting {
    pub ranks: Estimate,
    /// This has neither `serial` nor `behind_locks`.
    pub threads: Estimate,
    pub serial: Holdup,
    pub locks: Holdup,
    /// Waiting at barriers for threads that a lock has held up.
    pub behind_locks: f64,
    /// The time in `MPI_Init`, and in `MPI_Finalize` once no rank is busy.
    pub starting: f64,
    /// Each rank's ticks outside MPI.
    pub outside_mpi: Vec<f64>,
}

fn observed(role: Role, state: TickState) -> Observation {
    let TickState { site, is_asleep, is_copying, delay, .. } = state;
    Observation { role, site, is_asleep, is_copying, delay }
}

/// A rank waits only while none of its threads works.
fn observe_rank(rank: &RankTimelines, tick: usize) -> Observation {
    let (master, states) = (rank.workers[0].states[tick], rank.at(tick));
    // A master that is in MPI has no region open, so a sample in one is from a moment before or after.
    let has_no_region = matches!(master.activity, Activity::Mpi(_)) && !master.is_in_region;
    let active = states.clone().filter(|state| {
        matches!(state.activity, Activity::Work | Activity::Io)
            && !(has_no_region && state.is_in_region)
    });
    // Rotate among the active threads, so that on average each one's line gets its share.
    if let Some(state) = active.clone().nth(tick % active.count().max(1)) {
        let timed = if matches!(master.activity, Activity::Mpi(_)) { state } else { master };
        return Observation { site: state.site, ..observed(Role::Busy, timed) };
    }
    if let Some(state) = states.clone().find(|state| matches!(state.activity, Activity::Mpi(_))) {
        return observed(Role::Waiting, state);
    }
    let mut known =
        states.filter(|state| !matches!(state.activity, Activity::Absent | Activity::Unknown));
    match master.activity {
        Activity::Starting | Activity::Unknown => Observation::default(),
        _ => known.next().map(|state| observed(Role::Busy, state)).unwrap_or_default(),
    }
}

/// The waiting of `ranks` while one of them sleeps without a stack, and so may be late.
fn beside_unknown_sleep(job: &Job, ranks: &Group) -> f64 {
    let mut is_unknown = vec![false; job.ticks];
    for rank in &job.ranks {
        let ticks = is_unknown.iter_mut().zip(&rank.workers[0].states);
        ticks.for_each(|(any, master)| *any |= master.activity == Activity::Unknown);
    }
    let of_rank = |rank: &Participant| {
        let ticks = rank.observations.iter().zip(&is_unknown);
        rank.weight * ticks.filter(|(own, any)| **any && own.role == Role::Waiting).count() as f64
    };
    ranks.iter().map(of_rank).sum()
}

fn sampling(job: &Job) -> Sampling {
    let profile = job.selected.profile;
    let (run, tick) = (&profile.run, profile.grid.tick_nanos.max(1));
    let first_tick = u64::from(job.selected.window.ticks.start);
    let eased_from =
        run.easing.map_or(0, |easing| (easing.after_nanos / tick).saturating_sub(first_tick));
    Sampling {
        tick,
        periods: [1_000_000_000 / u64::from(run.frequency.max(1)), profile.longest_period_nanos()],
        eased_from: eased_from as usize,
        clock_error: job.clocks_apart(),
        sites: job.sites.len(),
    }
}

impl Waiting {
    pub fn of(job: &Job, messages: Option<&MessageUse>) -> Self {
        let (mut waiting, mut ranks, mut teams) = (Self::default(), Group::new(), Vec::new());
        for rank in &job.ranks {
            let observations: Vec<_> =
                (0..job.ticks).map(|tick| observe_rank(rank, tick)).collect();
            let busy = observations.iter().filter(|own| own.role == Role::Busy);
            waiting.outside_mpi.push(busy.count() as f64);
            let states = rank.workers.iter().flat_map(|worker| &worker.states);
            let starting = states.filter(|state| state.activity == Activity::Starting).count();
            waiting.starting += (starting * rank.workers.len()) as f64;
            teams.extend(rank.has_team().then(|| waiting.team(job, rank, &observations)));
            let (who, weight) =
                (WorkerId { rank: rank.rank, thread: 0 }, rank.workers.len() as f64);
            ranks.push(Participant { who, host: rank.host, weight, observations });
        }
        waiting.take_ending(job, &mut ranks);
        let (sampling, maybe_late) = (sampling(job), beside_unknown_sleep(job, &ranks));
        let is_between_two = |site| job.site(site).activity == Activity::Mpi(Detail::PointToPoint);
        (waiting.ranks, waiting.threads) = rayon::join(
            || {
                Estimate::of(
                    &circles::split(ranks, messages, is_between_two),
                    &sampling,
                    is_between_two,
                )
            },
            || Estimate::of(&teams, &Sampling { clock_error: Some(0), ..sampling }, |_| false),
        );
        waiting.ranks.allow_more_lateness(maybe_late);
        waiting.separate_serial_and_locks(job);
        waiting
    }

    /// Counts the time in `MPI_Finalize` for which no rank is late as start-up, and not as waiting.
    fn take_ending(&mut self, job: &Job, ranks: &mut Group) {
        let mut is_any_busy = vec![false; job.ticks];
        for rank in ranks.iter() {
            let ticks = is_any_busy.iter_mut().zip(&rank.observations);
            ticks.for_each(|(any, own)| *any |= own.role == Role::Busy);
        }
        for rank in ranks {
            for (own, _) in rank.observations.iter_mut().zip(&is_any_busy).filter(|tick| !tick.1) {
                if own.role == Role::Waiting
                    && job.site(own.site).activity == Activity::Mpi(Detail::StartUp)
                {
                    own.role = Role::Absent;
                    self.starting += rank.weight;
                }
            }
        }
    }

    /// Counts the serial stretches and the locks of one rank, and returns its threads as a group.
    fn team(&mut self, job: &Job, rank: &RankTimelines, of_rank: &[Observation]) -> Group {
        let who = |worker: usize| rank.workers[worker].id();
        let participant = |worker| Participant {
            who: who(worker),
            host: rank.host,
            weight: 1.0,
            observations: vec![Observation::default(); of_rank.len()],
        };
        let mut group: Group = (0..rank.workers.len()).map(participant).collect();
        let (pool, mut busy) = (rank.pool(&job.sites), Vec::new());
        for tick in (0..of_rank.len()).filter(|&tick| of_rank[tick].role == Role::Busy) {
            pool.iter().for_each(|pool| self.count_serial(rank, pool, tick));
            let states = rank.at(tick).enumerate();
            busy.splice(.., states.clone().filter(|(_, state)| state.activity.is_busy()));
            for (worker, state) in states {
                let role = match state.activity.wait_for_threads() {
                    // A thread that queues for a lock is late at the next barrier.
                    Some(Detail::Lock | Detail::Gil) => {
                        self.locks.waited_at.add(state.site, 1.0);
                        if let Some(&(holder, own)) = busy.get(tick % busy.len().max(1)) {
                            self.locks.charge(own.site, who(holder), 1.0);
                        }
                        Role::Busy
                    }
                    Some(_) => Role::Waiting,
                    None if matches!(state.activity, Activity::Absent | Activity::Unknown) => {
                        Role::Absent
                    }
                    None => Role::Busy,
                };
                group[worker].observations[tick] = observed(role, state);
            }
        }
        group
    }

    /// The master's own sample decides, so this holds for stretches of any length.
    fn count_serial(&mut self, rank: &RankTimelines, pool: &Pool, tick: usize) {
        let master = rank.workers[pool.master].states[tick];
        // A task that the master runs outside any region leaves the others idle too.
        let is_idle = |state: &TickState| match master.is_in_region {
            true => state.activity == Activity::OpenMp(Detail::Idle),
            false => !state.activity.is_busy() || state.is_in_region,
        };
        let members = pool.members.iter().map(|&member| rank.workers[member].states[tick]);
        let idle = members.filter(is_idle).count() as f64;
        if master.activity.is_busy() && idle > 0.0 {
            self.serial.waited_at.add(master.site, idle);
            self.serial.charge(master.site, rank.workers[pool.master].id(), idle);
        }
    }

    /// The estimator has seen serial stretches and queues as lateness too. They have counts of their own.
    fn separate_serial_and_locks(&mut self, job: &Job) {
        let Self { threads, serial, behind_locks, .. } = self;
        let (before, mut blamed) = (threads.late.value, Sums::default());
        threads
            .holdups
            .iter()
            .flat_map(Holdup::causes)
            .for_each(|(site, ticks)| blamed.add(site, ticks));
        // Outside a region, a line's lateness is all serial. Inside, it can be some of both.
        let share = |(&site, &ticks): (&SiteId, &f64)| {
            let blamed = blamed.0.get(&site).filter(|_| job.site(site).is_in_region);
            (site, blamed.map_or(1.0, |blamed| (ticks / blamed).min(1.0)))
        };
        let serial_shares: BTreeMap<_, _> = serial.waited_at.0.iter().map(share).collect();
        for holdup in &mut threads.holdups {
            holdup.split_off(|site| serial_shares.get(&site).copied().unwrap_or(0.0));
            let is_queue = |site| {
                matches!(
                    job.site(site).activity.wait_for_threads(),
                    Some(Detail::Lock | Detail::Gil)
                )
            };
            *behind_locks += holdup.split_off(|site| if is_queue(site) { 1.0 } else { 0.0 });
        }
        threads.holdups.retain(|holdup| holdup.total() > 0.0);
        // Where the estimator has missed part of the serial stretches, it took that for shared waiting.
        let (taken, shared) = (serial.total() + *behind_locks, threads.shared.total());
        let left = threads
            .holdups
            .iter()
            .map(Holdup::total)
            .sum::<f64>()
            .min((before + shared - taken).max(0.0));
        let less = |ticks: f64| (ticks - taken).max(0.0);
        threads.late = Interval::new(left, less(threads.late.low), less(threads.late.high));
        threads.shared = threads.shared.resized((less(before + shared) - left).min(shared));
    }

    pub fn holdups(&self) -> impl Iterator<Item = &Holdup> {
        self.ranks.holdups.iter().chain(&self.threads.holdups).chain([&self.serial, &self.locks])
    }
}
