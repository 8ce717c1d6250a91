//! From one journal's sums to its threads, with their costs on the job's call tree.

use rustc_hash::{FxHashMap, FxHashSet};

use super::accounting::{Account, Measured};
use super::code::{JournalIds, Markers};
use super::counts::{Counts, Sampled};
use super::reported::{Reported, ThreadReported};
use super::totals::shares;
use crate::model::{
    Costs, Counter, Id, LabelledSamples, NodeId, PathSums, Span, StackCounts, Thinning, Thread,
    Timeline,
};
use crate::store::{Journal, Pile, RankKey, Sums, ThreadRecord, ThreadSums};

/// A stretch of one journal: the whole run, or one second of a job that is still running.
pub struct Interval<'a> {
    /// The journal up to the end of the interval.
    pub journal: &'a Journal,
    /// The samples of the interval alone.
    pub sums: &'a Sums,
    pub ids: &'a JournalIds,
    /// Which of the journal's ticks the profile keeps.
    pub thinning: Thinning,
    /// What the intervals before have shown. `None` if this is the whole of a finished run.
    pub reported: Option<&'a mut Reported>,
}

/// Each rank's threads in order: those of its main process, then the rest, as created.
pub fn ranks_of(journal: &Journal) -> Vec<Vec<&ThreadRecord>> {
    let mut by_rank = FxHashMap::<&RankKey, Vec<_>>::default();
    for thread in journal.threads.values() {
        by_rank.entry(&thread.rank).or_default().push(thread);
    }
    let mut ranks: Vec<_> = by_rank.into_values().collect();
    for threads in &mut ranks {
        // A rank can be a script, whose shell is not what people mean by its main thread.
        let loads_mpi = |thread: &&&ThreadRecord| {
            journal.processes.get(&thread.process).is_some_and(|process| process.loads_mpi)
        };
        let main = threads.iter().find(loads_mpi).map(|thread| thread.process);
        threads.sort_by_key(|thread| Some(thread.process) != main);
    }
    ranks.sort_by_key(|threads| threads[0].id);
    ranks
}

/// For each rank that has ended, its user and system time. A rank can be recorded more than once.
fn usages(journal: &Journal) -> FxHashMap<&RankKey, Option<(u64, u64)>> {
    let mut usages = FxHashMap::default();
    for rank in &journal.ranks {
        let sum = usages.entry(&rank.key).or_insert(Some((0, 0)));
        let more = rank.outcome.and_then(|outcome| outcome.cpu);
        *sum = sum.zip(more).map(|(a, b)| (b.0.saturating_add(a.0), b.1.saturating_add(a.1)));
    }
    usages
}

/// Sets the samples of one rank's `threads` against its CPU time.
fn account(journal: &Journal, threads: &[&ThreadRecord], usage: Option<(u64, u64)>) -> Account {
    // The CPU clocks cannot tell the measured part of a run from the rest.
    let has_paused = threads.iter().any(|thread| thread.paused_nanos > 0);
    let measured = threads.iter().map(|thread| {
        let sampled = journal.sums.sampled(thread.id);
        let cpu = match has_paused {
            true => measured_cpu(
                [thread.measured_nanos, thread.paused_nanos],
                thread.cpu_nanos,
                sampled,
            ),
            false => thread.cpu_nanos,
        };
        Measured { sampled, cpu, leftover: thread.leftover_nanos }
    });
    let measured: Vec<_> = measured.collect();
    if has_paused {
        return Account::of(&measured, measured.iter().map(|thread| thread.cpu).sum(), None);
    }
    let mut processes: Vec<_> = threads.iter().map(|thread| thread.process).collect();
    processes.sort_unstable();
    processes.dedup();
    let corrections = processes.iter().filter_map(|id| journal.processes.get(id));
    let followed = threads.iter().map(|thread| thread.cpu_nanos).sum::<u64>();
    let followed = followed.saturating_add_signed(corrections.map(|p| p.cpu_correction).sum());
    let clock = match usage {
        Some((user, system)) if processes.len() == 1 => user + system,
        // The usage lacks any child that was not waited for.
        Some((user, system)) => followed.max(user + system),
        None => followed,
    };
    let system = usage.map(|(user, system)| system + clock.saturating_sub(user + system));
    Account::of(&measured, clock, system)
}

