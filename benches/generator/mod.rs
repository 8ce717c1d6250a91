//! The journals of a large job of five minutes, from the call tree and timelines of a real one.

use std::path::Path;

use rayon::prelude::*;

use crate::model::{CallTree, Delay, Exit, Id, NodeId, Rank, Span, StackCounts, Thinning};
use crate::store::{
    Batch, Directory, Journal, Manifest, Outcome, RankKey, RankRecord, RawFrame, ThreadRecord,
    Times, Track,
};
use crate::workloads::draw;

pub const THREADS_PER_HOST: u32 = 128;
const PATHS: usize = 500;
const PERIOD: u64 = 1_000_000_000 / 499;
const TICKS: u64 = 300 * 499;

/// A thread of the real job.
struct Model {
    /// Each path's share of its samples.
    shares: Vec<(NodeId, f64)>,
    /// At each tick.
    paths: Vec<NodeId>,
}

pub struct Generator {
    real: Journal,
    manifest: Manifest,
    /// For each real rank, its main thread and then its workers.
    ranks: Vec<Vec<Model>>,
}

/// From 0 to 1.
fn chance<const N: usize>(seed: [u32; N]) -> f64 {
    draw(seed) as f64 / u64::MAX as f64
}

/// A host's own numbering of the real paths, in the order in which it meets them.
struct Paths<'a> {
    real: &'a Journal,
    tree: CallTree<RawFrame>,
    known: Vec<Option<NodeId>>,
}

impl Paths<'_> {
    fn of(&mut self, real: NodeId) -> NodeId {
        self.known[real.index()].unwrap_or_else(|| {
            let node = self.real.nodes[real.index()].1;
            let parent = node.parent.map(|parent| self.of(parent));
            *self.known[real.index()].insert(self.tree.child(parent, node.label))
        })
    }
}

impl Generator {
    /// `profile` must have one journal.
    pub fn of(profile: &Path) -> Self {
        let directory = Directory::at(profile);
        let real =
            Journal::read(&profile.join(&directory.journals().expect("it is there")[0].name))
                .expect("it is whole");
        let model = |thread: &ThreadRecord| {
            let own =
                real.sums.threads.get(&thread.id).filter(|own| own.stacks.samples() > 1000)?;
            let shares = own
                .on_cpu
                .iter()
                .map(|(node, nanos)| (node, nanos as f64 / own.on_cpu.total() as f64));
            let paths = own
                .tracks
                .iter()
                .flat_map(|track| track.timeline.unpack())
                .flat_map(|span| span.ticks().map(move |_| span.node));
            Some(Model { shares: shares.collect(), paths: paths.collect() })
        };
        let ranks = real.ranks.iter().map(|rank| {
            real.threads
                .values()
                .filter(|thread| thread.rank == rank.key)
                .filter_map(model)
                .collect()
        });
        let mut manifest = Manifest::read(&directory).ok().flatten().expect("it is there");
        manifest.end = None;
        Self { ranks: ranks.collect(), real, manifest }
    }

    /// Returns the mean number of paths of a thread.
    pub fn write(&self, path: &Path, hosts: u32, threads_per_rank: u32) -> f64 {
        let directory = Directory::at(path);
        let paths = (0..hosts).into_par_iter().map(|host| {
            let (batch, mut journal) = (
                self.batch(host, hosts, threads_per_rank),
                directory.create_journal(&format!("n{host}")).expect("it can be made"),
            );
            batch
                .to_chunk()
                .and_then(|chunk| journal.append(&chunk))
                .and_then(|()| journal.close())
                .expect("there is room");
            batch.times.iter().map(|times| times.on_cpu.iter().count()).sum::<usize>()
        });
        let paths = paths.sum::<usize>();
        self.manifest.create(&directory).expect("it can be made");
        paths as f64 / f64::from(hosts * THREADS_PER_HOST)
    }

