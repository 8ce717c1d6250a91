//! Large jobs, made by repeating a real one's journal on many hosts and for a long time.

use std::path::Path;

use rustc_hash::FxHashMap;

use crate::model::{NodeId, Rank, Span, Thinning};
use crate::store::{Batch, Directory, Journal, JournalTail, Manifest, Owner, RankKey, Track};
use crate::workloads::draw;

const FLUSH_NANOS: u64 = 400_000_000;
/// The batches of a run's start and of its end, which are not repeated.
const UNSTEADY: usize = 3;
/// More threads and processes than the real run has.
const ID_SPACE: u32 = 64;

pub struct Replay {
    manifest: Manifest,
    /// The real batches, with their timelines.
    batches: Vec<Batch>,
    /// For each thread, the path of each of its spans.
    paths: FxHashMap<u32, Vec<NodeId>>,
    real_ranks: u32,
    pub hosts: u32,
    pub ranks_per_host: u32,
}

impl Replay {
    /// `profile` must have one journal.
    pub fn of(profile: &Path, hosts: u32, ranks_per_host: u32) -> Self {
        let directory = Directory::at(profile);
        let path = profile.join(&directory.journals().expect("it is there")[0].name);
        let mut batches = JournalTail::new(path.clone()).read(u64::MAX).expect("it is whole");
        let journal = Journal::read(&path).expect("it is whole");
        let period = 1_000_000_000 / u64::from(batches[0].host.frequency);
        let mut paths = FxHashMap::<u32, Vec<_>>::default();
        for track in journal.sums.threads.into_values().flat_map(|own| own.tracks) {
            paths
                .entry(track.thread)
                .or_default()
                .extend(track.timeline.iter().map(|span| span.node));
            let at =
                batches.partition_point(|batch| batch.host.now <= track.ticks().start * period);
            batches.get_mut(at).into_iter().for_each(|batch| batch.tracks.push(track.clone()));
        }
        batches.truncate(batches.len() - UNSTEADY);
        let mut manifest = Manifest::read(&directory).ok().flatten().expect("it is there");
        manifest.end = None;
        Self {
            manifest,
            batches,
            paths,
            real_ranks: journal.ranks.len() as u32,
            hosts,
            ranks_per_host,
        }
    }

    /// Keeps one tick of the timelines in `stride`, as the collector does in a long run.
    #[allow(dead_code)]
    pub fn thin(&mut self, stride: u32) {
        for batch in &mut self.batches {
            batch.host.stride = stride;
            for track in &mut batch.tracks {
                *track = Track::joined(track.thread, stride, std::slice::from_ref(track));
            }
        }
    }

    /// Returns each host's journal, with no chunk yet.
    pub fn start(&self, path: &Path) -> Vec<std::fs::File> {
        let directory = Directory::at(path);
        let journals = (0..self.hosts)
            .map(|host| directory.create_journal(&format!("n{host}"))?.file().try_clone());
        let journals = journals.collect::<Result<_, _>>().expect("they can be made");
        self.manifest.create(&directory).expect("it can be made");
        journals
    }

    /// The chunk that `host` writes at its flush number `flush`.
    pub fn chunk(&self, host: u32, flush: usize) -> Vec<u8> {
        let steady = self.batches.len() - UNSTEADY;
        let index = if flush < UNSTEADY { flush } else { UNSTEADY + (flush - UNSTEADY) % steady };
        let (real, later) = (&self.batches[index], (flush - index) as u64 * FLUSH_NANOS);
        let mut batch = Batch { host: real.host.clone(), ..Batch::default() };
        if flush == index {
            (batch.first_node, batch.nodes) = (real.first_node, real.nodes.clone());
            (batch.images, batch.counters) = (real.images.clone(), real.counters.clone());
        }
        (batch.host.name, batch.host.now) = (format!("n{host}"), real.host.now + later);
        let later_ticks = later * u64::from(real.host.frequency) / 1_000_000_000;
        for copy in 0..self.ranks_per_host / self.real_ranks {
            let first = host * self.ranks_per_host + copy * self.real_ranks;
            let key = |key: &RankKey| RankKey { rank: Rank(first + key.rank.0), ..key.clone() };
            let (mut own, shift) = (real.clone(), copy * ID_SPACE);
            // Drawn anew, since copies would compress far better than real ranks do.
            for track in &mut own.tracks {
                let paths = &self.paths[&track.thread];
                let spans = (0..).zip(track.timeline.unpack()).map(|(index, span)| {
                    let drawn = draw([first, track.thread, flush as u32, index]) as usize;
                    Span { node: paths[drawn % paths.len()], ..span }
                });
                let later =
                    Thinning { first: track.thinning.first + later_ticks, ..track.thinning };
                *track = Track::new(track.thread + shift, later, spans.collect(), [].into());
            }
            for rank in &mut own.ranks {
                (rank.key, rank.world_size) =
                    (key(&rank.key), Some(self.hosts * self.ranks_per_host));
            }
            for thread in &mut own.threads {
                thread.rank = key(&thread.rank);
                for id in [&mut thread.id, &mut thread.process, &mut thread.target] {
                    *id += shift;
                }
            }
            own.processes.iter_mut().for_each(|process| process.id += shift);
            own.times.iter_mut().for_each(|times| times.thread += shift);
            for ((owner, _), _) in &mut own.readings {
                let (Owner::Thread(id) | Owner::Target(id)) = owner;
                *id += shift;
            }
            batch.ranks.append(&mut own.ranks);
            batch.processes.append(&mut own.processes);
            batch.threads.append(&mut own.threads);
            batch.times.append(&mut own.times);
            batch.tracks.append(&mut own.tracks);
            batch.readings.append(&mut own.readings);
        }
        batch.to_chunk().expect("it can be packed")
    }
}
