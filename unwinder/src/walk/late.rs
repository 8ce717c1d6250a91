//! The outer frames of a stack that was not read at its sample.
//!
//! What the stack holds at another time can belong to another call. Such frames have to pass the
//! call check, and come behind [`StackFrame::UNCERTAIN_CALLER`]. The running process is tried first. If
//! the frames have been overwritten there, the thread's last good read may have them.

use super::memory::LiveStack;
use super::outcome::{Break, DEPTH_LIMIT, Ending, Trust};
use super::pieces::StackPieces;
use super::slow_path::{Cursor, Progress, Stop};
use super::unwinder::Walker;
use crate::StackFrame;

impl Walker<'_> {
    /// Adds the callers of the last of the `frames`, which is at `cursor`.
    pub fn walk_late(
        &self,
        cursor: Cursor,
        earlier: Option<&StackPieces>,
        frames: &mut Vec<StackFrame>,
    ) -> Ending {
        let mut live = self.process.memory.map(LiveStack::new);
        let reason = if live.is_some() { Break::StackGone } else { Break::LiveReadForbidden };
        self.add_callers(cursor, frames, |at| live.as_mut()?.word(at))
            .or_else(|| self.add_callers(cursor, frames, |at| earlier?.word(at)))
            .unwrap_or(Ending::Broken(reason))
    }

    /// `None` if the callers lead neither to the root nor to the depth limit.
    fn add_callers(
        &self,
        cursor: Cursor,
        frames: &mut Vec<StackFrame>,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<Ending> {
        let (known, last) = (frames.len(), frames.pop()?);
        let ending = match self.run(&mut Progress::new(cursor, frames, true), &mut read) {
            Stop::Root => Ending::Whole(Trust::Uncertain),
            Stop::Broken(Break::TooDeep) => Ending::Broken(Break::TooDeep),
            _ => {
                frames.splice(known - 1.., [last]);
                return None;
            }
        };
        frames.insert(known, StackFrame::UNCERTAIN_CALLER);
        frames.truncate(DEPTH_LIMIT);
        Some(ending)
    }
}
