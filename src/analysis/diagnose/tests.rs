//! Tests of the diagnosis on jobs that are written out tick by tick, and so can be of any size.

use super::*;
use crate::analysis::Selection;
use crate::analysis::fixtures::{Script, job};
use crate::model::{Delay, Host, HostId, Profile, Quantity, Rank, Span, Timeline};

const COMMON: &str = "main:1 common:10";
const EXTRA: &str = "main:2 extra:20";
const ALLREDUCE: &str = "main:3 mpi/MPI_Allreduce";
const SECONDS_PER_TICK: f64 = 0.002;

/// Builds ranks of one thread each. `step` gets a rank and a step's number, and says what it does.
fn ranks(count: u64, steps: u64, step: impl Fn(u64, u64) -> Vec<(&'static str, u64)>) -> Profile {
    let scripts: Vec<Vec<_>> =
        (0..count).map(|rank| (0..steps).flat_map(|at| step(rank, at)).collect()).collect();
    let threads: Vec<[Script; 1]> = scripts.iter().map(|script| [&script[..]]).collect();
    job(&threads.iter().map(|rank| &rank[..]).collect::<Vec<_>>())
}

fn diagnosed(profile: &Profile) -> Diagnosis {
    diagnose(&Selection::default().apply(profile).unwrap(), None)
}

fn kinds(verdict: &Verdict) -> Vec<&'static str> {
    verdict.findings.iter().map(|finding| finding.problem.kind()).collect()
}

fn remedy(verdict: &Verdict) -> Remedy {
    let Problem::Undecided { remedy, .. } = verdict.findings[0].problem else {
        panic!("{:?}", verdict.findings)
    };
    remedy
}

/// The line, the ticks and the ranks of the largest cause.
fn first_cause(verdict: &Verdict) -> (u32, f64, Vec<u32>) {
    let Cause { site, seconds, ranks } = &verdict.causes[0];
    (
        site.line.unwrap().number,
        (seconds / SECONDS_PER_TICK).round(),
        ranks.iter().map(|rank| rank.0).collect(),
    )
}

/// Noise that is the same in every run.
fn draw(rank: u64, step: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&(rank << 32 | step).to_le_bytes()) % 100
}

#[test]
fn the_cause_is_the_extra_line_even_if_the_wait_comes_later() {
    let profile = ranks(64, 20, |rank, _| match rank {
        5 | 6 => vec![(EXTRA, 10), (COMMON, 30)],
        _ => vec![(COMMON, 30), (ALLREDUCE, 10)],
    });
    let verdict = diagnosed(&profile).verdict.unwrap();
    assert_eq!(first_cause(&verdict), (20, 62.0 * 200.0, vec![5, 6]));
    assert_eq!((kinds(&verdict), verdict.causes.len()), (vec!["imbalance"], 1));
    let Efficiency { load_balance, communication, .. } = verdict.efficiency;
    assert!((load_balance - (62.0 * 30.0 + 80.0) / 64.0 / 40.0).abs() < 1e-9);
    assert!((communication - 1.0).abs() < 1e-9);
    let Finding { problem: Problem::Late { waiting, .. }, cost, .. } = &verdict.findings[0] else {
        panic!("{:?}", verdict.findings)
    };
    assert!(waiting.iter().map(|who| who.rank.0).eq((0..5).chain(7..64)));
    assert!((cost.seconds - 24.8).abs() < 0.005);
    assert!((verdict.busy_cores[2] - 0.4).abs() + (verdict.busy_cores[64] - 1.2).abs() < 1e-9);
}

#[test]
fn imbalance_that_rotates_is_found_although_the_totals_are_equal() {
    let profile = ranks(16, 32, |rank, step| {
        vec![(COMMON, 10), (if rank == step % 16 { EXTRA } else { ALLREDUCE }, 10)]
    });
    let verdict = diagnosed(&profile).verdict.unwrap();
    assert!(kinds(&verdict) == ["moving_imbalance"] && verdict.efficiency.load_balance > 0.999);
    assert_eq!(first_cause(&verdict), (20, 15.0 * 320.0, (0..16).collect()));
}

