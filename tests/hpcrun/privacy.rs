//! A run writes only into its own directory, reads only its own journals, and shows nobody more than
//! they could read before.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::rig::{Ran, Sandbox, needs_root};

const BUILD: &str = "gcc -O2 -g src/shares.c -o shares";

fn attempt_as_another(sandbox: &Sandbox, script: &str) -> Ran {
    needs_root("to be two users");
    let script = shlex::try_quote(script).unwrap();
    let become_another = "setpriv --reuid 65532 --regid 65532 --clear-groups";
    sandbox.start_as_root(&format!("{become_another} bash -ec {script}")).wait()
}

#[track_caller]
fn as_another(sandbox: &Sandbox, script: &str) -> Ran {
    attempt_as_another(sandbox, script).succeeded(script)
}

fn mode(sandbox: &Sandbox, path: &str) -> u32 {
    sandbox.path(path).metadata().expect(path).permissions().mode() & 0o777
}

#[test]
fn nothing_is_written_through_what_another_user_has_planted() {
    let sandbox = Sandbox::with(&format!("{BUILD}; mkdir mine empty; echo precious >mine/file"));
    let job = sandbox.start("umask 0; cp shares gone; hpcrun-rs -o p sh -c './gone 0.2; until [ -e go ]; do sleep 0.05; done; rm gone'");
    crate::rig::wait_until("the run has begun", || sandbox.path("p/run.json").exists());
    let links = "for name in flame.svg flame-view.svg profile.html profile profile.1; do ln -s ../mine/file p/$name; done";
    as_another(&sandbox, &format!("{links}; ln -s ../empty p/images; touch go"));
    assert!(
        job.wait()
            .succeeded("the run")
            .stderr
            .contains("`images` in the output directory is not this run's")
    );
    as_another(
        &sandbox,
        "ln -sf ../mine/file p/flame.svg; ln -s mine/file out.html; ln -s empty link; ln -s mine way; mkdir -m 777 theirs; mkfifo -m 666 pipe",
    );
    sandbox.run("hpcrun-rs flame p; hpcrun-rs flame p --reverse; hpcrun-rs html p; grep -q '<svg' p/flame.svg");
    for command in [
        "html p -o out.html",
        "html p -o pipe",
        "html p -o way/file",
        "export p --format sqlite -o out.html",
        "export p --format otf2 -o link/",
    ] {
        sandbox.fails(&format!("hpcrun-rs {command}"), 1, "to another user");
    }
    for directory in ["link", "link/", "link/run", "theirs"] {
        sandbox.fails(&format!("hpcrun-rs -o {directory} touch started"), 125, "to another user");
    }
    assert_eq!(fs::read_to_string(sandbox.path("mine/file")).unwrap(), "precious\n");
    sandbox.run("rmdir empty; [ ! -e started ]; ln -s mine/own.html own; hpcrun-rs html p -o own; [ -L own ] && [ -s mine/own.html ]");
}

#[test]
fn another_users_files_are_not_taken_for_ours() {
    let sandbox = Sandbox::with(BUILD);
    as_another(&sandbox, "hpcrun-rs -qo early true");
    sandbox.fails("hpcrun-rs summary", 1, "early is another user's");
    sandbox.run("umask 0; hpcrun-rs -qo p ./shares 0.2");
    as_another(&sandbox, "hpcrun-rs -qo late true; cp p/*.journal p/planted.0.journal");
    assert!(
        sandbox
            .run("hpcrun-rs summary; hpcrun-rs summary late")
            .stdout
            .starts_with("Command  ./shares")
    );
    let merged = sandbox.run("hpcrun-rs merge p").stderr;
    assert!(merged.contains("planted.0.journal was put here by another user"), "{merged}");

    as_another(&sandbox, "rm p/planted.0.journal p/profile; cp late/profile p");
    assert_eq!(sandbox.profile("p").summary()["command"][0], "./shares");

    // The name of a job's directory follows from its id, which anybody can see.
    let rank = "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 FLUX_JOB_ID=7 hpcrun-rs true";
    as_another(&sandbox, &format!("umask 0; {}", rank.replace("RANK=1", "RANK=0")));
    sandbox.run(rank);
    let names = sandbox.default_profiles();
    assert_eq!(names.len(), 2);
    for name in names {
        assert_eq!(sandbox.profile(&name).summary()["ranks"], 1);
    }
}

