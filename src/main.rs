//! A sampling profiler for MPI and OpenMP programs. See `docs/architecture.md` for the layout.

mod analysis;
mod cli;
mod collect;
mod export;
mod launch;
mod link;
mod merge;
mod model;
mod store;
mod view;

fn main() {
    cli::main()
}
