//! Which file is where in an output directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::journal::Journal;
use super::log;
use super::merged::JournalFile;
use super::ownership::{is_ours, is_own_entry, own_destination};
use super::privacy::{reaching, readers_of, staged, write_atomically};
use super::quoting::shell_path;
use super::records::Content;
use super::writer::JournalWriter;
use crate::model::Readers;

const JOURNAL_SUFFIX: &str = ".journal";
const UNSAFE_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// An output directory.
#[derive(Clone, Debug)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// Makes the directory if it is not there, and checks that no other user has put it there.
    pub fn make_own(&self) -> io::Result<()> {
        own_destination(&self.0)?;
        fs::create_dir_all(&self.0)?;
        own_destination(&self.0).map(drop)
    }

    /// Checks that `path` holds a profile.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let metadata =
            path.metadata().with_context(|| format!("cannot open the profile {shown}"))?;
        if !metadata.is_dir() {
            bail!("{shown} is a file. Give the output directory of a run.");
        }
        let directory = Self::at(path);
        directory.journals().with_context(|| format!("cannot list {shown}"))?;
        if !directory.holds_profile() {
            bail!(
                "{shown} is not a profile: it has no journal. Give the output directory of a run."
            );
        }
        Ok(directory)
    }

    /// This user's profile in one of the `folders` whose run started or ended last. An empty path is the working
    /// directory. The launches of a script are one level further down.
    pub fn newest(folders: &[PathBuf]) -> anyhow::Result<Self> {
        let entries = |folder: &Path| {
            let entries = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
            Vec::from_iter(entries.map(|entry| folder.join(entry.file_name())))
        };
        let with_launches = |path: PathBuf| {
            let launches =
                if Self::at(&path).launches_mark().exists() { entries(&path) } else { Vec::new() };
            launches.into_iter().chain([path])
        };
        let name = |folder: &PathBuf| {
            if folder == Path::new("") {
                "the working directory".into()
            } else {
                folder.display().to_string()
            }
        };
        let place = Vec::from_iter(folders.iter().map(name)).join(" or ");
        let dated =
            folders.iter().flat_map(|folder| entries(folder)).flat_map(with_launches).filter_map(
                |path| {
                    let directory = Self::at(path);
                    let metadata = directory
                        .manifest()
                        .metadata()
                        .or_else(|_| directory.merged().metadata())
                        .ok()?;
                    directory.holds_records().then_some((metadata.modified().ok()?, directory))
                },
            );
        let mut dated: Vec<_> = dated.collect();
        dated.sort_by_key(|(modified, _)| *modified);
        let mut latest_first = dated.into_iter().rev().map(|(_, directory)| directory).peekable();
        let hint = latest_first.peek().map(|other| {
            let other = other.quoted();
            format!("there is no profile of yours in {place}. {other} is another user's: name it to read it.")
        });
        let own = latest_first.find(Self::is_own);
        own.or_else(|| {
            Some(Self::at(Path::new(".").join(folders.first()?).components().as_path()))
                .filter(Self::holds_profile)
        })
        .context(hint.unwrap_or(format!(
            "there is no profile in {place}. Name one, or record one with `hpcrun-rs COMMAND`."
        )))
    }

    /// An empty file, which says that the directory holds the profiles of a script's launches.
    pub fn launches_mark(&self) -> PathBuf {
        self.0.join("launches")
    }

    /// Whether this user has made the run in it, or the copy of it.
    pub fn is_own(&self) -> bool {
        let record = if self.manifest().exists() { self.manifest() } else { self.merged() };
        own_destination(&self.0).is_ok()
            && record.symlink_metadata().is_ok_and(|metadata| is_ours(&record, &metadata))
    }

    /// Stricter than `holds_profile`: other programs have a `run.json` or a `profile` too.
    pub fn holds_records(&self) -> bool {
        is_record(&self.merged()) || self.journals().is_ok_and(|journals| !journals.is_empty())
    }

    pub fn holds_profile(&self) -> bool {
        self.manifest().is_file()
            || self.merged().is_file()
            || self.journals().is_ok_and(|journals| !journals.is_empty())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The path as one word of a shell command.
    pub fn quoted(&self) -> String {
        shell_path(&self.0)
    }

    pub(super) fn manifest(&self) -> PathBuf {
        self.0.join("run.json")
    }

    pub fn merged(&self) -> PathBuf {
        self.0.join("profile")
    }

    /// Copies the merged profile to a name that a new merge leaves alone.
    pub fn set_merged_aside(&self) -> io::Result<PathBuf> {
        let (merged, name) =
            (self.merged(), |number: u32| self.0.join(format!("profile.{number}")));
        let free =
            (1..).map(name).find(|path| path.symlink_metadata().is_err()).unwrap_or_default();
        staged(&free, File::open(&merged)?, readers_of(&merged))?.persist_noclobber(&free)?;
        Ok(free)
    }

    pub fn flame_graph(&self) -> PathBuf {
        self.0.join("flame.svg")
    }

    /// Where the copy of an image goes that the merge could not otherwise reach.
    pub fn saved_image(&self, content: &Content) -> PathBuf {
        self.0.join("images").join(content.to_string())
    }

    /// Only the first host to get here makes the copy.
    pub fn save_image(
        &self,
        content: &Content,
        image: impl Read,
        readers: Readers,
    ) -> io::Result<()> {
        let target = self.saved_image(content);
        let (folder, claim) = (target.with_file_name(""), target.with_extension("partial"));
        let folder: PathBuf = folder.components().collect();
        fs::create_dir_all(&folder)?;
        if !is_own_entry(&folder) {
            return Err(io::Error::other("`images` in the output directory is not this run's"));
        }
        if is_own_entry(&target) {
            return Ok(());
        }
        match File::create_new(&claim) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            claimed => claimed?,
        };
        let saved = write_atomically(&target, image, readers);
        fs::remove_file(&claim).and(saved)
    }

    /// The journals that count, sorted by name.
    pub fn journals(&self) -> io::Result<Vec<JournalFile>> {
        Ok(self.all_journals()?.into_iter().filter(|found| found.1).map(|found| found.0).collect())
    }

    /// The names of the journals that are left out, since some other user has put them here.
    pub fn planted_journals(&self) -> Vec<String> {
        let all = self.all_journals().unwrap_or_default();
        all.into_iter().filter(|found| !found.1).map(|found| found.0.name).collect()
    }

    /// Whether `profile` is to be passed over for the journals: some other user has put it here, or root
    /// has merged this user's run into a file that only root can read.
    pub(super) fn is_merged_foreign(&self) -> bool {
        let Ok(entry) = self.merged().symlink_metadata() else { return false };
        (!self.trusted_owners().contains(&entry.uid())
            || entry.uid() == 0 && File::open(self.merged()).is_err() && self.is_own())
            && self.journals().is_ok_and(|journals| !journals.is_empty())
    }

    /// Who can reach the files in the directory.
    pub fn readers(&self) -> Readers {
        self.0.canonicalize().map(|path| reaching(&path.join("any"))).unwrap_or_default()
    }

    /// Root, this user, and the owners of the directory and of its run.
    fn trusted_owners(&self) -> Vec<u32> {
        let owners = [self.0.metadata(), self.manifest().symlink_metadata()].into_iter().flatten();
        owners.map(|metadata| metadata.uid()).chain([0, nix::unistd::geteuid().as_raw()]).collect()
    }

    /// Every journal, with whether its owner is trusted.
    fn all_journals(&self) -> io::Result<Vec<(JournalFile, bool)>> {
        let trusted = self.trusted_owners();
        let mut journals = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let (entry, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            // A Mac puts a `._NAME` beside each file that it copies.
            if let Some(name) = name.to_str().filter(|name| !name.starts_with("._"))
                && name.ends_with(JOURNAL_SUFFIX)
                && let (Ok(own), Ok(metadata)) = (entry.symlink_metadata(), entry.metadata())
                && metadata.is_file()
            {
                let file = JournalFile { name: name.into(), bytes: metadata.len() };
                journals.push((file, trusted.contains(&own.uid())));
            }
        }
        journals.sort_by(|a, b| a.0.name.cmp(&b.0.name));
        Ok(journals)
    }

    pub fn journals_are_closed(&self) -> bool {
        let is_closed = |journal: &JournalFile| Journal::is_closed_at(&self.0.join(&journal.name));
        self.journals().is_ok_and(|journals| journals.iter().all(is_closed))
    }

    /// Removes what recording made.
    pub fn remove_records(&self) {
        let journals = self.journals().unwrap_or_default();
        let journals = journals.iter().map(|journal| self.0.join(&journal.name));
        let journals = journals.flat_map(|journal| [log::path_beside(&journal), journal]);
        journals.chain([self.manifest()]).for_each(|path| drop(fs::remove_file(path)));
    }

    /// The names that the journals of `host` take, one for each collector that ran there.
    pub fn journal_paths(&self, host: &str) -> impl Iterator<Item = PathBuf> {
        let host = utf8_percent_encode(host, UNSAFE_IN_NAMES).to_string();
        (0..).map(move |number: u32| self.0.join(format!("{host}.{number}{JOURNAL_SUFFIX}")))
    }

    pub fn create_journal(&self, host: &str) -> io::Result<JournalWriter> {
        // Hosts that share no directory each make their own.
        self.make_own()?;
        let is_taken = |error: &io::Error| error.kind() == io::ErrorKind::AlreadyExists;
        let mut attempts = self.journal_paths(host).map(|path| JournalWriter::create(&path));
        let found = attempts.find(|attempt| !attempt.as_ref().is_err_and(is_taken));
        found.unwrap_or_else(|| Err(io::ErrorKind::AlreadyExists.into()))
    }
}

/// Whether the file is a journal or a merged profile.
pub fn is_record(path: &Path) -> bool {
    let mut start = [0; 5];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"HPCRS"
}
