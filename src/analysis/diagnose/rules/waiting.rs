//! Findings about waiting: late ranks and threads, communication, serial code, locks, I/O, sleep
//! and MPI's start.

use std::collections::BTreeMap;

use crate::analysis::diagnose::blame::{Blame, Delay};
use crate::analysis::diagnose::findings::{
    Doubt, Findings, NOTABLE_SHARE, Pattern, Places, Problem,
};
use crate::analysis::diagnose::waiting::Waiting;
use crate::analysis::diagnose::worker_timelines::{Activity, SiteId, WorkerId};
use crate::classify::{self, Detail, Property};

/// Sleep needs this larger share of the workers' time, because programs often sleep on purpose.
const NOTABLE_SLEEP: f64 = 0.2;
/// Every job has a start, so it is a finding only where it is long in itself.
const LONG_START_SECONDS: f64 = 5.0;

impl Findings<'_> {
    /// Adds a finding on a delay. It is in doubt if the late participants waited for a CPU for over
    /// half as long as they were late. The two times are compared over the whole run. Any thread can
    /// hold up its rank, so a rank counts with its most starved thread.
    fn add_late(&mut self, pattern: Pattern, delay: &Delay) {
        let is_of_ranks = !matches!(pattern, Pattern::Threads { .. });
        let (mut starved, mut explained) = (0.0, 0.0);
        for (&who, &blamed) in &delay.late.0 {
            let threads =
                who..=if is_of_ranks { WorkerId { thread: u32::MAX, ..who } } else { who };
            let own = self.starved.0.range(threads).fold(0.0, |most, one| one.1.max(most));
            starved += own;
            explained += blamed * (own / delay.late_for.0[&who]).min(1.0);
        }
        let doubt =
            (2.0 * explained > delay.late.total()).then(|| Doubt::Starved(self.cost(starved)));
        let problem = Problem::Late {
            pattern,
            waiting: delay.waited.main_keys(),
            late: delay.late.main_keys(),
            causes: self.places(&delay.causes()),
            waits: self.places(&delay.waited_at.ranked()),
        };
        self.add(problem, delay.total(), doubt);
    }

    /// Returns the notable delays. Delays with the same main cause are merged, and so are all those
    /// that are too small for a finding of their own.
    fn grouped(&self, blame: &Blame) -> Vec<Delay> {
        let mut by_cause = BTreeMap::<Option<SiteId>, Delay>::new();
        for delay in blame.delays.values() {
            by_cause.entry(delay.causes().first().map(|cause| cause.0)).or_default().absorb(delay);
        }
        let (mut groups, small): (Vec<_>, Vec<_>) =
            by_cause.into_values().partition(|delay| self.is_notable(delay.total()));
        let mut rest = Delay::default();
        small.iter().for_each(|delay| rest.absorb(delay));
        groups.extend(self.is_notable(rest.total()).then_some(rest));
        groups.retain(|delay| !delay.causes().is_empty());
        groups
    }

    /// Returns the main cause of each finding that it adds.
    fn late_ranks(&mut self, blame: &Blame) -> Vec<SiteId> {
        let mut reported = Vec::new();
        for delay in self.grouped(blame) {
            let cause = delay.causes()[0].0;
            let wait = self.job.site(delay.waited_at.ranked()[0].0);
            let callee = wait.callee.map(|id| self.job.selected.code.function(id));
            let is_sending =
                callee.is_some_and(|callee| classify::function_is(callee, Property::MpiSend));
            let pattern = match wait.activity {
                _ if self.job.site(cause).activity == Activity::Io => Pattern::SerialIo,
                _ if delay.is_rotating() => Pattern::Rotating,
                Activity::Mpi(Detail::PointToPoint) if is_sending => Pattern::Receiver,
                Activity::Mpi(Detail::PointToPoint) => Pattern::Sender,
                _ => Pattern::Imbalance,
            };
            self.add_late(pattern, &delay);
            reported.push(cause);
        }
        reported
    }

    /// Reports waiting for which nobody was late. It is in doubt if anything suggests that a late
    /// participant went unseen.
    fn shared_waiting(&mut self, blame: &Blame, problem: fn(Places) -> Problem) {
        let total = blame.shared.total();
        // On crowded CPUs the threads take turns, which alone makes all of them wait at once.
        if self.is_notable(total) && self.discount == 1.0 {
            let (tick_seconds, starved) = (self.job.tick_seconds, self.starved.total());
            let is_thinned =
                tick_seconds * f64::from(self.job.selected.profile.run.frequency) > 1.5;
            let doubt = if self.is_partial {
                Some(Doubt::UnseenRanks)
            } else if 2.0 * blame.unresolved > total {
                Some(if is_thinned {
                    Doubt::ThinnedTimeline { tick_seconds }
                } else {
                    Doubt::BriefWaits
                })
            } else {
                (2.0 * starved > total).then(|| Doubt::Starved(self.cost(starved)))
            };
            self.add(problem(self.places(&blame.shared.ranked())), total, doubt);
        }
    }

    /// Applies every rule of this module.
    pub fn add_waiting(&mut self, waiting: &Waiting) {
        let mut reported = self.late_ranks(&waiting.mpi);
        self.shared_waiting(&waiting.mpi, Problem::Communication);
        self.shared_waiting(&waiting.barriers, Problem::OpenMpOverhead);
        for delay in self.grouped(&waiting.barriers) {
            self.add_late(Pattern::Threads { is_rotating: delay.is_rotating() }, &delay);
        }
        reported.extend(self.serial_code(&waiting.serial));
        self.contended_locks(waiting);
        self.io_and_sleep(waiting, &reported);
        self.slow_start(waiting);
    }

    /// Returns the cause that the finding names, if there is one.
    fn serial_code(&mut self, serial: &Delay) -> Option<SiteId> {
        self.is_notable(serial.total()).then(|| {
            self.add(Problem::Serial(self.places(&serial.causes())), serial.total(), None);
            serial.causes()[0].0
        })
    }

    fn contended_locks(&mut self, waiting: &Waiting) {
        let locked = waiting.locks.total() + waiting.behind_locks.total();
        if self.is_notable(locked) {
            let causes = self.places(&waiting.locks.causes());
            let waits = self.places(&waiting.locks.waited_at.ranked());
            self.add(Problem::Lock { causes, waits }, locked, None);
        }
    }

    /// The sites in `reported` are the cause of another finding, and get no second one.
    fn io_and_sleep(&mut self, waiting: &Waiting, reported: &[SiteId]) {
        for (problem, sums, least) in [
            (Problem::Io as fn(_) -> _, &waiting.io, NOTABLE_SHARE),
            (Problem::Blocked, &waiting.blocked, NOTABLE_SLEEP),
        ] {
            let ranked = sums.ranked();
            if sums.total() >= least * self.capacity && !reported.contains(&ranked[0].0) {
                self.add(problem(self.places(&ranked)), sums.total(), None);
            }
        }
    }

    fn slow_start(&mut self, waiting: &Waiting) {
        let each = waiting.starting * self.job.tick_seconds / self.job.workers().count() as f64;
        if self.is_notable(waiting.starting) && each >= LONG_START_SECONDS {
            self.add(Problem::SlowStart, waiting.starting, None);
        }
    }
}
