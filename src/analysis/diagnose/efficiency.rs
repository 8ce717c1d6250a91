//! The efficiencies of the POP methodology.

use super::lanes::Job;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Efficiency {
    pub parallel: f64,
    pub load_balance: f64,
    pub communication: f64,
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 1.0 }
}

fn mean_and_most(work: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    (work.clone().sum::<f64>() / work.clone().count().max(1) as f64, work.fold(0.0, f64::max))
}

impl Efficiency {
    fn new(load_balance: f64, communication: f64) -> Self {
        Self { parallel: load_balance * communication, load_balance, communication }
    }

    /// `work` is each party's, in the unit of `elapsed`.
    pub fn of(work: impl Iterator<Item = f64> + Clone, elapsed: f64) -> Self {
        let (mean, most) = mean_and_most(work);
        Self::new(ratio(mean, most), ratio(most, elapsed))
    }

    /// What is lost inside the ranks: the whole over its MPI part.
    pub fn of_threads(job: &Job, whole: Self, mpi: Self) -> Self {
        let teams =
            job.ranks.iter().map(|rank| mean_and_most(rank.lanes.iter().map(|lane| lane.work)));
        let (mean, most) = teams.fold((0.0, 0.0), |sum, team| (sum.0 + team.0, sum.1 + team.1));
        let load_balance = ratio(mean, most);
        Self::new(load_balance, ratio(whole.parallel, mpi.parallel * load_balance))
    }
}
