//! What each name means on this host. No event is opened here.
//!
//! A name is tried, in this order, as a PAPI preset, a generic event of the kernel, a raw code such
//! as `r01c2`, fields such as `cpu/event=0x3c/`, an event that sysfs or a preset table names, and a
//! native name of libpfm. A CPU with several kinds of core has a unit (PMU) for each, and the name
//! is defined on all of them.

use std::collections::BTreeMap;
use std::path::Path;

use perf_event_open_sys::bindings as abi;

use super::definition::{CounterError, Definition, Sum};
use super::generic::{self, Generic};
use super::libpfm;
use super::list::SETS;
use super::pmu::{self, Pmu};
use super::presets::{self, Family};
use crate::encoding::Encoding;

const SUGGESTIONS: usize = 4;

/// The names that can be asked for on this host.
pub struct Catalogue {
    pmus: Vec<Pmu>,
    /// Each kind of core, as its position in `pmus`, with its presets.
    cores: Vec<(usize, Family)>,
    generic: Vec<Generic>,
    meanings: BTreeMap<String, String>,
    is_virtual: bool,
}

/// One row in the list of the names that can be asked for.
pub struct Listed {
    /// What to give to `-e`.
    pub name: String,
    /// `set`, `preset`, `generic` or `sysfs`.
    pub kind: &'static str,
    /// What the event counts. Empty if its source does not say.
    pub meaning: String,
    /// How a preset differs from PAPI's on this host, if it does.
    pub papi_difference: Option<String>,
}

enum Refusal {
    Malformed(String),
    Lacking(String),
}

type Found = Result<Definition, Refusal>;

/// Takes `:u`, `:k` or `:uk` off a name, or the same letters off `pmu/.../`.
fn split_modes(name: &str) -> (&str, &str) {
    let at = name.rfind([':', '/']).map_or(name.len(), |at| at + 1);
    match name.split_at(at) {
        (stem, modes @ ("u" | "k" | "uk" | "ku")) => (stem.trim_end_matches(':'), modes),
        _ => (name, ""),
    }
}

impl Catalogue {
    /// Reads this host's `/sys` and `/proc`.
    pub fn of_this_host() -> Self {
        Self::under(Path::new("/"))
    }

    fn under(root: &Path) -> Self {
        let pmus = Pmu::all_under(root);
        let cores = pmus.iter().enumerate().filter(|(_, pmu)| pmu.is_core()).map(|(index, pmu)| {
            (index, Family::of(&pmu::cpu_identity(root, pmu).unwrap_or_default(), &pmu.name))
        });
        let cores = cores.collect();
        let is_virtual = pmu::is_virtual(root);
        Self { pmus, cores, generic: generic::all(), meanings: presets::meanings(), is_virtual }
    }

    /// Whether the kernel has a driver for this CPU's counters.
    pub fn has_hardware(&self) -> bool {
        !self.cores.is_empty()
    }

    /// Says whether this host's hardware counters work, for people to read.
    pub fn hardware(&self) -> String {
        match self.why_no_hardware() {
            Some(reason) => format!("no counters: {reason}"),
            None => {
                format!("counters work, with the presets for {}", self.families().join(" and "))
            }
        }
    }

    pub(super) fn families(&self) -> Vec<&str> {
        self.cores.iter().map(|(_, family)| family.name.as_str()).collect()
    }

    /// Whether libpfm's native names can be used.
    pub fn has_libpfm(&self) -> bool {
        libpfm::is_installed()
    }

    /// Every name but raw codes and native names, whether this host can count it or not.
    pub fn list(&self) -> Vec<Listed> {
        let listed = |name: &str, kind, meaning: &str| Listed {
            name: name.into(),
            kind,
            meaning: meaning.into(),
            papi_difference: None,
        };
        let sets = SETS.iter().map(|(name, _)| listed(name, "set", ""));
        let presets = self.meanings.iter().map(|(name, meaning)| Listed {
            papi_difference: self.papi_difference(name),
            ..listed(name, "preset", meaning)
        });
        let generic = self.generic.iter().map(|one| listed(&one.names[0], "generic", &one.meaning));
        let named = self.pmus.iter().filter(|pmu| !pmu.is_shared()).flat_map(|pmu| {
            let names = pmu.named_events().into_keys();
            names.map(move |name| listed(&format!("{}/{name}/", pmu.name), "sysfs", ""))
        });
        sets.chain(presets).chain(generic).chain(named).collect()
    }

    fn papi_difference(&self, preset: &str) -> Option<String> {
        let families = self.cores.iter().map(|(_, family)| family);
        let defining = families.filter(|family| family.presets.contains_key(preset));
        let mut each: Vec<_> = defining.filter_map(|own| own.papi.difference(preset)).collect();
        each.dedup();
        (!each.is_empty()).then(|| each.join("; "))
    }

