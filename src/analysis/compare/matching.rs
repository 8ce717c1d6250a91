//! Finds one run's code in another's, across rebuilds and edits.
//!
//! Functions are matched by name, files by path, and loops by their first lines. Lines are matched
//! by a patience diff of the two stored source texts, without their whitespace. A line in a changed
//! hunk is tried in three ways: as moved, if its text occurs once in each file; as edited, to the
//! most similar new line of the hunk; and as rewritten in place, if the hunk kept its length.
//! Otherwise the line is gone.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline, get_diff_ratio};

use crate::analysis::query::ranking::{By, Row, Subject};
use crate::analysis::query::selected::Selected;
use crate::model::{
    Code, Extent, FileId, FrameKind, FunctionId, Id, Region, SourceFile, SourceLine,
};

/// Files that have little in common get a coarser comparison after this long.
const DIFF_TIME_LIMIT: Duration = Duration::from_secs(2);
/// An edited line keeps at least this share of its words.
const LEAST_SIMILARITY: f32 = 0.5;
/// At most this many lines of a hunk, and words of a line, are compared. This bounds the time.
const LARGEST_EDIT: usize = 500;

/// What a row is about, in terms that hold for all runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Two versions of a file. The lines have no whitespace, since editors and formatters change it.
struct TextDiff {
    old: Vec<String>,
    new: Vec<String>,
    edits: Vec<DiffOp>,
}

/// Whether the profile has the text that the file had when it was compiled.
pub fn has_text_of_build(file: &SourceFile) -> bool {
    file.text.is_some() && !file.is_newer
}

fn similarity(old: &str, new: &str) -> f32 {
    let [old, new] = [old, new].map(|text| {
        text.split_inclusive(|one: char| !one.is_alphanumeric())
            .take(LARGEST_EDIT)
            .collect::<Vec<_>>()
    });
    get_diff_ratio(
        &capture_diff_slices_deadline(Algorithm::Myers, &old, &new, None),
        old.len(),
        new.len(),
    )
}

impl TextDiff {
    fn of(old: &SourceFile, new: &SourceFile) -> Option<Self> {
        let lines = |file: &SourceFile| -> Option<Vec<String>> {
            Some(
                file.text
                    .as_ref()
                    .filter(|_| has_text_of_build(file))?
                    .lines()
                    .map(|line| line.split_whitespace().collect())
                    .collect(),
            )
        };
        let (old, new) = (lines(old)?, lines(new)?);
        let edits = capture_diff_slices_deadline(
            Algorithm::Patience,
            &old,
            &new,
            Some(Instant::now() + DIFF_TIME_LIMIT),
        );
        Some(Self { old, new, edits })
    }

    /// Finds the new index of an old line. Both count from 0.
    fn follow(&self, line: usize) -> Option<usize> {
        let edit = self.edits.iter().find(|edit| edit.old_range().contains(&line))?;
        let (old, new, text) = (edit.old_range(), edit.new_range(), &self.old[line]);
        let same_place = new.start + (line - old.start);
        if matches!(edit, DiffOp::Equal { .. }) {
            return Some(same_place);
        }
        let only = |lines: &[String]| {
            let mut equal = (0..lines.len()).filter(|&other| lines[other] == *text);
            equal.next().filter(|_| equal.next().is_none())
        };
        let moved = only(&self.old).and(only(&self.new));
        // A line that is unlike any new one is rewritten in place, unless that place is another's.
        let is_rewritten = || {
            old.len() == new.len()
                && old.clone().take(LARGEST_EDIT).all(|other| {
                    similarity(&self.old[other], &self.new[same_place]) < LEAST_SIMILARITY
                })
        };
        let alike =
            new.clone().take(LARGEST_EDIT).map(|other| (similarity(text, &self.new[other]), other));
        let nearer = |a: &(f32, usize), b: &(f32, usize)| {
            a.0.total_cmp(&b.0).then(b.1.abs_diff(same_place).cmp(&a.1.abs_diff(same_place)))
        };
        let edited =
            || alike.filter(|one| one.0 >= LEAST_SIMILARITY).max_by(nearer).map(|one| one.1);
        moved.or_else(edited).or_else(|| is_rewritten().then_some(same_place))
    }
}

pub struct Matcher<'a> {
    from: &'a Code,
    to: &'a Code,
    /// For each file of `from`, the same file in `to`.
    pub files: Vec<Option<FileId>>,
    texts: FxHashMap<FileId, Option<TextDiff>>,
    /// The functions of `to` by their names.
    namesakes: FxHashMap<&'a str, Vec<FunctionId>>,
    /// The first line of each function of `from`, and of `to`.
    first_lines: [Vec<Option<SourceLine>>; 2],
}

/// Maps each function's name to its file.
fn files_of_functions(code: &Code) -> FxHashMap<&str, FileId> {
    let placed = code.locations.iter().filter_map(|location| {
        Some((code.function(location.function).host_name(), location.line?.file))
    });
    // Every Python file has a `<module>`.
    placed.filter(|own| !own.0.starts_with('<')).collect()
}

