//! Putting the hosts' clocks on one time axis.

use crate::store::{HostRecord, Journal};

/// What the job's time axis is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Axis {
    /// There is only one host's clock.
    Single,
    /// The clock that stamped every host's journal.
    Reference,
    /// UTC, as well as each host knows it.
    Utc,
}

impl Axis {
    pub fn of(journals: &[&Journal]) -> Self {
        Self::of_hosts(&journals.iter().map(|journal| &journal.host).collect::<Vec<_>>())
    }

    fn of_hosts(hosts: &[&HostRecord]) -> Self {
        let reference = |host: &HostRecord| host.clock.reference.as_ref().map(|r| r.name.clone());
        if hosts.iter().all(|host| host.name == hosts[0].name) {
            Self::Single
        } else if hosts
            .iter()
            .all(|host| reference(host).is_some() && reference(host) == reference(hosts[0]))
        {
            Self::Reference
        } else {
            Self::Utc
        }
    }

    /// How far the axis is ahead of the clock of `host`. An offset within its own error is noise.
    pub fn offset(&self, host: &HostRecord) -> i64 {
        let reference = host.clock.reference.as_ref().filter(|_| *self == Self::Reference);
        reference.filter(|own| own.offset.unsigned_abs() > own.error).map_or(0, |own| own.offset)
    }

    /// Moves a time from the clock of `host` to the axis.
    pub fn place(&self, host: &HostRecord, time: u64) -> u64 {
        time.saturating_add_signed(self.offset(host))
    }

    /// How far off the axis a placed time can be, if anything bounds that.
    pub fn error(&self, host: &HostRecord) -> Option<u64> {
        match self {
            Self::Single => Some(0),
            Self::Reference => host.clock.reference.as_ref().map(|reference| {
                let ignored =
                    Some(reference.offset.unsigned_abs()).filter(|&o| o <= reference.error);
                reference.error + ignored.unwrap_or(0)
            }),
            Self::Utc => host.clock.synchronised_within,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{ClockRecord, ReferenceClock};

    fn host(name: &str, reference: &str, offset: i64) -> HostRecord {
        let reference = Some(ReferenceClock { name: reference.into(), offset, error: 5 });
        let clock = ClockRecord { synchronised_within: None, reference };
        HostRecord { name: name.into(), clock, ..HostRecord::default() }
    }

    #[test]
    fn a_host_whose_clock_is_ahead_is_set_back() {
        let (right, ahead) = (host("a", "server", 2), host("b", "server", -700));
        let axis = Axis::of_hosts(&[&right, &ahead]);
        assert_eq!((axis.place(&right, 1000), axis.place(&ahead, 1700)), (1000, 1000));
        assert_eq!((axis.error(&right), axis.error(&ahead)), (Some(7), Some(5)));
    }

    #[test]
    fn separate_disks_say_nothing_of_each_others_clocks() {
        let (one, other) = (host("a", "boot 1", 0), host("b", "boot 2", 900));
        let axis = Axis::of_hosts(&[&one, &other]);
        assert_eq!((axis.place(&other, 1000), axis.error(&other)), (1000, None));
    }
}
