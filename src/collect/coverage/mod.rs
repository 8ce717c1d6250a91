//! Keeps each thread's events on the CPUs that it uses, and off the others.
//!
//! A thread pays for the events of every CPU whenever it is made or switched. So on a wide host, a
//! bound rank gets events only for its own CPUs. From then on:
//!
//! - The kernel does not report a change of binding, so each drain checks the threads' affinities. A
//!   thread that has *escaped* to other CPUs gets events there, and what it did meanwhile is read from
//!   `/proc`. Its creator gets every CPU, so that the next such thread is sampled from its start.
//! - A rank that binds itself after its start loses the events that it does not need: see `narrowing`.

mod narrowing;
mod rules;
mod unseen;

use std::collections::BTreeSet;
use std::time::Instant;

use hpcrun_sampler::{Error, GroupId, Sampler, TargetId};
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use rustc_hash::FxHashSet;

pub use self::rules::is_worth_binding;
use self::rules::{Extension, Situation};
use self::unseen::Listed;
use super::clock::Clock;
use super::sources::cpu::CpuSource;
use super::tasks::groups::{Group, Groups, Stage};
use super::tasks::{State, Tasks, Thread};

/// Checks and searches are at least this many nanoseconds apart for each thread that they look at.
/// That keeps each to about half a percent of one CPU.
const CHECK_PAUSE: u64 = 100_000;
const SEARCH_PAUSE: u64 = 2_000_000;
/// The nanoseconds between two weighings of costs, and between two searches for unseen threads.
const WEIGHING_INTERVAL: u64 = 100_000_000;
const SEARCH_INTERVAL: u64 = 400_000_000;
const OPEN: [Stage; 2] = [Stage::Lasting, Stage::Retiring];

/// The threads of a rank that make others, and the CPUs that those run on.
struct Creators {
    tids: FxHashSet<i32>,
    cpus: BTreeSet<u32>,
}

#[derive(Default)]
struct Target {
    /// The children that it had when the collector attached to it are not to be sampled.
    is_attached: bool,
    narrowings: u32,
    last_escape: u64,
    /// Set while it is being narrowed.
    creators: Option<Creators>,
}

#[derive(Default)]
pub struct Coverage {
    online: BTreeSet<u32>,
    /// By id.
    targets: Vec<Target>,
    next_check: u64,
    next_search: u64,
    last_weighing: u64,
    /// How many records have been lost, and when that last grew.
    losses: (u64, u64),
    /// Threads that `/proc` has listed before any record did. The record may still have been in a ring.
    suspects: Vec<Listed>,
    /// Groups that are ignored already, and are closed once their earlier records have been drained.
    closing: Vec<GroupId>,
    /// The threads that may have run unseen, and whose doings have yet to be read from `/proc`.
    escaped: Vec<i32>,
    /// The groups that threads have got, for the recorder to add breakpoints to.
    pub new_groups: Vec<(i32, GroupId)>,
    pub lacks_descriptors: bool,
}

/// The parts of the collector's state that a check uses.
pub struct Context<'a> {
    pub sampler: &'a mut Sampler,
    pub source: &'a mut CpuSource,
    pub clock: &'a Clock,
}

fn is_everywhere(groups: &Groups, thread: &Thread) -> bool {
    groups
        .of(&thread.membership)
        .any(|(_, group)| group.is_everywhere && group.stage == Stage::Lasting)
}

fn living(tasks: &Tasks) -> impl Iterator<Item = &Thread> {
    tasks.threads.values().filter(|thread| thread.activity.state() != State::Ended)
}

impl Coverage {
    pub fn new(online: &[u32]) -> Self {
        Self { online: online.iter().copied().collect(), ..Self::default() }
    }

    pub fn online(&self) -> &BTreeSet<u32> {
        &self.online
    }

    fn cpus_in(&self, affinity: &CpuSet) -> BTreeSet<u32> {
        self.online
            .iter()
            .copied()
            .filter(|&cpu| affinity.is_set(cpu as usize).unwrap_or(true))
            .collect()
    }

