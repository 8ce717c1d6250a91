//! Each journal's threads, with their costs on the job's call tree.

use rustc_hash::{FxHashMap, FxHashSet};

use super::HostJournal;
use super::accounting::{Account, Measured};
use super::counts::Counts;
use super::plan::{Assignment, Plan};
use crate::model::{Id, NodeId, PathSums, StackCounts, Thread};
use crate::store::{RankKey, ThreadRecord, Times};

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

fn account(host: &HostJournal, threads: &[&ThreadRecord]) -> Account {
    let journal = &host.journal;
    // The CPU clocks cannot tell the measured part of a run from the rest.
    let has_paused = threads.iter().any(|thread| thread.paused_nanos > 0);
    let measured = threads.iter().map(|thread| {
        let own = journal.tallies.threads.get(&thread.id);
        let sampled = own.map_or(0, |own| own.times.on_cpu.total());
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

/// `nanos` times `scale`, such that samples of one `period` still weigh the same, which packs well.
fn scaled(nanos: u64, period: u64, scale: f64) -> u64 {
    if scale == 1.0 {
        return nanos;
    }
    nanos / period * (period as f64 * scale) as u64 + ((nanos % period) as f64 * scale) as u64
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

/// Each rank's together, and not numbered yet.
pub fn threads_of(own: &HostJournal, assignment: &Assignment, plan: &Plan) -> Vec<Thread> {
    let (HostJournal { host, journal }, ranks) = (own, ranks_of(own));
    let mut accounts: Vec<_> = ranks.iter().map(|threads| account(own, threads)).collect();
    let doubt = if host.samples_kernel || journal.damaged_bytes > 0 {
        1.0
    } else {
        host.missed_nanos as f64 / accounts.iter().map(Account::kernel).sum::<f64>().max(1.0)
    };
    accounts.iter_mut().for_each(|account| account.doubt_kernel(doubt));

    let (counts, markers, nothing) = (Counts::of(journal), plan.markers, Times::default());
    let find = |node: NodeId| *assignment.paths.get(node.index())?;
    let place = |node: Option<NodeId>| {
        node.map_or(markers.unsampled, |node| find(node).unwrap_or(markers.damaged))
    };
    let tick = |tick| plan.thinning.tick(host, tick) as u32;
    let (period, mut sums) =
        ((1_000_000_000 / u64::from(host.frequency.max(1))).max(1), PathSums::default());
    let mut threads = Vec::with_capacity(journal.threads.len());
    for (records, account) in ranks.iter().zip(&accounts) {
        for (record, unseen) in records.iter().zip(&account.threads) {
            let times = journal.tallies.threads.get(&record.id).map_or(&nothing, |own| &own.times);
            let mut lost = 0.0;
            for (node, nanos) in times.on_cpu.iter() {
                let node = find(node).unwrap_or_else(|| {
                    lost += nanos as f64 / times.on_cpu.total() as f64;
                    markers.damaged
                });
                sums.add(node, scaled(nanos, period, account.sample_scale));
            }
            sums.add_all([
                (markers.kernel, unseen.kernel as u64),
                (markers.unsampled, unseen.unsampled as u64),
            ]);
            let costs = sums.take();
            let is_complete = host.lost_samples == 0 && journal.damaged_bytes == 0;
            let stolen = is_complete
                .then(|| (markers.runnable, stolen(record.measured_nanos, costs.total())));
            let counts = plan
                .counters
                .iter()
                .map(|counter| counts.count(record.id, &counter.name, place, tick));
            threads.push(Thread {
                rank: plan.numbering.rank(&record.rank),
                host: assignment.host,
                pid: record.pid,
                tid: record.tid,
                creator: record
                    .creator
                    .and_then(|id| journal.threads.get(&id))
                    .map(|creator| creator.tid),
                name: record.name.clone(),
                cpus: record.cpus.clone(),
                stacks: with_lost_paths(times.stacks, lost),
                costs,
                // Without its path, a wait's state is unknown too.
                waits: times
                    .off_cpu
                    .iter()
                    .filter_map(|(node, nanos)| Some((find(node)?, nanos)))
                    .chain(stolen)
                    .collect(),
                timeline: plan
                    .thinning
                    .spans(host, journal.tallies.tracks(record.id), |node| place(Some(node))),
                counts: counts.collect(),
                ..Thread::default()
            });
        }
    }
    threads
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paused_run_loses_its_share_of_stolen_time_but_no_sample() {
        const MS: u64 = 1_000_000;
        let cpu =
            |clock, sampled| measured_cpu([900 * MS, 300 * MS], clock * MS, sampled * MS) / MS;
        assert_eq!([cpu(1200, 600), cpu(1000, 600), cpu(1000, 880)], [900, 750, 880]);
    }
}
