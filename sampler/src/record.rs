//! Parsing the records that `event.rs` asks for. The layouts are in `perf_event_open(2)`.

use perf_event_open_sys::bindings as abi;

use crate::registers::{SAMPLED_COUNT, UserRegisters};

pub(crate) const HEADER_BYTES: usize = 8;
/// Every record but a sample ends with pid and tid, time, and event id.
const TRAILER_BYTES: usize = 24;

/// One followed thread, with all the threads and processes that descend from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TargetId(pub u32);

/// The events that were opened together on one thread of a target, for some CPUs. The threads that
/// it makes later inherit them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupId(pub u32);

impl GroupId {
    /// For what belongs to no group: breakpoints, page faults, and reports of lost records.
    pub(crate) const NONE: Self = Self(u32::MAX);
}

/// The samples of one target that have one cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    /// Whose samples they are.
    pub target: TargetId,
    /// The counter's number in the plan. `None` for the CPU clock and for single page faults.
    pub counter: Option<u32>,
}

impl Stream {
    /// Stands for the counter of page faults that are sampled with their addresses.
    pub const TOUCHES: u32 = u32::MAX;
    /// Stands for the counter of watched calls.
    pub const CALLS: u32 = u32::MAX - 1;
}

/// The event that wrote a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Origin {
    pub target: TargetId,
    pub group: GroupId,
    pub source: Source,
}

impl Origin {
    /// `None` for an event that does not sample stacks.
    pub fn stream(self) -> Option<Stream> {
        let counter = match self.source {
            Source::Clock(_) | Source::Fault => None,
            Source::Touch(_) => Some(Stream::TOUCHES),
            Source::Call => Some(Stream::CALLS),
            Source::Counter(number, _) => Some(number),
            Source::Count(_) | Source::Breakpoint | Source::Births => return None,
        };
        Some(Stream { target: self.target, counter })
    }
}

/// One record from a ring.
#[derive(Debug, PartialEq)]
pub struct Record<'a> {
    /// Nanoseconds on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The CPU that wrote it. A breakpoint's sample need not have one.
    pub cpu: u32,
    /// The process that was running.
    pub pid: i32,
    /// The thread that was running.
    pub tid: i32,
    /// The target whose event wrote it, if that is known.
    pub target: Option<TargetId>,
    /// The group of that event.
    pub group: GroupId,
    /// What happened.
    pub body: Body<'a>,
}

/// What a record says of its thread.
#[derive(Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "a box would cost an allocation for each sample")]
pub enum Body<'a> {
    /// The thread was sampled.
    Sample(Sample<'a>),
    /// The thread mapped executable memory.
    Map(Mapping<'a>),
    /// The thread made a thread or a process.
    Fork {
        /// The new thread's process.
        pid: i32,
        /// The new thread.
        tid: i32,
    },
    /// Its process became the program of this name.
    Exec(&'a [u8]),
    /// The thread gave a thread a name.
    Rename {
        /// The thread named, which may be another one.
        tid: i32,
        /// The new name.
        name: &'a [u8],
    },
    /// The thread ended.
    Exit,
    /// The thread got the CPU.
    SwitchIn,
    /// The thread left the CPU.
    SwitchOut {
        /// The thread could have run on, as opposed to going to sleep.
        is_preempted: bool,
    },
    /// The ring was full, and this many records of any thread were dropped.
    Lost(u64),
    /// The kernel paused sampling because it took too long.
    Throttle,
    /// Sampling resumed.
    Unthrottle,
}

/// What the event that wrote a record is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    /// A CPU clock, with its period in nanoseconds.
    Clock(u64),
    /// A counter, with its number in the plan and its period. Without a period, each sample states
    /// one.
    Counter(u32, Option<u64>),
    /// A counter that is not sampled, with its number in the plan.
    Count(u32),
    Breakpoint,
    /// A breakpoint whose samples have stacks.
    Call,
    /// An event that samples one page fault at a time.
    Fault,
    /// An event that samples page faults with their addresses, with its period.
    Touch(u64),
    /// An event that only reports new threads, to wake the collector.
    Births,
}

/// Why a sample was taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The thread has run for one period, of this many nanoseconds.
    Clock(u64),
    /// The thread has given its CPU away, and waits here. This stands for no CPU time.
    Yield,
    /// The thread is about to run an instruction that is watched.
    Breakpoint,
    /// The thread has just entered a function whose calls are watched.
    Call,
    /// The thread has made the page fault that was asked for.
    Fault,
    /// The thread has touched a page that it did not have.
    Touch {
        /// The address that it touched.
        address: u64,
        /// The page faults that this sample stands for.
        faults: u64,
    },
    /// A counter has overflowed.
    Overflow {
        /// Its number in the plan.
        event: u32,
        /// The events that this sample stands for.
        weight: u64,
    },
}

