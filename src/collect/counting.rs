//! The counters' totals, on their way from the kernel to the journal.

use hpcrun_sampler::{Counter, Sampler, Start, TargetId, ThreadCounts};
use rustc_hash::FxHashMap;

use super::activity::State;

use super::tasks::Tasks;
use crate::store::{Batch, CounterRecord, Owner, Reading};

#[derive(Default)]
pub struct Counting {
    /// By thread id: those of followed threads, until their first record comes.
    waiting: FxHashMap<i32, ThreadCounts>,
    threads: FxHashMap<u32, ThreadCounts>,
    has_described: bool,
}

fn described(counter: &Counter) -> CounterRecord {
    let Counter { name, canonical, formula, sums, skips_cores, is_sampled, lack } = counter.clone();
    CounterRecord { name, canonical, formula, sums, skips_cores, is_sampled, lack }
}

impl Counting {
    pub fn follow(&mut self, tid: i32, counts: ThreadCounts) {
        self.waiting.insert(tid, counts);
    }

    /// Gives the threads that are new their own events, as far as descriptors allow.
    pub fn adopt(&mut self, tasks: &mut Tasks, sampler: &Sampler) {
        for tid in std::mem::take(&mut tasks.born) {
            let Some(thread) = tasks.threads.get_mut(&tid) else { continue };
            let (activity, record) = (&thread.activity, &mut thread.record);
            if let Some(counts) = self.waiting.remove(&tid) {
                counts.switch(activity.mode.is_measuring);
                record.is_counted_from_start = true;
                self.threads.insert(record.id, counts);
            } else if activity.state() != State::Ended {
                let start = if activity.mode.is_measuring { Start::Now } else { Start::Later };
                let Some(counts) = sampler.count_thread(tid, start, self.threads.len()) else {
                    continue;
                };

                self.threads.insert(record.id, counts);
            }
        }
    }

    /// Starts or stops each thread's events, as its mode now is.
    pub fn switch(&self, tasks: &Tasks) {
        for thread in tasks.threads.values() {
            let counts = self.threads.get(&thread.record.id);
            counts.inspect(|counts| counts.switch(thread.activity.mode.is_measuring));
        }
    }

    /// `batch` must have its threads, and `tasks` have forgotten those that ended.
    pub fn fill(&mut self, batch: &mut Batch, sampler: &Sampler, tasks: &Tasks, last: bool) {
        if last || !std::mem::replace(&mut self.has_described, true) {
            batch.counters = sampler.plan().counters.iter().map(described).collect();
            let left_out = sampler.plan().left_out.iter();
            batch
                .warnings
                .extend(left_out.map(|lack| format!("a set is short of a member: {lack}")));
        }
        let mut note = |owner, (event, hpcrun_sampler::Reading { count, enabled, running })| {
            batch.readings.push(((owner, event), Reading { count, enabled, running }));
        };
        // Reading interrupts a running thread, so only those that have run are asked.
        for thread in &batch.threads {
            let counts = self.threads.get(&thread.id).into_iter().flat_map(ThreadCounts::read);
            counts.for_each(|reading| note(Owner::Thread(thread.id), reading));
            if tasks.threads.get(&thread.tid).is_none_or(|alive| alive.record.id != thread.id) {
                self.threads.remove(&thread.id);
            }
        }
        for target in (0..sampler.targets()).filter(|_| last) {
            sampler
                .totals(TargetId(target))
                .for_each(|reading| note(Owner::Target(target), reading));
        }
    }
}
