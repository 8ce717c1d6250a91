//! What the journals say of the job as a whole: its ranks, hosts and gauges.

use super::clocks::Axis;
use super::code::JournalIds;
use super::ranks::Numbering;
use crate::model::{Gauge, Host, HostId, Id, Run};
use crate::store::{HostRecord, Journal, Manifest};

pub struct Overview {
    pub axis: Axis,
    pub numbering: Numbering,
    pub run: Run,
    /// Sorted by name.
    pub hosts: Vec<Host>,
    pub warnings: Vec<String>,
}

impl Overview {
    pub fn of(journals: &[&Journal], axis: Axis, manifest: Option<&Manifest>) -> Self {
        let (numbering, mut warnings) = (Numbering::of(journals, &axis), Vec::new());
        let run = numbering.describe_run(journals, &axis, manifest, &mut warnings);
        Self { axis, numbering, run, hosts: hosts_of(journals), warnings }
    }

    pub fn host_of(&self, journal: &Journal) -> HostId {
        HostId::from_index(self.hosts.partition_point(|host| host.name < journal.host.name))
    }

    pub fn gauges_of(&self, journal: &Journal, ids: &JournalIds) -> Vec<Gauge> {
        let since_start =
            |time| self.axis.place(&journal.host, time).saturating_sub(self.run.started_unix_nanos);
        let gauges = journal.gauges().filter_map(|record| {
            Some(Gauge {
                measurement: *ids.measurements.get(&record.measurement)?,
                host: self.host_of(journal),
                rank: record.rank.map(|key| self.numbering.rank(&key)),
                points: record
                    .points
                    .iter()
                    .map(|&(time, level)| (since_start(time), level))
                    .collect(),
            })
        });
        gauges.collect()
    }
}

/// The collector counts the periods in a gap, in which the CPU may also have been idle. Where
/// the ranks' CPU time is known, no more can be lost than that has room for.
fn lost_samples(journal: &Journal) -> u64 {
    let host = &journal.host;
    let mut usages = journal.ranks.iter().map(|rank| rank.outcome?.cpu);
    let waited_for = usages.try_fold(0u64, |sum, usage| {
        usage.map(|(user, system)| sum.saturating_add(user).saturating_add(system))
    });
    let Some(waited_for) = waited_for else { return host.lost_samples };
    let followed =
        journal.threads.values().fold(0u64, |sum, own| sum.saturating_add(own.cpu_nanos));
    let unsampled = waited_for.max(followed).saturating_sub(journal.sampled.total());
    host.lost_samples.min(unsampled.div_ceil(host.first_period()))
}

/// A host has several journals if several collectors ran on it.
pub fn hosts_of(journals: &[&Journal]) -> Vec<Host> {
    let axis = Axis::of(journals);
    let mut journals = journals.to_vec();
    journals.sort_by_key(|journal| &journal.host.name);
    let hosts = journals.chunk_by(|a, b| a.host.name == b.host.name).map(|own| {
        let sum =
            |field: fn(&HostRecord) -> u64| own.iter().map(|journal| field(&journal.host)).sum();
        let (journal, first) = (own[0], &own[0].host);
        Host {
            name: first.name.clone(),
            cores: first.cores,
            has_other_cores: first.has_other_cores,
            cpu: journal.cpu.clone(),
            settings: own.iter().flat_map(|own| own.settings.iter().cloned()).collect(),
            ptrace_reason: first.ptrace_reason.clone(),
            has_largest_rings: own.iter().all(|own| own.host.has_largest_rings),
            lost_samples: own.iter().map(|own| lost_samples(own)).sum(),
            throttled_samples: sum(|host| host.throttled_samples),
            clock_error_nanos: axis.error(first),
            collector_cpu_nanos: sum(|host| host.collector_cpu_nanos),
            collector_peak_bytes: sum(|host| host.collector_peak_bytes),
        }
    });
    hosts.collect()
}
