//! The collector's throughput, and a host with 256 CPUs, by replaying real samples of 20 frames.
//!
//! They go through the collector's own code, from the rings' bytes to a journal's chunks.
//! `docs/performance.md` has the results.

#[allow(dead_code, unused_imports)]
#[path = "../src/collect"]
mod collect {
    pub mod aggregator;
    pub mod clock;
    pub mod coverage;
    pub mod duty;
    pub mod host;
    pub mod images;
    pub mod maps;
    pub mod mpi;
    pub mod naming;
    pub mod pcontrol;
    pub mod ranks;
    pub mod sources;
    pub mod tasks;
    pub mod window;
}
#[allow(dead_code, unused_imports)]
#[path = "../src/classify/mod.rs"]
mod classify;
mod figures;
#[allow(dead_code, unused_imports)]
#[path = "../src/link/mod.rs"]
mod link;
#[allow(dead_code, unused_imports)]
#[path = "../src/model/mod.rs"]
mod model;
#[allow(dead_code, unused_imports)]
#[path = "../src/store/mod.rs"]
mod store;
mod workloads;

use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use collect::aggregator::Aggregator;
use collect::clock::Clock;
use collect::ranks::Slot;
use collect::sources::cpu::CpuSource;
use collect::window::MeasurementWindow;
use figures::{report, seconds_of};
use hpcrun_sampler::{Body, CounterPlan, Machine, RingPlan, Sampler, Start, TargetId, replay};
use store::{Batch, Measure, RankKey};

const CPUS: u32 = 256;
const PERIOD: u64 = 1_000_000_000 / 499;
const FLUSH: u64 = 400_000_000;
const REPLAYED: u64 = 10_000_000_000;
/// Where a sample's event, thread and time are.
const FIELDS: [usize; 3] = [8, 20, 24];
/// From a ring's watermark until the collector has a core of a busy host: one time slice.
const WAKE_UP: u64 = 4_000_000;

/// About a thousand samples of the process, each with a window of about this size.
fn capture(pid: i32, window: u32) -> Vec<Vec<u8>> {
    let (machine, mut samples) = (Machine::read().expect("it can be read"), Vec::new());
    let fits = |&rate: &u32| {
        RingPlan::candidates(&machine, rate).next().is_some_and(|plan| plan.stack_window <= window)
    };
    let rate = (499..).find(fits).expect("some rate does");
    let mut sampler =
        Sampler::new(machine, rate, CounterPlan::default()).expect("this user may sample");
    sampler
        .follow(pid, Start::Now, true, &sampler.cpus().iter().copied().collect())
        .expect("it runs");
    while samples.len() < 1000 {
        std::thread::sleep(Duration::from_millis(10));
        sampler.drain_with_bytes(|record, bytes| {
            samples.extend(matches!(record.body, Body::Sample(_)).then(|| bytes.to_vec()))
        });
    }
    samples
}

