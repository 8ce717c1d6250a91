//! How the wrappers of one run find their host's collector.
//!
//! All derive the same socket name from the run, host and user. Each tries to bind the name, and
//! then connects to it. The one whose bind succeeds starts the collector on that socket.
//!
//! The name is abstract, so nothing is left behind after SIGKILL. Anyone can bind such a name, so
//! both ends check the other's user, and a name that another user holds is passed over.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{fs, io, thread};

use nix::sys::socket::UnixAddr;

use super::host::host_name;
use super::socket::{Link, Listener};
use crate::store::RunId;

/// How many names all wrappers try in the same order. If other users hold them all, each wrapper
/// takes a random name, and gets a collector of its own.
const SHARED_NAMES: u64 = 4;
/// How often to try a name that is bound but does not accept connections yet.
const CONNECT_ATTEMPTS: u32 = 100;
const CONNECT_PAUSE: Duration = Duration::from_millis(5);

pub struct Rendezvous {
    pub link: Link,
    /// Only the first wrapper gets the listener, and must hand it to a new collector.
    pub listener: Option<Listener>,
}

pub fn rendezvous(run: &RunId) -> io::Result<Rendezvous> {
    // Ranks in containers of their own cannot be sampled from outside, and get a collector each.
    let namespaces =
        ["pid", "user"].map(|kind| fs::read_link(format!("/proc/self/ns/{kind}")).ok());
    let (user, host) = (nix::unistd::geteuid(), host_name());
    for variant in (0..SHARED_NAMES).chain([RandomState::new().hash_one(run.to_string())]) {
        let name = RunId::from_key(&format!("{run} {host} {user} {namespaces:?} {variant}"));
        if let Some(found) =
            rendezvous_at(&UnixAddr::new_abstract(format!("hpcrun-rs-{name}").as_bytes())?)?
        {
            return Ok(found);
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

fn rendezvous_at(address: &UnixAddr) -> nix::Result<Option<Rendezvous>> {
    for _ in 0..CONNECT_ATTEMPTS {
        let listener = match Listener::bind(address) {
            Err(nix::Error::EADDRINUSE) => None,
            bound => Some(bound?),
        };
        match Link::connect(address) {
            Ok(link) => return Ok(Some(Rendezvous { link, listener })),
            Err(nix::Error::ECONNREFUSED | nix::Error::EAGAIN) => thread::sleep(CONNECT_PAUSE),
            Err(nix::Error::EACCES | nix::Error::EPROTOTYPE) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