#[test]
fn an_exchange_whose_edges_are_sampled_a_tick_apart_has_no_late_rank() {
    let profile = ranks(32, 50, |rank, step| {
        let shift = draw(rank, step) % 2;
        vec![(COMMON, 8 + shift), ("main:4 mpi/MPI_Alltoall", 8), (COMMON, 1 - shift)]
    });
    let verdict = diagnosed(&profile).verdict.unwrap();
    assert!(
        kinds(&verdict) == ["communication"] && verdict.causes.is_empty(),
        "{:?}",
        verdict.findings
    );
}

#[test]
fn lateness_is_doubted_if_the_late_ones_waited_for_a_cpu_and_not_if_the_others_did() {
    let has_caveat = |profile: Profile, kind| {
        let verdict = diagnosed(&profile).verdict.unwrap();
        let finding = verdict.findings.iter().find(|finding| finding.problem.kind() == kind);
        matches!(finding.unwrap().caveats[..], [Caveat::Starved(_)])
    };
    let of_ranks = |late, waiting| {
        ranks(64, 20, move |rank, _| {
            vec![(COMMON, 30), (if rank == 5 { late } else { waiting }, 10)]
        })
    };
    const STARVED: &str = "main:1 common:10 [runnable]";
    assert!(has_caveat(of_ranks(STARVED, ALLREDUCE), "imbalance"));
    assert!(!has_caveat(of_ranks(EXTRA, "main:3 mpi/MPI_Allreduce [runnable]"), "imbalance"));
    let mut behind_scripts = of_ranks(STARVED, ALLREDUCE);
    behind_scripts.threads.iter_mut().for_each(|thread| thread.number = 1);
    assert!(has_caveat(behind_scripts, "imbalance"));
    let brief = ranks(8, 2000, |rank, step| match draw(rank, step) {
        ..60 => vec![(COMMON, 1)],
        _ => vec![(if rank == 3 { STARVED } else { ALLREDUCE }, 1)],
    });
    assert!(has_caveat(brief, "imbalance"));

    let region = "main:1 omp/GOMP_parallel region:30";
    let barrier = "main:1 omp/GOMP_parallel region:31 omp/GOMP_barrier";
    let of_threads = |late| {
        let [master, worker] = [barrier, late].map(|last| [(region, 30), (last, 10)].repeat(20));
        has_caveat(job(&[&[&master, &worker]]), "openmp_imbalance")
    };
    assert!(of_threads("main:1 omp/GOMP_parallel region:30 [runnable]") && !of_threads(region));
}

#[test]
fn without_exact_times_steps_shorter_than_a_tick_are_judged_by_their_sums() {
    let sampled = |slow_rank| {
        ranks(8, 2000, move |rank, step| match draw(rank, step) {
            ..60 => vec![(COMMON, 1)],
            _ => vec![(if Some(rank) == slow_rank { EXTRA } else { ALLREDUCE }, 1)],
        })
    };
    let unequal = diagnosed(&sampled(Some(3))).verdict.unwrap();
    let (line, ticks, late) = first_cause(&unequal);
    assert_eq!((kinds(&unequal), line, late), (vec!["imbalance"], 20, vec![3]));
    assert!((ticks / (7.0 * 800.0) - 1.0).abs() < 0.1, "{ticks}");
    let equal = diagnosed(&sampled(None)).verdict.unwrap();
    assert_eq!((kinds(&equal), remedy(&equal)), (vec!["undecided"], Remedy::NewRecording));
}

