//! The first frame on a stack that a library has made, as for a fiber or a user-level thread.
//!
//! Nothing has called that function. The library has planted a return address for it: zero, or code
//! that ends the fiber and that no call precedes. A word that is misread can look the same. So the walk
//! has to start from a known state, and every call on the way has to pass the call check.

use super::image::UnwindInfo;
use super::slow_path::Cursor;
use super::unwinder::Walker;
use crate::rule::{Caller, Rule};
use crate::{Frame, StackFrame};

impl Walker<'_> {
    /// Whether no call can have left this word, which is zero or in a file's code.
    pub(super) fn is_planted(&self, return_address: u64) -> bool {
        let region = self.process.space.find(return_address.wrapping_sub(1));
        let Some((region, image)) =
            region.and_then(|own| Some((own, self.unwinder.image(own.image)?)))
        else {
            return return_address == 0;
        };
        let own = return_address.wrapping_sub(region.bias);
        image.call_before(own).is_none()
            && !matches!(image.unwind_info(own.wrapping_sub(1)), UnwindInfo::Known(rule) if rule.is_signal_return)
    }

    /// Whether the frame at `cursor`, which `rule` describes, has a planted return address. If that is
    /// in a function that is marked as a root, such as Go's `goexit`, it is added to `frames`.
    pub(super) fn ends_stack(
        &self,
        cursor: Cursor,
        rule: &Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
        frames: &mut Vec<StackFrame>,
    ) -> bool {
        let Ok(Caller { registers, .. }) = rule.apply(&cursor.registers, read) else {
            return false;
        };
        let return_address = self.without_signature(registers.pc);
        let is_first = !rule.is_signal_return
            && self.is_planted(return_address)
            && self.code_agrees(cursor, registers.sp(), read);
        let code = self.unwinder.frame_at(self.process.space, return_address.wrapping_sub(1));
        let is_root = |code: &Frame| {
            let image = self.unwinder.image(code.image);
            image.is_some_and(|image| matches!(image.unwind_info(code.address.0), UnwindInfo::Root))
        };
        frames.extend(
            code.filter(|code| is_first && is_root(code))
                .map(|code| StackFrame { code, sp: registers.sp() }),
        );
        is_first
    }

    /// Assembly can have wrong unwind information, so the frame's machine code has to give its caller
    /// the same stack pointer.
    fn code_agrees(
        &self,
        cursor: Cursor,
        caller_sp: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> bool {
        let pc = cursor.registers.pc;
        let region = self.process.space.find(pc);
        let Some((region, image)) =
            region.and_then(|own| Some((own, self.unwinder.image(own.image)?)))
        else {
            return true;
        };
        let own = pc.wrapping_sub(region.bias);
        match image.rule_from_code(own, &self.unwinder.budget) {
            Some(other) => other
                .apply(&cursor.registers, read)
                .is_ok_and(|other| other.registers.sp() == caller_sp),
            None => !cursor.interrupted || image.never_returns(own),
        }
    }
}
