//! Mistakes and damage get a message that names the cause, and nothing is lost.

use crate::rig::Sandbox;

const SHARES: &str = "gcc -O2 -g src/shares.c -o shares";

#[test]
fn a_command_that_cannot_run_leaves_nothing_behind() {
    let sandbox = Sandbox::with(
        "echo >plain; printf '#!/no/such\\n' >orphan; cp /bin/true here; chmod +x orphan",
    );
    sandbox.fails("hpcrun-rs ./absent", 127, "./absent: command not found");
    sandbox.fails("hpcrun-rs here", 127, "Write it as ./here");
    sandbox.fails("hpcrun-rs ./plain", 126, "chmod +x");
    sandbox.fails("hpcrun-rs ./src", 126, "is a directory");
    sandbox.fails("hpcrun-rs ./orphan", 127, "interpreter is missing");
    sandbox.fails("hpcrun-rs mpiexec.mpich -n 1 ./absent", 127, "./absent: command not found");
    sandbox.fails("hpcrun-rs -q", 125, "required");
    sandbox.fails("hpcrun-rs -F 0 true", 125, "from 1 to");
    assert_eq!(sandbox.default_profiles(), [""; 0]);
}

#[test]
fn our_own_failures_stop_before_the_program_starts() {
    let sandbox = Sandbox::with(
        "gcc src/refuse.c -o refuse; hpcrun-rs -o done true; cp -r done copy; mkdir -m 555 closed",
    );
    for form in [
        "hpcrun-rs OPTIONS",
        "hpcrun-rs OPTIONS mpiexec.openmpi -n 2",
        "mpiexec.mpich -n 2 hpcrun-rs OPTIONS",
    ] {
        for (prefix, options, cause) in [
            ("", "-o done", "never overwritten"),
            ("", "-o src", "not empty"),
            ("", "-o closed/new", "Choose another directory with -o"),
            ("", "-o closed", "Choose another directory with -o"),
            ("", "-o refuse", "Choose another directory with -o"),
            ("./refuse --ptrace", "", "seccomp"),
        ] {
            sandbox.fails(
                &format!("{prefix} {} touch started", form.replace("OPTIONS", options)),
                125,
                cause,
            );
        }
    }
    sandbox.run("test ! -e started; diff -r done copy");
    assert_eq!(sandbox.default_profiles(), [""; 0]);
}

#[test]
fn a_wrong_question_gets_the_right_choices() {
    let sandbox = Sandbox::with(SHARES);
    sandbox.fails("hpcrun-rs report", 1, "no profile in the working directory");
    sandbox.run("hpcrun-rs ./shares");
    sandbox.fails("hpcrun-rs report src", 1, "src is not a profile");
    sandbox.fails("hpcrun-rs report shares", 1, "is a file");
    sandbox.fails("hpcrun-rs report absent", 1, "No such file");
    sandbox.fails("hpcrun-rs report --rank 0,7", 1, "there is no rank 7. Choose from 0.");
    sandbox.fails("hpcrun-rs flame --thread 3-", 1, "there is no thread 3");
    sandbox.fails("hpcrun-rs tree --host elsewhere", 1, "there is no host elsewhere");
    sandbox.fails("hpcrun-rs tree --callers absent", 1, "no sampled function matches `absent`");
    sandbox.fails("hpcrun-rs annotate --file absent.c", 1, "no sampled file");
    sandbox.fails("hpcrun-rs flame --focus absent", 1, "nothing to draw");
    sandbox.fails("hpcrun-rs flame -o absent/a.svg", 1, "cannot write absent/a.svg");
    sandbox.fails("hpcrun-rs report --focus '('", 2, "unclosed group");
    sandbox.fails("hpcrun-rs report --rank 3-1", 2, "such as 0,4-7,12-");
    sandbox.fails("hpcrun-rs report --by nothing", 2, "possible values");
}

