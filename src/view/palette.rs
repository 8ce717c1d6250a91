//! The colours that all views share: Okabe and Ito's for colour-blind readers, lightened to carry
//! black text.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::analysis::Category;
use crate::model::Origin;

/// Each origin's name and colour, in the order of the variants of `Origin`.
pub const ORIGINS: [(Origin, &str, [u8; 3]); 9] = [
    (Origin::Program, "program", [242, 166, 64]),
    (Origin::Library, "libraries", [238, 222, 100]),
    (Origin::Mpi, "MPI", [106, 180, 234]),
    (Origin::OpenMp, "OpenMP runtime", [88, 196, 160]),
    (Origin::Libc, "libc", [206, 198, 186]),
    (Origin::Kernel, "kernel", [216, 146, 188]),
    (Origin::Marker, "not code", [228, 228, 232]),
    (Origin::Gpu, "GPU runtime", [176, 160, 240]),
    (Origin::Interpreter, "interpreter", [170, 206, 214]),
];

pub fn of_origin(origin: Origin) -> [u8; 3] {
    ORIGINS[origin as usize].2
}

pub fn of_category(category: Category) -> [u8; 3] {
    match category {
        Category::Work => of_origin(Origin::Program),
        Category::Mpi => of_origin(Origin::Mpi),
        Category::OpenMp => of_origin(Origin::OpenMp),
        Category::Io => of_origin(Origin::Library),
        Category::Blocked => [140, 140, 148],
        Category::Runnable => [213, 94, 0],
        Category::Kernel => of_origin(Origin::Kernel),
        Category::Unsampled => of_origin(Origin::Libc),
        Category::Gpu => of_origin(Origin::Gpu),
    }
}

/// Varies a colour a little by name, so that neighbouring frames can be told apart.
pub fn shade(colour: [u8; 3], name: &str) -> [u8; 3] {
    let change = (FxBuildHasher.hash_one(name) % 21) as i8 - 10;
    colour.map(|channel| channel.saturating_add_signed(change))
}
