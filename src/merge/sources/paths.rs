//! Finding source files on disk.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The search below a program's directory ends after this many directories, and this many entries
/// in each. That is enough for a source tree, and soon over in a home directory.
const MOST_DIRECTORIES: usize = 1000;
const MOST_ENTRIES: usize = 1000;

/// The file that `path` stands for. Names are kept as text, in which bytes that are not UTF-8 have
/// become U+FFFD, so such a name is looked for in its folder. It has to be the only one to fit.
pub fn existing(path: &Path) -> Option<PathBuf> {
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

/// The directories below `top`, the nearest first, without hidden ones and links.
pub fn directories_below(top: &Path) -> Vec<PathBuf> {
    let mut found = vec![top.to_owned()];
    for next in 0..MOST_DIRECTORIES {
        let Some(directory) = found.get(next).filter(|_| found.len() < MOST_DIRECTORIES) else {
            break;
        };
        let entries = fs::read_dir(directory).into_iter().flatten().flatten().take(MOST_ENTRIES);
        let inner = entries.filter(|entry| {
            entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !entry.file_name().as_encoded_bytes().starts_with(b".")
        });
        let mut inner: Vec<_> = inner.map(|entry| entry.path()).collect();
        inner.sort();
        found.extend(inner);
    }
    found.split_off(1)
}
