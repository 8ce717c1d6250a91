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
    /// Where the name comes from.
    pub naming: Naming,
    /// Set if the function is the body of an OpenMP region.
    pub region: Option<Region>,
}

impl FunctionName {
    /// The name of a function that is no region, and has no namesakes.
    pub fn new(text: String, naming: Naming) -> Self {
        Self { text, variant: 0, naming, region: None }
    }
}

/// One function, real or inlined, and the place in it.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFrame {
    /// The function.
    pub function: FunctionName,
    /// The file and line, where debug information gives them.
    pub line: Option<(String, u32)>,
}

/// What one address is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// The real function first, then those inlined into it. Empty if the source knows nothing.
    pub frames: Vec<SourceFrame>,
    /// The function of another image that the call at this address asks for.
    pub imported_callee: Option<String>,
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
}
