//! The check on every frame that unwind information and the sample do not vouch for: the
//! instruction before its return address must be a call that can lead to the frame below.

use std::ops::Range;

use super::careful::Walker;
use super::image::Site;
use crate::x86_64::{self, Target};

/// Functions followed through tail calls before the answer is "it may".
const SEARCH_LIMIT: usize = 64;

impl Walker<'_> {
    /// Whether `return_address` can belong to a frame that is running at `callee`.
    pub(super) fn may_return(&self, callee: u64, return_address: u64) -> bool {
        let (unwinder, space) = (self.unwinder, self.process.space);
        let call = return_address.wrapping_sub(1);
        let (Some(outer), Some(inner)) = (space.find(call), space.find(callee)) else {
            return false;
        };
        let Some(image) = unwinder.image(outer.image) else {
            let target = x86_64::call_before(return_address, &self.live_code());
            return target.is_some_and(|target| self.may_reach(target, 0, callee));
        };
        let pair = (unwinder.frame(outer, call), unwinder.frame(inner, callee));
        if unwinder.possible_calls.borrow().contains(&pair) {
            return true;
        }
        let own = pair.0.address.0;
        let possible = image
            .call_before(own.wrapping_add(1))
            .is_some_and(|target| self.may_reach(target, outer.bias, callee))
            || matches!(image.site(own), Site::Described { rule, .. } if rule.is_signal_return);
        if possible {
            unwinder.possible_calls.borrow_mut().insert(pair);
        }
        possible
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

    fn may_reach(&self, target: Target, bias: u64, callee: u64) -> bool {
        let callee = self.extent(callee);
        let (mut untried, mut tried) = (vec![(target, bias)], Vec::new());
        while let Some((target, bias)) = untried.pop() {
            let address = match target {
                Target::Direct(own) => Some(own.wrapping_add(bias)),
                Target::Slot(own) => {
                    self.process.memory.and_then(|memory| memory.word(own.wrapping_add(bias)))
                }
                Target::Unknown => None,
            };
            let Some(address) = address else { return true };
            if callee.contains(&address) || tried.len() == SEARCH_LIMIT {
                return true;
            }
            let Some(region) = self.process.space.find(address) else { continue };
            if !tried.contains(&address) {
                tried.push(address);
                let Some(image) = self.unwinder.image(region.image) else { return true };
                let exits = image.exits(address.wrapping_sub(region.bias));
                untried.extend(exits.iter().map(|&exit| (exit, region.bias)));
            }
        }
        false
    }
}
