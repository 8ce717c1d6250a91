//! The reading commands.

use crate::rig::{Profile, Sandbox, assert_share, marked_line};

const VIEWS: [&str; 9] = [
    "summary --format json",
    "report",
    "report --by function --format csv",
    "report --by file --internals",
    "report --by thread --format json",
    "tree",
    "annotate",
    "flame -o - --split thread --lines",
    "export --format folded --internals",
];

fn all_views(profile: &Profile) -> Vec<String> {
    VIEWS.map(|view| profile.show(view)).into()
}

#[test]
fn a_profile_reads_the_same_after_its_binary_is_gone_and_with_any_merge_threads() {
    let sandbox = Sandbox::with("mpicc.openmpi -O2 -g -fopenmp src/hybrid.c -o hybrid");
    let (_, profile) = sandbox.record("mpiexec.openmpi -n 2 ./hybrid 8");
    let before = all_views(&profile);
    assert!(before[6].contains("BURN(3 * steps)"));
    for jobs in [1, 4] {
        sandbox.run(&format!("rm {0}/profile; hpcrun-rs merge -j {jobs} {0}", profile.directory));
        assert_eq!(all_views(&profile), before, "{jobs} threads");
    }
    sandbox.run(&format!("rm -r hybrid src; mv {} moved", profile.directory));
    for step in ["true", "hpcrun-rs merge moved", "rm moved/*.journal moved/run.json"] {
        sandbox.run(step);
        assert_eq!(all_views(&sandbox.profile("moved")), before, "after {step}");
    }
}

#[test]
fn every_grouping_and_selection_adds_up() {
    let sandbox = Sandbox::with("mpicc.mpich -O2 -g -fopenmp src/hybrid.c -o hybrid");
    let (_, profile) = sandbox.record("mpiexec.mpich -n 2 ./hybrid 10");
    let total = profile.number("/cpu_seconds");
    let sum = |options: &str| {
        profile.rows(options).iter().map(|row| row["self"].as_f64().unwrap()).sum::<f64>()
    };
    let assert_equal = |what: &str, one: f64, other: f64| {
        assert!((one - other).abs() < 1e-6, "{what}: {one}, {other}")
    };
    for by in [
        "line",
        "function",
        "file",
        "module",
        "rank",
        "thread",
        "HOST",
        "line --internals",
        "line --hide .",
    ] {
        assert_equal(by, sum(&format!("--by {by}")), total);
    }
    assert_equal("ranks", sum("--rank 0") + sum("--rank ' 1- '"), total);
    assert_equal("threads", sum("--thread 0") + sum("--thread 1-"), total);
    assert_equal("host", sum("--host \"$(hostname | tr a-z A-Z)\""), total);
    assert_equal(
        "focus",
        sum("--focus '^exchange$'"),
        profile.seconds("--by function", "exchange", "total"),
    );
    assert_eq!(profile.names("--by rank --rank 1"), ["1"]);
    assert_eq!(profile.names("--by thread --rank 1 --thread 0"), ["1.0"]);
    assert_eq!(profile.json("report -n 2")["rows"].as_array().unwrap().len(), 2);

    let waiting = &profile.rows("--focus '^exchange$'")[0];
    assert_eq!(
        (&waiting["callee"], &waiting["function"]),
        (&"MPI_Allreduce".into(), &"exchange".into())
    );
    assert_eq!(waiting["name"], format!("hybrid.c:{} > MPI_Allreduce", waiting["line"]));
    assert!(waiting["source"].as_str().unwrap().starts_with("MPI_Allreduce(&value"));
    assert!(profile.stacks("").iter().all(|(stack, _)| !stack.contains("MPI_Allreduce;")));
    assert!(
        profile.stacks("--internals").iter().any(|(stack, _)| stack.contains("MPI_Allreduce;"))
    );
    let hidden = profile.seconds("--by function --hide ^MPI_", "exchange", "self");
    assert!(hidden >= waiting["self"].as_f64().unwrap());

    let svg = profile.show("flame -o - --split rank");
    let colour_of = |name: &str| {
        let rest = &svg[svg.find(&format!("<title>{name} (")).unwrap()..];
        let channels = rest.split("rgb(").nth(1).unwrap().split(')').next().unwrap().split(',');
        channels.map(|channel| channel.parse::<i32>().unwrap()).collect::<Vec<_>>()
    };
    let distance =
        |a, b| colour_of(a).iter().zip(colour_of(b)).map(|(a, b)| (a - b).abs()).sum::<i32>();
    assert!(
        distance("main", "solve") <= 60
            && distance("main", "MPI_Allreduce") > 120
            && distance("main", "GOMP_parallel") > 120
    );
    assert!(
        [">OpenMP runtime<", "<title>rank 1 (", "function zoom(", "function search("]
            .iter()
            .all(|text| svg.contains(text))
    );
}

