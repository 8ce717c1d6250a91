//! Choosing the events of a run, by trying each on this host.
//!
//! Each event is opened twice: once for each thread alone, for exact totals, and once for all
//! threads together, which is also how it is sampled. If the CPU has enough counters, the first
//! kind is pinned to them and the second is multiplexed on the rest. That only loses some samples,
//! and their weights are scaled to the totals. The default events are dropped if they would prevent
//! the pinning.

use std::io;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use super::catalogue::Catalogue;
use super::definition::{CounterError, Definition};
use super::generic;
use super::list::SETS;
use crate::encoding::Encoding;
use crate::event::{Event, Interval};
use crate::{Machine, Start};

/// These are counted without being asked for, and are not sampled.
const DEFAULTS: [&str; 2] = ["cycles", "instructions"];
/// Hardware events together take at most this many samples for each one of the clock.
const SAMPLES_PER_TICK: u32 = 4;

/// One name that was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counter {
    /// The name as it was typed.
    pub name: String,
    /// Its usual spelling.
    pub canonical: String,
    /// What it is made of.
    pub formula: String,
    /// For each kind of core, a sum of terms: a weight, and an event's number in the plan.
    pub sums: Vec<Vec<(u32, u32)>>,
    /// The counter counts on only one kind of core, and there are others.
    pub skips_cores: bool,
    /// The counter has samples, and not only a total.
    pub is_sampled: bool,
    /// Why this host cannot count it.
    pub lack: Option<String>,
}

#[derive(Debug)]
pub(crate) struct PlannedEvent {
    pub encoding: Encoding,
    /// `None` if the event is counted but not sampled.
    pub interval: Option<Interval>,
}

/// What a run counts on this host.
#[derive(Debug, Default)]
pub struct CounterPlan {
    /// The counters in the order that they were asked for, then the defaults.
    pub counters: Vec<Counter>,
    /// Members of sets that this host has to do without.
    pub left_out: Vec<CounterError>,
    pub(crate) events: Vec<PlannedEvent>,
    /// Whether each thread's own hardware events always have a counter.
    pub(crate) is_pinned: bool,
}

impl CounterPlan {
    /// Plans the counting of `names`, where `none` turns the defaults off. Fails only for a name
    /// that is no event.
    pub fn new(
        catalogue: &Catalogue,
        machine: &Machine,
        names: &[String],
        frequency: u32,
    ) -> Result<Self, CounterError> {
        let mut plan = Self::default();
        let trial = Trial { catalogue, machine };
        let is_none = |name: &&String| name.eq_ignore_ascii_case("none");
        names
            .iter()
            .filter(|name| !is_none(name))
            .try_for_each(|name| plan.add_typed(trial, name))?;
        let (asked_counters, asked_events) = (plan.counters.len(), plan.events.len());
        for name in DEFAULTS.iter().filter(|_| !names.iter().any(|name| is_none(&name))) {
            let definition = trial.define(name).ok().filter(|one| !plan.has_events_of(one));
            definition.map(|definition| plan.add(name, Ok(definition), false)).transpose()?;
        }
        let hardware = plan.events.iter_mut().filter_map(|event| match &mut event.interval {
            Some(Interval::Frequency(rate)) => Some(rate),
            _ => None,
        });
        let rates: Vec<_> = hardware.collect();
        let share = frequency * SAMPLES_PER_TICK / rates.len().max(1) as u32;
        let rate = share.min(frequency).min(highest_rate());
        let samples_hardware = !rates.is_empty();
        rates.into_iter().for_each(|own| *own = rate.max(1));
        plan.is_pinned = samples_hardware && plan.fits();
        if samples_hardware && !plan.is_pinned {
            plan.counters.truncate(asked_counters);
            plan.events.truncate(asked_events);
            plan.is_pinned = plan.fits();
        }
        Ok(plan)
    }

    /// Like [`Self::new`], but an unknown name becomes a counter that this host lacks. The names
    /// were checked on the host that started the job, whose events may differ.
    pub fn tolerant(machine: &Machine, names: &[String], frequency: u32) -> Self {
        let catalogue = Catalogue::of_this_host();
        let is_known = |name: &&String| {
            Self::default().add_typed(Trial { catalogue: &catalogue, machine }, name).is_ok()
                || name.eq_ignore_ascii_case("none")
        };
        let (known, unknown): (Vec<_>, Vec<_>) = names.iter().partition(is_known);
        let known: Vec<_> = known.into_iter().cloned().collect();
        let mut plan = Self::new(&catalogue, machine, &known, frequency).unwrap_or_default();
        plan.counters.extend(unknown.into_iter().map(|name| Counter {
            name: name.clone(),
            lack: Some(
                "that name means nothing there. See `hpcrun-rs events` on that host.".into(),
            ),
            ..Counter::default()
        }));
        plan
    }

