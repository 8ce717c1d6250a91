//! Inserts the wrapper into a command line, or into a copy of a file that lists a job's programs.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use anyhow::{Context, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};

const LAUNCH_FILE_LIMIT: u64 = 64 << 20;

/// The wrapper as words that survive being split at spaces and passed through a remote shell. On
/// this host, a link in `/proc` can stand in for a path that would not survive.
pub fn plain_words(wrapper: &[OsString], is_local: bool) -> anyhow::Result<String> {
    let is_plain = |word: &&str| word.chars().all(|c| c.is_alphanumeric() || "/._-+,@".contains(c));
    let executable = match wrapper[0].to_str().filter(is_plain) {
        Some(path) => path.to_owned(),
        None if is_local => format!("/proc/{}/exe", std::process::id()),
        None => {
            let path = wrapper[0].display();
            anyhow::bail!("the launcher would split the path {path} on other hosts");
        }
    };
    Ok(format!("{executable} {}", wrapper[1..].join(" ".as_ref()).display()))
}

pub fn read_launch_file(path: &OsStr) -> anyhow::Result<Vec<u8>> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    File::open(path)
        .and_then(|file| {
            std::io::copy(&mut std::io::Read::take(file, LAUNCH_FILE_LIMIT + 1), &mut bytes)
        })
        .with_context(|| format!("cannot read {shown}"))?;
    ensure!(bytes.len() as u64 <= LAUNCH_FILE_LIMIT, "{shown} is larger than 64 MiB");
    Ok(bytes)
}

/// Copies `text` with `words` inserted at each of the ascending `offsets`, and returns the copy and
/// a path to it. The copy is in memory, so that it is not left behind however the job ends.
pub fn rewritten_file(
    text: &[u8],
    offsets: &[usize],
    words: &str,
) -> anyhow::Result<(File, OsString)> {
    let mut file = File::from(memfd_create(c"launch", MFdFlags::MFD_CLOEXEC)?);
    let mut done = 0;
    for &offset in offsets {
        file.write_all(&[&text[done..offset], words.as_bytes(), b" "].concat())?;
        done = offset;
    }
    file.write_all(&text[done..])?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    Ok((file, path.into()))
}

/// A copy of `command` with `wrapper` put in before each of the ascending `positions`.
pub fn rewritten_command(
    command: &[OsString],
    positions: &[usize],
    wrapper: &[OsString],
) -> Vec<OsString> {
    let words = command.iter().enumerate().flat_map(|(position, word)| {
        let before = if positions.binary_search(&position).is_ok() { wrapper } else { &[] };
        before.iter().chain([word])
    });
    words.cloned().collect()
}

/// The words of each line of a launch file, with their offsets.
pub fn lines_of_words(text: &[u8]) -> impl Iterator<Item = Vec<(usize, &[u8])>> {
    text.split(|&byte| byte == b'\n').map(move |line| {
        let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        words.map(|word| (word.as_ptr().addr() - text.as_ptr().addr(), word)).collect()
    })
}
