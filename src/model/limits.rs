//! The most that a profile may hold. `docs/format.md` states these limits.

/// The most ranks, threads, call paths, or items of any other list.
pub const COUNT_LIMIT: u32 = 1 << 24;
/// The most frames on one path, inlined ones included.
pub const PATH_DEPTH_LIMIT: u32 = 1 << 17;
/// The most ticks on a profile's timeline.
pub const TICK_LIMIT: u32 = 1 << 17;
