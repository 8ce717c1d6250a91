//! Stacks that do not begin at `_start`.

use crate::rig::Sandbox;

#[test]
fn a_fibers_stack_is_whole_from_its_first_function() {
    for compiler in ["gcc -O2", "gcc -O0", "clang -O2"] {
        let sandbox = Sandbox::with(&format!("{compiler} -g src/fibers.c -o app"));
        let (_, profile) = sandbox.record("./app");
        assert_eq!(profile.number("/stacks/broken"), 0.0, "{:#?}", profile.stacks("--internals"));
        for stack in ["^fiber_main;compute$", "^fiber_main$", "^bare_main;compute$"] {
            profile.assert_mostly(stack, 0.25);
        }
        let asleep = profile.stacks("--metric wall");
        assert!(
            asleep.iter().any(|own| own.0.starts_with("fiber_main;")
                && own.0.contains(";rest;")
                && own.1 > 0.1),
            "{asleep:#?}"
        );
    }
}

#[test]
fn a_zero_that_assembly_has_pushed_does_not_end_the_stack() {
    if !cfg!(target_arch = "x86_64") {
        return eprintln!("skipped: the assembly is for x86-64");
    }
    let sandbox = Sandbox::with(
        r#"cat >wrap.c <<'END'
#include "src/truth.h"
NOINLINE void kernel(void) { BURN_FOR(0.2) }
void wrap(void);
__asm__(".text; .type wrap,@function; wrap: .cfi_startproc; push $0; call kernel; pop %rax; ret;"
        ".cfi_endproc; .size wrap,.-wrap");
int main(void) { wrap(); return 0; }
END
        gcc -O2 -g wrap.c -o app"#,
    );
    sandbox.record("./app").1.assert_mostly("^_start;.*;main;(.*;)?wrap;kernel", 0.9);
}

#[test]
fn go_has_whole_stacks_in_goroutines_and_in_c() {
    let sandbox = Sandbox::with("cd src; go build -o ../app goroutines.go");
    let (_, profile) = sandbox.record("./app");
    assert!(profile.share_of_stacks("broken") < 0.03, "{:#?}", profile.stacks("--internals"));
    profile
        .assert_mostly(r"^runtime\.goexit[^;]*;(main\.main[^;]*;)?main\.inGo;main\.burnInGo", 0.1);
    profile.assert_mostly(
        r"^runtime\.goexit[^;]*;runtime\.main;main\.main;main\.inC;.*;burn_in_c",
        0.3,
    );
    profile.assert_mostly(r";main\.main;main\.watchClock;.*nanotime", 0.03);
}

#[test]
fn a_deferred_target_region_has_the_caller_that_began_it() {
    for compiler in ["gcc", "clang"] {
        let sandbox = Sandbox::with(&format!("{compiler} -O2 -g -fopenmp src/deferred.c -o app"));
        let (_, profile) = sandbox.record("./app");
        let all = profile.share(";offloaded");
        assert!(all > 0.2);
        profile.assert_mostly(
            r"^_start;.*;main;\w*taskwait;.*;launch \[omp deferred.c:\d+\];offloaded",
            all - 1e-9,
        );
    }
}
