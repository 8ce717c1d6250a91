//! Where a call or a jump leads.

/// The destination of a call or a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Target {
    /// An address that the instruction itself gives.
    Direct(u64),
    /// Whatever the word at this address holds, as in the GOT.
    Slot(u64),
    /// Computed at run time.
    Unknown,
}
