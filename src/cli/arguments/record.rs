//! The options of a recording.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::parser::ValueSource;

use crate::cli::values;
use crate::model::Notes;
use crate::store::{Messages, NameSettings, SamplerChoice, SourceMap};

const DEFAULT_FREQUENCY: u32 = 499;

#[derive(Args)]
pub struct RunArguments {
    #[command(flatten)]
    pub options: RecordArguments,
    #[command(flatten)]
    pub place: PlaceArgument,
    /// Show the live view of `top` during the run
    #[arg(long, env = "HPCRUN_RS_LIVE", hide_env_values = true, value_parser = values::switch, action = clap::ArgAction::SetTrue)]
    pub live: bool,
    /// The launcher or program, with its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "pid")]
    pub program: Vec<OsString>,
}

#[derive(Args)]
pub struct RecordArguments {
    /// The directory to write the profile to [default: hpcrun-PROGRAM-ID]
    #[arg(short, long, value_name = "DIR", env = "HPCRUN_RS_OUTPUT", hide_env_values = true, value_parser = values::WithSource)]
    pub output: Option<(PathBuf, ValueSource)>,
    #[command(flatten)]
    pub rate: RateArgument,
    /// Sample 16 times less often after this time [default: 5m, or never if -F is given]
    #[arg(long, value_name = "TIME", env = "HPCRUN_RS_EASE_AFTER", hide_env_values = true, value_parser = values::duration, default_value = "", hide_default_value = true)]
    pub ease_after: Limit,
    /// Events to count as well as time, such as PAPI_TOT_CYC,page-faults or cache; may be repeated
    #[arg(short, long, value_name = "LIST", env = "HPCRUN_RS_EVENT", hide_env_values = true)]
    pub event: Vec<String>,
    /// Print no summary
    #[arg(short, long, env = "HPCRUN_RS_QUIET", hide_env_values = true, value_parser = values::switch, action = clap::ArgAction::SetTrue)]
    pub quiet: bool,
    #[command(flatten)]
    pub names: NameArguments,
    #[command(flatten)]
    pub notes: NoteArguments,
    /// Attach to running processes instead of starting one
    #[arg(short, long, value_delimiter = ',', value_parser = values::pid, conflicts_with = "program")]
    pub pid: Vec<i32>,
    /// Start measuring after this time, such as 30s
    #[arg(long, value_name = "TIME", env = "HPCRUN_RS_DELAY", hide_env_values = true, value_parser = values::delay, default_value = "0", hide_default_value = true)]
    pub delay: Duration,
    /// Stop measuring after this long. The program keeps running; with -p, the profiler detaches
    #[arg(long, value_name = "TIME", env = "HPCRUN_RS_DURATION", hide_env_values = true, value_parser = values::duration, default_value = "", hide_default_value = true)]
    pub duration: Limit,
    /// Measure nothing until the program calls MPI_Pcontrol(1)
    #[arg(long, env = "HPCRUN_RS_START_PAUSED", hide_env_values = true, value_parser = values::switch, action = clap::ArgAction::SetTrue)]
    pub start_paused: bool,
    /// Also watch MPI's messages: `sampled` costs under 1%, and `all` sees every call
    #[arg(long, value_name = "HOW", env = "HPCRUN_RS_MESSAGES", hide_env_values = true, value_parser = values::messages, default_value = "", hide_default_value = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    pub messages: Watching,
    /// How to take samples: perf, ptrace, or auto for perf wherever it is allowed [default: auto]
    #[arg(long, value_name = "HOW", env = "HPCRUN_RS_SAMPLER", hide_env_values = true, value_parser = values::sampler, default_value = "auto", hide_default_value = true)]
    pub sampler: SamplerChoice,
    /// Only a settings file asks for anything that needs perf_event.
    #[arg(skip)]
    pub can_do_without_perf: bool,
}