/// The state of a thread at one moment.
#[derive(Debug, PartialEq)]
pub struct Sample<'a> {
    /// Why it was taken.
    pub cause: Cause,
    /// Absent for 32-bit programs, and for threads with no user side.
    pub registers: Option<UserRegisters>,
    /// The user stack, from the stack pointer up, as far as the kernel could copy it.
    pub stack: &'a [u8],
    kernel_chain: &'a [u8],
}

impl<'a> Sample<'a> {
    /// Stands for the kernel's frames where those are not known.
    pub const UNKNOWN_KERNEL: u64 = 0;

    /// The sample of a thread that ptrace has stopped.
    pub fn of_stopped(
        cause: Cause,
        registers: UserRegisters,
        stack: &'a [u8],
        is_in_kernel: bool,
    ) -> Self {
        const UNKNOWN: [u8; 8] = Sample::UNKNOWN_KERNEL.to_ne_bytes();
        let kernel_chain = if is_in_kernel { &UNKNOWN[..] } else { &[] };
        Self { cause, registers: Some(registers), stack, kernel_chain }
    }

    /// The kernel's frames, innermost first. Empty for a sample in user mode.
    pub fn kernel_addresses(&self) -> impl Iterator<Item = u64> {
        let (words, _) = self.kernel_chain.as_chunks();
        let addresses = words.iter().map(|word| u64::from_ne_bytes(*word));
        addresses.filter(|&address| address < abi::PERF_CONTEXT_MAX)
    }
}

/// A range of executable memory.
#[derive(Debug, PartialEq)]
pub struct Mapping<'a> {
    /// Its first address.
    pub start: u64,
    /// Its size in bytes.
    pub length: u64,
    /// Where in the file it starts.
    pub file_offset: u64,
    /// How to recognise the file.
    pub identity: FileIdentity<'a>,
    /// The file as the process sees it, or a name such as `//anon` or `[vdso]`.
    pub path: &'a [u8],
}

/// What the kernel says of a mapped file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileIdentity<'a> {
    /// The build id in it.
    BuildId(&'a [u8]),
    /// Its inode number.
    Inode(u64),
}

/// The offset of the time in the record with this header, and the record's size.
pub(crate) fn time_field(header: [u8; HEADER_BYTES]) -> Option<(usize, usize)> {
    let (kind, _, size) = Fields(&header).header()?;
    let offset = if kind == abi::PERF_RECORD_SAMPLE { 24 } else { size.checked_sub(16)? };
    Some((offset, size))
}

/// As much of a record as tells whether a thread has run since its sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Outline {
    pub kind: OutlineKind,
    pub tid: i32,
    pub time: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OutlineKind {
    Sample,
    /// A sample of a page fault that may bring in a huge page.
    SlowFault,
    Preempted,
    Lost,
    Other,
}

impl Outline {
    /// For a sample of a [`Source::Touch`]: its event's id, and its address.
    pub fn touch(word: impl Fn(usize) -> [u8; 8]) -> (u64, u64) {
        (u64::from_ne_bytes(word(HEADER_BYTES)), u64::from_ne_bytes(word(HEADER_BYTES + 24)))
    }

    /// `word` gives the word at an offset in the record. Also returns the record's size.
    pub fn of(word: impl Fn(usize) -> [u8; 8]) -> Option<(Self, usize)> {
        let (kind, misc, size) = Fields(&word(0)).header()?;
        let (time_offset, _) = time_field(word(0)).filter(|_| size > TRAILER_BYTES)?;
        let is_preempted = misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
        let kind = match kind {
            abi::PERF_RECORD_SAMPLE => OutlineKind::Sample,
            abi::PERF_RECORD_SWITCH if is_preempted => OutlineKind::Preempted,
            abi::PERF_RECORD_LOST => OutlineKind::Lost,
            _ => OutlineKind::Other,
        };
        let tid = Fields(&word(time_offset - 8)[4..]).i32()?;
        Some((Self { kind, tid, time: u64::from_ne_bytes(word(time_offset)) }, size))
    }
}

