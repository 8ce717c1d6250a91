//! A perf map: a text file with a line `START LENGTH NAME` for each function, in hexadecimal.

use std::rc::Rc;

use super::history::{History, Moment};
use super::symbol::Symbol;

fn add_line(line: &str, history: &mut History, when: &Moment) -> Option<()> {
    let number = |text: &str| {
        u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
    };
    let (start, rest) = line.trim().split_once(char::is_whitespace)?;
    let (length, name) = rest.trim_start().split_once(char::is_whitespace)?;
    let (start, symbol) = (number(start)?, Rc::new(Symbol::named(name.trim_start())));
    history.add(start..start.checked_add(number(length)?)?, symbol, when);
    Some(())
}

/// Adds the whole lines of `bytes`, and returns their length.
pub(super) fn parse(bytes: &[u8], history: &mut History, when: &Moment) -> usize {
    let length = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    for line in String::from_utf8_lossy(&bytes[..length]).lines() {
        add_line(line, history, when);
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_however_they_are_spaced_and_only_when_they_are_whole() {
        let (mut history, whole) =
            (History::default(), "0x100  10\tfirst one \r\n\nnonsense\n2A0 8 second\n");
        assert_eq!(
            parse(format!("{whole}300 8 thi").as_bytes(), &mut history, &(0..=1)),
            whole.len()
        );
        let name = |address| history.find(address, 5).map_or("", |own| &own.0.name);
        assert_eq!([0x10f, 0x110, 0x2a0, 0x300].map(name), ["first one", "", "second", ""]);
    }
}
