//! Finds and opens the file behind each code mapping, once for all processes.
//!
//! The path alone is not enough: the file may have been replaced or deleted since it was mapped, or
//! be in a container. So each candidate is checked against the build id or the inode that the
//! kernel reported.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hpcrun_sampler::{FileIdentity, Mapping};
use hpcrun_unwinder::{ElfError, ElfFile, ImageId, StackFrame, Unwinder};
use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::{TICK_NANOS, modified_nanos, unix_nanos};
use super::maps::for_each_mapping;
use crate::model::GENERATED_CODE;

const VDSO: &[u8] = b"[vdso]";
/// Images that nothing maps or has sampled are closed once there are this many.
const UNUSED_LIMIT: usize = 128;
/// A process that keeps mapping a file which cannot be opened gets this many tries in each drain.
const TRIES: u32 = 4;
/// Deleted files, which include all files in memory, can each have a new name. A process gets this
/// many failed tries at them in each drain. The rest count as generated code, which they nearly
/// always are.
const DELETED_TRIES: u32 = 16;
/// Once there are this many images, files in memory that cannot be opened count as generated code
/// too, since each image takes memory for good.
const MANY_IMAGES: usize = 1 << 12;
const DELETED: &[u8] = b" (deleted)";
const IN_MEMORY: &[u8] = b"/memfd:";

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    BuildId(Vec<u8>),
    File { device: u64, inode: u64, modified: u64, size: u64 },
    NoFile,
}

impl Key {
    fn of_file(metadata: &fs::Metadata) -> Self {
        let (device, inode, size) = (metadata.dev(), metadata.ino(), metadata.len());
        Self::File { device, inode, modified: modified_nanos(metadata), size }
    }
}

/// An image as the journal's writer needs it.
#[derive(Clone)]
pub struct Image {
    pub id: ImageId,
    pub path: PathBuf,
    pub elf: Option<Arc<ElfFile>>,
    /// Why a file that should be there cannot be read.
    pub problem: Option<String>,
    /// When the file was written, in nanoseconds since 1970.
    pub modified: u64,
    /// The file's identity when it was opened.
    key: Key,
}

impl Image {
    /// Writing over a file changes it under an open descriptor too.
    pub fn is_overwritten(&self) -> bool {
        let now = self.elf.as_ref().and_then(|elf| elf.file().ok()?.metadata().ok());
        self.key != Key::NoFile && now.is_some_and(|now| Key::of_file(&now) != self.key)
    }

    /// The vdso is no file, and small enough to go into the journal.
    pub fn bytes_to_embed(&self) -> Option<Vec<u8>> {
        let elf = self.elf.as_ref().filter(|_| self.path.as_os_str().as_bytes() == VDSO)?;
        let mut bytes = Vec::new();
        std::io::copy(&mut elf.contents().ok()?, &mut bytes).ok().map(|_| bytes)
    }
}

#[derive(Default)]
pub struct Images {
    ids: FxHashMap<(Key, Vec<u8>), ImageId>,
    unsampled: FxHashMap<ImageId, Image>,
    /// The sampled images whose unwind information has not been found damaged yet.
    undamaged: Vec<(ImageId, PathBuf)>,
    newly_sampled: Vec<Image>,
    is_sampled: Vec<bool>,
    generated: Option<ImageId>,
    /// The image that each process and path resolved to in this drain.
    recent: FxHashMap<(i32, Vec<u8>), Recent>,
    /// For each process, the number of deleted files that could not be opened in this drain.
    deleted: FxHashMap<i32, u32>,
}

#[derive(Clone, Copy)]
struct Recent {
    image: ImageId,
    /// The inode, if the file was opened and the kernel identifies it by inode.
    inode: Option<u64>,
    failures: u32,
}

/// A mapping, its process, and when it was made, in nanoseconds since 1970.
#[derive(Clone, Copy)]
pub struct Mapped<'a> {
    pub pid: i32,
    pub mapping: &'a Mapping<'a>,
    pub time: u64,
}

impl Mapped<'_> {
    fn is_of(&self, elf: &ElfFile, metadata: &fs::Metadata) -> bool {
        match self.mapping.identity {
            FileIdentity::BuildId(id) => elf.build_id() == Some(id),
            FileIdentity::Inode(inode) => self.is_of_inode(inode, metadata),
        }
    }

    /// Whether `metadata` is of the mapped file. The same inode is not enough: a file can be
    /// written over, and a new file can take a freed inode.
    fn is_of_inode(&self, inode: u64, metadata: &fs::Metadata) -> bool {
        let modified = modified_nanos(metadata);
        // A file's time lags, so a write that seems just before the mapping may have come after.
        let is_close = (self.time.saturating_sub(TICK_NANOS)..self.time).contains(&modified);
        is_same_inode(metadata.ino(), inode)
            && !(self.time..=unix_nanos()).contains(&modified)
            && (!is_close || self.is_still_there(inode))
    }

    fn is_still_there(&self, inode: u64) -> bool {
        let mut is_there = false;
        for_each_mapping(self.pid, |now| {
            is_there |= now.start == self.mapping.start
                && matches!(now.identity, FileIdentity::Inode(own) if is_same_inode(own, inode));
        });
        is_there
    }
}

