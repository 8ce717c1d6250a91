//! The messages between wrappers and the collector.
//!
//! A wrapper sends `Register`, and starts its rank on `Welcome`. While the rank runs, the collector
//! may ask the wrapper to read from `/proc` on its behalf. The wrapper finally sends `Ended`, and
//! waits for `Done`.

use serde::{Deserialize, Serialize};

use super::blocked_thread::BlockedThread;
use crate::store::wire::with_serde::encoded;
use crate::store::{Outcome, RankKey};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Registration {
    #[serde(with = "encoded")]
    pub key: RankKey,
    pub world_size: Option<u32>,
    /// How many ranks of the same `MPI_COMM_WORLD` run on this host.
    pub local_size: Option<u32>,
    pub pid: i32,
    /// Whether the process is running already. Otherwise it is held before its `exec`.
    pub is_attached: bool,
    pub command: Vec<String>,
    /// The name of a program that the kernel will not let us sample, and why not.
    pub privilege: Option<(String, String)>,
    /// Whether the job has no front end, so that a wrapper has to print the summary.
    pub summarises: bool,
    /// Whether the wrapper looks out for launchers that the command starts.
    pub follows_launches: bool,
    /// Whether the children that an attached process has already are part of the rank.
    pub takes_children: bool,
}

/// A message from a wrapper to the collector.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Register(Registration),
    /// The answer to [`Reply::OpenMemory`]. A descriptor comes with it, if the wrapper could open
    /// the file.
    Memory {
        pid: i32,
    },
    /// The answer to [`Reply::Locate`].
    Located {
        asked: u64,
        blocked: Vec<BlockedThread>,
    },
    Ended(#[serde(with = "encoded")] Outcome),
}

/// A message from the collector to a wrapper.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The command has started a launcher.
    LauncherStarted,
    /// The rank may start. With a refusal, it runs unprofiled. If it is sampled by ptrace, the link for
    /// [`StopRequest`]s comes with this.
    Welcome {
        collector: i32,
        refusal: Option<String>,
    },
    /// Asks the wrapper to open `/proc/PID/mem`, which under Yama only an ancestor may do.
    OpenMemory {
        pid: i32,
    },
    /// Asks the wrapper where these threads are blocked. Each is a process id and a thread id. The
    /// answer repeats `asked`.
    Locate {
        asked: u64,
        threads: Vec<(i32, i32)>,
    },
    /// The collector is still working, so the wrapper must not give up on it.
    Busy,
    Done(ShutdownReply),
}

/// The shutdown reply: the collector's last message to a wrapper, which may then exit.
#[derive(Debug, Serialize, Deserialize)]
pub enum ShutdownReply {
    /// Another wrapper is, or will be, the host's last.
    OthersRunning,
    /// The rank failed while others run, so the launcher may kill whoever would summarise.
    FailedEarly,
    /// This is the host's last wrapper. The journal is closed, or `failure` says why it could not
    /// be written.
    Last { failure: Option<String> },
}

/// Under Yama only an ancestor may trace a process, so the wrapper stops its threads for the collector.
#[derive(Debug, Serialize, Deserialize)]
pub enum StopRequest {
    /// The answer is a `Stopped`, with the process's memory if it `wants_memory`.
    Stop {
        pid: i32,
        tid: i32,
        wants_memory: bool,
    },
    Resume {
        tid: i32,
    },
}
