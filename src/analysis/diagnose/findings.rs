//! Waiting that is worth a sentence.

use std::collections::BTreeMap;

use super::blame::{Blame, Delay, Sums, Who};
use super::lanes::{Doing, Job, Site, SiteId};
use super::waiting::Waiting;
use crate::analysis::category::Detail;
use crate::model::{Remark, ranges};

/// Cores of equal make differ by a few percent from moment to moment, which is no fault.
const NOTABLE_SHARE: f64 = 0.08;
/// Programs sleep on purpose more often than they wait by mistake.
const NOTABLE_SLEEP: f64 = 0.2;
/// Every job has a start, so it is a finding only where it is long in itself.
const LONG_START_SECONDS: f64 = 5.0;
const NAMED_RUNS: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: &'static str,
    /// Summed over threads.
    pub seconds: f64,
    pub text: String,
    /// The places that it is about, causes first.
    pub evidence: Vec<Site>,
}

impl Finding {
    pub fn remark(&self) -> Remark {
        Remark { kind: self.kind.into(), seconds: self.seconds, text: self.text.clone() }
    }
}

pub struct Writer<'a> {
    pub job: &'a Job<'a>,
    /// The ticks of all lanes together.
    pub capacity: f64,
    /// Below 1 on crowded CPUs: a thread that waits for a CPU in a barrier loses that time only once.
    pub discount: f64,
    /// The ticks of waiting for a CPU that the job's own threads do not explain.
    pub starved: Sums<Who>,
    /// Ranks are missing, left out or paused while others run, so a late one may be unseen.
    pub is_partial: bool,
    pub findings: Vec<Finding>,
}

/// `rank 3`, or `ranks 0-2,5`.
pub fn listed(noun: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let text = ranges(numbers.iter().copied());
    match text.match_indices(',').nth(NAMED_RUNS - 1) {
        Some((at, _)) => format!("{} {noun}s ({},…)", numbers.len(), &text[..at]),
        None => format!("{noun}{} {text}", if numbers.len() == 1 { "" } else { "s" }),
    }
}

fn ranks(who: &Sums<Who>) -> String {
    listed("rank", who.leaders().iter().map(|who| who.0.0))
}

