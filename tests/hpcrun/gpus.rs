//! GPUs, against a library with the answers and the errors that NVML documents.

use serde_json::json;

use crate::memory::finding;
use crate::rig::{Sandbox, marked_line, number};

fn with_library() -> Sandbox {
    Sandbox::with(
        "gcc -O2 -shared -fPIC src/nvml.c -o libnvidia-ml.so.1; gcc -O2 -g -DPROGRAM src/nvml.c -o app",
    )
}

#[test]
fn devices_have_their_use_their_ranks_and_the_lines_that_leave_them_idle() {
    let sandbox = with_library();
    sandbox.run("LD_LIBRARY_PATH=$PWD hpcrun-rs -o run mpiexec.openmpi -n 2 ./app");
    let profile = sandbox.profile("run");
    let mut gpus = profile.summary()["gpus"].take();
    let busy = number(&gpus, "/0/busy_share");
    assert!((0.2..0.5).contains(&busy) && gpus.as_array().unwrap().len() == 2, "{gpus:#}");
    let first = ["model", "ranks", "peak_bytes", "capacity_bytes"].map(|key| gpus[0][key].take());
    assert_eq!(first, [json!("Model <1>"), json!([0, 1]), json!(3u64 << 30), json!(16u64 << 30)]);
    let findings = profile.json("diagnose")["findings"].to_string();
    assert!(findings.contains("GPU 1 ran nothing, while ranks 0-1 shared GPU 0"), "{findings}");
    let host_line =
        format!("while the host was in prepare (nvml.c:{})", marked_line("nvml.c", "prepare"));
    assert!(
        findings.contains(&host_line) && finding(&profile, "idle_gpu").starts_with("Idle GPU"),
        "{findings}"
    );
}

#[test]
fn a_failing_driver_costs_one_note_and_nothing_else() {
    let sandbox = with_library();
    for (fault, devices, note) in [
        ("driver", 0, Some("GPUs were not measured")),
        ("hang", 0, None),
        ("lost", 2, Some("GPU 1 was no longer measured")),
        ("partitioned", 2, None),
    ] {
        sandbox.run(&format!(
            "NVML_FAULT={fault} LD_LIBRARY_PATH=$PWD hpcrun-rs -o {fault} sleep 1.2"
        ));
        let profile = sandbox.profile(fault);
        let (summary, warnings) = (profile.summary(), profile.warnings());
        assert_eq!(
            (summary["gpus"].as_array().unwrap().len(), warnings.len()),
            (devices, note.iter().len()),
            "{summary:#}"
        );
        assert!(
            summary["finished"] == true && note.is_none_or(|note| warnings[0].contains(note)),
            "{summary:#}"
        );
    }
}
