//! The file that a thread sleeps on, from the arguments of its system call.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::link::BlockedThread;

/// The calls whose first argument is a descriptor.
const ON_DESCRIPTOR: &[i64] = &[
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_readv,
    libc::SYS_writev,
    libc::SYS_preadv,
    libc::SYS_pwritev,
    libc::SYS_preadv2,
    libc::SYS_pwritev2,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_syncfs,
    libc::SYS_ftruncate,
    libc::SYS_fallocate,
    libc::SYS_flock,
    libc::SYS_fcntl,
    libc::SYS_fstat,
    libc::SYS_lseek,
    libc::SYS_getdents64,
    libc::SYS_copy_file_range,
];
/// The calls whose first two arguments are a directory's descriptor and a path.
const ON_PATH: &[i64] = &[
    libc::SYS_openat,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_unlinkat,
    libc::SYS_mkdirat,
    libc::SYS_renameat2,
    libc::SYS_faccessat,
];

/// The name of what a descriptor leads to.
pub fn name_of_descriptor(pid: i32, descriptor: i32) -> Option<String> {
    let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?;
    let target = target.to_string_lossy();
    Some(match target.split_once(':').filter(|_| !target.starts_with('/')) {
        Some(("anon_inode", kind)) => format!("[{}]", kind.trim_matches(['[', ']'])),
        Some((kind, _)) => format!("[{kind}]"),
        None => target.trim_end_matches(" (deleted)").into(),
    })
}

pub fn file_of(sleeper: &BlockedThread, memory: &File) -> Option<String> {
    let (pid, [number, first, second]) = (sleeper.pid, sleeper.call?);
    let (number, descriptor) = (number as i64, first as i32);
    if ON_DESCRIPTOR.contains(&number) {
        return name_of_descriptor(pid, descriptor);
    }
    let mut buffer = [0; libc::PATH_MAX as usize];
    let length = ON_PATH.contains(&number).then(|| memory.read_at(&mut buffer, second))?.ok()?;
    let path = CStr::from_bytes_until_nul(&buffer[..length]).ok()?.to_string_lossy();
    let directory = match descriptor {
        libc::AT_FDCWD => fs::read_link(format!("/proc/{pid}/cwd")).ok()?,
        _ => name_of_descriptor(pid, descriptor)?.into(),
    };
    let whole: std::path::PathBuf = directory.join(Path::new(&*path)).components().collect();
    Some(whole.to_string_lossy().into())
}
