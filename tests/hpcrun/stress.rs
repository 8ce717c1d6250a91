//! No program stalls the collector, or makes its memory or its output grow without bound.

use std::time::{Duration, Instant};

use crate::rig::{Profile, Sandbox, wait_until};

const BUILD: &str = "gcc -O2 -g src/storms.c -o storms";
const MB: f64 = 1e6;

/// Records `command` in `name`, and checks that it was sampled like any program.
#[track_caller]
fn assert_sampled<'a>(sandbox: &'a Sandbox, name: &str, command: &str) -> Profile<'a> {
    let job = sandbox.start(&format!("hpcrun-rs -qo {name} sh -c '{command}; touch {name}.end'"));
    let (journal, mut size, mut grown) = (sandbox.path(name), 0, Instant::now());
    let mut longest = Duration::ZERO;
    wait_until("the program ends", || {
        let files = journal.read_dir().into_iter().flatten().flatten();
        let journals = files.filter(|file| file.path().extension() == Some("journal".as_ref()));
        let now = journals.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>();
        if now == 0 || now != std::mem::replace(&mut size, now) {
            grown = Instant::now();
        }
        longest = longest.max(grown.elapsed());
        sandbox.path(&format!("{name}.end")).exists()
    });
    job.wait().succeeded(command);
    let profile = sandbox.profile(name);
    let summary = profile.summary();
    // "unsampled" is absent where there is none, so the bound is on the other categories.
    let categories = summary["cpu_seconds_in"].as_object().unwrap().iter();
    let sampled = categories.filter(|(name, _)| *name != "unsampled");
    let sampled: f64 = sampled.map(|(_, seconds)| seconds.as_f64().unwrap()).sum();
    assert!(longest < Duration::from_secs(1), "{command}: the journal was silent for {longest:?}");
    assert!(sampled > 0.98 * profile.number("/cpu_seconds"), "{command}: {summary:#}");
    assert!(profile.number("/collector/peak_bytes") < 200.0 * MB, "{command}: {summary:#}");
    profile
}

#[test]
#[ignore = "long: needs Java, which is slow to install"]
fn a_jvm_is_sampled_like_any_program() {
    let sandbox = Sandbox::alone("");
    let program = "class Roots { public static void main(String[] words) { double sum = 0;
        for (long end = System.nanoTime() + 2_000_000_000L; System.nanoTime() < end;)
            for (int n = 0; n < 100_000; n++) sum += Math.sqrt(n);
        System.out.println(sum); } }";
    std::fs::write(sandbox.path("Roots.java"), program).unwrap();
    let profile = assert_sampled(&sandbox, "p", "java -XX:-UsePerfData Roots.java");
    profile.assert_mostly(r"\[generated code\]$", 0.3);
    assert!(!profile.warnings().concat().contains("-g"), "{:#?}", profile.warnings());
}

#[test]
#[ignore = "long: 5 runs that need the machine alone"]
fn a_storm_of_mappings_of_any_kind_loses_nothing() {
    let sandbox =
        Sandbox::alone(&format!("{BUILD}; gcc -O2 -Wl,--build-id=none src/deep.c -o plain"));
    let kinds = ["map 3", "map 2 /bin/true", "map 2 plain", "map 2 src/truth.h", "memfd 2"];
    for (number, storm) in kinds.iter().enumerate() {
        let profile = assert_sampled(&sandbox, &format!("p{number}"), &format!("./storms {storm}"));
        profile.assert_mostly("^_start;.*;main(;|$)", 0.97);
        assert!(profile.number("/collector/peak_bytes") < 40.0 * MB, "{:#}", profile.summary());
    }
}

#[test]
fn code_that_keeps_changing_costs_stacks_and_not_samples() {
    let sandbox = Sandbox::alone(BUILD);
    let profile = assert_sampled(&sandbox, "p", "./storms rewrite 4");
    profile.assert_mostly(r"\[generated code\]$", 0.9);
    let share = profile.number("/collector/cpu_seconds") / profile.number("/cpu_seconds");
    assert!(share < 0.4, "{:#}", profile.summary());
}

#[test]
#[ignore = "long: assembles a million functions"]
fn samples_are_drained_while_a_huge_library_is_indexed() {
    let functions = r#"printf '.section .note.GNU-stack,"",@progbits\n.text\n.rept 1000000\n.cfi_startproc\nret\n.cfi_endproc\n.endr\n' >many.s"#;
    let library = "mkdir huge; gcc -O2 -g -shared -fPIC src/storms.c many.s -o huge/0.so";
    let sandbox = Sandbox::alone(&format!("{BUILD}; {functions}; {library}"));
    let (_, profile) = sandbox.record("-F 1999 ./storms libraries 3 huge");
    assert!(
        profile.number("/lost_samples") < 0.01 * profile.number("/samples"),
        "{:#}",
        profile.summary()
    );
    profile.assert_mostly("(^|;)work(;|$)", 0.97);
    profile.assert_mostly(";main;(run_libraries;)?work(;|$)", 0.7);
}

#[test]
fn a_walk_stops_when_the_stack_pointer_does() {
    let sandbox = Sandbox::with(BUILD);
    let (_, stuck) = sandbox.record("./storms stuck 0.5");
    stuck.assert_mostly("^_start;.*;main;stuck$", 0.95);
    let (_, valgrind) = sandbox.record("valgrind -q /bin/true");
    for (stack, _) in valgrind.stacks("--internals") {
        assert!(stack.split(';').count() < 100, "{stack}");
    }
    assert!(valgrind.number("/samples") > 20.0);
}

#[test]
fn random_recursion_is_pooled_with_exact_totals_and_a_small_flame_graph() {
    let sandbox = Sandbox::with(BUILD);
    let ran = sandbox.run("/usr/bin/time -f 'truth peak %M' -o peak hpcrun-rs -o p -F 999 ./storms recurse 5; cat peak");
    let profile = sandbox.profile("p");
    assert!(ran.truth("peak") < 200_000.0, "{ran:#?}");
    profile.assert_warns("[pooled recursion] in place of some callers");
    assert!((profile.number("/cpu_seconds") / ran.truth("cpu") - 1.0).abs() < 0.02);
    profile.assert_mostly("^_start;.*;main;(left|right)", 0.98);
    let svg = std::fs::read_to_string(sandbox.path("p/flame.svg")).unwrap();
    assert!(
        svg.len() < 4 << 20
            && svg.contains("[pooled recursion]")
            && svg.contains("[narrow frames]")
    );
    assert!(profile.show("html -o -").len() < 20 << 20);
}

#[test]
#[ignore = "long: 600 libraries"]
fn more_libraries_than_descriptors_keep_their_names_or_share_one_warning() {
    let copies = "gcc -O2 -g -shared -fPIC -Wl,--build-id=none src/storms.c -o one.so; mkdir all; for n in $(seq 0 599); do { cat one.so; echo $n; } >all/$n.so; done";
    let sandbox = Sandbox::with(&format!("{BUILD}; {copies}"));
    sandbox.run("ulimit -n 400; hpcrun-rs -qo p ./storms libraries 0.004 all");
    let profile = sandbox.profile("p");
    assert!(!profile.warnings().concat().contains("names"), "{:#?}", profile.warnings());
    assert!(profile.names("--by module").len() > 500);
    profile.assert_mostly(";main;.*(work|dlopen)(;|$)", 0.95);
    sandbox.run("rm -r all p/profile");
    profile.assert_warns("was deleted or rebuilt");
    profile.assert_warns("more.");
}
