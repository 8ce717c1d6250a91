//! Describing and opening single perf events.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::bindings as abi;
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::registers;

/// What every record carries; `record.rs` parses exactly this.
const SAMPLE_TYPE: u64 = abi::PERF_SAMPLE_IDENTIFIER as u64
    | abi::PERF_SAMPLE_TID as u64
    | abi::PERF_SAMPLE_TIME as u64
    | abi::PERF_SAMPLE_CALLCHAIN as u64
    | abi::PERF_SAMPLE_REGS_USER as u64
    | abi::PERF_SAMPLE_STACK_USER as u64;

/// The kernel's -1.
const ANY_CPU: u32 = u32::MAX;

/// When sampling of a thread begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At its next `exec`, so that the first instruction of the program is covered.
    AtExec,
    /// At once.
    Now,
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
        attr.sample_type = SAMPLE_TYPE;
        attr.sample_regs_user = registers::SAMPLED_MASK;
        attr.sample_stack_user = clock.stack_window;
        attr.set_exclude_kernel((!clock.kernel).into());
        // Recent kernels refuse a user who asks for kernel frames, even if none could come.
        attr.set_exclude_callchain_kernel((!clock.kernel).into());
        attr.set_exclude_callchain_user(1);
        attr.set_inherit(1);
        // Starting disabled and enabling later would miss threads that inherit in between.
        attr.set_disabled((start == Start::AtExec).into());
        attr.set_enable_on_exec((start == Start::AtExec).into());
        attr.set_sample_id_all(1);
        attr.set_mmap(1);
        attr.set_mmap2(1);
        attr.set_build_id(clock.build_ids.into());
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_task(1);
        attr.set_context_switch(1);
        Self::open(attr, tid, cpu)
    }

    /// Counts this thread's cycles, on a machine that can.
    pub fn cycles() -> io::Result<Self> {
        let mut attr = software_event(abi::PERF_COUNT_HW_CPU_CYCLES);
        attr.type_ = abi::PERF_TYPE_HARDWARE;
        Self::open(attr, 0, ANY_CPU)
    }

    fn open(mut attr: abi::perf_event_attr, tid: i32, cpu: u32) -> io::Result<Self> {
        let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: `attr` is initialised, states its own size and outlives the call.
        let fd = check(unsafe { perf_event_open(&mut attr, tid, cpu as i32, -1, flags) })?;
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
    let mut attr = abi::perf_event_attr {
        type_: abi::PERF_TYPE_SOFTWARE,
        size: size_of::<abi::perf_event_attr>() as u32,
        config: config.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_use_clockid(1);
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
