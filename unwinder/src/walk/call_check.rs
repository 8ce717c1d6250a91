//! The call check: can this return address belong to that frame?
//!
//! The instruction before a true return address is a call, and the call leads to the function of
//! the frame below. It may get there through PLT stubs, linker veneers and tail calls, so the check
//! searches outwards from the call's target along all jumps that leave each function. An indirect
//! call could lead anywhere, and passes as merely possible.
//!
//! Every frame that does not follow from the sample and the unwind information alone is checked.

use std::ops::Range;

use super::image::UnwindInfo;
use super::outcome::Call;
use super::unwinder::Walker;
use crate::arch::Target;

/// After following this many functions through tail calls, the call counts as possible.
const SEARCH_LIMIT: usize = 64;

impl Walker<'_> {
    /// Whether `return_address` can belong to a frame that is running at `callee`.
    pub(super) fn check_call(&self, callee: u64, return_address: u64) -> Call {
        let (unwinder, space) = (self.unwinder, self.process.space);
        let call = return_address.wrapping_sub(1);
        let regions = space.find(call).and_then(|outer| Some((outer, space.find(callee)?)));
        let Some((outer, inner)) = regions else {
            return Call::Impossible;
        };
        let Some(image) = unwinder.image(outer.image) else {
            let target =
                unwinder.generated.call_before(return_address, self.process, &unwinder.budget);
            return target.map_or(Call::Impossible, |target| self.reach(target, 0, callee));
        };
        let pair = (unwinder.frame(outer, call), unwinder.frame(inner, callee));
        if let Some(&verdict) = unwinder.passed_calls.borrow().get(&pair) {
            return verdict;
        }
        let own = pair.0.address.0;
        let verdict = match (image.unwind_info(own), image.call_before(own.wrapping_add(1))) {
            (UnwindInfo::Known(rule), _) if rule.is_signal_return => Call::Possible,
            (_, Some(target)) => self.reach(target, outer.bias, callee),
            (_, None) => Call::Impossible,
        };
        // Failures are not cached: a GOT slot that is not bound yet can make a true call look
        // impossible for a while.
        // Generated code can change, so no verdict on it is kept either.
        let is_lasting = verdict != Call::Impossible && unwinder.file(inner.image).is_some();
        if is_lasting && !unwinder.budget.is_postponed() {
            unwinder.passed_calls.borrow_mut().insert(pair, verdict);
        }
        verdict
    }

    /// The target of the call that ends at `return_address`, and the load bias of its image.
    pub(super) fn call_before(&self, return_address: u64) -> Option<(Target, u64)> {
        let region = self.process.space.find(return_address.wrapping_sub(1))?;
        let image = self.unwinder.image(region.image)?;
        Some((image.call_before(return_address.wrapping_sub(region.bias))?, region.bias))
    }

    /// The function that the call before `return_address` leads to, past any stub.
    pub(super) fn callee_before(&self, return_address: u64) -> Option<u64> {
        let (target, bias) = self.call_before(return_address)?;
        let address = self.address_of(target, bias)?;
        let region = self.process.space.find(address)?;
        let (image, own) = (self.unwinder.image(region.image)?, address.wrapping_sub(region.bias));
        match image.tables.elf.stub_section(own) {
            Some(_) => self.address_of(*image.exits(own).first()?, region.bias),
            None => Some(address),
        }
    }

    fn address_of(&self, target: Target, bias: u64) -> Option<u64> {
        match target {
            Target::Direct(own) => Some(own.wrapping_add(bias)),
            Target::Slot(own) => self.process.memory?.word(own.wrapping_add(bias)),
            Target::Unknown => None,
        }
    }

    /// The run-time addresses of the function around `address`. Without unwind information, that is
    /// the whole gap between the functions that have some.
    pub(super) fn extent(&self, address: u64) -> Range<u64> {
        let Some(region) = self.process.space.find(address) else { return 0..0 };
        let Some(image) = self.unwinder.image(region.image) else {
            return region.start..region.end;
        };
        let own = image.extent(address.wrapping_sub(region.bias));
        own.start.wrapping_add(region.bias)..own.end.wrapping_add(region.bias)
    }

    /// Whether a call of `target`, made in an image with this load `bias`, can get to the function
    /// around `callee`.
    fn reach(&self, target: Target, bias: u64, callee: u64) -> Call {
        let callee = self.extent(callee);
        let mut verdict = Call::Impossible;
        let (mut untried, mut tried) = (vec![(target, bias)], Vec::new());
        while let Some((target, bias)) = untried.pop() {
            let address = self.address_of(target, bias);
            let Some(address) = address.filter(|_| tried.len() < SEARCH_LIMIT) else {
                verdict = Call::Possible;
                continue;
            };
            if callee.contains(&address) {
                return Call::Proven;
            }
            let region = self.process.space.find(address);
            let Some(region) = region.filter(|_| !tried.contains(&address)) else { continue };
            tried.push(address);
            if !self.unwinder.budget.may_go_on() {
                break;
            }
            match self.unwinder.image(region.image) {
                Some(image) => {
                    let exits = image.exits(address.wrapping_sub(region.bias));
                    untried.extend(exits.iter().map(|&exit| (exit, region.bias)));
                }
                None => verdict = Call::Possible,
            }
        }
        verdict
    }
}
