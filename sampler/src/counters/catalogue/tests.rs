//! Tests on made-up hosts, each of which is a tree of files.

use std::fs;

use tempfile::TempDir;

use super::*;

/// Paths that start with `@` are under the event sources. The tree must outlive the catalogue.
fn host(files: &[(&str, &str)]) -> (Catalogue, TempDir) {
    let root = TempDir::new().unwrap();
    for (path, text) in files {
        let path = root.path().join(path.replace('@', "sys/bus/event_source/devices/"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    (Catalogue::under(root.path()), root)
}

fn zen3() -> (Catalogue, TempDir) {
    host(&[
        (
            "proc/cpuinfo",
            "vendor_id\t: AuthenticAMD\ncpu family\t: 25\nmodel\t\t: 1\nmodel name\t: EPYC",
        ),
        ("@cpu/type", "4"),
        ("@cpu/format/event", "config:0-7,32-35"),
        ("@cpu/format/umask", "config:8-15"),
        ("@cpu/format/inv", "config:23"),
        ("@cpu/format/ldlat", "config1:0-15"),
        ("@cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
        ("@amd_l3/type", "11"),
        ("@amd_l3/cpumask", "0"),
    ])
}

fn alder_lake() -> (Catalogue, TempDir) {
    host(&[
        ("proc/cpuinfo", "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 151"),
        ("@cpu_core/type", "4"),
        ("@cpu_core/cpus", "0-1"),
        ("@cpu_atom/type", "10"),
        ("@cpu_atom/cpus", "2-3"),
    ])
}

fn configs(catalogue: &Catalogue, name: &str) -> Vec<(u32, [u64; 3])> {
    let terms = catalogue.define(name).unwrap().sums.into_iter().flatten();
    terms.map(|(_, encoding)| (encoding.kind, encoding.config)).collect()
}

fn refusal(catalogue: &Catalogue, name: &str) -> (bool, String) {
    let error = catalogue.define(name).unwrap_err();
    (matches!(error, CounterError::Unknown(_)), error.to_string())
}

#[test]
fn every_form_of_name_is_encoded_in_any_case() {
    let (catalogue, _tree) = zen3();
    for (name, kind, config) in [
        ("papi_tot_ins", 0, [1, 0, 0]),
        ("Page-Faults", 1, [2, 0, 0]),
        ("l1-DCACHE-load-misses", 3, [0x10000, 0, 0]),
        ("R01C2", 4, [0x1c2, 0, 0]),
        ("CPU/Event=0x1C0, umask = 2,inv/", 4, [0x1_0080_02c0, 0, 0]),
        ("cpu/config=0x55/u", 4, [0x55, 0, 0]),
        ("MEM-LOADS", 4, [0x1cd, 3, 0]),
        ("cpu/mem-loads,ldlat=30/", 4, [0x1cd, 30, 0]),
    ] {
        assert_eq!(configs(&catalogue, name), [(kind, config)], "{name}");
    }
}

#[test]
fn only_the_user_is_counted_unless_that_would_count_nothing() {
    let (catalogue, _tree) = zen3();
    let modes = |name| {
        let encoding = &catalogue.define(name).unwrap().sums[0][0].1;
        (!encoding.skips_user, encoding.counts_kernel)
    };
    let found = ["cycles", "cycles:K", "r76:uk", "context-switches"].map(modes);
    assert_eq!(found, [(true, false), (false, true), (true, true), (true, true)]);
}

#[test]
fn a_refusal_names_its_cause() {
    let ((zen, _tree), (guest, _other)) =
        (zen3(), host(&[("proc/cpuinfo", "flags : sse hypervisor")]));
    for (catalogue, name, is_unknown, cause) in [
        (&zen, "PAPI_TOT_INST", true, "nearest names are PAPI_TOT_INS,"),
        (&zen, "tot_cyc", true, "nearest names are PAPI_TOT_CYC,"),
        (&zen, "cpu/evnt=1/", true, "fields are event, inv, ldlat, umask"),
        (&zen, "cpu/umask=0x100/", true, "does not fit"),
        (&zen, "cpu/event=x/", true, "not a number"),
        (&zen, "cpu/event=1", true, "pmu/field=value"),
        (&zen, "PAPI_DP_OPS", false, "on this CPU (AMD Zen 3)"),
        (&zen, "amd_l3/config=1/", false, "whole socket"),
        (&guest, "PAPI_TOT_CYC", false, "virtual machine"),
        (&guest, "l2_rqsts.miss", false, "virtual machine"),
        (&zen, "l1d_cache_refill", false, "does not have the event"),
        (&guest, "cpu/event=1/", false, "virtual machine"),
    ] {
        let found = refusal(catalogue, name);
        assert!(found.0 == is_unknown && found.1.contains(cause), "{name}: {found:?}");
    }
}

#[test]
fn a_hybrid_cpu_counts_on_both_kinds_of_core_or_says_why_not() {
    let (catalogue, _tree) = alder_lake();
    assert_eq!(
        configs(&catalogue, "PAPI_TOT_INS"),
        [(0, [10 << 32 | 1, 0, 0]), (0, [4 << 32 | 1, 0, 0])]
    );
    assert_eq!(configs(&catalogue, "rc0"), [(10, [0xc0, 0, 0]), (4, [0xc0, 0, 0])]);
    let misses = catalogue.define("PAPI_L2_TCM").unwrap();
    let (small, large) = (&misses.sums[0][0].1, &misses.sums[1][0].1);
    assert!(small.runs_on(2) && !small.runs_on(0) && large.runs_on(0) && !misses.skips_cores);
    assert_ne!(small.config, large.config);
    assert!(refusal(&catalogue, "PAPI_DP_OPS").1.contains("E-core"));
    assert!(catalogue.define("cpu_core/config=0xc0/").unwrap().skips_cores);
}

#[test]
fn an_arm_core_counts_only_the_common_events_that_it_lists() {
    let (catalogue, _tree) = host(&[
        ("sys/devices/system/cpu/cpu0/regs/identification/midr_el1", "0x00000000411fd401"),
        ("@armv8_pmuv3_0/type", "8"),
        ("@armv8_pmuv3_0/cpus", "0-63"),
        ("@armv8_pmuv3_0/format/event", "config:0-15"),
        ("@armv8_pmuv3_0/events/l1d_cache_refill", "event=0x0003"),
    ]);
    assert_eq!(configs(&catalogue, "PAPI_L1_DCM"), [(8, [3, 0, 0])]);
    assert!(refusal(&catalogue, "PAPI_L1_DCA").1.contains("does not have the event L1D_CACHE"));
    // Its vectors are twice the 128 bits that the event counts in.
    let flops = catalogue.define("PAPI_FP_OPS").unwrap();
    let mut weights: Vec<_> = flops.sums[0].iter().map(|term| (term.1.config[0], term.0)).collect();
    weights.sort_unstable();
    assert_eq!(weights, [(0x80c0, 2), (0x80c1, 1)]);
}

#[test]
fn the_list_says_where_a_preset_differs_from_papi() {
    let ((zen, _tree), (hybrid, _other)) = (zen3(), alder_lake());
    let difference = |catalogue: &Catalogue, name: &str| {
        catalogue.list().into_iter().find(|row| row.name == name).unwrap().papi_difference
    };
    for name in ["PAPI_TOT_INS", "PAPI_BR_MSP", "PAPI_DP_OPS", "cycles"] {
        assert_eq!(difference(&zen, name), None, "{name}");
    }
    assert!(difference(&zen, "PAPI_L2_TCM").unwrap().contains("no such preset"));
    assert!(difference(&hybrid, "PAPI_TOT_INS").unwrap().contains("only on the P-cores"));
}

#[test]
fn a_later_cpu_does_not_inherit_an_event_that_it_dropped_or_moved() {
    let intel = |model| {
        let cpuinfo = format!("vendor_id : GenuineIntel\ncpu family : 6\nmodel : {model}");
        host(&[("proc/cpuinfo", &cpuinfo), ("@cpu/type", "4")])
    };
    let ((skylake, _tree), (sapphire_rapids, _other)) = (intel(0x55), intel(0x8f));
    let name = "ITLB_MISSES.MISS_CAUSES_A_WALK";
    assert_eq!(configs(&skylake, name), [(4, [0x0185, 0, 0])]);
    assert!(refusal(&sapphire_rapids, name).1.contains("does not have the event"));
    assert_eq!(configs(&sapphire_rapids, "L2_LINES_IN.ALL"), [(4, [0x1f25, 0, 0])]);
}
