//! Each screen as it is drawn. `INSTA_UPDATE=always` rewrites the snapshots.

use std::time::Duration;

use insta::assert_snapshot;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;

use super::*;
use crate::analysis::Selection;
use crate::analysis::fixtures::{Script, job};
use crate::model::{Profile, Rank, Stage, is_active};

const PLAIN: Viewport = Viewport { width: 80, height: 24, has_colour: false, has_unicode: true };
const SOURCE: &str = "void solve(void) {\n\tfor (i = 0; i < n; i++)\n\t\tx[i] = \x1b[2J(y[i]);\n\tz = exp(z); /* 漢 */\n}\n\
                      int main(void) {\n\tsolve();\n\tMPI_Barrier(world);\n\tread_input();\n}\nread(0, line, 80);\n";

/// All ranks compute for a while. Then rank `odd` waits for input, and the others wait for it.
fn stuck_job(ranks: usize, odd: usize) -> Profile {
    let (early, late) = (("_start main:7 solve:3", 2000), ("_start main:7 solve:4 c/exp", 1000));
    let waiting = [early, late, ("_start main:8 mpi/MPI_Barrier mpi/spin", 2000)];
    let reading = [early, late, ("_start main:9 read_input:11 c/read [blocked]", 2000)];
    let (usual, odd_one): ([Script; 1], [Script; 2]) =
        ([&waiting], [&reading, &[("c/clone solve:2", 5000)]]);
    let scripts: Vec<_> =
        (0..ranks).map(|rank| if rank == odd { &odd_one[..] } else { &usual }).collect();
    let mut profile = job(&scripts);
    profile.run.command = vec!["mpiexec".into(), "./app".into()];
    profile.run.wall_nanos = 10_000_000_000;
    profile.run.ranks = (0..ranks as u32).map(Rank).collect();
    profile.run.unfinished_ranks = profile.run.ranks.clone();
    profile.hosts[0].name = "node7".into();
    profile.code.files[0].text = Some(SOURCE.into());
    profile
}

fn drawn(profile: &Profile, stage: &Stage, keys: &str, viewport: Viewport) -> String {
    let job = JobState { profile, stage, directory: "out", notices: &[] };
    let mut top = Top::new(Selection::default(), Tab::Lines, None);
    top.set_output(b"step 1\r\n10%\r20%\r\n\x1b]0;title\x07\xff\tdone\n");
    top.update(job, viewport);
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            _ => KeyCode::Char(key),
        };
        top.press(code.into(), profile);
        top.update(job, viewport);
    }
    let mut buffer = Buffer::empty(Rect::new(0, 0, viewport.width as u16, viewport.height as u16));
    top.draw(&mut buffer, viewport);
    let rows = buffer.content.chunks(viewport.width.max(1));
    rows.map(|row| {
        row.iter().map(|cell| cell.symbol()).collect::<String>().trim_end().to_owned() + "\n"
    })
    .collect()
}

fn after(keys: &str) -> String {
    drawn(&stuck_job(4, 3), &Stage::Ended, keys, PLAIN)
}

#[test]
fn each_screen() {
    for (name, keys) in [
        ("lines", ""),
        ("functions", "2"),
        ("tree", "4jjh"),
        ("flame", "5"),
        ("zoomed_flame", "5z"),
        ("ranks", "6"),
        ("threads", "6jjj\n"),
        ("hang", "7"),
        ("output", "8"),
        ("source", "\n"),
        ("callers", "\nc"),
        ("help", "?"),
        ("filter", "/ Z = EXP"),
        ("recent_wall_time_of_one_thread", "r thread 3.0 \nmwp"),
    ] {
        assert_snapshot!(name, after(keys));
    }
}

#[test]
fn esc_undoes_each_step_and_a_wrong_pick_changes_nothing() {
    assert_eq!(after("r1\n/solve\n\nc\x1b\x1b\x1b\x1b"), after(""));
    let refused = after("r9\n");
    assert!(refused.ends_with("Not picked: there is no rank 9. Choose from 0-3.\n"), "{refused}");
    assert_eq!(after("r9\n1"), after(""));
}

#[test]
fn the_straggler_among_ten_thousand_ranks_is_marked_and_one_key_away() {
    let (profile, ascii) = (stuck_job(10_000, 7777), Viewport { has_unicode: false, ..PLAIN });
    assert_snapshot!("ten_thousand_ranks", drawn(&profile, &Stage::Ended, "6", ascii));
    assert!(drawn(&profile, &Stage::Ended, "6\n", ascii).contains("whole run, rank 7777"));
}

#[test]
fn each_stage_of_a_job() {
    let silent = Stage::Running {
        silent: vec![("node7".into(), Duration::from_secs(75))],
        is_all_silent: true,
    };
    let (nothing, viewport) = (Profile::default(), Viewport { height: 14, ..PLAIN });
    let early = [Stage::Absent, Stage::NotStarted, Stage::Reading(0.25)]
        .map(|stage| drawn(&nothing, &stage, "", viewport));
    assert_snapshot!("stages", early.concat() + &drawn(&stuck_job(4, 3), &silent, "7", viewport));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..Default::default() })]

    #[test]
    fn any_keys_in_any_window_give_plain_text(
        keys in "[1-8\n\x1bhjklcztmwirx/?.é]{0,12}",
        ranks in prop::sample::select(vec![1, 4, 70]),
        width in prop_oneof![0..8usize, 8..130usize],
        height in 0..30usize,
        has_unicode: bool,
    ) {
        let viewport = Viewport { width, height, has_colour: true, has_unicode };
        let text = drawn(&stuck_job(ranks, 0), &Stage::Ended, &keys, viewport);
        prop_assert!(text.chars().all(|c| c == '\n' || !is_active(c) && (has_unicode || c.is_ascii())));
    }
}
