//! Copying the sampled source files into the profile.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::model::SourceFile;

const LARGEST_SOURCE: u64 = 16 << 20;
/// Copying or unpacking a tree gives its files slightly different times, in any order.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// The binary that a source file went into.
#[derive(Clone)]
pub struct Build {
    pub program: PathBuf,
    /// When it was written. `None` if the sources have been moved, which resets their times.
    pub modified: Option<u64>,
}

/// Fills in each file's text. Returns a warning if some may not be what was compiled.
pub fn attach(
    files: &mut [SourceFile],
    builds: &[Build],
    earlier: &[SourceFile],
) -> Option<String> {
    let earlier: FxHashMap<_, _> =
        earlier.iter().filter_map(|file| Some((&file.path, file.text.as_ref()?))).collect();
    let newer = files.par_iter_mut().zip(builds).filter_map(|(file, build)| {
        // A relative path has nothing to do with our working directory. It may start near the program.
        let mut places =
            build.program.ancestors().skip(1).map(|directory| directory.join(&file.path));
        let path = places.find(|path| path.exists()).unwrap_or_default();
        let metadata = fs::metadata(&path).ok();
        let metadata =
            metadata.filter(|metadata| metadata.is_file() && metadata.len() <= LARGEST_SOURCE);
        let built = build
            .modified
            .map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos) + TIME_SLACK);
        let is_newer = built.is_some() && metadata.as_ref().and_then(|m| m.modified().ok()) > built;
        let bytes = metadata.and_then(|_| fs::read(&path).ok());
        let (now, kept) = (
            bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()),
            earlier.get(&file.path).copied(),
        );
        file.is_newer =
            is_newer && now.is_some() && kept.is_none_or(|kept| Some(kept) == now.as_ref());
        file.text = if is_newer { kept.cloned().or(now) } else { now.or_else(|| kept.cloned()) };
        file.is_newer.then(|| file.name().to_owned())
    });
    let newer: Vec<_> = newer.collect();
    let others =
        if newer.len() > 1 { format!(" and {} more", newer.len() - 1) } else { String::new() };
    let first = newer.first()?;
    Some(format!(
        "{first}{others} changed after the program was built, so the text may not match the lines"
    ))
}
