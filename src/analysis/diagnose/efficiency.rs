//! The efficiencies of the POP method (<https://pop-coe.eu>).
//!
//! Load balance is the workers' mean useful work over the largest. Communication efficiency is the
//! largest work over the elapsed time, MPI's start included. Parallel efficiency is their product.
//! For a hybrid job, the MPI part treats all of a rank's time outside MPI as work, and the OpenMP
//! part is the factor that remains.

use super::worker_timelines::Job;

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

    /// `work` has the useful work of each rank or worker, in the unit of `elapsed`.
    pub fn of(work: impl Iterator<Item = f64> + Clone, elapsed: f64) -> Self {
        let (mean, most) = mean_and_most(work);
        Self::new(ratio(mean, most), ratio(most, elapsed))
    }

    /// The OpenMP part: the efficiency of the whole job divided by its MPI part.
    pub fn of_threads(job: &Job, whole: Self, mpi: Self) -> Self {
        let teams = job
            .ranks
            .iter()
            .map(|rank| mean_and_most(rank.workers.iter().map(|worker| worker.work)));
        let (mean, most) = teams.fold((0.0, 0.0), |sum, team| (sum.0 + team.0, sum.1 + team.1));
        let load_balance = ratio(mean, most);
        Self::new(load_balance, ratio(whole.parallel, mpi.parallel * load_balance))
    }
}
