//! Profiles that move between the two architectures.

use crate::guest::{Cpu, Guest};

const VIEWS: [&str; 4] = ["report", "tree", "annotate", "export --format folded --internals"];

#[test]
fn each_architecture_reads_and_merges_what_the_other_recorded() {
    // Stubs and imported functions are named from the machine code, which the merge must decode.
    let guest = Guest::with(
        Cpu::Signing,
        "$GCC src/frames.c -o for_arm
        gcc -O2 -g src/frames.c -o for_x86
        hpcrun-rs -o x86 ./for_x86 plt
        mkdir libraries; cp $(ldd for_x86 | grep -o '/[^ ]*') libraries
        cp -r x86 x86_journals; rm x86_journals/profile",
    );
    let mut script = String::from(
        "record arm ./for_arm plt 0.2
        chown -R nobody x86_journals
        run merge hpcrun-rs merge --debug-dir libraries x86_journals
        mv x86_journals out\n",
    );
    for (index, view) in VIEWS.iter().enumerate() {
        script += &format!("run arm{index} hpcrun-rs {view} out/arm\n");
        script += &format!("run x86{index} hpcrun-rs {view} x86\n");
    }
    guest.boot(&script);

    let (sandbox, arm) = (&guest.sandbox, guest.profile("arm"));
    let x86 = sandbox.profile("x86");
    for (index, view) in VIEWS.iter().enumerate() {
        for (name, profile) in [("arm", &arm), ("x86", &x86)] {
            let in_guest = guest.ran(&format!("{name}{index}")).succeeded(view).stdout;
            assert!(in_guest.contains("run_plt"), "{name} {view}: {in_guest}");
            assert_eq!(profile.show(view), in_guest, "{name} {view}");
        }
    }

    guest.ran("merge").succeeded("the guest's merge");
    sandbox.run(
        "cp -r out/arm arm_journals; rm arm_journals/profile
        hpcrun-rs merge --debug-dir /usr/aarch64-linux-gnu/lib arm_journals",
    );
    arm.assert_mostly(";run_plt;strlen@plt$", 0.02);
    assert_eq!(sandbox.profile("arm_journals").stacks("--internals"), arm.stacks("--internals"));
    // Only the host may have debug information for its libc.
    let in_program = |name| {
        let stacks = sandbox.profile(name).stacks("--internals").into_iter();
        let ours = stacks.filter(|(stack, _)| stack.ends_with("plt"));
        ours.filter_map(|(stack, seconds)| {
            Some((stack.split_once(";main;")?.1.to_owned(), seconds))
        })
        .collect::<Vec<_>>()
    };
    assert!(!in_program("x86").is_empty());
    assert_eq!(in_program("out/x86_journals"), in_program("x86"));
    sandbox.profile("out/x86_journals").assert_mostly(";run_plt;strlen(@plt|;)", 0.1);
}
