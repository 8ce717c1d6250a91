//! Lines and whole stacks, without and with pointer authentication.

use crate::guest::{Cpu, Guest};
use crate::rig::{Profile, assert_share, marked_line, unpacked};

macro_rules! on_each_cpu {
    ($($check:ident),* $(,)?) => {
        mod plain {
            $(#[test] fn $check() { super::$check(super::Cpu::Plain) })*
        }
        mod signing {
            $(#[test] fn $check() { super::$check(super::Cpu::Signing) })*
        }
    };
}

on_each_cpu!(
    hot_lines_have_their_callers_shares,
    prologues_epilogues_and_veneers_lose_no_caller,
    stacks_past_the_copy_are_recovered,
    no_false_chain_goes_without_the_label,
    hard_frames_are_passed_and_counted_for_what_they_are,
    lazy_binding_is_under_its_caller,
);

/// A process's last samples can miss their late read.
#[track_caller]
fn assert_whole(profile: &Profile) {
    let allowed = 2.0 + 0.01 * profile.number("/samples");
    assert!(profile.number("/stacks/broken") <= allowed, "{:#?}", profile.stacks("--internals"));
}

#[track_caller]
fn assert_split(guest: &Guest, name: &str, [major, minor]: [&str; 2]) {
    let (ran, profile) = (guest.ran(name), guest.profile(name));
    let share = |caller| profile.share(&format!("^_start;.*;main;{caller};"));
    let truth = ran.truth(major) / (ran.truth(major) + ran.truth(minor));
    assert!(share(major) + share(minor) > 0.95, "{:#?}", profile.stacks("--internals"));
    assert_share(name, share(major), truth, profile.number("/samples"));
}

fn hot_lines_have_their_callers_shares(cpu: Cpu) {
    let guest = Guest::with(
        cpu,
        "$GCC src/shares.c -o shares
        $GCC -shared -fPIC -DSTARTUP src/plugin.c -o libearly.so
        $GCC src/shares.c -Wl,--no-as-needed ./libearly.so -o early",
    );
    guest.boot(
        "run features grep -m1 Features /proc/cpuinfo
        record shares -F 999 ./shares 0.3
        record early ./early 0",
    );
    assert_eq!(guest.ran("features").stdout.contains(" paca"), cpu == Cpu::Signing);
    let (shares, early) = (guest.profile("shares"), guest.profile("early"));
    assert_eq!(shares.names("")[0], format!("shares.c:{}", marked_line("shares.c", "inlined")));
    shares.assert_mostly(";main;m[a-z]+or;leaf;inlined$", 0.97);
    assert_split(&guest, "shares", ["major", "minor"]);
    early.assert_mostly("^_start;.*;start_up;enter;plugin_a", 0.97);
    assert!(shares.share_of_stacks("exact") > 0.98 && early.share_of_stacks("exact") > 0.98);
}

fn prologues_epilogues_and_veneers_lose_no_caller(cpu: Cpu) {
    let guest = Guest::with(
        cpu,
        "$GCC src/arm64/edges.c -o gcc
        $CLANG src/arm64/edges.c -o clang
        $GCC -static -fomit-frame-pointer src/arm64/edges.c -o static
        $GCC -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables -fno-ipa-ra src/arm64/edges.c -o bare
        $GCC -DFAR -Wl,--section-start=.far=0x10000000 src/arm64/edges.c -o far",
    );
    let builds = ["gcc", "clang", "static", "bare", "far"];
    guest.boot(&builds.map(|build| format!("record {build} -F 4999 ./{build} 0.2\n")).concat());
    let chain = "outer(;middle(;relay)?(;__inner_veneer|;inner(;leaf|;__leaf_veneer)?)?)?";
    for build in builds {
        let profile = guest.profile(build);
        let expected = format!("^_start(;__libc_start_[^;]*|;libc[^;]*)+;main;{chain}$");
        let ours = profile.share(";(outer|middle|relay|(__)?(inner|leaf)(_veneer)?)(;|$)");
        let right = profile.share(&expected);
        assert!(
            ours > 0.8 && right >= ours - 1e-9,
            "{build}: {:#?}",
            profile.stacks("--internals")
        );
        assert!(profile.share("middle$") > 0.1 && profile.share("leaf$") > 0.02, "{build}");
    }
    assert!(guest.profile("gcc").share_of_stacks("exact") > 0.98);
    assert!(guest.profile("bare").share_of_stacks("recovered") > 0.8);
    guest.profile("far").assert_mostly("_veneer$", 0.02);
}

/// GCC saves the return address at the bottom of a large frame, and clang at the top.
fn stacks_past_the_copy_are_recovered(cpu: Cpu) {
    let guest = Guest::with(
        cpu,
        "$GCC src/bigframe.c -o bottom; $CLANG src/bigframe.c -o top; $GCC src/deep.c -o deep",
    );
    guest.boot(
        "record bottom ./bottom 7001 0.6; record top ./top 7001 0.6; record deep ./deep 2000 0.3",
    );
    for name in ["bottom", "top"] {
        assert_whole(&guest.profile(name));
        assert_split(&guest, name, ["caller_major", "caller_minor"]);
    }
    assert!(guest.profile("bottom").share_of_stacks("recovered") > 0.95);
    let deep = guest.profile("deep");
    assert_whole(&deep);
    let (stacks, expected) = (deep.stacks("--focus bottom"), "descend;".repeat(2001));
    let is_complete = |(stack, _): &(String, f64)| {
        stack.replace("[uncertain caller];", "").ends_with(&format!(";main;{expected}bottom"))
    };
    assert!(!stacks.is_empty() && stacks.iter().all(is_complete));
    assert!(deep.share_of_stacks("recovered") > 0.95);
}

fn no_false_chain_goes_without_the_label(cpu: Cpu) {
    let guest = Guest::with(
        cpu,
        "$GCC src/crossed.c -o bottom; $CLANG src/crossed.c -o top
        $CLANG -mno-omit-leaf-frame-pointer src/crossed.c -o saving",
    );
    let cases = [
        "bottom pointer 3001",
        "top direct 3001",
        "top pointer 3000001",
        "saving direct 70001",
        "saving pointer 3001",
    ];
    let name = |case: &str| case.replace(' ', "_");
    guest.boot(&cases.map(|case| format!("record {} ./{case} 0.4\n", name(case))).concat());
    for case in cases {
        let profile = guest.profile(&name(case));
        assert_whole(&profile);
        let crossed = profile.share(
            "caller_major;with_work_array;leaf_minor|caller_minor;with_work_array;leaf_major",
        );
        assert_eq!(crossed, 0.0, "{case}");
        profile.assert_mostly(";main;caller_m.*;with_work_array;leaf_m", 0.95);
        let labelled = profile.share(r"\[uncertain caller\]");
        assert!(labelled < 0.05, "{case}: {labelled} labelled");
    }
}

fn hard_frames_are_passed_and_counted_for_what_they_are(cpu: Cpu) {
    // Debian's libc crashes on stubs with these guards, except where the CPU ignores them.
    let guarded = if cpu == Cpu::Plain { "-no-pie -Wl,-z,force-bti,-z,pac-plt" } else { "" };
    let guest = Guest::with(cpu, &format!("$GCC -pthread {guarded} src/frames.c -o frames"));
    let handled = "take_signal;raise;.*;__kernel_rt_sigreturn;handler;spin";
    let cases = [
        ("signal", "exact", &*format!(";main;run_signal;{handled}")),
        ("altstack", "recovered", &*format!(";main;run_altstack;{handled}")),
        ("realigned", "exact", ";main;run_realigned;realigned;spin"),
        ("variable", "recovered", ";main;run_variable;realigned;spin"),
        ("thread", "recovered", "^[^\\[]*;run_thread;realigned;spin"),
        ("vdso", "exact recovered", ";main;run_vdso"),
        ("plt", "exact", ";main;run_plt"),
        ("assembly", "recovered", ";main;run_assembly;bare_kernel$"),
        ("generated", "recovered", r";main;run_generated;\[generated code\]$"),
        ("opaque", "uncertain", r";main;run_opaque;\[uncertain caller\];opaque_kernel$"),
        ("smashed", "broken", r"^\[broken stack\];\[[a-z ]+\];run_smashed$"),
    ];
    // The first few samples come before the readers know the program, so those cases need more.
    let seconds =
        |case| if ["altstack", "variable", "thread"].contains(&case) { 0.25 } else { 0.08 };
    let record = |(case, _, _)| format!("record {case} -F 999 ./frames {case} {}\n", seconds(case));
    guest.boot(&cases.map(record).concat());
    for (case, kinds, stack) in cases {
        let profile = guest.profile(case);
        profile.assert_mostly(stack, 0.95);
        let share: f64 = kinds.split(' ').map(|kind| profile.share_of_stacks(kind)).sum();
        assert!(share > 0.95, "{case}: {:#}", profile.summary());
    }
    guest.profile("vdso").assert_mostly(";run_vdso;.*;clock_gettime;__kernel_clock_gettime$", 0.3);
    guest.profile("plt").assert_mostly(";run_plt;strlen@plt$", 0.02);
    guest.profile("plt").assert_mostly(";run_plt;strlen;libc", 0.2);
}

fn lazy_binding_is_under_its_caller(cpu: Cpu) {
    let guest = Guest::with(cpu, "$GCC -Wl,-z,lazy src/unbound.c -o unbound");
    guest.boot("export LD_BIND_NOT=1; record unbound -F 4999 ./unbound 0.2");
    guest.profile("unbound").assert_binding_has_its_callers();
}

#[test]
fn a_frame_of_sve_vectors_is_passed_at_any_length() {
    let guest = Guest::with(
        Cpu::Signing,
        "$GCC -march=armv8.2-a+sve src/arm64/vectors.c -o vectors
        aarch64-linux-gnu-readelf --debug-dump=frames vectors | grep 'def_cfa_expression.*bregx: 46'",
    );
    guest.boot("record 64 ./vectors; record 16 ./vectors 16; record 256 ./vectors 256");
    for bytes in ["64", "16", "256"] {
        assert_eq!(guest.ran(bytes).truth("bytes").to_string(), bytes);
        guest.profile(bytes).assert_mostly("^_start;.*;main;run_vectors;with_vectors;spin", 0.95);
    }
}

#[test]
fn the_kernels_of_openblas_have_their_callers() {
    let guest = Guest::with(Cpu::Plain, "mkdir blas");
    let libraries = unpacked("arm64").join("usr/lib/aarch64-linux-gnu");
    for name in ["openblas-pthread/libopenblas.so.0", "libgfortran.so.5"] {
        let copy = guest.sandbox.path("blas").join(name.rsplit('/').next().unwrap());
        std::fs::copy(libraries.join(name), copy).unwrap();
    }
    guest.sandbox.run("aarch64-linux-gnu-gcc -O2 src/arm64/multiply.c blas/* -o multiply");
    guest.boot(
        "export OPENBLAS_NUM_THREADS=1 LD_LIBRARY_PATH=blas
         record multiply -F 1999 ./multiply",
    );
    let profile = guest.profile("multiply");
    assert_whole(&profile);
    profile.assert_mostly("^_start;.*;main;dgemm_;dgemm_nn;dgemm_kernel_[A-Z0-9]+$", 0.8);
    // The loader reaches stack pages that were never touched, which the kernel cannot copy.
    let uncertain = |inside| profile.share(&format!(r"\[uncertain caller\]{inside}"));
    assert_eq!(uncertain(""), uncertain(";.*ld-linux"));
}

#[test]
fn a_sleep_is_under_its_caller() {
    let guest = Guest::with(Cpu::Signing, "$GCC src/naps.c -o naps");
    guest.boot("record naps ./naps");
    let stacks = guest.profile("naps").stacks("--metric wall");
    let under = |frames: &str| -> f64 {
        stacks.iter().filter(|(stack, _)| stack.contains(frames)).map(|stack| stack.1).sum()
    };
    assert!(under(";main;long_naps;usleep") > 0.6 * under(""), "{stacks:#?}");
}
