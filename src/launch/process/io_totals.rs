//! The I/O of a child that has ended. Only root may read that of the child itself, but the kernel adds it
//! to the totals of the process that waits for it.

use std::fs::File;
use std::os::unix::fs::FileExt;

use procfs::FromRead;
use procfs::process::Io;

pub struct IoTotals {
    file: File,
    /// The bytes read and written, and the calls that did, with the read that has told these.
    totals: [u64; 4],
}

fn read(file: &File) -> Option<([u64; 4], u64)> {
    let mut text = [0; 512];
    let length = file.read_at(&mut text, 0).ok()?;
    let Io { rchar, wchar, syscr, syscw, .. } = Io::from_read(&text[..length]).ok()?;
    Some(([rchar, wchar, syscr, syscw], length as u64))
}

impl IoTotals {
    pub fn of_this_process() -> Option<Self> {
        let file = File::open("/proc/self/io").ok()?;
        let ([read, written, reads, writes], length) = read(&file)?;
        Some(Self { file, totals: [read + length, written, reads + 1, writes] })
    }

    /// What has been added since.
    pub fn gained(self) -> Option<[u64; 4]> {
        let (now, _) = read(&self.file)?;
        Some([0, 1, 2, 3].map(|at| now[at].saturating_sub(self.totals[at])))
    }
}
