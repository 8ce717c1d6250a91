//! The options that choose a part of a profile.

use std::ops::Range;
use std::path::PathBuf;

use clap::Args;
use regex::Regex;

use super::PlaceArgument;
use crate::analysis::{Border, NumberSet, PathPattern, Selection};
use crate::cli::values;

/// The alias hides the `Vec` from clap, which would take it for several values of the option.
type Names = Vec<String>;

#[derive(Args)]
pub struct ProfileArguments {
    /// A run's output directory [default: the newest in the working directory]
    pub profile: Option<PathBuf>,
    #[command(flatten)]
    pub place: PlaceArgument,
    #[command(flatten)]
    pub selection: SelectionArguments,
}

#[derive(Args, Clone)]
pub struct SelectionArguments {
    /// Only these ranks, such as 0,4-7,12-
    #[arg(long, value_name = "LIST", help_heading = "Selection")]
    rank: Option<NumberSet>,
    /// Only these threads of each rank; 0 is the main thread
    #[arg(long, value_name = "LIST", help_heading = "Selection")]
    thread: Option<NumberSet>,
    /// Only these hosts
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Selection")]
    host: Vec<String>,
    /// Only this part of the run, such as 2s..10s or 1m..
    #[arg(long, value_name = "RANGE", value_parser = values::time_range, help_heading = "Selection")]
    time: Option<Range<u64>>,
    /// Only these phases; the program starts phase N by calling MPI_Pcontrol(N)
    #[arg(long, value_name = "LIST", help_heading = "Selection")]
    phase: Option<NumberSet>,
    /// What to show: cpu (CPU time), wall (elapsed time), memory (held at the peak) or a recorded event. Tables can show
    /// several side by side
    #[arg(long, value_name = "LIST", help_heading = "Selection", value_parser = hpcrun_sampler::split_event_list)]
    metric: Vec<Names>,
    #[arg(skip)]
    pub has_memory: bool,
    /// Only call stacks that include a matching function
    #[arg(long, value_name = "REGEX", value_parser = values::pattern, help_heading = "Selection")]
    focus: Option<Regex>,
    /// Hide matching functions, and count their time towards their callers
    #[arg(long, value_name = "REGEX", value_parser = values::pattern, help_heading = "Selection")]
    hide: Option<Regex>,
    /// Show the functions and lines inside libraries, MPI, the OpenMP runtime, libc and Python
    #[arg(long, help_heading = "Selection")]
    internals: bool,
    /// Count the sources and binaries under PATH as a library, whose time goes to the calling line
    #[arg(long, value_name = "PATH", value_parser = path_pattern, help_heading = "Selection")]
    library: Vec<PathPattern>,
    /// Count the sources and binaries under PATH as your own code, with lines of its own
    #[arg(long, value_name = "PATH", value_parser = path_pattern, help_heading = "Selection")]
    own: Vec<PathPattern>,
}

fn path_pattern(text: &str) -> Result<PathPattern, String> {
    match text.trim() {
        "" => Err("give a file or a directory, such as extern/eigen".into()),
        typed => {
            Ok(PathPattern { typed: typed.into(), resolved: std::fs::canonicalize(typed).ok() })
        }
    }
}

impl SelectionArguments {
    pub fn picks_code(&self) -> bool {
        self.focus.is_some()
            || self.metric.iter().flatten().any(|name| !name.eq_ignore_ascii_case("wall"))
    }

    pub fn into_selection(self) -> Selection {
        let Self {
            rank: ranks,
            thread: threads,
            host: mut hosts,
            focus,
            hide,
            internals,
            metric,
            has_memory,
            time,
            phase,
            library,
            own,
        } = self;
        hosts.retain(|host| !host.trim().is_empty());
        Selection {
            ranks,
            threads,
            hosts,
            time,
            phases: phase,
            focus,
            hide,
            metrics: metric.concat(),
            has_memory,
            internals,
            border: Border { library, own },
        }
    }
}
