//! Names, paths and source text come from anywhere, and must stay text wherever they are shown.

use std::borrow::Cow;

/// Whether a terminal, an XML parser or a text renderer would act on a character, or reject it.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes active characters, and those that `also` accepts, as `\x1b` or `\u{202e}`.
pub fn escaped(text: &str, also: impl Fn(char) -> bool) -> Cow<'_, str> {
    let needs_escape = |character| is_active(character) || also(character);
    if !text.contains(needs_escape) {
        return text.into();
    }
    let parts = text.chars().map(|character| match u32::from(character) {
        _ if !needs_escape(character) => character.to_string(),
        code @ ..0x100 => format!("\\x{code:02x}"),
        code => format!("\\u{{{code:x}}}"),
    });
    parts.collect::<String>().into()
}

pub fn inert(text: &str) -> Cow<'_, str> {
    escaped(text, |_| false)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_characters_that_do_something_are_escaped() {
        assert_eq!(super::inert("a\x1b[2J\u{9b}\u{202e}\n<é>"), r"a\x1b[2J\x9b\u{202e}\x0a<é>");
    }
}
