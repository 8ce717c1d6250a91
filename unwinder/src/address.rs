//! Places in code that mean the same in every process.

/// One image in an [`Unwinder`](crate::Unwinder), numbered from 0 as added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ImageId(pub u32);

/// An address as the linker assigned it, whatever the load address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ImageAddress(pub u64);

/// One machine frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// The image that holds the code.
    pub image: ImageId,
    /// The running instruction, or for a caller the last byte of its call. In code that has no ELF
    /// file, it is the run-time address.
    pub address: ImageAddress,
}

impl Frame {
    /// Stands between two frames where the outer one is a guess.
    pub const UNCERTAIN_CALLER: Self = Self { image: ImageId(u32::MAX), address: ImageAddress(0) };
}

/// A frame, and where on its thread's stack it lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StackFrame {
    /// What it runs.
    pub code: Frame,
    /// Its stack pointer. It reaches from there up to its caller's.
    pub sp: u64,
}

impl StackFrame {
    /// See [`Frame::UNCERTAIN_CALLER`].
    pub const UNCERTAIN_CALLER: Self = Self { code: Frame::UNCERTAIN_CALLER, sp: 0 };
}
