//! Finds in `/proc` the threads and processes that were made on a CPU without events.

use std::fs;

/// A thread that `/proc` lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Listed {
    pub pid: i32,
    pub tid: i32,
    /// The process and the thread that probably made it.
    pub creator: (i32, i32),
}

/// The ids of the process's threads. Empty if it is gone.
pub fn threads_of(pid: i32) -> impl Iterator<Item = i32> {
    let listed = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    listed.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The threads in the process of `tid`.
pub fn siblings(pid: i32, tid: i32) -> impl Iterator<Item = Listed> {
    threads_of(pid).map(move |sibling| Listed { pid, tid: sibling, creator: (pid, tid) })
}

/// The processes that this thread has started.
pub fn children(pid: i32, tid: i32) -> Vec<Listed> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    let children = listed.split(' ').filter_map(|child| child.parse().ok());
    children.map(|child| Listed { pid: child, tid: child, creator: (pid, tid) }).collect()
}