#[test]
fn trees_and_annotations_show_who_calls_and_where() {
    let sandbox =
        Sandbox::with("sed -i 's/$/\\r/' src/shares.c; gcc -O2 -g src/shares.c -o shares");
    let (ran, profile) = sandbox.record("./shares 1");
    let callers = profile.json("tree --callers LEAF");
    let [leaf, major] = [0, 1].map(|row| &callers["rows"][row]);
    assert_eq!(
        (&leaf["name"], &major["name"], &major["depth"]),
        (&"leaf".into(), &"major".into(), &1.into())
    );
    let truth = ran.truth("major") / (ran.truth("major") + ran.truth("minor"));
    let measured = major["total"].as_f64().unwrap() / leaf["total"].as_f64().unwrap();
    assert_share("major", measured, truth, profile.number("/samples"));
    assert!(
        regex::Regex::new(r"(?s) main .* major .* leaf .* inlined .* minor ")
            .unwrap()
            .is_match(&profile.show("tree"))
    );

    let hottest = profile.show("annotate");
    // The line has all of the program's own time. What a stalled machine adds is the kernel's.
    let own = profile.rows("")[0]["self"].as_f64().unwrap();
    assert!(own >= 0.99 * profile.number("/cpu_seconds_in/program"), "{hottest}");
    let hot_line = format!(
        r"(?m)^ *{:.1}% .* {}  +BURN\(steps\); /\* LINE inlined \*/$",
        100.0 * own / profile.number("/cpu_seconds"),
        marked_line("shares.c", "inlined")
    );
    assert!(regex::Regex::new(&hot_line).unwrap().is_match(&hottest), "{hottest}");
    assert!(profile.show("annotate --function main").contains("LINE calls_major"));
    assert!(
        profile
            .show("annotate --file shares.c --format csv")
            .starts_with("name,self,total,file,line,source\n")
    );
    assert!(
        profile
            .show("flame -o - --reverse --lines")
            .contains(&format!("major (shares.c:{})", marked_line("shares.c", "major")))
    );
}

#[test]
fn tables_fit_the_terminal_and_end_quietly_on_a_closed_pipe() {
    let sandbox = Sandbox::with("gcc -O2 -g src/deep.c -o deep; hpcrun-rs ./deep 3000 0.3");
    let on_terminal = |command: &str| {
        sandbox.run(&format!("TERM=xterm script -qec 'stty cols 50; {command}' /dev/null")).stdout
    };
    for view in ["report", "tree", "annotate --function descend | tail -n +2"] {
        let text = on_terminal(&format!("COLUMNS=50 NO_COLOR=1 hpcrun-rs {view}"));
        assert!(
            text.lines().count() > 2
                && text.lines().all(|line| line.chars().count() <= 50 && !line.contains('\x1b')),
            "{text}"
        );
    }
    assert!(on_terminal("hpcrun-rs report").contains("\x1b[1m"));
    let ran = sandbox.run("set -o pipefail; hpcrun-rs tree | head -n 1; hpcrun-rs tree --format csv | true; hpcrun-rs --help | true");
    assert_eq!(ran.stderr, "");
}

