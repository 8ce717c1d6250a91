//! What the name of a counter stands for, or why it stands for nothing here.

use crate::encoding::Encoding;

/// A weighted sum of events.
pub(super) type Sum = Vec<(u32, Encoding)>;

/// What a name means on this host.
#[derive(Debug, PartialEq)]
pub(super) struct Definition {
    /// The usual spelling of the name.
    pub canonical: String,
    /// What the counter is made of, for people to read.
    pub formula: String,
    /// One sum for each kind of core.
    pub sums: Vec<Sum>,
    /// The name covers one kind of core, and the host has others.
    pub skips_cores: bool,
}

/// Why a name cannot be counted. Each message is complete.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CounterError {
    /// The name is no event, or is written wrongly.
    #[error("{0}")]
    Unknown(String),
    /// This host cannot count the event, but another may.
    #[error("cannot count {name}: {reason}")]
    Lacking {
        /// The name as it was typed.
        name: String,
        /// The cause, with the fix if there is one.
        reason: String,
    },
}
