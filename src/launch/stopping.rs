//! The wrapper's part in sampling by ptrace: it stops the threads that the collector names.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use hpcrun_sampler::{LONGEST_HOLD, Stopped, Stopper};

use crate::link::{Link, StopRequest};

#[derive(Default)]
pub struct Stopping {
    /// `None` if the collector is gone, or does not use ptrace.
    link: Option<Link>,
    stopper: Stopper,
    /// The threads whose answers are to come with their process's memory.
    with_memory: Vec<(i32, i32)>,
}

impl Stopping {
    /// Must come after the fork, so that the program does not inherit our short time slice. Without that, a thread
    /// would run on until its next system call, and be sampled there.
    pub fn new(link: Option<Link>) -> Self {
        link.is_some().then(hpcrun_sampler::wake_promptly);
        Self { link, ..Self::default() }
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.link.as_ref().map(Link::as_fd)
    }

    /// How soon `serve` has to be called again, even without a message or a signal.
    pub fn patience(&self) -> Option<Duration> {
        self.stopper.is_busy().then_some(LONGEST_HOLD)
    }

    /// `own_child` is the process that the caller waits for.
    pub fn serve(&mut self, own_child: i32) {
        let mut answers = Vec::new();
        while let Some(link) = &self.link {
            match link.receive(Duration::ZERO) {
                Ok((StopRequest::Stop { pid, tid, wants_memory }, _)) => {
                    match self.stopper.ask(pid, tid) {
                        Ok(()) => self.with_memory.extend(wants_memory.then_some((tid, pid))),
                        Err(_) => answers.push(Stopped::missed(tid)),
                    }
                }
                Ok((StopRequest::Resume { tid }, _)) => self.stopper.resume(tid),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(_) => self.link = None,
            }
        }
        for stopped in answers.into_iter().chain(self.stopper.poll(own_child)) {
            let wanted = self.with_memory.extract_if(.., |own| own.0 == stopped.tid).last();
            let memory = wanted.and_then(|(_, pid)| File::open(format!("/proc/{pid}/mem")).ok());
            let sent = self
                .link
                .as_ref()
                .map(|link| link.send_with(&stopped, memory.as_ref().map(File::as_fd)));
            if !matches!(sent, Some(Ok(()))) {
                self.stopper.resume(stopped.tid);
            }
        }
    }

    /// Lets go of all threads. One that is still in a long call is let go when this process ends.
    pub fn finish(&mut self, own_child: i32) {
        self.link = None;
        self.stopper.dismiss_guards(|_| true);
        for _ in 0..4 {
            if self.stopper.is_busy() {
                std::thread::sleep(LONGEST_HOLD / 2);
                self.serve(own_child);
            }
        }
    }
}