    pub(super) fn define(&self, typed: &str) -> Result<Definition, CounterError> {
        let lower = typed.to_lowercase();
        let (name, modes) = split_modes(&lower);
        let found = (self.preset(&name.to_uppercase()))
            .or_else(|| self.generic(name))
            .or_else(|| self.raw(name))
            .or_else(|| self.by_fields(name))
            .or_else(|| self.named(name))
            .or_else(|| self.native(&lower))
            .or_else(|| {
                presets::is_an_event_somewhere(&name.to_uppercase())
                    .then(|| self.vendor_event(name))
            })
            .ok_or_else(|| CounterError::Unknown(self.suggest(typed)))?;
        let mut definition = found.map_err(|refusal| match refusal {
            Refusal::Malformed(why) => CounterError::Unknown(format!("in event `{typed}`: {why}.")),
            Refusal::Lacking(reason) => CounterError::Lacking { name: typed.into(), reason },
        })?;
        for (_, encoding) in definition.sums.iter_mut().flatten() {
            encoding.skips_user |= modes == "k";
            encoding.counts_kernel |=
                modes.contains('k') || generic::happens_only_in_kernel(encoding);
        }
        if modes.contains('k') {
            definition.canonical = format!("{}:{modes}", definition.canonical);
        }
        Ok(definition)
    }

