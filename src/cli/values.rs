//! Parses the values of options. Case and surrounding spaces do not matter.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{EnumValueParser, OsStringValueParser, PossibleValue, TypedValueParser};
use clap::parser::ValueSource;
use clap::{Arg, Command, ValueEnum};
use regex::Regex;

use crate::store::{Messages, SamplerChoice, SourceMap};
use crate::view::top::Tab;

/// A sample costs up to 20 microseconds, so beyond this the program would hardly run.
const HIGHEST_FREQUENCY: u32 = 25_000;

const LONGEST_NOTE: usize = 16 << 10;

/// Parses `1500`, `1_500` or `1.5k`.
fn whole_number(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase().replace('_', "");
    let Some(thousands) = text.strip_suffix('k') else { return text.parse().ok() };
    let number = thousands.trim_end().parse::<f64>().ok()? * 1000.0;
    ((0.0..1e15).contains(&number) && (number - number.round()).abs() < 1e-6)
        .then_some(number.round() as u64)
}

/// The name that `typed` is a slip for.
pub fn nearest<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.trim().to_lowercase();
    let distances = names.into_iter().map(|name| (strsim::damerau_levenshtein(&typed, name), name));
    distances.filter(|(distance, name)| *distance <= name.len().div_ceil(4)).min().map(|own| own.1)
}

/// What to say when `typed` is none of the `names`.
pub fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match nearest(typed, names.clone()) {
        Some(near) => format!("Did you mean `{near}`?"),
        None => format!("Choose from {}.", Vec::from_iter(names).join(", ")),
    }
}

/// The value that `typed` names, in the singular or the plural.
fn named<T: ValueEnum>(typed: &str) -> Option<T> {
    let typed = typed.trim().to_lowercase();
    let singular = typed
        .strip_suffix("ies")
        .map(|stem| format!("{stem}y"))
        .or(typed.strip_suffix('s').map(Into::into));
    let forms = [Some(typed.clone()), singular, Some(format!("{typed}s"))];
    forms.into_iter().flatten().find_map(|form| T::from_str(&form, true).ok())
}

/// Parses one of a few names. The errors and the help are clap's.
#[derive(Clone)]
pub struct Choice<T: ValueEnum + Send + Sync + 'static>(EnumValueParser<T>);

pub fn choice<T: ValueEnum + Send + Sync>() -> Choice<T> {
    Choice(EnumValueParser::new())
}

impl<T: ValueEnum + Send + Sync> TypedValueParser for Choice<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &Command,
        option: Option<&Arg>,
        text: &OsStr,
    ) -> Result<T, clap::Error> {
        let text = text.to_string_lossy().to_lowercase();
        named(&text).map_or_else(|| self.0.parse_ref(command, option, text.as_ref()), Ok)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// Parses a path, and notes whether it was typed or is a default.
#[derive(Clone)]
pub struct WithSource;

impl TypedValueParser for WithSource {
    type Value = (PathBuf, ValueSource);

    fn parse_ref(
        &self,
        _: &Command,
        _: Option<&Arg>,
        text: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        Ok((text.into(), ValueSource::CommandLine))
    }

    fn parse_ref_(
        &self,
        _: &Command,
        _: Option<&Arg>,
        text: &OsStr,
        source: ValueSource,
    ) -> Result<Self::Value, clap::Error> {
        Ok((text.into(), source))
    }
}

pub fn sampler(text: &str) -> Result<SamplerChoice, String> {
    match text.trim().to_lowercase().as_str() {
        "" | "auto" => Ok(SamplerChoice::Auto),
        "perf" | "perf_event" => Ok(SamplerChoice::Perf),
        "ptrace" => Ok(SamplerChoice::Ptrace),
        other => Err(format!(
            "there is no such sampler. {}",
            suggestion(other, ["auto", "perf", "ptrace"])
        )),
    }
}

/// An empty value, as from `HPCRUN_RS_FREQUENCY=`, is the default.
pub fn frequency(text: &str) -> Result<Option<u32>, String> {
    let text = text.trim().to_lowercase();
    if text.is_empty() {
        return Ok(None);
    }
    let hertz = whole_number(text.trim_end_matches("hz")).and_then(|hertz| hertz.try_into().ok());
    hertz
        .filter(|hertz| (1..=HIGHEST_FREQUENCY).contains(hertz))
        .map(Some)
        .ok_or(format!("give a whole number of samples a second, from 1 to {HIGHEST_FREQUENCY}"))
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("write 1 or 0".into()),
    }
}

pub fn messages(text: &str) -> Result<Option<Messages>, String> {
    match text.trim().to_lowercase().as_str() {
        "all" => Ok(Some(Messages::All)),
        "sampled" => Ok(Some(Messages::Sampled)),
        other => match switch(other) {
            Ok(is_on) => Ok(is_on.then_some(Messages::Sampled)),
            Err(_) => Err(format!(
                "there is no such way to watch messages. {}",
                suggestion(other, ["sampled", "all", "off"])
            )),
        },
    }
}

