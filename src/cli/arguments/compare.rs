//! The options of the commands that work across runs.

use std::path::PathBuf;

use clap::Args;
use clap::builder::TypedValueParser;

use super::PlaceArgument;
use super::selection::SelectionArguments;
use crate::analysis::By;
use crate::cli::values;
use crate::view::Format;

#[derive(Args)]
pub struct ComparisonArguments {
    /// What to group the cost by, with one row for each
    #[arg(long, value_parser = values::choice::<By>(), default_value = "function")]
    pub by: By,
    /// How many rows to show; 0 shows all
    #[arg(short = 'n', long, value_name = "N", value_parser = values::limit, default_value = "20")]
    pub limit: usize,
    /// The output format
    #[arg(long, value_parser = values::choice::<Format>(), default_value = "table")]
    pub format: Format,
    #[command(flatten)]
    pub selection: SelectionArguments,
}

#[derive(Args)]
#[command(override_usage = "\
hpcrun-rs diff [OPTIONS] BEFORE AFTER
       hpcrun-rs diff [OPTIONS] BEFORE... --against AFTER...")]
pub struct DiffArguments {
    /// The run before the change and the one after, or with --against the runs before
    #[arg(value_name = "PROFILE", required = true)]
    pub runs: Vec<PathBuf>,
    /// The runs after the change. On both sides, a folder stands for all runs in it
    #[arg(long, value_name = "PROFILE", num_args = 1..)]
    pub against: Vec<PathBuf>,
    /// Exit with status 3 if the elapsed time has risen by more than this, such as 5%
    #[arg(long, value_name = "PERCENT", value_parser = values::rise)]
    pub fail_over: Option<f64>,
    /// Also write a flame graph of the differences to this file
    #[arg(long, value_name = "FILE")]
    pub flame: Option<PathBuf>,
    #[command(flatten)]
    pub rows: ComparisonArguments,
}

#[derive(Args)]
pub struct ScalingArguments {
    /// Runs with different numbers of ranks or threads, in any order
    #[arg(value_name = "PROFILE", num_args = 2.., required = true)]
    pub profiles: Vec<PathBuf>,
    /// Weak scaling: each rank or thread has the same amount of work in every run
    #[arg(long)]
    pub weak: bool,
    /// The tag that gives each run's problem size; the amount of work is taken to be proportional
    /// to it
    #[arg(long, value_name = "KEY", value_parser = values::tag_key)]
    pub size: Option<String>,
    /// Also draw speed-up and efficiency as an SVG
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
    #[command(flatten)]
    pub rows: ComparisonArguments,
}

#[derive(Args)]
pub struct ListArguments {
    /// Runs' output directories, or folders that hold them [default: .]
    #[arg(value_name = "DIR")]
    pub folders: Vec<PathBuf>,
    #[command(flatten)]
    pub place: PlaceArgument,
    /// List only the runs that have this tag, or this value of it; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = values::wanted_tags)]
    pub tag: Vec<values::WantedTags>,
    /// Also show hosts, CPUs, builds, compiler flags, and OpenMP and binding settings
    #[arg(short, long)]
    pub long: bool,
    /// The output format
    #[arg(long, value_parser = values::choice::<Format>(), default_value = "table")]
    pub format: Format,
}

#[derive(Args)]
pub struct TagArguments {
    /// A run's output directory
    pub profile: PathBuf,
    /// Tags to add or replace
    #[arg(value_name = "KEY=VALUE", value_parser = values::any_text().try_map(|text| values::tags(&text)))]
    pub tags: Vec<values::Tags>,
    /// Tags to remove
    #[arg(long, value_name = "KEY", value_delimiter = ',', value_parser = values::tag_key)]
    pub remove: Vec<String>,
    /// A new comment; an empty one removes the comment
    #[arg(long, value_name = "TEXT", value_parser = values::any_text().try_map(|text| values::comment(&text)))]
    pub comment: Option<String>,
}
