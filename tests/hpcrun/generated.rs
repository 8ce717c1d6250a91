//! Names and whole stacks for code that is made while the program runs.

use crate::python::assert_near;
use crate::rig::{Sandbox, marked_line};

const NAMES: [&str; 3] = ["alpha", "gamma", "delta"];

#[test]
fn code_at_an_address_that_is_used_again_keeps_its_name_from_each_source() {
    let sandbox = Sandbox::alone(&format!(
        "gcc -O2 -g src/announced.c -o announced
        for name in {}; do
            printf 'void %s(volatile int steps) {{\\n    while (steps > 0) steps--;\\n}}' $name >$name.c
            gcc -O2 -g -c $PWD/$name.c -o $name
        done",
        NAMES.join(" ")
    ));
    for source in ["map", "dump", "gdb"] {
        let (ran, profile) = sandbox.record(&format!("./announced {source} {}", NAMES.join(" ")));
        for name in NAMES {
            // The samples between the two polls around the first change get no name.
            let unnamed = profile.seconds_if_listed("--by function", "[generated code]", "self");
            let (seconds, unnamed) =
                (profile.seconds("--by function", name, "self"), unnamed.unwrap_or(0.0));
            assert!(unnamed < 0.1, "{source}: {unnamed}");
            assert_near(
                name,
                seconds.max((seconds + unnamed).min(ran.truth(name))),
                ran.truth(name),
            );
        }
        profile.assert_mostly(&format!(";main;({})$", NAMES.join("|")), 0.9);
        assert_eq!(profile.names("")[0] == "delta.c:2", source == "gdb");
    }
}

#[test]
fn numbas_functions_are_named_under_the_python_that_calls_them() {
    let sandbox = Sandbox::alone("true");
    let (ran, profile) = sandbox.record("python3 src/ranks.py numba");
    let stacks = profile.stacks("");
    for name in ["with_lines", "without_lines"] {
        assert_near(name, profile.seconds("--by function", name, "self"), ran.truth(name));
        let own = || stacks.iter().filter(|own| own.0.ends_with(name));
        let placed = own().filter(|own| own.0.contains(";<module>;numba;")).map(|own| own.1);
        assert!(placed.sum::<f64>() > 0.97 * own().map(|own| own.1).sum::<f64>(), "{name}");
    }
    // The CPU decides which of the loop's two lines gets a sample.
    let body = marked_line("ranks.py", "numba");
    let lines = [body - 1, body]
        .map(|line| profile.seconds_if_listed("", &format!("ranks.py:{line}"), "self"));
    assert_near("the loop", lines.into_iter().flatten().sum(), ran.truth("with_lines"));
}

#[test]
#[ignore = "long: it needs Julia"]
fn julias_functions_have_lines_and_whole_stacks() {
    let sandbox = Sandbox::alone("true");
    let (ran, profile) =
        sandbox.record(&format!("{}/bin/julia src/sums.jl", sandbox.lend("julia")));
    for name in ["roots", "inverses"] {
        assert_near(
            name,
            profile.seconds("--metric wall --by function", name, "total"),
            ran.truth(name),
        );
    }
    assert_eq!(profile.names("")[0], format!("sums.jl:{}", marked_line("sums.jl", "roots")));
    assert!(profile.share_of_stacks("broken") < 0.01, "{:#}", profile.summary());
}