/// Parses a count, of which 0 means no limit.
pub fn limit(text: &str) -> Result<usize, String> {
    let count = whole_number(text).ok_or("give a whole number, 0 or more")? as usize;
    Ok(if count == 0 { usize::MAX } else { count })
}

pub fn pid(text: &str) -> Result<i32, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&pid| pid > 0)
        .ok_or("give a process id, as `ps` shows it".into())
}

pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number
        .filter(|number| (0.0..=100.0).contains(number))
        .ok_or("give a percentage from 0 to 100".into())
}

/// A percentage, which can be over 100.
pub fn rise(text: &str) -> Result<f64, String> {
    let number = text
        .trim()
        .trim_end_matches('%')
        .trim_end()
        .parse()
        .ok()
        .filter(|own: &f64| own.is_finite() && *own >= 0.0);
    match number.ok_or("give a percentage such as 5%")? {
        small if small > 0.0 && small < 1.0 && !text.contains('%') => Err(format!(
            "that can be {small}% or {}%, so write one of those",
            (small * 1e6).round() / 1e4
        )),
        number => Ok(number),
    }
}

/// An empty value is no limit.
pub fn duration(text: &str) -> Result<Option<Duration>, String> {
    let duration = Some(delay(text)?).filter(|duration| !duration.is_zero());
    if duration.is_none() && !text.trim().is_empty() {
        Err("give a time above 0".into())
    } else {
        Ok(duration)
    }
}

pub fn interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(86_400);
    Some(delay(text)?)
        .filter(|time| allowed.contains(time))
        .ok_or("give a time from 100ms to 24h".into())
}

pub fn screen(text: &str) -> Result<Tab, String> {
    let names = ["lines", "functions", "loops", "tree", "flame", "ranks", "hang"];
    named(text).ok_or_else(|| format!("there is no such screen. {}", suggestion(text, names)))
}

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Parses `START..END` into nanoseconds. Either end can be left out.
pub fn time_range(text: &str) -> Result<Range<u64>, String> {
    let form = "write it as 2s..10s, ..10s or 2s..";
    let (start, end) =
        text.split_once("..").filter(|(_, end)| !end.starts_with('.')).ok_or(form)?;
    let range = nanos(delay(start)?)..duration(end)?.map_or(u64::MAX, nanos);
    if range.is_empty() { Err("it has to end after it starts".into()) } else { Ok(range) }
}

/// Parses `90`, `1.5m`, `1m30s` or `0:01:30`. An empty value is 0.
pub fn delay(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let seconds = match text.split(':').collect::<Vec<_>>()[..] {
        [""] => Some(0.0),
        [_] => text.parse().ok().or_else(|| sum_of_units(&text)),
        [hours, minutes, seconds] => sum_of_units(&format!("{hours}h{minutes}m{seconds}s")),
        [first, second] => {
            return Err(format!(
                "that can be {first}h{second}m or {first}m{second}s, so write one of those"
            ));
        }
        _ => None,
    };
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("give a time such as 500ms, 10s, 1m30s or 2h".into())
}

fn sum_of_units(mut text: &str) -> Option<f64> {
    let mut seconds = 0.0;
    while !text.is_empty() {
        let before_unit = text.trim_end_matches(char::is_alphabetic);
        let unit = match &text[before_unit.len()..] {
            "us" | "µs" => 1e-6,
            "ms" | "msec" => 1e-3,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            _ => return None,
        };
        let number = before_unit.trim_end();
        // A number such as 1e-3 can only come first.
        let rest = if number.parse::<f64>().is_ok() {
            ""
        } else {
            number.trim_end_matches(|own: char| own.is_ascii_digit() || own == '.')
        };
        seconds += number[rest.len()..].parse::<f64>().ok()? * unit;
        text = rest.trim_end();
    }
    Some(seconds)
}

pub type Tags = Vec<(String, String)>;

pub fn tag_key(text: &str) -> Result<String, String> {
    let key = text.trim().to_lowercase();
    let is_word = key.starts_with(char::is_alphanumeric)
        && key.chars().all(|one| one.is_alphanumeric() || "_-.".contains(one));
    is_word.then_some(key).ok_or("a tag's key is one word of letters, digits, _, - and .".into())
}

