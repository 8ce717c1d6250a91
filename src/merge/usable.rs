//! Choosing the journals that count. A directory can also hold empty ones, copies, and another run's.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::warnings::some_of;
use crate::store::{Journal, Manifest};

#[derive(Default)]
pub struct Usable {
    /// The positions of the journals that count.
    pub positions: Vec<usize>,
    /// The names of the journals of another run.
    pub foreign: Vec<String>,
    pub warnings: Vec<String>,
}

impl Usable {
    pub fn among(journals: &[&Journal], manifest: Option<&Manifest>) -> Self {
        let mut usable =
            Self { warnings: damage(journals).into_iter().collect(), ..Self::default() };
        let mut run = manifest.map(|manifest| &manifest.run);
        let mut places = FxHashMap::default();
        for (position, journal) in journals.iter().enumerate().filter(|own| own.1.has_batches) {
            let Journal { name, host, ranks, file, .. } = journal;
            if **run.get_or_insert(&host.run) != host.run {
                usable.foreign.push(name.clone());
                continue;
            }
            // Journals that are gathered by hand can be there twice, and from different moments.
            let identity = ranks.first().map(|rank| (&host.name, &rank.key, rank.started));
            let place =
                identity.map(|identity| *places.entry(identity).or_insert(usable.positions.len()));
            let Some(twin) = place.and_then(|place| usable.positions.get_mut(place)) else {
                usable.positions.push(position);
                continue;
            };
            if file.written > journals[*twin].file.written {
                *twin = position;
            }
            let warning =
                format!("{name} is a copy of another journal, and only the longer counts");
            usable.warnings.push(warning);
        }
        usable
    }
}

fn damage(journals: &[&Journal]) -> Option<String> {
    let damaged = journals.iter().filter(|journal| journal.file.damaged_bytes > 0);
    let bytes = damaged.clone().map(|own| own.file.damaged_bytes).reduce(u64::saturating_add)?;
    let names: BTreeSet<_> = damaged.map(|journal| journal.name.as_str()).collect();
    let verb = if names.len() == 1 { "is" } else { "are" };
    Some(format!(
        "{} {verb} cut or damaged: {bytes} bytes are unreadable, and their samples are lost",
        some_of(names)
    ))
}
