//! Finds in `/proc` the threads and processes that were made on a CPU without events.

use hpcrun_sampler::proc::{children_of, threads_of};

/// A thread that `/proc` lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Listed {
    pub pid: i32,
    pub tid: i32,
    /// The process and the thread that probably made it.
    pub creator: (i32, i32),
}

/// The threads in the process of `tid`.
pub fn siblings(pid: i32, tid: i32) -> impl Iterator<Item = Listed> {
    threads_of(pid).map(move |sibling| Listed { pid, tid: sibling, creator: (pid, tid) })
}

/// The processes that this thread has started.
pub fn children(pid: i32, tid: i32) -> impl Iterator<Item = Listed> {
    let listed = move |child| Listed { pid: child, tid: child, creator: (pid, tid) };
    children_of(pid, tid).into_iter().map(listed)
}
