//! One CPU's ring buffer, shared with the kernel.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::offset_of;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::event::Event;
use crate::order::Unread;

/// A control page followed by `data_bytes` of records.
#[derive(Debug)]
pub(crate) struct Ring<Owner = Event> {
    owner: Owner,
    base: NonNull<c_void>,
    page_size: usize,
    data_bytes: usize,
}

impl<Owner: AsFd> Ring<Owner> {
    pub fn map(owner: Owner, page_size: usize, data_bytes: usize) -> nix::Result<Self> {
        let length = NonZeroUsize::new(page_size + data_bytes).ok_or(nix::Error::EINVAL)?;
        // A writable mapping tells the kernel not to overwrite what is unread.
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let base = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &owner, 0)? };
        Ok(Self { owner, base, page_size, data_bytes })
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: callers pass offsets of aligned u64 fields of the control page, which stays
        // mapped while `self` lives, and which the kernel too accesses atomically.
        unsafe { self.base.byte_add(offset).cast::<AtomicU64>().as_ref() }
    }

    fn tail(&self) -> &AtomicU64 {
        self.control(offset_of!(perf_event_mmap_page, data_tail))
    }

    /// How many bytes of whole records wait to be read.
    pub fn unread_bytes(&self) -> usize {
        let head = self.control(offset_of!(perf_event_mmap_page, data_head));
        let written = head.load(Ordering::Acquire);
        (written.wrapping_sub(self.tail().load(Ordering::Relaxed)) as usize).min(self.data_bytes)
    }

    pub fn unread(&self) -> Unread<'_> {
        let length = self.unread_bytes();
        let start = self.tail().load(Ordering::Relaxed) as usize % self.data_bytes;
        let before_wrap = length.min(self.data_bytes - start);
        // SAFETY: both ranges lie in the data pages. The kernel leaves bytes between tail and head
        // alone until `release`, which needs `&mut self` and so ends these borrows first.
        unsafe {
            let data = self.base.byte_add(self.page_size).cast::<u8>().as_ptr();
            Unread::new(
                std::slice::from_raw_parts(data.add(start), before_wrap),
                std::slice::from_raw_parts(data, length - before_wrap),
            )
        }
    }

    /// Gives the oldest `bytes` back to the kernel.
    pub fn release(&mut self, bytes: usize) {
        self.tail().fetch_add(bytes as u64, Ordering::Release);
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}

impl<Owner> Drop for Ring<Owner> {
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
    use crate::record::tests::switch_record;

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
