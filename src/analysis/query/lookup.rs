//! Finds a function or file from the part of its name that the user typed.

use std::collections::BTreeSet;

use anyhow::bail;
use hpcrun_unwinder::short_name;

use crate::model::{Code, FileId, FunctionId, Id};

const SUGGESTIONS: usize = 6;

/// Tries the rules from the strictest on, and returns the indices of the names that match the first
/// rule with any match. Several matches are an error unless they share one name, as overloads do.
fn find<'a>(
    kind: &str,
    wanted: &str,
    names: impl Iterator<Item = &'a str> + Clone,
    separator: &str,
) -> anyhow::Result<Vec<usize>> {
    let (wanted, lower) = (wanted.trim(), wanted.trim().to_lowercase());
    let tail = format!("{separator}{}", lower.trim_start_matches("./"));
    let rules: [&dyn Fn(&str) -> bool; 5] = [
        &|name| name == wanted,
        &|name| name.to_lowercase() == lower || short_name(name) == wanted,
        &|name| name.to_lowercase().ends_with(&tail),
        // A function that was sampled only inside its parallel regions.
        &|name| format!("{separator}{}", name.to_lowercase()).contains(&format!("{tail} [omp")),
        &|name| name.to_lowercase().contains(&lower),
    ];
    for rule in rules {
        let (found, distinct): (Vec<_>, BTreeSet<_>) =
            names.clone().enumerate().filter(|(_, name)| rule(name)).unzip();
        let hosts: BTreeSet<_> = distinct.iter().map(|name| name.split(" [omp ").next()).collect();
        match hosts.len() {
            0 => {}
            1 => return Ok(found),
            count => {
                let some: Vec<_> = distinct.into_iter().take(SUGGESTIONS).collect();
                bail!("{count} {kind}s match `{wanted}`. Name one, such as: {}", some.join(", "));
            }
        }
    }
    bail!("no sampled {kind} matches `{wanted}`. See `hpcrun-rs report --by {kind} -n 0`.")
}

pub fn find_functions(code: &Code, wanted: &str) -> anyhow::Result<Vec<FunctionId>> {
    let names = code.functions.iter().map(|function| function.name.as_str());
    Ok(find("function", wanted, names, "::")?.into_iter().map(FunctionId::from_index).collect())
}

pub fn find_files(code: &Code, wanted: &str) -> anyhow::Result<Vec<FileId>> {
    let paths = code.files.iter().map(|file| file.path.as_str());
    Ok(find("file", wanted, paths, "/")?.into_iter().map(FileId::from_index).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_strictest_match_wins_and_a_tie_is_explained() {
        let names = ["relax", "heat::relax", "Pair::compute", "Bond::compute", "Fix::setup"];
        let find = |wanted| {
            super::find("function", wanted, names.into_iter(), "::").map_err(|e| e.to_string())
        };
        assert_eq!(find("relax"), Ok(vec![0]));
        assert_eq!(find(" HEAT::Relax "), Ok(vec![1]));
        assert_eq!(find("setup"), Ok(vec![4]));
        assert!(find("compute").unwrap_err().contains("Bond::compute, Pair::compute"));
        assert!(find("nothing").unwrap_err().contains("no sampled function"));
    }
}
