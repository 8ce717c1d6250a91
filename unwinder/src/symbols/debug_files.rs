//! Finding the files that hold an image's debug information.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::ElfFile;

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// An image whose addresses are to be named.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub path: &'a Path,
    pub build_id: Option<&'a [u8]>,
    pub elf: Option<&'a ElfFile>,
}

/// Where to look for debug files, besides next to the image.
#[derive(Clone, Debug, Default)]
pub struct DebugSearch {
    /// Searched by build id and by file name, before the system's directory.
    pub directories: Vec<PathBuf>,
    /// Caches of debuginfod clients. Nothing is downloaded.
    pub debuginfod_caches: Vec<PathBuf>,
}

/// Splits a section that starts with a file name.
fn split_name(section: &[u8]) -> Option<(&Path, &[u8])> {
    let end = section.iter().position(|&byte| byte == 0).filter(|&end| end > 0)?;
    Some((Path::new(OsStr::from_bytes(&section[..end])), &section[end + 1..]))
}

fn crc_of(elf: &ElfFile) -> Option<u32> {
    let (mut contents, mut hasher, mut block) =
        (elf.contents().ok()?, crc32fast::Hasher::new(), [0; 8192]);
    loop {
        match contents.read(&mut block).ok()? {
            0 => return Some(hasher.finalize()),
            count => hasher.update(&block[..count]),
        }
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

impl DebugSearch {
    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.directories.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DIRECTORY)])
    }

    fn by_build_id(&self, build_id: Option<&[u8]>) -> Vec<PathBuf> {
        let Some(build_id @ [_, _, ..]) = build_id else { return Vec::new() };
        let id = hex::encode(build_id);
        let in_root = |root: &Path| root.join(format!(".build-id/{}/{}.debug", &id[..2], &id[2..]));
        let cached = self.debuginfod_caches.iter().map(|cache| cache.join(&id).join("debuginfo"));
        self.roots().map(in_root).chain(cached).collect()
    }

    /// Every place where a file that `owner` refers to by `name` could be.
    fn by_name(&self, owner: &Path, name: &Path) -> Vec<PathBuf> {
        let directory = owner.parent().unwrap_or(Path::new("/"));
        let below_root = directory.strip_prefix("/").unwrap_or(directory);
        let last = name.file_name().unwrap_or_default();
        let beside =
            [directory.join(name), directory.join(last), directory.join(".debug").join(last)];
        let in_roots =
            self.roots().flat_map(|root| [root.join(last), root.join(below_root).join(last)]);
        beside.into_iter().chain(in_roots).collect()
    }

    /// The debug file of an image that has no debug information of its own.
    pub(super) fn separate_file(
        &self,
        subject: Subject,
        problems: &mut Vec<String>,
    ) -> Option<(PathBuf, ElfFile)> {
        if subject.elf.is_some_and(|elf| elf.has_section(".debug_info")) {
            return None;
        }
        let link = subject.elf.and_then(|elf| elf.section_data(".gnu_debuglink").ok());
        let link = link.as_deref().and_then(split_name);
        let crc = link.and_then(|(_, rest)| rest.last_chunk().copied()).map(u32::from_le_bytes);
        let mut candidates = self.by_build_id(subject.build_id);
        candidates.extend(link.iter().flat_map(|(name, _)| self.by_name(subject.path, name)));
        // A directory given by the user may hold the unstripped build under its own name.
        let own_name = Path::new(subject.path.file_name()?);
        for directory in self.directories.iter().filter(|_| subject.build_id.is_some()) {
            candidates.push(directory.join(with_suffix(own_name, ".debug")));
            candidates.push(directory.join(own_name));
        }
        candidates.retain(|candidate| candidate != subject.path);
        let belongs = |elf: &ElfFile| match subject.build_id {
            Some(id) => elf.build_id() == Some(id),
            None => crc.is_some() && crc_of(elf) == crc,
        };
        first_match(candidates, belongs).map_err(|problem| problems.extend(problem)).ok()
    }

    /// The file that `dwz` moved shared debug information to, if `elf` names one.
    pub(super) fn supplement(&self, elf: &ElfFile, path: &Path) -> Result<Option<ElfFile>, String> {
        let section = |elf: &ElfFile, name| elf.section_data(name).unwrap_or_default();
        let (gnu, standard) = (section(elf, ".gnu_debugaltlink"), section(elf, ".debug_sup"));
        // `.debug_sup` has a version and a flag before the name, and a checksum after it.
        let standard_link = |section: &[u8]| Some(split_name(section.get(3..)?)?.1.to_vec());
        let Some((name, id)) = split_name(&gnu).or_else(|| split_name(standard.get(3..)?)) else {
            return Ok(None);
        };
        let mut candidates = self.by_name(&path.canonicalize().unwrap_or(path.into()), name);
        candidates.extend(self.by_build_id(Some(id)));
        let belongs = |found: &ElfFile| match standard_link(&standard) {
            Some(checksum) => section(found, ".debug_sup").ends_with(&checksum),
            None => found.build_id() == Some(id),
        };
        first_match(candidates, belongs).map(|(_, elf)| Some(elf)).map_err(|problem| {
            let missing =
                || format!("{} needs {}, which is missing", path.display(), name.display());
            problem.unwrap_or_else(missing)
        })
    }

    /// The places for the `.dwo` file `name` of a unit in `image`.
    pub(super) fn split_files(&self, image: &Path, name: &Path) -> Vec<PathBuf> {
        self.by_name(image, name)
    }

    /// The places for the `.dwp` package of `image`.
    pub(super) fn packages(&self, image: &Path) -> Vec<PathBuf> {
        self.by_name(image, &with_suffix(image, ".dwp"))
    }
}

/// Skips files that are stale or damaged. If none is left, says why the first was skipped.
fn first_match(
    candidates: Vec<PathBuf>,
    belongs: impl Fn(&ElfFile) -> bool,
) -> Result<(PathBuf, ElfFile), Option<String>> {
    let (mut skipped, mut symbols_only) = (None, None);
    for path in candidates.into_iter().filter(|path| path.exists()) {
        let reason = match ElfFile::open(&path) {
            Ok(elf) if !belongs(&elf) => "it belongs to another build".to_owned(),
            Ok(elf) if elf.has_section(".debug_info") || elf.has_section(".debug_str") => {
                return Ok((path, elf));
            }
            Ok(elf) => {
                symbols_only = symbols_only.or(elf.has_section(".symtab").then_some((path, elf)));
                continue;
            }
            Err(error) => error.to_string(),
        };
        skipped.get_or_insert(format!("skipped the debug file {}: {reason}", path.display()));
    }
    symbols_only.ok_or(skipped)
}
