//! What the user says of a run.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notes {
    /// Keys are in lower case.
    pub tags: BTreeMap<String, String>,
    pub comment: Option<String>,
}

impl Notes {
    /// The tags as users see them, such as `size=100, solver=cg`.
    pub fn tag_list(&self) -> String {
        self.tags.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
    }
}