    /// The CPUs that the thread may run on: all of them, if that cannot be told.
    pub fn allowed(&self, tid: i32) -> BTreeSet<u32> {
        sched_getaffinity(Pid::from_raw(tid))
            .map_or_else(|_| self.online.clone(), |set| self.cpus_in(&set))
    }

    fn group(&self, target: TargetId, cpus: BTreeSet<u32>, opening: [u64; 2]) -> Group {
        Group { target, is_everywhere: cpus == self.online, cpus, opening, stage: Stage::Lasting }
    }

    /// Notes a new target, and its first group.
    pub fn follow(
        &mut self,
        tasks: &mut Tasks,
        target: TargetId,
        cpus: BTreeSet<u32>,
        is_attached: bool,
    ) {
        tasks.groups.add(self.group(target, cpus, [0, 0]));
        self.targets.push(Target { is_attached, ..Target::default() });
    }

    /// Must come right after a drain. Returns whether the next is due soon.
    pub fn check(&mut self, context: &mut Context, deadline: Instant) -> bool {
        self.closing.drain(..).for_each(|group| context.sampler.close(group));
        let now = context.clock.unix_now();
        if context.source.losses.records > self.losses.0 {
            self.losses = (context.source.losses.records, now);
        }
        if now >= self.last_weighing + WEIGHING_INTERVAL {
            self.weigh(context, now);
        }
        if now < self.next_check {
            return false;
        }
        let Tasks { groups, .. } = &context.source.tasks;
        let narrow = living(&context.source.tasks).filter(|thread| !is_everywhere(groups, thread));
        let narrow: Vec<_> = narrow.map(|thread| thread.record.tid).collect();
        let mut is_busy = self.adopt_suspects(context, deadline);
        for &tid in &narrow {
            if is_busy && Instant::now() >= deadline {
                break;
            }
            is_busy |= self.check_thread(tid, context).is_some();
        }
        if is_busy {
            let escaped = std::mem::take(&mut self.escaped);
            context.source.catch_up_on_threads(&escaped, context.clock);
            self.search(&escaped, &context.source.tasks);
            return true;
        }
        self.next_check = now + CHECK_PAUSE * narrow.len() as u64;
        if now >= self.next_search {
            self.search(&narrow, &context.source.tasks);
            self.close_unneeded(context, true);
            self.next_search = now + SEARCH_INTERVAL.max(SEARCH_PAUSE * narrow.len() as u64);
        } else if self.targets.iter().any(|target| target.creators.is_some()) {
            self.close_unneeded(context, false);
        }
        !self.suspects.is_empty() || !self.closing.is_empty()
    }

    /// Gives the thread the events that it lacks. `None` if it lacks none.
    fn check_thread(&mut self, tid: i32, context: &mut Context) -> Option<()> {
        let Tasks { threads, groups, .. } = &mut context.source.tasks;
        let thread = threads.get_mut(&tid)?;
        let (target, own) = (TargetId(thread.record.target), &mut thread.membership);
        let affinity = match sched_getaffinity(Pid::from_raw(tid)) {
            Ok(affinity) => Some(affinity).filter(|&affinity| own.settled != Some(affinity))?,
            // Its exit is not in the drain since then either, so it ended on a CPU without events.
            Err(Errno::ESRCH) if std::mem::replace(&mut own.was_missing, true) => {
                thread.has_changed = true;
                return self.note_escape(tid, context);
            }
            Err(_) => return None,
        };
        own.settled = Some(affinity);
        let (creators, none) = (self.targets[target.0 as usize].creators.as_ref(), BTreeSet::new());
        let situation = Situation {
            online: &self.online,
            allowed: &self.cpus_in(&affinity),
            of_children: creators
                .filter(|all| all.tids.contains(&tid))
                .map_or(&none, |all| &all.cpus),
            lasting: &groups.cpus(own, &[Stage::Lasting]),
            present: &groups.cpus(own, &OPEN),
        };
        let Extension { cpus, is_escape } = rules::extension(own, &situation)?;
        // A thread's first child after a new group only seems to lack that group.
        let (allowed, creator) = (situation.allowed.clone(), own.creator);
        let of_creator = creator.and_then(|creator| threads.get(&creator));
        let is_like_creator = of_creator
            .is_some_and(|creator| allowed.is_subset(&groups.cpus(&creator.membership, &OPEN)));
        let group = self.open(target, tid, cpus, context);
        let (now, CpuSource { tasks, aggregator, .. }) =
            (context.clock.unix_now(), &mut *context.source);
        let thread = tasks.threads.get_mut(&tid)?;
        // A thread that has just ended is looked at once more.
        thread.membership.settled.take_if(|_| group.is_none() && !self.lacks_descriptors);
        thread.membership.groups.push(group?);
        if is_escape {
            thread.membership.escapes += 1;
            // It may have gone to sleep unseen. If not, its next record says so.
            if thread.activity.state() == State::Runnable {
                thread.activity.enter(State::Blocked, now, aggregator);
            }
            self.escaped.push(tid);
            if !is_like_creator {
                self.note_escape(tid, context);
            }
        }
        Some(())
    }

