//! Copying the sampled source files into the profile.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::model::{Readers, SourceFile};
use crate::store::readers_of;

const LARGEST_SOURCE: u64 = 16 << 20;
/// Copying or unpacking a tree gives its files slightly different times, in any order.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// The binary that a source file went into.
#[derive(Clone)]
pub struct Build {
    pub program: PathBuf,
    /// When the binary was written. `None` if the sources have been moved, which resets their times.
    pub modified: Option<u64>,
}

/// Fills in each file's text. Returns who may read them all, and a warning if some may not be what
/// was compiled.
pub fn attach(
    files: &mut [SourceFile],
    builds: &[Build],
    earlier: &[SourceFile],
) -> (Readers, Option<String>) {
    let earlier: FxHashMap<_, _> =
        earlier.iter().filter_map(|file| Some((&file.path, file.text.as_ref()?))).collect();
    let found = files.par_iter_mut().zip(builds).map(|(file, build)| {
        // A relative path has nothing to do with our working directory. It may start near the program.
        let mut places =
            build.program.ancestors().skip(1).map(|directory| directory.join(&file.path));
        let path = places.find_map(|path| existing(&path)).unwrap_or_default();
        let metadata = fs::metadata(&path).ok();
        let metadata =
            metadata.filter(|metadata| metadata.is_file() && metadata.len() <= LARGEST_SOURCE);
        let built = build
            .modified
            .map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos) + TIME_SLACK);
        let is_newer = built.is_some() && metadata.as_ref().and_then(|m| m.modified().ok()) > built;
        let bytes = metadata.and_then(|_| fs::read(&path).ok());
        let readers = bytes.as_ref().map_or(Readers::Everyone, |_| readers_of(&path));
        let (now, kept) = (
            bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()),
            earlier.get(&file.path).copied(),
        );
        file.is_newer =
            is_newer && now.is_some() && kept.is_none_or(|kept| Some(kept) == now.as_ref());
        file.text = if is_newer { kept.cloned().or(now) } else { now.or_else(|| kept.cloned()) };
        (readers, file.is_newer.then(|| file.name().to_owned()))
    });
    let (readers, newer): (Vec<_>, Vec<_>) = found.unzip();
    let newer: Vec<_> = newer.into_iter().flatten().collect();
    let others =
        if newer.len() > 1 { format!(" and {} more", newer.len() - 1) } else { String::new() };
    let warning = newer.first().map(|first| format!(
        "{first}{others} changed after the program was built or started, so the text may not match the lines"
    ));
    (Readers::of_all(readers), warning)
}

/// The file that `path` stands for. Names are kept as text, in which bytes that are not UTF-8 have
/// become U+FFFD, so such a name is looked for in its folder. It has to be the only one to fit.
fn existing(path: &Path) -> Option<PathBuf> {
    if path.exists() || !path.to_string_lossy().contains(char::REPLACEMENT_CHARACTER) {
        return path.exists().then(|| path.into());
    }
    let (folder, name) = (existing(path.parent()?)?, path.file_name()?.to_string_lossy());
    let entries = fs::read_dir(folder).ok()?.flatten();
    let mut fitting = entries.filter(|entry| entry.file_name().to_string_lossy() == name);
    fitting.next().filter(|_| fitting.next().is_none()).map(|entry| entry.path())
}

/// One spelling for a header that source files reach by different routes, such as `src/../include`.
pub fn normalised(path: &Path) -> PathBuf {
    // Only the file system knows where `..` leads from behind a symbolic link.
    if path.is_absolute()
        && let Some(back) = path.ancestors().find(|part| part.ends_with(".."))
        && let (Ok(real), Ok(rest)) = (back.canonicalize(), path.strip_prefix(back))
    {
        return real.join(rest).components().collect();
    }
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if clean.file_name().is_some() => _ = clean.pop(),
            _ => clean.push(component),
        }
    }
    clean
}
