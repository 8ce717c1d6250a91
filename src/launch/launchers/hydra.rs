//! Hydra, the launcher of MPICH and Intel MPI. It has no hook, so its arguments are rewritten.
//!
//! A command line is parts separated by `:`, each with options, a program and its arguments. Tables
//! of the known options tell where each program starts. A `-configfile` holds further parts in the
//! same syntax, one on each line, and the launcher gets a rewritten copy of it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::{bail, ensure};

use super::plan::{Plan, Wrapped, has_other_hosts};
use super::rewrite::{
    lines_of_words, plain_words, read_launch_file, rewritten_command, rewritten_file,
};
use crate::model::Exit;

const WITHOUT_VALUE: &str = "genvnone genvall envnone envall profile prepend-rank l enable-x \
    disable-x debug v verbose enable-auto-cleanup disable-auto-cleanup dac \
    enable-hostname-propagation disable-hostname-propagation pmi-port print-all-exitcodes \
    skip-launch-node hybrid-hosts report-bindings \
    rr silent-abort print-rank-map prepend-timestamp prot ilp64 noconf ordered-output nolocal";
const WITH_VALUE: &str = "n np ppn genvlist envlist output-from prepend-pattern outfile-pattern \
    outfile errfile-pattern errfile wdir launcher bootstrap launcher-exec bootstrap-exec rmk \
    topolib binding bind-to map-by membind demux g gpus-per-proc iface localhost nameserver \
    order-nodes usize rankmap gpu-subdevs-per-proc memory-alloc-kinds \
    perhost grr gwdir genvexcl envexcl cpu-bind tune s branch-count pmi-connect bootstrap-exec-args";
const NAMING_HOSTS: &str =
    "f hostfile machinefile machine machines machinelist host hosts hostlist hosts-group";

/// What was found in a command line or a configuration file.
#[derive(Default)]
struct Parsed {
    /// The positions of the words that name programs.
    programs: Vec<usize>,
    /// The position of the word that ends with the configuration file's path, and that path.
    config: Option<(usize, OsString)>,
    names_hosts: bool,
}

pub struct HydraPlan {
    command: Vec<OsString>,
    parsed: Parsed,
    /// The configuration file, and the offsets of the programs in it.
    config: Option<(Vec<u8>, Vec<usize>)>,
    program: OsString,
}

fn parse(words: &[&[u8]]) -> anyhow::Result<Parsed> {
    let (mut parsed, mut position) = (Parsed::default(), 0);
    while let Some(&word) = words.get(position) {
        if word == b":" {
            position += 1;
        } else if word.starts_with(b"-") {
            position = parse_option(words, position, &mut parsed)?;
        } else {
            parsed.programs.push(position);
            position += words[position..].iter().take_while(|word| **word != b":").count();
        }
    }
    Ok(parsed)
}

/// Returns the position after the option and its values.
fn parse_option(words: &[&[u8]], position: usize, parsed: &mut Parsed) -> anyhow::Result<usize> {
    let mut parts = words[position].splitn(2, |&byte| byte == b'=');
    let typed = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let attached = parts.next();
    let name = typed.trim_start_matches('-').to_lowercase();
    let is_in = |list: &str| list.split_ascii_whitespace().any(|known| known == name);
    if is_in(WITHOUT_VALUE) && attached.is_none() {
        return Ok(position + 1);
    }
    let is_variable = name == "env" || name == "genv";
    let is_known = is_variable || name == "configfile" || is_in(WITH_VALUE) || is_in(NAMING_HOSTS);
    ensure!(is_known, "the launcher's option {typed} is not understood");
    let value_at = position + usize::from(attached.is_none());
    let Some(value) = attached.or(words.get(value_at).copied()) else {
        bail!("the launcher's option {typed} lacks its value");
    };
    parsed.names_hosts |= is_in(NAMING_HOSTS);
    if name == "configfile" {
        parsed.config = Some((value_at, OsStr::from_bytes(value).into()));
    }
    // A variable is given as `NAME=VALUE` or as two words.
    Ok(value_at + 1 + usize::from(is_variable && !value.contains(&b'=')))
}

/// The words of a configuration file with their offsets. A line's end counts as a `:`, unless a
/// backslash continues the line.
fn config_words(text: &[u8]) -> Vec<(usize, &[u8])> {
    let mut words = Vec::new();
    for line in lines_of_words(text) {
        words.extend(line.into_iter().take_while(|(_, word)| !word.starts_with(b"#")));
        if words.pop_if(|(_, word)| *word == b"\\").is_none() {
            words.push((0, b":"));
        }
    }
    words
}

