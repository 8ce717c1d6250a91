//! What identifies a run, and the settings that it is recorded and merged with.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::any_path;

/// Names one run on all of its hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId(pub String);

impl RunId {
    pub fn from_key(key: &str) -> Self {
        Self(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(key.as_bytes())))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// What every host of a run is to measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub frequency: u32,
    /// When a long run switches to a lower rate. `None` keeps the first rate.
    pub ease_after_nanos: Option<u64>,
    /// The counters, as the user typed them.
    pub events: Vec<String>,
    pub delay_nanos: u64,
    pub duration_nanos: Option<u64>,
    pub starts_paused: bool,
    #[serde(default)]
    pub messages: Option<Messages>,
    #[serde(default)]
    pub sampler: SamplerChoice,
    /// The rate of a host that samples by ptrace, if that differs.
    #[serde(default)]
    pub ptrace_frequency: Option<u32>,
}

impl Measure {
    /// The first option that ptrace cannot serve.
    pub fn needs_perf_event(&self) -> Option<&'static str> {
        let options = [
            ("-e", !self.events.is_empty()),
            ("--messages", self.messages.is_some()),
            ("--start-paused", self.starts_paused),
        ];
        options.into_iter().find(|own| own.1).map(|own| own.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SamplerChoice {
    /// perf_event where that is allowed, and else ptrace.
    #[default]
    Auto,
    Perf,
    Ptrace,
}

/// Which of MPI's calls are watched.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Messages {
    Sampled,
    All,
}

/// Sources that were under `from` at build time are under `to` now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceMap {
    pub from: PathBuf,
    #[serde(with = "any_path")]
    pub to: PathBuf,
}

/// Where the merge looks for debug information and sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NameSettings {
    #[serde(with = "any_path::list")]
    pub debug_dirs: Vec<PathBuf>,
    pub source_maps: Vec<SourceMap>,
}

impl NameSettings {
    /// These settings first, then those that only `earlier` has.
    pub fn over(&self, earlier: Option<&Self>) -> Self {
        let (mut all, earlier) = (self.clone(), earlier.cloned().unwrap_or_default());
        all.debug_dirs
            .extend(earlier.debug_dirs.into_iter().filter(|d| !self.debug_dirs.contains(d)));
        all.source_maps
            .extend(earlier.source_maps.into_iter().filter(|m| !self.source_maps.contains(m)));
        all
    }
}
