//! What wrappers and the collector say to each other.

use serde::{Deserialize, Serialize};

use super::Sleeper;
use crate::store::{Outcome, RankKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    pub key: RankKey,
    pub world_size: Option<u32>,
    /// The ranks of this world on this host.
    pub local_size: Option<u32>,
    pub pid: i32,
    /// Already running, as opposed to held before its `exec`.
    pub is_attached: bool,
    pub command: Vec<String>,
    /// The name of a program that the kernel will not let us sample, and why not.
    pub privilege: Option<(String, String)>,
    /// There is no front end, so a wrapper has to print the summary.
    pub summarises: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Register(Registration),
    /// Comes with the descriptor of the process's memory, if the wrapper could open that.
    Memory {
        pid: i32,
    },
    /// The answer to [`Reply::Locate`].
    Located {
        asked: u64,
        sleepers: Vec<Sleeper>,
    },
    Ended(Outcome),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The rank may start. With a refusal, it runs unprofiled.
    Welcome {
        collector: i32,
        refusal: Option<String>,
    },
    /// Under Yama, only an ancestor may open a process's memory.
    OpenMemory {
        pid: i32,
    },
    /// Likewise, for where these threads sleep. Each comes with its process.
    Locate {
        asked: u64,
        threads: Vec<(i32, i32)>,
    },
    /// Still at work, so not to be given up on.
    Busy,
    Done(Farewell),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Farewell {
    OthersRunning,
    /// The rank failed while others run, so the launcher may kill whoever would summarise.
    FailedEarly,
    /// The host's journal is closed, unless there was this failure.
    Last {
        failure: Option<String>,
    },
}
