//! Memory, files and GPUs: what a job uses beside CPU time.
//!
//! - `process` reads `/proc`, and `levels`, `sharing` and `rank` add that up into gauges.
//! - `host` and `cgroup` know the limit, and the kills for lack of memory.
//! - `touches`, `painting`, `census` and `holdings` find the call paths that hold the memory.
//! - `file_use` and `files` find the file that each path's time goes to.
//! - `gpus` asks NVIDIA's driver.

mod census;
mod cgroup;
mod file_use;
mod files;
mod gpus;
mod holdings;
mod host;
mod levels;
mod painting;
mod process;
mod rank;
mod sharing;
mod touches;

use std::time::{Duration, Instant};

use hpcrun_sampler::{FINE_TOUCH_PERIOD, Sampler, TargetId};
use hpcrun_unwinder::Indexer;
use rustc_hash::{FxHashMap, FxHashSet};

use self::files::Files;
use self::gpus::Gpus;
use self::host::Host;
use self::levels::{Resident, level_of};
use self::painting::Paint;
use self::process::Process;
use self::rank::Rank;
use self::sharing::Sharing;
use super::aggregator::{Aggregator, Measurements};
use super::clock::Clock;
use super::ranks::Slot;
use super::tasks::{Tasks, Thread};
use crate::link::Registration;
use crate::model::Quantity;
use crate::store::{Batch, Outcome};

/// Opening events for page faults gets this long after each drain.
const OPENING_TIME: Duration = Duration::from_millis(1);
/// A thread that has moved to another CPU gets events there this often, in nanoseconds, even while its
/// process's memory is steady.
const MOVING_PAUSE: u64 = 1_000_000_000;
/// A thread other than a process's first gets events once it has run for so many nanoseconds.
const LEAST_RUN: u64 = 500_000;
/// The same in a process that keeps making brief threads. Events would cost those more than they run.
const LEAST_RUN_AMONG_BRIEF: u64 = 10_000_000;
/// While memory changes, drains are at least this many nanoseconds apart.
const SHORTEST_PAUSE: u64 = 4_000_000;
/// A process that has touched so many times its rank's peak is using the same memory again and again.
const REFILLS: u64 = 2;

pub struct Resources {
    ranks: FxHashMap<Slot, Rank>,
    /// By process id, each with the number of its program.
    processes: FxHashMap<i32, (u32, Process)>,
    host: Host,
    sharing: Sharing,
    files: Files,
    gpus: Gpus,
    indexer: Indexer,
    /// The CPU time that the thread which drains has spent here, and the page faults that were sampled.
    pub spent_nanos: u64,
    touches: u64,
    updated_at: u64,
    /// When the next update is due at the latest, and the count of threads and programs at the last one.
    next_update: (u64, u32),
    /// Most updates can wait for the next drain. This is when one has to be made for them.
    pub next_drain: u64,
    moved_at: u64,
    warnings: Vec<String>,
}

/// The processes of each of these ranks.
fn by_rank<'a>(
    processes: &'a FxHashMap<i32, (u32, Process)>,
    slots: &FxHashSet<Slot>,
) -> FxHashMap<Slot, Vec<&'a Process>> {
    let mut by_rank: FxHashMap<_, Vec<_>> = slots.iter().map(|&slot| (slot, Vec::new())).collect();
    for (_, process) in processes.values() {
        by_rank.entry(process.slot).and_modify(|own| own.push(process));
    }
    by_rank
}

impl Resources {
    pub fn new(clock: &Clock) -> Self {
        Self {
            ranks: FxHashMap::default(),
            processes: FxHashMap::default(),
            host: Host::default(),
            sharing: Sharing::new(),
            files: Files::default(),
            gpus: Gpus::start(clock.clone()),
            indexer: Indexer::spawn(),
            spent_nanos: 0,
            touches: 0,
            updated_at: 0,
            next_update: (0, 0),
            next_drain: 0,
            moved_at: 0,
            warnings: Vec::new(),
        }
    }

