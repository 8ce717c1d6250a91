//! Settings files: `hpcrun-rs.toml` of the site, the user and the project. Their values become the options' defaults,
//! so variables and flags go before them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Command};
use nix::unistd::{Gid, Group, User, geteuid};
use toml::de::{DeTable, DeValue};

use super::values;

const FILE_NAME: &str = "hpcrun-rs.toml";
const SITE_VARIABLE: &str = "HPCRUN_RS_SITE_SETTINGS";
const LARGEST_FILE: u64 = 1 << 20;
/// These say where to write, or which files to read into a profile.
const PLACES: [&str; 4] = ["output", "output-under", "debug-dir", "source-map"];
/// These have no variable, and are settings all the same.
const BORDERS: [&str; 2] = ["library", "own"];

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Site,
    User,
    Project,
}

/// The values of a key, and the file and line that they come from.
type Setting = (Vec<String>, String);

#[derive(Default)]
pub struct Settings {
    values: BTreeMap<String, Setting>,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

fn key_of(option: &Arg) -> Option<&str> {
    option.get_long().filter(|long| option.get_env().is_some() || BORDERS.contains(long))
}

/// One option for each key.
fn options(command: &Command) -> BTreeMap<&str, &Arg> {
    let all = ["report", "run"].into_iter().filter_map(|name| command.find_subcommand(name));
    all.flat_map(Command::get_arguments)
        .filter_map(|option| Some((key_of(option)?, option)))
        .collect()
}

/// Later ones go before earlier ones.
fn files() -> Vec<(Level, PathBuf)> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let installed =
        std::env::current_exe().ok().and_then(|own| Some(own.parent()?.parent()?.join("etc")));
    let site = [Some("/etc".into()), installed]
        .into_iter()
        .flatten()
        .map(|folder: PathBuf| folder.join(FILE_NAME));
    let named =
        variable(SITE_VARIABLE).map(|path| if path.is_dir() { path.join(FILE_NAME) } else { path });
    let user = variable("XDG_CONFIG_HOME").or(variable("HOME").map(|home| home.join(".config")));
    let user = user
        .into_iter()
        .flat_map(|folder| [folder.join("hpcrun-rs").join(FILE_NAME), folder.join(FILE_NAME)]);
    let here = std::env::current_dir().unwrap_or_default();
    let project = here.ancestors().map(|folder| folder.join(FILE_NAME)).find(|path| path.is_file());
    let site = site.filter(|path| path.is_file()).chain(named).map(|path| (Level::Site, path));
    let user = user.filter(|path| path.is_file()).map(|path| (Level::User, path));
    site.chain(user).chain(project.map(|path| (Level::Project, path))).collect()
}