/// Time passes as the collector takes it. A ring is freed only at the end of a drain. Returns the
/// samples that were lost, the nanoseconds for each of the others, and the fullest ring in percent.
fn replay_host(pid: i32, cpus: u32, samples: &[Vec<u8>], plan: RingPlan) -> [f64; 3] {
    let clock = Clock::new();
    let measure = Measure {
        frequency: 499,
        ease_after_nanos: None,
        events: Vec::new(),
        delay_nanos: 0,
        duration_nanos: None,
        starts_paused: false,
        messages: None,
        sampler: Default::default(),
        ptrace_frequency: None,
    };
    let mut source =
        CpuSource::new(Aggregator::new(PERIOD, clock.unix_now()), MeasurementWindow::new(&measure))
            .expect("it can be made");
    source.targets.extend((0..cpus).map(|cpu| (TargetId(cpu), (Slot(0), RankKey::default()))));
    let threads =
        procfs::process::Process::new(pid).and_then(|process| process.tasks()).expect("it runs");
    let tids: Vec<_> = threads.flatten().map(|thread| thread.tid).collect();
    let (size, start) = (samples[0].len() as u64, clock.now());
    let (room, due) = (plan.ring_bytes / size, u64::from(plan.wake_at_bytes()).div_ceil(size));
    let mut rings = vec![Vec::<u8>::new(); cpus as usize];
    let (mut now, mut read, mut flushed, mut busy, mut lost, mut fullest, mut exact) =
        (0, 0, 0, 0.0, 0, 0, 0);
    while now < REPLAYED {
        now = now.max((read + due) * PERIOD + WAKE_UP);
        for (cpu, ring) in (0..).zip(&mut rings) {
            ring.clear();
            for number in read..(now / PERIOD).min(read + room) {
                let at = ring.len();
                ring.extend(
                    &samples[workloads::draw([cpu, number as u32]) as usize % samples.len()],
                );
                let time = start + number * PERIOD + u64::from(cpu) * PERIOD / u64::from(cpus);
                let values = [
                    &u64::from(cpu).to_ne_bytes()[..],
                    &tids[cpu as usize].to_ne_bytes(),
                    &time.to_ne_bytes(),
                ];
                FIELDS.into_iter().zip(values).for_each(|(field, value)| {
                    ring[at + field..][..value.len()].copy_from_slice(value)
                });
            }
        }
        let (rings, drained) = (rings.iter().map(Vec::as_slice).collect::<Vec<_>>(), now / PERIOD);
        let draining =
            seconds_of(|| replay(&rings, PERIOD, |record| source.handle(record, &clock)));
        now += (1e9 * draining) as u64;
        let held = now / PERIOD - read;
        (lost, fullest, read) =
            (lost + held.saturating_sub(room) * u64::from(cpus), fullest.max(held), drained);
        busy += draining;
        if now >= flushed + FLUSH {
            let flushing = seconds_of(|| {
                let (mut batch, CpuSource { tasks, aggregator, .. }) =
                    (Batch::default(), &mut source);
                tasks.fill(&mut batch, aggregator, &clock, false);
                aggregator.fill(&mut batch);
                exact += batch.times.iter().map(|times| times.stacks.exact).sum::<u64>();
                batch.to_chunk().expect("it can be packed");
            });
            (flushed, now, busy) = (now, now + (1e9 * flushing) as u64, busy + flushing);
        }
    }
    assert!(exact as f64 > 0.9 * source.aggregator.samples as f64, "{exact} exact stacks");
    let nanos_per_sample = 1e9 * busy / source.aggregator.samples as f64;
    [lost as f64, nanos_per_sample, 100.0 * fullest as f64 / room as f64]
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    workloads::build(directory.path(), "chain", "cc");
    let mut chain = Command::new(directory.path().join("chain"));
    let mut chain =
        chain.args(["100", &CPUS.to_string()]).stdout(Stdio::null()).spawn().expect("it starts");
    std::thread::sleep(Duration::from_millis(200));
    let pid = chain.id() as i32;
    let host = Machine {
        cpus: (0..CPUS).collect(),
        page_size: 4096,
        paranoid: 2,
        shared_lock_per_cpu: 516 << 10,
        own_lock: 8 << 20,
        job_lock: 8 << 20,
    };
    let plan = RingPlan::candidates(&host, 499).next().expect("there is one");
    let samples = capture(pid, plan.stack_window);
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGSTOP)
        .expect("it runs");
    let hosts = [2, CPUS].map(|cpus| {
        (cpus, (0..5).map(|_| replay_host(pid, cpus, &samples, plan)).collect::<Vec<_>>())
    });
    chain.kill().and_then(|()| chain.wait()).expect("it ends");
    let mut is_met = true;
    for (cpus, runs) in hosts {
        println!(
            "{cpus} busy CPUs at 499 Hz for 10 s, with rings of {} KB, median of 5:",
            plan.ring_bytes >> 10
        );
        is_met &= report("lost samples", &runs, |run| run[0], Some(0.0))
            & report("collector, ns for each sample", &runs, |run| run[1], Some(1000.0));
        report("fullest ring, %", &runs, |run| run[2], None);
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
