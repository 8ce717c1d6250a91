//! Reads where a blocked thread stands, from `/proc/PID/task/TID/syscall`.
//!
//! The collector reads that file itself if it may. Under the Yama security module only an ancestor
//! of the process may, so the collector asks the wrapper.

use std::{fs, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlockedThread {
    pub pid: i32,
    pub tid: i32,
    pub sp: u64,
    pub pc: u64,
    /// The number of its system call, and the first two arguments.
    pub call: Option<[u64; 3]>,
}

/// Returns the thread's stack pointer and program counter, or `None` if it is running again.
pub fn locate_blocked_thread(pid: i32, tid: i32) -> io::Result<Option<BlockedThread>> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall"))?;
    let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut last = text.split_whitespace().rev().map_while(number);
    let mut words = text.split_whitespace();
    let mut call =
        || Some([words.next()?.parse().ok()?, number(words.next()?)?, number(words.next()?)?]);
    let call = call();
    Ok(last.next().zip(last.next()).map(|(pc, sp)| BlockedThread { pid, tid, sp, pc, call }))
}
