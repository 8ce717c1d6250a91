//! The collector: one process per host and run, which turns the kernel's records into a journal.
//!
//! ```text
//! kernel --> sources --> aggregator --flush--> output --> journal
//! ```
//!
//! - `sources` take the measurements: CPU samples, off-CPU samples, counters and calls of MPI.
//! - `mpi` reads the arguments of those calls.
//! - `resources` follows memory, files and GPUs.
//! - `aggregator` sums the samples by thread and call path until the next flush.
//! - `output` encodes and writes each flush on other threads, so the thread that drains the rings
//!   never waits for a disk.
//! - `coverage` keeps each thread's events on the CPUs that it uses.
//! - `perf_events` has all that needs perf_event. Without that, `sources/traced` samples by ptrace.
//! - `recorder` drives these, and `ranks` talks to the ranks' wrappers.

mod aggregator;
mod breakpoints;
mod clock;
mod coverage;
mod detach;
mod duty;
mod easing;
mod host;
mod images;
mod maps;
mod mpi;
mod naming;
mod output;
mod pcontrol;
mod perf_events;
mod ranks;
mod recorder;
mod resources;
mod sources;
mod tasks;
mod window;

use std::time::{Duration, Instant};

use clock::Clock;
pub use detach::detach;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use output::{Flush, Output};
use ranks::{Event, Ranks};
use recorder::Recorder;

use crate::link::{Listener, RunSettings, host_name};
use crate::model::Cpu;
use crate::store::{HostRecord, Log};

/// Samples must reach the journal within a second, and a postponed one can wait one extra flush.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
const IDLE_PAUSE: Duration = Duration::from_millis(50);

struct Collector {
    ranks: Ranks,
    clock: Clock,
    host: HostRecord,
    /// The CPU model, which only the first flush writes.
    cpu: Option<Cpu>,
    /// The error says why this host's ranks run unprofiled.
    recorder: Result<Recorder, String>,
    output: Option<Output>,
}

/// Serves the host's wrappers until the last has gone.
pub fn serve(listener: Listener, settings: &RunSettings) {
    let mut collector = Collector::new(listener, settings);
    hpcrun_sampler::wake_promptly();
    let mut next_flush = Instant::now() + FLUSH_INTERVAL;
    let mut pause = IDLE_PAUSE;
    while !collector.ranks.are_done() {
        collector.wait(pause.min(next_flush.saturating_duration_since(Instant::now())));
        let has_new_rank = collector.handle_wrappers();
        if let Ok(recorder) = &mut collector.recorder {
            let drain_start = collector.clock.unix_now();
            let longest_pause = if recorder.is_eased() { FLUSH_INTERVAL } else { IDLE_PAUSE };
            pause = recorder.drain(&collector.clock).min(longest_pause);
            for (slot, threads) in recorder.take_locate_requests() {
                collector.ranks.ask_to_locate(slot, threads, drain_start);
            }
            if recorder.take_launcher_news() {
                collector.ranks.tell_of_launcher();
            }
            for (slot, pid) in recorder.tasks().take_unreadable() {
                collector.ranks.ask_for_memory(slot, pid);
            }
        }
        if has_new_rank {
            pause = pause.min(recorder::STARTING_PAUSE);
        }
        if Instant::now() >= next_flush || collector.ranks.has_new_failure() {
            collector.flush(false);
            next_flush = Instant::now() + FLUSH_INTERVAL;
        }
    }
    collector.finish();
}

