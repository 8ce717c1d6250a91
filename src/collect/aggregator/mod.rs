//! Sums samples and waits by thread and call path, until the next flush.

mod measurements;
mod paths;
mod timeline;

use std::collections::BTreeMap;
use std::ops::Range;

use hpcrun_sampler::{Cause, Sample};
use hpcrun_unwinder::{Ending, Trust};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::measurements::{Measurements, RESOLUTION};
use self::paths::Paths;
use self::timeline::TimelineRecorder;
use crate::model::{Burst, Delay, Marker, NodeId, Span, StackCounts};
use crate::store::{Batch, RawFrame, Samples, Times};

/// One instant of the timeline, and the ticks that it stands for.
#[derive(Clone, Copy)]
pub struct Tick {
    pub first: u64,
    pub count: u32,
    /// `None` during a pause.
    pub phase: Option<u32>,
    /// When the thread was sampled for this tick, or would have been, had it not been in the kernel.
    pub delay: Option<Delay>,
}

impl Tick {
    pub fn range(self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }
}

/// CPU time between two samples.
#[derive(Default)]
pub struct KernelTime {
    pub nanos: u64,
    /// When it ended.
    pub until: u64,
    pub ticks: Vec<Tick>,
}

/// The nanoseconds of one wake-up: waiting for a CPU, and then getting it.
#[derive(Clone, Copy, Default)]
pub struct Waking {
    pub queued: u64,
    pub switching: u64,
}

/// A sampled page fault, which stands for so many `faults`.
pub struct Touch {
    pub thread: u32,
    pub node: NodeId,
    pub address: u64,
    pub faults: u64,
    pub time: u64,
    /// Its Python frames were not read in time.
    pub is_unread: bool,
}

/// Time that a thread has run on one path, and that may have gone to a file.
pub struct Stretch {
    pub thread: u32,
    pub node: NodeId,
    pub until: u64,
    pub nanos: u64,
    pub is_in_kernel: bool,
}

/// A sample that waits for its user stack to be walked.
pub struct PendingSample {
    pub pid: i32,
    pub thread: u32,
    pub cause: Cause,
    pub time: u64,
    pub phase: u32,
    /// The ticks of the timeline that take this sample's stack.
    pub ticks: Vec<Tick>,
    /// The addresses of the kernel's frames, innermost first.
    pub kernel: Vec<u64>,
}

/// The time that a thread waited on one path, and the wake-ups that ended those waits.
#[derive(Clone, Copy, Default)]
struct Wait {
    nanos: u64,
    wake_ups: u64,
}

#[derive(Default)]
struct ThreadTotals {
    /// The path of the thread's latest CPU sample, without the kernel's frames.
    latest: Option<NodeId>,
    /// The path and the time of its latest page fault that was sampled.
    fault: Option<(NodeId, u64)>,
    in_kernel: FxHashMap<NodeId, u64>,
    /// Time in the kernel of which nothing has shown the stack. It waits for the next sample.
    unplaced: KernelTime,
    stacks: StackCounts,
    /// The path and the nanoseconds of each CPU sample.
    sampled: Vec<(NodeId, u64)>,
    waits: FxHashMap<NodeId, Wait>,
    /// The path of the latest wait, if the thread was blocked in it.
    latest_wait: Option<NodeId>,
    /// The measurement of the file that it last slept on, by path.
    sleep_files: FxHashMap<NodeId, u32>,
}

pub struct Aggregator {
    pub timeline: TimelineRecorder,
    /// The current sampling period in nanoseconds, which grows when the rate is eased.
    pub period: u64,
    /// Each sample stands for all of its thread's CPU time since the last, so no time is the kernel's for lack of one.
    pub has_no_gaps: bool,
    /// The number of CPU samples in the whole run.
    pub samples: u64,
    pub paths: Paths,
    pub measurements: Measurements,
    /// These three lists are taken after each drain. A call has its process, its thread and time, and its path.
    pub calls: Vec<(i32, (u32, u64), NodeId)>,
    pub touches: Vec<Touch>,
    pub stretches: Vec<Stretch>,
    /// The threads whose time outside the kernel gives stretches too.
    pub traced: FxHashSet<u32>,
    nodes_flushed: usize,
    /// The path and the weight of each sample of a counter, by thread and event.
    overflows: BTreeMap<(u32, u32), Vec<(NodeId, u64)>>,
    threads: FxHashMap<u32, ThreadTotals>,
}

impl Aggregator {
    pub fn new(period: u64, now: u64) -> Self {
        Self {
            timeline: TimelineRecorder::new(period, now),
            period,
            has_no_gaps: false,
            samples: 0,
            paths: Paths::default(),
            measurements: Measurements::default(),
            calls: Vec::new(),
            touches: Vec::new(),
            stretches: Vec::new(),
            traced: FxHashSet::default(),
            nodes_flushed: 0,
            overflows: BTreeMap::new(),
            threads: FxHashMap::default(),
        }
    }

