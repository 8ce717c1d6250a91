//! Slurm's `srun`. It has no hook that users may set, so its arguments are rewritten.
//!
//! Short options are known from tables. Long ones can be abbreviated, and sites add their own, so
//! `srun` itself is asked whether each takes a value. With `--multi-prog`, the programs are in a
//! file, and `srun` gets a rewritten copy of it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{bail, ensure};

use super::plan::{Plan, Wrapped};
use super::rewrite::{lines_of_words, read_launch_file, rewritten_command, rewritten_file};

const SHORT_WITHOUT_VALUE: &str = "EHlOQsuvXZ";
const SHORT_WITH_ATTACHED_VALUE: &str = "IKk";
const SHORT_WITH_VALUE: &str = "AbBcCdDeFGiJLmMnNopqrStTwWx";

/// Whether a long option takes the next word. `None` if it is unknown.
pub type TakesValue<'a> = &'a dyn Fn(&str) -> Option<bool>;

pub struct SrunPlan {
    command: Vec<OsString>,
    /// The positions of the words that name programs.
    programs: Vec<usize>,
    /// The `--multi-prog` file, and the offsets of the programs in it.
    multi_prog: Option<(Vec<u8>, Vec<usize>)>,
    program: OsString,
}

/// Finds out whether a long option takes a value, from the error that `srun` gives for the option
/// alone. Without a command, `srun` starts nothing.
pub fn ask(srun: &Path, option: &str) -> Option<bool> {
    let output =
        Command::new(srun).arg(option).env("LC_ALL", "C").stdin(Stdio::null()).output().ok()?;
    let said = String::from_utf8_lossy(&output.stderr).to_lowercase();
    (said.contains("requires an argument") || said.contains("no command given"))
        .then(|| said.contains("requires an argument"))
}

/// Whether a group of short options such as `-lN` takes the next word. `None` if one is unknown.
fn cluster_takes_value(word: &str) -> Option<bool> {
    let rest = word[1..].trim_start_matches(|letter| SHORT_WITHOUT_VALUE.contains(letter));
    match rest.chars().next() {
        None => Some(false),
        Some(letter) if SHORT_WITH_ATTACHED_VALUE.contains(letter) => Some(false),
        Some(letter) => SHORT_WITH_VALUE.contains(letter).then_some(rest.len() == 1),
    }
}

fn abbreviates(word: &str, option: &str, least: usize) -> bool {
    let name = word.split('=').next().unwrap_or(word);
    name.len() >= least && option.starts_with(name)
}

pub fn plan(command: &[OsString], takes_value: TakesValue) -> anyhow::Result<SrunPlan> {
    let is_set = |name| std::env::var_os(name).is_some();
    let mut is_multi_prog = is_set("SLURM_SRUN_MULTI");
    let mut broadcasts = is_set("SLURM_BCAST");
    let (mut programs, mut position, mut options_ended) = (Vec::new(), 1, false);
    while let Some(word) = command.get(position).map(|word| word.to_string_lossy()) {
        if word == ":" || word == "--" && !options_ended {
            (position, options_ended) = (position + 1, word == "--");
        } else if word.starts_with('-') && word.len() > 1 && !options_ended {
            is_multi_prog |= abbreviates(&word, "--multi-prog", "--mu".len());
            broadcasts |= abbreviates(&word, "--bcast", "--bc".len());
            let takes = match word.starts_with("--") {
                true if word.contains('=') => Some(false),
                true => takes_value(&word),
                false => cluster_takes_value(&word),
            };
            let Some(takes) = takes else { bail!("srun's option {word} is not understood") };
            position += 1 + usize::from(takes);
        } else {
            programs.push(position);
            position += command[position..].iter().take_while(|word| *word != ":").count();
        }
    }
    ensure!(!broadcasts, "--bcast would send the profiler to the nodes in place of the program");
    let Some(&first) = programs.first() else { bail!("srun's command line names no program") };
    let (mut program, mut multi_prog) = (command[first].clone(), None);
    if is_multi_prog {
        ensure!(programs.len() == 1, "--multi-prog is combined with `:`");
        let text = read_launch_file(&program)?;
        let found = programs_in(&text)?;
        program = found.first().map_or(program, |(_, name)| OsStr::from_bytes(name).into());
        let offsets = found.iter().map(|(offset, _)| *offset).collect();
        multi_prog = Some((text, offsets));
    }
    Ok(SrunPlan { command: command.into(), programs, multi_prog, program })
}

