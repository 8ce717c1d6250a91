//! The one trait behind which every source of symbols sits, and what it says of an address.

use std::sync::Arc;

use crate::{ElfFile, ImageAddress, Listing, Marks, Optimisation, Width};

/// Names the addresses of one body of code. Damage costs names and is reported; it is never an error.
pub trait SymbolSource {
    /// The functions and lines at `address`.
    fn place(&mut self, address: ImageAddress) -> Place;

    /// The real function and the loops around `address`, if its machine code can be read.
    fn surroundings(&mut self, _address: ImageAddress) -> Option<Surroundings> {
        None
    }

    /// The jumps by which the function that starts at `function` can pass control to another.
    fn tail_calls(&self, _function: u64) -> Vec<TailCall> {
        Vec::new()
    }

    /// Those of the linker's `symbols` that other images can call here, with their addresses.
    fn exports_among(&self, _symbols: &[String]) -> Vec<(String, u64)> {
        Vec::new()
    }

    /// The machine code of the function that [`Surroundings::routine`] points to.
    fn listing(&self, _routine: u64) -> Option<Listing> {
        None
    }

    /// The files that the names come from. Their permissions say who may see the names.
    fn files(&self) -> Vec<&ElfFile> {
        Vec::new()
    }

    /// What could not be read so far, as a sentence that names the file.
    fn problem(&self) -> Option<&str> {
        None
    }
}

/// An OpenMP region or task, which the compiler has made into a function of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The name of the function that it is written in. Empty if the compiler does not say.
    pub host: String,
    /// The file name and line of its directive, where debug information gives them.
    pub directive: Option<(String, u32)>,
}

impl Region {
    /// The name that users see for a region of `host`, such as `solve [omp heat.c:12]`.
    pub fn name(host: &str, place: &str) -> String {
        format!("{host} [omp {place}]").trim_start().to_owned()
    }
}

/// Where the name of a native function comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Naming {
    /// A symbol or debug information names the function.
    #[default]
    Symbol,
    /// The code is the linker's stub for calling into another image, such as `memcpy@plt`.
    Stub,
    /// The code is stripped, so the name is its image and address, such as `libm.so.6+0x1f0`.
    Address,
    /// Only the image is known, as in `[libm.so.6]`.
    Image,
}

/// A function as the source names it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionName {
    /// The name, without parameters.
    pub text: String,
    /// Tells apart functions of one name: overloads, and statics of different files.
    pub variant: u32,
    /// The parameter list of a C++ function, such as `(int) const`. Empty if that is not known.
    pub parameters: String,
    /// Where the name comes from.
    pub naming: Naming,
    /// Set if the function is the body of an OpenMP region.
    pub region: Option<Region>,
}

impl FunctionName {
    /// Whether the two have one name, and are known to differ in their parameters.
    pub fn is_overload_of(&self, other: &Self) -> bool {
        let are_known = !self.parameters.is_empty() && !other.parameters.is_empty();
        self.text == other.text && are_known && self.parameters != other.parameters
    }

    /// The name of a function that is no region, and has no namesakes.
    pub fn new(text: String, naming: Naming) -> Self {
        Self { text, naming, ..Self::default() }
    }
}

/// One function, real or inlined, and the place in it.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFrame {
    /// The function.
    pub function: FunctionName,
    /// The file and line, where debug information gives them.
    pub line: Option<(String, u32)>,
    /// The MD5 digest of that file as it was compiled. Empty if the compiler has recorded none.
    pub checksum: Vec<u8>,
}

impl SourceFrame {
    /// A frame whose file has no checksum.
    pub fn new(function: FunctionName, line: Option<(String, u32)>) -> Self {
        Self { function, line, checksum: Vec::new() }
    }
}

/// The function that a call or a jump asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Callee {
    /// Where it starts, if it is in the same image.
    pub address: Option<u64>,
    /// If the dynamic linker finds it: the linker's symbol, and the name in the source.
    pub import: Option<(String, String)>,
}

/// A jump that leaves a function, so that the function is no longer on the stack.
#[derive(Clone, Debug, PartialEq)]
pub struct TailCall {
    /// The address of the jump.
    pub address: u64,
    /// `None` if the jump's destination is computed, as it is for a `switch` too.
    pub callee: Option<Callee>,
}

/// A function that has no code of its own, because the compiler or the linker has folded it into an
/// identical one.
#[derive(Clone, Debug, PartialEq)]
pub struct Twin {
    /// The function, with the line of its heading if that is known.
    pub heading: SourceFrame,
    /// A symbol says so, or its code is missing and it declares what the kept function declares.
    /// Otherwise it only has as many parameters, and may just as well be unused.
    pub is_likely: bool,
}

/// The file that the compiler was run on. Its path can be that of other files too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceUnit {
    /// The path, as frames have it.
    pub path: String,
    /// Some of the external functions that it defines, with the lines of their headings.
    pub functions: Vec<(String, u32)>,
}

/// What one address is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// The real function first, then those inlined into it. Empty if the source knows nothing.
    pub frames: Vec<SourceFrame>,
    /// The function that the call at this address asks for.
    pub callee: Option<Callee>,
}

impl Place {
    /// Whether a symbol or debug information covers the address.
    pub fn is_named(&self) -> bool {
        let naming = self.frames.first().map(|frame| frame.function.naming);
        matches!(naming, Some(Naming::Symbol | Naming::Stub))
    }
}

/// A loop as the source has it.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceLoop {
    /// The function, real or inlined, that it is written in.
    pub function: FunctionName,
    /// Its file, and its first and last line with code.
    pub lines: Option<(String, u32, u32)>,
    /// Where its first copy starts, in bytes from the start of the real function.
    pub offset: u32,
}

/// One of the copies that the compiler has made of a loop, such as the vector body or the remainder.
#[derive(Clone, Debug, PartialEq)]
pub struct CompiledLoop {
    /// The loop, which all of its copies in one real function share.
    pub source: Arc<SourceLoop>,
    /// The vector width of the instructions that are in no inner loop.
    pub width: Width,
    /// The costly operations among those instructions.
    pub marks: Marks,
}

/// Where an address is in the structure of its real function.
#[derive(Clone, Debug, PartialEq)]
pub struct Surroundings {
    /// The address at which the function starts.
    pub routine: u64,
    /// The compiler's name, with its flags if it records them.
    pub compiler: Option<Arc<str>>,
    /// How the function was compiled.
    pub optimisation: Optimisation,
    /// The loops, outermost first. `None` if the function could not be decoded.
    pub loops: Option<Vec<CompiledLoop>>,
    /// The file that the function was compiled as part of.
    pub unit: Option<Arc<SourceUnit>>,
    /// If this is the code of several functions, all of them. The first is the one that frames name.
    pub twins: Vec<Twin>,
}