#[derive(Args)]
pub struct PlaceArgument {
    /// The folder for the runs' directories [default: the working directory]
    #[arg(long, value_name = "DIR", env = "HPCRUN_RS_OUTPUT_UNDER", hide_env_values = true, value_parser = values::WithSource)]
    output_under: Option<(PathBuf, ValueSource)>,
}

impl PlaceArgument {
    pub fn folder(&self) -> Option<PathBuf> {
        self.output_under.clone().map(|own| own.0).filter(|own| !own.as_os_str().is_empty())
    }

    /// Whether an `output` from this source goes before the folder.
    pub fn yields_to(&self, output: ValueSource) -> bool {
        self.folder().is_none() || self.output_under.as_ref().is_some_and(|own| own.1 <= output)
    }

    /// Where to look for runs. `-o` puts a run elsewhere, so a mere default does not hide the working directory.
    pub fn searched(&self) -> Vec<PathBuf> {
        let is_typed = matches!(self.output_under, Some((_, ValueSource::CommandLine)))
            && self.folder().is_some();
        (!is_typed).then(PathBuf::new).into_iter().chain(self.folder()).collect()
    }
}

#[derive(Args)]
pub struct RateArgument {
    /// Samples per second for each thread [default: 499, and fewer in a long run]
    #[arg(
        short = 'F',
        long,
        value_name = "HZ",
        env = "HPCRUN_RS_FREQUENCY",
        hide_env_values = true
    )]
    #[arg(value_parser = values::frequency, default_value = "", hide_default_value = true)]
    pub frequency: Rate,
}

impl RateArgument {
    pub fn hertz(&self) -> u32 {
        self.frequency.unwrap_or(DEFAULT_FREQUENCY)
    }
}

#[derive(Args)]
pub struct NameArguments {
    /// Also look in this directory for files with debug information; may be repeated
    #[arg(long, value_name = "DIR", env = "HPCRUN_RS_DEBUG_DIR", hide_env_values = true, value_parser = OsStringValueParser::new().try_map(values::directory))]
    debug_dir: Vec<PathBuf>,
    /// Look in directory NEW for source files that were in OLD when they were compiled; may be
    /// repeated
    #[arg(long, value_name = "OLD=NEW", env = "HPCRUN_RS_SOURCE_MAP", hide_env_values = true, value_parser = OsStringValueParser::new().try_map(values::source_map))]
    source_map: Vec<SourceMap>,
}

impl From<NameArguments> for NameSettings {
    fn from(arguments: NameArguments) -> Self {
        let NameArguments { debug_dir: mut debug_dirs, source_map: mut source_maps } = arguments;
        debug_dirs.retain(|directory| !directory.as_os_str().is_empty());
        source_maps.retain(|map| map.to != PathBuf::new());
        Self { debug_dirs, source_maps }
    }
}

#[derive(Args)]
pub struct NoteArguments {
    /// Label the run with tags, such as size=512,solver=cg; may be repeated
    #[arg(long, value_name = "KEY=VALUE", env = "HPCRUN_RS_TAG", hide_env_values = true, value_parser = values::any_text().try_map(|text| values::tags(&text)))]
    tag: Vec<values::Tags>,
    /// Store a comment with the run
    #[arg(long, value_name = "TEXT", env = "HPCRUN_RS_COMMENT", hide_env_values = true, value_parser = values::any_text().try_map(|text| values::comment(&text)))]
    comment: Option<String>,
}

impl From<NoteArguments> for Notes {
    fn from(NoteArguments { tag, comment }: NoteArguments) -> Self {
        Self {
            tags: tag.into_iter().flatten().collect(),
            comment: comment.filter(|text| !text.is_empty()),
        }
    }
}

/// These aliases hide the `Option` from clap, which would take it to mean that the option is
/// absent. Here the parser returns `None` itself, for an empty value.
type Limit = Option<Duration>;
type Rate = Option<u32>;
type Watching = Option<Messages>;
