//! PAPI's presets for each CPU family, from the tables in `presets/`.
//!
//! A table gives the encodings of a family's events, and each preset as a weighted sum of those. It
//! can extend another table, and then lists only what differs.

use std::collections::BTreeMap;

use regex::Regex;
use serde::Deserialize;

use super::papi::Papi;

macro_rules! tables {
    ($($stem:literal)*) => { &[$(($stem, include_str!(concat!("../../presets/", $stem, ".toml")))),*] };
}

/// The first table that matches a core is used, so those for one kind of core come first.
pub(super) const TABLES: &[(&str, &str)] = tables!(
    "intel-alderlake-e" "intel-arrowlake-e" "intel-arrowlake-p" "intel-lunarlake-e"
    "intel-meteorlake-e" "a64fx" "amd-zen2" "amd-zen3" "amd-zen4" "amd-zen5" "intel-alderlake-n"
    "intel-alderlake-p" "intel-graniterapids" "intel-icelake" "intel-sapphirerapids"
    "intel-sierraforest" "intel-skylake-server" "intel-skylake" "intel-tigerlake" "neoverse-n1"
    "neoverse-n2" "neoverse-n3" "neoverse-v1" "neoverse-v2" "neoverse-v3" "arm" "generic"
);

#[derive(Debug, Deserialize)]
pub(super) struct Event {
    pub config: u64,
    #[cfg(test)]
    pub libpfm: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Family {
    pub name: String,
    extends: Option<String>,
    /// A pattern for the CPUs that the table serves.
    cpus: Option<String>,
    pmu: Option<String>,
    #[cfg(test)]
    pub libpfm: Option<String>,
    pub events: BTreeMap<String, Event>,
    /// Events of the extended table that this family does not have.
    dropped_events: Vec<String>,
    pub presets: BTreeMap<String, String>,
    notes: BTreeMap<String, String>,
    /// For each preset that the family cannot count, the reason.
    pub lacks: BTreeMap<String, String>,
    /// The reason for any preset that neither `presets` nor `lacks` names. It is not inherited.
    lacks_others: Option<String>,
    pub papi: Papi,
    #[serde(skip)]
    pub is_arm: bool,
}

fn parse<T: for<'a> Deserialize<'a>>(text: &str) -> T {
    toml::from_str(text).expect("the tests read every table")
}

/// What each preset means, on any CPU.
pub(super) fn meanings() -> BTreeMap<String, String> {
    parse(include_str!("../../presets/meanings.toml"))
}

/// Whether any family has an event of this name, in upper case.
pub(super) fn is_an_event_somewhere(name: &str) -> bool {
    let entry = format!("\n\"{name}\" = ");
    TABLES.iter().any(|(_, text)| text.contains(&entry))
}

impl Family {
    pub fn of(cpu: &str, pmu: &str) -> Self {
        let serves = |text: &str| {
            // Only the head of each table is parsed, since this runs at every start.
            let head: Self = parse(text.split("\n[").next().unwrap_or_default());
            let pattern = head.cpus.and_then(|cpus| Regex::new(&format!("(?i)^({cpus})$")).ok());
            head.pmu.is_none_or(|own| own == pmu) && pattern.is_some_and(|p| p.is_match(cpu))
        };
        let stem = TABLES.iter().find(|(_, text)| serves(text)).map_or("generic", |table| table.0);
        Self { is_arm: cpu.starts_with("arm-"), ..Self::load(stem) }
    }

    pub fn load(stem: &str) -> Self {
        let table = TABLES.iter().find(|table| table.0 == stem);
        let mut family: Self = parse(table.expect("the tests follow every `extends`").1);
        let Some(base) = family.extends.as_deref().map(Self::load) else { return family };
        let is_own =
            |name: &String| family.presets.contains_key(name) || family.lacks.contains_key(name);
        let [presets, lacks] = [base.presets, base.lacks]
            .map(|table| table.into_iter().filter(|(name, _)| !is_own(name)).collect::<Vec<_>>());
        family.papi.inherit(base.papi, is_own);
        family.presets.extend(presets);
        family.lacks.extend(lacks);
        family.notes = base.notes.into_iter().chain(family.notes).collect();
        family.events = base.events.into_iter().chain(family.events).collect();
        family.events.retain(|name, _| !family.dropped_events.contains(name));
        family
    }

