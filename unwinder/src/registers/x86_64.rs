//! The registers, by DWARF number.

pub(crate) const FP: u16 = 6;
pub(crate) const SP: u16 = 7;
pub(crate) const PC: u16 = 16;
pub(crate) const LINK: Option<u16> = None;
pub(crate) const VECTOR_LENGTH: Option<u16> = None;
pub(crate) const GENERAL_COUNT: usize = 16;

/// x86-64 does not sign return addresses.
pub(crate) fn without_signature(return_address: u64, _highest_code: u64) -> u64 {
    return_address
}

/// No frame's size depends on the length of vectors.
pub(crate) fn vector_lengths() -> &'static [u64] {
    &[]
}
