//! The registers of each architecture, by their DWARF numbers.

#[cfg_attr(not(target_arch = "aarch64"), allow(unused, reason = "it walks no stacks there"))]
pub(crate) mod aarch64;
#[cfg_attr(not(target_arch = "x86_64"), allow(unused, reason = "it walks no stacks there"))]
pub(crate) mod x86_64;

#[cfg(target_arch = "aarch64")]
pub(crate) use aarch64 as native;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64 as native;
