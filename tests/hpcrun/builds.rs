//! One program, built, linked and packaged in every way, gives one answer.

use crate::rig::{Profile, Ran, Sandbox, assert_share, marked_line};

const GCC: &str = "gcc -O2 -g src/shares.c -o app";
const SPLIT_OFF: &str = "objcopy --only-keep-debug app app.debug; strip app";
const BUILD_ID: &str = "id=$(readelf -n app | awk '/Build ID/ {print $3}')";

#[track_caller]
pub fn assert_the_one_answer(case: &str, ran: &Ran, profile: &Profile) {
    let samples = profile.number("/samples");
    let (major, minor) =
        (profile.share(";main;major;leaf;inlined$"), profile.share(";main;minor;leaf;inlined$"));
    assert!(
        major + minor > 0.95 && profile.share(r"\[broken|\[uncertain") < 0.02,
        "{case}: {:#?}\n{}",
        profile.stacks("--internals"),
        ran.stderr
    );
    let truth = ran.truth("major") / (ran.truth("major") + ran.truth("minor"));
    assert_share(case, major / (major + minor), truth, samples);
    let rows = profile.rows("");
    for (mark, function) in
        [("inlined", "inlined"), ("leaf", "leaf"), ("major", "major"), ("calls_major", "main")]
    {
        let row = rows
            .iter()
            .find(|row| row["name"] == format!("shares.c:{}", marked_line("shares.c", mark)));
        assert!(
            row.is_some_and(|row| row["function"] == function && row["total"].as_f64() > Some(0.2)),
            "{case}: {mark} in {rows:#?}"
        );
    }
    assert!(
        rows[0]["source"].as_str().is_some_and(|text| text.contains("LINE inlined")),
        "{case}: {:#}",
        rows[0]
    );
    assert_eq!(profile.warnings(), [""; 0], "{case}");
}

fn check(build: &str, command: &str) {
    let sandbox = Sandbox::with(build);
    let (ran, profile) = sandbox.record(command);
    assert_the_one_answer(build, &ran, &profile);
}

#[test]
#[ignore = "long: 8 builds"]
fn every_linker_with_and_without_pie() {
    for linker in ["bfd", "gold", "lld", "mold"] {
        for kind in ["-pie", "-no-pie"] {
            check(&format!("{GCC} -fuse-ld={linker} {kind}"), "./app");
        }
    }
}

#[test]
fn static_programs_and_one_started_through_the_loader() {
    check(&format!("{GCC} -static"), "./app");
    check(&format!("{GCC} -static-pie"), "./app");
    check(GCC, "/lib64/ld-linux-x86-64.so.2 ./app");
}

#[test]
fn every_kind_of_unwind_information() {
    check(&format!("{GCC} -fno-asynchronous-unwind-tables"), "./app");
    check(&format!("{GCC} -Wl,--no-eh-frame-hdr"), "./app");
    check(&format!("{GCC} -fno-omit-frame-pointer"), "./app");
    check(&format!("{GCC} -fno-asynchronous-unwind-tables; objcopy -R .debug_frame app"), "./app");
    check(&format!("{GCC} -Wl,--build-id=none"), "./app");
}

#[test]
#[ignore = "long: 7 builds"]
fn every_encoding_of_debug_information() {
    for flags in [
        "-gdwarf-4",
        "-gdwarf-5",
        "-gz=zlib",
        "-gz=zlib-gnu",
        "-Wl,--compress-debug-sections=zstd",
        "-flto",
    ] {
        check(&format!("{GCC} {flags}"), "./app");
    }
    check("clang -O2 -g src/shares.c -o app", "./app");
}

#[test]
fn split_debug_information() {
    for version in [4, 5] {
        check(&format!("{GCC} -gdwarf-{version} -gsplit-dwarf"), "./app");
    }
    check(&format!("{GCC} -gdwarf-4 -gsplit-dwarf; dwp -e app; rm *.dwo"), "./app");
    check(
        "clang -O2 -gdwarf-5 -gsplit-dwarf -c src/shares.c; clang shares.o -o app; llvm-dwp -e app -o app.dwp; rm *.dwo",
        "./app",
    );
    for form in ["", "--dwarf-5"] {
        check(
            &format!(
                "{GCC}; cp app twin; dwz {form} -m $PWD/shared.debug app twin; test -s shared.debug"
            ),
            "./app",
        );
    }
}

