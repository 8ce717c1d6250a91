//! Julia tells a debugger of the code that it compiles only if a variable asks for that.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::process::child::EnvironmentChange;

const VARIABLE: &str = "ENABLE_GDBLISTENER";
/// So much of a script is searched for a mention of Julia.
const SCRIPT_BYTES: u64 = 64 << 10;

fn mentions_julia(text: &[u8]) -> bool {
    text.windows(5).any(|word| word.eq_ignore_ascii_case(b"julia"))
}

fn is_script_for_julia(path: &Path) -> bool {
    let mut text = Vec::new();
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    file.is_some_and(|file| file.take(SCRIPT_BYTES).read_to_end(&mut text).is_ok())
        && !text.contains(&0)
        && mentions_julia(&text)
}

/// Sets the variable if the `command`, whose program is at `path`, may start Julia. Other programs keep their
/// environment as it is, and so does a user who has set the variable.
pub fn variable(path: &Path, command: &[OsString]) -> Option<EnvironmentChange> {
    let is_named = command.iter().any(|word| mentions_julia(word.as_encoded_bytes()));
    let is_script = |path: &&Path| path.extension().is_some_and(|own| own == "sh" || own == "py");
    let mut scripts = command[1..].iter().map(Path::new).filter(is_script).take(1).chain([path]);
    let is_wanted =
        std::env::var_os(VARIABLE).is_none() && (is_named || scripts.any(is_script_for_julia));
    is_wanted.then(|| (VARIABLE, Some("1".into())))
}