#[test]
fn copying_inside_mpi_is_communication_however_brief() {
    let copy = "main:3 mpi/MPI_Allreduce c/process_vm_readv [kernel]";
    let profile =
        ranks(8, 2000, |rank, step| vec![(if draw(rank, step) < 60 { COMMON } else { copy }, 1)]);
    assert_eq!(kinds(&diagnosed(&profile).verdict.unwrap()), ["communication"]);
}

#[test]
fn a_hybrid_job_has_an_mpi_part_and_an_openmp_part() {
    let (region, idle) = ("main:1 omp/GOMP_parallel region:30", "c/clone [OpenMP_idle]");
    let quick: &[Script] =
        &[&[(region, 100), (EXTRA, 100), (ALLREDUCE, 200)], &[(region, 100), (idle, 300)]];
    let slow: &[Script] = &[&[(region, 300), (EXTRA, 100)], &[(region, 300), (idle, 100)]];
    let verdict = diagnosed(&job(&[quick, slow])).verdict.unwrap();
    let [mpi, openmp] = verdict.parts.unwrap();
    assert_eq!(
        (mpi.load_balance, mpi.communication, verdict.efficiency.parallel),
        (0.75, 1.0, 0.625)
    );
    assert!((openmp.parallel - 5.0 / 6.0).abs() < 1e-9, "{openmp:?}");
    assert_eq!(
        (kinds(&verdict), first_cause(&verdict)),
        (vec!["imbalance", "serial"], (30, 400.0, vec![1]))
    );
    assert_eq!(verdict.serial[0].site.line.unwrap().number, 20);
}

/// Puts four ranks on each of three hosts.
fn spread(mut profile: Profile, cores: u32, clock_error_nanos: Option<u64>) -> Profile {
    let host =
        |number| Host { name: format!("n{number}"), cores, clock_error_nanos, ..Host::default() };
    profile.hosts = (0..3).map(host).collect();
    profile.threads.iter_mut().for_each(|thread| thread.host = HostId(thread.rank.0 / 4));
    profile
}

#[test]
fn a_host_is_slow_only_if_all_its_lines_are() {
    let with_last_host = |slow: [u64; 2]| {
        let step = move |rank, _| match rank {
            8.. => vec![(COMMON, slow[0]), (EXTRA, slow[1])],
            _ => vec![(COMMON, 20), (EXTRA, 10), (ALLREDUCE, 15)],
        };
        diagnosed(&spread(ranks(12, 10, step), 4, Some(0))).verdict.unwrap()
    };
    let slow = with_last_host([30, 15]);
    assert_eq!(kinds(&slow), ["slow_host"]);
    let Problem::SlowHost { host, ranks, percent_longer } = &slow.findings[0].problem else {
        panic!("{:?}", slow.findings)
    };
    assert_eq!((*host, percent_longer.round()), (HostId(2), 50.0));
    assert_eq!(*ranks, [8, 9, 10, 11].map(Rank));
    assert_eq!(kinds(&with_last_host([20, 25])), ["imbalance"]);
}

#[test]
fn idle_and_crowded_cores_are_told_apart() {
    let idle =
        diagnosed(&spread(ranks(12, 1, |_, _| vec![(COMMON, 200)]), 16, Some(0))).verdict.unwrap();
    assert_eq!(kinds(&idle), ["idle_cores"]);
    assert!(matches!(idle.findings[0].problem, Problem::IdleCores { used: 12, cores: 48 }));
    let mut crowded = spread(
        ranks(12, 10, |_, _| vec![(COMMON, 10), ("main:1 common:10 [runnable]", 10)]),
        2,
        Some(0),
    );
    crowded.threads.iter_mut().for_each(|thread| thread.cpus = (0..2).collect());
    assert_eq!(kinds(&diagnosed(&crowded).verdict.unwrap()), ["oversubscription"]);
    crowded.hosts.iter_mut().for_each(|host| host.cores = 4);
    assert_eq!(kinds(&diagnosed(&crowded).verdict.unwrap()), ["binding"]);
}

