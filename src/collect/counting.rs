//! The counters' totals, on their way from the kernel to the journal.

use hpcrun_sampler::{Counter, Ended, Sampler, TargetId};

use super::tasks::Tasks;
use crate::store::{Batch, CounterRecord, Reading, ReadingKey};

#[derive(Default)]
pub struct Counting {
    ended: Vec<(ReadingKey, Reading)>,
    has_described: bool,
}

fn stored(hpcrun_sampler::Reading { count, enabled, running }: hpcrun_sampler::Reading) -> Reading {
    Reading { count, enabled, running }
}

fn described(counter: &Counter) -> CounterRecord {
    let Counter { name, canonical, formula, sums, skips_cores, is_sampled, lack } = counter.clone();
    CounterRecord { name, canonical, formula, sums, skips_cores, is_sampled, lack }
}

impl Counting {
    /// A thread that is not known leaves its count in its target's sum.
    pub fn note_ended(&mut self, ended: Vec<Ended>, tasks: &Tasks) {
        self.ended.extend(ended.into_iter().filter_map(|Ended { target, tid, event, reading }| {
            let key = ReadingKey { target: target.0, event, thread: Some(tasks.id_of(tid)?) };
            Some((key, stored(reading)))
        }));
    }

    pub fn fill(&mut self, batch: &mut Batch, sampler: &Sampler, last: bool) {
        if last || !std::mem::replace(&mut self.has_described, true) {
            batch.counters = sampler.plan().counters.iter().map(described).collect();
            let left_out = sampler.plan().left_out.iter();
            batch
                .warnings
                .extend(left_out.map(|lack| format!("a set is short of a member: {lack}")));
        }
        batch.readings = std::mem::take(&mut self.ended);
        // Reading interrupts each running thread, so only those that have run are asked.
        let mut targets: Vec<_> = batch.threads.iter().map(|thread| thread.target).collect();
        targets.extend(batch.readings.iter().map(|(key, _)| key.target));
        targets.extend((0..sampler.targets()).filter(|_| last));
        targets.sort_unstable();
        targets.dedup();
        for target in targets {
            batch.readings.extend(sampler.totals(TargetId(target)).map(|(event, reading)| {
                (ReadingKey { target, event, thread: None }, stored(reading))
            }));
        }
    }
}
