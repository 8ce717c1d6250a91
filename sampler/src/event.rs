//! Describing and opening single perf events.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::Pid;
use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::encoding::Encoding;
use crate::registers;

/// What every record carries; `record.rs` parses exactly this.
const SAMPLE_TYPE: u64 = abi::PERF_SAMPLE_IDENTIFIER as u64
    | abi::PERF_SAMPLE_TID as u64
    | abi::PERF_SAMPLE_TIME as u64
    | abi::PERF_SAMPLE_CALLCHAIN as u64
    | abi::PERF_SAMPLE_REGS_USER as u64
    | abi::PERF_SAMPLE_STACK_USER as u64;

/// From `fcntl(2)`. The libc crate lacks these.
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

/// The kernel's -1: the event follows its thread to every CPU.
pub(crate) const ANY_CPU: u32 = u32::MAX;

/// When sampling of a thread begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At its next `exec`, so that the first instruction of the program is covered.
    AtExec,
    /// At once.
    Now,
    /// When it is switched on.
    Later,
}

/// How often a counter is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Interval {
    /// After this many events.
    Period(u64),
    /// The kernel adjusts the period to get this many samples in a second of running.
    Frequency(u32),
}

/// The settings of a CPU-time event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    pub period_nanos: u64,
    pub stack_window: u32,
    /// Samples in the kernel too. Needs privilege.
    pub kernel: bool,
    /// Names mapped files by build id. Needs Linux 5.12.
    pub build_ids: bool,
}

/// A count, as the kernel has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The events counted.
    pub count: u64,
    /// Nanoseconds of CPU time during which they were to be counted.
    pub enabled: u64,
    /// The part of that in which the event had a counter.
    pub running: u64,
}

#[derive(Debug)]
pub(crate) struct Event(OwnedFd);

impl Event {
    /// An event that counts nothing and exists to own the ring of `cpu`.
    pub fn ring_owner(cpu: u32, wake_at_bytes: u32) -> io::Result<Self> {
        let mut attr = software_event(abi::PERF_COUNT_SW_DUMMY);
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = wake_at_bytes;
        Self::open(attr, 0, cpu)
    }

