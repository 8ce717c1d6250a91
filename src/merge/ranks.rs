//! Numbering a job's ranks, and telling which are missing or did not finish.

use std::collections::{BTreeMap, BTreeSet};

use super::clocks::Axis;
use super::failure::first_failure;
use super::warnings::some_of;
use crate::classify::{self, Property};
use crate::model::{COUNT_LIMIT, Code, Easing, Exit, Rank, Run, ranges};
use crate::store::{HostRecord, Journal, Manifest, RankKey, RankRecord};

/// Spawned worlds start again at rank 0, so each is numbered after the one before.
#[derive(Clone, Default)]
pub struct Numbering {
    /// Each world's first rank, and the size that its launcher stated.
    pub worlds: BTreeMap<String, (u32, u32)>,
}

fn records<'a>(
    journals: &[&'a Journal],
) -> impl Iterator<Item = (&'a HostRecord, &'a RankRecord)> + Clone {
    journals.iter().flat_map(|journal| journal.ranks.iter().map(|rank| (&journal.host, rank)))
}

impl Numbering {
    pub fn of(journals: &[&Journal], axis: &Axis) -> Self {
        // When each world started, its stated size, and how far its ranks reach.
        let mut worlds = BTreeMap::<&str, (u64, u32, u32)>::new();
        let started = records(journals).map(|(host, rank)| {
            (&rank.key, axis.place(host, rank.started), rank.world_size.unwrap_or(0))
        });
        let threads = journals.iter().flat_map(|journal| journal.threads.values());
        for (key, time, size) in started.chain(threads.map(|thread| (&thread.rank, u64::MAX, 0))) {
            let (first, stated, reach) = worlds.entry(&key.world).or_insert((u64::MAX, 0, 0));
            (*first, *stated) = (time.min(*first), size.max(*stated));
            *reach = key.rank.0.saturating_add(1).max(*reach).max(size);
        }
        let mut worlds: Vec<_> = worlds.into_iter().collect();
        worlds.sort_by_key(|(_, (started, ..))| *started);
        let mut next = 0u32;
        let numbered = worlds.into_iter().map(|(world, (_, stated, reach))| {
            let first = next;
            next = next.saturating_add(reach);
            (world.to_owned(), (first, stated))
        });
        Self { worlds: numbered.collect() }
    }

    /// Only Open MPI's hook reaches the ranks that a program starts.
    pub fn missed_spawn(&self, code: &Code) -> Option<String> {
        let spawns = code
            .functions
            .iter()
            .any(|function| classify::function_is(function, Property::MpiSpawn));
        (spawns && self.worlds.len() == 1).then(|| {
            "the program called MPI_Comm_spawn, and the spawned ranks are not in the profile. Only \
`hpcrun-rs mpiexec ...` with Open MPI follows them."
                .into()
        })
    }

    pub fn rank(&self, key: &RankKey) -> Rank {
        Rank(self.worlds.get(&key.world).map_or(0, |world| world.0).saturating_add(key.rank.0))
    }

    pub fn describe_run(
        &self,
        journals: &[&Journal],
        axis: &Axis,
        manifest: Option<&Manifest>,
        warnings: &mut Vec<String>,
    ) -> Run {
        let all = records(journals);
        let select = |keep: &dyn Fn(&RankRecord) -> bool| -> BTreeSet<Rank> {
            all.clone()
                .filter(|(_, rank)| keep(rank))
                .map(|(_, rank)| self.rank(&rank.key))
                .collect()
        };
        let mut ranks = select(&|rank| rank.refusal.is_none());
        let threads = journals.iter().flat_map(|journal| journal.threads.values());
        ranks.extend(threads.map(|thread| self.rank(&thread.rank)));
        let stated =
            self.worlds.values().flat_map(|&(first, size)| first..first.saturating_add(size));
        let stated = stated.take(COUNT_LIMIT as usize);
        let mut missing = select(&|rank| rank.refusal.is_some());
        let refused = missing.len();
        missing.extend(stated.map(Rank).filter(|rank| !ranks.contains(rank)));
        let ended_by_itself = |rank: &RankRecord| {
            rank.outcome.is_some_and(|o| !matches!(o.exit, Some(Exit::Signal(_))))
        };
        let end = manifest.and_then(|manifest| manifest.end.as_ref());
        // A journal that stops early lacks the ends of its ranks, but the front end has seen them.
        let have_all_ended = match end.and_then(|end| end.exit) {
            Some(Exit::Code(code)) => code == 0 || all.clone().count() == 1 && missing.is_empty(),
            _ => false,
        };
        let unfinished =
            select(&|rank| !(ended_by_itself(rank) || have_all_ended && rank.ended.is_none()));

        let starts = all.clone().map(|(host, rank)| axis.place(host, rank.started));
        let ends = all.clone().map(|(host, rank)| axis.place(host, rank.ended.unwrap_or(host.now)));
        let started = starts.min().unwrap_or(0);
        let first = all.clone().min_by_key(|(_, rank)| self.rank(&rank.key)).map(|(_, rank)| rank);
        let exit = match end {
            Some(end) => end.exit,
            None => exit_of(all.clone().map(|(_, rank)| rank)),
        };
        warnings.extend(self.refusals(journals));
        let mut seen = BTreeSet::new();
        let repeated: BTreeSet<_> = all
            .clone()
            .map(|(_, rank)| self.rank(&rank.key).0)
            .filter(|&rank| !seen.insert(rank))
            .collect();
        if !repeated.is_empty() {
            warnings.push(format!("more than one command was recorded as rank {}, so runs are mixed here. Give each its own -o.", ranges(repeated)));
        }
        let eased = journals.iter().filter_map(|Journal { host, .. }| {
            host.eased.map(|(time, period)| (axis.place(host, time), period))
        });
        let ends_of_ranks = all.clone().filter_map(|(host, rank)| {
            let nanos = axis.place(host, rank.ended?).saturating_sub(started);
            Some((nanos, self.rank(&rank.key), rank.outcome))
        });
        let is_whole =
            |journal: &&Journal| journal.file.is_closed && journal.file.damaged_bytes == 0;
        Run {
            command: manifest
                .map(|m| &m.command)
                .or(first.map(|rank| &rank.command))
                .cloned()
                .unwrap_or_default(),
            notes: manifest.map(|manifest| manifest.notes.clone()).unwrap_or_default(),
            started_unix_nanos: started,
            wall_nanos: end
                .map_or(ends.max().unwrap_or(0).saturating_sub(started), |end| end.wall_nanos),
            frequency: journals
                .first()
                .map(|j| j.host.frequency)
                .or(manifest.map(|m| m.measure.frequency))
                .unwrap_or(0),
            easing: eased.min().map(|(time, period_nanos)| Easing {
                after_nanos: time.saturating_sub(started),
                period_nanos,
            }),
            exit,
            first_failure: first_failure(ends_of_ranks.collect()),
            finished: !ranks.is_empty()
                && missing.is_empty()
                && unfinished.is_empty()
                && journals.iter().all(is_whole)
                && !matches!(exit, Some(Exit::Signal(_))),
            absent_ranks: (missing.len() - refused) as u32,
            paused_nanos: journals
                .iter()
                .flat_map(|journal| journal.threads.values())
                .map(|thread| thread.paused_nanos)
                .sum(),
            has_inner_launcher: journals.iter().any(|journal| journal.host.has_inner_launcher),
            is_damaged: journals.iter().any(|journal| journal.file.damaged_bytes > 0),
            ranks: ranks.into_iter().collect(),
            missing_ranks: missing.into_iter().collect(),
            unfinished_ranks: unfinished.into_iter().collect(),
        }
    }

