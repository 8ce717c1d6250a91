//! Made-up MPI jobs with a known fault, and the profiles that sampling them gives.
//!
//! Each step of a job is a piece of computing and then an exchange. The exchange is with both neighbours
//! on a ring, or a collective call, or both. Every rank's computing varies by a few percent from step to
//! step, and now and then something else takes its CPU. The truth comes from running the same job again,
//! with the same noise, but without the time of transfers or with even work.

use crate::analysis::fixtures::Builder;
use crate::model::{Delay, Easing, Grid, Host, HostId, Profile, Rank, Span, Thread, Timeline};

const PERIOD: f64 = 1.0 / 499.0;
/// Like a real profile, a larger one is thinned. The limit is lower here, to keep the test quick.
const MOST_INSTANTS: f64 = 500_000.0;
/// So many steps of all ranks together are worked out. A longer run repeats them.
const MOST_STEPS: usize = 200_000;
const LINES: [&str; 6] = [
    "main:1 common:10",
    "main:1 common:11",
    "main:2 extra:20",
    "main:3 c/write",
    "main:4 mpi/MPI_Sendrecv",
    "main:5 mpi/MPI_Allreduce",
];
const EXTRA: usize = 2;
const OUTPUT: usize = 3;
const HALO: usize = 4;
const COLLECTIVE: usize = 5;

/// SplitMix64, which is quick even without optimisation.
#[derive(Clone)]
pub struct Random(pub u64);

impl Random {
    /// From 0 to 1.
    pub fn share(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed >> 11) as f64 / (1u64 << 53) as f64
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.share()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.share() * choices.len() as f64) as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The same ranks have more to do in every step.
    Imbalance,
    /// Other ranks have more to do in each step.
    Moving,
    /// Rank 0 writes in every step.
    Output,
    Transfer,
}

#[derive(Clone, Debug)]
pub struct Plan {
    seed: u64,
    ranks: usize,
    ranks_per_host: usize,
    /// The seconds of computing in a step.
    step: f64,
    steps: usize,
    /// How often those steps are run.
    rounds: usize,
    /// Each with its length, as a multiple of `step`.
    pub faults: Vec<(Fault, f64)>,
    late_ranks: usize,
    /// The further work is on a line of its own, and not more of the same.
    pub has_own_line: bool,
    has_halo: bool,
    steps_per_collective: usize,
    /// The standard deviation of the computing, as a share of it.
    noise: f64,
    is_eased: bool,
    clock_error: f64,
}

/// What is taken out of a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Nothing,
    IdealNetwork,
    EvenWork,
}

impl Plan {
    pub fn draw(seed: u64) -> Self {
        use Fault::*;
        let mut random = Random(seed);
        let ranks = 1usize << (1.0 + 10.0 * random.share()) as u32;
        let step = 10f64.powf(random.between(-4.0, 0.0));
        let kinds: &[&[Fault]] = &[
            &[],
            &[Imbalance],
            &[Moving],
            &[Moving],
            &[Transfer],
            &[Transfer],
            &[Output],
            &[Imbalance, Transfer],
            &[Transfer, Imbalance],
            &[Moving, Transfer],
            &[Transfer, Moving],
        ];
        let (size, kinds) = (random.between(0.6, 1.5), random.pick(kinds));
        // Of two faults, the first is clearly the larger. With two ranks, half of a lateness is waiting.
        let sizes = [size, size * random.between(0.2, 0.3)];
        let faults = kinds.iter().copied().zip(sizes);
        let faults = faults.map(|(kind, size)| {
            (kind, if kind == Transfer { size } else { size / (1.0 - 1.0 / ranks as f64) })
        });
        let has_halo = random.share() < 0.6;
        let is_eased = step > 0.003 && random.share() < 0.2;
        let seconds = random.between(5.0, 20.0) * if is_eased { 16.0 } else { 1.0 };
        let steps = ((seconds / step / 2.0) as usize).max(20);
        Self {
            seed,
            ranks,
            ranks_per_host: random.pick(&[4, 32, 64, 128, 128]).max(ranks / 32).min(ranks),
            step,
            steps: (steps.min(MOST_STEPS / ranks)).next_multiple_of(10),
            rounds: steps.div_ceil(MOST_STEPS / ranks),
            faults: faults.collect(),
            late_ranks: random.pick(&[1, 1, ranks.div_ceil(16), ranks.div_ceil(8)]),
            has_own_line: random.share() < 0.6,
            has_halo,
            steps_per_collective: if has_halo { random.pick(&[1, 1, 2, 5]) } else { 1 },
            noise: random.between(0.003, 0.015),
            is_eased,
            clock_error: random.pick(&[50e-6, 500e-6, 10e-3]),
        }
    }

    fn size(&self, kind: Fault) -> f64 {
        self.faults.iter().filter(|fault| fault.0 == kind).map(|fault| fault.1 * self.step).sum()
    }

