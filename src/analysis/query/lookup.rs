//! Finds a function or file from the part of its name that the user typed.

use std::collections::BTreeSet;

use anyhow::bail;
use hpcrun_unwinder::short_name;

use crate::model::{Code, FileId, FunctionId, Id};

const SUGGESTIONS: usize = 6;

/// Whether a name matches, given that name and its host's.
type Rule<'a> = &'a dyn Fn(&str, &str) -> bool;

/// Tries the rules from the strictest on, and returns the indices of the names that match the first
/// rule with any match. Several matches are an error unless they share one name, as overloads do.
/// Each name comes with that of its host, which differs for an OpenMP region.
fn find<'a>(
    kind: &str,
    wanted: &str,
    names: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    separator: &str,
) -> anyhow::Result<Vec<usize>> {
    let (wanted, lower) = (wanted.trim(), wanted.trim().to_lowercase());
    let tail = format!("{separator}{}", lower.trim_start_matches("./"));
    let rules: [Rule; 5] = [
        &|name, _| name == wanted,
        &|name, _| name.to_lowercase() == lower || short_name(name) == wanted,
        &|name, _| name.to_lowercase().ends_with(&tail),
        // A function that was sampled only inside its parallel regions.
        &|name, host| {
            host != name && format!("{separator}{}", host.to_lowercase()).ends_with(&tail)
        },
        &|name, _| name.to_lowercase().contains(&lower),
    ];
    for rule in rules {
        let (found, distinct): (Vec<_>, BTreeSet<_>) =
            names.clone().enumerate().filter(|(_, (name, host))| rule(name, host)).unzip();
        let hosts: BTreeSet<_> = distinct.iter().map(|&(_, host)| host).collect();
        match hosts.len() {
            0 => {}
            1 => return Ok(found),
            count => {
                let some: Vec<_> =
                    distinct.into_iter().map(|own| own.0).take(SUGGESTIONS).collect();
                bail!("{count} {kind}s match `{wanted}`. Name one, such as: {}", some.join(", "));
            }
        }
    }
    bail!("no sampled {kind} matches `{wanted}`. See `hpcrun-rs report --by {kind} -n 0`.")
}

pub fn find_functions(code: &Code, wanted: &str) -> anyhow::Result<Vec<FunctionId>> {
    // A label picks one of several functions of a name, in whatever way it is spaced.
    let squeezed = |text: &str| text.split_whitespace().collect::<String>().to_lowercase();
    let is_labelled = |&id: &FunctionId| {
        let label = code.label(id);
        label != code.function(id).name
            && [label, &short_name(label)].into_iter().any(|own| squeezed(own) == squeezed(wanted))
    };
    let labelled: Vec<_> =
        (0..code.functions.len()).map(Id::from_index).filter(is_labelled).collect();
    if !labelled.is_empty() {
        return Ok(labelled);
    }
    let names =
        code.functions.iter().map(|function| (function.name.as_str(), function.host_name()));
    Ok(find("function", wanted, names, "::")?.into_iter().map(FunctionId::from_index).collect())
}

pub fn find_files(code: &Code, wanted: &str) -> anyhow::Result<Vec<FileId>> {
    let paths = code.files.iter().map(|file| (file.path.as_str(), file.path.as_str()));
    Ok(find("file", wanted, paths, "/")?.into_iter().map(FileId::from_index).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_strictest_match_wins_and_a_tie_is_explained() {
        let names = ["relax", "heat::relax", "Pair::compute", "Bond::compute", "Fix::setup"];
        let find = |wanted| {
            super::find("function", wanted, names.into_iter().zip(names), "::")
                .map_err(|e| e.to_string())
        };
        assert_eq!(find("relax"), Ok(vec![0]));
        assert_eq!(find(" HEAT::Relax "), Ok(vec![1]));
        assert_eq!(find("setup"), Ok(vec![4]));
        assert!(find("compute").unwrap_err().contains("Bond::compute, Pair::compute"));
        assert!(find("nothing").unwrap_err().contains("no sampled function"));
    }
}
