//! Kernel settings that must not be changed on the machine itself, in a guest with an older kernel.

use serde_json::Value;

use crate::rig::{Sandbox, unpacked};

const SCRIPT: &str = r#"
record() {
    as_user "hpcrun-rs -qo $1 -F 199 sh -c 'deep 2000 2; true'" >/dev/null
    echo "=== $1"; as_user hpcrun-rs summary $1 --format json
}
echo 2 >/proc/sys/kernel/perf_event_paranoid
echo 1 >/proc/sys/kernel/yama/ptrace_scope
record ancestors
as_user "hpcrun-rs -qo asleep sh -c '/bin/sleep 2; true'"
echo "=== asleep"; as_user hpcrun-rs report asleep --metric wall --thread 1 --by module --format json
echo 1 >/proc/sys/kernel/perf_event_paranoid
as_user "hpcrun-rs -qo kernel -F 199 dd if=/dev/zero of=/dev/null bs=1M count=1500" 2>/dev/null
echo "=== kernel"; as_user hpcrun-rs report kernel --by module --format json
echo 2 >/proc/sys/kernel/perf_event_paranoid
echo 2 >/proc/sys/kernel/yama/ptrace_scope
record forbidden
echo "=== doctor"; as_user hpcrun-rs doctor
echo 4 >/proc/sys/kernel/perf_event_paranoid
echo "=== paranoid"; as_user hpcrun-rs true; echo "status $?"
echo 1 >/proc/sys/kernel/yama/ptrace_scope
record at_4
echo 3 >/proc/sys/kernel/perf_event_paranoid
record at_3
"#;

#[test]
#[ignore = "long: boots a kernel in an emulator"]
fn yama_and_perf_event_paranoid() {
    let sandbox = Sandbox::with("gcc -O2 -g src/deep.c -o deep");
    std::fs::write(sandbox.path("script"), SCRIPT).unwrap();
    let boot =
        format!("guest '{}' script ./deep $(command -v hpcrun-rs)", unpacked("kernel").display());
    let output = sandbox.start_as_root(&boot).wait().succeeded("the guest").stdout;
    let part = |name: &str| {
        let mut parts = output.split("=== ").filter_map(|part| part.strip_prefix(name));
        parts.next().unwrap_or_else(|| panic!("no {name} in {output}"))
    };
    let json = |name| serde_json::from_str::<Value>(part(name)).unwrap();
    let share = |summary: &Value, kind| {
        summary["stacks"][kind].as_f64().unwrap() / summary["samples"].as_f64().unwrap()
    };

    let (ancestors, forbidden) = (json("ancestors"), json("forbidden"));
    assert!(
        share(&ancestors, "recovered") > 0.85 && share(&ancestors, "broken") < 0.01,
        "{ancestors:#}"
    );
    assert!(share(&forbidden, "broken") > 0.85, "{forbidden:#}");
    assert!(
        forbidden["warnings"].to_string().contains("this system forbids reading the rest"),
        "{forbidden:#}"
    );
    assert_eq!(
        json("asleep")["rows"][0]["name"],
        "busybox",
        "a wrapper says where its grandchild sleeps"
    );
    assert_eq!(json("kernel")["rows"][0]["name"], "[kernel]");
    assert!(json("kernel")["rows"][0]["module"].is_string(), "its frames have names");
    assert!(part("doctor").contains("kernel.yama.ptrace_scope=1"), "{output}");
    assert!(
        part("paranoid").contains("perf_event_paranoid is 4")
            && part("paranoid").contains("ptrace_scope=1")
            && part("paranoid").contains("status 125"),
        "{output}"
    );
    for summary in ["at_3", "at_4"].map(json) {
        assert!(summary["sampler"] == "ptrace" && share(&summary, "broken") < 0.05, "{summary:#}");
    }
}

/// Each run is as another user, since the kernel takes a while to release what io_uring has locked.
const IO_URING: &str = r#"
echo 2 >/proc/sys/kernel/perf_event_paranoid
ulimit -l 8192
for id in 1 2 3 4 5 6; do echo "u$id:x:100$id:100$id::/tmp:/bin/sh" >>/etc/passwd; done
try() { su $2 -c "ulimit -l $3; $4" >/dev/null 2>/tmp/$1; echo "$1: status $?"; }
try alone u1 8192 'pinned 8100'
try too_much u2 8192 'pinned 8300'
try profiled u3 8192 'hpcrun-rs -o a pinned 8100'
try with_counters u4 2048 'hpcrun-rs -o b -e page-faults pinned 1950'
try small u6 64 'hpcrun-rs -o d pinned 32'
try tight u5 32 'hpcrun-rs -o c pinned 4'
cat /tmp/tight a/*.log
"#;

#[test]
#[ignore = "long: boots a kernel in an emulator"]
fn the_job_keeps_its_locked_memory_on_an_older_kernel_that_shares_the_account() {
    let sandbox = Sandbox::with("gcc src/pinned.c -o pinned");
    std::fs::write(sandbox.path("script"), IO_URING).unwrap();
    let boot = format!(
        "guest '{}' script ./pinned $(command -v hpcrun-rs)",
        unpacked("older-kernel").display()
    );
    let output = sandbox.start_as_root(&boot).wait().succeeded("the guest").stdout;
    let statuses = "alone: status 0\ntoo_much: status 1\nprofiled: status 0\nwith_counters: status 0\nsmall: status 0\n";
    assert!(output.contains(statuses) && output.contains("rings of 4096 KB,"), "{output}");
    assert!(
        output.contains("tight: status 1") && output.contains("too small for both"),
        "{output}"
    );
}

/// The first job fills the whole host, and the second its control group.
const OUT_OF_MEMORY: &str = r#"
echo 2 >/proc/sys/kernel/perf_event_paranoid
record() {
    as_user "hpcrun-rs -qo $1 -F 199 holding $2" >/dev/null 2>&1
    echo "=== $1"; as_user hpcrun-rs summary $1 --format json
    echo "=== text of $1"; as_user hpcrun-rs summary $1
}
record host endless
mkdir -p /cgroup; mount -t cgroup2 none /cgroup; echo +memory >/cgroup/cgroup.subtree_control
mkdir -p /cgroup/job/task; echo 200M >/cgroup/job/memory.max; echo $$ >/cgroup/job/task/cgroup.procs
record cgroup endless
"#;

#[test]
#[ignore = "long: boots a kernel in an emulator"]
fn a_job_that_runs_out_of_memory_gets_that_verdict() {
    let sandbox = Sandbox::with("gcc -O1 -g src/holding.c -o holding");
    std::fs::write(sandbox.path("script"), OUT_OF_MEMORY).unwrap();
    let boot = format!(
        "guest '{}' script ./holding $(command -v hpcrun-rs)",
        unpacked("kernel").display()
    );
    let output = sandbox.start_as_root(&boot).wait().succeeded("the guest").stdout;
    let part =
        |name: &str| output.split("=== ").find_map(|part| part.strip_prefix(name)).expect(&output);
    for (name, limit) in [("host", "of the host's"), ("cgroup", "of the cgroup's limit of 200 MB")]
    {
        let summary: Value = serde_json::from_str(part(name)).expect(&output);
        let [peak, most] =
            ["peak_bytes", "limit_bytes"].map(|key| summary["memory"][key].as_f64().unwrap());
        assert!(
            summary["first_failure"]["out_of_memory"] == true && peak > 0.5 * most,
            "{summary:#}"
        );
        let text =
            part(&format!("text of {name}")).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            ["ran out of memory", "of it from lose (", limit].iter().all(|own| text.contains(own)),
            "{text}"
        );
    }
}