    fn refusals(&self, journals: &[&Journal]) -> Vec<String> {
        let mut by_reason = BTreeMap::<&str, (BTreeSet<&str>, BTreeSet<u32>)>::new();
        for (host, rank) in records(journals) {
            if let Some(reason) = &rank.refusal {
                let (hosts, ranks) = by_reason.entry(reason).or_default();
                hosts.insert(&host.name);
                ranks.insert(self.rank(&rank.key).0);
            }
        }
        let describe = |(reason, (hosts, ranks)): (&str, (BTreeSet<&str>, _))| {
            format!("ranks {} on {} ran unprofiled: {reason}", ranges(ranks), some_of(hosts))
        };
        by_reason.into_iter().map(describe).collect()
    }
}

/// Without a front end: the first failure, or success once every rank has had it.
fn exit_of<'a>(ranks: impl Iterator<Item = &'a RankRecord> + Clone) -> Option<Exit> {
    RankRecord::first_failure(ranks.clone())
        .or_else(|| ranks.map(RankRecord::exit).reduce(Option::and).flatten())
}

pub fn nothing_measured(journals: &[&Journal], manifest: Option<&Manifest>) -> Option<String> {
    const NO_CALL: &str = "the run started paused, and no call of MPI_Pcontrol(1) was seen. The \
                           program must make one, with an MPI whose MPI_Pcontrol has a symbol";
    let mut threads = journals.iter().flat_map(|journal| journal.threads.values()).peekable();
    threads.peek()?;
    let starts_paused = manifest.is_some_and(|manifest| manifest.measure.starts_paused);
    let cause = if starts_paused { NO_CALL } else { "the run ended before --delay had passed" };
    let is_all_paused = threads.all(|thread| thread.measured_nanos == 0 && thread.paused_nanos > 0);
    is_all_paused.then(|| format!("nothing was measured: {cause}."))
}

/// Whether one of two runs was over before the other began.
pub fn are_apart(one: &Run, other: &Run) -> bool {
    let is_before =
        |a: &Run, b: &Run| a.started_unix_nanos.saturating_add(a.wall_nanos) < b.started_unix_nanos;
    !one.ranks.is_empty()
        && !other.ranks.is_empty()
        && (is_before(one, other) || is_before(other, one))
}

/// Warns of the journals that are not closed, once for each cause. `failure` says why a journal could not be written.
pub fn open_journals(
    journals: &[&Journal],
    axis: &Axis,
    started: u64,
    failure: impl Fn(&Journal) -> Option<String>,
) -> Vec<String> {
    let mut by_cause = BTreeMap::<_, (u64, BTreeSet<&str>)>::new();
    for journal @ Journal { host, file, .. } in journals {
        if !file.is_closed {
            let (until, hosts) =
                by_cause.entry(failure(journal)).or_insert((u64::MAX, BTreeSet::new()));
            *until = axis.place(host, host.now).min(*until);
            hosts.insert(&host.name);
        }
    }
    let describe = |(failure, (until, hosts)): (Option<String>, (u64, _))| {
        let unknown = "the job is still running, or the collector was killed or could not write";
        format!(
            "the journal of {} stops after {:.1} s, and later samples are missing: {}",
            some_of(hosts),
            until.saturating_sub(started) as f64 / 1e9,
            failure
                .map_or(unknown.into(), |failure| format!("it could not be written ({failure})")),
        )
    };
    by_cause.into_iter().map(describe).collect()
}
