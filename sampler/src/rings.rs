//! Mapping the largest rings that the user's limits afford, without taking from the job's.
//!
//! If rings on the user's shared account would reduce what the job may lock, they are first tried
//! on this process's own account: see `account`. Otherwise, or if that fails, ever smaller rings
//! are tried until the kernel grants them.

use nix::sys::resource::{Resource, setrlimit};

use crate::event::Event;
use crate::ring::Ring;
use crate::{Error, Machine, RingPlan, account};

/// Another collector of this user can drop its fillers while these rings are mapped. They then land
/// on the shared account, and have to be mapped again.
const ATTEMPTS: u32 = 4;

#[derive(Debug)]
pub(crate) struct Rings {
    pub plan: RingPlan,
    /// One ring for each CPU.
    pub samples: Vec<Ring>,
    /// Small rings that wake the collector at each new thread, so that it is counted from its start.
    pub births: Vec<Ring>,
    /// `ulimit -l` is too small to hold the rings, and the job has less to lock because of them.
    pub takes_from_job: bool,
    /// Any further ring would leave the job less to lock.
    pub share_the_jobs_account: bool,
}

/// Returns `None` when rings of this size exceed what may still be locked.
fn map_on_each_cpu(
    machine: &Machine,
    bytes: u64,
    wake_at_bytes: u32,
) -> Result<Option<Vec<Ring>>, Error> {
    let mut rings = Vec::new();
    for &cpu in &machine.cpus {
        let owner = Event::ring_owner(cpu, wake_at_bytes)
            .map_err(|error| Error::from_open(error, 0, machine.paranoid))?;
        match Ring::map(owner, machine.page_size as usize, bytes as usize) {
            Ok(ring) => rings.push(ring),
            Err(nix::Error::EPERM | nix::Error::ENOMEM) => return Ok(None),
            Err(errno) => return Err(Error::System { what: "map a ring", source: errno.into() }),
        }
    }
    Ok(Some(rings))
}

impl Rings {
    /// Maps rings for `rate` samples a second on each CPU.
    pub fn map(machine: &Machine, rate: u32, wants_births: bool) -> Result<Self, Error> {
        setrlimit(Resource::RLIMIT_MEMLOCK, machine.own_lock, machine.own_lock).ok();
        let takes_from_job = account::rings_cost_the_job(machine);
        let birth_bytes = if wants_births { 2 * machine.page_size } else { 0 };
        let own = RingPlan::on_own_account(machine, rate, birth_bytes).filter(|_| takes_from_job);
        for plan in own.into_iter().flat_map(|plan| (0..ATTEMPTS).map(move |_| plan)) {
            let _fillers = account::fill_shared(machine);
            let before = account::own_charge();
            let bytes =
                machine.cpus.len() as u64 * (plan.ring_bytes + machine.page_size + birth_bytes);
            if let Some(rings) = Self::of_plan(machine, plan, wants_births)?
                && account::own_charge() == before + bytes
            {
                return Ok(Self { share_the_jobs_account: true, ..rings });
            }
        }
        for plan in RingPlan::candidates(machine, rate) {
            if let Some(rings) = Self::of_plan(machine, plan, wants_births)? {
                return Ok(Self {
                    takes_from_job,
                    share_the_jobs_account: takes_from_job,
                    ..rings
                });
            }
        }
        Err(Error::LockedMemory)
    }

    fn of_plan(
        machine: &Machine,
        plan: RingPlan,
        wants_births: bool,
    ) -> Result<Option<Self>, Error> {
        let Some(samples) = map_on_each_cpu(machine, plan.ring_bytes, plan.wake_at_bytes())? else {
            return Ok(None);
        };
        let births =
            if wants_births { map_on_each_cpu(machine, machine.page_size, 1)? } else { None };
        let births = births.unwrap_or_default();
        Ok(Some(Self {
            plan,
            samples,
            births,
            takes_from_job: false,
            share_the_jobs_account: false,
        }))
    }
}
