//! The socket between a host's wrappers and its collector.

mod address;
mod inherited;
mod message;
mod sleeper;
mod socket;
mod ticket;

pub use address::meet;
pub use inherited::close_where;
pub use message::{Farewell, Registration, Reply, Request};
pub use sleeper::{Sleeper, where_asleep};
pub use socket::{Link, Listener};
pub use ticket::{COLLECTOR_ROLE, Ticket, from_word, host_name, to_word};
