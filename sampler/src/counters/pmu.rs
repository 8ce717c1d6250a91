//! The host's performance monitoring units (PMUs), as sysfs describes them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::encoding::Encoding;
use crate::machine::parse_cpu_list;

const CONFIGS: [&str; 3] = ["config", "config1", "config2"];

#[derive(Debug)]
pub(super) struct Pmu {
    pub name: String,
    pub kind: u32,
    /// The CPUs that the unit serves. sysfs lists them where there can be several kinds of core.
    pub cpus: Option<Vec<u32>>,
    path: PathBuf,
}

pub(super) fn read_text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}

pub(super) fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// The entries of `directory`, by their names in lower case.
fn files_in(directory: &Path) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .map(|entry| (entry.file_name().to_string_lossy().to_lowercase(), entry.path()))
        .collect()
}

impl Pmu {
    pub fn all_under(root: &Path) -> Vec<Self> {
        let found = files_in(&root.join("sys/bus/event_source/devices")).into_iter();
        let pmus = found.filter_map(|(name, path)| {
            let kind = read_text(path.join("type"))?.parse().ok()?;
            let cpus = read_text(path.join("cpus")).map(|list| parse_cpu_list(&list));
            Some(Self { name, kind, cpus, path })
        });
        pmus.collect()
    }

    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.cpus.as_ref().is_some_and(|cpus| !cpus.is_empty())
    }

    /// Whether the unit counts for a whole socket or device, whichever thread runs.
    pub fn is_shared(&self) -> bool {
        !self.is_core() && self.path.join("cpumask").exists()
    }

    /// Each event's name and fields.
    pub fn named_events(&self) -> BTreeMap<String, String> {
        let files = files_in(&self.path.join("events")).into_iter();
        let events = files.filter(|(name, _)| !name.contains('.'));
        events.filter_map(|(name, path)| Some((name, read_text(path)?.to_lowercase()))).collect()
    }

    pub fn raw(&self, config: u64) -> Encoding {
        Encoding { cpus: self.cpus.clone(), ..Encoding::of(self.kind, config) }
    }

    /// Encodes `event=0x3c,umask=1,inv`, in lower case. An item can also be an event's name.
    pub fn encode(&self, items: &str) -> Result<Encoding, String> {
        let (named, formats) = (self.named_events(), files_in(&self.path.join("format")));
        let items = items.split(',').map(str::trim);
        let fields = items.flat_map(|item| named.get(item).map_or(item, String::as_str).split(','));
        let mut encoding = self.raw(0);
        // `?` stands for a value that the user has to give.
        for field in fields.filter(|field| !field.ends_with("=?")) {
            let (key, value) = field.split_once('=').unwrap_or((field, "1"));
            let (key, value) = (key.trim(), value.trim());
            let whole = CONFIGS.contains(&key).then(|| format!("{key}:0-63"));
            let format = whole.or_else(|| read_text(formats.get(key)?)).ok_or_else(|| {
                let known: Vec<_> = formats.keys().map(String::as_str).chain(["config"]).collect();
                let (name, known) = (&self.name, known.join(", "));
                format!("{name} has no event or field `{key}`. Its fields are {known}")
            })?;
            let number = parse_number(value).ok_or(format!("`{value}` is not a number"))?;
            scatter(number, &format, &mut encoding.config)
                .ok_or(format!("{value} does not fit in `{key}`, which is {format}"))?;
        }
        Ok(encoding)
    }
}

/// Puts `value` into the bits that a format such as `config:0-7,32-35` gives.
fn scatter(mut value: u64, format: &str, configs: &mut [u64; 3]) -> Option<()> {
    let (word, bits) = format.split_once(':')?;
    let config = &mut configs[CONFIGS.iter().position(|name| *name == word)?];
    for bit in parse_cpu_list(bits) {
        *config = *config & !1u64.checked_shl(bit)? | (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(())
}

/// The text that preset tables are matched against, such as `GenuineIntel-6-8F` or
/// `arm-0x41-0xd0c`.
pub(super) fn cpu_identity(root: &Path, pmu: &Pmu) -> Option<String> {
    let cpu = pmu.cpus.iter().flatten().next().unwrap_or(&0);
    let midr = root.join(format!("sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"));
    if let Some(midr) = read_text(midr).and_then(|text| parse_number(&text)) {
        return Some(format!("arm-{:#04x}-{:#05x}", midr >> 24 & 0xff, midr >> 4 & 0xfff));
    }
    let info = read_text(root.join("proc/cpuinfo"))?;
    let field = |wanted| {
        let mut pairs = info.lines().filter_map(|line| line.split_once(':'));
        pairs.find(|(key, _)| key.trim() == wanted).map(|(_, value)| value.trim())
    };
    let model: u32 = field("model")?.parse().ok()?;
    Some(format!("{}-{}-{model:X}", field("vendor_id")?, field("cpu family")?))
}

pub(super) fn is_virtual(root: &Path) -> bool {
    let info = read_text(root.join("proc/cpuinfo")).unwrap_or_default();
    info.split_whitespace().any(|word| word == "hypervisor")
}
