//! Each journal's threads, with their costs on the job's call tree.

use std::collections::BTreeMap;

use indicatif::ProgressBar;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::accounting::{Account, Measured};
use super::code::{CodeBuilder, JournalPaths};
use super::counts::Counts;
use super::naming::ImageNames;
use super::ranks::Numbering;
use super::timeline::Thinning;
use super::{HostJournal, stage};
use crate::model::{Counter, Host, HostId, Id, Marker, NodeId, StackCounts, Thread};
use crate::store::{Cost, RankKey, ThreadRecord};

/// Where one journal's call paths are in the job's tree.
struct Paths {
    of_journal: Vec<Option<NodeId>>,
    damaged: NodeId,
    kernel: NodeId,
    unsampled: NodeId,
}

impl Paths {
    fn get(&self, own: NodeId) -> Option<NodeId> {
        *self.of_journal.get(own.index())?
    }
}

/// What all journals share.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub hosts: &'a [Host],
    pub counters: &'a [Counter],
    pub numbering: &'a Numbering,
    pub thinning: &'a Thinning<'a>,
}

/// By rank, then number.
pub fn combine(
    journals: &[HostJournal],
    job: Job,
    mut names: &[ImageNames],
    builder: &mut CodeBuilder,
    progress: &ProgressBar,
) -> Vec<Thread> {
    stage(progress, "joining call trees", 2 * journals.len());
    let (kernel, unsampled) = (builder.marker(Marker::Kernel), builder.marker(Marker::Unsampled));
    let paths = journals.iter().inspect(|_| progress.inc(1)).map(|host| {
        let mut paths = JournalPaths::default();
        builder.add_paths(&mut names, &host.journal, &host.journal.nodes, &mut paths);
        Paths {
            of_journal: paths.places(0).collect(),
            damaged: builder.damaged(),
            kernel,
            unsampled,
        }
    });
    let paths: Vec<_> = paths.collect();
    let per_journal = journals.par_iter().zip(&paths).flat_map_iter(|(journal, paths)| {
        let host = job.hosts.partition_point(|host| host.name < journal.host.name);
        progress.inc(1);
        threads_of(journal, HostId::from_index(host), paths, job)
    });
    let mut threads: Vec<_> = per_journal.collect();
    threads.sort_by_key(|thread| thread.rank);
    for rank in threads.chunk_by_mut(|a, b| a.rank == b.rank) {
        (0..).zip(rank).for_each(|(number, thread)| thread.number = number);
    }
    threads
}

/// Each rank's threads in order: those of its main process, then the rest, as created.
pub fn ranks_of(host: &HostJournal) -> Vec<Vec<&ThreadRecord>> {
    let mut by_rank = FxHashMap::<&RankKey, Vec<_>>::default();
    for thread in host.journal.threads.values() {
        by_rank.entry(&thread.rank).or_default().push(thread);
    }
    let mut ranks: Vec<_> = by_rank.into_values().collect();
    for threads in &mut ranks {
        // A rank can be a script, whose shell is not what people mean by its main thread.
        let loads_mpi = |thread: &&&ThreadRecord| {
            host.journal.processes.get(&thread.process).is_some_and(|process| process.loads_mpi)
        };
        let main = threads.iter().find(loads_mpi).map(|thread| thread.process);
        threads.sort_by_key(|thread| Some(thread.process) != main);
    }
    ranks.sort_by_key(|threads| threads[0].id);
    ranks
}

fn account(
    host: &HostJournal,
    threads: &[&ThreadRecord],
    costs: &FxHashMap<u32, Vec<&Cost>>,
) -> Account {
    let journal = &host.journal;
    // The CPU clocks cannot tell the measured part of a run from the rest.
    let has_paused = threads.iter().any(|thread| thread.paused_nanos > 0);
    let measured = threads.iter().map(|thread| Measured {
        sampled: costs.get(&thread.id).into_iter().flatten().map(|cost| cost.nanos).sum(),
        cpu: if has_paused { thread.measured_nanos } else { thread.cpu_nanos },
        leftover: thread.leftover_nanos,
    });
    let measured: Vec<_> = measured.collect();
    if has_paused {
        return Account::of(&measured, measured.iter().map(|thread| thread.cpu).sum(), None);
    }
    let processes: FxHashSet<_> = threads.iter().map(|thread| thread.process).collect();
    let corrections = processes.iter().filter_map(|id| journal.processes.get(id));
    let followed = threads.iter().map(|thread| thread.cpu_nanos).sum::<u64>();
    let followed = followed.saturating_add_signed(corrections.map(|p| p.cpu_correction).sum());
    let own = journal.ranks.iter().filter(|rank| rank.key == threads[0].rank);
    let usage =
        own.map(|rank| rank.outcome?.cpu).reduce(|a, b| Some((a?.0 + b?.0, a?.1 + b?.1))).flatten();
    let clock = match usage {
        Some((user, system)) if processes.len() == 1 => user + system,
        // The usage lacks any child that was not waited for.
        Some((user, system)) => followed.max(user + system),
        None => followed,
    };
    let system = usage.map(|(user, system)| system + clock.saturating_sub(user + system));
    Account::of(&measured, clock, system)
}

