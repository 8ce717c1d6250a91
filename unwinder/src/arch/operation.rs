//! What an instruction does, in terms that hold for every instruction set.

use super::target::Target;

/// Code that is built without optimisation uses its frame in at least this share of instructions.
const UNOPTIMISED_FRAME_SHARE: f64 = 0.25;
const SHORTEST_TELLING_FUNCTION: usize = 10;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Architecture {
    /// AMD's and Intel's.
    X86_64,
    /// Arm's.
    Aarch64,
}

/// What code computes with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Width {
    /// The code could not be decoded.
    Unknown,
    /// One number at a time.
    Scalar,
    /// SSE, or the lower half of AVX.
    Bits128,
    /// AVX.
    Bits256,
    /// AVX-512.
    Bits512,
    /// Arm's vectors of fixed length.
    Neon,
    /// Arm's vectors, whose length the CPU decides.
    Sve,
}

bitflags::bitflags! {
    /// The kinds of operation that some code contains.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Marks: u8 {
        /// A division, of integers or of floating-point numbers.
        const DIVISION = 1;
        /// A square root, or its reciprocal.
        const ROOT = 2;
        /// A gather or a scatter.
        const GATHER = 4;
        /// A call.
        const CALL = 8;
        /// Floating-point arithmetic.
        const FLOATING = 16;
        /// The code uses memory other than its frame and constants.
        const ARRAYS = 32;
    }
}

/// How a function was compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Optimisation {
    /// Nothing says that it was off.
    On,
    /// The compiler's recorded flags say so.
    Off,
    /// No flags are recorded, and every variable lives in memory.
    SeemsOff,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flow {
    Next,
    /// The instruction does nothing, and may never be reached.
    Padding,
    Jump(u64),
    /// A conditional jump: to this address, or on to the next instruction.
    Branch(u64),
    /// A jump to a computed address, as for a `switch`.
    Dispatch,
    Call(Target),
    /// A return, or a jump into another image.
    Leave,
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Work {
    /// Arithmetic on this many bits at once.
    Arithmetic(Width, u32),
    /// A load or store of a whole vector.
    Transfer(Width),
    /// Addresses, control, copies, shuffles and masks, which look alike in all loops.
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub address: u64,
    pub flow: Flow,
    pub work: Work,
    pub marks: Marks,
    /// The instruction reads or writes a local variable the way that unoptimised code does.
    pub uses_frame: bool,
    /// The instruction uses a register that only an optimiser hands out.
    pub uses_late_register: bool,
}

impl Operation {
    pub fn new(address: u64, flow: Flow) -> Self {
        let marks = if matches!(flow, Flow::Call(_)) { Marks::CALL } else { Marks::empty() };
        Self {
            address,
            flow,
            work: Work::Other,
            marks,
            uses_frame: false,
            uses_late_register: false,
        }
    }
}

impl Width {
    /// The width in which most bits are computed. In a tie, the wider one wins.
    pub(crate) fn of_arithmetic<'a>(code: impl IntoIterator<Item = &'a Operation>) -> Option<Self> {
        let mut sums = [(0u64, Self::Unknown); Self::Sve as usize + 1];
        for operation in code {
            if let Work::Arithmetic(width, bits) = operation.work {
                sums[width as usize] = (sums[width as usize].0 + u64::from(bits), width);
            }
        }
        sums.into_iter().max().filter(|most| most.0 > 0).map(|most| most.1)
    }

    /// Code that computes nothing can still copy in vectors.
    pub(crate) fn of<'a>(code: impl Iterator<Item = &'a Operation> + Clone) -> Option<Self> {
        let moved =
            |one: &Operation| if let Work::Transfer(width) = one.work { Some(width) } else { None };
        Self::of_arithmetic(code.clone()).or_else(|| code.filter_map(moved).max())
    }
}

impl Marks {
    pub(crate) fn of<'a>(code: impl IntoIterator<Item = &'a Operation>) -> Self {
        code.into_iter().map(|operation| operation.marks).collect()
    }
}

impl Optimisation {
    /// `compiler` is as the debug information names it, which for GCC includes the flags.
    pub(crate) fn of(compiler: Option<&str>, function: &[Operation]) -> Self {
        let flags = compiler.filter(|text| text.starts_with("GNU ") && text.contains(" -"));
        let level = |text: &str| {
            text.split(' ').rfind(|word| word.starts_with("-O")).map(|word| word != "-O0")
        };
        let in_frame = function.iter().filter(|operation| operation.uses_frame).count();
        match compiler.and_then(level) {
            Some(true) => Self::On,
            Some(false) => Self::Off,
            // A pragma can turn it on for one function.
            None if flags.is_some() && in_frame > 0 => Self::Off,
            None if function.len() >= SHORTEST_TELLING_FUNCTION
                && in_frame as f64 >= UNOPTIMISED_FRAME_SHARE * function.len() as f64
                && !function.iter().any(|operation| operation.uses_late_register) =>
            {
                Self::SeemsOff
            }
            None => Self::On,
        }
    }
}