    fn why_no_hardware(&self) -> Option<&'static str> {
        self.cores.is_empty().then_some(if self.is_virtual {
            "this is a virtual machine, and it was given no hardware counters. Software events \
             such as page-faults work."
        } else {
            "the kernel has no driver for this CPU's counters, as in most virtual machines. \
             Software events such as page-faults work."
        })
    }

    /// Defines a name once for each kind of core, and fails if any kind lacks it.
    fn on_every_core(
        &self,
        canonical: &str,
        define: impl Fn(&Pmu, &Family) -> Result<(String, Sum), String>,
    ) -> Found {
        if let Some(reason) = self.why_no_hardware() {
            return Err(Refusal::Lacking(reason.into()));
        }
        let each = self.cores.iter().map(|(index, family)| define(&self.pmus[*index], family));
        let (mut formulas, sums): (Vec<_>, _) =
            each.collect::<Result<_, _>>().map_err(Refusal::Lacking)?;
        formulas.dedup();
        let formula = formulas.join("; on the other cores, ");
        Ok(Definition { canonical: canonical.into(), formula, sums, skips_cores: false })
    }

    fn on_one_unit(&self, canonical: &str, formula: &str, encoding: Encoding) -> Definition {
        let core = self.pmus.iter().find(|pmu| pmu.kind == encoding.kind && pmu.is_core());
        let encoding = Encoding { cpus: core.and_then(|pmu| pmu.cpus.clone()), ..encoding };
        Definition {
            canonical: canonical.into(),
            formula: formula.into(),
            sums: vec![vec![(1, encoding)]],
            skips_cores: core.is_some() && self.cores.len() > 1,
        }
    }

    /// With several kinds of core, the high half of a generic event's number says which is meant.
    fn generic_on(&self, pmu: &Pmu, generic: &Generic) -> Encoding {
        let unit = if self.cores.len() > 1 { u64::from(pmu.kind) << 32 } else { 0 };
        Encoding { kind: generic.encoding.kind, ..pmu.raw(generic.encoding.config[0] | unit) }
    }

    fn find_generic(&self, name: &str) -> Option<&Generic> {
        self.generic.iter().find(|one| one.names.iter().any(|n| n.eq_ignore_ascii_case(name)))
    }

    /// The event that a formula of `family` calls `name`.
    fn term(&self, pmu: &Pmu, family: &Family, name: &str) -> Result<Encoding, String> {
        if let Some(generic) = self.find_generic(name) {
            return Ok(self.generic_on(pmu, generic));
        }
        let absent = || format!("this CPU ({}) does not have the event {name}.", family.name);
        let config = family.events.get(name).ok_or_else(absent)?.config;
        // An Arm core opens any number, but tells the kernel which of the common ones it has.
        let is_listed = || {
            let mut named = pmu.named_events().into_values();
            named.any(|fields| pmu.encode(&fields).is_ok_and(|one| one.config[0] == config))
        };
        let is_common = family.is_arm && config & !0x403f == 0;
        (!is_common || is_listed()).then(|| pmu.raw(config)).ok_or_else(absent)
    }

    fn preset(&self, name: &str) -> Option<Found> {
        self.meanings.get(name)?;
        Some(self.on_every_core(name, |pmu, family| {
            let (formula, terms) = family.preset(name)?;
            let sum = terms.map(|(weight, event)| Ok((weight, self.term(pmu, family, event)?)));
            Ok((formula, sum.collect::<Result<_, String>>()?))
        }))
    }

    fn generic(&self, name: &str) -> Option<Found> {
        let generic = self.find_generic(name)?;
        let canonical = &generic.names[0];
        Some(if generic.encoding.is_software() {
            Ok(self.on_one_unit(canonical, "counted by the kernel", generic.encoding.clone()))
        } else {
            self.on_every_core(canonical, |pmu, _| {
                Ok(("chosen by the kernel".into(), vec![(1, self.generic_on(pmu, generic))]))
            })
        })
    }

    fn raw(&self, name: &str) -> Option<Found> {
        let digits = name.strip_prefix('r')?;
        let config = u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()?;
        let define =
            |pmu: &Pmu, _: &Family| Ok((format!("{config:#x}"), vec![(1, pmu.raw(config))]));
        Some(self.on_every_core(name, define))
    }

    fn by_fields(&self, name: &str) -> Option<Found> {
        let (unit, rest) = name.split_once('/')?;
        let (unit, fields) = (unit.trim(), rest.strip_suffix('/'));
        let Some(fields) = fields.filter(|fields| !fields.trim().is_empty()) else {
            return Some(Err(Refusal::Malformed("write it as pmu/field=value,.../".into())));
        };
        let Some(pmu) = self.pmus.iter().find(|pmu| pmu.name == unit) else {
            let known: Vec<_> = self.pmus.iter().map(|pmu| pmu.name.as_str()).collect();
            let hardware = self.why_no_hardware().filter(|_| unit.starts_with("cpu"));
            let absent = || format!("there is no unit `{unit}`, only {}.", known.join(", "));
            return Some(Err(Refusal::Lacking(hardware.map_or_else(absent, Into::into))));
        };
        Some(self.on_unit(pmu, name, fields))
    }

    fn on_unit(&self, pmu: &Pmu, name: &str, fields: &str) -> Found {
        if pmu.is_shared() {
            let reason = format!("{} counts for a whole socket or device, not a thread.", pmu.name);
            return Err(Refusal::Lacking(reason));
        }
        let formula = pmu.named_events().remove(fields).unwrap_or_else(|| fields.into());
        Ok(self.on_one_unit(name, &formula, pmu.encode(fields).map_err(Refusal::Malformed)?))
    }

    /// An event by the vendor's name for it, as the preset tables give it.
    fn vendor_event(&self, name: &str) -> Found {
        let name = name.to_uppercase();
        self.on_every_core(&name, |pmu, family| {
            let encoding = self.term(pmu, family, &name)?;
            Ok((format!("{:#x}", encoding.config[0]), vec![(1, encoding)]))
        })
    }

    /// An event that sysfs names, or that a preset is made of.
    fn named(&self, name: &str) -> Option<Found> {
        let upper = name.to_uppercase();
        if self.cores.iter().any(|(_, family)| family.events.contains_key(&upper)) {
            return Some(self.vendor_event(name));
        }
        let owner = self.pmus.iter().find(|pmu| pmu.named_events().contains_key(name))?;
        if !owner.is_core() {
            return Some(self.on_unit(owner, name, name));
        }
        Some(self.on_every_core(name, |pmu, _| {
            let absent = || format!("only some cores have it. Write {}/{name}/.", owner.name);
            let fields = pmu.named_events().remove(name).ok_or_else(absent)?;
            Ok((fields, vec![(1, pmu.encode(name)?)]))
        }))
    }

    fn native(&self, name: &str) -> Option<Found> {
        let encoding = libpfm::encode(name)?;
        if let Some(reason) = self.why_no_hardware().filter(|_| !encoding.is_software()) {
            return Some(Err(Refusal::Lacking(reason.into())));
        }
        let formula = format!("{:#x}, by libpfm", encoding.config[0]);
        let mut definition = self.on_one_unit(name, &formula, encoding);
        // Without a unit of its own, an event goes to the first kind of core.
        let kind = definition.sums[0][0].1.kind;
        definition.skips_cores |= self.cores.len() > 1 && kind != abi::PERF_TYPE_SOFTWARE;
        Some(Ok(definition))
    }

    fn suggest(&self, typed: &str) -> String {
        let wanted = typed.to_lowercase();
        let scored = self.list().into_iter().map(|Listed { name, .. }| {
            let lower = name.to_lowercase();
            let stem = lower.strip_prefix("papi_").filter(|_| !wanted.starts_with("papi"));
            (strsim::normalized_damerau_levenshtein(stem.unwrap_or(&lower), &wanted), name)
        });
        let mut scored: Vec<_> = scored.collect();
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        let nearest: Vec<_> = scored.iter().take(SUGGESTIONS).map(|(_, name)| &name[..]).collect();
        let native = if self.has_libpfm() { "" } else { " Native names need libpfm.so.4." };
        format!(
            "there is no event `{typed}`. The nearest names are {}.{native} `hpcrun-rs events` \
             lists what this host can count.",
            nearest.join(", ")
        )
    }
}

#[cfg(test)]
mod tests;
