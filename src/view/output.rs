//! Where a view is written, and in which form.

use std::io::{self, Write};
use std::path::Path;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use crate::model::inert;
use crate::store::shell_path;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

/// What the terminal can show. A file or a pipe has no width.
#[derive(Clone, Copy, Debug, Default)]
pub struct Screen {
    pub width: Option<usize>,
    pub has_colour: bool,
}

impl Screen {
    pub fn bold(self, text: &str) -> String {
        let style = if self.has_colour { Style::new().bold() } else { Style::new() };
        format!("{style}{text}{style:#}")
    }

    /// Writes `label`, and beside it `text` broken at spaces to fit.
    pub fn paragraph(self, out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
        let (indent, text) = (label.width(), inert(text));
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(20));
        let options = textwrap::Options::new(room)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        let lines = textwrap::wrap(&text, options);
        writeln!(out, "{}{}", self.bold(label), lines.join(&format!("\n{:indent$}", "")))
    }
}

pub struct Output<'a> {
    pub out: &'a mut dyn Write,
    pub format: Format,
    pub screen: Screen,
}

impl Output<'_> {
    pub fn paragraph(&mut self, label: &str, text: &str) -> io::Result<()> {
        self.screen.paragraph(self.out, label, text)
    }
}

/// A path for the user to copy. It is quoted for the shell only if it is not valid UTF-8.
pub fn path_text(path: &Path) -> String {
    path.to_str().map_or_else(|| shell_path(path), |text| inert(text).into())
}
