//! The sentences of every finding and note of a diagnosis.

use hpcrun_unwinder::short_name;

use super::wording::{listed, place_names, site_name};
use super::{message_findings, resource_findings};
use crate::analysis::{
    self, Among, By, Caveat, Cost, Crowd, Finding, HotLoop, Interval, Note, Pattern, Places,
    Problem, Remedy, Selected, Subject, Verdict, WorkerId,
};
use crate::model::{HostId, Id, StoredFinding};

const NAMED_THREADS: usize = 4;
/// A finding about machine code names at most this many loops or functions.
const NAMED_CODE: usize = 3;

/// The findings for the summary: the stored ones if they apply, and none for part of a run.
pub fn summary_findings(selected: &Selected) -> Vec<StoredFinding> {
    match &selected.profile.findings {
        _ if selected.is_narrowed => Vec::new(),
        Some(stored) if !selected.internals && stored.iter().all(|own| own.gain.is_some()) => {
            stored.clone()
        }
        _ => analysis::diagnose(selected, None)
            .verdict
            .map(|verdict| in_words(selected, &verdict))
            .unwrap_or_default(),
    }
}

pub fn in_words(selected: &Selected, verdict: &Verdict) -> Vec<StoredFinding> {
    let stored = |finding: &Finding| {
        let Finding { problem, gain, .. } = finding;
        let caveats: Vec<_> = finding.caveats.iter().map(|&own| caveat(own, problem)).collect();
        let mut sentences = vec![statement(selected, verdict, finding)];
        sentences.extend(resource_findings::io_habits(&verdict.io).filter(|_| problem.is_io()));
        if problem.is_communication() {
            sentences.extend(message_findings::habits(selected, verdict.messages.as_ref()));
        }
        sentences.extend(
            (!matches!(problem, Problem::Memory(_))).then(|| gain_sentence(problem, *gain)),
        );
        StoredFinding {
            kind: problem.kind().into(),
            seconds: finding.cost.seconds,
            text: [&sentences[..], &caveats].concat().join(" "),
            gain: Some((gain.value, gain.low, gain.high)),
            caveats,
        }
    };
    verdict.findings.iter().map(stored).collect()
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
        Problem::Starved => format!(
            "Busy host: workers waited {amount} for a CPU, probably behind other programs. That makes them wait for each other too, so run on idle cores before you trust another finding."
        ),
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
        Problem::Late { pattern, is_rotating, waiting, late, causes, waits } => {
            let names = |who: &[WorkerId]| {
                let ranks = listed("rank", who.iter().map(|who| who.rank.0));
                let threads = listed("thread", who.iter().map(|who| who.thread));
                match pattern {
                    Pattern::Threads { .. } if verdict.ranks == 1 => threads,
                    Pattern::Threads { .. } => format!("{threads} of {ranks}"),
                    _ => ranks,
                }
            };
            let (title, waiting, late) = (title(*pattern), names(waiting), names(late));
            let held_up = if causes.is_empty() {
                String::new()
            } else {
                format!(", held up in {}", places(causes))
            };
            let waits = places(waits);
            match is_rotating {
                true => format!(
                    "{title}: the others waited {amount} in {waits} for {late} in turn{held_up}."
                ),
                false => {
                    format!("{title}: {waiting} waited {amount} in {waits} for {late}{held_up}.")
                }
            }
        }
        Problem::Shared { among: Among::Ranks, waits } => format!(
            "Communication: all ranks are in MPI at once for {amount}, in {}. That is the cost of moving the data, so balancing the work will not help.",
            places(waits)
        ),
        Problem::Shared { among: Among::Threads { is_openmp }, waits } => format!(
            "{}: all threads wait at once for {amount}, in {}. Fewer and larger pieces of work would cost less.",
            if *is_openmp { "OpenMP overhead" } else { "Threads' overhead" },
            places(waits)
        ),
        Problem::Undecided { among, waits, remedy } => {
            let (who, other) = match among {
                Among::Ranks => ("ranks", "communication"),
                Among::Threads { .. } => ("threads", "the overhead of their runtime"),
            };
            format!(
                "Undecided: {who} wait {amount} in {}. That is either imbalance or {other}, and this run cannot tell which. To settle it, {}.",
                places(waits),
                settling_run(*remedy, selected.profile.run.frequency)
            )
        }
        Problem::Scattering(scattering) => message_findings::scattering(scattering),
        Problem::Serial(at) => format!(
            "Serial stretch: the other threads idle for {amount} while one runs {}.",
            places(at)
        ),
        Problem::Lock { causes, waits } => format!(
            "Contended lock or critical section: threads lose {amount}, queueing in {}{}{}.",
            places(waits),
            if causes.is_empty() { "" } else { " while the others run " },
            places(causes)
        ),
        Problem::Gil(at) => format!(
            "The GIL: threads queue for Python's lock for {amount}, while one at a time runs {}. Use processes or ranks, or a library that releases the GIL.",
            places(at)
        ),
        Problem::Imports(at) => format!(
            "Slow imports: Python takes {amount} to import modules, in {}. Import less, or have the packages on a local disk or in a container image.",
            places(at)
        ),
        Problem::Pickling(at) => format!(
            "Pickling: mpi4py takes {amount} to turn objects into bytes and back, in {}. Pass NumPy arrays to the methods that start with a capital, such as Send or Allreduce.",
            places(at)
        ),
        Problem::PurePython(at) => format!(
            "Pure Python: {cpu_amount} is in code that the interpreter runs step by step, in {}. Work on whole NumPy arrays, or compile it, as with Numba.",
            places(at)
        ),
        Problem::Io(at) => format!("I/O takes {amount}, in {}.", places(at)),
        Problem::Gpu(at) => {
            format!("GPU: threads call the GPU or wait for it for {amount}, in {}.", places(at))
        }
        Problem::Blocked(at) => {
            format!("Threads are blocked, outside MPI and OpenMP, for {amount}, in {}.", places(at))
        }
        Problem::Refaulting(at) => resource_findings::refaulting(selected, &amount, at),
        Problem::Memory(problem) => resource_findings::memory(selected, problem),
        Problem::IdleGpus(problem) => resource_findings::idle_gpus(selected, problem),
        Problem::SlowStart => format!(
            "MPI_Init and MPI_Finalize take {amount}. Check the launcher and the file system."
        ),
        Problem::Unoptimised { functions, is_stated } => format!(
            "No optimisation: {cpu_amount} is in code that {} built with -O0: {}. Build it with -O2 -g.",
            if *is_stated { "was" } else { "seems to be" },
            first_few(functions, |site| site_name(code, site))
        ),
        Problem::ScalarLoops(loops) => format!(
            "Not vectorised: {cpu_amount} is in floating-point loops that run scalar: {}. {}The compiler's vectorisation report says what stops it.",
            loop_names(loops),
            for_scalar_loops(loops)
        ),
        Problem::NarrowVectors { loops, widest_bits } => format!(
            "Narrow vectors: {cpu_amount} is in loops that use less than this CPU's {widest_bits} bits: {}.{}",
            loop_names(loops),
            for_narrow_loops(loops)
        ),
    }
}

