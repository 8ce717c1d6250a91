//! From one journal's new chunks to what each thread did in each second, on the job's call tree.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::merge::code::Markers;
use crate::merge::counts::readings_of;
use crate::merge::totals::{Total, shares};
use crate::model::{Block, Id, NodeId, PathSums, StackCounts};
use crate::store::{Batch, CounterRecord, Overflows, Owner, Reading, ThreadRecord, Times};

pub const TICK_NANOS: u64 = 1_000_000_000;

pub type Costs = Vec<(NodeId, u64)>;

/// By thread and event.
type SamplesByEvent = FxHashMap<(u32, u32), Vec<Overflows>>;

/// What a thread did in one tick, as far as that has been read.
pub struct Slice {
    pub thread: u32,
    pub stacks: StackCounts,
    /// Where its costs start in the block, where its waits do, and where those end.
    pub bounds: [usize; 3],
    /// By position among the journal's counters.
    pub counts: BTreeMap<usize, Counted>,
}

/// Those of one journal and one tick.
pub struct Slices {
    /// Ticks since 1970.
    pub tick: u64,
    pub block: Block,
    /// By thread.
    pub each: Vec<Slice>,
}

#[derive(Default)]
pub struct Counted {
    /// These two are of the run so far.
    pub enabled: u64,
    pub running: u64,
    pub samples: u64,
    pub costs: Costs,
}

/// How much of a thread's running totals has been handed out.
#[derive(Default)]
struct Settled {
    cpu_nanos: u64,
    leftover_nanos: u64,
    /// By counter and term.
    events: FxHashMap<(usize, usize), u64>,
}

#[derive(Default)]
pub struct Ledger {
    /// Where each of the journal's paths is in the job's tree.
    pub places: Vec<Option<NodeId>>,
    settled: FxHashMap<u32, Settled>,
    /// As they were at the latest tick that has been handed out.
    readings: BTreeMap<(Owner, u32), Reading>,
    missed_samples: u64,
    sums: PathSums,
    /// The last one, which is a good guess at the next.
    block_length: usize,
}

/// The part of a batch that is added up, and is not kept in the journal.
pub struct Measured {
    pub tick: u64,
    pub batch: Batch,
}