/// Whether only this user and root can have chosen what the file says. A site's file may be of whoever installed us.
fn is_trusted(level: Level, path: &Path) -> bool {
    let (Ok(entry), Ok(file)) = (path.symlink_metadata(), path.metadata()) else { return false };
    let installer = fs::metadata("/proc/self/exe").map_or(0, |own| own.uid());
    let is_named = std::env::var_os(SITE_VARIABLE)
        .is_some_and(|named| !named.is_empty() && path.starts_with(named));
    let is_known = |uid| {
        [0, geteuid().as_raw()].contains(&uid)
            || level == Level::Site && (uid == installer || is_named)
    };
    let is_private_group = || {
        let names = Group::from_gid(Gid::from_raw(file.gid()))
            .ok()
            .flatten()
            .zip(User::from_uid(geteuid()).ok().flatten());
        names.is_some_and(|(group, user)| group.name == user.name && group.mem.is_empty())
    };
    let is_closed = file.mode() & 0o002 == 0
        && (file.mode() & 0o020 == 0 || level == Level::Site || is_private_group());
    is_known(entry.uid()) && is_known(file.uid()) && is_closed
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "it is over {LARGEST_FILE} bytes, so it is no settings file"
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// The words that would follow the option on the command line.
fn words_of(key: &str, value: &DeValue) -> anyhow::Result<Vec<String>> {
    Ok(match value {
        DeValue::String(text) => vec![text.to_string()],
        DeValue::Integer(number) => vec![number.to_string()],
        DeValue::Float(number) => vec![number.to_string()],
        DeValue::Boolean(is_on) => vec![is_on.to_string()],
        DeValue::Array(items) => items
            .iter()
            .map(|item| words_of(key, item.get_ref()))
            .collect::<Result<Vec<_>, _>>()?
            .concat(),
        DeValue::Table(pairs) if key == "tag" => {
            let pair = |(name, value): (&toml::Spanned<_>, &toml::Spanned<_>)| {
                anyhow::Ok(format!(
                    "{}={}",
                    name.get_ref(),
                    words_of("", value.get_ref())?.join(",")
                ))
            };
            pairs.iter().map(pair).collect::<Result<_, _>>()?
        }
        _ => bail!("give a text in quotes, a number, true or false"),
    })
}

/// A path can have `~` and variables, and one of a project starts from the file's folder.
fn resolve(key: &str, word: &str, base: Option<&Path>) -> anyhow::Result<String> {
    let start = if key == "source-map" { word.find('=').map_or(0, |at| at + 1) } else { 0 };
    let path = shellexpand::full(word[start..].trim())
        .map_err(|error| anyhow!("${} is not set", error.var_name))?;
    let here = std::env::current_dir().ok();
    let based = base
        .filter(|&base| !path.is_empty() && Some(base) != here.as_deref())
        .map(|base| base.join(&*path));
    // A border can also be the end of a path, such as `extern/eigen`.
    let based = based.filter(|based| !BORDERS.contains(&key) || based.exists());
    Ok(format!(
        "{}{}",
        &word[..start],
        based.as_deref().map_or(path.clone(), Path::to_string_lossy)
    ))
}

fn check(option: &Arg, words: &[String]) -> anyhow::Result<()> {
    ensure!(
        words.len() == 1 || matches!(option.get_action(), ArgAction::Append),
        "give one value, not a list"
    );
    for word in words {
        let alone = Arg::new("value").value_parser(option.get_value_parser().clone());
        let parsed = Command::new("").arg(alone).try_get_matches_from(["", "--", word]);
        parsed.map_err(|error| match std::error::Error::source(&error) {
            Some(cause) => anyhow!("{cause}"),
            None => anyhow!("`{word}` is not one of its values"),
        })?;
    }
    Ok(())
}

impl Settings {
    pub fn load(command: &Command) -> anyhow::Result<Self> {
        let mut settings = Self::default();
        for (level, path) in files() {
            let is_trusted = is_trusted(level, &path);
            match settings.add_file(&options(command), level, &path, is_trusted) {
                // Somebody else's file must not stop a job.
                Err(error) if !is_trusted && level == Level::Project => {
                    settings.warnings.push(format!("{error:#}. It is ignored."))
                }
                added => added?,
            }
        }
        Ok(settings)
    }

    fn add_file(
        &mut self,
        options: &BTreeMap<&str, &Arg>,
        level: Level,
        path: &Path,
        is_trusted: bool,
    ) -> anyhow::Result<()> {
        let text = read_text(path)
            .with_context(|| format!("cannot read the settings in {}", path.display()))?;
        let place = |at: usize| {
            format!(
                "{}, line {}",
                path.display(),
                1 + text.bytes().take(at).filter(|&own| own == b'\n').count()
            )
        };
        let table = DeTable::parse(&text).map_err(|error| {
            let (place, cause) = (place(error.span().map_or(0, |span| span.start)), error.message().trim());
            anyhow!("{place}: {cause}. Write each setting as `frequency = 251` or `delay = \"30s\"`, with straight quotes")
        })?;
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        entries.sort_by_key(|entry| entry.0.span().start);
        let mut values = BTreeMap::new();
        for (typed, value) in entries {
            let (place, key) = (
                place(typed.span().start),
                typed.get_ref().trim().trim_start_matches('-').to_lowercase().replace('_', "-"),
            );
            let Some(option) = options.get(&*key) else {
                bail!(
                    "{place}: there is no setting `{typed}`. {}",
                    values::suggestion(&key, options.keys().copied())
                );
            };
            if PLACES.contains(&&*key) && !is_trusted {
                self.warnings.push(format!(
                    "{place}: `{key}` is ignored, since another user can have written this file."
                ));
                continue;
            }
            let (is_path, base) = (
                PLACES.contains(&&*key) || BORDERS.contains(&&*key),
                path.parent().filter(|_| level == Level::Project),
            );
            let words = words_of(&key, value.get_ref()).and_then(|words| {
                let resolved = words
                    .into_iter()
                    .map(|word| if is_path { resolve(&key, &word, base) } else { Ok(word) });
                resolved
                    .collect::<Result<Vec<_>, _>>()
                    .and_then(|words| check(option, &words).map(|()| words))
            });
            let words = words.with_context(|| format!("{place}: bad value for `{key}`"))?;
            ensure!(
                values.insert(key.clone(), (words, place.clone())).is_none(),
                "{place}: `{key}` is set twice. Keep one"
            );
        }
        self.values.extend(values);
        Ok(())
    }

    pub fn apply(&self, command: Command) -> Command {
        let apply = |option: Arg| match key_of(&option).and_then(|key| self.values.get(key)) {
            Some((words, _)) if !words.is_empty() => {
                option.default_values(words.iter().map(OsString::from))
            }
            _ => option,
        };
        command.mut_subcommands(|subcommand| subcommand.mut_args(apply))
    }

    /// Each key, with its value and where that comes from, unless it has its default.
    pub fn describe(&self, command: &Command) -> Vec<(String, Option<(String, String)>)> {
        let describe = |(key, option): (&str, &Arg)| {
            let variable = option.get_env().and_then(|name| {
                Some((std::env::var_os(name)?.display().to_string(), name.display().to_string()))
            });
            (
                key.into(),
                variable.or(self
                    .values
                    .get(key)
                    .map(|(words, place)| (words.join(", "), place.clone()))),
            )
        };
        options(command).into_iter().map(describe).collect()
    }
}