/// A comma starts another tag only if a `KEY=` follows, so values can have commas.
pub fn tags(text: &str) -> Result<Tags, String> {
    let mut tags = Tags::new();
    for part in comment(text)?.trim_end_matches(',').split(',').filter(|_| !text.trim().is_empty())
    {
        let tag = part.split_once('=').map(|(key, value)| Ok((tag_key(key)?, value.to_owned())));
        match (tag, tags.last_mut()) {
            (Some(Ok(tag)), _) => tags.push(tag),
            (_, Some((_, value))) => value.extend([",", part]),
            (Some(Err(cause)), None) => return Err(cause),
            (None, None) => return Err("write it as KEY=VALUE, such as size=512".into()),
        }
    }
    let mut later_words = tags.iter().flat_map(|(_, value)| value.split_whitespace().skip(1));
    if let Some(word) =
        later_words.find(|word| word.split_once('=').is_some_and(|(key, _)| tag_key(key).is_ok()))
    {
        return Err(format!(
            "put a comma before `{word}` if it is another tag, or else use --comment"
        ));
    }
    tags.iter_mut().for_each(|(_, value)| *value = value.trim().into());
    Ok(tags)
}

pub type WantedTags = Vec<(String, Option<String>)>;

pub fn wanted_tags(text: &str) -> Result<WantedTags, String> {
    if text.contains('=') {
        return Ok(tags(text)?.into_iter().map(|(key, value)| (key, Some(value))).collect());
    }
    text.split(',').map(|key| Ok((tag_key(key)?, None))).collect()
}

pub fn comment(text: &str) -> Result<String, String> {
    let text = Some(text.trim().to_owned()).filter(|text| text.len() <= LONGEST_NOTE);
    text.ok_or(format!("keep it to {LONGEST_NOTE} bytes"))
}

pub fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        format!("{error}\nPut a backslash before a character that is meant as it is.")
    })
}

/// The path is made absolute, since the merge may run somewhere else. An empty variable gives an
/// empty path.
pub fn directory(text: OsString) -> Result<PathBuf, String> {
    if text.is_empty() {
        return Ok(PathBuf::new());
    }
    let path = std::path::absolute(text).map_err(|error| error.to_string())?;
    path.is_dir().then_some(path).ok_or("there is no such directory".into())
}

pub fn source_map(text: OsString) -> Result<SourceMap, String> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
    let (from, to) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if to.is_empty() && !text.is_empty() {
        return Err("write it as OLD=NEW, such as /build/src=./src".into());
    }
    let [from, to] = [from, to].map(OsStr::from_bytes);
    let to =
        directory(to.into()).map_err(|_| format!("there is no directory `{}`", to.display()))?;
    Ok(SourceMap { from: from.to_string_lossy().into_owned().into(), to })
}

/// Accepts any bytes, and replaces those that are not UTF-8 with U+FFFD, as a profile does.
pub fn any_text() -> impl TypedValueParser<Value = String> {
    OsStringValueParser::new().map(|text| text.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter() {
        assert_eq!(frequency(" 999 Hz\r"), Ok(Some(999)));
        assert_eq!(switch(" YES "), Ok(true));
        assert_eq!(duration(" 1.5 S "), Ok(Some(Duration::from_millis(1500))));
        assert_eq!(time_range(" 0.5 .. 2 S"), Ok(500_000_000..2_000_000_000));
        assert_eq!(time_range("1ms.."), Ok(1_000_000..u64::MAX));
        assert_eq!(percentage("0.5 %"), Ok(0.5));
        let expected = [("grid", "4,4"), ("flags", "-O3,-march=native -a=b")];
        assert_eq!(
            tags(" Grid = 4,4 , flags=-O3,-march=native -a=b,\r"),
            Ok(expected.map(|(k, v)| (k.into(), v.into())).into())
        );
    }

    #[test]
    fn values_are_taken_as_people_type_them() {
        for text in ["90", "1m30s", "1 Min 30 sec", "1.5m", "0:01:30", "9e1s", "89s1000ms"] {
            assert_eq!(delay(text), Ok(Duration::from_secs(90)), "{text}");
        }
        assert_eq!(["1k", "1 kHz", "1_000"].map(frequency), [const { Ok(Some(1000)) }; 3]);
        assert_eq!((limit("2.5K"), limit("0.0001k").ok()), (Ok(2500), None));
        use crate::analysis::By;
        assert!(matches!(
            ["Lines", " CATEGORIES"].map(named),
            [Some(By::Line), Some(By::Category)]
        ));
        assert!(sampler("ptarce").is_err_and(|error| error.ends_with("Did you mean `ptrace`?")));
    }

    #[test]
    fn values_out_of_range_are_refused() {
        assert!(["size", "-a=1", "a=1 b=2"].iter().all(|text| tags(text).is_err()));
        assert!(["0", "25001", "-1", "fast"].iter().all(|text| frequency(text).is_err()));
        assert!(
            ["0", "-1s", "1e99h", "soon", "3y", "1m30", "1:30", "1m-5s", "nan"]
                .iter()
                .all(|text| duration(text).is_err())
        );
        assert!(["2s", "3s..2s", "1...5", "..0"].iter().all(|text| time_range(text).is_err()));
    }
}
