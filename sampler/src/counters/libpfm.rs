//! Native event names, through libpfm where it is installed.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::sync::{LazyLock, Mutex};

use libloading::Library;
use perf_event_open_sys::bindings::perf_event_attr;

use crate::encoding::Encoding;

const USER_MODE: c_int = 0x08;
const FOR_PERF_EVENT: c_int = 1;

/// `pfm_perf_encode_arg_t`
#[repr(C)]
struct Request {
    attr: *mut perf_event_attr,
    full_name: *mut *mut c_char,
    size: usize,
    /// An index, a CPU, flags and padding, which libpfm fills in.
    results: [c_int; 4],
}

type Encode = unsafe extern "C" fn(*const c_char, c_int, c_int, *mut Request) -> c_int;

static LIBRARY: LazyLock<Option<Mutex<Library>>> = LazyLock::new(|| {
    // SAFETY: libpfm runs nothing when loaded, and this is `pfm_initialize`'s signature.
    unsafe {
        let library = Library::new("libpfm.so.4").ok()?;
        let status = library.get::<unsafe extern "C" fn() -> c_int>("pfm_initialize").ok()?();
        (status == 0).then(|| Mutex::new(library))
    }
});

pub(super) fn is_installed() -> bool {
    LIBRARY.is_some()
}

pub(super) fn encode(name: &str) -> Option<Encoding> {
    let (library, name) = (LIBRARY.as_ref()?.lock().ok()?, CString::new(name).ok()?);
    let mut attr = perf_event_attr::default();
    let (full_name, size) = (std::ptr::null_mut(), size_of::<Request>());
    let mut request = Request { attr: &mut attr, full_name, size, results: [0; 4] };
    // SAFETY: the types follow `pfmlib_perf_event.h`, and all pointers outlive the call. The
    // unions hold plain numbers.
    unsafe {
        let encode = library.get::<Encode>("pfm_get_os_event_encoding").ok()?;
        (encode(name.as_ptr(), USER_MODE, FOR_PERF_EVENT, &mut request) == 0).then(|| Encoding {
            kind: attr.type_,
            config: [attr.config, attr.__bindgen_anon_3.config1, attr.__bindgen_anon_4.config2],
            skips_user: attr.exclude_user() == 1,
            counts_kernel: attr.exclude_kernel() == 0,
            cpus: None,
        })
    }
}