#[test]
fn missing_ranks_and_clocks_apart_are_stated() {
    let balanced = || ranks(12, 1, |_, _| vec![(COMMON, 200)]);
    let notes = |profile: Profile| diagnosed(&profile).notes;
    assert_eq!(notes(spread(balanced(), 4, Some(100_000))), []);
    assert_eq!(
        notes(spread(balanced(), 4, Some(30_000_000))),
        [Note::ClocksApart { seconds: 0.06 }]
    );
    assert_eq!(notes(spread(balanced(), 4, None)), [Note::UnsynchronisedClocks]);
    let mut short_of_one = spread(balanced(), 4, Some(0));
    short_of_one.run.missing_ranks = vec![Rank(12)];
    assert_eq!(notes(short_of_one), [Note::MissingRanks(vec![Rank(12)])]);
}

#[test]
fn a_run_that_is_mostly_its_start_gets_no_verdict() {
    let brief = diagnosed(&ranks(2, 1, |_, _| vec![("main:1 mpi/MPI_Init", 300), (COMMON, 50)]));
    assert!(brief.verdict.is_none() && matches!(brief.notes[0], Note::TooShort { .. }));
}

#[test]
fn ranks_that_take_brief_turns_wait_for_each_other_and_not_for_the_network() {
    let receive = "main:5 mpi/MPI_Recv";
    let mut profile =
        ranks(2, 100, |rank, step| vec![(if rank == step % 2 { COMMON } else { receive }, 4)]);
    for thread in &mut profile.threads {
        let timed =
            thread.timeline.unpack().flat_map(|span| span.ticks().map(move |at| (at, span)));
        let timed = timed.map(|(start, span)| {
            let delay = Delay::from_nanos(20_000 * draw(thread.rank.0.into(), start.into()));
            Span { start, length: 1, delay, ..span }
        });
        thread.timeline = Timeline::new(timed.collect());
    }
    let verdict = diagnosed(&profile).verdict.unwrap();
    assert_eq!(
        (kinds(&verdict), first_cause(&verdict)),
        (vec!["moving_imbalance"], (10, 400.0, vec![0, 1]))
    );
}

#[test]
fn a_worker_sampled_a_tick_after_its_master_is_not_late_or_early() {
    let (region, idle) = ("main:1 omp/GOMP_parallel region:30", "main:1 omp/GOMP_parallel");
    let master = [(region, 2), (EXTRA, 2)].repeat(100);
    let worker = [(idle, 1), (region, 2), (idle, 1)].repeat(100);
    assert_eq!(kinds(&diagnosed(&job(&[&[&master, &worker]])).verdict.unwrap()), ["serial"]);
}

#[test]
fn waiting_is_not_blamed_on_the_network_while_a_rank_is_left_out() {
    let mut profile = ranks(1, 10, |_, _| vec![(COMMON, 10), (ALLREDUCE, 10)]);
    profile.run.ranks = vec![Rank(0), Rank(1)];
    assert_eq!(remedy(&diagnosed(&profile).verdict.unwrap()), Remedy::AllRanks);
}

#[test]
fn waiting_for_a_coordinator_that_is_left_out_is_not_blamed_on_the_network() {
    let profile =
        ranks(3, 10, |rank, _| vec![(COMMON, 10), (if rank == 0 { EXTRA } else { ALLREDUCE }, 10)]);
    let selected = Selection::default().apply(&profile).unwrap();
    let verdict = diagnose(&selected, Some(&"0".parse().unwrap())).verdict.unwrap();
    assert_eq!(remedy(&verdict), Remedy::AllRanks);
}

#[test]
fn a_step_that_aliases_with_the_samples_is_no_imbalance() {
    let profile = ranks(2, 1000, |rank, tick| {
        let place_in_step = (tick * 83 + rank * 30) % 100;
        vec![(if place_in_step < 45 { COMMON } else { ALLREDUCE }, 1)]
    });
    assert_eq!(kinds(&diagnosed(&profile).verdict.unwrap()), ["undecided"]);
}

