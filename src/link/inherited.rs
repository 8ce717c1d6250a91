//! Closes descriptors that a wrapper or collector has inherited from the launcher.
#![allow(unsafe_code)]

use std::fs;

/// The caller must not use the chosen descriptors again.
pub fn close_where(is_chosen: impl Fn(i32) -> bool) {
    let listed = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| is_chosen(descriptor)) {
        // SAFETY: the callers choose inherited descriptors, or never return from a fork.
        unsafe { libc::close(descriptor) };
    }
}
