//! The OTF2 library, loaded at run time. The signatures follow the headers of version 3, which differ
//! from version 2 only by added last arguments. Version 2 ignores those.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, bail, ensure};
use libloading::Library;

use crate::model::inert;

const VARIABLE: &str = "HPCRUN_RS_OTF2_LIBRARY";
/// The smallest chunk that the library accepts. It zeroes two chunks for each thread.
const CHUNK_BYTES: u64 = 256 << 10;
const UINT64: u8 = 4;
pub const UNDEFINED: u32 = u32::MAX;

type Handle = *mut c_void;

/// The library reports some failures to write only to its error callback.
static FIRST_ERROR: AtomicI32 = AtomicI32::new(0);

extern "C" fn note_error(
    _: Handle,
    _: *const c_char,
    _: u64,
    _: *const c_char,
    code: c_int,
) -> c_int {
    // Warnings are negative.
    FIRST_ERROR.compare_exchange(0, code.max(0), Ordering::Relaxed, Ordering::Relaxed).ok();
    code
}

extern "C" fn always_flush(_: Handle, _: u8, _: u64, _: Handle, _: bool) -> u8 {
    1
}

type PreFlush = extern "C" fn(Handle, u8, u64, Handle, bool) -> u8;
/// The callbacks for before a flush and after it.
static FLUSH_CALLBACKS: [Option<PreFlush>; 2] = [Some(always_flush), None];

/// Calls the library's function of this name, with arguments of these types.
macro_rules! call {
    ($library:expr, $name:literal($($value:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: the types follow OTF2's headers, and each handle or pointer is live.
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($type),*) -> $result>($name);
            function.context("the OTF2 library is too old: it has to be 2.0 or later")?($($value),*)
        }
    };
}

/// A method of `Archive` for each kind of global definition.
macro_rules! definitions {
    ($($method:ident = $name:literal($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(clippy::too_many_arguments)]
        pub fn $method(&self, $($argument: $type),*) -> anyhow::Result<()> {
            let writer = self.global_writer()?;
            self.check(call!(self.library, $name(writer => Handle $(, $argument => $type)*) -> c_int))
        }
    )*};
}

pub struct Archive {
    library: Library,
    handle: Handle,
}

pub enum Event {
    Sample { context: u32, unwind_distance: u32 },
    Count { metric: u32, so_far: u64 },
}

pub fn load() -> anyhow::Result<Library> {
    // SAFETY: the library runs nothing when it is loaded.
    let open = |name: &std::ffi::OsStr| unsafe { Library::new(name) };
    let advice = "Install the package libopen-trace-format2-10 (Debian, Ubuntu) or otf2 (Fedora, Spack), or load its module";
    if let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) {
        return open(&path).ok().with_context(|| {
            format!("cannot load {}, which {VARIABLE} names. {advice}.", path.display())
        });
    }
    let names = [".10", "", ".7"]
        .map(|version| ["otf2", "open-trace-format2"].map(|name| format!("lib{name}.so{version}")));
    let found = names.iter().flatten().find_map(|name| open(name.as_ref()).ok());
    found.with_context(|| {
        format!("the OTF2 library is missing. {advice}, or set {VARIABLE} to its path.")
    })
}

impl Archive {
    /// The archive's anchor file is `traces.otf2` in `directory`.
    pub fn create(library: Library, directory: &Path) -> anyhow::Result<Self> {
        type Callback = extern "C" fn(Handle, *const c_char, u64, *const c_char, c_int) -> c_int;
        call!(library, "OTF2_Error_RegisterCallback"(note_error => Callback, null_mut() => Handle) -> Handle);
        let path = CString::new(directory.as_os_str().as_encoded_bytes())?;
        let [writing, posix, uncompressed] = [0, 1, 1];
        let handle = call!(library, "OTF2_Archive_Open"(
            path.as_ptr() => *const c_char, c"traces".as_ptr() => *const c_char, writing => u8,
            CHUNK_BYTES => u64, CHUNK_BYTES => u64, posix => u8, uncompressed => u8
        ) -> Handle);
        let archive = Self { library, handle };
        let (library, handle) = (&archive.library, archive.valid(handle)?);
        archive.check(call!(library, "OTF2_Archive_SetFlushCallbacks"(
            handle => Handle, FLUSH_CALLBACKS.as_ptr() => *const Option<PreFlush>, null_mut() => Handle
        ) -> c_int))?;
        archive.check(
            call!(library, "OTF2_Archive_SetSerialCollectiveCallbacks"(handle => Handle) -> c_int),
        )?;
        archive.check(call!(library, "OTF2_Archive_SetCreator"(handle => Handle, c"hpcrun-rs".as_ptr() => *const c_char) -> c_int))?;
        archive.check(call!(library, "OTF2_Archive_OpenEvtFiles"(handle => Handle) -> c_int))?;
        archive.check(call!(library, "OTF2_Archive_OpenDefFiles"(handle => Handle) -> c_int))?;
        Ok(archive)
    }