    /// `None` if the thread's creator is taken care of already.
    fn note_escape(&mut self, tid: i32, context: &mut Context) -> Option<()> {
        let threads = &mut context.source.tasks.threads;
        let thread = threads.get_mut(&tid)?;
        let (now, creator) = (context.clock.unix_now(), thread.membership.creator.take());
        // Threads whose records were lost also seem to have run unseen, and more events would not help.
        if now < self.losses.1 + 2 * SEARCH_INTERVAL {
            return None;
        }
        self.targets[thread.record.target as usize].last_escape = now;
        let creator = creator?;
        let creator = &mut threads.get_mut(&creator)?.membership;
        (creator.is_roaming, creator.settled) = (true, None);
        Some(())
    }

    fn open(
        &mut self,
        target: TargetId,
        tid: i32,
        cpus: BTreeSet<u32>,
        context: &mut Context,
    ) -> Option<GroupId> {
        let began = context.clock.unix_now();
        let opened = match context.sampler.spare_places() < cpus.len() {
            true => Err(Error::Descriptors),
            false => context.sampler.extend(target, tid, &cpus),
        };
        self.lacks_descriptors |= matches!(opened, Err(Error::Descriptors));
        let group = opened.ok()?;
        context.source.tasks.groups.add(self.group(
            target,
            cpus,
            [began, context.clock.unix_now()],
        ));
        context.source.outer.demand.has_changed = true;
        self.new_groups.push((tid, group));
        Some(group)
    }

    /// Looks for threads and processes that these threads have made unseen.
    fn search(&mut self, tids: &[i32], tasks: &Tasks) {
        let mut searched = FxHashSet::default();
        for record in tids.iter().filter_map(|tid| Some(&tasks.threads.get(tid)?.record)) {
            let is_attached = self.targets[record.target as usize].is_attached;
            let siblings =
                searched.insert(record.pid).then(|| unseen::siblings(record.pid, record.tid));
            let children = (!is_attached).then(|| unseen::children(record.pid, record.tid));
            let listed = siblings.into_iter().flatten().chain(children.into_iter().flatten());
            self.suspects.extend(listed.filter(|listed| !tasks.threads.contains_key(&listed.tid)));
        }
    }

    /// Follows the suspects that are still unknown, until the `deadline`. Returns whether there were any.
    fn adopt_suspects(&mut self, context: &mut Context, deadline: Instant) -> bool {
        let mut has_adopted = false;
        while (!has_adopted || Instant::now() < deadline)
            && let Some(Listed { pid, tid, creator }) = self.suspects.pop()
        {
            let threads = &context.source.tasks.threads;
            let maker = threads.get(&creator.1).filter(|_| !threads.contains_key(&tid));
            let Some(target) = maker.map(|maker| TargetId(maker.record.target)) else { continue };
            let Some(group) = self.open(target, tid, self.allowed(tid), context) else { continue };
            let now = context.clock.unix_now();
            context.source.start_thread(pid, tid, target, Some(creator), State::Blocked, now);
            // When it was made is not known, and so neither is what it has inherited.
            context
                .source
                .tasks
                .threads
                .entry(tid)
                .and_modify(|new| new.membership.groups = vec![group]);
            self.escaped.push(tid);
            self.note_escape(tid, context);
            has_adopted = true;
        }
        has_adopted
    }
}