/// One thing that a batch says of a thread.
enum Said<'a> {
    Times(&'a Times),
    Clock(&'a ThreadRecord),
    Overflows,
}

impl Ledger {
    /// `batches` are all of one tick, and there is at least one.
    pub fn slices(
        &mut self,
        batches: &[Measured],
        counters: &[CounterRecord],
        markers: Markers,
    ) -> Slices {
        let Self { places, settled, readings, missed_samples, sums, .. } = self;
        let (mut said, mut overflows) = (Vec::new(), SamplesByEvent::default());
        let place = |node: NodeId| *places.get(node.index())?;
        for Measured { batch, .. } in batches {
            said.extend(batch.times.iter().map(|times| (times.thread, Said::Times(times))));
            said.extend(batch.threads.iter().map(|record| (record.id, Said::Clock(record))));
            for &own in &batch.overflows {
                let node = place(own.node).unwrap_or(markers.damaged);
                overflows
                    .entry((own.thread, own.event))
                    .or_default()
                    .push(Overflows { node, ..own });
            }
            readings.extend(batch.readings.iter().copied());
        }
        said.extend(overflows.keys().map(|&(thread, _)| (thread, Said::Overflows)));
        said.sort_by_key(|said| said.0);
        let Measured { tick, batch: Batch { host, .. }, .. } = &batches[batches.len() - 1];
        let mut block = Vec::with_capacity(self.block_length);
        let missed = host.lost_samples + host.throttled_samples;
        let has_missed = missed > std::mem::replace(missed_samples, missed);
        // As in the merge, time without samples is the kernel's only if nothing else explains it.
        let unseen =
            if host.samples_kernel || has_missed { markers.unsampled } else { markers.kernel };
        let period = host.period();
        let slice = |said: &[(u32, Said)]| {
            let (thread, mut clock) = (said[0].0, None);
            let (settled, mut stacks) =
                (settled.entry(thread).or_default(), StackCounts::default());
            for (_, said) in said {
                if let Said::Clock(later) = said {
                    clock = Some(later);
                }
                let Said::Times(times) = said else { continue };
                sums.add_all(
                    times
                        .on_cpu
                        .iter()
                        .map(|(node, nanos)| (place(node).unwrap_or(markers.damaged), nanos)),
                );
                stacks += times.stacks;
                settled.cpu_nanos += times.on_cpu.total();
            }
            if let Some(clock) = clock {
                // The period that is under way will still give its sample.
                let gap = clock.measured_nanos.saturating_sub(settled.cpu_nanos + period);
                let leftover = clock.leftover_nanos.saturating_sub(settled.leftover_nanos).min(gap);
                settled.cpu_nanos += gap;
                settled.leftover_nanos += leftover;
                sums.add(markers.unsampled, leftover);
                sums.add(unseen, gap - leftover);
            }
            let [start, middle] = [block.len(), sums.move_to(&mut block)];
            for (_, said) in said {
                let Said::Times(times) = said else { continue };
                sums.add_all(
                    times.off_cpu.iter().filter_map(|(node, nanos)| Some((place(node)?, nanos))),
                );
            }
            let counts =
                count(thread, settled, counters, (readings, &overflows), markers.unsampled);
            Slice { thread, stacks, bounds: [start, middle, sums.move_to(&mut block)], counts }
        };
        let each = said.chunk_by(|a, b| a.0 == b.0).map(slice).collect();
        self.block_length = block.len();
        block.shrink_to_fit();
        Slices { tick: *tick, block: block.into(), each }
    }
}

/// Shares what each event has counted among its new samples. Without any, it waits for the next.
fn count(
    thread: u32,
    settled: &mut Settled,
    counters: &[CounterRecord],
    (readings, overflows): (&BTreeMap<(Owner, u32), Reading>, &SamplesByEvent),
    unsampled: NodeId,
) -> BTreeMap<usize, Counted> {
    let counters = counters.iter().enumerate().filter(|(_, counter)| counter.lack.is_none());
    let counts = counters.filter_map(|(index, counter)| {
        let readings = readings_of(readings, counter, Owner::Thread(thread));
        let total = readings.and_then(|readings| Total::of(&readings, counter.skips_cores));
        let (enabled, running) =
            total.as_ref().map_or((0, 0), |total| (total.enabled, total.running));
        let mut counted = Counted { enabled, running, ..Counted::default() };
        for (term, &(weight, event)) in counter.sums.iter().flatten().enumerate() {
            let samples = overflows.get(&(thread, event)).map_or(&[][..], Vec::as_slice);
            if counter.is_sampled && samples.is_empty() {
                continue;
            }
            let mut weights: Vec<_> = samples.iter().map(|own| own.weight).collect();
            let (sampled, given) =
                (weights.iter().sum(), settled.events.entry((index, term)).or_default());
            let new =
                total.as_ref().map_or(sampled, |total| total.counts[term].0.saturating_sub(*given));
            *given += new;
            let is_clock = counter.canonical.ends_with("-clock");
            weights.push(if is_clock {
                new.saturating_sub(sampled)
            } else {
                (sampled == 0).into()
            });
            let nodes = samples.iter().map(|own| own.node).chain([unsampled]);
            let parts = nodes.zip(shares(new.saturating_mul(weight.into()), &weights));
            counted.costs.extend(parts.filter(|part| part.1 > 0));
            counted.samples += samples.iter().map(|own| own.samples).sum::<u64>();
        }
        (total.is_some() || counted.samples > 0).then_some((index, counted))
    });
    counts.collect()
}
