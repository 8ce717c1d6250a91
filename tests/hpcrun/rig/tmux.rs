//! A real terminal with a shell in it, to type at and read from.

use std::time::{Duration, Instant};

use regex::Regex;

use super::Sandbox;
use super::sandbox::TIMEOUT;

pub struct Tmux<'a>(&'a Sandbox);

const TMUX: &str = "tmux -u -S tmux.socket";

impl<'a> Tmux<'a> {
    /// Opens a terminal of 80 columns by 24 rows. The prompt shows the last exit status, as `0$`.
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self::new_by(sandbox, |script| drop(sandbox.run(script)))
    }

    /// Like `new`, but `run` starts the terminal, perhaps on another host.
    pub fn new_by(sandbox: &'a Sandbox, run: impl Fn(&str)) -> Self {
        run(&format!(
            r"echo 'set -g history-limit 50000' >tmux.conf
            SHELL=/bin/sh LC_ALL=C.UTF-8 {TMUX} -f tmux.conf new -d -x 80 -y 24 \
                env PS1='$?$ ' bash --norc"
        ));
        let tmux = Self(sandbox);
        tmux.until(r"(?m)^0\$");
        tmux
    }

    pub fn command(&self, arguments: &str) -> String {
        self.0.run(&format!("{TMUX} {arguments}")).stdout
    }

    /// Presses `keys`, which have tmux's names and spaces between them.
    pub fn press(&self, keys: &str) {
        self.command(&format!("send-keys {keys}"));
    }

    pub fn enter(&self, line: &str) {
        self.press(&format!("{} Enter", shlex::try_quote(line).unwrap()));
    }

    /// Returns the screen and all that has scrolled off it, with wrapped lines joined.
    pub fn history(&self) -> String {
        self.command("capture-pane -p -J -S -")
    }

    /// Returns the screen once it matches.
    #[track_caller]
    pub fn until(&self, pattern: &str) -> String {
        let pattern = Regex::new(pattern).unwrap();
        assert!(!pattern.is_match("~\n"), "{pattern} matches any screen");
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let screen = self.command("capture-pane -p");
            if pattern.is_match(&screen) {
                return screen;
            }
            assert!(Instant::now() < deadline, "{pattern} never showed:\n{screen}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Waits for the prompt, and returns the exit status that it shows.
    #[track_caller]
    pub fn status(&self) -> i32 {
        let screen = self.until(r"(?m)^\d+\$\s*\z");
        assert_eq!(self.command("display -p '#{alternate_on} #{cursor_flag}'"), "0 1\n");
        screen.trim_end().lines().last().unwrap().trim_end_matches('$').parse().unwrap()
    }
}
