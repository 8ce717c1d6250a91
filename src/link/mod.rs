//! The socket between a host's wrappers and its collector.

mod address;
mod message;
mod socket;
mod ticket;

pub use address::meet;
pub use message::{Farewell, Registration, Reply, Request};
pub use socket::{Link, Listener};
pub use ticket::{COLLECTOR_ROLE, Ticket, from_word, host_name, to_word};
