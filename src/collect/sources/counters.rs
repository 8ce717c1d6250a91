//! The source of counter totals. It opens each thread's counters, and reads them at each flush.

use hpcrun_sampler::{Counter, Sampler, Start, TargetId, ThreadCounts};
use rustc_hash::FxHashMap;

use crate::collect::tasks::{State, Tasks};
use crate::store::{Batch, CounterRecord, Owner, Reading};

#[derive(Default)]
pub struct CounterSource {
    /// The counters of followed threads, by the kernel's thread id, until each thread's first
    /// record comes.
    waiting: FxHashMap<i32, ThreadCounts>,
    /// The counters of known threads, by the thread's id in the journal.
    threads: FxHashMap<u32, ThreadCounts>,
    has_described: bool,
}

fn counter_record(counter: &Counter) -> CounterRecord {
    let Counter { name, canonical, formula, sums, skips_cores, is_sampled, lack } = counter.clone();
    CounterRecord { name, canonical, formula, sums, skips_cores, is_sampled, lack }
}

impl CounterSource {
    pub fn follow(&mut self, tid: i32, counts: ThreadCounts) {
        self.waiting.insert(tid, counts);
    }

    /// Gives the new threads counters of their own, as far as descriptors allow.
    pub fn open_for_new_threads(&mut self, tasks: &mut Tasks, sampler: &Sampler) {
        for tid in std::mem::take(&mut tasks.new_threads) {
            let Some(thread) = tasks.threads.get_mut(&tid) else { continue };
            let (activity, record) = (&thread.activity, &mut thread.record);
            if let Some(mut counts) = self.waiting.remove(&tid) {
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

    /// Starts or stops each thread's counters to match its mode.
    pub fn switch(&mut self, tasks: &Tasks) {
        for thread in tasks.threads.values() {
            let counts = self.threads.entry(thread.record.id);
            counts.and_modify(|counts| counts.switch(thread.activity.mode.is_measuring));
        }
    }

    /// Must be called after [`Tasks::fill`], which adds the threads to `batch` and forgets those
    /// that have ended.
    pub fn fill(&mut self, batch: &mut Batch, sampler: &Sampler, tasks: &Tasks, last: bool) {
        if last || !std::mem::replace(&mut self.has_described, true) {
            batch.counters = sampler.plan().counters.iter().map(counter_record).collect();
            let left_out = sampler.plan().left_out.iter();
            batch
                .warnings
                .extend(left_out.map(|lack| format!("a set is short of a member: {lack}")));
        }
        let mut add_reading =
            |owner, (event, hpcrun_sampler::Reading { count, enabled, running })| {
                batch.readings.push(((owner, event), Reading { count, enabled, running }));
            };
        // Reading interrupts a running thread, so only those that have run are asked.
        for thread in &batch.threads {
            let counts = self.threads.get(&thread.id).into_iter().flat_map(ThreadCounts::read);
            counts.for_each(|reading| add_reading(Owner::Thread(thread.id), reading));
            if tasks.threads.get(&thread.tid).is_none_or(|alive| alive.record.id != thread.id) {
                self.threads.remove(&thread.id);
            }
        }
        for target in (0..sampler.targets()).filter(|_| last) {
            sampler
                .totals(TargetId(target))
                .for_each(|reading| add_reading(Owner::Target(target), reading));
        }
    }
}