impl Collector {
    fn new(listener: Listener, settings: &RunSettings) -> Self {
        let clock = Clock::new();
        let directory = settings.directory();
        let name = host_name();
        let started = clock::compare_with_file_system(|| directory.create_journal(&name));
        let mut recorder = match &started {
            Ok(_) => Recorder::new(&settings.measure, &clock).map_err(|error| error.to_string()),
            Err(error) => Err(format!(
                "cannot write a journal in {}: {error}. Choose another directory with -o.",
                directory.path().display()
            )),
        };
        let (journal, clock_record) = started.ok().unzip();
        let (cores, has_other_cores) = host::cores();
        let host = HostRecord {
            cores,
            has_other_cores,
            run: settings.run.clone(),
            name,
            frequency: recorder.as_ref().map_or(settings.measure.frequency, |own| own.frequency),
            clock: clock_record.unwrap_or_default(),
            ..HostRecord::default()
        };
        let output = journal.and_then(|journal| {
            let mut log = Log::beside(journal.path());
            log.take_standard_error();
            let (version, kernel) = (env!("CARGO_PKG_VERSION"), host::kernel_release());
            log.note(&format!("hpcrun-rs {version} on Linux {kernel}, {:?}", settings.measure));
            log.note(&recorder.as_ref().map_or_else(Clone::clone, Recorder::setup));
            let refuse =
                |error| recorder = Err(format!("the collector cannot start a thread: {error}"));
            Output::start(journal, log, directory).map_err(refuse).ok()
        });
        Self { ranks: Ranks::new(listener), clock, host, cpu: Some(host::cpu()), recorder, output }
    }

    fn wait(&self, pause: Duration) {
        let rings = self.recorder.iter().flat_map(Recorder::wakers);
        let all = self.ranks.sockets().chain(rings);
        let mut watched: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let milliseconds = pause.as_micros().div_ceil(1000) as u16;
        // The result does not matter, since the main loop checks every socket and ring anyway.
        poll(&mut watched, PollTimeout::from(milliseconds)).ok();
    }

    /// Handles the wrappers' messages. Returns whether a rank has started.
    fn handle_wrappers(&mut self) -> bool {
        let mut has_new_rank = false;
        if self.output.as_ref().is_none_or(Output::is_idle) {
            self.ranks.note_written();
        }
        for event in self.ranks.receive(self.clock.unix_now()) {
            match (event, &mut self.recorder) {
                (Event::Arrived(slot, rank), Ok(recorder)) => {
                    let followed = recorder.follow(slot, &rank, &self.clock);
                    self.ranks.welcome(slot, followed.map_err(|error| error.to_string()));
                    recorder.keep_draining(&self.clock);
                    has_new_rank = true;
                }
                (Event::Arrived(slot, _), Err(refusal)) => {
                    self.ranks.welcome(slot, Err(refusal.clone()));
                }
                (Event::Ended(slot, mut outcome), recorder) => {
                    recorder
                        .iter_mut()
                        .for_each(|own| own.note_end(slot, &mut outcome, &self.clock));
                    self.ranks.end(slot, self.clock.unix_now(), outcome);
                }
                (Event::Memory(pid, memory), Ok(recorder)) => {
                    recorder.tasks().set_memory(pid, memory)
                }
                (Event::Located(asked, blocked), Ok(recorder)) => {
                    recorder.handle_located(asked, blocked, &self.clock)
                }
                (Event::Memory(..) | Event::Located(..), Err(_)) => {}
            }
        }
        has_new_rank
    }

    fn flush(&mut self, last: bool) {
        let Some(output) = &self.output else { return };
        let mut flush = Flush { is_multi_host: self.ranks.span_hosts(), ..Flush::default() };
        flush.batch.host = HostRecord { now: self.clock.unix_now(), ..self.host.clone() };
        flush.batch.cpu = self.cpu.take();
        flush.batch.ranks = self.ranks.take_changed();
        if let Ok(recorder) = &mut self.recorder {
            recorder.fill(&mut flush, &self.clock, self.ranks.share(), last);
            if last
                && self.ranks.have_all_exited()
                && let Some(name) = recorder.tasks().survivor()
            {
                flush.batch.warnings.push(format!(
                    "`{name}` was still running when the command ended, and was not sampled \
                     after that. Have the command wait for it."
                ));
            }
        }
        output.send(flush);
    }

    fn finish(mut self) {
        self.ranks.stop_listening();
        if let Ok(recorder) = &mut self.recorder {
            recorder.drain_last(&self.clock);
            if self.ranks.has_failure() {
                recorder.note_failure();
            }
        }
        self.flush(true);
        let closing = self.output.map(Output::close);
        drop(self.recorder);
        let failure = closing.and_then(|closing| closing.wait(|| self.ranks.send_heartbeat()));
        self.ranks.release(failure);
    }
}
