//! The registers, by DWARF number, and what samples leave unsaid about them.

use std::sync::LazyLock;

pub(crate) const FP: u16 = 29;
pub(crate) const LR: u16 = 30;
pub(crate) const SP: u16 = 31;
pub(crate) const PC: u16 = 32;
pub(crate) const LINK: Option<u16> = Some(LR);
/// `VG`: the length of an SVE vector, in units of 8 bytes.
pub(crate) const VECTOR_LENGTH: Option<u16> = Some(46);
pub(crate) const GENERAL_COUNT: usize = 32;

/// Removes the signature that pointer authentication puts in the bits above the address space. The
/// size of that space is the kernel's choice, but no return address needs more bits than the
/// process's highest code has.
pub(crate) fn without_signature(return_address: u64, highest_code: u64) -> u64 {
    return_address & u64::MAX >> (highest_code | 1).leading_zeros()
}

/// The values that `VG` can have, first the one that programs start with. The kernel gives `VG` to
/// hardware events only, and refuses a timer that asks for it.
pub(crate) fn vector_lengths() -> &'static [u64] {
    static LENGTHS: LazyLock<Vec<u64>> = LazyLock::new(|| {
        let bytes = std::fs::read_to_string("/proc/sys/abi/sve_default_vector_length").ok();
        let usual = bytes.and_then(|bytes| Some(bytes.trim().parse::<u64>().ok()? / 8));
        let others = [2, 4, 8, 16, 32].into_iter().filter(|&length| Some(length) != usual);
        usual.into_iter().chain(others).collect()
    });
    &LENGTHS
}

#[cfg(test)]
mod tests {
    use super::without_signature;

    #[test]
    fn a_signature_is_removed_in_an_address_space_of_any_size() {
        for bits in [39, 42, 48, 52] {
            let (highest, address) = ((1 << bits) - 0x10_0000, (1 << bits) / 3 * 2);
            let signature = 0x007f_ffff_ffff_ffff >> bits << bits;
            assert_eq!(without_signature(address | signature, highest), address, "{bits} bits");
        }
    }
}
