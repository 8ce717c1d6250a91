//! How a family's presets compare with those of PAPI itself, as its `papi_events.csv` defines them.
//!
//! A preset counts what PAPI's does, unless the family's table gives a difference. A family that
//! PAPI does not know is compared with the one that it extends.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The `[papi]` part of a family's table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Papi {
    /// The presets that PAPI has on this family. `None` if it has no table to compare with.
    presets: Option<Vec<String>>,
    /// For each preset that counts something other than PAPI's, what each of the two counts.
    differences: BTreeMap<String, String>,
}

impl Papi {
    /// Takes over the facts of `base`. A difference goes with its formula, so it is not inherited
    /// for a preset that `is_redefined`.
    pub fn inherit(&mut self, base: Self, is_redefined: impl Fn(&String) -> bool) {
        self.presets = self.presets.take().or(base.presets);
        for (name, difference) in base.differences {
            if !is_redefined(&name) {
                self.differences.entry(name).or_insert(difference);
            }
        }
    }

    /// How a preset that the family defines differs from PAPI's, if it does.
    pub fn difference(&self, name: &str) -> Option<&str> {
        if self.presets.as_ref().is_some_and(|presets| !presets.iter().any(|own| own == name)) {
            return Some("PAPI has no such preset on this CPU");
        }
        self.differences.get(name).map(String::as_str)
    }
}

#[cfg(test)]
mod tests;
