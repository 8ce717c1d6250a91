//! The job's source files: which are the same, where they are, and their text.
//!
//! A path alone does not tell. With `-ffile-prefix-map`, two files can both be `./util.c`. So a relative
//! path is looked for under the directory in which the compiler ran, and that directory is the one
//! whose file has the right checksum, or else the right functions on the right lines.

mod paths;
mod texts;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hpcrun_unwinder::SourceUnit;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use self::paths::{directories_below, existing, normalised};
use self::texts::Source;
pub use self::texts::mentions;
use crate::model::{FileId, Id, Readers, SourceFile, SourceLine};
use crate::store::SourceMap;

/// The binary, and the part of it, that a source file went into.
#[derive(Clone, Copy)]
pub struct Build<'a> {
    pub program: &'a Path,
    /// When the binary was written.
    pub modified: u64,
    pub unit: Option<&'a Arc<SourceUnit>>,
}

/// A path as the debug information has it, and the unit if that matters to which file it is.
type Mention = (String, Option<Arc<SourceUnit>>);

#[derive(Default)]
pub struct Sources {
    pub maps: Vec<SourceMap>,
    /// The texts that an earlier merge found, by their paths.
    earlier: FxHashMap<String, String>,
    files: Vec<Source>,
    /// The files of each mention. There are several only if their checksums differ.
    mentioned: FxHashMap<Mention, Vec<FileId>>,
    /// The files of each path, before any was renamed to tell them apart.
    by_path: FxHashMap<PathBuf, Vec<FileId>>,
    taken_paths: FxHashSet<String>,
    /// The directory in which each unit with a relative path was compiled.
    roots: FxHashMap<Arc<SourceUnit>, Option<PathBuf>>,
    directories_below: FxHashMap<PathBuf, Vec<PathBuf>>,
    /// The texts that were needed to name functions.
    texts: FxHashMap<FileId, Option<String>>,
}

fn mention(path: &str, unit: Option<&Arc<SourceUnit>>) -> Mention {
    (path.into(), unit.filter(|unit| unit.path == path || !path.starts_with('/')).cloned())
}

fn can_be_equal(checksum: &[u8], other: &[u8]) -> bool {
    checksum.is_empty() || other.is_empty() || checksum == other
}

impl Sources {
    /// Sources that can no longer be found are taken from these `files`.
    pub fn keep_from(&mut self, files: &[SourceFile]) {
        let texts = files.iter().filter_map(|file| Some((file.path.clone(), file.text.clone()?)));
        self.earlier = texts.collect();
    }

    pub fn known(&self, path: &str, unit: Option<&Arc<SourceUnit>>) -> Option<FileId> {
        self.mentioned.get(&mention(path, unit))?.first().copied()
    }

    /// The file that the debug information calls `recorded`.
    pub fn file(&mut self, recorded: &str, checksum: &[u8], build: Build) -> FileId {
        let key = mention(recorded, build.unit);
        let mut known = self.mentioned.get(&key).into_iter().flatten();
        if let Some(&id) = known.find(|id| can_be_equal(&self.files[id.index()].checksum, checksum))
        {
            return id;
        }
        let (path, source) = self.locate(recorded, checksum, build);
        let id = self.add(path, source, build);
        self.mentioned.entry(key).or_default().push(id);
        id
    }

    fn moved(&self, path: &Path) -> Option<PathBuf> {
        let mut maps = self.maps.iter();
        maps.find_map(|map| Some(map.to.join(path.strip_prefix(normalised(&map.from)).ok()?)))
    }

    /// Returns the path by which to compare the file with others, and what is known of it.
    fn locate(&mut self, recorded: &str, checksum: &[u8], build: Build) -> (PathBuf, Source) {
        let recorded_path = normalised(Path::new(recorded));
        let moved = self.moved(&recorded_path);
        let built = moved.is_none().then_some(build.modified);
        let mut path = moved.unwrap_or(recorded_path);
        // A relative path has nothing to do with our working directory. It may start near the program.
        let near_program = |path: &Path| {
            build.program.ancestors().skip(1).find_map(|directory| existing(&directory.join(path)))
        };
        let relative_unit = build.unit.filter(|unit| !unit.path.starts_with('/'));
        let on_disk = match relative_unit {
            _ if path.is_absolute() => existing(&path),
            None => near_program(&path),
            Some(unit) => match self.root(unit, build.program) {
                Some(root) if build.program.starts_with(&root) => existing(&root.join(&path)),
                Some(root) => {
                    path = normalised(&root.join(path));
                    existing(&path)
                }
                None => near_program(&path).filter(|_| !checksum.is_empty()),
            },
        };
        // A file that is where the compiler had it is the same file, though it may have been edited.
        let is_in_place = recorded.starts_with('/') && built.is_some() && on_disk.is_some();
        let unit = build.unit.filter(|unit| unit.path == recorded && !is_in_place).cloned();
        let source = Source {
            path: path.to_string_lossy().into(),
            on_disk,
            checksum: checksum.into(),
            unit,
            built,
        };
        (path, source)
    }

