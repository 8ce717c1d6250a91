//! How the wrappers of one run find their host's collector.
//!
//! The address is abstract, so nothing is left behind after SIGKILL. Anyone can bind such a name,
//! so both ends check who the other is, and a name that a stranger holds is passed over.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{fs, io, thread};

use nix::sys::socket::UnixAddr;

use super::{Link, Listener};
use crate::store::RunId;

/// Names that all wrappers try in the same order, before each takes one that nobody can guess.
const SHARED_NAMES: u64 = 4;
/// A name that is bound but not answering gets this many pauses to come to life.
const PATIENCE: u32 = 100;
const PAUSE: Duration = Duration::from_millis(5);

pub struct Meeting {
    pub link: Link,
    /// Set for the first to arrive, who must hand it to a new collector.
    pub listener: Option<Listener>,
}

pub fn meet(run: &RunId) -> io::Result<Meeting> {
    // Ranks in containers of their own cannot be sampled from outside, and get a collector each.
    let namespaces =
        ["pid", "user"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok());
    let (user, host) = (nix::unistd::geteuid(), super::host_name());
    for variant in (0..SHARED_NAMES).chain([RandomState::new().hash_one(run.to_string())]) {
        let name = RunId::from_key(&format!("{run} {host} {user} {namespaces:?} {variant}"));
        if let Some(meeting) =
            meet_at(&UnixAddr::new_abstract(format!("hpcrun-rs-{name}").as_bytes())?)?
        {
            return Ok(meeting);
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

fn meet_at(address: &UnixAddr) -> nix::Result<Option<Meeting>> {
    for _ in 0..PATIENCE {
        let listener = match Listener::bind(address) {
            Err(nix::Error::EADDRINUSE) => None,
            bound => Some(bound?),
        };
        match Link::connect(address) {
            Ok(link) => return Ok(Some(Meeting { link, listener })),
            Err(nix::Error::ECONNREFUSED | nix::Error::EAGAIN) => thread::sleep(PAUSE),
            Err(nix::Error::EACCES | nix::Error::EPROTOTYPE) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
