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
    /// Leaves out the journals that are empty, or of another run.
    pub fn among(journals: &[&Journal], manifest: Option<&Manifest>) -> Self {
        let mut usable =
            Self { warnings: damage(journals).into_iter().collect(), ..Self::default() };
        let mut run = manifest.map(|manifest| &manifest.run);
        for (position, journal) in journals.iter().enumerate().filter(|own| own.1.has_batches) {
            match **run.get_or_insert(&journal.host.run) == journal.host.run {
                true => usable.positions.push(position),
                false => usable.foreign.push(journal.name.clone()),
            }
        }
        usable
    }

    /// Journals that are gathered by hand can be there twice, and from different moments.
    pub fn without_copies(mut self, journals: &[&Journal]) -> Self {
        let mut places = FxHashMap::default();
        for position in std::mem::take(&mut self.positions) {
            let Journal { name, host, ranks, file, .. } = journals[position];
            let identity = ranks.first().map(|rank| (&host.name, &rank.key, rank.started));
            let place =
                identity.map(|identity| *places.entry(identity).or_insert(self.positions.len()));
            let Some(twin) = place.and_then(|place| self.positions.get_mut(place)) else {
                self.positions.push(position);
                continue;
            };
            if file.written > journals[*twin].file.written {
                *twin = position;
            }
            self.warnings
                .push(format!("{name} is a copy of another journal, and only the longer counts"));
        }
        self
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