impl Writer<'_> {
    pub fn is_notable(&self, ticks: f64) -> bool {
        ticks * self.discount >= NOTABLE_SHARE * self.capacity
    }

    /// `1.20 s (30% of the job)`
    pub fn amount(&self, ticks: f64) -> String {
        let ticks = ticks * self.discount;
        format!(
            "{:.2} s ({:.0}% of the job)",
            ticks * self.job.tick_seconds,
            100.0 * ticks / self.capacity
        )
    }

    /// Each of `ranked` gives its first place as evidence.
    pub fn add(
        &mut self,
        kind: &'static str,
        ticks: f64,
        ranked: &[&[(SiteId, f64)]],
        mut text: String,
    ) {
        text.get_mut(..1).into_iter().for_each(|first| first.make_ascii_uppercase());
        self.findings.push(Finding {
            kind,
            seconds: ticks * self.discount * self.job.tick_seconds,
            text,
            evidence: ranked
                .iter()
                .filter_map(|ranked| Some(self.job.site(ranked.first()?.0)))
                .collect(),
        });
    }

    /// The largest, and the next if it is at least half as large.
    fn places(&self, ranked: &[(SiteId, f64)]) -> String {
        let total: f64 = ranked.iter().map(|place| place.1).sum();
        let named = ranked.iter().take(2).filter(|place| 2.0 * place.1 >= ranked[0].1).map(
            |&(site, ticks)| {
                let (name, share) =
                    (self.job.site(site).name(self.job.selected.code), 100.0 * ticks / total);
                if share < 90.0 { format!("{name} [{share:.0}%]") } else { name }
            },
        );
        named.collect::<Vec<_>>().join(" and ")
    }

    fn threads(&self, who: &Sums<Who>) -> String {
        let threads = listed("thread", who.leaders().iter().map(|who| who.1));
        if self.job.ranks.len() == 1 { threads } else { format!("{threads} of {}", ranks(who)) }
    }

    fn doubt_by_starving(&self, who: &str, ticks: f64) -> String {
        format!(
            "But {who} waited {} for a CPU, probably behind other programs, which looks the same. To tell, run on idle cores.",
            self.amount(ticks)
        )
    }

    /// `text`, with a doubt if the want of a CPU could explain most of the lateness. Any thread
    /// can hold up its rank.
    fn with_doubt(&self, text: String, delay: &Delay, is_of_ranks: bool) -> String {
        let (mut starved, mut explained) = (0.0, 0.0);
        for (&who, &blamed) in &delay.late.0 {
            let threads = who..=if is_of_ranks { (who.0, u32::MAX) } else { who };
            let own = self.starved.0.range(threads).fold(0.0, |most, one| one.1.max(most));
            starved += own;
            explained += blamed * (own / delay.late_for.0[&who]).min(1.0);
        }
        match 2.0 * explained > delay.late.total() {
            true => format!("{text} {}", self.doubt_by_starving("the late ones", starved)),
            false => text,
        }
    }

    /// Waits with one cause are told together, and so are those too small to tell alone.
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

    /// Returns the causes that it has told of.
    pub fn late_ranks(&mut self, blame: &Blame) -> Vec<SiteId> {
        let mut told = Vec::new();
        for delay in self.grouped(blame) {
            let (causes, waits) = (delay.causes(), delay.waited_at.ranked());
            let (cause, wait) = (self.job.site(causes[0].0), self.job.site(waits[0].0));
            let (amount, wait_places, cause_places) =
                (self.amount(delay.total()), self.places(&waits), self.places(&causes));
            let (waiting, late) = (ranks(&delay.waited), ranks(&delay.late));
            let callee =
                wait.callee.map(|id| self.job.selected.code.function(id).name.to_lowercase());
            let is_sending = callee.is_some_and(|name| name.ends_with("send"));
            let (kind, title) = match wait.doing {
                _ if cause.doing == Doing::Io => ("io", "Serial I/O"),
                _ if delay.moves() => ("moving_imbalance", "Imbalance that moves between ranks"),
                Doing::Mpi(Detail::PointToPoint) if is_sending => {
                    ("late_receiver", "Late receiver")
                }
                Doing::Mpi(Detail::PointToPoint) => ("late_sender", "Late sender"),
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
            self.add(kind, delay.total(), &[&causes, &waits], self.with_doubt(text, &delay, true));
            told.push(causes[0].0);
        }
        told
    }

    fn shared(&mut self, blame: &Blame, kind: &'static str, [title, advice]: [&str; 2]) {
        let total = blame.shared.total();
        // Where threads take turns on a CPU, all wait at once for that reason.
        if self.is_notable(total) && self.discount == 1.0 {
            let profile = self.job.selected.profile;
            let is_thinned = self.job.tick_seconds * f64::from(profile.run.frequency) > 1.5;
            let doubt = if self.is_partial {
                "Not all ranks are in view, so one of the others may be late."
            } else if 2.0 * blame.unresolved > total && is_thinned {
                &format!(
                    "Each wait is too brief for this long run's timeline, with an instant every {:.0} ms, so imbalance that changes as quickly would look the same. To tell, record with a short --duration.",
                    1e3 * self.job.tick_seconds
                )
            } else if 2.0 * blame.unresolved > total {
                "Each wait is too brief for the samples, so imbalance that changes as quickly would look the same."
            } else if 2.0 * self.starved.total() > total {
                &self.doubt_by_starving("workers", self.starved.total())
            } else {
                advice
            };
            let places = self.places(&blame.shared.ranked());
            self.add(
                kind,
                total,
                &[&blame.shared.ranked()],
                format!(
                    "{title} {} in {places}, with nobody seen to be late. {doubt}",
                    self.amount(total)
                ),
            );
        }
    }

    /// `told` are causes that have their finding already.
    pub fn others(&mut self, waiting: &Waiting, mut told: Vec<SiteId>) {
        let advice = "That is the cost of moving the data, so balancing the work will not help.";
        self.shared(&waiting.mpi, "communication", ["Communication: the ranks spend", advice]);
        let advice = "Fewer and larger regions would cost less.";
        self.shared(
            &waiting.barriers,
            "openmp_overhead",
            ["OpenMP overhead: the threads spend", advice],
        );
        for delay in self.grouped(&waiting.barriers) {
            let (waits, causes) =
                (self.places(&delay.waited_at.ranked()), self.places(&delay.causes()));
            let (waiting, late, amount) = (
                self.threads(&delay.waited),
                self.threads(&delay.late),
                self.amount(delay.total()),
            );
            let text = if delay.moves() {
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
                self.with_doubt(text, &delay, false),
            );
        }
        let (serial, locks) = (&waiting.serial, &waiting.locks);
        if self.is_notable(serial.total()) {
            let (amount, places) = (self.amount(serial.total()), self.places(&serial.causes()));
            let text = format!(
                "Serial stretch: the other OpenMP threads idle for {amount} while one runs {places}."
            );
            self.add("serial", serial.total(), &[&serial.causes()], text);
            told.push(serial.causes()[0].0);
        }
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
            if sums.total() >= least * self.capacity && !told.contains(&ranked[0].0) {
                self.add(
                    kind,
                    sums.total(),
                    &[&ranked],
                    format!("{words} {}, in {}.", self.amount(sums.total()), self.places(&ranked)),
                );
            }
        }
        let each = waiting.starting * self.job.tick_seconds / self.job.lanes().count() as f64;
        if self.is_notable(waiting.starting) && each >= LONG_START_SECONDS {
            let amount = self.amount(waiting.starting);
            let text = format!(
                "MPI_Init and MPI_Finalize take {amount}. Check the launcher and the file system."
            );
            self.add("start_up", waiting.starting, &[], text);
        }
    }
}