    /// What an event or a set is made of, or why this host cannot count it.
    pub fn definition(
        catalogue: &Catalogue,
        machine: &Machine,
        name: &str,
    ) -> Result<String, String> {
        let mut plan = Self::default();
        plan.add_typed(Trial { catalogue, machine }, name).map_err(|error| error.to_string())?;
        match &plan.counters[..] {
            [only] if only.name == name => only.lack.clone().map_or(Ok(only.formula.clone()), Err),
            members => Ok(members.iter().map(|one| &one.name[..]).collect::<Vec<_>>().join(", ")),
        }
    }

    /// Samples a second that hardware events add to each thread.
    pub(crate) fn sample_rate(&self) -> u32 {
        let rates = self.events.iter().filter_map(|event| match event.interval? {
            Interval::Frequency(rate) => Some(rate),
            Interval::Period(_) => None,
        });
        rates.sum()
    }

    /// The most descriptors that one followed thread takes on a host of this many CPUs.
    pub fn descriptors(&self, cpus: usize) -> usize {
        let own = self.events.iter().map(|event| 1 + event.interval.map_or(1, |_| cpus));
        own.sum::<usize>() + if self.is_sampled() { cpus } else { 0 }
    }

    /// Whether any event is sampled, and not only counted.
    pub fn is_sampled(&self) -> bool {
        self.events.iter().any(|event| event.interval.is_some())
    }

    /// The first name that this host cannot count.
    pub fn first_lack(&self) -> Option<CounterError> {
        self.counters.iter().find_map(|counter| {
            Some(CounterError::Lacking {
                name: counter.name.clone(),
                reason: counter.lack.clone()?,
            })
        })
    }

    fn position(&self, encoding: &Encoding) -> Option<usize> {
        self.events.iter().position(|event| event.encoding == *encoding)
    }

    fn has_events_of(&self, definition: &Definition) -> bool {
        definition.sums.iter().flatten().all(|(_, encoding)| self.position(encoding).is_some())
    }

    fn add_typed(&mut self, trial: Trial, name: &str) -> Result<(), CounterError> {
        match SETS.iter().find(|set| set.0.eq_ignore_ascii_case(name)) {
            Some((_, members)) => self.add_set(trial, name, members),
            None => self.add(name, trial.define(name), true),
        }
    }

    fn add_set(&mut self, trial: Trial, set: &str, members: &[&str]) -> Result<(), CounterError> {
        let found = members.iter().map(|member| {
            let tried = member.split('|').map(|name| (name, trial.define(name)));
            tried.min_by_key(|(_, definition)| definition.is_err())
        });
        let (counted, lacking): (Vec<_>, Vec<_>) = found.flatten().partition(|one| one.1.is_ok());
        let mut lacking = lacking.into_iter().filter_map(|(_, definition)| definition.err());
        // Instructions are only what the other members are divided by, so alone they make no set.
        if counted.iter().all(|(name, _)| *name == "PAPI_TOT_INS") {
            return lacking.next().map_or(Ok(()), |lack| self.add(set, Err(lack), true));
        }
        self.left_out.extend(lacking);
        counted.into_iter().try_for_each(|(name, definition)| self.add(name, definition, true))
    }

    fn add(
        &mut self,
        name: &str,
        definition: Result<Definition, CounterError>,
        wants_samples: bool,
    ) -> Result<(), CounterError> {
        if self.counters.iter().any(|counter| counter.name.eq_ignore_ascii_case(name)) {
            return Ok(());
        }
        let mut counter = Counter { name: name.into(), ..Counter::default() };
        match definition {
            Err(CounterError::Lacking { reason, .. }) => counter.lack = Some(reason),
            Err(unknown) => return Err(unknown),
            Ok(Definition { canonical, formula, sums, skips_cores }) => {
                let mut number =
                    |(weight, encoding)| (weight, self.number(encoding, wants_samples));
                let sums: Vec<Vec<_>> = sums
                    .into_iter()
                    .map(|sum| sum.into_iter().map(&mut number).collect())
                    .collect();
                let is_sampled = sums
                    .iter()
                    .flatten()
                    .all(|term| self.events[term.1 as usize].interval.is_some());
                counter = Counter { canonical, formula, sums, skips_cores, is_sampled, ..counter };
            }
        }
        self.counters.push(counter);
        Ok(())
    }

