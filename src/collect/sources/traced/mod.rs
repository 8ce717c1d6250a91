//! The sampler for hosts that forbid perf_event. It finds threads in `/proc`, stops those that run by ptrace, and
//! turns what it sees into the records that the kernel would have written.

mod stretches;
mod survey;
mod tracer;
mod weights;

use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hpcrun_sampler::{Body, Error, GroupId, Record, Sample, TargetId};

use self::tracer::{Event, News, Tracer};
use super::cpu::CpuSource;
use crate::collect::clock::Clock;
use crate::collect::maps::parse_executable;
use crate::collect::ranks::Slot;
use crate::collect::tasks::State;
use crate::link::{Link, Registration};

/// At the end, the tracers get this long for their last look.
const ENDING_TIME: Duration = Duration::from_millis(200);

pub struct Tracing {
    /// Why perf_event is not used, and how to get it.
    pub reason: String,
    period: u64,
    /// By target.
    tracers: Vec<(Receiver<Event>, JoinHandle<()>)>,
}

impl Tracing {
    pub fn new(reason: String, period: u64) -> Self {
        Self { reason, period, tracers: Vec::new() }
    }

    /// Returns the link on which the rank's wrapper has to stop its threads.
    pub fn follow(
        &mut self,
        slot: Slot,
        rank: &Registration,
        source: &mut CpuSource,
        clock: &Clock,
    ) -> Result<Link, Error> {
        let system = |source| Error::System { what: "start sampling by ptrace", source };
        let ((own, for_wrapper), (sender, events)) =
            (Link::pair().map_err(system)?, mpsc::channel());
        let tracer = Tracer::new(
            (rank.pid, rank.is_attached),
            own,
            sender,
            source.outer.tools(),
            clock.clone(),
        );
        let (tracer, period) = (tracer.ok_or(Error::NoSuchProcess(rank.pid))?, self.period);
        let thread = std::thread::Builder::new()
            .name("tracer".into())
            .spawn(move || tracer.run(period))
            .map_err(system)?;
        source.targets.insert(TargetId(self.tracers.len() as u32), (slot, rank.key.clone()));
        self.tracers.push((events, thread));
        Ok(for_wrapper)
    }

    pub fn await_end(&self) {
        let deadline = Instant::now() + ENDING_TIME;
        while self.tracers.iter().any(|own| !own.1.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(ENDING_TIME / 200);
        }
    }

    pub fn drain(&self, source: &mut CpuSource, clock: &Clock) {
        for (target, (events, _)) in (0..).map(TargetId).zip(&self.tracers) {
            events.try_iter().for_each(|event| handle(event, target, source, clock));
        }
    }
}

fn handle(
    Event { time, pid, tid, mut news }: Event,
    target: TargetId,
    source: &mut CpuSource,
    clock: &Clock,
) {
    let body = match &mut news {
        &mut News::Start(creator, state) => {
            return source.start_thread(pid, tid, target, creator, state, clock.to_unix(time));
        }
        // A record would say that the thread is running.
        News::Rename(name) => return source.tasks.rename(tid, name),
        News::Exec(name) => return source.exec(pid, tid, name),
        News::Map(line) => {
            return parse_executable(line)
                .into_iter()
                .for_each(|own| source.map(pid, &own, clock.to_unix(time)));
        }
        News::Enter(State::Running) => Body::SwitchIn,
        News::Enter(State::Ended) => Body::Exit,
        News::Enter(state) => Body::SwitchOut { is_preempted: *state == State::Runnable },
        News::Sample { cause, registers, stack, is_in_kernel, read } => {
            read.take().into_iter().for_each(|read| source.outer.add(tid, time, read));
            Body::Sample(Sample::of_stopped(*cause, **registers, stack, *is_in_kernel))
        }
    };
    source.handle(
        Record { time, cpu: 0, pid, tid, target: Some(target), group: GroupId(0), body },
        clock,
    );
}
