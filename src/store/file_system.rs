//! What the file system under the output directory does for us.

use std::fs::File;

/// Sets room aside for a small file to grow in when the disk is full, where the file system can.
pub fn reserve(file: &File, bytes: usize) {
    _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, 0, bytes as u64);
}

/// Whether other hosts may see this file too.
pub fn is_on_network(file: &File) -> bool {
    // NFS, Lustre, GPFS, BeeGFS, Ceph, PanFS, SMB2 and WekaFS, by `statfs` magic.
    const NETWORKED: [u32; 8] = [
        0x6969,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
        0x00c3_6400,
        0xaad7_aaea,
        0xfe53_4d42,
        0x1803_1977,
    ];
    let kind = nix::sys::statfs::fstatfs(file).map(|status| status.filesystem_type().0 as u32);
    kind.is_ok_and(|kind| NETWORKED.contains(&kind))
}
