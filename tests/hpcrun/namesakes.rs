//! Functions and files of one name stay apart, and no file shows another's text.

use crate::rig::{Profile, Sandbox, marked_line};

/// Builds `namesake.c` as `air/part.c` and `sea/part.c`, each from inside its folder.
fn two_folders(compile: &str, program: &str) -> Sandbox {
    Sandbox::with(&format!(
        r#"for part in air sea; do
            mkdir $part; sed "s/PART/$part/" src/namesake.c >$part/part.c
            (cd $part; {compile} -O2 -g -I../src -c part.c)
        done
        echo 'int air(double), sea(double); int main(void) {{ return air(0.1) + sea(0.3); }}' >main.c
        gcc -g main.c air/part.o sea/part.o -o {program}"#
    ))
}

/// The name and the text of the hottest line of `sea`, and of `air`.
fn hot_lines(profile: &Profile) -> [(String, Option<String>); 2] {
    let rows = profile.rows("");
    assert_ne!(rows[0]["file"], rows[1]["file"]);
    [0, 1].map(|at| {
        assert_eq!(rows[at]["line"], marked_line("namesake.c", "PART"));
        let mark = rows[at]["source"].as_str().map(|text| text.split(' ').nth(3).unwrap().into());
        (rows[at]["name"].as_str().unwrap().split(':').next().unwrap().into(), mark)
    })
}

#[test]
fn files_and_static_functions_of_one_name_can_be_told_apart() {
    let mapped = "-ffile-prefix-map=$PWD=.";
    for compile in
        ["gcc", "clang", &format!("gcc {mapped}"), &format!("clang {mapped}"), "gcc -gsplit-dwarf"]
    {
        let sandbox = two_folders(compile, "app");
        let (_, profile) = sandbox.record("./app");
        let expected = ["sea", "air"].map(|part| (format!("{part}/part.c"), Some(part.into())));
        assert_eq!(hot_lines(&profile), expected, "{compile}");
        assert_eq!(profile.names("--by function")[..2], ["step (sea/part.c)", "step (air/part.c)"]);
        assert!(profile.show("annotate --function 'step (air/part.c)'").contains("LINE air"));
        sandbox.run(&format!("rm -r air sea; hpcrun-rs merge {}", profile.directory));
        assert_eq!(hot_lines(&profile), expected, "{compile}");
    }
}

#[test]
fn a_file_that_is_not_found_does_not_get_its_namesakes_text() {
    for compiler in ["gcc", "clang"] {
        for mapped in [".", "/nowhere"] {
            let sandbox =
                two_folders(&format!("{compiler} -ffile-prefix-map=$PWD={mapped}"), "air/app");
            let (_, profile) = sandbox.record("--source-map /nowhere=air air/app");
            let [sea, air] = hot_lines(&profile);
            assert_ne!(sea.0, air.0);
            assert_eq!((sea.1, air.1.as_deref()), (None, Some("air")), "{compiler} {mapped}");
        }
    }
}

#[test]
fn of_two_versions_that_both_fit_neither_is_shown() {
    let sandbox = two_folders("gcc -ffile-prefix-map=$PWD=.", "app");
    sandbox.run("mkdir old; sed 's/LINE sea/LINE old/' sea/part.c >old/part.c");
    let (_, profile) = sandbox.record("./app");
    assert_eq!(hot_lines(&profile).map(|line| line.1), [None, Some("air".into())]);
}

#[test]
fn a_checksum_decides_whether_a_source_has_changed() {
    let sandbox = two_folders("clang", "app");
    // One file is the same but for its time and its line ends. The other has changed, and kept its time.
    sandbox.run(
        r"sed -i 's/$/\r/' air/part.c; touch -d tomorrow air/part.c
        sed -i '1i /* A new line. */' sea/part.c; touch -r app sea/part.c",
    );
    let (_, profile) = sandbox.record("./app");
    assert_eq!(hot_lines(&profile).map(|line| line.1), [None, Some("air".into())]);
    profile.assert_warns(
        "part.c changed after the program was built or started, so the text is not shown",
    );
}

#[test]
fn diff_finds_an_overload_whose_namesake_only_one_run_has_sampled() {
    let sandbox = Sandbox::with(
        r#"cat >two.cc <<END
#include "src/truth.h"
NOINLINE void solve(float) { BURN_FOR(0.1) }
NOINLINE void solve(double) { BURN_FOR(0.2) }
int main(int count, char **) { if (count > 1) solve(1.0f); solve(1.0); }
END
        g++ -O2 -g two.cc -o app; hpcrun-rs -o one ./app; hpcrun-rs -o both ./app 1"#,
    );
    let (one, both) = (sandbox.profile("one"), sandbox.profile("both"));
    assert_eq!(one.names("--by function")[0], "solve");
    assert_eq!(both.names("--by function")[..2], ["solve(double)", "solve(float)"]);
    assert_eq!(both.rows("--by function --focus '^solve$'")[0]["function"], "solve");
    assert!(sandbox.run("cat both/flame.svg").stdout.contains("<title>solve(float) "));
    let rows = both.json("diff --by function one")["rows"].take();
    let before = |name| {
        rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["before"].as_f64()
    };
    assert!(
        before("solve(double)") > Some(0.15) && before("solve(float)") == Some(0.0),
        "{rows:#}"
    );
}
