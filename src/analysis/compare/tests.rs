use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::*;
use crate::analysis::fixtures::{Script, job, profile};
use crate::analysis::{By, Selected, Selection};
use crate::model::Profile;

const PERIOD: u64 = 2_000_000;

fn select(profile: &Profile) -> Selected<'_> {
    Selection::default().apply(profile).unwrap()
}

fn with_text(stacks: Script, text: &str) -> Profile {
    let mut profile = profile(stacks);
    profile.code.files[0].text = Some(text.into());
    profile
}

#[test]
fn lines_are_followed_when_shifted_indented_moved_or_edited() {
    let before = with_text(
        &[("f:1", 1), ("f:2", 2), ("f:3", 3), ("f:4", 4), ("f:6", 6)],
        "moved(1);\nkept(2);\nsum += a[i] * b[i];\nremoved();\n}\nlast(6);",
    );
    let after = with_text(
        &[("f:2", 20), ("f:4", 30), ("f:6", 60), ("f:7", 10)],
        "// new\r\n    kept( 2 );\r\nint k;\r\nsum += a[i] * b[k];\r\n}\r\nlast(6);\r\nmoved(1);",
    );
    let mut rows: Vec<_> = diff([&[&select(&before)], &[&select(&after)]], By::Line)
        .into_iter()
        .map(|row| (row.own, row.key.name))
        .collect();
    rows.sort();
    let expected = [
        ([1, 10], "a.c:7"),
        ([2, 20], "a.c:2"),
        ([3, 30], "a.c:4"),
        ([4, 0], "a.c:4 (gone)"),
        ([6, 60], "a.c:6"),
    ];
    assert_eq!(rows, expected.map(|(own, name)| (own, name.into())));
}

/// Draws a profile whose rows have very unequal weights. The samples are independent, so they vary
/// more than a timer's do.
fn draw(random: &mut TestRng, period: u64, samples: u64) -> Profile {
    let mut counts = [0; 40];
    (0..samples).for_each(|_| counts[(40.0 * random.random::<f64>().powi(4)) as usize] += period);
    let names: Vec<_> = (0..counts.len()).map(|row| format!("main f{row}")).collect();
    let mut profile = profile(&names.iter().map(String::as_str).zip(counts).collect::<Vec<_>>());
    profile.run.frequency = (1_000_000_000 / period) as u32;
    profile
}

#[test]
fn two_draws_from_one_distribution_are_flagged_no_more_often_than_stated() {
    const PAIRS: usize = 300;
    let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    for (samples, faster) in [(30, 1), (2000, 1), (200, 10)] {
        let is_flagged = |_: &usize| {
            let pair =
                [draw(random, PERIOD, samples), draw(random, PERIOD / faster, samples * faster)];
            diff([&[&select(&pair[0])], &[&select(&pair[1])]], By::Function)
                .iter()
                .any(|row| row.is_significant)
        };
        let flagged = (0..PAIRS).filter(is_flagged).count();
        assert!(flagged as f64 <= FALSE_ALARMS * PAIRS as f64, "{flagged} of {samples} samples");
    }
}

#[test]
fn a_quarter_more_in_one_of_forty_rows_is_flagged() {
    let names: Vec<_> = (0..40).map(|row| format!("main f{row}")).collect();
    let [before, after] = [1000, 1250].map(|samples| {
        let mut stacks: Vec<_> = names.iter().map(|name| (name.as_str(), 1000 * PERIOD)).collect();
        stacks[7].1 = samples * PERIOD;
        let mut profile = profile(&stacks);
        profile.run.frequency = (1_000_000_000 / PERIOD) as u32;
        profile
    });
    let rows = diff([&[&select(&before)], &[&select(&after)]], By::Function);
    let flagged = rows.iter().filter(|row| row.is_significant).map(|row| row.key.name.as_str());
    assert_eq!(flagged.collect::<Vec<_>>(), ["f7"]);
}

#[test]
fn excess_is_judged_against_the_load() {
    let timed = |ranks: usize, script: Script, size: &str| {
        let mut profile = job(&vec![&[script][..]; ranks]);
        profile.run.wall_nanos = u64::from(profile.grid.ticks) * profile.grid.tick_nanos;
        profile.run.notes.tags.insert("n".into(), size.into());
        profile
    };
    let profiles = [
        timed(4, &[("main shared", 100), ("main copied", 100)], "2 X 10"),
        timed(1, &[("main shared", 400), ("main copied", 100)], "10"),
    ];
    let runs = profiles
        .each_ref()
        .map(|profile| NamedRun { name: String::new(), selected: select(profile) });
    for (load, speedup, excess) in [
        (Load::Fixed, 2.5, Some(300)),
        (Load::Tagged("n".into()), 5.0, Some(200)),
        (Load::ByWorker, 10.0, None),
    ] {
        let found = scaling(&runs, load).unwrap();
        let last = &found.steps[1];
        assert_eq!((last.workers, last.speedup, last.efficiency), (4, speedup, speedup / 4.0));
        let rows: Vec<_> = growth(&found, By::Function)
            .into_iter()
            .map(|row| (row.key.name, row.excess as u64 / PERIOD))
            .collect();
        assert_eq!(rows, Vec::from_iter(excess.map(|ticks| ("copied".into(), ticks))));
    }
}