#[test]
fn a_journal_of_another_run_is_never_merged_in_silence() {
    let sandbox = Sandbox::with(&format!(
        "{BUILD}; hpcrun-rs -qo p true; hpcrun-rs -qo q ./shares 0.2; cp q/*.journal p"
    ));
    sandbox.fails("hpcrun-rs summary p", 1, "another run");
    sandbox.fails("rm p/run.json; hpcrun-rs summary p", 1, "another run");
    sandbox.fails("hpcrun-rs merge p", 1, "another run");
}

#[test]
fn a_profile_and_all_that_is_made_from_it_are_as_private_as_what_they_quote() {
    let sandbox = Sandbox::with(&format!(
        "umask 022; {BUILD}; mkdir -m 700 secret; mkdir -m 750 team; cp src/shares.c src/truth.h secret
         gcc -O2 -g secret/shares.c -o of_secret_source; cp shares secret; cp shares team; cp shares secret/gone"
    ));
    let derive = "hpcrun-rs html $p; hpcrun-rs flame --reverse $p; hpcrun-rs diff $p $p --flame $p.svg
        for format in folded pprof firefox cubex sqlite otf2; do hpcrun-rs export $p --format $format -o $p.$format; done";
    for (name, command, expected) in [
        ("public", "./shares 0.2", 0o644),
        ("source", "./of_secret_source 0.2", 0o600),
        ("binary", "secret/shares 0.2", 0o600),
        ("group", "team/shares 0.2", 0o640),
        ("deleted", "sh -c 'secret/gone 0.2; rm secret/gone'", 0o600),
    ] {
        sandbox.run(&format!("umask 022; p={name}; hpcrun-rs -qo $p {command}; {derive}"));
        let files = "/profile /flame.svg /flame-view.svg /profile.html .svg .folded .pprof .firefox .cubex .sqlite .otf2/traces.def";
        for file in files.split(' ') {
            assert_eq!(mode(&sandbox, &format!("{name}{file}")), expected, "{name}{file}");
        }
    }
    assert_eq!(sandbox.run("stat -c %a deleted/images/*").stdout, "600\n");

    // A file that was there does not keep wider permissions, and neither does an unmerged run give them.
    let added = sandbox.run("umask 022; rm binary/profile; hpcrun-rs html binary -o public/profile.html; hpcrun-rs export binary --format sqlite -o public.sqlite");
    assert_eq!(
        ["public/profile.html", "public.sqlite"].map(|file| mode(&sandbox, file)),
        [0o600; 2]
    );
    assert!(added.stderr.contains("now as private"), "{added:#?}");

    // Neither a merge by root nor a closed folder above it changes what its owner can do with a run.
    sandbox.start_as_root("hpcrun-rs merge deleted").wait().succeeded("root's merge");
    sandbox.run(
        "umask 022; hpcrun-rs summary deleted; mv public secret; hpcrun-rs merge secret/public",
    );
    sandbox.run("umask 022; hpcrun-rs html secret/public -o moved.html");
    assert_eq!(
        ["secret/public/profile", "moved.html"].map(|file| mode(&sandbox, file)),
        [0o644, 0o600]
    );

    let refused = attempt_as_another(&sandbox, "hpcrun-rs annotate source");
    assert!(refused.stderr.contains("chmod -R go+rX source"), "{refused:#?}");
    sandbox.run("chmod -R go+rX source");
    assert!(as_another(&sandbox, "hpcrun-rs annotate source").stdout.contains("BURN"));
}