fn threads_of(
    journal: &HostJournal,
    host: HostId,
    paths: &Paths,
    Job { counters, numbering, thinning, .. }: Job,
) -> Vec<Thread> {
    let mut costs = FxHashMap::<u32, Vec<&Cost>>::default();
    journal
        .journal
        .costs
        .values()
        .for_each(|cost| costs.entry(cost.thread).or_default().push(cost));
    let ranks = ranks_of(journal);
    let mut accounts: Vec<_> =
        ranks.iter().map(|threads| account(journal, threads, &costs)).collect();
    let record = &journal.host;
    let missed =
        (record.lost_samples + record.throttled_samples) as f64 * 1e9 / f64::from(record.frequency);
    let doubt = if record.samples_kernel || journal.journal.damaged_bytes > 0 {
        1.0
    } else {
        missed / accounts.iter().map(Account::kernel).sum::<f64>().max(1.0)
    };
    accounts.iter_mut().for_each(|account| account.doubt_kernel(doubt));

    let counts = Counts::of(&journal.journal);
    let place = |node: Option<NodeId>| {
        node.map_or(paths.unsampled, |node| paths.get(node).unwrap_or(paths.damaged))
    };
    let mut waits = FxHashMap::<u32, BTreeMap<NodeId, u64>>::default();
    // Without its path, a wait's state is unknown too.
    for (&(thread, node), &nanos) in &journal.journal.waits {
        if let Some(node) = paths.get(node) {
            *waits.entry(thread).or_default().entry(node).or_default() += nanos;
        }
    }
    let mut threads = Vec::new();
    for (records, account) in ranks.iter().zip(&accounts) {
        for (record, unseen) in records.iter().zip(&account.threads) {
            let mut stacks = StackCounts::default();
            let mut sums = FxHashMap::<NodeId, u64>::default();
            for cost in costs.get(&record.id).into_iter().flatten() {
                let node = paths.get(cost.node);
                let lost = StackCounts { broken: cost.stacks.samples(), ..StackCounts::default() };
                stacks += if node.is_some() { cost.stacks } else { lost };
                *sums.entry(node.unwrap_or(paths.damaged)).or_default() +=
                    (cost.nanos as f64 * account.sample_scale) as u64;
            }
            *sums.entry(paths.kernel).or_default() += unseen.kernel as u64;
            *sums.entry(paths.unsampled).or_default() += unseen.unsampled as u64;
            let mut costs: Vec<_> = sums.into_iter().filter(|(_, nanos)| *nanos > 0).collect();
            costs.sort_unstable();
            let ThreadRecord { pid, tid, .. } = **record;
            let (rank, name) = (numbering.rank(&record.rank), record.name.clone());
            let tracks = journal.journal.tracks.get(&record.id).map_or(&[][..], Vec::as_slice);
            let tick = |tick| thinning.tick(&journal.host, tick) as u32;
            let counts = counters
                .iter()
                .map(|counter| counts.count(record.id, &counter.name, place, tick))
                .collect();
            let creator = record
                .creator
                .and_then(|id| journal.journal.threads.get(&id))
                .map(|creator| creator.tid);
            threads.push(Thread {
                rank,
                host,
                pid,
                tid,
                creator,
                name,
                cpus: record.cpus.clone(),
                stacks,
                costs,
                waits: waits.remove(&record.id).into_iter().flatten().collect(),
                timeline: thinning.spans(&journal.host, tracks, |node| place(Some(node))),
                counts,
                ..Thread::default()
            });
        }
    }
    threads
}
