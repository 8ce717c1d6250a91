//! What the user says of a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notes {
    /// Keys are in lower case.
    pub tags: BTreeMap<String, String>,
    pub comment: Option<String>,
}

impl Notes {
    /// `size=100, solver=cg`
    pub fn tag_list(&self) -> String {
        self.tags.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
    }
}