    /// The number of an event in the plan, to which it is added if it is new.
    fn number(&mut self, encoding: Encoding, wants_samples: bool) -> u32 {
        self.position(&encoding).unwrap_or_else(|| {
            let interval =
                generic::fixed_period(&encoding).map_or(Interval::Frequency(1), Interval::Period);
            let interval = Some(interval)
                .filter(|&interval| wants_samples && Event::can_sample(&encoding, interval));
            self.events.push(PlannedEvent { encoding, interval });
            self.events.len() - 1
        }) as u32
    }

    /// Whether all hardware events can be pinned, with a counter left over to sample any one of
    /// them.
    fn fits(&self) -> bool {
        let is_hardware = |event: &&PlannedEvent| !event.encoding.is_software();
        let hardware = self.events.iter().filter(is_hardware);
        hardware.clone().filter(|event| event.interval.is_some()).all(|sampled| {
            on_its_core(&sampled.encoding, || {
                let beside = hardware.clone().filter(|e| e.encoding.cpus == sampled.encoding.cpus);
                let pinned = beside.map(|event| (&event.encoding, true));
                let opened =
                    pinned.chain([(&sampled.encoding, false)]).map(|(encoding, is_pinned)| {
                        Event::of_thread(encoding, is_pinned, 0, Start::Now)
                    });
                let runs = |event: &Event| event.read().is_some_and(|reading| reading.running > 0);
                opened.collect::<io::Result<Vec<_>>>().is_ok_and(|all| all.iter().all(runs))
            })
        })
    }
}

/// The most samples a second that the kernel allows. It lowers this by itself where samples are
/// slow.
fn highest_rate() -> u32 {
    crate::machine::kernel_setting("perf_event_max_sample_rate").unwrap_or(u32::MAX)
}

/// Runs `trial` on a core that can count `encoding`. If this process may not run there, neither may
/// the job, so the trial counts as passed.
fn on_its_core(encoding: &Encoding, trial: impl FnOnce() -> bool + Send) -> bool {
    let Some(cpus) = &encoding.cpus else { return trial() };
    let moved = || {
        let mut set = CpuSet::new();
        cpus.iter().for_each(|&cpu| _ = set.set(cpu as usize));
        sched_setaffinity(Pid::from_raw(0), &set).is_err() || trial()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, moved);
        thread.is_ok_and(|thread| thread.join().unwrap_or(false))
    })
}

/// Defines names, and opens their events once to see that the kernel accepts them.
#[derive(Clone, Copy)]
struct Trial<'a> {
    catalogue: &'a Catalogue,
    machine: &'a Machine,
}

impl Trial<'_> {
    fn define(self, name: &str) -> Result<Definition, CounterError> {
        let definition = self.catalogue.define(name)?;
        for (_, encoding) in definition.sums.iter().flatten() {
            Event::with_descendants(encoding, 0, Start::AtExec).map_err(|error| {
                CounterError::Lacking { name: name.into(), reason: self.explain(&error, encoding) }
            })?;
        }
        Ok(definition)
    }

    fn explain(self, error: &io::Error, encoding: &Encoding) -> String {
        let (paranoid, families) = (self.machine.paranoid, self.catalogue.families());
        let is_core =
            encoding.kind < perf_event_open_sys::bindings::PERF_TYPE_MAX || encoding.cpus.is_some();
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) if encoding.counts_kernel && paranoid > 1 => format!(
                "it counts in the kernel, which takes permission: perf_event_paranoid is \
                 {paranoid}. Ask an administrator for `sysctl kernel.perf_event_paranoid=1`."
            ),
            Some(libc::EACCES | libc::EPERM) => {
                format!("there is no permission for it, at perf_event_paranoid {paranoid}.")
            }
            Some(libc::EBUSY) => "another tool has reserved the counters. End it first.".into(),
            _ if encoding.is_software() => "this kernel has no such event.".into(),
            _ if is_core && !families.is_empty() => {
                format!("this CPU ({}) has no such event for one thread.", families.join(", "))
            }
            _ if encoding.counts_kernel => format!("its unit refuses it ({error})."),
            _ => format!(
                "its unit refuses it ({error}). If it cannot tell user from kernel mode, add `uk`."
            ),
        }
    }
}