fn title(pattern: Pattern) -> &'static str {
    match pattern {
        Pattern::Imbalance => "Load imbalance",
        Pattern::Rotating => "Imbalance that moves between ranks",
        Pattern::Sender => "Late sender",
        Pattern::Receiver => "Late receiver",
        Pattern::SerialIo => "Serial I/O",
        Pattern::Threads { is_openmp: true } => "Unequal OpenMP work",
        Pattern::Threads { is_openmp: false } => "Unequal work among threads",
    }
}

fn settling_run(remedy: Remedy, frequency: u32) -> String {
    let rate = format!("-F {}", frequency.saturating_mul(10).min(10_000).max(frequency));
    match remedy {
        Remedy::AllRanks => {
            "look at a run in which all ranks and threads are measured together".into()
        }
        Remedy::NewRecording => "record the job again with this release".into(),
        Remedy::OneHost => {
            "record a run on one host, or on hosts whose clocks are synchronised".into()
        }
        Remedy::ShorterWindow => format!("record a part of the run with --duration 20s {rate}"),
        Remedy::HigherRate => format!("record a longer run, or one with {rate}"),
    }
}

/// Advises those of the `flags` that were not used.
fn try_flags(flags: &[(bool, &str)]) -> Option<String> {
    let lacking: Vec<_> = flags.iter().filter(|flag| !flag.0).map(|flag| flag.1).collect();
    (!lacking.is_empty()).then(|| format!("Try {}.", lacking.join(" ")))
}