impl<'a> Record<'a> {
    /// Returns `None` for a record of another kind, or one that is cut short.
    pub(crate) fn parse(
        bytes: &'a [u8],
        cpu: u32,
        origin_of: impl FnOnce(u64) -> Option<Origin>,
    ) -> Option<Self> {
        let mut fields = Fields(bytes);
        let (kind, misc, _) = fields.header()?;
        if kind == abi::PERF_RECORD_SAMPLE {
            // Without its event, a sample's layout is unknown.
            let Origin { target, group, source } = origin_of(fields.u64()?)?;
            let (pid, tid, time) = (fields.i32()?, fields.i32()?, fields.u64()?);
            let body = Body::Sample(fields.sample(source)?);
            return Some(Self { time, cpu, pid, tid, target: Some(target), group, body });
        }
        let body = Fields(fields.bytes(fields.0.len().checked_sub(TRAILER_BYTES)?)?);
        let (pid, tid, time) = (fields.i32()?, fields.i32()?, fields.u64()?);
        let origin = origin_of(fields.u64()?);
        let (target, source) = origin.map(|origin| (origin.target, origin.source)).unzip();
        let group = origin.map_or(GroupId::NONE, |origin| origin.group);
        let body = body.side_record(kind, misc)?;
        // Other events' records are dropped, but for losses: a throttled counter loses no CPU time,
        // and nothing of its total.
        let is_wanted = matches!(source, Some(Source::Clock(_))) || matches!(body, Body::Lost(_));
        is_wanted.then_some(Self { time, cpu, pid, tid, target, group, body })
    }
}

