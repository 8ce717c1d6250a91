//! How a walk can end, and how far its frames can be trusted.

/// The most machine frames in one stack. A deeper one keeps its innermost frames.
pub const DEPTH_LIMIT: usize = 10_000;

/// How a whole stack was obtained, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// From the sample alone, by the images' own unwind information.
    Exact,
    /// Partly from machine code, with every such frame checked, or from the running process.
    Recovered,
    /// With a caller that is possible but not proven: see [`crate::Frame::UNCERTAIN_CALLER`].
    Uncertain,
}

/// Why a stack misses its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// An address on the stack is in no executable mapping.
    OutsideCode,
    /// A frame has no unwind information, and its machine code did not lead to its caller.
    NoUnwindInfo,
    /// A frame's unwind information cannot be followed.
    BadUnwindInfo,
    /// The stack is deeper than [`DEPTH_LIMIT`].
    TooDeep,
    /// The stack goes past the sample's copy, and the process may not be read.
    LiveReadForbidden,
    /// The stack goes past the sample's copy, and its outer frames were gone when they were read.
    StackGone,
    /// The walk met an [`Obstacle`](crate::Obstacle) that did not go away in time.
    NoTime,
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// At the root.
    Whole(Trust),
    /// Before the root.
    Broken(Break),
}

/// Whether a call can lead to a given function, by the machine code. The weakest is first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Call {
    Impossible,
    /// The call is indirect, so it could lead anywhere.
    Possible,
    /// The call leads to the function, directly or through stubs and tail calls.
    Proven,
}
