//! The socket between a host's wrappers and its collector, and the messages on it.

mod address;
mod blocked_thread;
mod host;
mod inherited;
mod message;
mod run_settings;
mod socket;

pub use address::rendezvous;
pub use blocked_thread::{BlockedThread, locate_blocked_thread};
pub use host::host_name;
pub use inherited::close_where;
pub use message::{Registration, Reply, Request, ShutdownReply, StopRequest};
pub use run_settings::{COLLECTOR_ROLE, RunSettings, decode_argument, encode_argument};
pub use socket::{Link, Listener};
