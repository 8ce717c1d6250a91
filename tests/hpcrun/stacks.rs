//! Stacks that other profilers cut or get wrong.

use crate::rig::{Profile, Sandbox, marked_line};

fn built(name: &str) -> Sandbox {
    Sandbox::with(&format!("gcc -O2 -g -pthread src/{name}.c -o {name}"))
}

#[track_caller]
fn assert_whole(profile: &Profile) {
    assert!(profile.share_of_stacks("broken") <= 0.01, "{:#}", profile.summary());
}

#[test]
fn the_callers_of_a_four_megabyte_frame_keep_their_shares() {
    let sandbox = built("bigframe");
    let (ran, profile) = sandbox.record("./bigframe 300000 6");
    assert_whole(&profile);
    let (major, minor) =
        (profile.share(";main;caller_major;"), profile.share(";main;caller_minor;"));
    let truth = ran.truth("caller_major") / (ran.truth("caller_major") + ran.truth("caller_minor"));
    assert!(
        major + minor > 0.97 && (major / (major + minor) - truth).abs() < 0.04,
        "{major}, {minor}, {truth}"
    );
}

#[test]
fn deep_recursion_has_every_frame() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/deep.c -o deep");
    let (_, profile) = sandbox.record("taskset -c 0 ./deep 2000 3");
    assert_whole(&profile);
    let stacks = profile.stacks("--focus bottom");
    let expected = format!(";main;{}bottom", "descend;".repeat(2001));
    let is_complete = |stack: &str| stack.replace("[uncertain caller];", "").ends_with(&expected);
    assert!(!stacks.is_empty() && stacks.iter().all(|(stack, _)| is_complete(stack)));
    assert!(profile.share_of_stacks("recovered") > 0.95, "{:#}", profile.summary());
}

#[test]
fn a_stack_past_the_depth_limit_is_labelled() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/deep.c -o deep");
    let (_, profile) = sandbox.record("./deep 12000 0.4");
    profile.assert_mostly(r"^\[broken stack\];\[past the depth limit\];descend;.*bottom$", 0.8);
    profile.assert_warns("deeper than 10000 frames");
}

#[test]
fn a_fortran_work_array_is_passed_on_every_thread() {
    let sandbox = Sandbox::with("gfortran -O2 -g -fopenmp src/regions.f90 -o regions");
    let (_, profile) = sandbox.record("./regions");
    assert_whole(&profile);
    let region = "heat::relax [omp regions.f90:10]";
    let caller = ";regions;heat::";
    for thread in [0, 1] {
        let stacks = profile.stacks(&format!("--thread {thread} --focus smooth"));
        let placed =
            stacks.iter().filter(|(stack, _)| stack.contains(caller) && stack.contains(region));
        assert!(
            placed.map(|s| s.1).sum::<f64>() > 0.98 * stacks.iter().map(|s| s.1).sum::<f64>(),
            "{stacks:#?}"
        );
    }
    assert_eq!(
        profile.names("--focus smooth")[0],
        format!("regions.f90:{}", marked_line("regions.f90", "smooth"))
    );
}

#[test]
fn hard_frames_are_passed_and_counted_for_what_they_are() {
    // A stack is read at its sample only once the collector has had a core to learn the program.
    let sandbox = Sandbox::alone("gcc -O2 -g -pthread src/frames.c -o frames");
    for (case, kind, stack) in [
        ("signal", "exact", ";main;run_signal;take_signal;.*raise.*;handler;spin"),
        ("altstack", "recovered", ";main;run_altstack;take_signal;.*raise.*;handler;spin"),
        ("realigned", "exact", ";main;run_realigned;realigned;spin"),
        ("variable", "recovered", ";main;run_variable;realigned;spin"),
        ("thread", "recovered", "^[^\\[]*;run_thread;realigned;spin"),
        ("vdso", "exact", ";main;run_vdso"),
        ("plt", "exact", ";main;run_plt"),
        ("assembly", "recovered", ";main;run_assembly;bare_kernel$"),
        ("generated", "recovered", r";main;run_generated;\[generated code\]$"),
        ("opaque", "uncertain", r";main;run_opaque;\[uncertain caller\];opaque_kernel$"),
        ("smashed", "broken", r"^\[broken stack\];\[[a-z ]+\];run_smashed$"),
    ] {
        // The first few samples come before that, so the cases that need a read run for longer.
        let seconds =
            if ["altstack", "variable", "thread", "assembly"].contains(&case) { 2.0 } else { 0.5 };
        let (_, profile) = sandbox.record(&format!("./frames {case} {seconds}"));
        profile.assert_mostly(stack, 0.97);
        assert!(profile.share_of_stacks(kind) > 0.97, "{case}: {:#}", profile.summary());
        match case {
            "vdso" => assert!(profile.seconds("--by module --internals", "[vdso]", "self") > 0.02),
            "plt" => profile.assert_mostly(";run_plt;strlen(@plt|;)", 0.1),
            _ => {}
        }
    }
}

#[test]
fn the_loaders_start_up_is_whole() {
    let sandbox = Sandbox::with(
        "gcc -O2 -g -shared -fPIC -DSTARTUP src/plugin.c -o libearly.so
        gcc -O2 -g src/shares.c -Wl,--no-as-needed ./libearly.so -o shares",
    );
    let (_, profile) = sandbox.record("./shares 0");
    profile.assert_mostly("^_start;.*;start_up;enter;plugin_a", 0.97);
    assert!(profile.share_of_stacks("exact") > 0.98);
}

#[test]
fn lazy_binding_is_under_its_caller() {
    let sandbox = Sandbox::with("gcc -O2 -g -Wl,-z,lazy src/unbound.c -o unbound");
    sandbox.record("-F 4999 env LD_BIND_NOT=1 ./unbound 0.3").1.assert_binding_has_its_callers();
}

#[test]
fn stacks_and_lines_agree_with_gdb_and_llvm() {
    let sandbox = Sandbox::with("gcc -O2 -g -no-pie src/shares.c -o shares");
    let (_, profile) = sandbox.record("./shares");
    let hot = marked_line("shares.c", "inlined");
    let script = format!(
        "gdb -nx -batch -ex 'break shares.c:{hot}' -ex run -ex 'stepi 40' -ex backtrace -ex 'p/x $pc' ./shares"
    );
    let seen = sandbox.run(&script).stdout;
    let frame = regex::Regex::new(r"(?m)^#\d+ +(?:0x\w+ in )?(\w+) \(.* at src/(\S+)$").unwrap();
    let frames: Vec<_> = frame.captures_iter(&seen).map(|found| found.extract::<2>().1).collect();
    assert_eq!(frames.len(), 4, "{seen}");
    let functions: Vec<_> = frames.iter().rev().map(|[function, _]| *function).collect();
    profile.assert_mostly(&format!(";{}$", functions.join(";")), 0.6);
    let rows = profile.rows("--focus major");
    let has = |function: &str, line: &str| {
        rows.iter().any(|row| {
            row["function"] == function && row["name"] == line && row["total"].as_f64() > Some(0.2)
        })
    };
    assert!(frames.iter().all(|[function, line]| has(function, line)), "{frames:?} in {rows:#?}");

    let address = seen.rsplit("= ").next().unwrap().trim();
    let inlined = sandbox
        .run(&format!("llvm-symbolizer --obj shares --basenames --output-style=GNU {address}"))
        .stdout;
    let words: Vec<_> = inlined.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert!(words.len() == 4 && words.chunks(2).all(|pair| has(pair[0], pair[1])), "{inlined}");
}
