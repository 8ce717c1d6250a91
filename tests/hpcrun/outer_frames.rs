//! Stacks that outgrow the sample's copy, and are read while their thread stands still.

use crate::rig::{Profile, Sandbox};

/// The chains of `crossed.c` that never happen, without a label.
pub const CROSSED: &str =
    "caller_major;with_work_array;leaf_minor|caller_minor;with_work_array;leaf_major";

#[track_caller]
fn assert_never_crossed(profile: &Profile, what: &str) {
    assert!(profile.share("with_work_array;leaf_") > 0.9, "{what}: {:#?}", profile.stacks(""));
    assert!(profile.share(CROSSED) < 0.001, "{what}: {:#?}", profile.stacks(""));
}

/// Each call of the workload lasts about `steps` nanoseconds.
fn assert_read_on_time(mode: &str, all_steps: &[u32]) {
    let sandbox = Sandbox::alone("gcc -O2 -g src/crossed.c -o crossed");
    for &steps in all_steps {
        let (_, profile) = sandbox.record(&format!("-F 999 ./crossed {mode} {steps} 2"));
        assert_never_crossed(&profile, &format!("{mode} {steps}"));
        assert!(profile.share_of_stacks("broken") <= 0.01, "{:#}", profile.summary());
        let labelled = profile.share_of_stacks("uncertain");
        assert!(labelled < 0.05, "{mode} {steps}: {labelled} labelled");
    }
}

#[test]
fn direct_calls_never_get_a_caller_that_did_not_make_them() {
    assert_read_on_time("direct", &[300_000]);
}

#[test]
fn nor_do_brief_calls_by_pointer() {
    assert_read_on_time("pointer", &[5_000]);
}

#[test]
#[ignore = "long: 12 runs that need the machine alone"]
fn calls_of_any_length_never_get_a_false_caller() {
    assert_read_on_time("direct", &[2_000, 3_000, 5_000, 20_000, 5_000_000, 100_000_000]);
    assert_read_on_time("pointer", &[2_000, 3_000, 20_000, 300_000, 5_000_000, 100_000_000]);
}

#[test]
fn three_processes_on_one_cpu_never_get_a_false_caller() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/crossed.c -o crossed");
    let three = "for copy in 1 2 3; do ./crossed pointer 5000 0.7 & done; wait";
    let (_, profile) = sandbox.record(&format!("-F 999 taskset -c 0 sh -c '{three}'"));
    assert_never_crossed(&profile, "one CPU");
}

#[test]
fn a_reader_that_never_gets_the_cpu_in_time_gives_labelled_stacks() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/crossed.c -o crossed");
    sandbox.run(
        "./crossed direct 5000 100 & trap 'kill $!' EXIT
        chrt --idle 0 hpcrun-rs run -o late -F 999 --duration 2s -p $!",
    );
    let profile = sandbox.profile("late");
    assert_never_crossed(&profile, "an idle reader");
    profile.assert_mostly(r";main;caller_m..or;\[uncertain caller\];with_work_array;leaf_", 0.5);
}

#[test]
fn automatic_arrays_of_changing_sizes_are_passed_with_the_smallest_copy() {
    let sandbox =
        Sandbox::alone("gfortran -O2 -g -fstack-arrays -fno-inline src/automatic.f90 -o automatic");
    sandbox.run("ulimit -l 64; hpcrun-rs -o small -F 999 ./automatic 2");
    let profile = sandbox.profile("small");
    profile.assert_mostly("^_start;.*;automatic;blocks::solve_", 0.95);
    let false_chain =
        "pressure;blocks::sweep[^;]*;blocks::advect|tracer;blocks::sweep[^;]*;blocks::smooth";
    assert!(profile.share(false_chain) < 0.001, "{:#?}", profile.stacks(""));
    assert!(profile.share_of_stacks("recovered") > 0.95, "{:#}", profile.summary());
}

#[test]
#[ignore = "long: 2 runs that need the machine alone"]
fn a_call_by_pointer_at_the_same_depth_is_not_taken_for_the_caller() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/strays.c -o strays");
    let (_, seldom) = sandbox.record("./strays 5000000 200000000");
    assert!(seldom.share(";large") > 0.005);
    assert_eq!(seldom.share("other_caller;large"), 0.0);
    let (_, brief) = sandbox.record("./strays 300000 3000000");
    assert_eq!(brief.share("other_caller;large"), 0.0);
    assert!(
        brief.share("other_caller;.*large") < 0.1 * brief.share(";large"),
        "{:#?}",
        brief.stacks("")
    );
}