#[test]
fn a_title_rests_on_most_of_the_causes() {
    let with_output = |ticks| {
        let lines =
            ["main:4 a:40", "main:4 a:41", "main:4 a:42", "main:4 a:43"].map(|line| (line, 5));
        let profile = ranks(2, 10, move |rank, _| match rank {
            0 => [&[(COMMON, 20), ("main:5 c/open", ticks)][..], &lines].concat(),
            _ => vec![(COMMON, 20), (ALLREDUCE, 20 + ticks)],
        });
        kinds(&diagnosed(&profile).verdict.unwrap())
    };
    assert_eq!([with_output(6), with_output(30)], [["imbalance"], ["io"]]);
}

#[test]
fn threads_that_wait_outside_openmp_wait_for_each_other() {
    let (barrier, join) =
        ("main:7 c/pthread_barrier_wait [blocked]", "main:8 c/pthread_join [blocked]");
    let [quick, slow] =
        [[(COMMON, 10), (barrier, 30)], [(COMMON, 10), (EXTRA, 30)]].map(|step| step.repeat(10));
    let verdict = diagnosed(&job(&[&[&[(join, 400)], &quick, &slow]])).verdict.unwrap();
    assert_eq!((kinds(&verdict), verdict.workers), (vec!["thread_imbalance"], 2));
    assert_eq!(first_cause(&verdict), (20, 300.0, vec![0]));
    assert!((verdict.if_fixed.balanced.value - 250.0 * SECONDS_PER_TICK).abs() < 1e-3);
}

#[test]
fn a_queue_for_a_lock_is_apart_from_the_serial_run_of_the_same_line() {
    let (region, lock) = (
        "main:1 omp/GOMP_parallel region:30 extra:20",
        "main:1 omp/GOMP_parallel region:29 omp/GOMP_critical_start",
    );
    let master = [&[(region, 10), (lock, 10)].repeat(10)[..], &[(EXTRA, 300)]].concat();
    let worker =
        [&[(lock, 10), (region, 10)].repeat(10)[..], &[("c/clone [OpenMP_idle]", 300)]].concat();
    let verdict = diagnosed(&job(&[&[&master, &worker]])).verdict.unwrap();
    let seconds: Vec<_> = verdict.findings.iter().map(|finding| finding.cost.seconds).collect();
    assert_eq!((kinds(&verdict), seconds), (vec!["serial", "lock"], vec![0.6, 0.4]));
}

#[test]
fn serialisation_and_transfer_are_told_apart() {
    let profile = ranks(2, 10, |rank, step| {
        vec![(COMMON, 40), (if rank == step % 2 { EXTRA } else { ALLREDUCE }, 40), (ALLREDUCE, 20)]
    });
    let Verdict { efficiency, if_fixed, .. } = diagnosed(&profile).verdict.unwrap();
    let found = [
        efficiency.load_balance,
        efficiency.serialisation,
        efficiency.transfer,
        if_fixed.balanced.value,
        if_fixed.ideal_network.value,
    ];
    for (found, truth) in found.into_iter().zip([1.0, 0.75, 0.8, 1.6, 1.6]) {
        assert!((found / truth - 1.0).abs() < 0.015, "{found} for {truth}");
    }
}

#[test]
fn threads_that_call_a_threaded_library_or_only_await_others_lose_no_time() {
    let (blas, signal) = ("main:2 libopenblas/dgemm", "main:7 c/pthread_cond_wait [blocked]");
    let [one, other] = [[(COMMON, 7), (blas, 7)], [(blas, 7), (COMMON, 7)]].map(|s| s.repeat(20));
    let (region, barrier) =
        ("main:1 omp/GOMP_parallel region:30", "main:1 omp/GOMP_parallel omp/GOMP_barrier");
    let team = [(region, 279), (barrier, 1)];
    for (threads, workers) in [
        (&[&one[..], &other, &other][..], 3),
        (&[&[(signal, 280)], &one, &other], 2),
        (&[&one, &[(EXTRA, 1), (signal, 279)]], 1),
        (&[&[(COMMON, 280)], &team, &team], 3),
    ] {
        let verdict = diagnosed(&job(&[threads])).verdict.unwrap();
        assert_eq!((kinds(&verdict), verdict.workers), (vec![], workers), "{threads:?}");
    }
}

