//! The efficiencies of the POP method (<https://pop-coe.eu/node/69>).
//!
//! ```text
//! parallel      = load balance * communication       = mean useful time / elapsed time
//! load balance  = mean useful time / longest useful time
//! communication = serialisation * transfer           = longest useful time / elapsed time
//! serialisation = longest useful time / elapsed time with an ideal network
//! transfer      = elapsed time with an ideal network / elapsed time
//! ```
//!
//! Useful time is the time outside MPI and the runtimes of threads. For a hybrid job, the MPI part takes
//! all of a rank's time outside MPI as useful, and the OpenMP part is the factor that remains.

use super::worker_timelines::Job;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Efficiency {
    pub parallel: f64,
    pub load_balance: f64,
    pub communication: f64,
    pub serialisation: f64,
    pub transfer: f64,
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 1.0 }
}

fn mean_and_most(work: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    (work.clone().sum::<f64>() / work.clone().count().max(1) as f64, work.fold(0.0, f64::max))
}

impl Efficiency {
    fn new(load_balance: f64, communication: f64, transfer: f64) -> Self {
        let (parallel, transfer) = (load_balance * communication, transfer.max(communication));
        Self {
            parallel,
            load_balance,
            communication,
            serialisation: ratio(communication, transfer),
            transfer,
        }
    }

    /// `useful` has the useful time of each rank or worker, and `ideal` is the elapsed time without any
    /// transfer. Both are in the unit of `elapsed`.
    pub fn of(useful: impl Iterator<Item = f64> + Clone, ideal: f64, elapsed: f64) -> Self {
        let (mean, most) = mean_and_most(useful);
        Self::new(ratio(mean, most), ratio(most, elapsed), ratio(ideal, elapsed))
    }

    /// The OpenMP part: the efficiency of the whole job divided by its MPI part.
    pub fn of_threads(job: &Job, whole: Self, mpi: Self) -> Self {
        let teams = job
            .ranks
            .iter()
            .map(|rank| mean_and_most(rank.workers.iter().map(|worker| worker.useful)));
        let (mean, most) = teams.fold((0.0, 0.0), |sum, team| (sum.0 + team.0, sum.1 + team.1));
        let load_balance = ratio(mean, most);
        let communication = ratio(whole.parallel, mpi.parallel * load_balance);
        Self::new(load_balance, communication, ratio(whole.transfer, mpi.transfer))
    }
}
