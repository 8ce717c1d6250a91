//! Walking a sampled stack to its root.
//!
//! A sample holds a thread's registers and a copy of the top of its stack. Most stacks consist of
//! ordinary frames inside that copy, and `fast_path` walks them. Any other stack is walked again by
//! `slow_path`, which follows every kind of unwind rule, and reads the machine code where there is
//! no rule. A stack that goes on past the copy is *truncated*: `truncated` reads its outer frames
//! from the running process, and `caller_history` decides how far to trust them. `blocked` walks
//! threads that are inside the kernel and give no samples.
//!
//! A frame that does not follow from the sample and the unwind information alone has to pass
//! `call_check`. `budget` bounds the time that all of this may take.

mod blocked;
mod budget;
mod call_check;
mod caller_history;
mod fast_path;
mod generated;
mod image;
mod memory;
mod outcome;
mod process;
mod slow_path;
mod space;
mod truncated;
mod unwinder;

pub use budget::Obstacle;
pub use memory::LiveMemory;
pub use outcome::{Break, DEPTH_LIMIT, Ending, Trust};
pub use process::{Process, ThreadState};
pub use slow_path::{Truncation, Walk};
pub use space::AddressSpace;
pub use truncated::{ReadPace, TruncatedStacks};
pub use unwinder::Unwinder;