impl Images {
    /// Clears the caches of the last drain. All records of a drain are older than any check of a
    /// file during it, so a second check of the same file would tell nothing new. Skipping it keeps
    /// a storm of mappings cheap.
    pub fn start_drain(&mut self) {
        self.recent.clear();
        self.deleted.clear();
    }

    pub fn resolve(&mut self, unwinder: &mut Unwinder, mapped: Mapped) -> ImageId {
        let Mapped { pid, mapping, .. } = mapped;
        if !is_file(mapping) && mapping.path != VDSO {
            return self.generated(unwinder, mapped);
        }
        let key = (pid, mapping.path.to_vec());
        let inode =
            if let FileIdentity::Inode(inode) = mapping.identity { Some(inode) } else { None };
        let failures = match self.recent.get(&key) {
            Some(last) if last.failures == TRIES || inode.is_some() && last.inode == inode => {
                return last.image;
            }
            last => last.map_or(0, |last| last.failures),
        };
        let is_deleted = mapping.path.ends_with(DELETED);
        if is_deleted && self.deleted.get(&pid) == Some(&DELETED_TRIES) {
            return self.generated(unwinder, mapped);
        }
        let image = self.look_up(unwinder, mapped);
        if is_deleted && unwinder.elf(image).is_none() {
            *self.deleted.entry(pid).or_default() += 1;
        }
        let recent = match unwinder.elf(image) {
            Some(_) => Recent { image, inode, failures: 0 },
            None => Recent { image, inode: None, failures: failures + 1 },
        };
        self.recent.insert(key, recent);
        image
    }

    /// The one image of all code without a file.
    fn generated(&mut self, unwinder: &mut Unwinder, mapped: Mapped) -> ImageId {
        let mapping = &Mapping { path: b"", ..*mapped.mapping };
        let image =
            self.generated.unwrap_or_else(|| self.look_up(unwinder, Mapped { mapping, ..mapped }));
        *self.generated.insert(image)
    }

    fn look_up(&mut self, unwinder: &mut Unwinder, mapped: Mapped) -> ImageId {
        let Mapped { pid, mapping, .. } = mapped;
        let is_file = is_file(mapping);
        let path = match mapping.path {
            path if is_file => path.strip_suffix(DELETED).unwrap_or(path),
            VDSO => VDSO,
            _ => GENERATED_CODE.as_bytes(),
        };
        let as_path = Path::new(OsStr::from_bytes(path));
        let known = match mapping.identity {
            _ if !is_file => Some(Key::NoFile),
            FileIdentity::BuildId(id) => Some(Key::BuildId(id.to_vec())),
            FileIdentity::Inode(inode) => {
                let metadata = as_seen_by(pid, as_path).metadata().ok();
                metadata
                    .filter(|metadata| mapped.is_of_inode(inode, metadata))
                    .as_ref()
                    .map(Key::of_file)
            }
        };
        if let Some(&id) = known.as_ref().and_then(|key| self.ids.get(&(key.clone(), path.into())))
        {
            return id;
        }
        let (key, elf, problem) = match is_file.then(|| open(as_path, mapped)) {
            None => (Key::NoFile, (path == VDSO).then(own_vdso).flatten(), None),
            Some(Ok((key, elf))) => (key, Some(elf), None),
            // Compilers at run time map their code from memory files.
            Some(Err(_)) if path.starts_with(IN_MEMORY) && self.is_sampled.len() > MANY_IMAGES => {
                return self.generated(unwinder, mapped);
            }
            Some(Err(_)) if path.starts_with(IN_MEMORY) => (Key::NoFile, None, None),
            Some(Err(problem)) => (Key::NoFile, None, Some(problem)),
        };
        let alias = known.filter(|_| elf.is_some());
        let id = *self.ids.entry((key.clone(), path.into())).or_insert_with(|| {
            let metadata = elf.as_ref().and_then(|elf| elf.file().ok()?.metadata().ok());
            let modified = metadata.as_ref().map_or(0, modified_nanos);
            let elf = elf.map(Arc::new);
            let id = unwinder.add_image(elf.clone());
            self.unsampled
                .insert(id, Image { id, path: as_path.into(), elf, problem, modified, key });
            self.is_sampled.push(false);
            id
        });
        self.ids.extend(alias.map(|key| ((key, path.into()), id)));
        id
    }

