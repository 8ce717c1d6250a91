//! The time of all workers as one thread, and of all helpers as another, which makes queries of a
//! large job quick.

use rayon::prelude::*;

use crate::model::{Costs, PathSums, Thread};

fn sum_of<'a>(all: impl Iterator<Item = &'a Costs>) -> Costs {
    let mut sums = PathSums::default();
    all.for_each(|costs| sums.add_all(costs.iter()));
    sums.take()
}

/// The workers' sum, and then the helpers'.
fn pool<'a>(threads: impl Iterator<Item = &'a Thread> + Clone) -> [Thread; 2] {
    [false, true].map(|is_helper| {
        let own = threads.clone().filter(|thread| thread.is_helper == is_helper);
        let costs = sum_of(own.clone().map(|thread| &thread.costs));
        let waits = sum_of(own.map(|thread| &thread.waits));
        Thread { is_helper, costs, waits, ..Thread::default() }
    })
}

/// Like `pool`, on all cores.
pub fn pool_many(threads: &[Thread]) -> [Thread; 2] {
    let shares = threads.par_chunks(threads.len().div_ceil(rayon::current_num_threads()).max(1));
    let pools: Vec<_> = shares.map(|some| pool(some.iter())).collect();
    pool(pools.iter().flatten())
}
