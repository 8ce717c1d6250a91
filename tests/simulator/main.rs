//! Scores the diagnosis on simulated jobs whose faults are known. An argument gives their number.
//!
//! This is a program of its own, since the unit tests are built without optimisation.

#[allow(dead_code, unused_imports)]
#[path = "../../src/analysis/mod.rs"]
mod analysis;
#[allow(dead_code, unused_imports)]
#[path = "../../src/classify/mod.rs"]
mod classify;
mod job;
#[allow(dead_code, unused_imports)]
#[path = "../../src/model/mod.rs"]
mod model;

use analysis::{Caveat, Interval, Selection, Verdict, diagnose};
use job::{Change, Fault, Plan};
use rayon::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Answer {
    Right,
    /// It is undecided, says nothing, starts with the smaller of two faults, or has another line and says
    /// that the cause may have run before that.
    Weak,
    /// It names a cause that the job does not have.
    Wrong,
}

struct Score {
    answer: Answer,
    /// Whether the intervals of the two predictions hold the truth.
    covers: [bool; 2],
    story: String,
}

/// Whether the first finding is of the kind for `fault`, and if so whether it has the right line.
fn names(fault: Fault, plan: &Plan, verdict: &Verdict) -> Option<bool> {
    let problem = &verdict.findings[0].problem;
    let line = problem.main_cause().and_then(|site| site.line).map(|line| line.number);
    let has_line = line == Some(if plan.has_own_line { 20 } else { 11 });
    match fault {
        Fault::Imbalance => {
            ["imbalance", "late_sender"].contains(&problem.kind()).then_some(has_line)
        }
        Fault::Moving => (problem.kind() == "moving_imbalance").then_some(has_line),
        Fault::Output => (problem.kind() == "io").then_some(line == Some(3)),
        Fault::Transfer => (problem.kind() == "communication").then_some(true),
    }
}

fn score(seed: u64) -> Score {
    let plan = Plan::draw(seed);
    let [elapsed, even, ideal] = [Change::Nothing, Change::EvenWork, Change::IdealNetwork]
        .map(|change| plan.run(change, |_, _, _| {}));
    let profile = plan.profile();
    let verdict = diagnose(&Selection::default().apply(&profile).unwrap(), None).verdict.unwrap();
    // The fault whose fix gains more has to come first, unless the two are close.
    let gain = |fault| elapsed - if fault == Fault::Transfer { ideal } else { even };
    let most = plan.faults.iter().map(|fault| gain(fault.0)).fold(0.0, f64::max);
    let first = verdict.findings.first().map(|finding| finding.problem.kind());
    let answer = match first {
        None if plan.faults.is_empty() => Answer::Right,
        None | Some("undecided") => Answer::Weak,
        Some(_) => {
            match plan.faults.iter().find_map(|own| Some((own.0, names(own.0, &plan, &verdict)?))) {
                Some((fault, true)) if gain(fault) > 0.8 * most => Answer::Right,
                Some((_, true)) => Answer::Weak,
                Some(_) if verdict.findings[0].caveats.contains(&Caveat::DuringWait) => {
                    Answer::Weak
                }
                _ => Answer::Wrong,
            }
        }
    };
    // The elapsed time itself is known only to a tick.
    let shares =
        |own: Interval| [own.low, own.value, own.high].map(|seconds| seconds / verdict.elapsed);
    let found = [shares(verdict.if_fixed.balanced), shares(verdict.if_fixed.ideal_network)];
    let truths = [even / elapsed, ideal / elapsed];
    let covers = [0, 1].map(|at| (found[at][0]..=found[at][2]).contains(&truths[at]));
    let story = format!("{answer:?} {covers:?} {first:?} {found:.3?} {truths:.3?} {plan:.4?}");
    Score { answer, covers, story }
}

fn main() {
    let jobs: usize = std::env::args().nth(1).map_or(400, |jobs| jobs.parse().expect("a number"));
    let scores: Vec<_> = (0..jobs as u64).into_par_iter().map(score).collect();
    let count = |holds: &dyn Fn(&Score) -> bool| scores.iter().filter(|score| holds(score)).count();
    let [right, wrong] =
        [Answer::Right, Answer::Wrong].map(|answer| count(&|score| score.answer == answer));
    let covered = [0, 1].map(|at| count(&|score| score.covers[at]));
    for score in
        scores.iter().filter(|score| score.answer != Answer::Right || score.covers != [true; 2])
    {
        println!("{}", score.story);
    }
    println!("Of {jobs} jobs: {right} right, {wrong} wrong, {covered:?} covered.");
    assert!(100 * wrong < jobs);
    assert!([right, covered[0], covered[1]].iter().all(|&count| 100 * count >= 95 * jobs));
}
