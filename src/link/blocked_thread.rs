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
}

/// Returns the thread's stack pointer and program counter, or `None` if it is running again.
pub fn locate_blocked_thread(pid: i32, tid: i32) -> io::Result<Option<BlockedThread>> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall"))?;
    let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut last = text.split_whitespace().rev().map_while(number);
    Ok(last.next().zip(last.next()).map(|(pc, sp)| BlockedThread { pid, tid, sp, pc }))
}
