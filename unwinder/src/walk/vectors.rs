//! Frames whose size depends on the length of SVE vectors, which samples do not carry.

use super::careful::{Progress, Stop, Walker};
use super::{Break, Trust};
use crate::arch::native;

impl Walker<'_> {
    /// Walks on from such a frame, with the call check on every frame from there. A program can
    /// change its length, so where the usual one does not lead to the root, the others are tried.
    pub(super) fn run_with_vector_length(
        &self,
        progress: &mut Progress,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Stop {
        progress.frames.pop();
        (progress.trust, progress.checks_every_call) = (Trust::Recovered, true);
        let (start, frames, slots) =
            (progress.position, progress.frames.len(), progress.slots.len());
        let mut attempt = |&length| {
            progress.position = start;
            progress.position.registers.vector_length = Some(length);
            progress.frames.truncate(frames);
            progress.slots.truncate(slots);
            self.run(progress, read)
        };
        let lengths = native::vector_lengths();
        if lengths.iter().any(|length| matches!(attempt(length), Stop::Root)) {
            return Stop::Root;
        }
        lengths.first().map_or(Stop::Broken(Break::BadUnwindInfo), attempt)
    }
}
