//! Real codes, as Debian ships them: optimised, stripped and without frame pointers.

use crate::rig::{Profile, Sandbox};

fn assert_stacks_are_whole(profile: &Profile) {
    let summary = profile.summary();
    assert!(profile.number("/samples") > 1000.0, "{summary:#}");
    assert!(profile.share_of_stacks("broken") <= 0.005, "{summary:#}");
    assert!(profile.share_of_stacks("uncertain") < 0.01, "{summary:#}");
}

#[test]
fn lammps_is_led_by_its_pair_forces() {
    let sandbox =
        Sandbox::with("sed 's/^run.*/run 3000/' /usr/share/lammps/examples/melt/in.melt >in.melt");
    let (ran, profile) = sandbox.record("mpiexec.openmpi -n 2 lmp -in in.melt");
    assert!(ran.stdout.contains("Loop time"));
    // On a busy machine, either rank can spin in MPI for longer than it computes.
    let rows = profile.rows("--by function");
    let own =
        rows.iter().find(|row| row["module"].as_str().is_some_and(|name| name.contains("lammps")));
    assert_eq!(own.unwrap()["name"], "LAMMPS_NS::PairLJCut::compute");
    assert_stacks_are_whole(&profile);
    let stacks = profile.stacks("--focus PairLJCut::compute");
    assert!(
        stacks.iter().all(|(stack, _)| stack.contains("Input::file")
            && stack.contains("Run::command;LAMMPS_NS::Verlet::")),
        "{stacks:#?}"
    );
    sandbox.run(&format!("xmllint --noout {}/flame.svg", profile.directory));
}

#[test]
#[ignore = "long: a whole benchmark suite"]
fn hpcc_is_unwound_through_openblas_assembly() {
    let sandbox = Sandbox::with(
        "sed '6s/^[0-9]*/3000/; 11,12s/^[0-9]*/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt",
    );
    let (_, profile) = sandbox.record("mpiexec.openmpi -n 1 hpcc");
    assert_stacks_are_whole(&profile);
    let kernels = profile.stacks("--focus dgemm_kernel");
    let seconds = |wanted: &str| {
        kernels.iter().filter(|(stack, _)| stack.contains(wanted)).map(|k| k.1).sum::<f64>()
    };
    assert!(
        seconds("") > 0.1 && seconds("cblas_dgemm;") + seconds("dtrsm") > 0.98 * seconds(""),
        "{kernels:#?}"
    );
}

#[test]
#[ignore = "long: a second run of LAMMPS, which needs the machine alone"]
fn shares_agree_with_the_timing_table_of_lammps() {
    let sandbox =
        Sandbox::alone("sed 's/^run.*/run 2500/' /usr/share/lammps/examples/melt/in.melt >in.melt");
    let (ran, profile) = sandbox.record("mpiexec.openmpi -bind-to core -n 2 lmp -in in.melt");
    let rows = profile.rows("--by function --metric wall --focus Verlet::run");
    let total = |pattern: &str| -> f64 {
        let pattern = regex::Regex::new(&format!("^LAMMPS_NS::({pattern})$")).unwrap();
        let matching = rows.iter().filter(|row| pattern.is_match(row["name"].as_str().unwrap()));
        matching.map(|row| row["total"].as_f64().unwrap()).sum()
    };
    for (section, functions) in [
        ("Pair", "PairLJCut::compute"),
        ("Neigh", "Neighbor::build"),
        ("Comm", "CommBrick::(forward_comm|reverse_comm|exchange|borders)"),
        ("Modify", "FixNVE::.*_integrate"),
    ] {
        let line = ran
            .stdout
            .lines()
            .find(|line| line.starts_with(section) && line.contains('|'))
            .unwrap();
        let theirs: f64 = line.rsplit('|').next().unwrap().trim().parse().unwrap();
        let ours = 100.0 * total(functions) / total("Verlet::run");
        println!("{section}: {ours:.1}, and by LAMMPS {theirs}");
        assert!((ours - theirs).abs() < 5.0, "{section}: {ours}, not {theirs}");
    }
}
