//! Words and paths as they would be typed in a shell.

use std::path::Path;

/// A command as it would be typed.
pub fn shell_words(words: &[String]) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:=,+@%".contains(&byte);
    let quoted = words.iter().map(|word| match shlex::try_quote(word) {
        Ok(quoted) if word.is_empty() || !word.bytes().all(plain) => quoted,
        _ => word.into(),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// A path as one word. Bytes that are not UTF-8 are written as in `$'caf\xe9'`.
pub fn shell_path(path: &Path) -> String {
    match path.to_str() {
        Some(text) => shell_words(&[text.into()]),
        None => format!("$'{}'", path.as_os_str().as_encoded_bytes().escape_ascii()),
    }
}
