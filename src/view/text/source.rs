//! Finding the text of source lines.

use rustc_hash::FxHashMap;

use crate::model::{Code, FileId};

/// Splits each file into lines once, when it is first asked for.
pub struct SourceTexts<'a> {
    code: &'a Code,
    lines: FxHashMap<FileId, Vec<&'a str>>,
}

impl<'a> SourceTexts<'a> {
    pub fn new(code: &'a Code) -> Self {
        Self { code, lines: FxHashMap::default() }
    }

    /// The line without its indentation. Numbers start at 1.
    pub fn line(&mut self, file: FileId, number: u32) -> Option<&'a str> {
        let text = self.code.file(file).text.as_deref()?;
        let lines = self.lines.entry(file).or_insert_with(|| text.lines().collect());
        Some(lines.get((number as usize).checked_sub(1)?)?.trim())
    }
}
