//! Reading rings that no kernel wrote, for benchmarks and fuzzing.

use crate::order::{Unread, read_in_order};
use crate::record::{Origin, Source};
use crate::{GroupId, Record, TargetId};

/// Visits all records of the `rings` in time order. The low half of an event's id is its target's
/// number. The high half is 0 for a clock with this period, and 1 to 5 for the other kinds of
/// event.
pub fn replay(rings: &[&[u8]], period_nanos: u64, mut visit: impl FnMut(Record)) {
    let due: Vec<_> = rings.iter().map(|ring| ring.len()).collect();
    let mut unread: Vec<_> = rings.iter().map(|ring| Unread::new(ring, &[])).collect();
    let sources = [
        Source::Clock(period_nanos),
        Source::Counter(0, None),
        Source::Counter(1, Some(1)),
        Source::Breakpoint,
        Source::Births,
        Source::Touch(7),
    ];
    let source_of = |id: u64| {
        let source = *sources.get((id >> 32) as usize)?;
        Some(Origin { target: TargetId(id as u32), group: GroupId(id as u32), source })
    };
    read_in_order(&mut unread, &due, &mut Vec::new(), |ring, bytes| {
        Record::parse(bytes, ring as u32, source_of).into_iter().for_each(&mut visit);
    });
}