/// One account for each of the `ranks`. Time without samples is the kernel's only if nothing else
/// explains it.
fn accounts(journal: &Journal, ranks: &[Vec<&ThreadRecord>]) -> Vec<Account> {
    let usages = usages(journal);
    let usage = |threads: &[&ThreadRecord]| *usages.get(&threads[0].rank)?;
    let mut accounts: Vec<_> = ranks.iter().map(|own| account(journal, own, usage(own))).collect();
    let doubt = if journal.host.samples_kernel || journal.file.damaged_bytes > 0 {
        1.0
    } else {
        journal.host.missed_nanos as f64
            / accounts.iter().map(Account::kernel).sum::<f64>().max(1.0)
    };
    accounts.iter_mut().for_each(|account| account.doubt_kernel(doubt));
    accounts
}

/// `nanos` times `scale`, such that samples of one `period` still weigh the same, which packs well.
#[inline(always)]
fn scaled(nanos: u64, period: u64, scale: f64) -> u64 {
    if scale == 1.0 {
        return nanos;
    }
    let rest = match nanos % period {
        0 => 0,
        rest => (rest as f64 * scale) as u64,
    };
    nanos / period * (period as f64 * scale) as u64 + rest
}

/// Splits a thread's `nanos` in the kernel among the paths on which it was `seen` to go in. What is
/// beyond those, such as the time of its exit, goes to the path `stackless`.
fn place_kernel_time(nanos: u64, seen: &Costs, stackless: NodeId) -> Vec<(NodeId, u64)> {
    let (paths, weights): (Vec<_>, Vec<_>) = seen.iter().unzip();
    let placed = nanos.min(seen.total());
    paths.into_iter().zip(shares(placed, &weights)).chain([(stackless, nanos - placed)]).collect()
}

/// Counts as broken the share of the samples whose paths were in a damaged chunk.
fn with_lost_paths(stacks: StackCounts, share: f64) -> StackCounts {
    let mut lost = (stacks.samples() as f64 * share).round() as u64;
    let [exact, recovered, uncertain] =
        [stacks.exact, stacks.recovered, stacks.uncertain].map(|count| {
            let taken = count.min(lost);
            lost -= taken;
            count - taken
        });
    StackCounts {
        exact,
        recovered,
        uncertain,
        broken: stacks.samples() - exact - recovered - uncertain,
    }
}

/// The time on a CPU that its clock did not count: a hypervisor ran something else. The two
/// measures always differ a little.
fn stolen(on_cpu: u64, cpu_nanos: u64) -> u64 {
    let beyond = on_cpu.saturating_sub(cpu_nanos);
    if beyond > (cpu_nanos / 100).max(5_000_000) { beyond } else { 0 }
}

/// The CPU time of the measured part, from the times on a CPU. Stolen time is known only for the
/// whole run, so that part loses its share, as far as it has time without samples.
fn measured_cpu([measured, paused]: [u64; 2], cpu_nanos: u64, sampled: u64) -> u64 {
    let on_cpu = measured.saturating_add(paused);
    let share = stolen(on_cpu, cpu_nanos) as f64 * measured as f64 / on_cpu.max(1) as f64;
    measured - (share as u64).min(measured.saturating_sub(sampled))
}

/// A thread's part of what its rank held at its peak.
pub fn held_by(
    journal: &Journal,
    thread: &ThreadRecord,
    ids: &JournalIds,
    markers: Markers,
) -> impl Iterator<Item = LabelledSamples> {
    let all = journal.held.get(&thread.rank).into_iter().flat_map(|own| &own.samples);
    all.filter(|own| own.thread == thread.id).filter_map(move |own| {
        let place = |node: NodeId| {
            ids.paths.get(node.index()).copied().flatten().unwrap_or(markers.damaged)
        };
        let amounts = own.amounts.iter().map(|(node, bytes)| (place(node), bytes)).collect();
        Some(LabelledSamples {
            measurement: *ids.measurements.get(&own.of)?,
            counts: Costs::default(),
            amounts,
        })
    })
}

