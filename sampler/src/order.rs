//! Reading the rings of all CPUs as one stream in time order, without copying them.
//!
//! Order matters: a library mapped on one CPU may be sampled on another a moment later. The rings
//! cannot be looked at all at once, so the reader looks twice. Records seen the first time are
//! *due*. Whatever caused them was complete before that look, so the second look has it. Reading
//! stops after the last due record, and newer ones wait for the next drain.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::prefetch::prefetch;
use crate::record::{HEADER_BYTES, time_field};

/// This much of a sample holds the registers and the frames of most stacks.
const LIKELY_READ: usize = 4 << 10;

/// The unread bytes of one ring: up to its end, then on from its start.
#[derive(Debug)]
pub(crate) struct Unread<'a> {
    before_wrap: &'a [u8],
    after_wrap: &'a [u8],
    consumed: usize,
}

impl<'a> Unread<'a> {
    pub fn new(before_wrap: &'a [u8], after_wrap: &'a [u8]) -> Self {
        Self { before_wrap, after_wrap, consumed: 0 }
    }

    pub fn consumed(&self) -> usize {
        self.consumed
    }

    fn len(&self) -> usize {
        self.before_wrap.len() + self.after_wrap.len()
    }

    /// Records are made of aligned words, so a word never spans the wrap.
    fn word(&self, at: usize) -> Option<[u8; 8]> {
        let bytes = match at.checked_sub(self.before_wrap.len()) {
            Some(wrapped) => self.after_wrap.get(wrapped..)?,
            None => &self.before_wrap[at..],
        };
        bytes.first_chunk().copied()
    }

    /// The time and size of the next record.
    fn peek(&self) -> Option<(u64, usize)> {
        let (time_offset, size) = time_field(self.word(self.consumed)?)?;
        let time = self.word(self.consumed + time_offset)?;
        (size >= HEADER_BYTES && self.consumed + size <= self.len())
            .then_some((u64::from_ne_bytes(time), size))
    }

    /// Prefetches the start of the next record, and its end, which is beside the header of the one
    /// after.
    fn prefetch(&self, size: usize) {
        let wrap = self.before_wrap.len();
        let rest = self.before_wrap.get(self.consumed..).filter(|rest| !rest.is_empty());
        let rest = rest.unwrap_or_else(|| &self.after_wrap[self.consumed - wrap..]);
        prefetch(rest.get(size - HEADER_BYTES..size + 32).unwrap_or_default());
        prefetch(&rest[..rest.len().min(size).min(LIKELY_READ)]);
    }

    fn take<'s>(&mut self, size: usize, scratch: &'s mut Vec<u8>) -> &'s [u8]
    where
        'a: 's,
    {
        let (start, end, wrap) = (self.consumed, self.consumed + size, self.before_wrap.len());
        self.consumed = end;
        if end <= wrap {
            &self.before_wrap[start..end]
        } else if start >= wrap {
            &self.after_wrap[start - wrap..end - wrap]
        } else {
            scratch.clear();
            scratch.extend_from_slice(&self.before_wrap[start..]);
            scratch.extend_from_slice(&self.after_wrap[..end - wrap]);
            scratch
        }
    }
}

/// Visits `(ring, record)` in time order until the first `due[ring]` bytes of each ring are read.
pub(crate) fn read_in_order(
    rings: &mut [Unread],
    due: &[usize],
    scratch: &mut Vec<u8>,
    mut visit: impl FnMut(usize, &[u8]),
) {
    let mut next = BinaryHeap::with_capacity(rings.len());
    let enqueue = |next: &mut BinaryHeap<_>, index: usize, ring: &mut Unread| match ring.peek() {
        Some((time, size)) => next.push(Reverse((time, index, size))),
        // The ring is at its end, or at bytes that are no record. Dropping those keeps it moving.
        None => ring.consumed = ring.len(),
    };
    for (index, ring) in rings.iter_mut().enumerate() {
        enqueue(&mut next, index, ring);
    }
    let mut rings_due = rings.iter().zip(due).filter(|(ring, due)| ring.consumed < **due).count();
    while rings_due > 0
        && let Some(Reverse((_, index, size))) = next.pop()
    {
        next.peek().inspect(|&&Reverse((_, index, size))| rings[index].prefetch(size));
        let ring = &mut rings[index];
        let was_due = ring.consumed < due[index];
        visit(index, ring.take(size, scratch));
        enqueue(&mut next, index, ring);
        if was_due && ring.consumed >= due[index] {
            rings_due -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::record::Record;
    use crate::record::tests::{clock, switch_record};

    fn ring_of(times: &[u64]) -> Vec<u8> {
        times.iter().flat_map(|&time| switch_record(time)).collect()
    }

    fn times_read(rings: &mut [Unread], due: &[usize]) -> Vec<u64> {
        let mut times = Vec::new();
        read_in_order(rings, due, &mut Vec::new(), |_, bytes| {
            times.push(Record::parse(bytes, 0, clock).unwrap().time);
        });
        times
    }

    #[test]
    fn a_late_arrival_is_read_only_if_a_due_record_follows_it() {
        let (first, second) = (ring_of(&[20]), ring_of(&[10, 30]));
        let mut rings = [Unread::new(&first, &[]), Unread::new(&second, &[])];
        assert_eq!(times_read(&mut rings, &[first.len(), 0]), [10, 20]);
        assert_eq!(rings[1].consumed(), second.len() / 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_record_comes_out_once_and_in_order_wherever_the_rings_wrap(
            mut times in prop::collection::vec(prop::collection::vec(0..1000u64, 0..20), 1..5),
            wrap in 0..80usize,
        ) {
            times.iter_mut().for_each(|ring| ring.sort_unstable());
            let bytes: Vec<_> = times.iter().map(|ring| ring_of(ring)).collect();
            let due: Vec<_> = bytes.iter().map(Vec::len).collect();
            let halves = bytes.iter().map(|ring| ring.split_at(ring.len().min(wrap * 8)));
            let mut rings: Vec<_> = halves.map(|(end, start)| Unread::new(end, start)).collect();
            let mut expected = times.concat();
            expected.sort_unstable();
            prop_assert_eq!(times_read(&mut rings, &due), expected);
        }

        #[test]
        fn noise_is_consumed_without_a_panic(noise in prop::collection::vec(0..40u8, 0..400)) {
            let mut rings = [Unread::new(&noise, &[])];
            read_in_order(&mut rings, &[noise.len()], &mut Vec::new(), |_, bytes| {
                Record::parse(bytes, 0, clock);
            });
            prop_assert_eq!(rings[0].consumed(), noise.len());
        }
    }
}
