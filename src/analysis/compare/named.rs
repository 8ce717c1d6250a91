//! A run together with the name that the output calls it by.

use crate::analysis::query::selected::Selected;

pub struct NamedRun<'a> {
    pub name: String,
    pub selected: Selected<'a>,
}