/// The programs of a `--multi-prog` file, with their offsets. Each line has ranks, a program and
/// its arguments, and a final backslash continues it.
fn programs_in(text: &[u8]) -> anyhow::Result<Vec<(usize, &[u8])>> {
    let (mut programs, mut is_continued) = (Vec::new(), false);
    for (number, line) in (1..).zip(lines_of_words(text)) {
        let continues = line.last().is_some_and(|(_, word)| word.ends_with(b"\\"));
        match line[..] {
            _ if std::mem::replace(&mut is_continued, continues) => {}
            [] => {}
            [(_, first), ..] if first.starts_with(b"#") => {}
            [_, program, ..] => programs.push(program),
            _ => bail!("line {number} of the --multi-prog file names no program"),
        }
    }
    Ok(programs)
}

impl Plan for SrunPlan {
    fn program(&self) -> Option<&OsStr> {
        Some(&self.program)
    }

    fn is_local(&self) -> bool {
        false
    }

    fn wrap(&self, wrapper: &[OsString]) -> anyhow::Result<Wrapped> {
        let (mut command, mut file) = (self.command.clone(), None);
        if let Some((text, offsets)) = &self.multi_prog {
            let words: Option<Vec<_>> = wrapper.iter().map(|word| word.to_str()).collect();
            let Some(words) = words.filter(|words| !words[0].contains(['\'', '\n'])) else {
                bail!("the path of hpcrun-rs cannot be written in a --multi-prog file");
            };
            let words = format!("'{}' {}", words[0], words[1..].join(" "));
            let (copy, path) = rewritten_file(text, offsets, &words)?;
            (command[self.programs[0]], file) = (path, Some(copy));
        } else {
            command = rewritten_command(&command, &self.programs, wrapper);
        }
        // Slurm would name the job after the wrapper. The user's `--job-name` overrides this
        // variable.
        let name = Path::new(&self.program).file_name().map(OsStr::to_owned);
        let is_unnamed = std::env::var_os("SLURM_JOB_NAME").is_none();
        let environment = is_unnamed.then_some(("SLURM_JOB_NAME", name)).into_iter().collect();
        Ok(Wrapped { command, environment, file })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(line: &str) -> anyhow::Result<String> {
        let takes_value = |option: &str| match option {
            "--job-name" | "--ntask" => Some(true),
            "--exclusive" | "--multi" | "--bcast" => Some(false),
            _ => None,
        };
        crate::launch::launchers::plan::wrapped_line(line, |command| plan(command, &takes_value))
    }

    #[test]
    fn the_wrapper_goes_before_each_program_and_nowhere_else() {
        for expected in [
            "srun -lN2 -n 4 W 1 ./app -n 3",
            "srun --job-name app --exclusive --mpi=pmix -K W 1 app",
            "srun --ntask 2 -luJ app -- W 1 -odd",
            "srun -n1 : -n2 W 1 ./ocean in : -n 3 W 1 ./air",
        ] {
            assert_eq!(wrapped(&expected.replace("W 1 ", "")).unwrap(), expected);
        }
    }

    #[test]
    fn a_line_that_is_not_understood_is_never_guessed_at() {
        for (line, cause) in [
            ("srun --novel x ./app", "--novel is not understood"),
            ("srun -lY ./app", "-lY is not understood"),
            ("srun --bcast=/tmp/a ./app", "--bcast would send"),
            ("srun -n 2", "names no program"),
        ] {
            let error = wrapped(line).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }

    #[test]
    fn a_multi_prog_file_is_rewritten_in_a_copy() {
        let expected = "# ranks\n\n0 'W' 1 ./ocean \\\n  more words\n* 'W' 1 './thin air' %t\n";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, expected.replace("'W' 1 ", "")).unwrap();
        let line = format!("srun --multi {} extra", file.path().display());
        assert_eq!(wrapped(&line).unwrap(), format!("srun --multi <{expected}> extra"));
    }
}
