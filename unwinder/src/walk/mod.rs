//! Walking a sampled stack to its root.
//!
//! A sample holds a thread's registers and a copy of the top of its stack. Most stacks consist of
//! ordinary frames, and `fast_path` walks them. Any other stack is walked again by `slow_path`,
//! which follows every kind of unwind rule, and reads the machine code where there is no rule.
//! Where a stack goes on past the copy, `copier` fetches the rest while the thread stands still.
//! If that fails, `late` makes do with what the stack holds at another time. `blocked` walks threads
//! that are inside the kernel and give no samples. `planted` and `go` find the roots of the stacks that
//! libraries and Go make for themselves.
//!
//! A frame that does not follow from the thread's state at the sample and the unwind information
//! alone has to pass `call_check`. `budget` bounds the time that all of this may take.

mod blocked;
mod budget;
mod call_check;
mod copier;
mod fast_path;
mod fast_step;
mod generated;
mod go;
mod image;
mod late;
mod memory;
mod moved_text;
mod outcome;
mod pieces;
mod planted;
mod process;
mod slow_path;
mod space;
mod tables;
mod unwinder;

pub use budget::Obstacle;
pub use copier::{Copied, StackCopier};
pub(crate) use memory::CachedMemory;
pub use memory::LiveMemory;
pub use outcome::{Break, DEPTH_LIMIT, Ending, Trust};
pub use pieces::StackPieces;
pub use process::{OuterFrames, Process, ThreadState};
pub use slow_path::Walk;
pub use space::AddressSpace;
pub use unwinder::Unwinder;