    fn batch(&self, host: u32, hosts: u32, threads_per_rank: u32) -> Batch {
        let (real, mut batch) =
            (&self.real, Batch { host: self.real.host.clone(), ..Batch::default() });
        // The collector's rule: twice this host's share of a profile's ticks, or fewer.
        let stride = (TICKS * u64::from(hosts * THREADS_PER_HOST))
            .div_ceil(2 * crate::model::JOB_INSTANTS)
            .next_power_of_two();
        let (started, ranks_per_host) =
            (real.ranks[0].started, THREADS_PER_HOST / threads_per_rank);
        let first = (started / PERIOD).next_multiple_of(stride);
        (batch.host.name, batch.host.now, batch.host.cores) =
            (format!("n{host}"), started + TICKS * PERIOD, THREADS_PER_HOST);
        (batch.host.frequency, batch.host.stride, batch.images) =
            (499, stride as u32, real.images.values().cloned().collect());
        let mut paths =
            Paths { real, tree: CallTree::default(), known: vec![None; real.nodes.len()] };
        for id in 0..THREADS_PER_HOST {
            let (process, number) = (id / threads_per_rank, id % threads_per_rank);
            let rank = host * ranks_per_host + process;
            let (key, models) = (
                RankKey { world: String::new(), rank: Rank(rank) },
                &self.ranks[rank as usize % self.ranks.len()],
            );
            let model = &models[(number as usize).min(models.len() - 1)];
            // Ranks differ in which rare paths they have, in the weight of each, and in how far they lag.
            let mut chosen: Vec<_> = model
                .shares
                .iter()
                .map(|&(node, share)| (-chance([rank, id, node.0]).ln() / share, node, share))
                .collect();
            chosen.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            let weight = |node: NodeId| {
                (0.7 + 0.3 * chance([rank])) * (0.7 + 0.3 * chance([node.0, rank, id]))
            };
            let counts = chosen.iter().take(PATHS).map(|&(_, node, share)| {
                (paths.of(node), (share * weight(node) * TICKS as f64).ceil() as u64 * PERIOD)
            });
            let on_cpu: crate::model::Costs = counts.collect();
            let spans = (0..(TICKS / stride) as u32).map(|start| {
                let at = draw([start]) as usize % model.paths.len() + draw([rank]) as usize % 16;
                let node = paths.of(model.paths[at % model.paths.len()]);
                // Each thread's samples drift against the ticks.
                let delay = Delay::from_nanos(u64::from(id + start) * 61_000 % 2_000_000);
                Span { start, length: 1, node, phase: 1, in_kernel: false, delay }
            });
            batch.tracks.push(Track::new(
                id,
                Thinning { first, stride },
                spans.collect(),
                [].into(),
            ));
            let (cpu_nanos, stacks) = (
                on_cpu.total() / 100 * 101,
                StackCounts { exact: on_cpu.total() / PERIOD, ..Default::default() },
            );
            batch.times.push(Times { thread: id, stacks, on_cpu, ..Times::default() });
            let (pid, tid, creator) = (
                (1000 + id - number) as i32,
                (1000 + id) as i32,
                (number > 0).then_some(id - number),
            );
            let (cpus, name) = ([id].into_iter().collect(), "lmp".into());
            batch.threads.push(ThreadRecord {
                id,
                rank: key.clone(),
                process,
                pid,
                tid,
                name,
                cpu_nanos,
                creator,
                cpus,
                ..Default::default()
            });
            let (world_size, ended, outcome) = (
                Some(hosts * ranks_per_host),
                Some(batch.host.now),
                Some(Outcome { exit: Some(Exit::SUCCESS), ..Outcome::default() }),
            );
            batch.ranks.extend((number == 0).then(|| RankRecord {
                key,
                world_size,
                ended,
                outcome,
                ..real.ranks[0].clone()
            }));
        }
        Batch { nodes: paths.tree.into_values(), ..batch }
    }
}
