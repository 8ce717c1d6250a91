//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::page::{Pick, Target};
use super::state::{Prompt, Screen, Tab, Top, Window};
use crate::analysis::{Metric, NumberSet};
use crate::model::Profile;

const PAGE_ROWS: isize = 10;
const LONGEST_INPUT: usize = 200;

/// What the caller has to do next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reaction {
    Draw,
    Update,
    /// Something else may have written to the terminal.
    Repaint,
    Save,
    Suspend,
    Quit,
}

/// `3`, `0-7,9` or `3.1`, with or without the word that the view puts before it.
fn parse_pick(typed: &str) -> Result<Pick, String> {
    let typed = typed.trim_start_matches(|c: char| c.is_alphabetic() || c == ' ');
    let (ranks, threads) = typed.split_once('.').unwrap_or((typed, ""));
    let set = |text: &str| (!text.trim().is_empty()).then(|| text.parse::<NumberSet>()).transpose();
    Ok(Pick { ranks: set(ranks)?, threads: set(threads)? })
}

impl Top {
    pub fn press(&mut self, key: KeyEvent, profile: &Profile) -> Reaction {
        self.message = None;
        match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
            (true, KeyCode::Char('z')) => Reaction::Suspend,
            (true, KeyCode::Char('l')) => Reaction::Repaint,
            // Some terminals send this for Backspace.
            (true, KeyCode::Char('h')) => self.press(KeyCode::Backspace.into(), profile),
            (true, _) => Reaction::Draw,
            // A terminal reports Esc and a key that follows at once as that key with Alt.
            (_, code) if key.modifiers.contains(KeyModifiers::ALT) => {
                self.press(KeyCode::Esc.into(), profile);
                Some(self.press(code.into(), profile))
                    .filter(|&next| next != Reaction::Draw)
                    .unwrap_or(Reaction::Update)
            }
            (_, code) if self.prompt.is_some() => self.edit_prompt(code, profile),
            (_, code) if self.move_cursor(code) => Reaction::Draw,
            (_, KeyCode::Char('q' | 'Q')) => Reaction::Quit,
            (_, KeyCode::Char('s' | 'S')) => Reaction::Save,
            (_, code) => {
                self.command(code, profile);
                Reaction::Update
            }
        }
    }

    fn edit_prompt(&mut self, code: KeyCode, profile: &Profile) -> Reaction {
        let typed =
            if let Some(Prompt::Pick(typed)) = &mut self.prompt { typed } else { &mut self.filter };
        match code {
            KeyCode::Char(character) if typed.len() < LONGEST_INPUT => typed.push(character),
            KeyCode::Backspace => drop(typed.pop()),
            KeyCode::Esc => {
                typed.clear();
                self.prompt = None;
            }
            KeyCode::Enter => {
                if let Some(Prompt::Pick(typed)) = self.prompt.take() {
                    self.message = self
                        .try_pick(&typed, profile)
                        .err()
                        .map(|cause| format!("Not picked: {cause}"));
                }
            }
            _ => {}
        }
        self.visit.cursor = None;
        Reaction::Update
    }

    fn try_pick(&mut self, typed: &str, profile: &Profile) -> Result<(), String> {
        let before = self.selection.clone();
        self.pick(parse_pick(typed)?);
        let checked = self.select(profile).map(drop).map_err(|error| error.to_string());
        checked.inspect_err(|_| self.selection = before)
    }

    /// Returns whether the key is one that moves the cursor.
    fn move_cursor(&mut self, code: KeyCode) -> bool {
        let Some(at) = self.cursor() else { return false };
        let (page, last) = (&self.page, self.page.items.len() - 1);
        let is_grid = page.items[at].columns.is_some();
        let beside =
            |next: usize| Some(next).filter(|&next| page.items[next].row == page.items[at].row);
        let to = match code {
            KeyCode::Up | KeyCode::Char('k') => page.item_across(at, -1),
            KeyCode::Down | KeyCode::Char('j') => page.item_across(at, 1),
            KeyCode::PageUp => page.item_across(at, -PAGE_ROWS),
            KeyCode::PageDown => page.item_across(at, PAGE_ROWS),
            KeyCode::Left | KeyCode::Char('h') if is_grid => {
                beside(at.saturating_sub(1)).unwrap_or(at)
            }
            KeyCode::Right | KeyCode::Char('l') if is_grid => {
                beside(last.min(at + 1)).unwrap_or(at)
            }
            KeyCode::Home => 0,
            KeyCode::End => last,
            _ => return false,
        };
        // At the top of a table or the end of the output, the cursor stays as the rows change.
        self.visit.cursor = (to != page.home || is_grid).then_some((page.items[to].key, to));
        true
    }

    fn enter(&mut self, screen: Screen) {
        self.earlier.push(std::mem::replace(&mut self.visit, screen.into()));
    }

    fn go_back(&mut self) {
        match self.earlier.pop() {
            Some(visit) => self.visit = visit,
            None if self.zoom.take().is_some() && self.tab == Tab::Flame => {}
            None if !self.filter.is_empty() => self.filter.clear(),
            None => self.pick(Pick::default()),
        }
    }

    fn follow(&mut self, target: Target) {
        match target {
            Target::Code(function, line) => self.enter(Screen::Source(function, line)),
            Target::Pick(pick) => {
                // Picking a rank shows its threads to choose from. Picking a thread shows its lines.
                let is_thread = pick.threads.is_some();
                self.pick(pick);
                self.open(if is_thread { Tab::Lines } else { self.tab });
            }
            Target::Nothing => {}
        }
    }

    fn next_metric(&mut self, profile: &Profile) {
        let present =
            self.selection.metrics.first().and_then(|name| Metric::find(profile, name).ok());
        let has_lines =
            |metric: &Metric| metric.counter(profile).is_none_or(|counter| counter.is_sampled);
        let later =
            Metric::all(profile).skip_while(|&metric| metric != present.unwrap_or(Metric::Cpu));
        self.selection.metrics = later
            .skip(1)
            .find(has_lines)
            .map(|next| next.name(profile).into())
            .into_iter()
            .collect();
    }

    fn command(&mut self, code: KeyCode, profile: &Profile) {
        let item = self.cursor().map(|at| &self.page.items[at]);
        let (key, target) =
            item.map_or((None, Target::Nothing), |item| (Some(item.key), item.target.clone()));
        let (tabs, screen) = (Tab::ALL.len(), self.visit.screen);
        let folds = matches!(screen, Screen::Tab(Tab::Tree) | Screen::Callers(_));
        let code = if let KeyCode::Char(letter) = code {
            KeyCode::Char(letter.to_ascii_lowercase())
        } else {
            code
        };
        match code {
            KeyCode::Char(digit @ '1'..='8') => self.open(Tab::ALL[digit as usize - '1' as usize]),
            KeyCode::Tab => self.open(Tab::ALL[(self.tab as usize + 1) % tabs]),
            KeyCode::BackTab => self.open(Tab::ALL[(self.tab as usize + tabs - 1) % tabs]),
            KeyCode::Enter => self.follow(target),
            KeyCode::Esc | KeyCode::Backspace => self.go_back(),
            KeyCode::Left | KeyCode::Char('h') if folds => self.closed_branches.extend(key),
            KeyCode::Right | KeyCode::Char('l') if folds => {
                self.closed_branches.retain(|&closed| Some(closed) != key)
            }
            KeyCode::Char('?') if screen == Screen::Help => self.go_back(),
            KeyCode::Char('?') => self.enter(Screen::Help),
            KeyCode::Char('/') => {
                (self.prompt, self.filter) = (Some(Prompt::Filter), String::new())
            }
            KeyCode::Char('r') => self.prompt = Some(Prompt::Pick(String::new())),
            KeyCode::Char('x') => self.pick(Pick::default()),
            KeyCode::Char('m') => self.next_metric(profile),
            KeyCode::Char('w') => {
                let is_recent = self.window(profile) == Window::Recent;
                self.window = Some(if is_recent { Window::Whole } else { Window::Recent });
            }
            KeyCode::Char('i') => self.selection.internals ^= true,
            KeyCode::Char('p' | ' ') => self.is_paused ^= true,
            KeyCode::Char('t') => self.shows_threads ^= true,
            KeyCode::Char('z') if screen == Screen::Tab(Tab::Flame) => {
                self.visit.cursor = key.zip(self.cursor());
                self.zoom = key.filter(|_| key != self.zoom);
            }
            KeyCode::Char('c') => match (screen, target) {
                (Screen::Source(function, _), _) | (_, Target::Code(function, _)) => {
                    self.enter(Screen::Callers(function))
                }
                _ => {}
            },
            _ => {}
        }
    }
}
