//! The collector: one process per host and run, from the sampler through the unwinder to the
//! journal. One thread drains the rings and never waits for a disk; others write.

mod activity;
mod backlog;
mod clock;
mod counting;
mod cpu_time;
mod detach;
mod easing;
mod gate;
mod images;
mod keep;
mod lookout;
mod losses;
mod maps;
mod observer;
mod output;
mod paths;
mod pcontrol;
mod placement;
mod privileged;
mod ranks;
mod recorder;
mod setting;
mod tally;
mod tasks;
mod timeline;

use std::time::{Duration, Instant};

use clock::Clock;
pub use detach::detach;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use output::{Flush, Output};
use ranks::{Event, Ranks};
use recorder::Recorder;

use crate::link::{Listener, Ticket, host_name};
use crate::model::Cpu;
use crate::store::{HostRecord, Log};

/// Half of the second that an ending may cost: a cut stack can wait one flush for its callers.
const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
const IDLE_PAUSE: Duration = Duration::from_millis(50);

struct Collector {
    ranks: Ranks,
    clock: Clock,
    host: HostRecord,
    /// Until it has been written.
    cpu: Option<Cpu>,
    /// Or why this host's ranks run unprofiled.
    recorder: Result<Recorder, String>,
    output: Option<Output>,
}

/// Serves the host's wrappers until the last has gone.
pub fn serve(listener: Listener, ticket: &Ticket) {
    let mut collector = Collector::new(listener, ticket);
    let (mut next_flush, mut pause) = (Instant::now() + FLUSH_INTERVAL, IDLE_PAUSE);
    while !collector.ranks.are_done() {
        collector.wait(pause.min(next_flush.saturating_duration_since(Instant::now())));
        let is_eventful = collector.hear_wrappers();
        if let Ok(recorder) = &mut collector.recorder {
            let before = collector.clock.unix_now();
            pause = recorder.drain(&collector.clock).min(if recorder.is_eased() {
                FLUSH_INTERVAL
            } else {
                IDLE_PAUSE
            });
            for (slot, threads) in recorder.take_questions() {
                collector.ranks.ask_where(slot, threads, before);
            }
            for (slot, pid) in recorder.tasks().take_unreadable() {
                collector.ranks.ask_for_memory(slot, pid);
            }
        }
        if is_eventful {
            pause = pause.min(recorder::STARTING_PAUSE);
        }
        if Instant::now() >= next_flush {
            collector.flush(false);
            next_flush = Instant::now() + FLUSH_INTERVAL;
        }
    }
    collector.finish();
}

impl Collector {
    fn new(listener: Listener, ticket: &Ticket) -> Self {
        let (clock, directory, name) = (Clock::new(), ticket.directory(), host_name());
        let started = clock::compare(|| directory.create_journal(&name));
        let mut recorder = match &started {
            Ok(_) => Recorder::new(&ticket.measure, &clock).map_err(|error| error.to_string()),
            Err(error) => Err(format!(
                "cannot write a journal in {}: {error}. Choose another directory with -o.",
                directory.path().display()
            )),
        };
        let (journal, clock_record) = started.ok().unzip();
        let (cores, has_other_cores) = placement::cores();
        let host = HostRecord {
            cores,
            has_other_cores,
            run: ticket.run.clone(),
            name,
            frequency: ticket.measure.frequency,
            clock: clock_record.unwrap_or_default(),
            ..HostRecord::default()
        };
        let output = journal.and_then(|journal| {
            let mut log = Log::beside(journal.path());
            log.take_standard_error();
            let (version, kernel) = (env!("CARGO_PKG_VERSION"), setting::kernel_release());
            log.note(&format!("hpcrun-rs {version} on Linux {kernel}, {:?}", ticket.measure));
            log.note(&recorder.as_ref().map_or_else(Clone::clone, Recorder::setup));
            let refuse =
                |error| recorder = Err(format!("the collector cannot start a thread: {error}"));
            Output::start(journal, log, directory).map_err(refuse).ok()
        });
        Self {
            ranks: Ranks::new(listener),
            clock,
            host,
            cpu: Some(setting::cpu()),
            recorder,
            output,
        }
    }

    fn wait(&self, pause: Duration) {
        let rings = self.recorder.iter().flat_map(Recorder::wakers);
        let all = self.ranks.sockets().chain(rings);
        let mut watched: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let milliseconds = pause.as_micros().div_ceil(1000) as u16;
        // Whatever ends the wait, the loop looks at everything.
        poll(&mut watched, PollTimeout::from(milliseconds)).ok();
    }

    /// Returns whether a rank has started.
    fn hear_wrappers(&mut self) -> bool {
        let mut has_started = false;
        if self.output.as_ref().is_none_or(Output::is_idle) {
            self.ranks.note_written();
        }
        for event in self.ranks.hear(self.clock.unix_now()) {
            match (event, &mut self.recorder) {
                (Event::Arrived(slot, rank), Ok(recorder)) => {
                    let followed = recorder.follow(slot, &rank, &self.clock);
                    self.ranks.welcome(slot, followed.err().map(|error| error.to_string()));
                    has_started = true;
                }
                (Event::Arrived(slot, _), Err(refusal)) => {
                    self.ranks.welcome(slot, Some(refusal.clone()));
                }
                (Event::Memory(pid, memory), Ok(recorder)) => {
                    recorder.tasks().set_memory(pid, memory)
                }
                (Event::Located(asked, sleepers), Ok(recorder)) => {
                    recorder.hear_answer(asked, sleepers, &self.clock)
                }
                (Event::Memory(..) | Event::Located(..), Err(_)) => {}
            }
        }
        has_started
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
                flush.batch.warnings.push(format!("`{name}` was still running when the command ended, and was not sampled after that. Have the command wait for it."));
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
        let failure = closing.and_then(|closing| closing.wait(|| self.ranks.ask_for_patience()));
        self.ranks.release(failure);
    }
}
