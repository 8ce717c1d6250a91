//! Reading an image's tables on another thread.
//!
//! A large library on a slow disk takes seconds to index, and the rings of samples fill in a tenth
//! of a second. So whoever needs a table asks for it here, and does something else until it is
//! ready.

use std::cell::OnceCell;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs one after another. The default one has no thread, and runs each at once.
#[derive(Clone, Default)]
pub struct Indexer(Option<Sender<Job>>);

/// The result of a job, once that has run.
pub struct Pending<T> {
    value: OnceCell<T>,
    result: Receiver<T>,
}

impl Indexer {
    /// Creates an indexer with a thread of its own, if the user's limits allow one.
    pub fn spawn() -> Self {
        let (jobs, incoming) = mpsc::channel::<Job>();
        let thread =
            std::thread::Builder::new().spawn(|| incoming.into_iter().for_each(|job| job()));
        Self(thread.ok().map(|_| jobs))
    }

    /// Queues `job`.
    pub fn start<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> Pending<T> {
        let (report, result) = mpsc::channel();
        let job: Job = Box::new(move || _ = report.send(job()));
        match &self.0 {
            Some(jobs) => jobs.send(job).unwrap_or_else(|unsent| unsent.0()),
            None => job(),
        }
        Pending { value: OnceCell::new(), result }
    }
}

impl<T> Pending<T> {
    /// The result, if it is there.
    pub fn get(&self) -> Option<&T> {
        self.wait(Duration::ZERO)
    }

    /// The result, if it is there within this time.
    pub fn wait(&self, patience: Duration) -> Option<&T> {
        self.value.get().or_else(|| {
            let value = self.result.recv_timeout(patience).ok()?;
            Some(self.value.get_or_init(|| value))
        })
    }
}
