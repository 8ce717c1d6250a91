//! The sentences of every finding and note of a diagnosis.

use hpcrun_unwinder::short_name;

use crate::analysis::{
    self, By, Cost, Crowd, Doubt, Finding, HotLoop, Note, Pattern, Places, Problem, Selected, Site,
    Subject, Verdict, WorkerId,
};
use crate::model::{Code, HostId, Id, StoredFinding, ranges};

/// A list of ranks, threads or CPUs is cut after this many ranges.
const NAMED_RANGES: usize = 6;
const NAMED_THREADS: usize = 4;
/// A finding about machine code names at most this many loops or functions.
const NAMED_CODE: usize = 3;

/// The findings for the summary: the stored ones if they apply, and none for part of a run.
pub fn summary_findings(selected: &Selected) -> Vec<StoredFinding> {
    match &selected.profile.findings {
        _ if selected.is_narrowed => Vec::new(),
        Some(stored) if !selected.internals => stored.clone(),
        _ => analysis::diagnose(selected, None)
            .verdict
            .map(|verdict| in_words(selected, &verdict))
            .unwrap_or_default(),
    }
}

pub fn in_words(selected: &Selected, verdict: &Verdict) -> Vec<StoredFinding> {
    let stored = |finding: &Finding| StoredFinding {
        kind: finding.problem.kind().into(),
        seconds: finding.cost.seconds,
        text: statement(selected, verdict, finding) + &closing(finding),
    };
    verdict.findings.iter().map(stored).collect()
}

/// The places in the code that a finding is about, causes first.
pub fn evidence(problem: &Problem) -> Vec<Site> {
    use Problem::*;
    let first = |places: &Places| places.first().map(|place| place.0);
    match problem {
        Late { causes, waits, .. } | Lock { causes, waits } => {
            first(causes).into_iter().chain(first(waits)).collect()
        }
        Communication(at) | OpenMpOverhead(at) | Serial(at) | Io(at) | Blocked(at) => {
            Vec::from_iter(first(at))
        }
        Unoptimised { functions, .. } => functions.iter().take(NAMED_CODE).copied().collect(),
        ScalarLoops { loops, .. } | NarrowVectors { loops, .. } => {
            loops.iter().take(NAMED_CODE).map(|one| one.site).collect()
        }
        Binding(_) | Oversubscription(_) | IdleCores { .. } | SlowHost { .. } | SlowStart => {
            Vec::new()
        }
    }
}

