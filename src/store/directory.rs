//! Which file is where in an output directory.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{Content, Journal, JournalWriter};

const JOURNAL_SUFFIX: &str = ".journal";
const UNSAFE_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalFile {
    pub name: String,
    pub bytes: u64,
}

/// An output directory.
#[derive(Clone, Debug)]
pub struct Directory(PathBuf);

impl Directory {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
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

    /// The profile in the working directory whose run started or ended last.
    pub fn newest() -> anyhow::Result<Self> {
        let entries = fs::read_dir(".").context("cannot list the working directory")?;
        let dated = entries.flatten().filter_map(|entry| {
            let directory = Self::at(entry.file_name());
            let metadata =
                directory.manifest().metadata().or_else(|_| directory.merged().metadata()).ok()?;
            directory.holds_records().then_some((metadata.modified().ok()?, directory))
        });
        let newest = dated.max_by_key(|(modified, _)| *modified).map(|(_, directory)| directory);
        newest.or_else(|| Some(Self::at(".")).filter(Self::holds_profile)).context(
            "there is no profile in the working directory. \
             Name one, or record one with `hpcrun-rs COMMAND`.",
        )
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
        shell_words(&[self.0.to_string_lossy().into_owned()])
    }

    pub(super) fn manifest(&self) -> PathBuf {
        self.0.join("run.json")
    }

    pub fn merged(&self) -> PathBuf {
        self.0.join("profile")
    }

    /// Copies the merged profile to a name that a new merge leaves alone.
    pub fn set_merged_aside(&self) -> io::Result<PathBuf> {
        let name = |number: u32| self.0.join(format!("profile.{number}"));
        let free = (1..).map(name).find(|path| !path.exists()).unwrap_or_default();
        fs::copy(self.merged(), &free).map(|_| free)
    }

    pub fn flame_graph(&self) -> PathBuf {
        self.0.join("flame.svg")
    }

    /// Where the copy of an image goes that the merge could not otherwise reach.
    pub fn saved_image(&self, content: &Content) -> PathBuf {
        self.0.join("images").join(content.to_string())
    }

    /// By name.
    pub fn journals(&self) -> io::Result<Vec<JournalFile>> {
        let mut journals = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str())
                && name.ends_with(JOURNAL_SUFFIX)
                && let Ok(metadata) = path.metadata()
                && metadata.is_file()
            {
                journals.push(JournalFile { name: name.into(), bytes: metadata.len() });
            }
        }
        journals.sort_by(|a, b| a.name.cmp(&b.name));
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
        journals.chain([self.manifest()]).for_each(|path| drop(fs::remove_file(path)));
    }

    /// The names that the journals of `host` take, one for each collector that ran there.
    pub fn journal_paths(&self, host: &str) -> impl Iterator<Item = PathBuf> {
        let host = utf8_percent_encode(host, UNSAFE_IN_NAMES).to_string();
        (0..).map(move |number: u32| self.0.join(format!("{host}.{number}{JOURNAL_SUFFIX}")))
    }

    pub fn create_journal(&self, host: &str) -> io::Result<JournalWriter> {
        // Hosts that share no directory each make their own.
        fs::create_dir_all(&self.0)?;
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

/// A command as it would be typed.
pub fn shell_words(words: &[String]) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:=,+@%".contains(&byte);
    let quoted = words.iter().map(|word| match shlex::try_quote(word) {
        Ok(quoted) if word.is_empty() || !word.bytes().all(plain) => quoted,
        _ => word.into(),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// Whether other hosts may see this file too.
pub fn is_on_network(file: &File) -> bool {
    // NFS, Lustre, GPFS, BeeGFS, Ceph, PanFS, SMB2 and WekaFS, by `statfs` magic.
    const NETWORKED: [u32; 8] = [
        0x6969,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
        0x00c3_6400,
        0xaad7_aaea,
        0xfe53_4d42,
        0x1803_1977,
    ];
    let kind = nix::sys::statfs::fstatfs(file).map(|status| status.filesystem_type().0 as u32);
    kind.is_ok_and(|kind| NETWORKED.contains(&kind))
}

/// An empty, hidden file beside `path`.
pub fn staging_file(path: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    builder
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(Path::new(".")))
}

pub(super) fn staged(path: &Path, mut contents: impl Read) -> io::Result<NamedTempFile> {
    let mut file = staging_file(path)?;
    io::copy(&mut contents, file.as_file_mut())?;
    Ok(file)
}

/// A reader sees the old file or the new one, never a part.
pub fn write_atomically(path: &Path, contents: impl Read) -> io::Result<()> {
    staged(path, contents)?.persist(path)?;
    Ok(())
}
