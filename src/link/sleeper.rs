//! Where a thread sleeps. The collector asks the kernel, or under Yama has the wrapper ask.

use std::{fs, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sleeper {
    pub pid: i32,
    pub tid: i32,
    pub sp: u64,
    pub pc: u64,
}

/// `None` if it has woken.
pub fn where_asleep(pid: i32, tid: i32) -> io::Result<Option<Sleeper>> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall"))?;
    let number = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut last = text.split_whitespace().rev().map_while(number);
    Ok(last.next().zip(last.next()).map(|(pc, sp)| Sleeper { pid, tid, sp, pc }))
}