    /// The directory from which the unit's relative path leads to its file.
    fn root(&mut self, unit: &Arc<SourceUnit>, program: &Path) -> Option<PathBuf> {
        if let Some(known) = self.roots.get(unit) {
            return known.clone();
        }
        let Self { earlier, directories_below: below, .. } = self;
        let path = normalised(Path::new(&unit.path));
        let top = program.parent().filter(|_| !unit.functions.is_empty());
        let below =
            top.map(|top| &*below.entry(top.into()).or_insert_with(|| directories_below(top)));
        let roots =
            program.ancestors().skip(1).chain(below.into_iter().flatten().map(PathBuf::as_path));
        let mut fitting = roots.filter_map(|root| {
            let bytes = texts::read(&existing(&root.join(&path))?)?;
            texts::defines(&String::from_utf8_lossy(&bytes), unit).then_some((root, bytes))
        });
        // Nothing tells which of two versions of the file was compiled.
        let on_disk = fitting.next().filter(|first| fitting.all(|other| other.1 == first.1));
        let of_earlier_merge = || {
            let fitting = earlier.iter().filter(|(own, text)| {
                own.starts_with('/')
                    && Path::new(own).ends_with(&path)
                    && texts::defines(text, unit)
            });
            let found = Path::new(fitting.map(|(own, _)| own).min()?);
            found.ancestors().nth(path.components().count()).map(Path::to_owned)
        };
        let root = on_disk.map(|found| found.0.to_owned()).or_else(of_earlier_merge);
        self.roots.entry(unit.clone()).or_insert(root).clone()
    }

    /// A file whose path is taken by a different one gets its place on disk, or a function's name.
    fn add(&mut self, path: PathBuf, mut new: Source, build: Build) -> FileId {
        let namesakes = self.by_path.entry(path).or_default();
        let is_same = |id: &&FileId| {
            let known = &self.files[id.index()];
            let places = [known, &new].map(|own| own.on_disk.as_deref().map(normalised));
            let share_a_function = |(a, b): (&Arc<SourceUnit>, &Arc<SourceUnit>)| {
                a.functions.is_empty()
                    || b.functions.is_empty()
                    || a.functions
                        .iter()
                        .any(|own| b.functions.iter().any(|other| own.0 == other.0))
            };
            match known.checksum.is_empty() || new.checksum.is_empty() {
                false => known.checksum == new.checksum,
                true => {
                    places[0] == places[1]
                        && known.unit.as_ref().zip(new.unit.as_ref()).is_none_or(share_a_function)
                }
            }
        };
        if let Some(&id) = namesakes.iter().find(is_same) {
            return id;
        }
        let place =
            new.on_disk.iter().map(|place| normalised(place).to_string_lossy().into_owned());
        let function = build.unit.and_then(|unit| unit.functions.first()).map(|own| own.0.clone());
        let remarks = function.into_iter().chain((2..).map(|number: u32| number.to_string()));
        let renamed = place.chain(remarks.map(|remark| format!("{} ({remark})", new.path)));
        let mut paths = std::iter::once(new.path.clone()).chain(renamed);
        new.path = paths.find(|path| self.taken_paths.insert(path.clone())).unwrap_or_default();
        let id = FileId::from_index(self.files.len());
        namesakes.push(id);
        self.files.push(new);
        id
    }

    /// The file's text, unless that has changed since the build.
    pub fn text(&mut self, id: FileId) -> Option<&str> {
        let source = &self.files[id.index()];
        let load = || {
            Some(source.load(self.earlier.get(&source.path)).0).filter(|own| !own.is_newer)?.text
        };
        self.texts.entry(id).or_insert_with(load).as_deref()
    }

    pub fn line(&mut self, line: SourceLine) -> Option<&str> {
        self.text(line.file)?.lines().nth((line.number as usize).checked_sub(1)?)
    }

    /// Appends the files that are not among `files` yet. Returns who may read their texts, and a
    /// warning if some are not what was compiled.
    pub fn attach(&self, files: &mut Vec<SourceFile>) -> (Readers, Option<String>) {
        let new = self.files[files.len()..].par_iter();
        let (new, readers): (Vec<_>, Vec<_>) =
            new.map(|own| own.load(self.earlier.get(&own.path))).unzip();
        let newer: Vec<_> = new.iter().filter(|file| file.is_newer).collect();
        let others =
            if newer.len() > 1 { format!(" and {} more", newer.len() - 1) } else { String::new() };
        let warning = newer.first().map(|first| {
            let outcome = match newer.iter().any(|file| file.text.is_some()) {
                true => "may not match the lines",
                false => "is not shown",
            };
            format!(
                "{}{others} changed after the program was built or started, so the text {outcome}",
                first.name()
            )
        });
        files.extend(new);
        (Readers::of_all(readers), warning)
    }
}