/// Matches each file of `from` with the file of the same name whose path shares the longest ending.
/// A file without one is taken to be renamed to the unmatched file that holds its functions in
/// `to`.
fn counterparts(from: &Code, to: &Code) -> Vec<Option<FileId>> {
    let mut by_name = FxHashMap::<&str, Vec<FileId>>::default();
    (0..)
        .map(FileId)
        .zip(&to.files)
        .for_each(|(id, file)| by_name.entry(file.name()).or_default().push(id));
    let same_name = |file: &SourceFile| {
        let shared = |id: &&FileId| {
            file.path
                .rsplit('/')
                .zip(to.file(**id).path.rsplit('/'))
                .take_while(|(a, b)| a == b)
                .count()
        };
        by_name.get(file.name())?.iter().max_by_key(shared).copied()
    };
    let mut files: Vec<_> = from.files.iter().map(same_name).collect();
    let new_files = files_of_functions(to);
    let mut moves: Vec<_> = files_of_functions(from)
        .into_iter()
        .filter_map(|(name, old)| Some((old, *new_files.get(name)?)))
        .collect();
    moves.sort_unstable();
    for (old, new) in moves {
        if files[old.index()].is_none() && !files.contains(&Some(new)) {
            files[old.index()] = Some(new);
        }
    }
    files
}

impl<'a> Matcher<'a> {
    pub fn new(from: &'a Code, to: &'a Code) -> Self {
        let mut namesakes = FxHashMap::<_, Vec<_>>::default();
        for (id, function) in (0..).map(FunctionId).zip(&to.functions) {
            namesakes.entry(function.name.as_str()).or_default().push(id);
        }
        let (files, first_lines) = (counterparts(from, to), [from, to].map(Code::first_lines));
        Self { from, to, files, texts: FxHashMap::default(), namesakes, first_lines }
    }

    /// Finds a line of `from` in `to`. If either text is missing, the line keeps its number.
    fn line(&mut self, line: SourceLine) -> Option<SourceLine> {
        if std::ptr::eq(self.from, self.to) {
            return Some(line);
        }
        let file = self.files[line.file.index()]?;
        let texts = self
            .texts
            .entry(line.file)
            .or_insert_with(|| TextDiff::of(self.from.file(line.file), self.to.file(file)));
        let number = match texts {
            Some(texts) if texts.old != texts.new => {
                texts.follow((line.number as usize).wrapping_sub(1))? as u32 + 1
            }
            _ => line.number,
        };
        Some(SourceLine { file, number })
    }

    /// The label in `to` of a function of `from`. One run can have sampled a namesake that the other
    /// has not, and their labels then differ.
    fn label(&self, id: FunctionId) -> &'a str {
        let (from, to, name) = (self.from, self.to, self.from.function(id).name.as_str());
        let mut alike = self.namesakes.get(name).cloned().unwrap_or_default();
        if std::ptr::eq(from, to)
            || from.label(id) == name && alike.iter().all(|&own| to.label(own) == name)
        {
            return from.label(id);
        }
        let file = self.first_lines[0][id.index()].and_then(|line| self.files[line.file.index()]);
        alike.retain(|&other| {
            let parameters = from.parameters.get(&id).zip(to.parameters.get(&other));
            parameters.is_none_or(|(old, new)| old == new)
                && self.first_lines[1][other.index()].map(|line| line.file) == file
        });
        if alike.iter().any(|&other| to.label(other) != to.label(alike[0])) {
            alike.retain(|&other| to.function(other).variant == from.function(id).variant);
        }
        alike.first().map_or(from.label(id), |&other| to.label(other))
    }

    /// The label that a function of `from` has in `to`. That of an OpenMP region includes a line
    /// number, which may have changed.
    pub fn function(&mut self, id: FunctionId) -> String {
        let function = self.from.function(id);
        let mut moved = || {
            let Region { host, directive } = function.region()?;
            let (file, number) = directive.as_ref()?;
            let file =
                FileId::from_index(self.from.files.iter().position(|known| known.name() == file)?);
            let line = self.line(SourceLine { file, number: *number })?;
            Some(Region::name(host, &format!("{}:{}", self.to.file(line.file).name(), line.number)))
        };
        moved().filter(|name| *name != function.name).unwrap_or_else(|| self.label(id).into())
    }

    fn line_key(&mut self, line: SourceLine, tail: &str) -> Key {
        let (code, line, mark) =
            self.line(line).map_or((self.from, line, " (gone)"), |new| (self.to, new, ""));
        let name = format!("{}{mark}{tail}", code.line_name(line));
        let file = code.file(line.file).path.clone();
        Key { name, file: Some(file), line: Some(line.number) }
    }

    pub fn key(&mut self, selected: &Selected, by: By, row: &Row) -> Key {
        let named = |name| Key { name, file: None, line: None };
        match row.subject {
            Subject::Line { line, callee } => {
                let callee = callee.map(|callee| format!(" > {}", self.function(callee)));
                self.line_key(line, &callee.unwrap_or_default())
            }
            Subject::Loop(id) => match selected.shown_loop(id).extent {
                Extent::Lines(first, _) => self.line_key(first, ""),
                _ => named(row.subject.name(selected, by, str::to_owned)),
            },
            Subject::Function(function)
                if self.from.function(function).kind == FrameKind::Interpreted =>
            {
                let file = row.line.map(|line| {
                    self.files[line.file.index()]
                        .map_or(self.from.file(line.file), |new| self.to.file(new))
                });
                Key { file: file.map(|file| file.path.clone()), ..named(self.function(function)) }
            }
            Subject::Function(function) => named(self.function(function)),
            Subject::File(old) => {
                let (code, id) =
                    self.files[old.index()].map_or((self.from, old), |new| (self.to, new));
                let file = Some(code.file(id).path.clone());
                Key { name: code.file_label(id).into(), file, line: None }
            }
            subject => named(subject.name(selected, by, str::to_owned)),
        }
    }
}
