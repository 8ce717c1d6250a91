//! What the caller is told before the program starts, so that it can print or open a live view.

use crate::store::Directory;

pub enum Announcement<'a> {
    /// A message to print at once.
    Notice(&'a str),
    /// A warning that the summary will repeat, so only a live view needs it now.
    Caveat(&'a str),
    /// In the per-rank form, rank 0 says where the job records to. A rank has no terminal.
    Joined(&'a Directory),
    /// A front end is about to start the job. The process has one thread, so the caller may fork.
    Starting(&'a Directory),
}

pub type Announce<'a> = &'a dyn Fn(Announcement);
