//! One merge on many ranks. Each reads its share of the journals, and rank 0 leads:
//!
//! ```text
//! rank 0     files           plan, work.N          profile
//! rank N           outline.N              parts.N
//! ```

mod messages;

use std::mem::take;

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use messages::{Files, Job, Outline};

use super::load::{list_journals, read_journals};
use super::plan::Assignment;
use super::reducer::Reducer;
use crate::store::{Directory, Exchange, JournalFile, Merged, NameSettings};

/// The ranks that a launcher has started, and this one among them.
pub struct MergeGroup {
    pub job: String,
    pub rank: u32,
    pub size: u32,
}

impl MergeGroup {
    /// How many ranks take part. The others have nothing to do.
    fn needed(&self, journals: usize) -> u32 {
        self.size.min(journals as u32).max(1)
    }

    /// Runs rank 0's `work`. The other ranks wait for it however long it takes, and stop once it is done.
    pub fn gather<T>(&self, directory: &Directory, work: impl FnOnce() -> T) -> T {
        let exchange = Exchange::new(directory, &self.job, 0);
        // Without the folder, `lead` fails, and says why.
        _ = exchange.create();
        let result = exchange.alive(work);
        directory.clear_exchanges();
        result
    }
}

/// Journals are dealt out like cards.
fn share(files: &[JournalFile], rank: u32, ranks: u32) -> Vec<JournalFile> {
    files.iter().skip(rank as usize).step_by(ranks as usize).cloned().collect()
}

/// Rank 0's side of the merge. Call it within [`MergeGroup::gather`].
pub fn lead(
    directory: &Directory,
    group: &MergeGroup,
    settings: &NameSettings,
    earlier: Option<&Merged>,
    progress: &ProgressBar,
) -> anyhow::Result<Merged> {
    let (exchange, files) = (Exchange::new(directory, &group.job, 0), list_journals(directory)?);
    let ranks = group.needed(files.len());
    let own = share(&files, 0, ranks);
    exchange
        .post("files", &[Files { files, ranks }])
        .with_context(|| format!("cannot write in {}", directory.path().display()))?;
    let mut journals = read_journals(directory, &own, progress)?;
    for rank in 1..ranks {
        for outline in exchange.fetch::<Outline>(&format!("outline.{rank}"), rank)? {
            if let Some(error) = outline.error {
                bail!(error);
            }
            journals.push(outline.into_journal());
        }
    }
    let reducer = Reducer::with_journals(directory, settings, journals);
    let mut state = reducer.prepare_to_finish(earlier, progress)?;

    let nodes = state.tree.values().to_vec();
    let job = [Job { plan: take(&mut state.plan), code: take(&mut state.code), nodes }];
    exchange.post("plan", &job)?;
    [Job { plan: state.plan, code: state.code, .. }] = job;
    let mut work = take(&mut state.work);
    for rank in 1..ranks {
        let theirs = work.extract_if(.., |(_, assignment)| assignment.file % ranks == rank);
        exchange.post(&format!("work.{rank}"), &theirs.map(|work| work.1).collect::<Vec<_>>())?;
    }
    let mut parts = state.plan.parts(work, &state.code, &state.tree, || progress.inc(1));
    for rank in 1..ranks {
        parts.extend(exchange.fetch(&format!("parts.{rank}"), rank)?);
    }
    Ok(state.finish(parts))
}

/// Whether the stored profile is of the journals as they are, and with these `settings`.
fn is_merged(directory: &Directory, settings: &NameSettings) -> bool {
    Merged::read_head(directory).zip(directory.journals().ok()).is_some_and(|(merged, journals)| {
        journals.iter().eq(merged.journals.iter().map(|then| &then.0))
            && merged.settings.over(Some(settings)) == merged.settings
    })
}

/// The other ranks' side of the merge. It fails only if no rank 0 has merged this directory, or is doing so.
pub fn help(
    directory: &Directory,
    group: &MergeGroup,
    settings: &NameSettings,
) -> anyhow::Result<()> {
    let (exchange, rank) = (Exchange::new(directory, &group.job, group.rank), group.rank);
    let is_spare = rank >= group.needed(directory.journals()?.len());
    let is_settled = || is_spare && (exchange.is_open() || is_merged(directory, settings));
    let Files { files, ranks } = match exchange.fetch_unless::<Files>("files", 0, is_settled) {
        Err(_) if is_merged(directory, settings) => return Ok(()),
        listed => listed?.pop().unwrap_or_default(),
    };
    if rank >= ranks {
        return Ok(());
    }
    let helped = exchange.alive(|| {
        let (own, outline) = (share(&files, rank, ranks), format!("outline.{rank}"));
        let mut journals = match read_journals(directory, &own, &ProgressBar::hidden()) {
            Ok(journals) => journals,
            Err(error) => return exchange.post(&outline, &[Outline::failed(&error)]),
        };
        exchange.post(&outline, &journals.iter_mut().map(Outline::of).collect::<Vec<_>>())?;
        let assignments = exchange.fetch::<Assignment>(&format!("work.{rank}"), 0)?;
        let job = exchange.fetch::<Job>("plan", 0)?.pop().context("it has no plan")?;
        let work = assignments.into_iter().map(|assignment| {
            Some((take(journals.get_mut((assignment.file / ranks) as usize)?), assignment))
        });
        let work = work.collect::<Option<_>>().context("it has assigned another rank's journal")?;
        let parts = job.plan.parts(work, &job.code, &job.nodes.into_iter().collect(), || {});
        exchange.post(&format!("parts.{rank}"), &parts)
    });
    // Rank 0 has gone on without us, and says why.
    helped.or_else(|error| if exchange.is_open() { Err(error) } else { Ok(()) })
}
