//! Kernel settings that limit or widen what a user may see.

use crate::guest::{Cpu, Guest};

#[test]
fn yama_and_perf_event_paranoid() {
    let guest = Guest::with(
        Cpu::Signing,
        "$GCC src/bigframe.c -o bigframe
        printf '#!/bin/sh\n./bigframe 7001 0.3\ntrue\n' >job; chmod +x job",
    );
    guest.boot(
        "setting yama/ptrace_scope 1
        record ancestors ./job
        setting yama/ptrace_scope 2
        record forbidden ./job
        setting perf_event_paranoid 1
        record kernel dd if=/dev/zero of=/dev/null bs=1M count=300
        setting perf_event_paranoid 3
        record refused touch out/started",
    );
    let ancestors = guest.profile("ancestors");
    ancestors.assert_mostly("^_start;.*;main;caller_m[a-z]+;with_work_array;kernel$", 0.9);
    assert!(ancestors.share_of_stacks("broken") < 0.02, "{:#}", ancestors.summary());
    guest.profile("forbidden").assert_mostly(r"^\[broken stack\];\[live stack not readable\]", 0.9);
    guest.profile("kernel").assert_mostly(";el0_svc;.*;ksys_read;vfs_read", 0.8);

    let refused = guest.ran("refused");
    assert_eq!(refused.status.code(), Some(125), "{refused:#?}");
    assert!(refused.stderr.contains("perf_event_paranoid is 3"), "{refused:#?}");
    assert!(!guest.sandbox.path("out/started").exists());
}
