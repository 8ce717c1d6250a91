//! Who waits for whom: ranks in MPI, and each rank's threads in OpenMP.

use std::collections::BTreeMap;

use super::blame::{Blame, Delay, Party, Sums, Turn};
use super::lanes::{Cell, Doing, Job, RankLanes, SiteId};
use crate::analysis::category::Detail;

/// All in ticks of one thread.
#[derive(Default)]
pub struct Waiting {
    pub mpi: Blame,
    pub barriers: Blame,
    pub serial: Delay,
    pub locks: Delay,
    /// At barriers, for threads that a lock has held up.
    pub behind_locks: Delay,
    /// In `MPI_Init` and `MPI_Finalize`.
    pub starting: f64,
    /// Each rank's ticks outside MPI.
    pub outside_mpi: Vec<f64>,
    pub io: Sums<SiteId>,
    pub blocked: Sums<SiteId>,
}

/// A rank waits only while none of its threads works.
fn rank_turn(rank: &RankLanes, tick: usize) -> Turn {
    let with = |wanted: fn(Doing) -> bool| rank.at(tick).filter(move |cell| wanted(cell.doing));
    let active = with(|doing| matches!(doing, Doing::Work | Doing::Io));
    // Taking each in turn is a fair draw.
    if let Some(cell) = active.clone().nth(tick % active.count().max(1)) {
        Turn::Busy(cell.site)
    } else if let Some(cell) = with(|doing| matches!(doing, Doing::Mpi(_))).next() {
        Turn::Waiting(cell.site)
    } else if matches!(rank.lanes[0].cells[tick].doing, Doing::Starting | Doing::Unknown) {
        Turn::Absent
    } else {
        with(|doing| !matches!(doing, Doing::Absent | Doing::Unknown))
            .next()
            .map_or(Turn::Absent, |cell| Turn::Busy(cell.site))
    }
}

impl Waiting {
    pub fn of(job: &Job) -> Self {
        let (mut waiting, mut ranks) = (Self::default(), Vec::new());
        for rank in &job.ranks {
            let turns: Vec<_> = (0..job.ticks).map(|tick| rank_turn(rank, tick)).collect();
            let weight = rank.lanes.len() as f64;
            waiting
                .outside_mpi
                .push(turns.iter().filter(|turn| matches!(turn, Turn::Busy(_))).count() as f64);
            for cell in rank.lanes.iter().flat_map(|lane| &lane.cells) {
                match cell.doing {
                    Doing::Starting => waiting.starting += weight,
                    Doing::Io => waiting.io.add(cell.site, 1.0),
                    Doing::Blocked => waiting.blocked.add(cell.site, 1.0),
                    _ => {}
                }
            }
            if rank.uses_openmp() {
                waiting.add_team(rank, &turns);
            }
            ranks.push(Party { who: (rank.rank, 0), weight, turns });
        }
        waiting.mpi.add(&ranks);
        waiting.mpi.discard_beats();
        waiting.barriers.discard_beats();
        // Whoever has left a critical section waits at the next barrier for those still queueing.
        let (held, queueing) =
            (waiting.locks.causes().first().map(|cause| cause.0), waiting.locks.total());
        let is_for_lock = |delay: &Delay| {
            delay.causes().first().map(|cause| cause.0) == held && delay.total() < 2.0 * queueing
        };
        let (behind, rest): (BTreeMap<_, _>, _) = std::mem::take(&mut waiting.barriers.delays)
            .into_iter()
            .partition(|(_, delay)| is_for_lock(delay));
        behind.values().for_each(|delay| waiting.behind_locks.absorb(delay));
        waiting.barriers.delays = rest;
        waiting.mpi.shared.0.retain(|&site, ticks| {
            let is_ending = job.site(site).doing == Doing::Mpi(Detail::StartUp);
            waiting.starting += if is_ending { *ticks } else { 0.0 };
            !is_ending
        });
        waiting
    }

    fn add_team(&mut self, rank: &RankLanes, rank_turns: &[Turn]) {
        let who = |lane: usize| (rank.rank, rank.lanes[lane].threads[0].number);
        let party = |lane| Party {
            who: who(lane),
            weight: 1.0,
            turns: vec![Turn::Absent; rank_turns.len()],
        };
        let mut parties: Vec<_> = (0..rank.lanes.len()).map(party).collect();
        // A worker's sample can be from the region just before or after a brief serial stretch. For
        // each such, one of its waits during a region is really from the stretch.
        let mut misplaced = vec![Vec::<SiteId>::new(); rank.lanes.len()];
        for tick in (0..rank_turns.len()).filter(|&tick| matches!(rank_turns[tick], Turn::Busy(_)))
        {
            let (master, cells) = (rank.lanes[0].cells[tick], rank.at(tick).enumerate());
            // The master's own sample decides, so this holds for stretches of any length.
            if master.doing.is_busy() && !master.is_in_region {
                let is_own_thread = |cell: &Cell| cell.doing.is_busy() && !cell.is_in_region;
                for (lane, cell) in cells.skip(1).filter(|(_, cell)| !is_own_thread(cell)) {
                    misplaced[lane].extend(cell.doing.is_busy().then_some(cell.site));
                    self.serial.waited.add(who(lane), 1.0);
                    self.serial.waited_at.add(master.site, 1.0);
                    self.serial.charge(master.site, who(0), 1.0);
                }
                continue;
            }
            let busy = cells.clone().filter(|(_, cell)| cell.doing.is_busy());
            for (lane, cell) in cells {
                parties[lane].turns[tick] = match cell.doing {
                    Doing::OpenMp(Detail::Lock) => {
                        self.locks.waited.add(who(lane), 1.0);
                        self.locks.waited_at.add(cell.site, 1.0);
                        let each = 1.0 / busy.clone().count() as f64;
                        busy.clone().for_each(|(holder, cell)| {
                            self.locks.charge(cell.site, who(holder), each)
                        });
                        Turn::Absent
                    }
                    Doing::OpenMp(_) => {
                        misplaced[lane].pop().map_or(Turn::Waiting(cell.site), Turn::Busy)
                    }
                    Doing::Absent | Doing::Unknown => Turn::Absent,
                    _ => Turn::Busy(cell.site),
                };
            }
        }
        self.barriers.add(&parties);
    }

    pub fn delays(&self) -> impl Iterator<Item = &Delay> {
        let blamed = self.mpi.delays.values().chain(self.barriers.delays.values());
        blamed.chain([&self.serial, &self.locks, &self.behind_locks])
    }
}
