//! The user registers that a sample carries.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("hpcrun-rs records on x86-64 only");

/// The kernel's bits for ax to ip, and for r8 to r15. Flags and segments lie between.
pub(crate) const SAMPLED_MASK: u64 = 0x00ff_01ff;
pub(crate) const SAMPLED_COUNT: usize = SAMPLED_MASK.count_ones() as usize;

/// A thread's user-mode registers at a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UserRegisters {
    /// The instruction pointer.
    pub pc: u64,
    /// The general registers, numbered as the ABI numbers them.
    pub general: [u64; 16],
}

impl UserRegisters {
    pub(crate) fn from_kernel_order(values: [u64; SAMPLED_COUNT]) -> Self {
        let [ax, bx, cx, dx, si, di, bp, sp, pc, r8, r9, r10, r11, r12, r13, r14, r15] = values;
        Self { pc, general: [ax, dx, cx, bx, si, di, bp, sp, r8, r9, r10, r11, r12, r13, r14, r15] }
    }
}