/// The unparsed rest of a record.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    fn text(&self) -> Option<&'a [u8]> {
        self.0.split(|&byte| byte == 0).next()
    }

    fn header(&mut self) -> Option<(u32, u32, usize)> {
        let kind = u32::from_ne_bytes(self.array()?);
        let misc = u16::from_ne_bytes(self.array()?);
        Some((kind, misc.into(), u16::from_ne_bytes(self.array()?).into()))
    }

    fn sample(mut self, source: Source) -> Option<Sample<'a>> {
        let cause = match source {
            Source::Clock(period) => Cause::Clock(period),
            Source::Breakpoint => Cause::Breakpoint,
            Source::Call => Cause::Call,
            Source::Fault => Cause::Fault,
            Source::Touch(faults) => Cause::Touch { address: self.u64()?, faults },
            Source::Count(_) | Source::Births => return None,
            Source::Counter(event, period) => {
                Cause::Overflow { event, weight: period.or_else(|| self.u64())? }
            }
        };
        let chain_bytes = (self.u64()? as usize).checked_mul(8)?;
        let kernel_chain = self.bytes(chain_bytes)?;
        let register_abi = self.u64()?;
        let mut values = [0; SAMPLED_COUNT];
        if register_abi != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE) {
            for value in &mut values {
                *value = self.u64()?;
            }
        }
        let registers = (register_abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_64))
            .then(|| UserRegisters::from_kernel_order(values));
        let window_bytes = self.u64()? as usize;
        let window = self.bytes(window_bytes)?;
        // Past the copied length, the window holds whatever the ring held before.
        let stack = if window.is_empty() { window } else { window.get(..self.u64()? as usize)? };
        Some(Sample { cause, registers, stack, kernel_chain })
    }

    fn mapping(mut self, misc: u32) -> Option<Mapping<'a>> {
        self.bytes(8)?;
        let (start, length, file_offset) = (self.u64()?, self.u64()?, self.u64()?);
        let mut file = Fields(self.bytes(24)?);
        let identity = if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            let [length, ..] = file.array::<4>()?;
            FileIdentity::BuildId(file.bytes(length.into())?)
        } else {
            file.bytes(8)?;
            FileIdentity::Inode(file.u64()?)
        };
        self.bytes(8)?;
        Some(Mapping { start, length, file_offset, identity, path: self.text()? })
    }

    fn side_record(mut self, kind: u32, misc: u32) -> Option<Body<'a>> {
        Some(match kind {
            abi::PERF_RECORD_SWITCH if misc & abi::PERF_RECORD_MISC_SWITCH_OUT != 0 => {
                Body::SwitchOut {
                    is_preempted: misc & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0,
                }
            }
            abi::PERF_RECORD_SWITCH => Body::SwitchIn,
            abi::PERF_RECORD_MMAP2 => Body::Map(self.mapping(misc)?),
            abi::PERF_RECORD_COMM => {
                let (_pid, tid, name) = (self.i32()?, self.i32()?, self.text()?);
                let is_exec = misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
                if is_exec { Body::Exec(name) } else { Body::Rename { tid, name } }
            }
            abi::PERF_RECORD_FORK => {
                let (pid, _parent, tid) = (self.i32()?, self.i32()?, self.i32()?);
                Body::Fork { pid, tid }
            }
            abi::PERF_RECORD_EXIT => Body::Exit,
            abi::PERF_RECORD_LOST => {
                let (_event, count) = (self.u64()?, self.u64()?);
                Body::Lost(count)
            }
            abi::PERF_RECORD_THROTTLE => Body::Throttle,
            abi::PERF_RECORD_UNTHROTTLE => Body::Unthrottle,
            _ => return None,
        })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    const PID_AND_TID: u64 = 7 | 8 << 32;

    pub fn clock(_: u64) -> Option<Origin> {
        Some(Origin { target: TargetId(0), group: GroupId(0), source: Source::Clock(1000) })
    }

    fn record(kind: u32, misc: u32, words: &[u64]) -> Vec<u8> {
        let size = 8 * (words.len() as u64 + 1);
        let header = u64::from(kind) | u64::from(misc) << 32 | size << 48;
        [&[header], words].concat().iter().flat_map(|word| word.to_ne_bytes()).collect()
    }

    pub fn switch_record(time: u64) -> Vec<u8> {
        record(abi::PERF_RECORD_SWITCH, 0, &[PID_AND_TID, time, 1])
    }

    pub fn sample_record() -> Vec<u8> {
        let chain = [2, abi::PERF_CONTEXT_KERNEL, 0xffff_8000_0000_1234];
        let registers: Vec<u64> = (100..).take(SAMPLED_COUNT).collect();
        let stack = [24, 0xaa, 0xbb, 0xcc, 16];
        let words = [&[1, PID_AND_TID, 55][..], &chain, &[2], &registers, &stack].concat();
        record(abi::PERF_RECORD_SAMPLE, 0, &words)
    }

    #[test]
    fn a_sample_yields_only_the_stack_bytes_that_were_copied() {
        let bytes = sample_record();
        let record = Record::parse(&bytes, 3, clock).unwrap();
        assert_eq!((record.pid, record.tid, record.time, record.cpu), (7, 8, 55, 3));
        let Body::Sample(sample) = record.body else { panic!("not a sample") };
        assert_eq!(sample.stack, [0xaa_u64.to_ne_bytes(), 0xbb_u64.to_ne_bytes()].concat());
        assert_eq!(sample.kernel_addresses().collect::<Vec<_>>(), [0xffff_8000_0000_1234]);
        let registers = sample.registers.unwrap();
        let expected = if cfg!(target_arch = "x86_64") { (108, 101, 107) } else { (132, 103, 107) };
        assert_eq!((registers.pc, registers.general[3], registers.general[7]), expected);
    }

    #[test]
    fn a_counters_sample_weighs_its_own_period_or_the_fixed_one() {
        let cause = |words: &[u64], period| {
            let bytes = record(abi::PERF_RECORD_SAMPLE, 0, words);
            let source = |id| Some(Origin { source: Source::Counter(3, period), ..clock(id)? });
            match Record::parse(&bytes, 0, source).unwrap().body {
                Body::Sample(sample) => sample.cause,
                other => panic!("{other:?}"),
            }
        };
        let overflow = |weight| Cause::Overflow { event: 3, weight };
        assert_eq!(cause(&[1, PID_AND_TID, 55, 7000, 0, 0, 0], None), overflow(7000));
        assert_eq!(cause(&[1, PID_AND_TID, 55, 0, 0, 0], Some(199)), overflow(199));
    }

    #[test]
    fn a_sample_cut_anywhere_is_rejected() {
        let bytes = sample_record();
        assert!((0..bytes.len()).all(|cut| Record::parse(&bytes[..cut], 0, clock).is_none()));
    }

    #[test]
    fn a_mapping_is_identified_by_build_id_or_by_inode() {
        let path = u64::from_ne_bytes(*b"/a.so\0\0\0");
        let file = [2 | 0xbeef << 32, 42, 0];
        let words = [&[PID_AND_TID, 0x1000, 0x2000, 0x3000][..], &file, &[0, path, 0, 9, 1]];
        for (misc, identity) in [
            (0, FileIdentity::Inode(42)),
            (abi::PERF_RECORD_MISC_MMAP_BUILD_ID, FileIdentity::BuildId(&[0xef, 0xbe])),
        ] {
            let bytes = record(abi::PERF_RECORD_MMAP2, misc, &words.concat());
            let (start, length, file_offset, path) = (0x1000, 0x2000, 0x3000, b"/a.so");
            let expected = Body::Map(Mapping { start, length, file_offset, identity, path });
            assert_eq!(Record::parse(&bytes, 0, clock).unwrap().body, expected);
        }
    }
}
