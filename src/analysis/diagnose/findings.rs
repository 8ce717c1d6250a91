//! A finding, and the list that the rules add theirs to.

use super::sums::Sums;
use super::worker_timelines::{Job, Site, SiteId, WorkerId};
use crate::model::{StoredFinding, ranges};

/// A finding needs this share of the workers' time. Equal cores differ by a few percent from moment
/// to moment, which is no fault.
pub const NOTABLE_SHARE: f64 = 0.08;
/// A list of ranks, threads or CPUs is cut after this many ranges.
const NAMED_RANGES: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: &'static str,
    /// The time that is affected, summed over threads.
    pub seconds: f64,
    pub text: String,
    /// The places in the code that the finding is about, causes first.
    pub evidence: Vec<Site>,
}

impl Finding {
    pub fn remark(&self) -> StoredFinding {
        StoredFinding { kind: self.kind.into(), seconds: self.seconds, text: self.text.clone() }
    }
}

/// The findings so far, and what the rules need in order to weigh and word another.
pub struct Findings<'a> {
    pub job: &'a Job<'a>,
    /// The elapsed ticks times the number of workers.
    pub capacity: f64,
    /// A factor on all amounts. It is below 1 on crowded CPUs, so that waiting for a CPU inside a
    /// barrier is not counted twice.
    pub discount: f64,
    /// The ticks of waiting for a CPU that the job's own threads do not explain.
    pub starved: Sums<WorkerId>,
    /// Ranks are missing, left out or paused while others run, so a late one may be unseen.
    pub is_partial: bool,
    pub list: Vec<Finding>,
}

/// Formats numbers as `rank 3` or `ranks 0-2,5`.
pub fn listed(noun: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let text = ranges(numbers.iter().copied());
    match text.match_indices(',').nth(NAMED_RANGES - 1) {
        Some((at, _)) => format!("{} {noun}s ({},…)", numbers.len(), &text[..at]),
        None => format!("{noun}{} {text}", if numbers.len() == 1 { "" } else { "s" }),
    }
}

impl Findings<'_> {
    pub fn is_notable(&self, ticks: f64) -> bool {
        ticks * self.discount >= NOTABLE_SHARE * self.capacity
    }

    /// Formats ticks as `1.20 s (30% of the job)`.
    pub fn amount(&self, ticks: f64) -> String {
        let ticks = ticks * self.discount;
        format!(
            "{:.2} s ({:.0}% of the job)",
            ticks * self.job.tick_seconds,
            100.0 * ticks / self.capacity
        )
    }

    /// Adds a finding. The first site of each list in `ranked` becomes its evidence.
    pub fn add(
        &mut self,
        kind: &'static str,
        ticks: f64,
        ranked: &[&[(SiteId, f64)]],
        mut text: String,
    ) {
        text.get_mut(..1).into_iter().for_each(|first| first.make_ascii_uppercase());
        self.list.push(Finding {
            kind,
            seconds: ticks * self.discount * self.job.tick_seconds,
            text,
            evidence: ranked
                .iter()
                .filter_map(|ranked| Some(self.job.site(ranked.first()?.0)))
                .collect(),
        });
    }

    /// Names the largest site, and the next if that is at least half as large.
    pub fn places(&self, ranked: &[(SiteId, f64)]) -> String {
        let total: f64 = ranked.iter().map(|place| place.1).sum();
        let named = ranked.iter().take(2).filter(|place| 2.0 * place.1 >= ranked[0].1).map(
            |&(site, ticks)| {
                let name = self.job.site(site).name(self.job.selected.code);
                let share = 100.0 * ticks / total;
                if share < 90.0 { format!("{name} [{share:.0}%]") } else { name }
            },
        );
        named.collect::<Vec<_>>().join(" and ")
    }
}