#[test]
fn a_small_imbalance_does_not_hide_the_long_output_that_causes_it() {
    let write = "main:5 c/write";
    let profile = ranks(2, 10, |rank, _| {
        vec![(COMMON, 20), (write, 60), (if rank == 0 { write } else { ALLREDUCE }, 20)]
    });
    let verdict = diagnosed(&profile).verdict.unwrap();
    assert!(matches!(verdict.findings[0].problem, Problem::Io(_)), "{:?}", verdict.findings);
}

#[test]
fn waiting_for_a_rank_that_sleeps_without_a_stack_is_not_blamed_on_the_network() {
    let profile = ranks(64, 10, |rank, _| {
        vec![(COMMON, 20), (if rank == 0 { "[blocked]" } else { ALLREDUCE }, 20)]
    });
    assert_eq!(kinds(&diagnosed(&profile).verdict.unwrap()), ["undecided"]);
}

#[test]
fn waiting_for_a_thread_that_is_not_selected_is_not_blamed_on_the_runtime() {
    let region = "main:1 omp/GOMP_parallel region:30";
    let quick = [(region, 10), ("main:1 omp/GOMP_parallel omp/GOMP_barrier", 10)].repeat(10);
    let profile = job(&[&[&quick, &quick, &[(region, 200)]]]);
    let selection = Selection { threads: "0-1".parse().ok(), ..Selection::default() };
    let verdict = diagnose(&selection.apply(&profile).unwrap(), None).verdict.unwrap();
    assert_eq!(remedy(&verdict), Remedy::AllRanks);
}

#[test]
fn with_messages_a_late_rank_is_blamed_only_by_its_own_partners() {
    // Rank 1 keeps rank 0 waiting, while ranks 2 and 3 only move data between them.
    let mut profile = ranks(4, 20, |rank, _| {
        let then = [("main:4 mpi/MPI_Recv", 10), (EXTRA, 10), ("main:5 mpi/MPI_Sendrecv", 10)];
        vec![(COMMON, 10), then[rank.min(2) as usize]]
    });
    assert_eq!(first_cause(&diagnosed(&profile).verdict.unwrap()), (20, 600.0, vec![1]));
    crate::analysis::fixtures::add_messages(&mut profile, &[(1, 0), (2, 3), (3, 2)]);
    let verdict = diagnosed(&profile).verdict.unwrap();
    assert_eq!(
        (first_cause(&verdict), kinds(&verdict)),
        ((20, 200.0, vec![1]), vec!["communication", "late_sender"])
    );
}

#[test]
fn a_rank_that_has_much_in_swap_space_is_named() {
    let mut profile = ranks(3, 10, |_, _| vec![(COMMON, 20)]);
    for (rank, swapped) in [(0, 1 << 20), (2, 1 << 30)] {
        for (quantity, level) in [(Quantity::Memory, 1 << 30), (Quantity::Swapped, swapped)] {
            crate::analysis::fixtures::add_gauge(
                &mut profile,
                quantity.measurement(&[]),
                Some(rank),
                level,
            );
        }
    }
    let findings = diagnosed(&profile).verdict.unwrap().findings;
    let [Finding { problem: Problem::Memory(Memory::Swapping { ranks, most }), .. }] =
        &findings[..]
    else {
        panic!("{findings:?}")
    };
    assert_eq!((&ranks[..], *most), (&[Rank(2)][..], 1 << 30));
}
