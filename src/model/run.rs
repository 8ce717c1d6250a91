//! What was run, and how it ended.

use std::fmt;
use std::time::Duration;

use super::ids::Rank;
use super::notes::Notes;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
    pub const KILLED: Self = Self::Signal(libc::SIGKILL as u8);

    /// The status as a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => signal.saturating_add(128),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exit status {code}"),
            Self::Signal(signal) => write!(formatter, "killed by signal {signal}"),
        }
    }
}

/// The end of the first rank that failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure {
    pub rank: Rank,
    pub exit: Exit,
    pub after_nanos: u64,
    pub is_out_of_memory: bool,
}

/// How far a job that is being watched has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// Its output directory is not there.
    Absent,
    NotStarted,
    /// This share of its journals has been read.
    Reading(f64),
    /// `silent` has the hosts that have stopped writing, and for how long they have.
    Running {
        silent: Vec<(String, Duration)>,
        is_all_silent: bool,
    },
    Ended,
}

/// When a long run's rate dropped, and to what.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Easing {
    pub after_nanos: u64,
    pub period_nanos: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub command: Vec<String>,
    pub notes: Notes,
    pub started_unix_nanos: u64,
    pub wall_nanos: u64,
    pub frequency: u32,
    pub easing: Option<Easing>,
    pub exit: Option<Exit>,
    pub first_failure: Option<Failure>,
    /// The ranks that started under the profiler, ascending.
    pub ranks: Vec<Rank>,
    /// Ranks of the job for which nothing was recorded.
    pub missing_ranks: Vec<Rank>,
    /// How many of the missing ranks are in no journal at all.
    pub absent_ranks: u32,
    /// Ranks that were killed, were cut off with the profiler, or are still running.
    pub unfinished_ranks: Vec<Rank>,
    /// CPU time that `--delay`, `--duration` or a pause left out.
    pub paused_nanos: u64,
    /// The command started a launcher itself, so one rank here holds all of that job's.
    pub has_inner_launcher: bool,
    /// Part of a journal could not be read.
    pub is_damaged: bool,
    /// Every rank ran to its own end, and all that was recorded is here.
    pub finished: bool,
}