pub fn plan(command: &[OsString]) -> anyhow::Result<HydraPlan> {
    let words: Vec<_> = command[1..].iter().map(|word| word.as_bytes()).collect();
    let mut parsed = parse(&words)?;
    let mut program = parsed.programs.first().map(|&first| command[1 + first].clone());
    let mut config = None;
    if let Some((_, path)) = &parsed.config {
        let text = read_launch_file(path)?;
        let (offsets, words): (Vec<_>, Vec<_>) = config_words(&text).into_iter().unzip();
        let inner = parse(&words)?;
        let path = path.display();
        ensure!(
            program.is_none() || inner.programs.is_empty(),
            "both {path} and the command line name programs"
        );
        // Intel's Hydra groups quoted words, and MPICH's does not. So with such quotes among the
        // options, there is no telling which word is the program.
        let mut options = words.split(|word| *word == b":").map(|part| {
            &part[..parse(part)
                .ok()
                .and_then(|part| part.programs.first().map(|at| at + 1))
                .unwrap_or(part.len())]
        });
        let is_open_quote =
            |word: &&[u8]| word.iter().filter(|&&byte| byte == b'"').count() % 2 == 1;
        ensure!(
            !options.any(|part| part.iter().any(is_open_quote)),
            "{path} has quotes around spaces"
        );
        program = program.or(inner.programs.first().map(|&at| OsStr::from_bytes(words[at]).into()));
        parsed.names_hosts |= inner.names_hosts;
        let offsets = inner.programs.iter().map(|&position| offsets[position]).collect();
        config = Some((text.clone(), offsets));
    }
    let Some(program) = program else { bail!("the launcher's command line names no program") };
    Ok(HydraPlan { command: command.into(), parsed, config, program })
}

/// Returns the status that Hydra would have reported without the wrappers.
///
/// When a rank fails, Hydra kills the others and leaves them out of its status, unless one is gone
/// before its output has closed. That often happens to a wrapper, which dies faster than its rank.
/// Hydra then mixes SIGKILL's bits into the status, and this function takes them out again.
pub fn corrected_exit(reported: Exit, first_failure: Exit) -> Exit {
    const KILLED: u8 = libc::SIGKILL as u8;
    match (reported, first_failure) {
        (Exit::Code(KILLED), Exit::Code(_)) => first_failure,
        (Exit::Code(mixed), Exit::Signal(signal)) if mixed == signal | KILLED => Exit::Code(signal),
        _ => reported,
    }
}

impl Plan for HydraPlan {
    fn program(&self) -> Option<&OsStr> {
        Some(&self.program)
    }

    fn is_local(&self) -> bool {
        !self.parsed.names_hosts && !has_other_hosts()
    }

    fn wrap(&self, wrapper: &[OsString]) -> anyhow::Result<Wrapped> {
        let (mut arguments, mut file) = (self.command[1..].to_vec(), None);
        if let Some(((position, path), (text, offsets))) =
            self.parsed.config.as_ref().zip(self.config.as_ref())
        {
            let (copy, copy_path) =
                rewritten_file(text, offsets, &plain_words(wrapper, self.is_local())?)?;
            let word = arguments[*position].as_bytes();
            let option = OsStr::from_bytes(&word[..word.len() - path.len()]);
            arguments[*position] = [option, &copy_path].into_iter().collect();
            file = Some(copy);
        }
        let arguments = rewritten_command(&arguments, &self.parsed.programs, wrapper);
        Ok(Wrapped {
            command: [&self.command[..1], &arguments].concat(),
            file,
            ..Wrapped::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::launchers::plan::wrapped_line;

    #[test]
    fn the_wrapper_goes_before_each_program_and_nowhere_else() {
        for expected in [
            "mpiexec -n 2 W 1 ./app -n 3",
            "mpiexec --NP=2 -wdir app -l W 1 app",
            "mpiexec -genv A app -env B=1 -genv=C 2 -genv=D=3 W 1 ./app",
            "mpiexec -hosts a,b -n 1 W 1 ./ocean in : -n 2 W 1 ./air -x",
        ] {
            assert_eq!(wrapped_line(&expected.replace("W 1 ", ""), plan).unwrap(), expected);
        }
    }

    #[test]
    fn a_line_that_is_not_understood_is_never_guessed_at() {
        for (line, cause) in [
            ("mpiexec -novel x ./app", "-novel is not understood"),
            ("mpiexec -- ./app", "-- is not understood"),
            ("mpiexec -n", "lacks its value"),
            ("mpiexec -n 2", "names no program"),
            ("mpiexec -configfile /no/such", "cannot read /no/such"),
        ] {
            let error = wrapped_line(line, plan).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }

    #[test]
    fn a_configuration_file_is_rewritten_in_a_copy() {
        let expected =
            "# two parts\r\n\r\n-n 1 W 1 ./ocean # -n 9 x\r\n-n 2 \\\n W 1 ./air : W 1 ./ice";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, expected.replace("W 1 ", "")).unwrap();
        let line = format!("mpiexec -configfile {}", file.path().display());
        assert_eq!(wrapped_line(&line, plan).unwrap(), format!("mpiexec -configfile <{expected}>"));
    }
}