    pub fn marker_under(&mut self, stack: Option<NodeId>, marker: Marker) -> NodeId {
        self.paths.tree.child(stack, RawFrame::Marker(marker))
    }

    pub fn latest_node(&self, thread: u32) -> Option<NodeId> {
        self.threads.get(&thread)?.latest
    }

    pub fn latest_fault(&self, thread: u32) -> Option<(NodeId, u64)> {
        self.threads.get(&thread)?.fault
    }

    /// `stack` is where the thread entered the kernel, if that is known.
    pub fn add_kernel_time(&mut self, thread: u32, stack: Option<NodeId>, time: KernelTime) {
        if let Some(node) = stack {
            if self.latest_fault(thread).is_none_or(|fault| fault.0 != node) {
                let KernelTime { until, nanos, .. } = time;
                self.stretches.push(Stretch { thread, node, until, nanos, is_in_kernel: true });
            }
            return self.count_kernel_time(thread, stack, time);
        }
        let unplaced = &mut self.threads.entry(thread).or_default().unplaced;
        unplaced.nanos += time.nanos;
        unplaced.ticks.extend(time.ticks);
    }

    fn count_kernel_time(&mut self, thread: u32, stack: Option<NodeId>, time: KernelTime) {
        let node = self.marker_under(stack, Marker::Kernel);
        *self.threads.entry(thread).or_default().in_kernel.entry(node).or_default() += time.nanos;
        self.mark(thread, &time.ticks, node);
    }

    /// Puts the kernel time before the sample on `next` under the calls that were open at that sample
    /// and at the one before. They may have ended and begun again in between, so this is a guess.
    fn place_kernel_time(&mut self, thread: u32, next: Option<NodeId>) {
        let totals = self.threads.entry(thread).or_default();
        if totals.unplaced.nanos == 0 && totals.unplaced.ticks.is_empty() {
            return;
        }
        let time = std::mem::take(&mut totals.unplaced);
        let common = totals.latest.zip(next).and_then(|(a, b)| self.paths.common_caller(a, b));
        let stack = common.map(|common| self.marker_under(Some(common), Marker::UncertainCaller));
        self.count_kernel_time(thread, stack, time);
    }

    fn mark(&mut self, thread: u32, ticks: &[Tick], node: NodeId) {
        for &tick @ Tick { phase, delay, .. } in ticks {
            let Some(phase) = phase else { continue };
            self.timeline.mark(
                thread,
                tick.range(),
                Span { node, phase, delay, ..Span::default() },
            );
        }
    }

    pub fn add(&mut self, sample: &PendingSample, frames: &[RawFrame], ending: Ending) {
        let user = self.paths.of_stack(frames, ending);
        let user = user.unwrap_or_else(|| self.marker_under(None, Marker::Kernel));
        let trust = if let Ending::Whole(trust) = ending { Some(trust) } else { None };
        self.count(sample, user, trust);
        if let (Cause::Touch { .. }, Some(touch)) = (sample.cause, self.touches.last_mut()) {
            touch.is_unread = frames.contains(&RawFrame::Marker(Marker::UnreadPython));
        }
    }

    /// A sample with no user stack: one taken during `exec` or exit, or in a 32-bit program.
    pub fn add_stackless(&mut self, sample: &PendingSample) {
        if sample.kernel.is_empty() {
            let root = self.marker_under(None, Marker::BrokenStack);
            let reason = self.marker_under(Some(root), Marker::NoRegisters);
            self.count(sample, reason, None);
        } else {
            self.add(sample, &[], Ending::Whole(Trust::Exact));
        }
    }

    /// `user` is the path without the kernel's frames.
    fn count(&mut self, sample: &PendingSample, user: NodeId, trust: Option<Trust>) {
        let &PendingSample { thread, phase, .. } = sample;
        let frame = |&address| match address {
            Sample::UNKNOWN_KERNEL => RawFrame::Marker(Marker::Kernel),
            _ => RawFrame::Kernel(address),
        };
        let kernel: Vec<_> = sample.kernel.iter().rev().map(frame).collect();
        let node = self.paths.extend(Some(user), &kernel).unwrap_or(user);
        let trust = trust.filter(|_| !self.paths.is_rootless(node));
        match sample.cause {
            Cause::Overflow { event, weight } => {
                self.overflows.entry((thread, event)).or_default().push((node, weight));
                let tick = sample.time / self.timeline.period;
                self.timeline.add_burst(thread, event, Burst { tick, node, phase, events: weight });
            }
            Cause::Clock(nanos) => {
                self.place_kernel_time(thread, Some(user));
                self.mark(thread, &sample.ticks, node);
                let totals = self.threads.entry(thread).or_default();
                totals.latest = Some(user);
                *match trust {
                    Some(Trust::Exact) => &mut totals.stacks.exact,
                    Some(Trust::Recovered) => &mut totals.stacks.recovered,
                    Some(Trust::Uncertain) => &mut totals.stacks.uncertain,
                    None => &mut totals.stacks.broken,
                } += 1;
                totals.sampled.push((node, nanos));
                self.samples += 1;
                let (until, is_in_kernel) = (sample.time, !kernel.is_empty());
                if is_in_kernel || !self.traced.is_empty() && self.traced.contains(&thread) {
                    self.stretches.push(Stretch { thread, node: user, until, nanos, is_in_kernel });
                }
            }
            Cause::Yield => self.threads.entry(thread).or_default().latest = Some(user),
            Cause::Fault => {
                self.threads.entry(thread).or_default().fault = Some((user, sample.time))
            }
            Cause::Touch { address, faults } => self.touches.push(Touch {
                thread,
                node: user,
                address,
                faults,
                is_unread: false,
                time: sample.time,
            }),
            Cause::Call => self.calls.push((sample.pid, (thread, sample.time), user)),
            Cause::Breakpoint => {}
        }
    }

