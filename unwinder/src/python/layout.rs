//! Where each version of CPython keeps what. The layouts are the same on x86-64 and aarch64.
//!
//! To add a version, add a column. From 3.13, `_PyRuntime` starts with a table of offsets, which covers
//! free-threaded builds too. Those columns say which word of that table has the offset.

use std::ops::RangeInclusive;

/// The minor versions that have a column.
pub(super) const VERSIONS: RangeInclusive<u8> = 9..=15;
/// The start of `_PyRuntime` has this many bytes that may matter.
pub(super) const TABLE_BYTES: usize = 1 << 10;

const FIRST_WITH_TABLE: u8 = 13;
const TABLE_COOKIE: &[u8] = b"xdebugpy";
const FREE_THREADED_WORD: usize = 2;
/// No field that is needed lies further into its structure.
const LARGEST_OFFSET: u64 = 1 << 20;

/// How the interpreter marks the frames that one call from C runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Anchors {
    /// It does not, but each frame has a native call of the interpreter to itself.
    None,
    /// Each frame has a `CFrame`.
    CFrameEach,
    /// The outermost frame of each `_PyCFrame` has a flag.
    CFrameAndFlag,
    /// The list has an entry frame, which is no Python code, and lies on the C stack.
    EntryFrame,
}

/// How a frame tells its instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Position {
    /// As a 32-bit count of units of this many bytes.
    Index(i64),
    Pointer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LineFormat {
    /// Pairs of steps, each to the start of a line.
    Starts,
    /// Pairs of a length and a step in the line.
    Ranges,
    /// Entries of varying length, which also have columns.
    Locations,
}

/// All numbers but `kind_bit` are offsets in bytes.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub first_interpreter: u64,
    pub next_interpreter: u64,
    pub first_thread: u64,
    pub next_thread: u64,
    /// A thread state's `pthread_t`.
    pub thread_id: u64,
    /// Zero where thread states have no `cframe`.
    pub cframe: u64,
    pub previous_cframe: u64,
    /// The innermost frame. It is in the thread state, or for 3.11 and 3.12 in the `cframe`.
    pub current_frame: u64,
    pub is_frame_in_cframe: bool,

    pub previous_frame: u64,
    pub code: u64,
    pub instruction: u64,
    /// The byte that marks an entry frame.
    pub entry_mark: u64,
    /// Which copy of the bytecode the frame runs, and the code object's list of copies.
    pub own_bytecode: Option<(u64, u64)>,

    pub file: u64,
    pub name: u64,
    pub line_table: u64,
    pub first_line: u64,
    pub bytecode: u64,
    /// A code object has a number of its own, so no two have the same fields.
    pub has_code_versions: bool,

    pub object_type: u64,
    pub type_name: u64,
    /// The length of a `bytes` or a `str`.
    pub length: u64,
    pub bytes_data: u64,
    pub string_state: u64,
    /// Where in that state the width of the characters begins.
    pub kind_bit: u32,
    pub ascii_data: u64,
    pub unicode_data: u64,

    pub anchors: Anchors,
    pub position: Position,
    pub line_format: LineFormat,
}

impl Layout {
    /// `runtime` is the start of `_PyRuntime`. `None` for another version, or a table that is not one.
    #[rustfmt::skip]
    pub fn of(minor: u8, runtime: &[u8; TABLE_BYTES]) -> Option<Self> {
        use {Anchors::*, LineFormat::*, Position::*};
        let column = VERSIONS.contains(&minor).then(|| usize::from(minor - VERSIONS.start()))?;
        let has_table = minor >= FIRST_WITH_TABLE;
        let word = |index: usize| u64::from_le_bytes(runtime.as_chunks().0[index]);
        let is_free_threaded = has_table && word(FREE_THREADED_WORD) != 0;
        let at = |row: [usize; 7]| match has_table {
            true => Some(word(row[column])).filter(|&offset| offset < LARGEST_OFFSET),
            false => Some(row[column] as u64),
        };
        let fixed = |row: [u64; 7]| row[column];
        runtime.starts_with(TABLE_COOKIE).eq(&has_table).then_some(())?;

        //                          3.9  3.10 3.11 3.12  3.13 3.14 3.15
        let ascii_data =        at([ 48,  48,  48,  40,   70,  80,  92])?;
        let copy_index =        at([  0,   0,   0,   0,    2,  38,  46])?;
        let copies =            at([  0,   0,   0,   0,    2,  49,  57])?;
        Some(Self {
            first_interpreter:  at([ 32,  32,  40,  40,    5,   5,   5])?,
            next_interpreter:   at([  0,   0,   0,   0,    8,   8,   8])?,
            first_thread:       at([  8,   8,  16,  72,    9,   9,   9])?,
            next_thread:        at([  8,   8,   8,   8,   21,  24,  24])?,
            thread_id:          at([176, 176, 152, 136,   24,  27,  30])?,
            cframe:          fixed([  0,  48,  56,  56,    0,   0,   0]),
            previous_cframe: fixed([  0,   8,  16,   8,    0,   0,   0]),
            current_frame:      at([ 24,  24,   8,   0,   23,  26,  26])?,
            previous_frame:     at([ 24,  24,  48,   8,   29,  32,  40])?,
            code:               at([ 32,  32,  32,   0,   30,  33,  41])?,
            instruction:        at([104,  96,  56,  56,   31,  34,  42])?,
            entry_mark:         at([  0,   0,  68,  70,   33,  36,  44])?,
            file:               at([104, 104, 112, 112,   35,  40,  48])?,
            name:               at([112, 112, 128, 128,   37,  42,  50])?,
            line_table:         at([120, 120, 136, 136,   38,  43,  51])?,
            first_line:         at([ 40,  40,  72,  68,   39,  44,  52])?,
            bytecode:           at([  0,   0, 184, 192,   43,  48,  56])?,
            object_type:        at([  8,   8,   8,   8,   45,  51,  59])?,
            type_name:          at([ 24,  24,  24,  24,   47,  53,  61])?,
            length:             at([ 16,  16,  16,  16,   65,  75,  87])?,
            bytes_data:         at([ 32,  32,  32,  32,   66,  76,  88])?,
            string_state:       at([ 32,  32,  32,  32,   68,  78,  90])?,
            ascii_data,
            unicode_data: ascii_data
                           + fixed([ 24,  24,  24,  16,   16,  16,  16]),
            is_frame_in_cframe: matches!(minor, 11 | 12),
            has_code_versions: minor >= 12,
            own_bytecode: (is_free_threaded && minor >= 14).then_some((copy_index, copies)),
            kind_bit: if is_free_threaded && minor >= 14 { 8 } else { 2 },
            anchors:     match minor { 9 => None,     10 => CFrameEach, 11 => CFrameAndFlag, _ => EntryFrame },
            position:    match minor { 9 => Index(1), 10 => Index(2),   _ => Pointer },
            line_format: match minor { 9 => Starts,   10 => Ranges,     _ => Locations },
        })
    }
}
