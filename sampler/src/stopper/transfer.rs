//! Completing a system call that a stop has cut short.
//!
//! A large write to a pipe or a socket returns early at any stop, with the bytes that it has moved so far. Without a
//! signal handler a program may count on it being whole. So the thread is made to move the rest, and then gets the sum.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use super::ptrace::{Registers, is_interruption, request};

/// Reads of these are never short. Others are short whenever there is no more to read.
const ENDLESS_FILES: [&str; 4] = ["/dev/zero", "/dev/full", "/dev/urandom", "/dev/random"];
const MOST_PIECES: u64 = libc::UIO_MAXIOV as u64;
/// The bytes of the instruction that makes a system call.
const CALL_BYTES: u64 = 2;

pub(super) struct Transfer {
    /// The registers with which the program's own call has returned.
    returned: Registers,
    /// The call that moves one piece, and its arguments, of which the buffer is at `buffer_at` and its length next.
    number: i64,
    arguments: [u64; 6],
    buffer_at: usize,
    /// The addresses and lengths that are left.
    pieces: VecDeque<(u64, u64)>,
    moved: u64,
    has_entered: bool,
}

/// So many pairs of words at `address` in the process.
fn pairs_at(pid: i32, address: u64, count: u64) -> Option<Vec<(u64, u64)>> {
    let mut words = vec![[0; 8]; 2 * count.min(MOST_PIECES) as usize];
    File::open(format!("/proc/{pid}/mem"))
        .ok()?
        .read_exact_at(words.as_flattened_mut(), address)
        .ok()?;
    Some(
        words
            .chunks(2)
            .map(|pair| (u64::from_ne_bytes(pair[0]), u64::from_ne_bytes(pair[1])))
            .collect(),
    )
}

/// What is left of the `pieces` after their first `moved` bytes.
fn remaining(pieces: Vec<(u64, u64)>, mut moved: u64) -> VecDeque<(u64, u64)> {
    let rest = pieces.into_iter().map(|(address, length)| {
        let done = length.min(moved);
        moved -= done;
        (address.wrapping_add(done), length - done)
    });
    rest.filter(|piece| piece.1 > 0).collect()
}

impl Transfer {
    /// `None` unless the thread is leaving a call that has moved only a part.
    pub fn rest_of(pid: i32, tid: i32, returned: Registers) -> Option<Self> {
        let (number, moved) = returned.call().filter(|call| call.1 > 0)?;
        let mut arguments = Registers::ARGUMENTS.map(|at| returned.0[at]);
        let [first, second, third, flags, ..] = arguments;
        let is_endless = || {
            let file = fs::read_link(format!("/proc/{pid}/task/{tid}/fd/{}", first as i32));
            file.is_ok_and(|file| ENDLESS_FILES.iter().any(|&own| file.as_os_str() == own))
        };
        let wants_all = flags as i32 & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL;
        let (number, buffer_at, pieces) = match number {
            libc::SYS_write | libc::SYS_sendto => (number, 1, vec![(second, third)]),
            libc::SYS_read if (moved as u64) < third && is_endless() => {
                (number, 1, vec![(second, third)])
            }
            libc::SYS_recvfrom if wants_all && is_stream(pid, first) => {
                (number, 1, vec![(second, third)])
            }
            libc::SYS_getrandom => (number, 0, vec![(first, second)]),
            libc::SYS_writev => (libc::SYS_write, 1, pairs_at(pid, second, third)?),
            libc::SYS_sendmsg => {
                let (vector, count) = pairs_at(pid, second, 2)?[1];
                arguments = [first, 0, 0, third, 0, 0];
                (libc::SYS_sendto, 1, pairs_at(pid, vector, count)?)
            }
            _ => return None,
        };
        let (moved, pieces) = (moved as u64, remaining(pieces, moved as u64));
        (!pieces.is_empty()).then_some(Self {
            returned,
            number,
            arguments,
            buffer_at,
            pieces,
            moved,
            has_entered: false,
        })
    }

    /// Sends the stopped thread into the call for the next piece.
    pub fn start(&self, tid: i32) {
        let (mut registers, mut arguments) = (self.returned, self.arguments);
        (arguments[self.buffer_at], arguments[self.buffer_at + 1]) = self.pieces[0];
        Registers::ARGUMENTS
            .into_iter()
            .zip(arguments)
            .for_each(|(at, value)| registers.0[at] = value);
        (registers.0[Registers::RESULT], registers.0[Registers::CALL]) =
            (self.number as u64, u64::MAX);
        registers.0[Registers::PC] -= CALL_BYTES;
        registers.store(tid);
        request(libc::PTRACE_SYSCALL as _, tid, 0, 0).ok();
    }

    /// Called when the thread enters or leaves that call. Returns false once it has got its result.
    pub fn go_on(&mut self, tid: i32) -> bool {
        self.has_entered ^= true;
        if self.has_entered {
            return request(libc::PTRACE_SYSCALL as _, tid, 0, 0).is_ok();
        }
        let result = Registers::of(tid).and_then(|own| own.call()).map_or(0, |call| call.1);
        let more = result.max(0) as u64;
        self.moved += more;
        self.pieces = remaining(std::mem::take(&mut self.pieces).into(), more);
        // A signal may have cut this call too. If that is one which counts, the thread stops for it next.
        let goes_on = (more > 0 || is_interruption(result)) && !self.pieces.is_empty();
        if goes_on {
            self.start(tid)
        } else {
            self.finish(tid)
        }
        goes_on
    }

    /// Makes the program's own call return all that has been moved.
    pub fn finish(&self, tid: i32) {
        let mut registers = self.returned;
        (registers.0[Registers::RESULT], registers.0[Registers::CALL]) = (self.moved, u64::MAX);
        registers.store(tid);
    }
}

/// Whether a descriptor is a socket without message boundaries. Its protocol's name tells.
fn is_stream(pid: i32, descriptor: u64) -> bool {
    let path =
        std::ffi::CString::new(format!("/proc/{pid}/fd/{}", descriptor as i32)).unwrap_or_default();
    let mut name = [0u8; 32];
    // SAFETY: both names end in a zero, and the buffer has the length that is passed.
    unsafe {
        libc::getxattr(
            path.as_ptr(),
            c"system.sockprotoname".as_ptr(),
            name.as_mut_ptr().cast(),
            name.len(),
        )
    };
    name.starts_with(b"TCP") || name.starts_with(b"UNIX-STREAM")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_rest_starts_inside_the_piece_at_which_the_call_ended() {
        assert_eq!(
            super::remaining(vec![(100, 10), (200, 10), (0, 0), (300, 5)], 14),
            [(204, 6), (300, 5)]
        );
    }
}
