//! The aarch64 build, run as an ordinary user on an arm64 kernel under QEMU. The checks run here,
//! on the profiles that the guest sends back. `scripts/test-arm64` prepares and starts them.

mod counters;
mod exchange;
mod guest;
mod loops;
#[allow(unused, reason = "the other test binary uses the rest")]
#[path = "../hpcrun/rig/mod.rs"]
mod rig;
mod settings;
mod stacks;
