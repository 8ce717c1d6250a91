//! Pooling warnings that differ only in the file that they are about.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::store::Journal;

/// The most files that a pooled warning names beside its first.
const NAMED: usize = 2;

/// The text before the first of the `files` in `warning`, that file, and the text after it.
fn split<'a>(warning: &'a str, files: &FxHashSet<String>) -> Option<[&'a str; 3]> {
    let is_gap = |character: char| matches!(character, ' ' | ':');
    let starts = [0].into_iter().chain(warning.match_indices(' ').map(|(at, _)| at + 1));
    let ends: Vec<_> =
        warning.match_indices(is_gap).map(|(at, _)| at).chain([warning.len()]).collect();
    let spans = starts.filter(|&start| start == 0 || warning[start..].starts_with('/'));
    let mut spans = spans.flat_map(|start| ends.iter().rev().map(move |&end| (start, end)));
    let (start, end) =
        spans.find(|&(start, end)| start < end && files.contains(&warning[start..end]))?;
    Some([&warning[..start], &warning[start..end], &warning[end..]])
}

/// Keeps the order in which each kind first appears. `files` are the names that warnings may be about.
pub fn pool(warnings: &[String], files: impl Iterator<Item = String>) -> Vec<String> {
    let files: FxHashSet<_> = if warnings.len() > 1 { files.collect() } else { Default::default() };
    let (mut seen, mut places, mut kinds) =
        (FxHashSet::default(), FxHashMap::default(), Vec::new());
    for warning in warnings.iter().filter(|warning| seen.insert(*warning)) {
        let [before, file, after] = split(warning, &files).unwrap_or([warning, "", ""]);
        let place = *places.entry((before, after)).or_insert(kinds.len());
        match kinds.get_mut(place) {
            None => kinds.push((warning, Vec::new())),
            Some((_, others)) => others.push(file),
        }
    }
    let describe = |(first, others): (&String, Vec<&str>)| {
        let (first_ended, named) =
            (first.trim_end_matches('.'), others[..others.len().min(NAMED)].join(", "));
        match others.len().saturating_sub(NAMED) {
            _ if others.is_empty() => first.clone(),
            0 => format!("{first_ended}. The same goes for {named}."),
            more => format!("{first_ended}. The same goes for {named} and {more} more."),
        }
    };
    kinds.into_iter().map(describe).collect()
}

/// What a warning can be about: the `journals` and their images.
pub fn subjects(journals: &[&Journal]) -> impl Iterator<Item = String> {
    journals.iter().flat_map(|journal| {
        let images = journal.images.values().map(|image| image.path().display().to_string());
        images.chain([journal.name.clone()])
    })
}

/// Lists the first few `names`, and counts the rest.
pub fn some_of(names: BTreeSet<&str>) -> String {
    const NAMED: usize = 8;
    let named = names.iter().copied().take(NAMED).collect::<Vec<_>>().join(", ");
    match names.len().checked_sub(NAMED) {
        Some(more @ 1..) => format!("{named} and {more} more"),
        _ => named,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn warnings_are_pooled_by_all_but_their_file() {
        let files = || (0..5).map(|number| format!("/my libs/l{number}.so"));
        let mut warnings: Vec<_> =
            files().map(|file| format!("{file} has no names: gone")).collect();
        warnings.extend(files().take(2).map(|file| format!("cannot save {file}: full.")));
        warnings.extend(["/my libs/l0.so has no names: cut", "other", "other"].map(String::from));
        assert_eq!(
            super::pool(&warnings, files()),
            [
                "/my libs/l0.so has no names: gone. The same goes for /my libs/l1.so, /my libs/l2.so and 2 more.",
                "cannot save /my libs/l0.so: full. The same goes for /my libs/l1.so.",
                "/my libs/l0.so has no names: cut",
                "other",
            ]
        );
    }
}
