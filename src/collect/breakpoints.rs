//! Sets the breakpoints on `MPI_Pcontrol` that `pcontrol` has found to be due.

use std::collections::BTreeSet;

use hpcrun_sampler::{GroupId, Sampler, TargetId, Watch};

use super::pcontrol::Scope;
use super::sources::cpu::CpuSource;
use super::tasks::groups::Stage;
use super::tasks::{Tasks, Thread};

/// A breakpoint that is set this many nanoseconds after its library was mapped may miss a call,
/// since the quickest `MPI_Init` takes about as long.
const LATE_BREAKPOINT: u64 = 50_000_000;

#[derive(Default)]
pub struct Breakpoints {
    /// Since when the oldest breakpoint that waits in the sampler has been due.
    due_since: Option<u64>,
}

fn watch(thread: &Thread, group: GroupId, tasks: &Tasks, sampler: &mut Sampler) {
    let (pid, tid, target) = (thread.record.pid, thread.record.tid, TargetId(thread.record.target));
    let Some(search) = tasks.processes.get(&pid).map(|process| &process.pcontrol) else { return };
    let is_inherited = search.watched == Some(Scope::AllThreads);
    if is_inherited || search.watched.is_some() && tid == pid {
        let cpus = &tasks.groups.all[group.0 as usize].cpus;
        for &address in &search.entries {
            sampler.watch(
                Watch { target, tid, address, is_inherited },
                group,
                cpus.iter().copied(),
            );
        }
    }
}

impl Breakpoints {
    /// Asks the sampler for the breakpoints that are due, also for the threads that have got
    /// `new_groups`. Returns whether some process's symbols are still being read.
    pub fn update(
        &mut self,
        source: &mut CpuSource,
        new_groups: impl Iterator<Item = (i32, GroupId)>,
        sampler: &mut Sampler,
    ) -> bool {
        let CpuSource { tasks, pcontrol, window, .. } = source;
        for (tid, group) in new_groups {
            tasks.threads.get(&tid).inspect(|thread| watch(thread, group, tasks, sampler));
        }
        let (mut due, mut is_reading) = (BTreeSet::new(), false);
        for (&pid, process) in &mut tasks.processes {
            if let Some(since) = pcontrol.catch_up(&mut process.pcontrol, window.starts_paused) {
                self.due_since = Some(since.min(self.due_since.unwrap_or(since)));
                due.insert(pid);
            }
            is_reading |= process.pcontrol.has_unread();
        }
        if !due.is_empty() {
            for thread in tasks.threads.values().filter(|thread| due.contains(&thread.record.pid)) {
                let groups = tasks.groups.of(&thread.membership);
                let open = groups.filter(|(_, group)| !matches!(group.stage, Stage::Closed(_)));
                open.for_each(|(group, _)| watch(thread, group, tasks, sampler));
            }
        }
        sampler.retain_watches(|tid| tasks.threads.contains_key(&tid) && !tasks.has_ended(tid));
        is_reading
    }

    /// Called when no change waits in the sampler. Returns whether a breakpoint was set too late.
    pub fn were_late(&mut self, now: u64) -> bool {
        self.due_since.take().is_some_and(|since| now.saturating_sub(since) > LATE_BREAKPOINT)
    }
}
