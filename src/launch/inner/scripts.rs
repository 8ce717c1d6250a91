//! Reads a command's scripts, to decide whether it gets stand-ins. Other commands keep their `PATH` as it is.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regex::bytes::Regex;

/// Only so many files, and bytes of each, are read.
const MOST_FILES: usize = 32;
const MOST_BYTES: u64 = 64 << 10;
/// `runParallel` is OpenFOAM's function for `mpirun`.
const LAUNCHER: &str = r"\b(mpi_?(exec|run)|srun|oshrun|orterun|prterun|runParallel)\b";
const LOOKUP: &str =
    r"\b(which|whereis|whence|command +-v|type +-\w*p|find_executable|find_program)\b";

fn has(pattern: &str, text: &[u8]) -> bool {
    Regex::new(&format!("(?i-u){pattern}")).is_ok_and(|pattern| pattern.is_match(text))
}

/// Whether the text keeps the path of a launcher, as opposed to printing it or testing that there is one. It may then
/// look for files beside that path, or store it, so it must get the real one.
fn keeps_launchers_path(text: &[u8]) -> bool {
    let lookup = format!(r"{LOOKUP}[^\n;|&>)]*({LAUNCHER}|\$[{{(]?\w*(mpi|launch))");
    let in_substitution = format!(r"(\$\(|`)[^\n]*{lookup}");
    let passed_on = format!(r"{lookup}[^\s;|&>]* *(\|[^|]|>+ *[^\s/&>]|>+ */[^d])");
    [in_substitution, passed_on, format!(r"{LOOKUP}\([^\n]*{LAUNCHER}")]
        .iter()
        .any(|own| has(own, text))
}

fn text_of(file: &Path) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    File::open(file).ok()?.take(MOST_BYTES).read_to_end(&mut text).ok()?;
    (!text.contains(&0)).then_some(text)
}

/// The texts of the scripts among `files`, and of those that they name in turn.
fn scripts(mut files: Vec<PathBuf>) -> Vec<Vec<u8>> {
    let (mut texts, mut next) = (Vec::new(), 0);
    files.retain(|file| file.is_file());
    while let Some(file) = files.get(next).filter(|_| next < MOST_FILES).cloned() {
        next += 1;
        let Some(text) = text_of(&file) else { continue };
        let words = text.split(|byte| byte.is_ascii_whitespace() || b"\"'`;&|()=".contains(byte));
        let paths = words.map(|word| Path::new(OsStr::from_bytes(word)));
        let is_script = |path: &&Path| {
            path.starts_with(".") || path.extension().is_some_and(|end| end == "sh" || end == "py")
        };
        for path in paths.filter(is_script).take(MOST_FILES) {
            files.extend(
                (path.is_file() && !files.iter().any(|own| own == path)).then(|| path.into()),
            );
        }
        texts.push(text);
    }
    texts
}

/// They help if the command or its scripts mention a launcher. With other hosts, every script gets them, since ranks
/// there can be reached in no other way.
pub fn wants_stand_ins(path: &Path, command: &[OsString], has_other_hosts: bool) -> bool {
    let is_make = path.file_name().is_some_and(|name| name == "make" || name == "gmake");
    let makefiles =
        ["GNUmakefile", "makefile", "Makefile"].map(PathBuf::from).into_iter().filter(|_| is_make);
    let arguments = command[1..].iter().take(MOST_FILES).map(PathBuf::from);
    let mut texts =
        scripts([path.into()].into_iter().chain(makefiles).chain(arguments.clone()).collect());
    let is_script = is_make
        || text_of(path).is_some()
        || arguments.into_iter().any(|own| {
            own.is_file() && own.extension().is_some_and(|end| end == "py" || end == "sh")
        });
    texts.extend(command.iter().map(|word| word.as_bytes().into()));
    let is_expected = is_script && has_other_hosts || texts.iter().any(|text| has(LAUNCHER, text));
    is_expected && !texts.iter().any(|text| keeps_launchers_path(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_only_printed_or_tested_for_is_not_kept() {
        for (text, is_kept) in [
            ("B=$(dirname $(which mpiexec))", true),
            ("M=`command -v mpirun`", true),
            ("M := $(shell which $(MPIEXEC))", true),
            ("M=$(readlink -f \"$(type -P \"$LAUNCHER\")\")", true),
            ("which mpiexec.mpich > config", true),
            ("which srun | xargs dirname", true),
            ("run = shutil.which('mpiexec')", true),
            ("which mpiexec\nmpiexec ./app > out", false),
            ("command -v mpirun >/dev/null 2>&1 || exit 1", false),
            ("which srun || exit; srun $(which app) | tee log", false),
            ("# a job in which mpiexec runs twice", false),
        ] {
            assert_eq!(keeps_launchers_path(text.as_bytes()), is_kept, "{text}");
        }
    }
}
