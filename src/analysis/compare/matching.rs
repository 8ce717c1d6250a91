//! Finding one run's code in another's, across rebuilds and edits.
//!
//! Functions go by their names, and lines by a comparison of the stored source texts.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline, get_diff_ratio};

use crate::analysis::{By, Row, Selected, Subject};
use crate::model::{Code, Extent, FileId, FunctionId, Id, SourceFile, SourceLine};

/// Files that have little in common get a coarser comparison after this long.
const PATIENCE: Duration = Duration::from_secs(2);
/// An edited line has at least this share of its words left, and is among this many new lines.
const LEAST_LIKENESS: f32 = 0.5;
const LARGEST_EDIT: usize = 500;

/// What a row is about, in terms that hold for all runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub name: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Without their spaces, which an editor or a formatter changes.
struct Texts {
    old: Vec<String>,
    new: Vec<String>,
    edits: Vec<DiffOp>,
}

/// Whether its text tells which line is which.
pub fn has_true_text(file: &SourceFile) -> bool {
    file.text.is_some() && !file.is_newer
}

fn likeness(old: &str, new: &str) -> f32 {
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

impl Texts {
    fn of(old: &SourceFile, new: &SourceFile) -> Option<Self> {
        let lines = |file: &SourceFile| -> Option<Vec<String>> {
            Some(
                file.text
                    .as_ref()
                    .filter(|_| has_true_text(file))?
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
            Some(Instant::now() + PATIENCE),
        );
        Some(Self { old, new, edits })
    }

    /// Both are counted from 0.
    fn follow(&self, line: usize) -> Option<usize> {
        let edit = self.edits.iter().find(|edit| edit.old_range().contains(&line))?;
        let (old, new, text) = (edit.old_range(), edit.new_range(), &self.old[line]);
        let in_step = new.start + (line - old.start);
        if matches!(edit, DiffOp::Equal { .. }) {
            return Some(in_step);
        }
        let only = |lines: &[String]| {
            let mut equal = (0..lines.len()).filter(|&other| lines[other] == *text);
            equal.next().filter(|_| equal.next().is_none())
        };
        let moved = only(&self.old).and(only(&self.new));
        // A line that is unlike any new one is rewritten in place, unless that place is another's.
        let is_rewritten = || {
            old.len() == new.len()
                && old
                    .clone()
                    .take(LARGEST_EDIT)
                    .all(|other| likeness(&self.old[other], &self.new[in_step]) < LEAST_LIKENESS)
        };
        let alike =
            new.clone().take(LARGEST_EDIT).map(|other| (likeness(text, &self.new[other]), other));
        let nearer = |a: &(f32, usize), b: &(f32, usize)| {
            a.0.total_cmp(&b.0).then(b.1.abs_diff(in_step).cmp(&a.1.abs_diff(in_step)))
        };
        let edited = || alike.filter(|one| one.0 >= LEAST_LIKENESS).max_by(nearer).map(|one| one.1);
        moved.or_else(edited).or_else(|| is_rewritten().then_some(in_step))
    }
}

pub struct Matcher<'a> {
    from: &'a Code,
    to: &'a Code,
    /// For each file of `from`.
    pub files: Vec<Option<FileId>>,
    texts: FxHashMap<FileId, Option<Texts>>,
}

/// Each function's file, by its name.
fn homes(code: &Code) -> FxHashMap<&str, FileId> {
    let placed = code
        .locations
        .iter()
        .filter_map(|location| Some((&code.function(location.function).name, location.line?.file)));
    placed.map(|(name, file)| (name.split(" [omp ").next().unwrap_or(name), file)).collect()
}

/// By path, or else by the longest end of it, or else as the only new home of its functions.
fn counterparts(from: &Code, to: &Code) -> Vec<Option<FileId>> {
    let mut by_name = FxHashMap::<&str, Vec<FileId>>::default();
    (0..)
        .map(FileId)
        .zip(&to.files)
        .for_each(|(id, file)| by_name.entry(file.name()).or_default().push(id));
    let namesake = |file: &SourceFile| {
        let shared = |id: &&FileId| {
            file.path
                .rsplit('/')
                .zip(to.file(**id).path.rsplit('/'))
                .take_while(|(a, b)| a == b)
                .count()
        };
        by_name.get(file.name())?.iter().max_by_key(shared).copied()
    };
    let mut files: Vec<_> = from.files.iter().map(namesake).collect();
    let new_homes = homes(to);
    let mut moves: Vec<_> = homes(from)
        .into_iter()
        .filter_map(|(name, old)| Some((old, *new_homes.get(name)?)))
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
        Self { from, to, files: counterparts(from, to), texts: FxHashMap::default() }
    }

    /// Without both texts, a line keeps its number.
    fn line(&mut self, line: SourceLine) -> Option<SourceLine> {
        if std::ptr::eq(self.from, self.to) {
            return Some(line);
        }
        let file = self.files[line.file.index()]?;
        let texts = self
            .texts
            .entry(line.file)
            .or_insert_with(|| Texts::of(self.from.file(line.file), self.to.file(file)));
        let number = match texts {
            Some(texts) if texts.old != texts.new => {
                texts.follow((line.number as usize).wrapping_sub(1))? as u32 + 1
            }
            _ => line.number,
        };
        Some(SourceLine { file, number })
    }

    /// The name of an OpenMP region has a line in it.
    pub fn function(&mut self, id: FunctionId) -> String {
        let name = &self.from.function(id).name;
        let mut moved = || {
            let (host, place) = name.strip_suffix(']')?.rsplit_once(" [omp ")?;
            let (file, number) = place.rsplit_once(':')?;
            let file =
                FileId::from_index(self.from.files.iter().position(|known| known.name() == file)?);
            let line = self.line(SourceLine { file, number: number.parse().ok()? })?;
            Some(format!("{host} [omp {}]", self.to.line_name(line)))
        };
        moved().unwrap_or_else(|| name.clone())
    }

    fn line_key(&mut self, line: SourceLine, tail: &str) -> Key {
        let (code, line, mark) =
            self.line(line).map_or((self.from, line, " (gone)"), |new| (self.to, new, ""));
        let (name, file) =
            (format!("{}{mark}{tail}", code.line_name(line)), code.file(line.file).path.clone());
        Key { name, file: Some(file), line: Some(line.number) }
    }

    pub fn key(&mut self, selected: &Selected, by: By, row: &Row) -> Key {
        let named = |name| Key { name, file: None, line: None };
        match row.subject {
            Subject::Line { line, callee } => {
                let callee = callee.map(|callee| format!(" > {}", self.function(callee)));
                self.line_key(line, &callee.unwrap_or_default())
            }
            Subject::Loop(id) => match self.from.machine.loops[id.index()].extent {
                Extent::Lines(first, _) => self.line_key(first, ""),
                _ => named(row.subject.name(selected, by, str::to_owned)),
            },
            Subject::Function(function) => named(self.function(function)),
            Subject::File(old) => {
                let file =
                    self.files[old.index()].map_or(self.from.file(old), |new| self.to.file(new));
                Key { name: file.name().into(), file: Some(file.path.clone()), line: None }
            }
            subject => named(subject.name(selected, by, str::to_owned)),
        }
    }
}
