//! The lines above every screen: the job, its state, and what is selected.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::page::{colour, fitting, text};
use super::viewport::Viewport;
use crate::analysis::{self, Selected};
use crate::model::{Profile, Stage, inert, ranges};
use crate::store::shell_words;
use crate::view::palette;
use crate::view::table::{Fit, pad};
use crate::view::text::resources;
use crate::view::text::summary::counters_line;
use crate::view::units::{counted, percent};

const NAMED_HOSTS: usize = 3;

/// `1:02:03`
fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub fn title(
    profile: &Profile,
    stage: &Stage,
    is_paused: bool,
    viewport: Viewport,
) -> Line<'static> {
    let run = &profile.run;
    let elapsed = clock(run.wall_nanos / 1_000_000_000);
    let state = match stage {
        Stage::Absent | Stage::NotStarted => "not started".into(),
        Stage::Reading(share) => format!("reading, {:.0}%", 100.0 * share),
        Stage::Running { is_all_silent: true, .. } => format!("silent after {elapsed}"),
        Stage::Running { .. } => format!("running {elapsed}"),
        Stage::Ended => {
            let exit = run.exit.map(|exit| format!(", {exit}")).unwrap_or_default();
            format!("ended after {elapsed}{exit}")
        }
    };
    let state = if is_paused { format!("PAUSED  {state}") } else { state };
    let room = viewport.width.saturating_sub(state.len() + 2);
    let command = shell_words(&run.command);
    let command = if command.is_empty() { "hpcrun-rs top".into() } else { inert(&command) };
    Line::from(format!("{}  {state}", pad(&command, Fit::Detail, room.max(1)))).bold()
}

pub fn job(profile: &Profile) -> Line<'static> {
    let (run, hosts) = (&profile.run, &profile.hosts);
    let all = run.ranks.len() + run.missing_ranks.len();
    let present =
        if all > run.ranks.len() { format!("{} of ", run.ranks.len()) } else { String::new() };
    let place =
        if let [host] = &hosts[..] { host.name.clone() } else { counted(hosts.len(), "host") };
    let samples: u64 = profile.threads.iter().map(|thread| thread.stacks.samples()).sum();
    let lost: u64 = hosts.iter().map(|host| host.lost_samples + host.throttled_samples).sum();
    let (ranks, threads) = (counted(all, "rank"), counted(profile.threads.len(), "thread"));
    text(&format!("{present}{ranks}, {threads} on {place}; {samples} samples, {lost} lost"))
}

pub fn figures(selected: &Selected, viewport: Viewport) -> Vec<Line<'static>> {
    let categories = analysis::wall_by_category(selected);
    let whole = categories.iter().map(|part| part.1).sum();
    let parts =
        categories.into_iter().filter(|part| part.1 > whole / 2000).map(|(category, nanos)| {
            let style =
                Style::new().fg(Color::Indexed(16)).bg(colour(palette::of_category(category)));
            vec![
                "  ".into(),
                Span::styled(category.name(), style),
                format!(" {}", percent(nanos, whole)).into(),
            ]
        });
    let split = fitting([vec!["Wall time".into()]].into_iter().chain(parts), viewport.width);
    let counters = match selected.profile.counters.is_empty() {
        true => None,
        false => Some(text(&format!("Counters   {}", counters_line(selected)))),
    };
    let memory = match selected.profile.is_live {
        true => resources::live_memory_line(selected),
        false => resources::memory_line(selected),
    };
    let memory = memory.map(|line| text(&format!("Memory     {line}")));
    let gpus =
        resources::gpu_lines(selected).into_iter().map(|line| text(&format!("GPU        {line}")));
    [split].into_iter().chain(counters).chain(memory).chain(gpus).collect()
}

/// The most pressing warnings come first.
pub fn warnings(profile: &Profile, stage: &Stage, notices: &[String]) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Stage::Running { silent, is_all_silent } = stage
        && let Some(shortest) = silent.iter().map(|host| host.1).min()
    {
        let names: Vec<_> = silent.iter().take(NAMED_HOSTS).map(|host| &host.0[..]).collect();
        let more =
            silent.len().checked_sub(NAMED_HOSTS + 1).map(|more| format!(" and {} more", more + 1));
        let cause = if *is_all_silent {
            "the job was killed or stopped"
        } else {
            "its samples are missing"
        };
        let names = names.join(", ") + &more.unwrap_or_default();
        warnings.push(format!("{names} silent for {}: {cause}", clock(shortest.as_secs())));
    }
    let missing = &profile.run.missing_ranks;
    warnings
        .extend((!missing.is_empty()).then(|| {
            format!("no samples from rank {}", ranges(missing.iter().map(|rank| rank.0)))
        }));
    warnings.extend(
        (*stage == Stage::Ended && !profile.run.finished).then(|| "the run did not finish".into()),
    );
    warnings.extend(notices.iter().chain(&profile.warnings).cloned());
    warnings
}

pub fn warning_line(warnings: &[String]) -> Option<Line<'static>> {
    let count = if warnings.len() > 1 {
        format!(" 1/{} (? has all)", warnings.len())
    } else {
        String::new()
    };
    let style = Style::new().bold().fg(colour([215, 95, 0]));
    Some(text(&format!("Warning{count}: {}", warnings.first()?)).style(style))
}
