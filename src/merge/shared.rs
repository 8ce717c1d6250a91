//! One merge on many ranks. Each reads its share of the journals, and rank 0 leads:
//!
//! ```text
//! rank 0     files           plan, work.N          profile
//! rank N           outline.N              parts.N
//! ```

use std::mem::take;

use anyhow::{Context, anyhow};
use indicatif::ProgressBar;

use super::draft::Draft;
use super::plan::{Assignment, Plan};
use super::{HostJournal, earlier_files, list, read_journals};
use crate::store::{Directory, Exchange, Journal, JournalFile, Merged, NameSettings};

/// The ranks that a launcher has started, and this one among them.
pub struct Crew {
    pub job: String,
    pub rank: u32,
    pub size: u32,
}

impl Crew {
    /// How many take part. The others have nothing to do.
    fn needed(&self, journals: usize) -> u32 {
        self.size.min(journals as u32).max(1)
    }

    /// For rank 0: the others wait for it, however long `work` takes, and stop once that is done.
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

/// For rank 0, within [`Crew::gather`].
pub fn lead(
    directory: &Directory,
    crew: &Crew,
    settings: &NameSettings,
    earlier: Option<&Merged>,
    progress: &ProgressBar,
) -> anyhow::Result<Merged> {
    let (exchange, files) = (Exchange::new(directory, &crew.job, 0), list(directory)?);
    let ranks = crew.needed(files.len());
    exchange
        .post("files", &[(&files, ranks)])
        .with_context(|| format!("cannot write in {}", directory.path().display()))?;
    let mut shares =
        vec![read_journals(directory, &share(&files, 0, ranks), progress)?.into_iter()];
    for rank in 1..ranks {
        let outlines =
            exchange.fetch::<Result<Journal, String>>(&format!("outline.{rank}"), rank)?;
        shares.push(
            outlines
                .into_iter()
                .collect::<Result<Vec<_>, _>>()
                .map_err(|error| anyhow!(error))?
                .into_iter(),
        );
    }
    let read = (0..files.len()).map(|file| shares[file % ranks as usize].next());
    let read = read.collect::<Option<_>>().context("a rank left out a journal")?;
    let mut draft = Draft::new(directory, (&files, read), settings, earlier, progress)?;

    exchange.post("plan", &[&draft.plan])?;
    let mut work = take(&mut draft.work);
    for rank in 1..ranks {
        let theirs = work
            .extract_if(.., |(_, assignment)| assignment.file % ranks as usize == rank as usize);
        exchange.post(&format!("work.{rank}"), &theirs.map(|work| work.1).collect::<Vec<_>>())?;
    }
    let mut parts = draft.plan.parts(work, || progress.inc(1));
    for rank in 1..ranks {
        parts.extend(exchange.fetch(&format!("parts.{rank}"), rank)?);
    }
    Ok(draft.finish(parts, earlier_files(earlier)))
}

/// Whether the stored profile is of the journals as they are, and with these `settings`.
fn is_merged(directory: &Directory, settings: &NameSettings) -> bool {
    Merged::read_head(directory).zip(directory.journals().ok()).is_some_and(|(merged, journals)| {
        journals.iter().eq(merged.journals.iter().map(|then| &then.0))
            && merged.settings.over(Some(settings)) == merged.settings
    })
}

/// For the other ranks. It fails only if no rank 0 has merged this directory, or is doing so.
pub fn help(directory: &Directory, crew: &Crew, settings: &NameSettings) -> anyhow::Result<()> {
    let (exchange, rank) = (Exchange::new(directory, &crew.job, crew.rank), crew.rank);
    let is_spare = rank >= crew.needed(directory.journals()?.len());
    let is_settled = || is_spare && (exchange.is_open() || is_merged(directory, settings));
    let (files, ranks) =
        match exchange.fetch_unless::<(Vec<JournalFile>, u32)>("files", 0, is_settled) {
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
            Err(error) => return exchange.post(&outline, &[Err::<(), _>(format!("{error:#}"))]),
        };
        exchange.post(&outline, &journals.iter().map(Ok::<_, ()>).collect::<Vec<_>>())?;
        let assignments = exchange.fetch::<Assignment>(&format!("work.{rank}"), 0)?;
        let plan = exchange.fetch::<Plan>("plan", 0)?.pop().context("it has no plan")?;
        let work = assignments.into_iter().map(|assignment| {
            let mut journal = take(journals.get_mut(assignment.file / ranks as usize)?);
            Some((HostJournal { host: journal.host.take()?, journal }, assignment))
        });
        let work = work.collect::<Option<_>>().context("it has assigned another rank's journal")?;
        exchange.post(&format!("parts.{rank}"), &plan.parts(work, || {}))
    });
    // Rank 0 has gone on without us, and says why.
    helped.or_else(|error| if exchange.is_open() { Err(error) } else { Ok(()) })
}
