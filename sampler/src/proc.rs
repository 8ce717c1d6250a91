//! The files of `/proc` that are read many times a second. `procfs` parses all of a file into a map,
//! which takes several times as long as the read.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

/// The scheduler's counts for one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Times {
    /// Its time on a CPU, in nanoseconds.
    pub ran: u64,
    /// Its time waiting for one.
    pub waited: u64,
    /// How often it has got one.
    pub turns: u64,
}

impl Times {
    /// Reads a thread's `schedstat` afresh.
    pub fn read(file: &File) -> Option<Self> {
        let mut buffer = [0; 80];
        let length = file.read_at(&mut buffer, 0).ok()?;
        let words = str::from_utf8(&buffer[..length]).ok()?.split_ascii_whitespace();
        let mut numbers = words.flat_map(str::parse);
        Some(Self { ran: numbers.next()?, waited: numbers.next()?, turns: numbers.next()? })
    }
}

/// The ids of the process's threads. Empty if it is gone.
pub fn threads_of(pid: i32) -> impl Iterator<Item = i32> {
    let listed = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    listed.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The ids of the processes that this thread has started.
pub fn children_of(pid: i32, tid: i32) -> Vec<i32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    listed.split(' ').filter_map(|child| child.parse().ok()).collect()
}

/// The next word on the line that starts with `key`.
pub(crate) fn word_after<'a>(text: &'a [u8], key: &str) -> Option<&'a str> {
    let rest =
        text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(key.as_bytes()))?;
    str::from_utf8(rest).ok()?.split_whitespace().next()
}

/// The number on the line that starts with `key`.
pub fn number_after(text: &[u8], key: &str) -> Option<u64> {
    word_after(text, key)?.parse().ok()
}

/// Reads `file` afresh, for the number after each of the `keys`. They have to be in the file's order.
pub fn numbers_in<const N: usize>(file: &File, keys: [&str; N]) -> io::Result<[Option<u64>; N]> {
    // A status with thousands of groups is longer, and then gives no numbers.
    let mut buffer = [0; 8192];
    let length = file.read_at(&mut buffer, 0)?;
    let mut lines = buffer[..length].split(|&byte| byte == b'\n');
    Ok(keys.map(|key| {
        let mut rest = lines.clone();
        let number = rest.find_map(|line| number_after(line, key))?;
        lines = rest;
        Some(number)
    }))
}
