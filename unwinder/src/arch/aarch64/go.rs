//! The way from the thread's own stack back to a goroutine's is not known here, so such a stack breaks.

use std::ops::Range;

use crate::arch::code::ReadCode;
use crate::rule::Cfa;

pub(crate) fn frame_of_c_call(_address: u64, _: &Cfa, _: ReadCode) -> Option<Box<[u8]>> {
    None
}

pub(crate) fn frame_in_register(
    _: Range<u64>,
    _address: u64,
    _: &Cfa,
    _: ReadCode,
) -> Option<Box<[u8]>> {
    None
}