fn statement(selected: &Selected, verdict: &Verdict, finding: &Finding) -> String {
    let code = selected.code;
    let (amount, cpu_amount) = (of_job(finding.cost), amount(finding.cost, "the CPU time"));
    let host_of = |id: &HostId| &selected.profile.hosts[id.index()];
    let places = |places: &Places| place_names(code, places);
    let loop_names = |loops: &[HotLoop]| first_few(loops, |one| loop_name(selected, one));
    let crowded = |crowd: &Crowd| {
        let others = format!(", the worst of {} such groups", crowd.groups);
        format!("{}. They wait {amount} for a CPU.", if crowd.groups > 1 { &others } else { "" })
    };
    match &finding.problem {
        Problem::Binding(crowd @ Crowd { host, cpus, workers, .. }) => {
            let names = workers
                .iter()
                .take(NAMED_THREADS)
                .map(|who| format!("{}.{}", who.rank, who.thread));
            let more = (workers.len() > NAMED_THREADS).then(|| "…".into());
            format!(
                "Bad binding: {} threads ({}) are bound to {} of {}, which has {} cores{} Check the launcher's binding, OMP_PLACES and OMP_PROC_BIND.",
                workers.len(),
                names.chain(more).collect::<Vec<_>>().join(", "),
                listed("CPU", cpus.iter()),
                host_of(host).name,
                host_of(host).cores,
                crowded(crowd)
            )
        }
        Problem::Oversubscription(crowd) => format!(
            "More threads than cores: {} threads share {} of {}{} Use fewer ranks, or set OMP_NUM_THREADS.",
            crowd.workers.len(),
            listed("CPU", crowd.cpus.iter()),
            host_of(&crowd.host).name,
            crowded(crowd)
        ),
        &Problem::IdleCores { used, cores } => {
            idle_cores(used, cores) + " Use more ranks or threads, or ask for fewer cores."
        }
        Problem::SlowHost { host, ranks, percent_longer } => format!(
            "Slow host: on {}, {} take {percent_longer:.0}% longer than the others, on all lines alike, and those wait {amount}. Unless they have more work, run without that host.",
            host_of(host).name,
            listed("rank", ranks.iter().map(|rank| rank.0))
        ),
        Problem::Late { pattern, waiting, late, causes, waits } => {
            let names = |who: &[WorkerId]| {
                let ranks = listed("rank", who.iter().map(|who| who.rank.0));
                let threads = listed("thread", who.iter().map(|who| who.thread));
                match pattern {
                    Pattern::Threads { .. } if verdict.ranks == 1 => threads,
                    Pattern::Threads { .. } => format!("{threads} of {ranks}"),
                    _ => ranks,
                }
            };
            let title = match pattern {
                Pattern::Imbalance => "Load imbalance",
                Pattern::Rotating => "Imbalance that moves between ranks",
                Pattern::Sender => "Late sender",
                Pattern::Receiver => "Late receiver",
                Pattern::SerialIo => "Serial I/O",
                Pattern::Threads { .. } => "Unequal OpenMP work",
            };
            let (waiting, late) = (names(waiting), names(late));
            let (causes, waits) = (places(causes), places(waits));
            match pattern {
                Pattern::Rotating | Pattern::Threads { is_rotating: true } => format!(
                    "{title}: {late} are late in turn, in {causes}. The others wait {amount} in {waits}."
                ),
                _ => format!(
                    "{title}: {waiting} waited {amount} in {waits} for {late}, held up in {causes}."
                ),
            }
        }
        Problem::Communication(at) => format!(
            "Communication: the ranks spend {amount} in {}, with nobody seen to be late.",
            places(at)
        ),
        Problem::OpenMpOverhead(at) => format!(
            "OpenMP overhead: the threads spend {amount} in {}, with nobody seen to be late.",
            places(at)
        ),
        Problem::Serial(at) => format!(
            "Serial stretch: the other OpenMP threads idle for {amount} while one runs {}.",
            places(at)
        ),
        Problem::Lock { causes, waits } => format!(
            "Contended lock or critical section: threads lose {amount}, queueing in {}{}{}.",
            places(waits),
            if causes.is_empty() { "" } else { " while the others run " },
            places(causes)
        ),
        Problem::Io(at) => format!("I/O takes {amount}, in {}.", places(at)),
        Problem::Blocked(at) => {
            format!("Threads are blocked, outside MPI and OpenMP, for {amount}, in {}.", places(at))
        }
        Problem::SlowStart => format!(
            "MPI_Init and MPI_Finalize take {amount}. Check the launcher and the file system."
        ),
        Problem::Unoptimised { functions, is_stated } => format!(
            "No optimisation: {cpu_amount} is in code that {} built with -O0: {}. Build it with -O2 -g.",
            if *is_stated { "was" } else { "seems to be" },
            first_few(functions, |site| site_name(code, site))
        ),
        Problem::ScalarLoops { loops, has_tuned_flags } => format!(
            "Not vectorised: {cpu_amount} is in floating-point loops that run scalar: {}. {}; the compiler's vectorisation report says what stops it.",
            loop_names(loops),
            match has_tuned_flags {
                true => "A sum needs `omp simd reduction` or -ffast-math",
                false => "Try -O3 -march=native",
            }
        ),
        Problem::NarrowVectors { loops, widest_bits } => format!(
            "Narrow vectors: {cpu_amount} is in loops that use less than this CPU's {widest_bits} bits: {}. Try {}, unless they wait for memory.",
            loop_names(loops),
            match loops.iter().all(|one| one.vector_bits == Some(256)) {
                true => "-march=native -mprefer-vector-width=512",
                false => "-march=native",
            }
        ),
    }
}

/// What follows the statement: the doubt, or else the advice that a doubt would rule out.
fn closing(Finding { problem, doubt, .. }: &Finding) -> String {
    match (*doubt, problem) {
        (Some(Doubt::UnseenRanks), _) => " Not all ranks are in view, so one of the others may be late.".into(),
        (Some(Doubt::ThinnedTimeline { tick_seconds }), _) => format!(
            " Each wait is too brief for this long run's timeline, with an instant every {:.0} ms, so imbalance that changes as quickly would look the same. To tell, record with a short --duration.",
            1e3 * tick_seconds
        ),
        (Some(Doubt::BriefWaits), _) => " Each wait is too brief for the samples, so imbalance that changes as quickly would look the same.".into(),
        (Some(Doubt::Starved(cost)), _) => format!(
            " But {} waited {} for a CPU, probably behind other programs, which looks the same. To tell, run on idle cores.",
            if matches!(problem, Problem::Late { .. }) { "the late ones" } else { "workers" },
            of_job(cost)
        ),
        (None, Problem::Communication(_)) => " That is the cost of moving the data, so balancing the work will not help.".into(),
        (None, Problem::OpenMpOverhead(_)) => " Fewer and larger regions would cost less.".into(),
        (None, _) => String::new(),
    }
}

