//! Which generated function was at an address at a given time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use super::symbol::Symbol;

/// A process keeps at most this many functions. Later ones get no names.
const FUNCTION_LIMIT: usize = 1 << 20;
/// So many of the functions that are gone are kept, for samples that still wait for their names.
const RETIRED_LIMIT: usize = 1 << 10;

/// The earliest and the latest time at which something may have happened. Most sources tell only that it
/// was between two polls.
pub(super) type Moment = RangeInclusive<u64>;

#[derive(Clone)]
struct Placed {
    addresses: Range<u64>,
    symbol: Rc<Symbol>,
    /// It may have been there from this time.
    since: u64,
}

/// The generated functions of one process. All times are nanoseconds on one clock.
#[derive(Clone, Default)]
pub struct History {
    /// By their start. They do not overlap.
    present: BTreeMap<u64, Placed>,
    /// Each with the time until which it may have been there, oldest first.
    retired: VecDeque<(Placed, u64)>,
    /// The last time at which one function may have given way to another without a time to tell when.
    pub last_unclear_reuse: Option<u64>,
}

impl History {
    pub(super) fn add(&mut self, addresses: Range<u64>, symbol: Rc<Symbol>, when: &Moment) {
        if addresses.is_empty() {
            return;
        }
        let before = self.present.range(..addresses.end).rev().map(|own| own.1);
        let overlapped = before.take_while(|own| own.addresses.end > addresses.start);
        for start in overlapped.map(|own| own.addresses.start).collect::<Vec<_>>() {
            self.retire(start, when);
        }
        let mut recent = self.retired.iter().rev().take_while(|own| own.1 > *when.start());
        if recent.any(|(own, _)| own.addresses.contains(&addresses.start)) {
            self.last_unclear_reuse = Some(*when.end());
        }
        if self.present.len() < FUNCTION_LIMIT {
            self.present
                .insert(addresses.start, Placed { addresses, symbol, since: *when.start() });
        }
    }

    /// Removes `symbol` from `start`, unless another has taken its place.
    pub(super) fn remove(&mut self, start: u64, symbol: &Rc<Symbol>, when: &Moment) {
        if self.present.get(&start).is_some_and(|own| Rc::ptr_eq(&own.symbol, symbol)) {
            self.retire(start, when);
        }
    }

    /// Removes and returns the function that begins at `start`.
    pub(super) fn retire(&mut self, start: u64, when: &Moment) -> Option<Rc<Symbol>> {
        let placed = self.present.remove(&start)?;
        if self.retired.len() == RETIRED_LIMIT {
            self.retired.pop_front();
        }
        self.retired.push_back((placed, *when.end()));
        self.retired.back().map(|own| own.0.symbol.clone())
    }

    /// The function at `address` at `time`, and the offset in it. `None` if there was none, or if it may have
    /// been either of two.
    pub fn find(&self, address: u64, time: u64) -> Option<(&Rc<Symbol>, u64)> {
        let is_forgotten = self.retired.len() == RETIRED_LIMIT && self.retired[0].1 > time;
        let present = self.present.range(..=address).next_back().map(|own| own.1);
        let retired = self.retired.iter().rev().take_while(|own| own.1 > time).map(|own| &own.0);
        let mut possible = (present.into_iter().chain(retired))
            .filter(|own| own.addresses.contains(&address) && own.since <= time);
        let found = possible.next().filter(|_| !is_forgotten)?;
        let is_sure = possible.all(|other| other.symbol.name == found.symbol.name);
        is_sure.then(|| (&found.symbol, address - found.addresses.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_is_used_again_has_the_name_of_its_time_or_none() {
        let mut history = History::default();
        history.add(100..200, Symbol::named("first").into(), &(0..=10));
        history.add(150..300, Symbol::named("second").into(), &(40..=50));
        assert_eq!(history.last_unclear_reuse, Some(50));
        history.add(150..300, Symbol::named("third").into(), &(70..=70));
        assert_eq!(history.last_unclear_reuse, Some(50));
        history.retire(150, &(80..=90));
        let name = |(address, time)| history.find(address, time).map_or("", |own| &own.0.name);
        let asked = [(160, 5), (160, 45), (250, 45), (160, 69), (160, 70), (110, 60), (160, 95)];
        assert_eq!(asked.map(name), ["first", "", "second", "second", "third", "", ""]);
    }
}
