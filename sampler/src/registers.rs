//! The user registers that a sample carries.

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("hpcrun-rs records on x86-64 and aarch64 only");

/// The kernel's bits for ax to ip, and for r8 to r15. Flags and segments lie between.
#[cfg(target_arch = "x86_64")]
pub(crate) const SAMPLED_MASK: u64 = 0x00ff_01ff;
/// The kernel's bits for x0 to x30, sp and pc. A timer may not ask for SVE's vector length.
#[cfg(target_arch = "aarch64")]
pub(crate) const SAMPLED_MASK: u64 = (1 << 33) - 1;
pub(crate) const SAMPLED_COUNT: usize = SAMPLED_MASK.count_ones() as usize;

/// A thread's user-mode registers at a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct UserRegisters {
    /// The instruction pointer.
    pub pc: u64,
    /// The general registers, by DWARF number.
    pub general: [u64; SAMPLED_COUNT - 1],
}

const IS_ARM: bool = cfg!(target_arch = "aarch64");

fn stack_word(stack: &[u8], index: usize) -> Option<u64> {
    stack.as_chunks().0.get(index).copied().map(u64::from_ne_bytes)
}

impl UserRegisters {
    /// Where the stack's copy starts.
    pub fn stack_pointer(&self) -> u64 {
        self.general[if IS_ARM { SAMPLED_COUNT - 2 } else { 7 }]
    }

    /// At a function's entry, one of its whole-number arguments, counted from 0. The later ones are in `stack`.
    pub fn argument(&self, index: usize, stack: &[u8]) -> Option<u64> {
        let in_registers: &[usize] =
            if IS_ARM { &[0, 1, 2, 3, 4, 5, 6, 7] } else { &[5, 4, 1, 2, 8, 9] };
        match in_registers.get(index) {
            Some(&register) => Some(self.general[register]),
            None => stack_word(stack, index - in_registers.len() + usize::from(!IS_ARM)),
        }
    }

    /// At a function's entry, where it will return to.
    pub fn return_address(&self, stack: &[u8]) -> Option<u64> {
        if IS_ARM { self.general.get(30).copied() } else { stack_word(stack, 0) }
    }

    #[cfg(target_arch = "x86_64")]
    pub(crate) fn from_kernel_order(values: [u64; SAMPLED_COUNT]) -> Self {
        let [ax, bx, cx, dx, si, di, bp, sp, pc, r8, r9, r10, r11, r12, r13, r14, r15] = values;
        Self { pc, general: [ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15] }
    }

    #[cfg(target_arch = "aarch64")]
    pub(crate) fn from_kernel_order(values: [u64; SAMPLED_COUNT]) -> Self {
        let [general @ .., pc] = values;
        Self { pc, general }
    }
}