    /// Runs one round of the job, and returns its elapsed seconds. `spend` is told until when a rank is on a line.
    pub fn run(&self, change: Change, mut spend: impl FnMut(usize, usize, f64)) -> f64 {
        let (mut random, ranks) = (Random(self.seed ^ 1 << 40), self.ranks);
        let transfer = if change == Change::IdealNetwork {
            0.0
        } else {
            self.size(Fault::Transfer) + 0.01 * self.step
        };
        let [steady, moving, output] =
            [Fault::Imbalance, Fault::Moving, Fault::Output].map(|kind| self.size(kind));
        let (mut clocks, mut work) = (vec![0.0; ranks], vec![[0.0; 3]; ranks]);
        let mut first_late = (random.share() * ranks as f64) as usize;
        for step in 1..=self.steps {
            if moving > 0.0 {
                first_late += 1 + (random.share() * (ranks - 1) as f64) as usize;
            }
            for (rank, work) in work.iter_mut().enumerate() {
                let jitter =
                    (random.share() + random.share() + random.share() - 1.5) * 2.0 * self.noise;
                let stall = if random.share() < 0.02 / ranks as f64 { 0.5 } else { 0.0 };
                let is_late = (rank + first_late).is_multiple_of(ranks / self.late_ranks);
                let more = if is_late { steady + moving } else { 0.0 };
                *work = [
                    self.step * (1.0 + jitter + stall),
                    more,
                    if rank == 0 { output } else { 0.0 },
                ];
            }
            let mean = work.iter().flatten().sum::<f64>() / ranks as f64;
            for (rank, (clock, &[common, more, output])) in clocks.iter_mut().zip(&work).enumerate()
            {
                if change == Change::EvenWork {
                    *clock += mean;
                    continue;
                }
                let further = if self.has_own_line { EXTRA } else { 1 };
                for (line, seconds) in
                    [(0, 0.4 * common), (1, 0.6 * common), (further, more), (OUTPUT, output)]
                {
                    *clock += seconds;
                    spend(rank, line, *clock);
                }
            }
            if self.has_halo {
                let arrived = clocks.clone();
                for (rank, clock) in clocks.iter_mut().enumerate() {
                    *clock = clock
                        .max(arrived[(rank + 1) % ranks])
                        .max(arrived[(rank + ranks - 1) % ranks])
                        + transfer;
                    spend(rank, HALO, *clock);
                }
            }
            if step % self.steps_per_collective == 0 || step == self.steps {
                let own = if self.has_halo { 0.0 } else { transfer };
                let end = clocks.iter().copied().fold(0.0, f64::max) + own;
                clocks.fill(end);
                (0..ranks).for_each(|rank| spend(rank, COLLECTIVE, end));
            }
        }
        clocks[0]
    }

    pub fn profile(&self) -> Profile {
        let (mut builder, mut random) = (Builder::default(), Random(self.seed ^ 2 << 40));
        let nodes = LINES.map(|line| builder.node(line));
        let mut pieces = vec![Vec::new(); self.ranks];
        let round =
            self.run(Change::Nothing, |rank, line, until| pieces[rank].push((until, nodes[line])));
        // The rounds differ a little in speed, and in which ranks take their turns.
        let mut starts = vec![0.0];
        (0..self.rounds)
            .for_each(|number| starts.push(starts[number] + round * random.between(0.99, 1.01)));
        let (elapsed, turn) =
            (starts[self.rounds], if self.size(Fault::Moving) > 0.0 { 7 } else { 0 });
        let period = if self.is_eased { 16.0 * PERIOD } else { PERIOD };
        let tick_seconds = period * (elapsed / period / (MOST_INSTANTS / self.ranks as f64)).ceil();
        let hosts = self.ranks.div_ceil(self.ranks_per_host);
        let error = if hosts > 1 { self.clock_error } else { 0.0 };
        let offsets: Vec<_> = (0..hosts).map(|_| random.between(-error, error)).collect();
        let threads = (0..self.ranks).map(|rank| {
            let host = rank / self.ranks_per_host;
            let change =
                random.between(0.02, 0.04) * if rank.is_multiple_of(2) { 1.0 } else { -1.0 };
            let (period, phase) = (period * (1.0 + change), period * random.share());
            let spans = (0..).map_while(|start| {
                let tick = f64::from(start) * tick_seconds;
                let delay = (phase - tick).rem_euclid(period);
                let time =
                    Some((tick + delay - offsets[host]).max(0.0)).filter(|&time| time < elapsed)?;
                let number = starts.partition_point(|&start| start <= time) - 1;
                let time = round * (time - starts[number]) / (starts[number + 1] - starts[number]);
                let pieces = &pieces[(rank + turn * number) % self.ranks];
                let node = pieces[pieces.partition_point(|piece| piece.0 < time)].1;
                // The timer's interrupt comes a few microseconds late.
                let delay = Delay::from_nanos((1e9 * delay + 4000.0 * random.share()) as u64);
                Some(Span { start, length: 1, node, phase: 1, in_kernel: false, delay })
            });
            let timeline = Timeline::new(spans.collect());
            Thread {
                rank: Rank(rank as u32),
                host: HostId(host as u32),
                timeline,
                ..Thread::default()
            }
        });
        let mut profile = builder.finish(threads.collect());
        let host = |_| Host { clock_error_nanos: Some((1e9 * error) as u64), ..Host::default() };
        profile.hosts = (0..hosts).map(host).collect();
        profile.grid = Grid { tick_nanos: (1e9 * tick_seconds) as u64, ..profile.grid };
        profile.run.frequency = 499;
        profile.run.easing =
            self.is_eased.then_some(Easing { after_nanos: 0, period_nanos: (1e9 * period) as u64 });
        profile
    }
}