    /// Samples `tid` and all its later threads and children while they run on `cpu`.
    pub fn cpu_clock(clock: Clock, tid: i32, cpu: u32, start: Start) -> io::Result<Self> {
        let mut attr = software_event(abi::PERF_COUNT_SW_CPU_CLOCK);
        attr.__bindgen_anon_1.sample_period = clock.period_nanos;
        attr.set_exclude_kernel((!clock.kernel).into());
        sample_stacks(&mut attr, clock.stack_window, start);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_build_id(clock.build_ids.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_context_switch(1);
        Self::open(attr, tid, cpu)
    }

    /// Like [`Self::cpu_clock`], on the overflows of a counter.
    pub fn overflow(
        encoding: &Encoding,
        interval: Interval,
        stack_window: u32,
        tid: i32,
        cpu: u32,
        start: Start,
    ) -> io::Result<Self> {
        let mut attr = counter_event(encoding);
        sample_stacks(&mut attr, stack_window, start);
        match interval {
            // The period is left out of these samples: if asked for it, the kernel samples a
            // software event every time.
            Interval::Period(period) => attr.__bindgen_anon_1.sample_period = period,
            Interval::Frequency(rate) => {
                attr.__bindgen_anon_1.sample_freq = rate.into();
                attr.set_freq(1);
                attr.sample_type |= abi::PERF_SAMPLE_PERIOD as u64;
            }
        }
        Self::open(attr, tid, cpu)
    }

    /// Samples, and wakes whoever polls the ring, whenever `tid` reaches `address` on `cpu`.
    pub fn breakpoint(address: u64, tid: i32, cpu: u32, is_inherited: bool) -> io::Result<Self> {
        let mut attr = breakpoint_event(address, 8, Start::Now);
        attr.__bindgen_anon_2.wakeup_events = 1;
        attr.set_inherit(is_inherited.into());
        Self::open(attr, tid, cpu)
    }

    /// Samples `tid` and its later threads at each call of `address` on `cpu`, and wakes nobody. Without a
    /// `leader` it waits to be switched on. With one, it is on whenever that is.
    pub fn calls(
        address: u64,
        stack_window: u32,
        (tid, cpu): (i32, u32),
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let start = if leader.is_some() { Start::Now } else { Start::Later };
        Self::open_in_group(breakpoint_event(address, stack_window, start), tid, cpu, leader)
    }

    /// Moves an event from [`Self::calls`] to another address.
    pub fn move_to(&self, address: u64, stack_window: u32, is_on: bool) -> io::Result<()> {
        let start = if is_on { Start::Now } else { Start::Later };
        let mut attr = breakpoint_event(address, stack_window, start);
        // SAFETY: `attr` is initialised, states its own size and outlives the call.
        check(unsafe { ioctls::MODIFY_ATTRIBUTES(self.0.as_raw_fd(), &mut attr) }).map(drop)
    }

    /// Samples the page faults of `tid` alone on `cpu`, as far as [`Self::allow_samples`] says.
    pub fn page_fault(stack_window: u32, tid: i32, cpu: u32) -> io::Result<Self> {
        let mut attr = software_event(abi::PERF_COUNT_SW_PAGE_FAULTS);
        attr.__bindgen_anon_1.sample_period = 1;
        sample_stacks(&mut attr, stack_window, Start::Later);
        attr.set_inherit(0);
        Self::open(attr, tid, cpu)
    }

    /// Like [`Self::page_fault`], for every `period`th fault and with its address. After `wake_after`
    /// samples, it wakes whoever polls the ring.
    pub fn touches(
        period: u64,
        wake_after: u32,
        stack_window: u32,
        tid: i32,
        cpu: u32,
    ) -> io::Result<Self> {
        let mut attr = software_event(abi::PERF_COUNT_SW_PAGE_FAULTS);
        attr.__bindgen_anon_1.sample_period = period;
        attr.__bindgen_anon_2.wakeup_events = wake_after;
        sample_stacks(&mut attr, stack_window, Start::Later);
        attr.sample_type |= abi::PERF_SAMPLE_ADDR as u64;
        attr.set_inherit(0);
        Self::open(attr, tid, cpu)
    }

    /// Starts an event that is not inherited, and lets it take `count` more samples. Then it stops by itself.
    pub fn allow_samples(&self, count: u32) {
        // SAFETY: the descriptor is an open perf event, and the argument is no pointer.
        unsafe { ioctls::REFRESH(self.0.as_raw_fd(), count as i32) };
    }

    /// Changes the period of an event that is not inherited.
    pub fn set_period(&self, period: u64) {
        // SAFETY: the descriptor is an open perf event, and the kernel reads one u64 through the pointer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), abi::PERIOD as _, &period) };
    }

    /// Starts or stops the event, with all that were inherited from it. That cannot fail.
    pub fn switch(&self, is_on: bool) {
        let request = if is_on { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is an open perf event, and the argument is no pointer.
        unsafe { request(self.0.as_raw_fd(), 0) };
    }

    /// Sends `SIGIO` to `thread` at each sample, also of the inherited events, or stops that. If this
    /// fails, no signal comes, and the reads that it was for count as late.
    pub fn signal_samples_to(&self, thread: Option<Pid>) {
        let is_owned = thread.is_some_and(|thread| self.pass_signals_to(thread));
        fcntl(&self.0, FcntlArg::F_SETFL(if is_owned { OFlag::O_ASYNC } else { OFlag::empty() }))
            .ok();
    }

    /// Changes the thread that gets the signals, if any are sent. Returns whether it could.
    pub fn pass_signals_to(&self, thread: Pid) -> bool {
        let owner = [F_OWNER_TID, thread.as_raw()];
        // SAFETY: `owner` has the layout of `f_owner_ex`, and outlives the call.
        unsafe { libc::fcntl(self.0.as_raw_fd(), F_SETOWN_EX, &owner) == 0 }
    }

    /// Whether the event can be sampled. Some units can count, but not interrupt.
    pub fn can_sample(encoding: &Encoding, interval: Interval) -> bool {
        Self::overflow(encoding, interval, 8, 0, ANY_CPU, Start::AtExec).is_ok()
    }

    /// Counts for `tid` and all its later threads and children together.
    pub fn with_descendants(encoding: &Encoding, tid: i32, start: Start) -> io::Result<Self> {
        let mut attr = counter_event(encoding);
        inherit(&mut attr, start);
        Self::open(attr, tid, ANY_CPU)
    }

    /// Counts for `tid` alone.
    pub fn of_thread(
        encoding: &Encoding,
        is_pinned: bool,
        tid: i32,
        start: Start,
    ) -> io::Result<Self> {
        let mut attr = counter_event(encoding);
        attr.set_pinned(is_pinned.into());
        begin(&mut attr, start);
        Self::open(attr, tid, ANY_CPU)
    }

    /// Writes a record whenever `tid` or a later descendant makes a thread, or ends, on `cpu`.
    pub fn births(tid: i32, cpu: u32, start: Start) -> io::Result<Self> {
        let mut attr = software_event(abi::PERF_COUNT_SW_DUMMY);
        attr.set_task(1);
        inherit(&mut attr, start);
        Self::open(attr, tid, cpu)
    }

    /// The event's count, with those of all that were inherited from it. `None` if it is pinned and
    /// has lost its counter.
    pub fn read(&self) -> Option<Reading> {
        let mut words = [[0; 8]; 3];
        let length = nix::unistd::read(&self.0, words.as_flattened_mut()).ok()?;
        let [count, enabled, running] = words.map(u64::from_ne_bytes);
        (length == size_of_val(&words)).then_some(Reading { count, enabled, running })
    }

    fn open(attr: abi::perf_event_attr, tid: i32, cpu: u32) -> io::Result<Self> {
        Self::open_in_group(attr, tid, cpu, None)
    }

    fn open_in_group(
        mut attr: abi::perf_event_attr,
        tid: i32,
        cpu: u32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` is initialised, states its own size and outlives the call.
        let fd = check(unsafe { perf_event_open(&mut attr, tid, cpu as i32, leader, flags) })?;
        // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn redirect_to(&self, owner: BorrowedFd) -> io::Result<()> {
        // SAFETY: both descriptors are open perf events.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
    }

    /// The id in the records of this event and of those inherited from it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64 through the pointer.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn software_event(config: u32) -> abi::perf_event_attr {
    let config = [config.into(), 0, 0];
    counter_event(&Encoding { kind: abi::PERF_TYPE_SOFTWARE, config, ..Encoding::default() })
}

fn breakpoint_event(address: u64, stack_window: u32, start: Start) -> abi::perf_event_attr {
    let config = [0, address, if cfg!(target_arch = "aarch64") { 4 } else { 8 }];
    let mut attr =
        counter_event(&Encoding { kind: abi::PERF_TYPE_BREAKPOINT, config, ..Encoding::default() });
    attr.bp_type = abi::HW_BREAKPOINT_X;
    attr.__bindgen_anon_1.sample_period = 1;
    sample_stacks(&mut attr, stack_window, start);
    attr
}

fn counter_event(encoding: &Encoding) -> abi::perf_event_attr {
    let mut attr = abi::perf_event_attr {
        type_: encoding.kind,
        size: size_of::<abi::perf_event_attr>() as u32,
        config: encoding.config[0],
        read_format: (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING)
            .into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.__bindgen_anon_3.config1 = encoding.config[1];
    attr.__bindgen_anon_4.config2 = encoding.config[2];
    attr.set_use_clockid(1);
    attr.set_exclude_user(encoding.skips_user.into());
    attr.set_exclude_kernel((!encoding.counts_kernel).into());
    attr.set_exclude_hv((!encoding.counts_kernel).into());
    attr
}

fn inherit(attr: &mut abi::perf_event_attr, start: Start) {
    attr.set_inherit(1);
    begin(attr, start);
}

fn begin(attr: &mut abi::perf_event_attr, start: Start) {
    // Starting disabled and enabling later would miss threads that inherit in between.
    attr.set_disabled((start != Start::Now).into());
    attr.set_enable_on_exec((start == Start::AtExec).into());
}

fn sample_stacks(attr: &mut abi::perf_event_attr, stack_window: u32, start: Start) {
    attr.sample_type = SAMPLE_TYPE;
    attr.sample_regs_user = registers::SAMPLED_MASK;
    attr.sample_stack_user = stack_window;
    // Recent kernels refuse a user who asks for kernel frames, even if none could come.
    attr.set_exclude_callchain_kernel(attr.exclude_kernel());
    attr.set_exclude_callchain_user(1);
    attr.set_sample_id_all(1);
    inherit(attr, start);
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