#[test]
fn hostile_names_stay_text() {
    let sandbox = Sandbox::with(
        r#"source=$'src/=<a&b>\e[31m\xff".c'; sed $'s/{ BURN/{ \/* \e]0;title\a \xfe *\/ BURN/' src/hostile.c >"$source"
        gcc -O2 -g "$source" -o lines; gcc -O2 src/hostile.c -o plain
        objcopy --redefine-sym 'markup=</text><script>"a;b"&' --redefine-sym 'numbered=# step 7' \
            --redefine-sym formula='+SUM(A1),x' --redefine-sym $'control=\e[2J\n\xff\xc2\x9b' plain $'./-<&\e[1m'
        hpcrun-rs -o p sh -c '"$0"; ./lines' $'./-<&\e[1m' 2>summary"#,
    );
    let profile = sandbox.profile("p");
    let is_inert =
        |text: &str| text.chars().all(|character| !character.is_control() || character == '\n');
    assert!(is_inert(&std::fs::read_to_string(sandbox.path("summary")).unwrap()));
    for view in [
        "summary",
        "report",
        "report --by function",
        "report --by module",
        "report --by thread",
        "tree",
        "annotate",
    ] {
        assert!(is_inert(&profile.show(view)), "{view}");
        assert!(is_inert(&profile.show(&format!("{view} --format json"))), "{view}");
        let text = profile.show(&format!("{view} --format csv"));
        assert!(text.lines().count() > 1, "{view}: {text}");
        for record in csv::Reader::from_reader(text.as_bytes()).records() {
            assert!(
                record
                    .unwrap()
                    .iter()
                    .all(|cell| is_inert(cell) && !cell.starts_with(['=', '+', '-', '@'])),
                "{text}"
            );
        }
    }
    let names = profile.names("--by function");
    assert!(
        ["</text><script>\"a;b\"&", "\x1b[2J\n\u{fffd}\u{9b}", "+SUM(A1),x"]
            .iter()
            .all(|name| names.contains(&name.to_string())),
        "{names:?}"
    );
    assert!(profile.share(r#";main;</text><script>"a\\x3bb"&$"#) > 0.08);
    for options in ["", "--reverse --lines"] {
        let titles = sandbox
            .run(&format!(
                "hpcrun-rs flame p -o - {options} | xmllint --xpath 'string(//*[@id=\"frames\"])' -"
            ))
            .stdout;
        assert!(
            titles.contains("</text><script>\"a;b\"& (") && titles.contains("# step 7 ("),
            "{titles}"
        );
    }
}

#[test]
fn a_slow_merge_shows_a_bar_on_a_terminal_only() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares; hpcrun-rs -o p ./shares 0.1");
    // Reading the manifest from a pipe takes as long as its writer likes.
    let slowly = "mv p/run.json kept; mkfifo p/run.json; (sleep 2; cat kept >p/run.json) & RUN; wait; rm p/run.json; mv kept p/run.json";
    let on_terminal = sandbox.run(
        &slowly
            .replace("RUN", "TERM=xterm script -qec 'stty cols 80; hpcrun-rs merge p' /dev/null"),
    );
    assert!(on_terminal.stdout.contains("Merging"), "{on_terminal:?}");
    assert!(!sandbox.run(&slowly.replace("RUN", "hpcrun-rs merge p")).stderr.contains("Merging"));
}

#[test]
fn bash_completes_commands_options_and_values() {
    let complete = r#"eval "$(hpcrun-rs completions bash)"
        complete_with=$(complete -p hpcrun-rs | grep -Po -- '-F \K\S+')
        for typed in 'diag' 'run --eas' 'report --by lo'; do
            COMP_WORDS=(hpcrun-rs $typed); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            $complete_with hpcrun-rs "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}"
        done"#;
    assert_eq!(Sandbox::new().run(complete).stdout, "diagnose\n--ease-after\nloop\n");
}