fn for_scalar_loops(loops: &[HotLoop]) -> String {
    let flags = loops[0].flags;
    let advice = try_flags(&[(flags.has_level, "-O3"), (flags.has_target, "-march=native")]);
    let for_sums =
        (!flags.has_fast_math).then(|| "A sum needs `omp simd reduction` or -ffast-math.".into());
    advice.or(for_sums).map(|advice| advice + " ").unwrap_or_default()
}

fn for_narrow_loops(loops: &[HotLoop]) -> String {
    let (flags, bits) = (loops[0].flags, loops[0].vector_bits);
    let is_wide = flags.has_width || bits != Some(256);
    let advice =
        try_flags(&[(flags.has_target, "-march=native"), (is_wide, "-mprefer-vector-width=512")]);
    advice.map(|advice| format!(" {advice}")).unwrap_or_default()
}

/// `1.20 s (0.90 to 1.50 s)`
pub fn with_range(Interval { value, low, high }: Interval) -> String {
    format!("{value:.2} s ({low:.2} to {high:.2} s)")
}

fn gain_sentence(problem: &Problem, gain: Interval) -> String {
    match problem.has_only_a_bound() {
        true => format!("A fix would shorten the run by at most {:.2} s.", gain.high),
        false => format!("A fix would shorten the run by {}.", with_range(gain)),
    }
}

fn caveat(caveat: Caveat, problem: &Problem) -> String {
    match caveat {
        Caveat::Starved(cost) => format!(
            "But {} waited {} for a CPU, probably behind other programs, which looks the same. To tell, run on idle cores.",
            if matches!(problem, Problem::Late { .. }) { "the late ones" } else { "workers" },
            of_job(cost)
        ),
        Caveat::HostByHost => "The waits are too brief to compare between hosts, so this assumes that ranks on different hosts keep step like those on one.".into(),
        Caveat::DuringWait => "These lines ran while the others waited. What delayed them may have run before.".into(),
        Caveat::IfAllGone => "That assumes that none of this time is left.".into(),
        Caveat::MemoryBound => "Such loops are often limited by the bandwidth of memory, and then wider vectors gain nothing. To tell, see whether they run faster with fewer ranks or threads on a host.".into(),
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

fn loop_name(selected: &Selected, one: &HotLoop) -> String {
    let name = Subject::Loop(one.id).name(selected, By::Loop, short_name);
    let function = selected.code.label(one.site.function);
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
    fn a_finding_has_its_gain_and_its_caveats() {
        let findings = |second_half| {
            let step = [("main:1", 40), ("main:3 mpi/MPI_Allreduce", 40), (second_half, 120)];
            let profile = job(&[&[&step.repeat(5)[..]][..]; 4]);
            summary_findings(&Selection::default().apply(&profile).unwrap())
        };
        let idle = findings("main:3 mpi/MPI_Allreduce").remove(0);
        assert!(
            idle.text.ends_with("A fix would shorten the run by 1.60 s (1.52 to 1.60 s)."),
            "{idle:?}"
        );
        let [busy, exchange] = &findings("main:3 mpi/MPI_Allreduce [runnable]")[..] else {
            panic!()
        };
        assert!(
            busy.text.starts_with("Busy host: workers waited 4.80 s (60% of the job)"),
            "{busy:?}"
        );
        assert!(exchange.caveats[0].starts_with("But workers waited 4.80 s"), "{exchange:?}");
        assert!(exchange.text.ends_with(&exchange.caveats[0]) && idle.caveats.is_empty());
    }
}