    pub fn add_wait(
        &mut self,
        thread: u32,
        stack: Option<NodeId>,
        marker: Marker,
        time: Range<u64>,
        phase: u32,
    ) {
        let node = self.marker_under(stack, marker);
        let totals = self.threads.entry(thread).or_default();
        totals.waits.entry(node).or_default().nanos += time.end - time.start;
        totals.latest_wait = Some(node).filter(|_| marker == Marker::Blocked);
        if let Some((stack, &file)) =
            stack.and_then(|own| Some((own, totals.sleep_files.get(&own)?)))
        {
            self.measurements.add(thread, file, stack, time.end - time.start);
        }
        let ticks = self.timeline.ticks(time);
        self.timeline.mark(thread, ticks, Span { node, phase, ..Span::default() });
    }

    pub fn note_sleep_file(&mut self, thread: u32, stack: NodeId, path: &str) {
        self.threads
            .entry(thread)
            .or_default()
            .sleep_files
            .insert(stack, self.measurements.file(path, false));
    }

    pub fn note_wake_up(&mut self, thread: u32) {
        if let Some(totals) = self.threads.get_mut(&thread)
            && let Some(wait) = totals.latest_wait.and_then(|node| totals.waits.get_mut(&node))
        {
            wait.wake_ups += 1;
        }
    }

    /// Takes the time of `each` wake-up out of the thread's sleeps. Returns how much of that is CPU time.
    pub fn shorten_sleeps(&mut self, thread: u32, each: Waking) -> u64 {
        let Some(ThreadTotals { waits, in_kernel, .. }) = self.threads.get_mut(&thread) else {
            return 0;
        };
        let woken: Vec<_> =
            waits.iter().filter(|(_, wait)| wait.wake_ups > 0).map(|(&n, &w)| (n, w)).collect();
        let mut on_cpu = 0;
        for (node, Wait { nanos: blocked, wake_ups }) in woken {
            let queued = blocked.min(each.queued * wake_ups);
            let switching = (blocked - queued).min(each.switching * wake_ups);
            let stack = self.paths.tree.get(node).parent;
            let mut beside = |marker| self.paths.tree.child(stack, RawFrame::Marker(marker));
            waits.insert(node, Wait { nanos: blocked - queued - switching, wake_ups: 0 });
            waits.entry(beside(Marker::Runnable)).or_default().nanos += queued;
            if switching > 0 {
                *in_kernel.entry(beside(Marker::Kernel)).or_default() += switching;
                on_cpu += switching;
            }
        }
        on_cpu
    }

    /// Forgets all threads but the `living`.
    pub fn retain_threads(&mut self, living: impl Iterator<Item = u32>) {
        let mut known = std::mem::take(&mut self.threads);
        self.threads.extend(living.filter_map(|thread| known.remove_entry(&thread)));
    }

    pub fn fill(&mut self, batch: &mut Batch) {
        for thread in self.threads.keys().copied().collect::<Vec<_>>() {
            self.place_kernel_time(thread, None);
        }
        batch.first_node = self.nodes_flushed as u32;
        batch.nodes = self.paths.tree.values()[self.nodes_flushed..].to_vec();
        self.nodes_flushed += batch.nodes.len();
        for ((thread, of), samples) in std::mem::take(&mut self.overflows) {
            let counts = samples.iter().map(|&(node, _)| (node, 1)).collect();
            batch.overflows.push(Samples {
                thread,
                of,
                counts,
                amounts: samples.into_iter().collect(),
            });
        }
        for (&thread, totals) in &mut self.threads {
            if totals.sampled.len() + totals.waits.len() + totals.in_kernel.len() > 0 {
                let off_cpu = totals.waits.drain().map(|(node, wait)| (node, wait.nanos)).collect();
                let on_cpu = totals.sampled.drain(..).collect();
                let stacks = std::mem::take(&mut totals.stacks);
                let in_kernel = totals.in_kernel.drain().collect();
                batch.times.push(Times { thread, stacks, on_cpu, off_cpu, in_kernel });
            }
        }
        batch.times.sort_unstable_by_key(|times| times.thread);
        self.timeline.fill(batch);
        self.measurements.fill(batch);
    }
}
