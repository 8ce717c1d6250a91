//! The sentences of findings on memory, files and GPUs.

use super::units::{bytes, duration};
use super::wording::{listed, place_names};
use crate::analysis::{IdleGpus, IoHabits, Memory, MemoryLimit, Places, Selected};
use crate::model::{HostId, Id, Rank};

/// A finding names at most so many devices.
const NAMED_GPUS: usize = 4;

fn ranks_of(ranks: &[Rank]) -> String {
    listed("rank", ranks.iter().map(|rank| rank.0))
}

/// The verb for one rank, or for several.
fn verb(ranks: &[Rank], [one, several]: [&'static str; 2]) -> &'static str {
    if ranks.len() == 1 { one } else { several }
}

fn with_places(selected: &Selected, lead: &str, places: &Places) -> String {
    if places.is_empty() {
        String::new()
    } else {
        format!("{lead} {}", place_names(selected.code, places))
    }
}

/// `the cgroup's limit of 4.00 GB`
pub fn limit_name(limit: MemoryLimit) -> String {
    let owner = if limit.is_cgroup { "the cgroup's limit of" } else { "the host's" };
    format!("{owner} {}", bytes(limit.bytes))
}

pub fn memory(selected: &Selected, problem: &Memory) -> String {
    match problem {
        Memory::Growth { ranks, bytes_per_second, reaches, places } => {
            let reaches = reaches.map(|(limit, seconds)| {
                format!(
                    " At that rate, the job reaches {} about {} after its start.",
                    limit_name(limit),
                    duration(seconds)
                )
            });
            let (amount, period) = [(1.0, "second"), (60.0, "minute"), (3600.0, "hour")]
                .map(|(seconds, period)| (seconds * bytes_per_second, period))
                .into_iter()
                .find(|own| own.0 >= f64::from(1 << 20) || own.1 == "hour")
                .unwrap_or_default();
            format!(
                "Steady growth: {} {} {} each {period}{}.{} If that is not meant, look for a leak.",
                ranks_of(ranks),
                verb(ranks, ["gains", "gain up to"]),
                bytes(amount as u64),
                with_places(selected, ", first touched in", places),
                reaches.unwrap_or_default()
            )
        }
        Memory::Uneven { ranks, most, usual, places } => format!(
            "Uneven memory: {} {} {}, where the usual rank holds {}{}.",
            ranks_of(ranks),
            verb(ranks, ["holds", "hold up to"]),
            bytes(*most),
            bytes(*usual),
            with_places(selected, ". Most was first touched in", places)
        ),
        Memory::Swapping { ranks, most } => format!(
            "Swapping: {} had up to {} in swap space, which is far slower than memory and is not counted as held. Ask for more memory, or put fewer ranks on a host.",
            ranks_of(ranks),
            bytes(*most)
        ),
    }
}

pub fn refaulting(selected: &Selected, amount: &str, places: &Places) -> String {
    format!(
        "Page faults: the kernel takes {amount} to bring in memory that was freed and is touched again{}. Allocate it once, outside the loop.",
        with_places(selected, ", in", places)
    )
}

pub fn idle_gpus(selected: &Selected, problem: &IdleGpus) -> String {
    let names = |devices: &[(HostId, String)]| {
        let name = |(host, index): &(HostId, String)| match &selected.profile.hosts[..] {
            [_] => index.clone(),
            hosts => format!("{index} of {}", hosts[host.index()].name),
        };
        let more = (devices.len() > NAMED_GPUS)
            .then(|| format!("and {} more", devices.len() - NAMED_GPUS));
        let names: Vec<_> = devices.iter().take(NAMED_GPUS).map(name).chain(more).collect();
        format!("GPU{} {}", if devices.len() == 1 { "" } else { "s" }, names.join(", "))
    };
    match problem {
        IdleGpus::Often { devices, percent, places } => format!(
            "Idle GPU: {} ran next to nothing for {percent:.0}% of the run{}.",
            names(devices),
            with_places(selected, ", while the host was in", places)
        ),
        IdleGpus::Unused { devices, ranks, shared } => format!(
            "Idle GPU: {} ran nothing, while {} shared GPU {shared}. If the job may use them all, give each rank its own, as with CUDA_VISIBLE_DEVICES.",
            names(devices),
            ranks_of(ranks)
        ),
    }
}

/// The sentences that follow a finding on I/O.
pub fn io_habits(habits: &IoHabits) -> impl Iterator<Item = String> {
    let files = habits.files.iter().map(|(name, percent)| format!("{percent:.0}% goes to {name}"));
    let files = files
        .reduce(|all, one| format!("{all}, and {one}"))
        .map(|all| format!("Of the I/O, {all}."));
    let opening = habits.opening.map(|percent| {
        format!("Opening, closing and finding files takes {percent:.0}% of it: keep them open, or use fewer.")
    });
    let small = habits.small_calls.map(|(calls, mean)| {
        format!("There are {calls} small calls, of {} on average: gather the data into larger ones, and flush less often.", bytes(mean))
    });
    let writer = habits.only_writer.map(|(rank, written)| {
        format!(
            "Rank {rank} alone writes {}: let all ranks write, as with MPI-IO or parallel HDF5.",
            bytes(written)
        )
    });
    [files, opening, small, writer].into_iter().flatten()
}