    fn check(&self, code: c_int) -> anyhow::Result<()> {
        let Some(code) =
            [FIRST_ERROR.load(Ordering::Relaxed), code].into_iter().find(|&code| code != 0)
        else {
            return Ok(());
        };
        let text = call!(self.library, "OTF2_Error_GetDescription"(code => c_int) -> *const c_char);
        // SAFETY: the library returns a string that lives for ever.
        bail!("OTF2 says: {}", unsafe { CStr::from_ptr(text) }.to_string_lossy())
    }

    fn valid(&self, handle: Handle) -> anyhow::Result<Handle> {
        self.check(0)?;
        ensure!(!handle.is_null(), "the OTF2 library failed, and gave no reason");
        Ok(handle)
    }

    fn global_writer(&self) -> anyhow::Result<Handle> {
        self.valid(
            call!(self.library, "OTF2_Archive_GetGlobalDefWriter"(self.handle => Handle) -> Handle),
        )
    }

    /// All of a location's events, by ascending time.
    pub fn write_location(&self, location: u64, events: &[(u64, Event)]) -> anyhow::Result<()> {
        let Self { library, handle } = self;
        let writer = self.valid(call!(library, "OTF2_Archive_GetEvtWriter"(*handle => Handle, location => u64) -> Handle))?;
        for &(time, ref event) in events {
            self.check(match *event {
                Event::Sample { context, unwind_distance } => call!(library, "OTF2_EvtWriter_CallingContextSample"(
                    writer => Handle, null() => *const c_void, time => u64, context => u32, unwind_distance => u32, 0 => u32
                ) -> c_int),
                Event::Count { metric, so_far } => call!(library, "OTF2_EvtWriter_Metric"(
                    writer => Handle, null() => *const c_void, time => u64, metric => u32, 1 => u8, &UINT64 => &u8, &so_far => &u64
                ) -> c_int),
            })?;
        }
        self.check(call!(library, "OTF2_Archive_CloseEvtWriter"(*handle => Handle, writer => Handle) -> c_int))?;
        // Readers need a file of local definitions, though all definitions are global.
        let writer = self.valid(call!(library, "OTF2_Archive_GetDefWriter"(*handle => Handle, location => u64) -> Handle))?;
        self.check(call!(library, "OTF2_Archive_CloseDefWriter"(*handle => Handle, writer => Handle) -> c_int))
    }

    pub fn string(&self, id: u32, text: &str) -> anyhow::Result<()> {
        let (writer, text) = (self.global_writer()?, CString::new(&*inert(text))?);
        self.check(call!(self.library, "OTF2_GlobalDefWriter_WriteString"(writer => Handle, id => u32, text.as_ptr() => *const c_char) -> c_int))
    }

    /// Defines a counter whose values are sums since the start.
    pub fn counter(&self, id: u32, name: u32, unit: u32) -> anyhow::Result<()> {
        let [other, accumulated, decimal, asynchronous, on_cpu] = [0, 0, 1, 2, 2];
        self.metric_member(id, name, name, other, accumulated, UINT64, decimal, 0, unit)?;
        let writer = self.global_writer()?;
        self.check(call!(self.library, "OTF2_GlobalDefWriter_WriteMetricClass"(
            writer => Handle, id => u32, 1 => u8, &id => &u32, asynchronous => u8, on_cpu => u8
        ) -> c_int))
    }

    definitions! {
        clock = "OTF2_GlobalDefWriter_WriteClockProperties"(per_second: u64, offset: u64, length: u64, unix_nanos: u64);
        region = "OTF2_GlobalDefWriter_WriteRegion"(id: u32, name: u32, full_name: u32, description: u32, role: u8, paradigm: u8, flags: u32, file: u32, first_line: u32, last_line: u32);
        source_line = "OTF2_GlobalDefWriter_WriteSourceCodeLocation"(id: u32, file: u32, line: u32);
        context = "OTF2_GlobalDefWriter_WriteCallingContext"(id: u32, region: u32, source_line: u32, parent: u32);
        timer = "OTF2_GlobalDefWriter_WriteInterruptGenerator"(id: u32, name: u32, mode: u8, base: u8, exponent: i64, period: u64);
        system_node = "OTF2_GlobalDefWriter_WriteSystemTreeNode"(id: u32, name: u32, class: u32, parent: u32);
        group = "OTF2_GlobalDefWriter_WriteLocationGroup"(id: u32, name: u32, kind: u8, system_node: u32, creator: u32);
        location = "OTF2_GlobalDefWriter_WriteLocation"(id: u64, name: u32, kind: u8, events: u64, group: u32);
        metric_member = "OTF2_GlobalDefWriter_WriteMetricMember"(id: u32, name: u32, description: u32, kind: u8, mode: u8, value: u8, base: u8, exponent: i64, unit: u32);
    }

    pub fn close(self) -> anyhow::Result<()> {
        let Self { library, handle } = &self;
        self.check(call!(library, "OTF2_Archive_CloseEvtFiles"(*handle => Handle) -> c_int))?;
        self.check(call!(library, "OTF2_Archive_CloseDefFiles"(*handle => Handle) -> c_int))?;
        self.check(call!(library, "OTF2_Archive_Close"(*handle => Handle) -> c_int))
    }
}
