//! The kernel's calls for tracing a thread, and the registers of one that has stopped.
#![allow(unsafe_code)]

use std::io;

use crate::UserRegisters;

/// What a system call returns inside the kernel, to be made again unless a signal's handler runs first. Its
/// relatives are the numbers beside it.
pub(super) const RESTART_WITHOUT_HANDLER: i64 = -514;
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;

/// Whether this `result` of a system call says that a signal or a stop has ended it early.
pub(super) fn is_interruption(result: i64) -> bool {
    RESTARTS.contains(&result) || result == -i64::from(libc::EINTR)
}

pub(super) fn request(what: libc::c_uint, tid: i32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: every caller passes numbers, or a pointer to memory that fits the request.
    match unsafe { libc::ptrace(what as _, tid, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The id, the kind and the status of a change that is waiting, with an id of 0 if none is.
pub(super) fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> Option<(i32, i32, i32)> {
    // SAFETY: all zeros is a valid `siginfo_t`, and the kernel only fills it in.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let all = libc::WEXITED | libc::WNOHANG | libc::__WALL | flags;
        (libc::waitid(kind, id as u32, &mut info, all) == 0)
            .then(|| (info.si_pid(), info.si_code, info.si_status()))
    }
}

pub(super) fn seize(tid: i32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE as _, tid, 0, libc::PTRACE_O_TRACESYSGOOD as usize)
}

/// The registers of a stopped thread, as x86-64 orders them.
#[derive(Clone, Copy)]
pub(super) struct Registers(pub [u64; 27]);

impl Registers {
    pub const RESULT: usize = 10;
    pub const CALL: usize = 15;
    pub const PC: usize = 16;
    pub const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];

    /// `None` for a 32-bit program too.
    pub fn of(tid: i32) -> Option<Self> {
        let mut own = Self([0; 27]);
        own.transfer(libc::PTRACE_GETREGSET as _, tid)
            .filter(|&length| length == size_of::<Self>())?;
        Some(own)
    }

    pub fn store(mut self, tid: i32) {
        self.transfer(libc::PTRACE_SETREGSET as _, tid);
    }

    fn transfer(&mut self, what: libc::c_uint, tid: i32) -> Option<usize> {
        let mut buffer =
            libc::iovec { iov_base: self.0.as_mut_ptr().cast(), iov_len: size_of::<Self>() };
        request(what, tid, libc::NT_PRSTATUS as usize, (&raw mut buffer) as usize).ok()?;
        Some(buffer.iov_len)
    }

    /// The number and the result of the system call that it is leaving.
    pub fn call(&self) -> Option<(i64, i64)> {
        Some((self.0[Self::CALL] as i64, self.0[Self::RESULT] as i64)).filter(|call| call.0 >= 0)
    }

    pub fn for_walk(&self) -> UserRegisters {
        const BY_DWARF_NUMBER: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
        let general =
            std::array::from_fn(|number| BY_DWARF_NUMBER.get(number).map_or(0, |&at| self.0[at]));
        UserRegisters { pc: self.0[Self::PC], general }
    }
}