#[test]
fn separate_debug_files() {
    let link = "objcopy --add-gnu-debuglink=app.debug app";
    check(&format!("{GCC}; {SPLIT_OFF}; {link}"), "./app");
    check(
        &format!(
            "{GCC} -Wl,--build-id=none; {SPLIT_OFF}; {link}; mkdir .debug; mv app.debug .debug"
        ),
        "./app",
    );
    check(
        &format!(
            "{GCC}; {SPLIT_OFF}; {BUILD_ID}; install -D app.debug symbols/.build-id/${{id:0:2}}/${{id:2}}.debug"
        ),
        "--debug-dir symbols ./app",
    );
    check(
        &format!(
            "{GCC}; {SPLIT_OFF}; {BUILD_ID}; install -D app.debug .cache/debuginfod_client/$id/debuginfo"
        ),
        "./app",
    );
}

#[test]
fn a_stale_debug_file_is_skipped_and_the_search_goes_on() {
    for id in ["sha1", "none"] {
        let sandbox = Sandbox::with(&format!(
            "{GCC} -Wl,--build-id={id}; {SPLIT_OFF}; objcopy --add-gnu-debuglink=app.debug app; mkdir kept; mv app.debug kept
            gcc -O2 -g -Dleaf=stale -Wl,--build-id={id} src/shares.c -o other; objcopy --only-keep-debug other app.debug"
        ));
        let (ran, profile) = sandbox.record("./app");
        profile.assert_warns("app.debug: it belongs to another build");
        // Stripped code goes by its unwind range: one row for the whole of `leaf`.
        let start = sandbox.run("nm kept/app.debug | awk '$3 == \"leaf\" {print $1}'").stdout;
        profile.assert_mostly(&format!(r";app\+0x{}$", start.trim().trim_start_matches('0')), 0.95);
        sandbox.run(&format!("hpcrun-rs merge --debug-dir kept {}", profile.directory));
        assert_the_one_answer(id, &ran, &profile);
    }
}

#[test]
fn moved_sources_are_found_by_a_map() {
    let sandbox = Sandbox::with(&format!("{GCC} -fdebug-prefix-map=$PWD=/build/farm"));
    let (ran, profile) = sandbox.record("--source-map /build/farm=. ./app");
    assert_the_one_answer("at record time", &ran, &profile);
    let (ran, profile) = sandbox.record("./app");
    assert!(profile.show("annotate").contains("--source-map"));
    sandbox
        .run(&format!("hpcrun-rs merge --source-map /build/farm/src/=src {}", profile.directory));
    assert_the_one_answer("afterwards", &ran, &profile);
}

#[test]
fn a_source_edited_after_the_build_is_pointed_out() {
    let sandbox = Sandbox::with(&format!("{GCC}; touch -d '1 hour ago' app"));
    sandbox.record("./app 0.1").1.assert_warns("changed after the program was built");
}

#[test]
fn mini_debug_info_gives_functions() {
    let sandbox = Sandbox::with(&format!(
        "{GCC}; {SPLIT_OFF}; objcopy --strip-debug app.debug mini; xz mini; objcopy --add-section .gnu_debugdata=mini.xz app"
    ));
    sandbox.record("./app").1.assert_mostly(";main;(major|minor);leaf$", 0.95);
}

#[test]
fn debug_information_of_discarded_code_names_nothing() {
    let sandbox = Sandbox::with(
        r#"echo 'void never_called(void) { __asm__(".fill 20000,1,0x90"); }' >dead.c
        gcc -O2 -g -ffunction-sections -c dead.c; gcc -O2 -Wl,--gc-sections dead.o src/shares.c -o app"#,
    );
    sandbox.record("./app").1.assert_mostly("^_start;.*;main;(major|minor);leaf$", 0.95);
}

#[test]
fn a_program_without_section_headers_has_exact_stacks() {
    let sandbox = Sandbox::with(&format!("{GCC}; llvm-objcopy --strip-sections app"));
    let (_, profile) = sandbox.record("./app");
    profile.assert_mostly(r"^_start;.*(;app\+0x\w+){3}$", 0.95);
    assert!(profile.share_of_stacks("exact") > 0.98);
}

#[test]
fn sources_are_found_behind_links_and_never_guessed_from_the_working_directory() {
    check(
        "mkdir -p real/build; mv src real; ln -s real/build build; cd build; gcc -O2 -g ../src/shares.c -o app",
        "build/app",
    );
    let sandbox = Sandbox::with(&format!(
        "{GCC} -ffile-prefix-map=$PWD=.; mkdir -p other/src; seq 99 >other/src/shares.c"
    ));
    let ran = sandbox.run("cd other; hpcrun-rs -o ../p ../app");
    assert_the_one_answer("relative", &ran, &sandbox.profile("p"));
}