#[test]
fn a_cut_or_newer_file_is_named_and_the_rest_survives() {
    let sandbox = Sandbox::with(SHARES);
    let (_, profile) = sandbox.record("./shares 1.5");
    let (whole, samples) = (profile.show("report"), profile.number("/samples"));
    let copy = format!("rm -rf p; cp -r {} p", profile.directory);
    let damaged = sandbox.profile("p");

    sandbox.fails(
        &format!("{copy}; truncate -s -9 p/profile; hpcrun-rs report p"),
        1,
        "p/profile is cut or damaged",
    );
    sandbox.run("hpcrun-rs merge p");
    assert_eq!(damaged.show("report"), whole);

    for (file, first) in [("profile", ""), ("*.journal", "rm p/profile;")] {
        let newer = format!(
            "{copy}; {first} printf '\\x63' | dd of=$(ls p/{file}) bs=1 seek=8 conv=notrunc"
        );
        sandbox.fails(&format!("{newer}; hpcrun-rs report p"), 1, "format version 99");
        sandbox.fails("hpcrun-rs merge p", 1, "newer hpcrun-rs");
    }
    sandbox.fails(
        &format!("{copy}; rm p/profile; truncate -s 30 p/*.journal; hpcrun-rs report p"),
        1,
        "intact chunk",
    );
    sandbox.fails(
        &format!("{copy}; rm p/profile; truncate -s 30 p/run.json; hpcrun-rs report p"),
        1,
        "run.json is damaged",
    );

    // A journal that is cut after the merge does not take the merged profile with it.
    // The last byte keeps the cut from falling between two chunks by chance.
    let cut = "truncate -s -150 p/*.journal; truncate -s +1 p/*.journal";
    sandbox.run(&format!("{copy}; {cut}"));
    assert_eq!(damaged.show("report"), whole);
    sandbox.run(&format!("hpcrun-rs merge p; cmp p/profile.1 {}/profile", profile.directory));
    damaged.assert_warns(".journal is cut or damaged");
    assert!((samples / 2.0..=samples).contains(&damaged.number("/samples")));
    assert_eq!(damaged.summary()["finished"], false);

    // Nor does a cut that costs only the ending, of a run that finished or of one that did not.
    sandbox.attempt("hpcrun-rs -o killed sh -c './shares 0.1; kill -9 $$'");
    for run in [&*profile.directory, "killed"] {
        sandbox.run(&format!("rm -rf p; cp -r {run} p; truncate -s -1 p/*.journal"));
        sandbox.run(&format!("hpcrun-rs merge p; cmp p/profile.1 {run}/profile"));
        assert_eq!(damaged.number("/samples"), sandbox.profile(run).number("/samples"));
    }
}

#[test]
fn damage_anywhere_in_a_binary_costs_only_its_names() {
    let sandbox = Sandbox::with(SHARES);
    let binary = std::fs::read(sandbox.path("shares")).unwrap();
    let layout = sandbox.run("readelf -SW shares").stdout;
    let range_of = |section: &str| {
        let line = layout.lines().find(|line| line.contains(&format!(" {section} "))).unwrap();
        let mut fields = line.split_whitespace().skip_while(|field| *field != section).skip(3);
        let mut number = || usize::from_str_radix(fields.next().unwrap(), 16).unwrap();
        let start = number();
        start..start + number()
    };
    for (section, is_noticed) in [
        (".eh_frame", true),
        (".debug_info", true),
        (".debug_abbrev", true),
        (".debug_line", true),
        (".symtab", false),
        (".debug_rnglists", false),
    ] {
        let mut damaged = binary.clone();
        (1u32..)
            .zip(&mut damaged[range_of(section)])
            .for_each(|(n, byte)| *byte = (n.wrapping_mul(2_654_435_761) >> 13) as u8);
        std::fs::write(sandbox.path("bytes"), damaged).unwrap();
        sandbox.run("install bytes damaged");
        let (ran, profile) = sandbox.record("./damaged 0.2");
        assert!(
            !ran.stderr.contains("panicked") && profile.number("/samples") > 50.0,
            "{section}: {ran:#?}"
        );
        assert_eq!(profile.names("--by module")[0], "damaged", "{section}");
        if is_noticed {
            profile.assert_warns("/damaged");
        }
    }
    sandbox.run("cp shares cut; truncate -s -700 cut");
    let (_, profile) = sandbox.record("./cut 0.4");
    profile.assert_warns("/cut has no names");
    assert!(profile.names("--by function")[0].starts_with("cut+0x"));
    assert!(profile.warnings().len() == 1 && profile.share_of_stacks("exact") > 0.98);
}

#[test]
fn a_journal_that_is_copied_or_overwritten_changes_no_result() {
    let sandbox = Sandbox::with(&format!("{SHARES}; hpcrun-rs -o p ./shares 1; cp p/profile kept"));
    let profile = sandbox.profile("p");
    let whole = profile.show("report");
    sandbox.run("cp p/*.journal 'p/a (copy).journal'");
    assert_eq!(profile.show("report"), whole);
    profile.assert_warns("is a copy of another journal");
    sandbox.run("rm p/*copy*; printf XXXX | dd of=$(ls p/*.journal) bs=1 seek=100 conv=notrunc; hpcrun-rs merge p; cmp kept p/profile.1");
    sandbox.fails("hpcrun-rs export p --format folded -o p/profile", 1, "never overwritten");
}

#[test]
fn a_merge_that_runs_out_of_memory_or_threads_keeps_the_exit_status() {
    let sandbox = Sandbox::with(SHARES);
    for limit in [100_000, 1_000_000] {
        let ran = sandbox.attempt(&format!(
            "ulimit -v {limit}; RAYON_NUM_THREADS=512 hpcrun-rs sh -c './shares 0.1; exit 4'"
        ));
        assert_eq!(ran.status.code(), Some(4), "{ran:#?}");
    }
    sandbox.run("hpcrun-rs -qo p ./shares 0.1; ulimit -u 1; exec hpcrun-rs report p");
}
