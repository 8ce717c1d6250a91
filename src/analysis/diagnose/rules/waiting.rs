//! Findings about waiting: late ranks and threads, communication, serial code, locks, I/O, sleep
//! and MPI's start.

use std::collections::BTreeMap;

use crate::analysis::diagnose::blame::{Blame, Delay};
use crate::analysis::diagnose::findings::{Findings, NOTABLE_SHARE, listed};
use crate::analysis::diagnose::sums::Sums;
use crate::analysis::diagnose::waiting::Waiting;
use crate::analysis::diagnose::worker_timelines::{Activity, SiteId, WorkerId};
use crate::classify::{self, Detail, Property};

/// Sleep needs this larger share of the workers' time, because programs often sleep on purpose.
const NOTABLE_SLEEP: f64 = 0.2;
/// Every job has a start, so it is a finding only where it is long in itself.
const LONG_START_SECONDS: f64 = 5.0;

fn ranks(who: &Sums<WorkerId>) -> String {
    listed("rank", who.main_keys().iter().map(|who| who.rank.0))
}

impl Findings<'_> {
    fn threads(&self, who: &Sums<WorkerId>) -> String {
        let threads = listed("thread", who.main_keys().iter().map(|who| who.thread));
        if self.job.ranks.len() == 1 { threads } else { format!("{threads} of {}", ranks(who)) }
    }

    fn starvation_caveat(&self, who: &str, ticks: f64) -> String {
        format!(
            "But {who} waited {} for a CPU, probably behind other programs, which looks the same. To tell, run on idle cores.",
            self.amount(ticks)
        )
    }

    /// Adds a caveat to `text` if the late participants waited for a CPU for over half as long as
    /// they were late. The two times are compared over the whole run. Any thread can hold up its
    /// rank, so a rank counts with its most starved thread.
    fn with_caveat(&self, text: String, delay: &Delay, is_of_ranks: bool) -> String {
        let (mut starved, mut explained) = (0.0, 0.0);
        for (&who, &blamed) in &delay.late.0 {
            let threads =
                who..=if is_of_ranks { WorkerId { thread: u32::MAX, ..who } } else { who };
            let own = self.starved.0.range(threads).fold(0.0, |most, one| one.1.max(most));
            starved += own;
            explained += blamed * (own / delay.late_for.0[&who]).min(1.0);
        }
        match 2.0 * explained > delay.late.total() {
            true => format!("{text} {}", self.starvation_caveat("the late ones", starved)),
            false => text,
        }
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
            let (causes, waits) = (delay.causes(), delay.waited_at.ranked());
            let (cause, wait) = (self.job.site(causes[0].0), self.job.site(waits[0].0));
            let amount = self.amount(delay.total());
            let wait_places = self.places(&waits);
            let cause_places = self.places(&causes);
            let (waiting, late) = (ranks(&delay.waited), ranks(&delay.late));
            let callee = wait.callee.map(|id| self.job.selected.code.function(id));
            let is_sending =
                callee.is_some_and(|callee| classify::function_is(callee, Property::MpiSend));
            let (kind, title) = match wait.activity {
                _ if cause.activity == Activity::Io => ("io", "Serial I/O"),
                _ if delay.is_rotating() => {
                    ("moving_imbalance", "Imbalance that moves between ranks")
                }
                Activity::Mpi(Detail::PointToPoint) if is_sending => {
                    ("late_receiver", "Late receiver")
                }
                Activity::Mpi(Detail::PointToPoint) => ("late_sender", "Late sender"),
                _ => ("imbalance", "Load imbalance"),
            };
            let text = match kind {
                "moving_imbalance" => format!(
                    "{title}: {late} are late in turn, in {cause_places}. The others wait {amount} in {wait_places}."
                ),
                _ => format!(
                    "{title}: {waiting} waited {amount} in {wait_places} for {late}, held up in {cause_places}."
                ),
            };
            self.add(kind, delay.total(), &[&causes, &waits], self.with_caveat(text, &delay, true));
            reported.push(causes[0].0);
        }
        reported
    }

    /// Reports waiting for which nobody was late. `advice` is given only if nothing suggests that a
    /// late participant went unseen.
    fn shared_waiting(&mut self, blame: &Blame, kind: &'static str, title: &str, advice: &str) {
        let total = blame.shared.total();
        // On crowded CPUs the threads take turns, which alone makes all of them wait at once.
        if self.is_notable(total) && self.discount == 1.0 {
            let profile = self.job.selected.profile;
            let is_thinned = self.job.tick_seconds * f64::from(profile.run.frequency) > 1.5;
            let caveat = if self.is_partial {
                "Not all ranks are in view, so one of the others may be late."
            } else if 2.0 * blame.unresolved > total && is_thinned {
                &format!(
                    "Each wait is too brief for this long run's timeline, with an instant every {:.0} ms, so imbalance that changes as quickly would look the same. To tell, record with a short --duration.",
                    1e3 * self.job.tick_seconds
                )
            } else if 2.0 * blame.unresolved > total {
                "Each wait is too brief for the samples, so imbalance that changes as quickly would look the same."
            } else if 2.0 * self.starved.total() > total {
                &self.starvation_caveat("workers", self.starved.total())
            } else {
                advice
            };
            let places = self.places(&blame.shared.ranked());
            self.add(
                kind,
                total,
                &[&blame.shared.ranked()],
                format!(
                    "{title} {} in {places}, with nobody seen to be late. {caveat}",
                    self.amount(total)
                ),
            );
        }
    }

    /// Applies every rule of this module.
    pub fn add_waiting(&mut self, waiting: &Waiting) {
        let mut reported = self.late_ranks(&waiting.mpi);
        let advice = "That is the cost of moving the data, so balancing the work will not help.";
        self.shared_waiting(
            &waiting.mpi,
            "communication",
            "Communication: the ranks spend",
            advice,
        );
        let advice = "Fewer and larger regions would cost less.";
        self.shared_waiting(
            &waiting.barriers,
            "openmp_overhead",
            "OpenMP overhead: the threads spend",
            advice,
        );
        self.late_threads(&waiting.barriers);
        reported.extend(self.serial_code(&waiting.serial));
        self.contended_locks(waiting);
        self.io_and_sleep(waiting, &reported);
        self.slow_start(waiting);
    }

    fn late_threads(&mut self, barriers: &Blame) {
        for delay in self.grouped(barriers) {
            let waits = self.places(&delay.waited_at.ranked());
            let causes = self.places(&delay.causes());
            let waiting = self.threads(&delay.waited);
            let late = self.threads(&delay.late);
            let amount = self.amount(delay.total());
            let text = if delay.is_rotating() {
                format!(
                    "Unequal OpenMP work: {late} are late in turn, in {causes}. The others wait {amount} in {waits}."
                )
            } else {
                format!(
                    "Unequal OpenMP work: {waiting} waited {amount} in {waits} for {late}, held up in {causes}."
                )
            };
            self.add(
                "openmp_imbalance",
                delay.total(),
                &[&delay.causes(), &delay.waited_at.ranked()],
                self.with_caveat(text, &delay, false),
            );
        }
    }

    /// Returns the cause that the finding names, if there is one.
    fn serial_code(&mut self, serial: &Delay) -> Option<SiteId> {
        self.is_notable(serial.total()).then(|| {
            let (amount, places) = (self.amount(serial.total()), self.places(&serial.causes()));
            let text = format!(
                "Serial stretch: the other OpenMP threads idle for {amount} while one runs {places}."
            );
            self.add("serial", serial.total(), &[&serial.causes()], text);
            serial.causes()[0].0
        })
    }

    fn contended_locks(&mut self, waiting: &Waiting) {
        let locks = &waiting.locks;
        let locked = locks.total() + waiting.behind_locks.total();
        if self.is_notable(locked) {
            let (amount, places) = (self.amount(locked), self.places(&locks.waited_at.ranked()));
            let holders = Some(self.places(&locks.causes())).filter(|holders| !holders.is_empty());
            let holders = holders
                .map(|holders| format!(" while the others run {holders}"))
                .unwrap_or_default();
            let text = format!(
                "Contended lock or critical section: threads lose {amount}, queueing in {places}{holders}."
            );
            self.add("lock", locked, &[&locks.causes(), &locks.waited_at.ranked()], text);
        }
    }

    /// The sites in `reported` are the cause of another finding, and get no second one.
    fn io_and_sleep(&mut self, waiting: &Waiting, reported: &[SiteId]) {
        for (kind, sums, least, words) in [
            ("io", &waiting.io, NOTABLE_SHARE, "I/O takes"),
            (
                "blocked",
                &waiting.blocked,
                NOTABLE_SLEEP,
                "Threads are blocked, outside MPI and OpenMP, for",
            ),
        ] {
            let ranked = sums.ranked();
            if sums.total() >= least * self.capacity && !reported.contains(&ranked[0].0) {
                self.add(
                    kind,
                    sums.total(),
                    &[&ranked],
                    format!("{words} {}, in {}.", self.amount(sums.total()), self.places(&ranked)),
                );
            }
        }
    }

    fn slow_start(&mut self, waiting: &Waiting) {
        let each = waiting.starting * self.job.tick_seconds / self.job.workers().count() as f64;
        if self.is_notable(waiting.starting) && each >= LONG_START_SECONDS {
            let amount = self.amount(waiting.starting);
            let text = format!(
                "MPI_Init and MPI_Finalize take {amount}. Check the launcher and the file system."
            );
            self.add("start_up", waiting.starting, &[], text);
        }
    }
}
