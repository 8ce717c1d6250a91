//! The commands and their options. `docs/usage.md` explains them.

mod compare;
mod record;
mod selection;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
pub use compare::{DiffArguments, ListArguments, ScalingArguments, TagArguments};
use record::{NameArguments, RateArgument};
pub use record::{PlaceArgument, RecordArguments, RunArguments};
pub use selection::ProfileArguments;

use super::values;
use crate::analysis::{By, NumberSet, Split};
use crate::view::Format;
use crate::view::top::{Tab, Window};

/// A sampling profiler for MPI and OpenMP programs. It needs no rebuild and no root.
#[derive(Parser)]
#[command(
    name = "hpcrun-rs",
    version,
    override_usage = "\
hpcrun-rs [OPTIONS] mpiexec -n 4 ./app   Profile a job, or any other command
       mpiexec -n 4 hpcrun-rs [OPTIONS] ./app   The same, under any launcher
       hpcrun-rs <COMMAND> [PROFILE] [OPTIONS]  Read a profile"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Profile a program (the default command)
    Run(RunArguments),
    /// Watch a job live, on all of its hosts
    Top(Box<TopArguments>),
    /// Summarise a run: where its time went, and how reliable the figures are
    Summary(SummaryArguments),
    /// List the costliest lines, functions, loops, files, modules, ranks, threads, hosts or
    /// categories
    Report(ReportArguments),
    /// Show the call tree, or the callers of one function
    Tree(TreeArguments),
    /// Show source code with the cost of each line
    Annotate(AnnotateArguments),
    /// Show how evenly ranks or threads share the cost of each line or function
    Balance(BalanceArguments),
    /// Say why the job waits, and which code causes that
    Diagnose(DiagnoseArguments),
    /// Show the time that each file took, and each rank's bytes and calls
    Io(IoArguments),
    /// Show the calls, bytes and sizes of MPI's messages, and who sends to whom
    Messages(MessagesArguments),
    /// Show what changed between runs, and fail if a job has become slower
    Diff(DiffArguments),
    /// Show the speed-up over several runs, and the code that limits it
    Scaling(ScalingArguments),
    /// List the runs in a folder
    List(ListArguments),
    /// Change a run's tags and comment
    Tag(TagArguments),
    /// Draw a flame graph
    Flame(FlameArguments),
    /// Write an HTML page for exploring the run in a browser
    Html(HtmlArguments),
    /// Write the profile in another tool's format
    Export(ExportArguments),
    /// Build a run's profile again from its journals (the raw recordings), such as with more debug
    /// information or sources
    Merge(MergeArguments),
    /// List the hardware and software events that this host can count
    Events(EventsArguments),
    /// Check that profiling works on this host, and say how to fix each problem
    Doctor(DoctorArguments),
    /// Print a tab-completion script for a shell
    Completions(CompletionsArguments),
}

#[derive(Args)]
pub struct CompletionsArguments {
    /// The shell to write the script for
    #[arg(value_parser = values::choice::<clap_complete::Shell>())]
    pub shell: clap_complete::Shell,
}

#[derive(Args)]
#[command(override_usage = "\
hpcrun-rs top [OPTIONS] -- mpiexec -n 4 ./app  Launch a job and watch it
       hpcrun-rs top [OPTIONS] [PROFILE]              Follow a running job, or browse a finished one
       hpcrun-rs top [OPTIONS] -p PID                 Attach")]
pub struct TopArguments {
    #[command(flatten)]
    pub display: DisplayArguments,
    #[command(flatten)]
    pub source: ProfileArguments,
    /// The launcher or program, with its arguments
    #[arg(last = true, conflicts_with = "profile", value_name = "COMMAND")]
    pub program: Vec<OsString>,
    #[command(flatten, next_help_heading = "Recording, with a command or -p")]
    pub options: RecordArguments,
}

#[derive(Args, Clone)]
pub struct DisplayArguments {
    /// Print each refresh as plain text [default without a terminal]
    #[arg(short, long)]
    pub batch: bool,
    /// The screen to start on: lines, functions, loops, tree, flame, ranks or hang; --batch prints
    /// every screen in the list
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::screen, default_value = "lines")]
    pub screen: Vec<Tab>,
    /// Which part of the run the figures cover [default: recent, or whole once the job has ended]
    #[arg(long, value_parser = values::choice::<Window>())]
    pub window: Option<Window>,
    /// The time between refreshes
    #[arg(long, value_name = "TIME", value_parser = values::interval, default_value = "1s")]
    pub interval: Duration,
    /// With --batch: how many rows to show; 0 shows all
    #[arg(short = 'n', long, value_name = "N", value_parser = values::limit, default_value = "10")]
    pub limit: usize,
    /// With --batch: stop after this many refreshes; 0 goes on until the job ends
    #[arg(long, value_name = "N", value_parser = values::limit, default_value = "0", hide_default_value = true)]
    pub frames: usize,
}

#[derive(Args)]
pub struct SummaryArguments {
    /// The output format
    #[arg(long, value_parser = values::choice::<Format>(), default_value = "table")]
    pub format: Format,
    #[command(flatten)]
    pub source: ProfileArguments,
}

#[derive(Args)]
pub struct ReportArguments {
    /// What to group the cost by, with one row for each
    #[arg(long, value_parser = values::choice::<By>(), default_value = "line")]
    pub by: By,
    /// How many rows to show; 0 shows all
    #[arg(short = 'n', long, value_name = "N", value_parser = values::limit, default_value = "20")]
    pub limit: usize,
    #[command(flatten)]
    pub table: SummaryArguments,
}