    pub fn mark_sampled(&mut self, frames: &[StackFrame]) {
        // Neighbouring frames are mostly in the same image.
        for frames in frames.chunk_by(|inner, outer| inner.code.image == outer.code.image) {
            let id = frames[0].code.image;
            if let Some(is_sampled @ false) = self.is_sampled.get_mut(id.0 as usize) {
                *is_sampled = true;
                self.newly_sampled.extend(self.unsampled.remove(&id));
            }
        }
    }

    pub fn is_sampled(&self, id: ImageId) -> bool {
        self.is_sampled.get(id.0 as usize) == Some(&true)
    }

    pub fn take_newly_sampled(&mut self) -> Vec<Image> {
        self.undamaged
            .extend(self.newly_sampled.iter().map(|image| (image.id, image.path.clone())));
        std::mem::take(&mut self.newly_sampled)
    }

    /// One warning for each image in which a walk has met damage.
    pub fn take_damage(&mut self, unwinder: &Unwinder) -> impl Iterator<Item = String> {
        self.undamaged
            .extract_if(.., |(id, _)| unwinder.is_damaged(*id))
            .map(|(_, path)| format!("the unwind information in {} is damaged", path.display()))
    }

    /// Keeps a job that runs thousands of programs from using up the descriptors.
    pub fn close_unused(&mut self, unwinder: &mut Unwinder, in_use: impl Iterator<Item = ImageId>) {
        if self.unsampled.len() > UNUSED_LIMIT {
            let in_use: FxHashSet<_> = in_use.chain(self.generated).collect();
            let unused = self.unsampled.extract_if(|id, _| !in_use.contains(id));
            let unused: FxHashSet<_> = unused.map(|(id, _)| id).collect();
            self.ids.retain(|_, id| !unused.contains(id));
            unused.into_iter().for_each(|id| unwinder.close_image(id));
        }
    }
}

fn is_file(mapping: &Mapping) -> bool {
    mapping.path.starts_with(b"/") && !mapping.path.starts_with(b"//")
}

/// Tries the path as the process sees it, as the collector sees it, and then the kernel's own links
/// to the file.
fn open(path: &Path, mapped: Mapped) -> Result<(Key, ElfFile), String> {
    let Mapped { pid, mapping, .. } = mapped;
    let process = PathBuf::from(format!("/proc/{pid}"));
    let (start, end) = (mapping.start, mapping.start.wrapping_add(mapping.length));
    let candidates = [
        as_seen_by(pid, path),
        path.into(),
        process.join("exe"),
        process.join(format!("map_files/{start:x}-{end:x}")),
    ];
    let mut problem = None;
    for (index, candidate) in candidates.iter().enumerate() {
        // Reading the headers of some other file would cost far more than this.
        if let FileIdentity::Inode(inode) = mapping.identity
            && candidate.metadata().is_ok_and(|metadata| !is_same_inode(metadata.ino(), inode))
        {
            continue;
        }
        match ElfFile::open(candidate) {
            Ok(elf) => match elf.file().and_then(|file| file.metadata()) {
                Ok(metadata) if mapped.is_of(&elf, &metadata) => {
                    return Ok((Key::of_file(&metadata), elf));
                }
                _ => {}
            },
            Err(ElfError::Io(error)) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(error) if index == 1 => problem = Some(error.to_string()),
            Err(_) => {}
        }
    }
    Err(problem
        .unwrap_or("it was deleted, replaced or written to around the time it was loaded".into()))
}

/// Compares only the low bits, since overlay file systems change the high ones.
fn is_same_inode(one: u64, other: u64) -> bool {
    one as u32 == other as u32
}

pub fn as_seen_by(pid: i32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

/// The collector's vdso serves for all, since every 64-bit process on a host has the same one.
fn own_vdso() -> Option<ElfFile> {
    let mut place = None;
    for_each_mapping(std::process::id() as i32, |mapping| {
        place = place.or((mapping.path == VDSO).then_some((mapping.start, mapping.length)));
    });
    let (start, length) = place?;
    let mut bytes = vec![0; length as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    ElfFile::from_bytes(&bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_written_about_when_it_was_mapped_is_trusted_only_while_it_stays_mapped() {
        let (pid, program) = (std::process::id() as i32, std::env::current_exe().unwrap());
        let metadata = program.metadata().unwrap();
        let written = modified_nanos(&metadata);
        let mut verdicts = Vec::new();
        for_each_mapping(pid, |present| {
            if present.path != program.as_os_str().as_bytes() {
                return;
            }
            let gone = Mapping { start: 0, ..present };
            verdicts = [written, written + 1, written + TICK_NANOS + 1]
                .map(|time| {
                    [&present, &gone].map(|mapping| {
                        Mapped { pid, mapping, time }.is_of_inode(metadata.ino(), &metadata)
                    })
                })
                .to_vec();
        });
        assert_eq!(verdicts, [[false, false], [true, false], [true, true]]);
    }
}
