//! What `/proc` tells of a thread and its process, for the sampler that has no records from the kernel.

use std::fs::File;
use std::os::unix::fs::FileExt;

use hpcrun_sampler::proc::{Times, numbers_in};

/// The files of one thread, which are read again and again.
pub struct ThreadFiles {
    stat: File,
    /// Some kernels keep no such counts.
    schedstat: Option<File>,
    status: File,
    /// How often it had left the CPU of its own accord, at its latest stop.
    sleeps: u64,
}

#[derive(Debug, PartialEq)]
pub struct Stat {
    pub name: Vec<u8>,
    pub state: u8,
    /// Its CPU time outside the kernel and inside, in nanoseconds.
    pub in_user: u64,
    pub in_kernel: u64,
    /// Addresses that `exec` changes.
    pub program: [u64; 3],
}

fn read<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..length])
}

impl Stat {
    /// The name is in brackets, and can have any bytes. `proc_pid_stat(5)` numbers the fields.
    fn parse(text: &[u8]) -> Option<Self> {
        let (start, end) =
            (text.iter().position(|&own| own == b'(')?, text.iter().rposition(|&own| own == b')')?);
        let fields: Vec<_> =
            str::from_utf8(&text[end + 1..]).ok()?.split_ascii_whitespace().collect();
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        let nanos = |field| Some(number(field)? * (1_000_000_000 / procfs::ticks_per_second()));
        Some(Self {
            name: text.get(start + 1..end)?.into(),
            state: *fields.first()?.as_bytes().first()?,
            in_user: nanos(14)?,
            in_kernel: nanos(15)?,
            program: [number(26)?, number(27)?, number(28)?],
        })
    }
}

impl ThreadFiles {
    pub fn open(pid: i32, tid: i32) -> Option<Self> {
        let open = |name| File::open(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        Some(Self {
            stat: open("stat")?,
            schedstat: open("schedstat"),
            status: open("status")?,
            sleeps: 0,
        })
    }

    /// `None` once the thread has ended.
    pub fn stat(&self) -> Option<Stat> {
        Stat::parse(read(&self.stat, &mut [0; 1024])?).filter(|stat| !b"ZX".contains(&stat.state))
    }

    /// For a stopped thread: whether it has slept since the stop before. A stop counts as a sleep too.
    pub fn has_slept(&mut self) -> bool {
        let [sleeps] = numbers_in(&self.status, ["voluntary_ctxt_switches:"]).unwrap_or([None]);
        sleeps.is_none_or(|sleeps| sleeps > std::mem::replace(&mut self.sleeps, sleeps) + 1)
    }

    pub fn times(&self) -> Option<Times> {
        let Some(file) = &self.schedstat else {
            let ran = self.stat().map(|stat| stat.in_user + stat.in_kernel)?;
            return Some(Times { ran, ..Times::default() });
        };
        Times::read(file)
    }
}

/// Tells whether any thread has started on this host, which is far quicker than looking for ours.
pub struct Births {
    file: Option<File>,
    latest: Option<Vec<u8>>,
}

impl Births {
    pub fn new() -> Self {
        Self { file: File::open("/proc/loadavg").ok(), latest: None }
    }

    /// Whether there may have been one since the last call.
    pub fn may_have_happened(&mut self) -> bool {
        let mut buffer = [0; 128];
        let text = self.file.as_ref().and_then(|file| read(file, &mut buffer));
        let latest = text.and_then(|text| text.rsplit(|&byte| byte == b' ').next()).map(Vec::from);
        latest.is_none() || std::mem::replace(&mut self.latest, latest) != self.latest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_can_look_like_fields() {
        let text =
            b"7 (a) R \xff) S 1 7 7 0 -1 0 9 0 0 0 30 12 0 0 20 0 1 0 5 6 7 8 4096 8192 140000 0";
        let stat = Stat {
            name: b"a) R \xff".into(),
            state: b'S',
            in_user: 300_000_000,
            in_kernel: 120_000_000,
            program: [4096, 8192, 140_000],
        };
        assert_eq!(Stat::parse(text), Some(stat));
    }
}