#[derive(Args)]
pub struct BalanceArguments {
    /// Whether to compare ranks or threads [default: rank, or thread if there is one rank]
    #[arg(long, value_parser = values::choice::<Split>())]
    pub across: Option<Split>,
    #[command(flatten)]
    pub rows: ReportArguments,
}

#[derive(Args)]
pub struct IoArguments {
    /// How many files to show, and in a table how many ranks; 0 shows all
    #[arg(short = 'n', long, value_name = "N", value_parser = values::limit, default_value = "20")]
    pub limit: usize,
    #[command(flatten)]
    pub table: SummaryArguments,
}

#[derive(Args)]
pub struct MessagesArguments {
    /// How many call sites to show, and in a table how many pairs; 0 shows all
    #[arg(short = 'n', long, value_name = "N", value_parser = values::limit, default_value = "20")]
    pub limit: usize,
    /// Show only the pairs of ranks, in a table or CSV
    #[arg(long)]
    pub pairs: bool,
    #[command(flatten)]
    pub table: SummaryArguments,
}

#[derive(Args)]
pub struct DiagnoseArguments {
    /// Leave out these ranks, because they only hand out work to the others
    #[arg(long, value_name = "LIST", alias = "coordinator")]
    pub coordinators: Option<NumberSet>,
    /// How many causes of waiting to show in a table; 0 shows all
    #[arg(short = 'n', long, value_name = "N", value_parser = values::limit, default_value = "10")]
    pub limit: usize,
    #[command(flatten)]
    pub table: SummaryArguments,
}

#[derive(Args)]
pub struct TreeArguments {
    /// Show who calls this function
    #[arg(long, value_name = "FUNCTION")]
    pub callers: Option<String>,
    /// Leave out branches with less than this percentage of the cost [default: 0.5 for a table,
    /// otherwise 0]
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage)]
    pub min_percent: Option<f64>,
    #[command(flatten)]
    pub table: SummaryArguments,
}

#[derive(Args)]
pub struct AnnotateArguments {
    /// The function to show [default: the costliest]
    #[arg(long, value_name = "NAME")]
    pub function: Option<String>,
    /// The source file to show
    #[arg(long, value_name = "NAME", value_parser = values::any_text())]
    pub file: Option<String>,
    /// Show the machine instructions along with their source lines
    #[arg(long)]
    pub asm: bool,
    #[command(flatten)]
    pub table: SummaryArguments,
}

#[derive(Args)]
pub struct FlameArguments {
    /// Where to write the SVG; - is standard output [default: in the profile's directory]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Draw each rank or thread separately, side by side
    #[arg(long, value_parser = values::choice::<Split>())]
    pub split: Option<Split>,
    /// Start from the innermost functions, to see who calls the costly code
    #[arg(long)]
    pub reverse: bool,
    /// Draw a box for each source line, not only for each function
    #[arg(long)]
    pub lines: bool,
    #[command(flatten)]
    pub source: ProfileArguments,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExportFormat {
    /// Text with one line for each call stack, and its microseconds or event count
    Folded,
    /// For pprof, with all metrics
    Pprof,
    /// For the Firefox Profiler, with a track for each thread
    Firefox,
    /// For Cube and Scalasca's tools
    Cubex,
    /// For Vampir; -o names the directory to write
    Otf2,
    /// An SQLite database, named by -o; the run is added to any that it already has
    Sqlite,
    /// One table for pandas, R or a spreadsheet, with a row for each thread and line
    Csv,
}

#[derive(Args)]
pub struct ExportArguments {
    /// The format to write
    #[arg(long, value_parser = values::choice::<ExportFormat>())]
    pub format: ExportFormat,
    /// Where to write it [default: standard output]
    #[arg(short, long, value_name = "PATH")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub source: ProfileArguments,
}

#[derive(Args)]
pub struct HtmlArguments {
    /// Write one page to print, without scripts or source text
    #[arg(long)]
    pub brief: bool,
    /// Where to write the page; - is standard output [default: in the profile's directory]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub source: ProfileArguments,
}

#[derive(Args)]
pub struct MergeArguments {
    /// A run's output directory [default: the newest in the working directory]
    #[arg(value_name = "DIR")]
    pub profile: Option<PathBuf>,
    #[command(flatten)]
    pub place: PlaceArgument,
    #[command(flatten)]
    pub names: NameArguments,
    /// How many threads to merge with [default: one for each CPU]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
}

#[derive(Args)]
pub struct DoctorArguments {
    /// The output directory to check [default: .]
    #[arg(short, long, value_name = "DIR", env = "HPCRUN_RS_OUTPUT", hide_env_values = true)]
    pub output: Option<OsString>,
    #[command(flatten)]
    pub place: PlaceArgument,
    #[command(flatten)]
    pub rate: RateArgument,
}

#[derive(Args)]
pub struct EventsArguments {
    /// List only the events whose name or description has these words
    pub words: Vec<String>,
    /// Also list the events that this host cannot count, each with the reason
    #[arg(short, long)]
    pub all: bool,
    /// The output format
    #[arg(long, value_parser = values::choice::<Format>(), default_value = "table")]
    pub format: Format,
}
