//! One CPU's ring buffer, shared with the kernel.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::offset_of;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::event::Event;
use crate::order::Unread;
use crate::record::time_field;

/// A sample's fields before its stack take at most this many bytes. Most are the kernel's frames.
const LONGEST_PREAMBLE: usize = 2 << 10;

/// A control page followed by `data_bytes` of records.
#[derive(Debug)]
struct Pages<Owner> {
    owner: Owner,
    base: NonNull<c_void>,
    page_size: usize,
    data_bytes: usize,
}

// SAFETY: the mapping belongs to no thread. Only the control page is written here, and atomically.
unsafe impl<Owner: Send> Send for Pages<Owner> {}
// SAFETY: as for `Send`.
unsafe impl<Owner: Sync> Sync for Pages<Owner> {}

/// A ring, for the one thread that takes records out of it.
#[derive(Debug)]
pub(crate) struct Ring<Owner = Event>(Arc<Pages<Owner>>);

/// A ring, for a thread that only looks at it. The kernel can overwrite what the [`Ring`] has
/// released, so a view copies records, and then checks that they were still there.
///
/// A *position* counts the bytes that were ever written to the ring.
#[derive(Debug)]
pub(crate) struct RingView<Owner = Event>(Arc<Pages<Owner>>);

impl<Owner> Pages<Owner> {
    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass offsets of aligned u64 fields of the control page, which stays
        // mapped while `self` lives, and which the kernel too accesses atomically.
        unsafe { self.base.byte_add(offset).cast::<AtomicU64>().as_ref() }
    }

    fn head(&self) -> u64 {
        self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire)
    }

    fn tail(&self) -> &AtomicU64 {
        self.control(offset_of!(perf_event_mmap_page, data_tail))
    }

    /// The address of the byte at `position`. The size of a ring is a power of two.
    fn address(&self, position: u64) -> *const u8 {
        let offset = self.page_size + (position as usize & (self.data_bytes - 1));
        self.base.cast::<u8>().as_ptr().wrapping_add(offset)
    }
}

impl<Owner: AsFd> Ring<Owner> {
    pub fn map(owner: Owner, page_size: usize, data_bytes: usize) -> nix::Result<Self> {
        let length = NonZeroUsize::new(page_size + data_bytes).ok_or(nix::Error::EINVAL)?;
        // A writable mapping tells the kernel not to overwrite what is unread.
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let base = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &owner, 0)? };
        Ok(Self(Arc::new(Pages { owner, base, page_size, data_bytes })))
    }

    pub fn view(&self) -> RingView<Owner> {
        RingView(self.0.clone())
    }

    /// How many bytes of whole records wait to be read.
    pub fn unread_bytes(&self) -> usize {
        let unread = self.0.head().wrapping_sub(self.0.tail().load(Ordering::Relaxed));
        (unread as usize).min(self.0.data_bytes)
    }

    pub fn unread(&self) -> Unread<'_> {
        let (length, tail) = (self.unread_bytes(), self.0.tail().load(Ordering::Relaxed));
        let before_wrap = length.min(self.0.data_bytes - tail as usize % self.0.data_bytes);
        // SAFETY: both ranges lie in the data pages. The kernel leaves bytes between tail and head
        // alone until `release`, which needs `&mut self` and so ends these borrows first.
        unsafe {
            Unread::new(
                std::slice::from_raw_parts(self.0.address(tail), before_wrap),
                std::slice::from_raw_parts(self.0.address(0), length - before_wrap),
            )
        }
    }

    /// Gives the oldest `bytes` back to the kernel.
    pub fn release(&mut self, bytes: usize) {
        self.0.tail().fetch_add(bytes as u64, Ordering::Release);
    }
}

impl<Owner> RingView<Owner> {
    /// The position of the next record.
    pub fn head(&self) -> u64 {
        self.0.head()
    }

    /// The position of the oldest record that has not been released.
    pub fn tail(&self) -> u64 {
        self.0.tail().load(Ordering::Relaxed)
    }

    pub fn is_half_full(&self) -> bool {
        self.head().wrapping_sub(self.tail()) > self.0.data_bytes as u64 / 2
    }