    pub fn follow(&mut self, slot: Slot, rank: &Registration, now: u64, gauges: &mut Measurements) {
        let rank = Rank::new(rank.key.clone(), rank.pid, rank.is_attached, now);
        self.host.note_rank(&rank.cgroup, now, gauges);
        self.ranks.insert(slot, rank);
    }

    /// Takes a rank's end, and adds to it whether that was for lack of memory.
    pub fn end(&mut self, slot: Slot, outcome: &mut Outcome, now: u64, gauges: &mut Measurements) {
        let Some(rank) = self.ranks.get_mut(&slot) else { return };
        outcome.is_out_of_memory =
            outcome.exit.is_some_and(|exit| self.host.has_killed(&rank.cgroup, exit));
        self.next_update.0 = 0;
        let risen = rank.end(outcome, now, gauges);
        if risen > 0 {
            // The rank's processes may be gone by now, but still count for this moment.
            let (id, level) = (gauges.id(Quantity::Memory), level_of(&self.residents()));
            gauges.set(id, None, now, level + risen);
        }
    }

    fn residents(&self) -> Vec<Resident> {
        self.processes.values().map(|own| own.1.resident).collect()
    }

    /// Most drains bring no news of memory or files, and then an update would only cost time.
    pub fn is_due(&self, tasks: &Tasks, aggregator: &Aggregator, now: u64) -> bool {
        let in_kernel =
            aggregator.stretches.iter().filter(|own| own.is_in_kernel).map(|own| own.nanos);
        now + SHORTEST_PAUSE >= self.next_update.0
            || tasks.changes() != self.next_update.1
            || !aggregator.touches.is_empty()
            || in_kernel.sum::<u64>() >= SHORTEST_PAUSE
    }