pub fn note_text(note: &Note) -> String {
    let harm = "may pass for another kind, or be charged to the wrong line. The efficiencies hold.";
    match *note {
        Note::MissingRanks(ref ranks) => format!(
            "The profile lacks {}. The efficiencies are of the others, and waiting for a missing rank passes for communication or is charged to another.",
            listed("rank", ranks.iter().map(|rank| rank.0))
        ),
        Note::Unfinished => "The run did not finish, so this is about the part that was recorded.".into(),
        Note::UnsynchronisedClocks => format!("The hosts' clocks are not synchronised, so any wait {harm}"),
        Note::ClocksApart { seconds } => format!(
            "The hosts' clocks may be {:.0} ms apart, so a wait that is not much longer {harm}",
            1e3 * seconds
        ),
        Note::InnerLauncher => "The command started a launcher itself, so its ranks are not told apart, and there is no verdict. Put hpcrun-rs right before the launcher.".into(),
        Note::TooShort { measured_seconds, needed_seconds } => format!(
            "This is too short to judge: {measured_seconds:.2} s were measured, MPI's start aside, and a verdict needs {needed_seconds:.2} s. Run for longer, or raise -F."
        ),
        Note::StaggeredRanks => "The ranks were measured at different times. So their work is not comparable, and waiting for a rank that was not being measured has no cause.".into(),
        Note::IdleCores { used, cores } => idle_cores(used, cores),
        Note::Starved(cost) => format!("Workers waited {} for a CPU, probably behind other programs. That causes waiting too.", of_job(cost)),
        Note::SleepWithoutStack(cost) => format!("Workers slept for {} where no stack could be read, and that has no part in the findings. See `hpcrun-rs doctor`.", of_job(cost)),
        Note::OneWorker => "There is one worker, so it waits for no other. `hpcrun-rs report --metric wall` shows where its time went.".into(),
    }
}

fn idle_cores(used: usize, cores: usize) -> String {
    format!("Idle cores: the job has workers for {used} of the {cores} cores that it may use.")
}

/// `1.20 s (30% of the job)`
fn amount(Cost { seconds, percent }: Cost, whole: &str) -> String {
    format!("{seconds:.2} s ({percent:.0}% of {whole})")
}

fn of_job(cost: Cost) -> String {
    amount(cost, "the job")
}

/// `rank 3`, `ranks 0-2,5`
fn listed(noun: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let text = ranges(numbers.iter().copied());
    match text.match_indices(',').nth(NAMED_RANGES - 1) {
        Some((at, _)) => format!("{} {noun}s ({},…)", numbers.len(), &text[..at]),
        None => format!("{noun}{} {text}", if numbers.len() == 1 { "" } else { "s" }),
    }
}

/// `solve (a.c:12)`, `write in dump (a.c:40)`
pub fn site_name(code: &Code, site: &Site) -> String {
    let name = |id| short_name(&code.function(id).name);
    let line = site.line.map(|line| format!(" ({})", code.line_name(line))).unwrap_or_default();
    let callee = site.callee.map(|callee| format!("{} in ", name(callee))).unwrap_or_default();
    format!("{callee}{}{line}", name(site.function))
}

fn place_names(code: &Code, places: &Places) -> String {
    let names = places.iter().map(|(site, percent)| {
        let name = site_name(code, site);
        if *percent < 90.0 { format!("{name} [{percent:.0}%]") } else { name }
    });
    names.collect::<Vec<_>>().join(" and ")
}

fn loop_name(selected: &Selected, one: &HotLoop) -> String {
    let name = Subject::Loop(one.id).name(selected, By::Loop, short_name);
    let function = &selected.code.function(one.site.function).name;
    let function = one.site.line.map(|_| format!(" in {}", short_name(function)));
    let width = one.vector_bits.map(|bits| format!(", at {bits} bits"));
    let calls = one.has_call.then(|| ", which calls a function".into());
    [Some(name), function, width.or(calls)].into_iter().flatten().collect()
}

/// `a; b; c; and 2 more`
fn first_few<T>(all: &[T], name: impl Fn(&T) -> String) -> String {
    let more = (all.len() > NAMED_CODE).then(|| format!("and {} more", all.len() - NAMED_CODE));
    all.iter().take(NAMED_CODE).map(name).chain(more).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::{Selection, fixtures::job};

    #[test]
    fn a_doubt_takes_the_place_of_the_advice() {
        let text = |second_half| {
            let step = [("main:1", 10), ("main:3 mpi/MPI_Allreduce", 10), (second_half, 30)];
            let profile = job(&[&[&step.repeat(20)[..]][..]; 4]);
            summary_findings(&Selection::default().apply(&profile).unwrap()).remove(0).text
        };
        assert!(text("main:3 mpi/MPI_Allreduce").contains("late. That is the cost of moving"));
        let starved = text("main:3 mpi/MPI_Allreduce [runnable]");
        assert!(starved.contains("late. But workers waited 4.80 s (60% of the job)"), "{starved}");
    }
}