    /// Whether the bytes at `position` have not been overwritten.
    pub fn still_has(&self, position: u64) -> bool {
        self.head().wrapping_sub(position) <= self.0.data_bytes as u64
    }

    pub fn word(&self, position: u64) -> [u8; 8] {
        // SAFETY: the word is aligned and in the data pages. The kernel may be writing it, so the
        // read is volatile, and any value will do.
        unsafe { self.0.address(position & !7).cast::<u64>().read_volatile() }.to_ne_bytes()
    }

    /// Copies the sample at `position` into `buffer`, less the unused part of its stack window.
    /// Returns its event's id and its bytes.
    pub fn copy_sample<'a>(
        &self,
        position: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Option<(u64, &'a [u8])> {
        let (_, size) = time_field(self.word(position))?;
        buffer.resize(buffer.len().max(size), 0);
        let (start, last) = buffer[..size].split_last_chunk_mut()?;
        *last = self.word(position + start.len() as u64);
        let used = (u64::from_ne_bytes(*last) as usize).saturating_add(LONGEST_PREAMBLE);
        let length = used.min(start.len()).min(self.0.data_bytes);
        let before_wrap = length.min(self.0.data_bytes - position as usize % self.0.data_bytes);
        // SAFETY: both ranges lie in the data pages, and together fit into `start`. Only the ring's own
        // CPU writes it, so a reader there has no rival. Elsewhere, the check below drops a torn copy.
        unsafe {
            let target = start.as_mut_ptr();
            target.copy_from_nonoverlapping(self.0.address(position), before_wrap);
            target
                .add(before_wrap)
                .copy_from_nonoverlapping(self.0.address(0), length - before_wrap);
        }
        let id = u64::from_ne_bytes(self.word(position + 8));
        self.still_has(position).then_some((id, &buffer[..size]))
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.owner.as_fd()
    }
}

impl<Owner> Drop for Pages<Owner> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `map`, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.base, self.page_size + self.data_bytes) };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::order::read_in_order;
    use crate::record::tests::{sample_record, switch_record};

    #[test]
    fn a_view_copies_a_sample_across_the_wrap_until_it_is_overwritten() {
        let (file, record, page) = (tempfile::tempfile().unwrap(), sample_record(), 4096);
        let write = |bytes: &[u8], at: usize| file.write_all_at(bytes, at as u64).unwrap();
        write(&record[..16], 2 * page - 16);
        write(&record[16..], page);
        let (view, position) = (Ring::map(&file, page, page).unwrap().view(), 3 * page - 16);
        for (written, expected) in [(page, Some((1, &record[..]))), (page + 8, None)] {
            write(&(position + written).to_ne_bytes(), offset_of!(perf_event_mmap_page, data_head));
            assert_eq!(view.copy_sample(position as u64, &mut Vec::new()), expected);
        }
    }

    #[test]
    fn a_record_across_the_wrap_is_read_with_pages_of_any_size() {
        for page in [4 << 10, 16 << 10, 64 << 10] {
            let (file, record, size) = (tempfile::tempfile().unwrap(), switch_record(7), 2 * page);
            let write = |bytes: &[u8], at: usize| file.write_all_at(bytes, at as u64).unwrap();
            let (tail, head) = (5 * size - 16, 5 * size - 16 + record.len());
            write(&tail.to_ne_bytes(), offset_of!(perf_event_mmap_page, data_tail));
            write(&head.to_ne_bytes(), offset_of!(perf_event_mmap_page, data_head));
            write(&record[..16], page + size - 16);
            write(&record[16..], page);

            let (mut ring, mut read) = (Ring::map(&file, page, size).unwrap(), Vec::new());
            let (unread, due) = (&mut [ring.unread()], [ring.unread_bytes()]);
            read_in_order(unread, &due, &mut Vec::new(), |_, bytes| read.push(bytes.to_vec()));
            ring.release(record.len());
            assert_eq!((read, ring.unread_bytes()), (vec![record], 0), "pages of {page}");
        }
    }
}