    /// Called after a drain. `is_behind` says that samples still wait for their stacks.
    pub fn update(
        &mut self,
        tasks: &Tasks,
        aggregator: &mut Aggregator,
        is_behind: bool,
        clock: &Clock,
    ) {
        let now = clock.unix_now();
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.updated_at, now));
        let is_needed = !aggregator.touches.is_empty() || !aggregator.stretches.is_empty();
        let threads = tasks.threads.values().filter(|_| is_needed);
        let pids = threads.map(|thread| (thread.record.id, thread.record.pid)).collect();
        // A thread that has just begun, or has just been sampled, has events to be opened or renewed.
        let is_lively = !aggregator.touches.is_empty() || tasks.changes() != self.next_update.1;
        let mut changed = self.add_processes(tasks);
        let busiest = self.paint(&pids, aggregator);
        self.drop_processes(tasks, &mut changed);
        // A census may have run after a peak that no reading has shown yet, so a reading comes first.
        let counted = self.ranks.iter().filter(|own| own.1.has_counted()).map(|own| *own.0);
        let counted: FxHashSet<_> = counted.collect();
        let is_due =
            |own: &Process| own.due() <= now + SHORTEST_PAUSE || counted.contains(&own.slot);
        for (_, process) in self.processes.values_mut().filter(|own| is_due(&own.1)) {
            process.read(now);
            changed.insert(process.slot);
            if process.is_busy {
                self.files.watch(process.pid, true, clock);
            }
            self.warnings.extend(process.lack().filter(|lack| !self.warnings.contains(lack)));
        }
        for (pid, program, share) in self.sharing.take(now) {
            self.processes
                .get_mut(&pid)
                .filter(|own| own.0 == program)
                .into_iter()
                .for_each(|own| own.1.resident.share = share);
        }
        if !changed.is_empty() {
            self.add_up(&changed, now, &mut aggregator.measurements);
        }
        for (slot, rank) in &mut self.ranks {
            let lack = counted.contains(slot).then(|| rank.collect(now)).flatten();
            self.warnings.extend(lack.filter(|new| !self.warnings.contains(new)));
        }
        for (slot, all) in by_rank(&self.processes, &changed).into_iter().filter(|_| !is_behind) {
            self.ranks.entry(slot).and_modify(|rank| rank.count(&all, now, &self.indexer));
        }
        self.files.update(&pids, tasks, aggregator, clock);

        let readings = self.processes.values().map(|own| own.1.due());
        let soon = is_lively.then_some(now + 2 * SHORTEST_PAUSE);
        self.next_update = (readings.chain(soon).min().unwrap_or(now), tasks.changes());

        // A thread's events stop after some samples, so the next drain has to come before that.
        let for_faults = (busiest > 1).then(|| now + (elapsed * 16 / busiest).max(SHORTEST_PAUSE));
        let changing = self
            .processes
            .values()
            .filter(|own| !own.1.is_steady())
            .map(|own| own.1.due().max(now + SHORTEST_PAUSE));
        self.next_drain = changing.chain(for_faults).min().unwrap_or(u64::MAX);
        self.next_update.0 = self.next_update.0.min(self.next_drain);
    }

    /// Returns the ranks that have new processes, or new programs in them.
    fn add_processes(&mut self, tasks: &Tasks) -> FxHashSet<Slot> {
        let mut changed = FxHashSet::default();
        for (&pid, known) in tasks.processes.iter().filter(|own| own.1.is_alive()) {
            let Some(rank) = self.ranks.get_mut(&known.slot) else { continue };
            if self.processes.get(&pid).is_none_or(|own| own.0 != known.program) {
                let is_first = rank.main_thread.is_none();
                rank.main_thread =
                    rank.main_thread.or(tasks.threads.get(&pid).map(|own| own.record.id));
                rank.holdings.forget(pid);
                let new = Process::new(pid, known.slot, known.family, rank.is_attached && is_first);
                self.processes.insert(pid, (known.program, new));
                changed.insert(known.slot);
            }
        }
        changed
    }

    /// A rank's last processes stay until its wrapper has told its peak.
    fn drop_processes(&mut self, tasks: &Tasks, changed: &mut FxHashSet<Slot>) {
        let is_alive = |pid: &i32| tasks.processes.get(pid).is_some_and(|own| own.is_alive());
        if self.processes.keys().all(is_alive) {
            return;
        }
        let living = self.processes.iter().filter(|own| is_alive(own.0));
        let living: FxHashSet<_> = living.map(|own| own.1.1.slot).collect();
        self.processes.retain(|pid, (_, Process { slot, .. })| {
            let Some(rank) = self.ranks.get_mut(slot) else { return false };
            let stays = is_alive(pid) || !rank.has_ended && !living.contains(slot);
            if !stays {
                rank.holdings.forget(*pid);
                changed.insert(*slot);
            }
            stays
        });
    }

    /// Returns the most samples that one thread has had.
    fn paint(&mut self, pids: &FxHashMap<u32, i32>, aggregator: &mut Aggregator) -> u64 {
        self.touches += aggregator.touches.len() as u64;
        let mut counts = FxHashMap::<u32, u64>::default();
        for touch in aggregator.touches.drain(..) {
            let Some((_, process)) =
                pids.get(&touch.thread).and_then(|pid| self.processes.get_mut(pid))
            else {
                continue;
            };
            let Some(rank) = self.ranks.get_mut(&process.slot) else { continue };
            let (addresses, paint @ Paint { owner: (thread, node), span, .. }) =
                process.density.note(&touch);
            // A census erases the paint of what was freed, so much refilling counts too.
            let is_refill = rank.level < rank.holdings.peak.0
                && process.density.touched > REFILLS * rank.holdings.peak.0;
            let painting = rank.holdings.painting(process.pid, touch.time);
            // The fine samples of small pages lie in the paint of the coarse ones, and stand for little.
            if span > FINE_TOUCH_PERIOD * procfs::page_size() {
                let is_again =
                    is_refill || painting.at(touch.address).is_some_and(|old| old.span >= span / 2);
                let id = aggregator.measurements.id(Quantity::Touches);
                aggregator.measurements.add(thread, id, node, is_again.into());
                *counts.entry(thread).or_default() += 1;
            }
            painting.paint(addresses, paint);
            if counts.get(&touch.thread) > Some(&1) {
                process.hurry();
            }
        }
        counts.into_values().max().unwrap_or(0)
    }

    fn add_up(&mut self, changed: &FxHashSet<Slot>, now: u64, gauges: &mut Measurements) {
        let all = self.residents();
        self.sharing.measure(
            &all,
            self.processes.iter().map(|(&pid, own)| (pid, own.0)),
            now,
            &self.indexer,
        );
        let level = level_of(&all);
        let mut passed = 0;
        for (slot, all) in by_rank(&self.processes, changed) {
            let Some(rank) = self.ranks.get_mut(&slot) else { continue };
            passed = rank.update(&all, now, gauges).max(passed);
        }
        let id = gauges.id(Quantity::Memory);
        gauges.follow(id, None, now - 1, level + passed);
        gauges.follow(id, None, now, level);
        self.write_host_totals(now, gauges);
    }

    fn write_host_totals(&self, now: u64, gauges: &mut Measurements) {
        for (at, quantity) in Quantity::IO.into_iter().enumerate().take(2) {
            let id = gauges.id(quantity);
            gauges.follow(id, None, now, self.ranks.values().map(|rank| rank.totals[at]).sum());
        }
    }

    /// Gives the threads events for their page faults. Returns whether any are new.
    pub fn watch_touches(&mut self, tasks: &Tasks, sampler: &mut Sampler, clock: &Clock) -> bool {
        let (deadline, mut has_opened) = (Instant::now() + OPENING_TIME, false);
        let may_move = self.updated_at > self.moved_at + MOVING_PAUSE;
        if may_move {
            self.moved_at = self.updated_at;
        }
        let (churning, now) = (tasks.churning_processes(), clock.now());
        for (&tid, Thread { record, time, .. }) in &tasks.threads {
            let has_run = match churning.contains(&record.pid) {
                _ if tid == record.pid => true,
                true => time.nanos_at(now) > LEAST_RUN_AMONG_BRIEF,
                false => time.is_running() || time.nanos() > LEAST_RUN,
            };
            if let Some(cpu) =
                time.latest_cpu.filter(|&cpu| has_run && !sampler.sees_touches(tid, cpu))
                && let Some((_, process)) = self.processes.get(&record.pid)
                && (may_move || !process.is_steady() || !sampler.has_touch_events(tid))
                && !tasks.has_ended(tid)
                && Instant::now() < deadline
            {
                sampler.watch_touches(TargetId(record.target), tid, cpu);
                has_opened = true;
            }
        }
        has_opened
    }

    pub fn renew_touches(&mut self, tasks: &Tasks, sampler: &mut Sampler) {
        let plans = self.processes.iter_mut().map(|(&pid, (_, own))| {
            let is_rising = own.is_rising();
            (pid, own.density.plan(self.updated_at, !is_rising))
        });
        let plans: FxHashMap<_, _> = plans.collect();
        for (&tid, thread) in &tasks.threads {
            plans
                .get(&thread.record.pid)
                .inspect(|&&(period, fine)| sampler.renew_touches(tid, period, fine));
        }
    }

    /// What all this has cost, for the log.
    pub fn cost(&self) -> String {
        let censuses: u64 = self.ranks.values().map(|rank| rank.census_nanos).sum();
        let micros =
            (self.spent_nanos + censuses + self.sharing.spent_nanos + self.files.spent_nanos())
                / 1000;
        format!("memory and files took {micros} us, and {} samples of page faults", self.touches)
    }

    /// Returns the warnings so far.
    pub fn fill(
        &mut self,
        batch: &mut Batch,
        tasks: &Tasks,
        aggregator: &mut Aggregator,
        now: u64,
    ) -> &[String] {
        self.warnings.extend(self.gpus.update(tasks, &mut aggregator.measurements));
        self.warnings.extend(self.files.warning.take());
        self.write_host_totals(now, &mut aggregator.measurements);
        let mut ranks: Vec<_> = self.ranks.iter_mut().collect();
        ranks.sort_by_key(|own| own.0.0);
        for (_, rank) in ranks {
            rank.write_totals(now, &mut aggregator.measurements);
            batch.held.extend(rank.take_record(aggregator));
        }
        &self.warnings
    }
}
