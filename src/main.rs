//! The `hpcrun-rs` command.

fn main() {
    hpcrun_rs::main()
}
