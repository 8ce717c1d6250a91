//! Looking at the threads that give no samples: those asleep, and those long in the kernel.

use std::io::ErrorKind;

use hpcrun_unwinder::{Ending, Frame, Trust, Unwinder};
use rustc_hash::FxHashMap;

use super::activity::{Sighting, State};
use super::clock::Clock;
use super::cpu_time;
use super::images::Images;
use super::ranks::Slot;
use super::tally::Tally;
use super::tasks::{Tasks, Thread};
use crate::link::{Sleeper, where_asleep};

const CALM_INTERVAL: u64 = 50_000_000;
/// At the start, and while much time goes unseen, so that it gets enough draws.
const BUSY_INTERVAL: u64 = 5_000_000;
const BUSY_SPELL: u64 = 500_000_000;
/// Looks take at most one part in this many of one CPU...
const THRIFT: u64 = 100;
/// ...beyond this much, since the first ones have to load unwind information.
const CREDIT: u64 = 200_000_000;
/// Once the rate has been eased, looks are this many times as rare.
const EASED_CALM: u64 = 4;
/// With a page fault in every so many nanoseconds, faults are what keeps a thread in the kernel.
const FAULTING_NANOS: u64 = 20_000;

/// What a look needs.
pub struct Scene<'a> {
    pub tasks: &'a mut Tasks,
    pub unwinder: &'a Unwinder,
    pub images: &'a mut Images,
    pub tally: &'a mut Tally,
    pub clock: &'a Clock,
}

#[derive(Default)]
pub struct Lookout {
    last_round: u64,
    interval: u64,
    pub next_round: u64,
    busy_until: u64,
    /// When the looks so far will have been paid for.
    paid_at: u64,
    /// Under Yama, only a rank's wrapper may see where its threads sleep.
    pub questions: FxHashMap<Slot, Vec<(i32, i32)>>,
    frames: Vec<Frame>,
}

/// Each call compares with the one before, so the first says yes.
fn is_faulting(thread: &mut Thread, now: u64) -> bool {
    let (pid, tid) = (thread.record.pid, thread.record.tid);
    let stat = procfs::process::Process::new(pid).and_then(|p| p.task_from_tid(tid)?.stat());
    let Ok(faults) = stat.map(|stat| stat.minflt) else { return true };
    thread.faults.replace((faults, now)).is_none_or(|(before, then)| {
        faults.saturating_sub(before) * FAULTING_NANOS > now.saturating_sub(then)
    })
}

impl Lookout {
    /// Does nothing before `next_round`.
    pub fn look(&mut self, scene: &mut Scene) {
        let (now, period) = (scene.clock.unix_now(), scene.tally.period);
        if now < self.next_round {
            return;
        }
        if self.last_round == 0 {
            self.busy_until = now + BUSY_SPELL;
        }
        self.interval =
            (now - std::mem::replace(&mut self.last_round, now).min(now)).min(BUSY_SPELL);
        let mut wanted = Vec::new();
        for (&tid, thread) in &mut scene.tasks.threads {
            if std::mem::take(&mut thread.activity.unseen_nanos) > self.interval / 20 {
                self.busy_until = now + BUSY_SPELL;
            }
            wanted.extend(
                (thread.activity.wants_look(now, period) || thread.activity.wants_draw())
                    .then_some((thread.record.pid, tid)),
            );
        }
        let before = cpu_time::of_this_thread();
        // Those that there is no time for still want a look in the next round.
        let first = now as usize % wanted.len().max(1);
        wanted.rotate_left(first);
        for ids in wanted {
            if !scene.unwinder.is_late() {
                self.look_at(ids, scene);
            }
        }
        let spent = cpu_time::of_this_thread().saturating_sub(before);
        let calm = if period > scene.tally.timeline.period { EASED_CALM } else { 1 };
        self.paid_at =
            self.paid_at.max(now.saturating_sub(THRIFT * CREDIT)) + calm * THRIFT * spent;
        let pause = calm * if now < self.busy_until { BUSY_INTERVAL } else { CALM_INTERVAL };
        // Uneven, so as not to keep step with the program.
        let pause = pause / 2 + now % pause / 2;
        self.next_round = self.paid_at.max(now + pause);
    }

    fn look_at(&mut self, (pid, tid): (i32, i32), scene: &mut Scene) {
        scene.tasks.open_memory(pid);
        let (Some(thread), Some(process)) =
            (scene.tasks.threads.get_mut(&tid), scene.tasks.processes.get(&pid))
        else {
            return;
        };
        if thread.activity.state() == State::Blocked {
            return match where_asleep(pid, tid) {
                Ok(Some(sleeper)) => self.walk(sleeper, scene),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.questions.entry(thread.slot).or_default().push((pid, tid));
                }
                _ => {}
            };
        }
        // The stack below a faulting line is that of some earlier call.
        thread.activity.is_faulting = is_faulting(thread, self.last_round);
        let is_long = thread.activity.wants_look(self.last_round, scene.tally.period);
        let is_found = !thread.activity.is_faulting
            && scene.unwinder.walk_in_system_call(
                process.for_walk(),
                (thread.stack_pointer, &process.mpi_images),
                &mut self.frames,
            );
        let ending = is_found.then_some(Ending::Whole(Trust::Recovered));
        let sighting = self.sighting(ending, false, scene);
        scene.tasks.threads.entry(tid).and_modify(|Thread { activity, .. }| {
            if is_long && is_found {
                activity.note_look(sighting);
            } else if activity.wants_draw() {
                activity.note_draw(sighting);
            }
        });
    }

    /// What a wrapper saw when it was `asked`.
    pub fn hear(&mut self, asked: u64, sleepers: Vec<Sleeper>, scene: &mut Scene) {
        for sleeper in sleepers {
            let activity = scene.tasks.threads.get(&sleeper.tid).map(|thread| &thread.activity);
            if activity.is_some_and(|activity| activity.has_slept_since(asked)) {
                self.walk(sleeper, scene);
            }
        }
    }

    fn walk(&mut self, sleeper: Sleeper, scene: &mut Scene) {
        let Sleeper { pid, tid, sp, pc } = sleeper;
        let process = scene.tasks.processes.get(&pid).map(|process| process.for_walk());
        // Its memory or its mappings can still be on their way.
        if let Some(process) = process.filter(|p| p.memory.is_some() && p.space.holds(pc)) {
            let Some(ending) = scene.unwinder.walk_asleep(process, [sp, pc], &mut self.frames)
            else {
                return;
            };
            let is_confirmed = where_asleep(pid, tid).is_ok_and(|again| again == Some(sleeper));
            let sighting = self.sighting(Some(ending), is_confirmed, scene);
            scene.tasks.threads.entry(tid).and_modify(|thread| thread.activity.note_look(sighting));
        }
    }

    fn sighting(
        &self,
        ending: Option<Ending>,
        is_confirmed: bool,
        scene: &mut Scene,
    ) -> Option<Sighting> {
        let node = scene.tally.paths.of_stack(&self.frames, ending?)?;
        self.frames.iter().for_each(|frame| scene.images.mark_sampled(frame.image));
        Some(Sighting { node, time: scene.clock.unix_now(), is_confirmed, interval: self.interval })
    }
}
