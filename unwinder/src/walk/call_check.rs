//! The check on every frame that unwind information and the sample do not vouch for: the
//! instruction before its return address must be a call that can lead to the frame below.

use std::ops::Range;

use super::careful::Walker;
use super::image::Site;
use crate::arch::Target;

/// Functions followed through tail calls before the answer is "it may".
const SEARCH_LIMIT: usize = 64;

/// What the machine code says of a call.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Call {
    Impossible,
    /// It goes through a pointer, so it could lead anywhere.
    Possible,
    /// It leads to the callee.
    Shown,
}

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
            let target = self.live_call_before(return_address);
            return target.map_or(Call::Impossible, |target| self.reach(target, 0, callee));
        };
        let pair = (unwinder.frame(outer, call), unwinder.frame(inner, callee));
        if let Some(&verdict) = unwinder.passed_calls.borrow().get(&pair) {
            return verdict;
        }
        let own = pair.0.address.0;
        let verdict = match (image.site(own), image.call_before(own.wrapping_add(1))) {
            (Site::Described { rule, .. }, _) if rule.is_signal_return => Call::Possible,
            (_, Some(target)) => self.reach(target, outer.bias, callee),
            (_, None) => Call::Impossible,
        };
        // A GOT slot that is not bound yet can make a true call look impossible for a while.
        if verdict != Call::Impossible && !unwinder.effort.is_void() {
            unwinder.passed_calls.borrow_mut().insert(pair, verdict);
        }
        verdict
    }

    /// The target of the call that ends at `return_address`, and the bias of the code that makes it.
    pub(super) fn call_before(&self, return_address: u64) -> Option<(Target, u64)> {
        let region = self.process.space.find(return_address.wrapping_sub(1))?;
        let image = self.unwinder.image(region.image)?;
        Some((image.call_before(return_address.wrapping_sub(region.bias))?, region.bias))
    }

    /// The function that such a call leads to, past any stub.
    pub(super) fn callee_before(&self, return_address: u64) -> Option<u64> {
        let (target, bias) = self.call_before(return_address)?;
        let address = self.address_of(target, bias)?;
        let region = self.process.space.find(address)?;
        let (image, own) = (self.unwinder.image(region.image)?, address.wrapping_sub(region.bias));
        match image.elf.stub_section(own) {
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

    /// The run-time addresses of the function, or the undescribed code, around `address`.
    pub(super) fn extent(&self, address: u64) -> Range<u64> {
        let Some(region) = self.process.space.find(address) else { return 0..0 };
        let Some(image) = self.unwinder.image(region.image) else {
            return region.start..region.end;
        };
        let own = image.extent(address.wrapping_sub(region.bias));
        own.start.wrapping_add(region.bias)..own.end.wrapping_add(region.bias)
    }

    fn reach(&self, target: Target, bias: u64, callee: u64) -> Call {
        let (callee, mut verdict) = (self.extent(callee), Call::Impossible);
        let (mut untried, mut tried) = (vec![(target, bias)], Vec::new());
        while let Some((target, bias)) = untried.pop() {
            let address = self.address_of(target, bias);
            let Some(address) = address.filter(|_| tried.len() < SEARCH_LIMIT) else {
                verdict = Call::Possible;
                continue;
            };
            if callee.contains(&address) {
                return Call::Shown;
            }
            let region = self.process.space.find(address);
            let Some(region) = region.filter(|_| !tried.contains(&address)) else { continue };
            tried.push(address);
            if !self.unwinder.effort.may_go_on() {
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