    /// A preset's formula for people to read, and its weights and events. The error says why this
    /// family lacks the preset.
    pub fn preset(
        &self,
        name: &str,
    ) -> Result<(String, impl Iterator<Item = (u32, &str)>), String> {
        let formula = self.presets.get(name).ok_or_else(|| {
            let reason = self.lacks.get(name).or(self.lacks_others.as_ref());
            let reason = reason.map_or("no event is known to count it", |why| why);
            format!("on this CPU ({}), {reason}.", self.name)
        })?;
        let terms = formula.split('+').map(|term| {
            let weighted = term.split_once('*');
            let weighted =
                weighted.and_then(|(weight, event)| Some((weight.trim().parse().ok()?, event)));
            let (weight, event) = weighted.unwrap_or((1, term));
            (weight, event.trim())
        });
        let note = self.notes.get(name).map(|note| format!(" ({note})")).unwrap_or_default();
        Ok((format!("{formula}{note}"), terms))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::counters::{generic, libpfm};

    const FAMILY_VARIABLE: &str = "PRESET_FAMILY";

    #[test]
    fn every_table_is_used_and_every_term_is_defined() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/presets")).unwrap();
        assert_eq!(files.count(), TABLES.len() + 1);
        let (meanings, generic) = (meanings(), generic::all());
        for (stem, _) in TABLES {
            let family = Family::load(stem);
            assert!(
                family
                    .lacks
                    .keys()
                    .chain(family.notes.keys())
                    .all(|name| meanings.contains_key(name)),
                "{stem}"
            );
            for name in family.presets.keys() {
                assert!(
                    meanings.contains_key(name) && !family.lacks.contains_key(name),
                    "{stem} {name}"
                );
                for (_, event) in family.preset(name).unwrap().1 {
                    let is_generic = generic.iter().any(|one| one.names[0] == event);
                    assert!(is_generic || family.events.contains_key(event), "{stem} {event}");
                }
            }
        }
    }

    #[test]
    fn each_cpu_finds_its_family() {
        for (cpu, pmu, stem) in [
            ("GenuineIntel-6-55", "cpu", "intel-skylake-server"),
            ("GenuineIntel-6-8F", "cpu", "intel-sapphirerapids"),
            ("GenuineIntel-6-97", "cpu_core", "intel-alderlake-p"),
            ("GenuineIntel-6-97", "cpu_atom", "intel-alderlake-e"),
            ("GenuineIntel-6-3F", "cpu", "generic"),
            ("AuthenticAMD-23-31", "cpu", "amd-zen2"),
            ("AuthenticAMD-25-1", "cpu", "amd-zen3"),
            ("AuthenticAMD-25-11", "cpu", "amd-zen4"),
            ("AuthenticAMD-26-2", "cpu", "amd-zen5"),
            ("arm-0x41-0xd4f", "armv8_pmuv3_0", "neoverse-v2"),
            ("arm-0x46-0x001", "armv8_pmuv3_0", "a64fx"),
            ("arm-0x41-0xd07", "armv8_pmuv3", "arm"),
        ] {
            assert_eq!(Family::of(cpu, pmu).name, Family::load(stem).name, "{cpu}");
        }
    }

    /// libpfm takes its CPU from the environment, once, so this test runs itself for each family.
    #[test]
    #[cfg_attr(not(target_arch = "x86_64"), ignore = "this libpfm has no x86 tables")]
    fn encodings_agree_with_libpfm() {
        if let Ok(stem) = std::env::var(FAMILY_VARIABLE) {
            assert!(libpfm::is_installed(), "libpfm4 is missing. Run the tests with scripts/test.");
            let mut family = Family::load(&stem);
            // A family also inherits events that it does not use.
            let used: Vec<String> = family
                .presets
                .keys()
                .flat_map(|name| family.preset(name).unwrap().1.map(|term| term.1.into()))
                .collect();
            family.events.retain(|name, _| used.contains(name));
            let events = family.events;
            let named =
                events.values().filter_map(|event| Some((event.libpfm.as_ref()?, event.config)));
            let checked = named.inspect(|(name, config)| {
                assert_eq!(
                    libpfm::encode(name).map(|found| found.config),
                    Some([*config, 0, 0]),
                    "{name}"
                );
            });
            return assert!(5 * checked.count() > 4 * events.len());
        }
        let forced = TABLES.iter().filter_map(|(stem, _)| Some((stem, Family::load(stem).libpfm?)));
        let checked = forced.inspect(|(stem, pmu)| {
            let mut own = Command::new(std::env::current_exe().unwrap());
            own.arg("encodings_agree_with_libpfm")
                .env(FAMILY_VARIABLE, stem)
                .env("LIBPFM_FORCE_PMU", pmu);
            let output = String::from_utf8(own.output().unwrap().stdout).unwrap();
            assert!(output.contains("ok. 1 passed"), "{stem}: {output}");
        });
        assert!(checked.count() >= 9);
    }
}