/// The threads of each rank together, each with its record. A running job has only those of which
/// anything is new. Names, bindings, ranks and hosts are left for the caller.
pub fn threads_of<'a>(
    interval: Interval<'a>,
    counters: &[Counter],
    markers: Markers,
) -> Vec<(&'a ThreadRecord, Thread)> {
    let Interval { journal, sums, ids, thinning, mut reported } = interval;
    let (ranks, counts) = (ranks_of(journal), Counts::of(journal));
    let find = |node: NodeId| *ids.paths.get(node.index())?;
    let place = |node: Option<NodeId>| {
        node.map_or(markers.unsampled, |node| find(node).unwrap_or(markers.damaged))
    };
    let placed = |pile: &Pile| -> Costs {
        pile.iter().map(|(node, cost)| (place(Some(node)), cost)).collect()
    };
    let is_complete = journal.host.lost_samples == 0 && journal.file.damaged_bytes == 0;
    let (period, is_running) = (journal.host.first_period(), reported.is_some());
    let (mut scratch, no_samples) = (PathSums::default(), ThreadSums::default());
    let ended = journal.ranks.iter().filter(|rank| rank.outcome.is_some()).map(|rank| &rank.key);
    let ended: FxHashSet<_> = ended.collect();
    let take_sums = |scratch: &mut PathSums| match is_running {
        true => Costs::unpacked(scratch.take_list()),
        false => scratch.take(),
    };
    let mut threads = Vec::with_capacity(sums.threads.len());
    for (records, account) in ranks.iter().zip(accounts(journal, &ranks)) {
        let awaits_samples = is_running && !ended.contains(&records[0].rank);
        for (&record, unseen) in records.iter().zip(&account.threads) {
            let Some(own) = sums.threads.get(&record.id).or((!is_running).then_some(&no_samples))
            else {
                continue;
            };
            let mut nothing = ThreadReported::default();
            let reported = match &mut reported {
                Some(all) => all.entry(record.id).or_default(),
                None => &mut nothing,
            };

            let mut lost = 0.0;
            for piece in own.on_cpu.pieces() {
                let period = piece.unit().unwrap_or(period);
                for (node, nanos) in piece.iter() {
                    let node = find(node).unwrap_or_else(|| {
                        lost += nanos as f64 / own.on_cpu.total() as f64;
                        markers.damaged
                    });
                    scratch.add(node, scaled(nanos, period, account.sample_scale));
                }
            }
            let (kernel, unsampled) = (unseen.kernel as u64, unseen.unsampled as u64);
            let unseen = reported.unseen.rise_to(kernel.saturating_add(unsampled));
            let unsampled = reported.unsampled.rise_to(unsampled).min(unseen);
            let in_kernel = placed(&own.in_kernel);
            scratch.add_all(place_kernel_time(unseen - unsampled, &in_kernel, markers.kernel));
            scratch.add(markers.unsampled, unsampled);
            let costs = take_sums(&mut scratch);

            // Without its path, a wait's state is unknown too, so it is left out.
            scratch
                .add_all(own.off_cpu.iter().filter_map(|(node, nanos)| Some((find(node)?, nanos))));
            // Stolen time shows only once it is a share of the whole run, so no one second can have it.
            if is_complete && !is_running {
                scratch.add(markers.runnable, stolen(record.measured_nanos, costs.total()));
            }

            let spans =
                own.tracks.iter().filter(|_| !is_running).flat_map(|track| track.spans(thinning));
            let spans = spans.map(|span| Span { node: place(Some(span.node)), ..span });
            let sampled = Sampled { thread: record.id, sums: own, place, thinning, awaits_samples };
            let labelled = own.labelled.iter().filter_map(|(id, samples)| {
                let (counts, amounts) = (placed(&samples.counts), placed(&samples.amounts));
                Some(LabelledSamples { measurement: *ids.measurements.get(id)?, counts, amounts })
            });
            let mut thread = Thread {
                pid: record.pid,
                tid: record.tid,
                creator: record.creator.and_then(|id| Some(journal.threads.get(&id)?.tid)),
                stacks: with_lost_paths(own.stacks, lost),
                costs,
                waits: take_sums(&mut scratch),
                timeline: Timeline::new(spans.collect()),
                counts: counters
                    .iter()
                    .map(|own| counts.count(&own.name, &sampled, reported))
                    .collect(),
                labelled: labelled
                    .chain(held_by(journal, record, ids, markers).filter(|_| !is_running))
                    .collect(),
                ..Thread::default()
            };
            thread.labelled.sort_by_key(|samples| samples.measurement);
            threads.push((record, thread));
        }
    }
    threads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernel_time_follows_its_stacks_as_far_as_they_reach() {
        let seen = [(NodeId(5), 300), (NodeId(6), 100)].into_iter().collect();
        let parts =
            |nanos| place_kernel_time(nanos, &seen, NodeId(0)).into_iter().map(|part| part.1);
        assert!(parts(200).eq([150, 50, 0]) && parts(1000).eq([300, 100, 600]));
    }

    #[test]
    fn a_paused_run_loses_its_share_of_stolen_time_but_no_sample() {
        const MS: u64 = 1_000_000;
        let cpu =
            |clock, sampled| measured_cpu([900 * MS, 300 * MS], clock * MS, sampled * MS) / MS;
        assert_eq!([cpu(1200, 600), cpu(1000, 600), cpu(1000, 880)], [900, 750, 880]);
    }
}
