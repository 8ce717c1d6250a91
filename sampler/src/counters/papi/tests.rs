//! The encodings here are those that libpfm gives the events in PAPI's own table.

use regex::Regex;

use crate::counters::presets::{self, Family, TABLES};

const OURS_ALONE: &str = "PAPI has no such preset";

/// A preset's encodings, each repeated by its weight, and its difference from PAPI.
fn counted(stem: &str, preset: &str) -> (Vec<u64>, Option<String>) {
    let (family, name) = (Family::load(stem), format!("PAPI_{preset}"));
    let terms = family.preset(&name).unwrap().1;
    let configs =
        terms.flat_map(|(weight, event)| vec![family.events[event].config; weight as usize]);
    (configs.collect(), family.papi.difference(&name).map(Into::into))
}

fn refusal(stem: &str, preset: &str) -> String {
    Family::load(stem).preset(&format!("PAPI_{preset}")).err().unwrap()
}

#[test]
fn these_presets_count_what_papi_counts() {
    let zen4_and_5 = ["amd-zen4", "amd-zen5"];
    let rapids = ["intel-sapphirerapids", "intel-graniterapids"];
    let cases: &[(&[&str], &str, &[u64])] = &[
        (&["intel-skylake-server", "intel-icelake", "intel-tigerlake"], "L2_TCM", &[0x4f2e]),
        (&["intel-skylake-server"], "BR_MSP", &[0x01c5]),
        (&["intel-skylake-server"], "TLB_DM", &[0x0108, 0x0149]),
        (&["intel-skylake-server"], "L1_LDM", &[0xe124]),
        (&["intel-icelake", "intel-sapphirerapids"], "BR_MSP", &[0x11c5]),
        (&["intel-icelake", "intel-alderlake-p"], "LST_INS", &[0x81d0, 0x82d0]),
        (&rapids, "L2_TCM", &[0x4f2e]),
        (&rapids, "L2_DCM", &[0x0821]),
        (&rapids, "L2_TCA", &[0x0151, 0xe424]),
        (&rapids, "VEC_INS", &[0xfcc7, 0x1ccf]),
        (&rapids, "VEC_DP", &[0x04c7 | 0x10c7 | 0x40c7]),
        (&rapids, "FP_INS", &[0x03c7 | 0xfcc7, 0x03cf | 0x1ccf]),
        (&["amd-zen2", "amd-zen5"], "TLB_DM", &[0xff45]),
        (&["amd-zen3"], "L2_DCH", &[0xf064]),
        (&zen4_and_5, "FP_INS", &[0x0f0a, 0xf00a]),
        (&zen4_and_5, "VEC_INS", &[0xf00a]),
        (&zen4_and_5, "FMA_INS", &[0x040a, 0x400a]),
        (&zen4_and_5, "FAD_INS", &[0x010a, 0x100a]),
        (&zen4_and_5, "FML_INS", &[0x030a, 0x300a]),
        (&zen4_and_5, "FDV_INS", &[0x050a, 0x500a]),
        (&zen4_and_5, "FSQ_INS", &[0x060a, 0x600a]),
        (&["neoverse-n1", "neoverse-n2"], "L2_DCA", &[0x50, 0x51]),
        (&["neoverse-v2"], "L2_DCA", &[0x16]),
        (&["neoverse-v2"], "L2_DCM", &[0x17]),
        (&["neoverse-v2"], "L2_TCM", &[0x17]),
        (&["neoverse-v2"], "L2_DCR", &[0x50]),
        (&["neoverse-v2"], "L2_DCW", &[0x51]),
        (&["neoverse-v2"], "L2_LDM", &[0x52]),
        (&["neoverse-v2"], "L2_STM", &[0x53]),
        (&["neoverse-v2"], "BR_MSP", &[0x22]),
        (&["neoverse-v2"], "REF_CYC", &[0x4004]),
    ];
    for &(stems, preset, configs) in cases {
        for stem in stems {
            assert_eq!(counted(stem, preset), (configs.to_vec(), None), "{stem} {preset}");
        }
    }
}

#[test]
fn these_presets_say_how_they_differ() {
    let cases: &[(&str, &str, &[u64], &str)] = &[
        ("intel-icelake", "L2_DCM", &[0x08b0, 0x04b0], "cannot subtract"),
        ("intel-icelake", "L2_TCA", &[0xe724], "instruction fetches twice"),
        ("intel-icelake", "VEC_DP", &[0x54c7], "includes scalar"),
        ("intel-skylake", "L2_DCW", &[0xe224], "hits twice"),
        ("intel-icelake", "L2_DCW", &[0xe224], OURS_ALONE),
        ("amd-zen5", "L2_ICA", &[0x1060], "prefetcher"),
        ("amd-zen4", "REF_CYC", &[0x1_0000_0120], OURS_ALONE),
        ("neoverse-v1", "REF_CYC", &[0x4004], OURS_ALONE),
        ("neoverse-n2", "BR_MSP", &[0x22], "speculative"),
        ("neoverse-v2", "TLB_DM", &[0x34], "walks for instructions"),
    ];
    for &(stem, preset, expected, words) in cases {
        let (configs, difference) = counted(stem, preset);
        assert_eq!(configs, expected, "{stem} {preset}");
        assert!(difference.is_some_and(|text| text.contains(words)), "{stem} {preset}");
    }
}

#[test]
fn a_refusal_says_why_and_what_to_count_instead() {
    for (stem, preset, words) in [
        ("intel-icelake", "BR_UCN", "PAPI_BR_INS - PAPI_BR_CN"),
        ("amd-zen3", "FP_INS", "operations, not instructions; try PAPI_FP_OPS"),
        ("neoverse-v2", "L2_DCH", "PAPI_L2_DCA - PAPI_L2_DCM"),
        ("a64fx", "FPU_IDL", "not idle ones; try FL_COMP_WAIT"),
        ("generic", "L2_DCM", "no table of its events"),
    ] {
        let found = refusal(stem, preset);
        assert!(found.contains(words), "{stem} {preset}: {found}");
    }
}

#[test]
fn every_preset_that_papi_has_is_counted_or_has_a_reason() {
    let meanings = presets::meanings();
    for (stem, _) in TABLES {
        let Family { presets, lacks, papi, .. } = Family::load(stem);
        let is_unknown_to_papi =
            ["-e", "-n", "forest", "arm", "generic"].map(|end| stem.ends_with(end));
        assert_eq!(papi.presets.is_none(), is_unknown_to_papi.contains(&true), "{stem}");
        for name in papi.presets.iter().flatten() {
            let has_reason = lacks.get(name).is_some_and(|reason| !reason.is_empty());
            assert!(meanings.contains_key(name), "{stem} {name}");
            assert!(presets.contains_key(name) || has_reason, "{stem} {name}");
        }
        for (name, difference) in &papi.differences {
            assert!(presets.contains_key(name) && difference.contains("PAPI"), "{stem} {name}");
        }
    }
}

#[test]
fn what_a_reason_recommends_can_be_counted_on_that_family() {
    // Names with a colon are libpfm's.
    let names = Regex::new(r"\b[A-Z0-9]+_[A-Z0-9_.:]*[A-Z0-9]").unwrap();
    for (stem, _) in TABLES {
        let family = Family::load(stem);
        let named = family.lacks.values().flat_map(|reason| names.find_iter(reason));
        for name in named.map(|found| found.as_str()).filter(|name| !name.contains(':')) {
            let is_there = family.presets.contains_key(name) || family.events.contains_key(name);
            assert!(is_there, "{stem} {name}");
        }
    }
}
