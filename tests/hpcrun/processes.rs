//! Processes and files that change while they are sampled.

use crate::builds::assert_the_one_answer;
use crate::rig::{Sandbox, assert_share};

pub const CHANGES: &str = "gcc -O2 -g -pthread src/changes.c -o changes
    for name in plugin_a plugin_b; do gcc -O2 -g -shared -fPIC -DNAME=$name src/plugin.c -o $name.so; done";

#[test]
fn a_child_without_exec_is_a_thread_of_its_rank() {
    let sandbox = Sandbox::with(CHANGES);
    let (_, profile) = sandbox.record("./changes fork");
    assert_eq!(profile.names("--by function --thread 0")[0], "in_parent");
    assert_eq!(profile.names("--by function --thread 1")[0], "in_child");
    assert_share("child", profile.share(";main;in_child"), 2.0 / 3.0, profile.number("/samples"));
}

#[test]
fn a_library_at_anothers_old_address_has_its_own_names() {
    let sandbox = Sandbox::with(CHANGES);
    let (ran, profile) = sandbox.record("./changes swap");
    assert_eq!(ran.truth("same_address"), 1.0);
    assert_share(
        "first",
        profile.share(";use_plugin;enter;plugin_a"),
        1.0 / 3.0,
        profile.number("/samples"),
    );
    assert_share(
        "second",
        profile.share(";use_plugin;enter;plugin_b"),
        2.0 / 3.0,
        profile.number("/samples"),
    );
}

#[test]
fn a_chain_of_exec_through_scripts() {
    let sandbox = Sandbox::with(
        r#"gcc -O2 -g -no-pie src/shares.c -o app
        printf '#!/bin/sh\nexec env ./inner\n' >outer; printf './app\n' >inner; chmod +x outer inner"#,
    );
    let (ran, profile) = sandbox.record("./outer");
    assert_the_one_answer("scripts", &ran, &profile);
}

#[test]
fn a_binary_deleted_or_rebuilt_in_mid_run_keeps_its_names() {
    for id in ["sha1", "none"] {
        for change in ["rm app", "mv other app"] {
            let sandbox = Sandbox::with(&format!(
                "gcc -O2 -g -Wl,--build-id={id} src/shares.c -o app
                gcc -O2 -g -Wl,--build-id={id} -Dleaf=stale src/shares.c -o other"
            ));
            let (ran, profile) =
                sandbox.record(&format!("sh -c './app 0.8 & sleep 0.4; {change}; wait'"));
            assert_the_one_answer(change, &ran, &profile);
        }
    }
}

#[test]
fn a_binary_rebuilt_before_the_merge_never_lends_its_names() {
    let build = "gcc -O2 -g -Wl,--build-id=none src/shares.c -o app";
    let sandbox = Sandbox::with(&format!(
        "{build}; hpcrun-rs -o p ./app; rm p/profile; mkdir old; mv app old; {build} -Dleaf=stale"
    ));
    let profile = sandbox.profile("p");
    assert_eq!(profile.names("--by function")[0], "[app]");
    profile.assert_warns("/app was deleted or rebuilt");
    sandbox.run("hpcrun-rs merge --debug-dir old p");
    assert_eq!(profile.names("--by function")[0], "inlined");
}

#[test]
fn a_binary_seen_only_in_the_ranks_own_mount_namespace() {
    let sandbox = Sandbox::with(
        "mkdir image opt; gcc -O2 -g src/shares.c -o image/app; gcc -O2 -g -Dleaf=stale src/shares.c -o opt/app",
    );
    let (ran, profile) =
        sandbox.record("unshare -Urm sh -c 'mount --bind image opt && exec opt/app'");
    assert_the_one_answer("container", &ran, &profile);
}

#[test]
fn a_library_overwritten_in_place_never_gets_its_successors_names() {
    let sandbox = Sandbox::with(&format!(
        "{}; cp plugin_b.so successor",
        CHANGES.replace("-shared", "-shared -Wl,--build-id=none")
    ));
    let (_, profile) =
        sandbox.record("sh -c './changes cycles 200; cp successor plugin_a.so; sleep 0.5'");
    let rows = profile.rows("--by function");
    assert!(rows.iter().any(|row| row["module"] == "plugin_a.so"));
    assert!(
        rows.iter().all(|row| row["module"] != "plugin_a.so" || row["name"] != "plugin_b"),
        "{rows:#?}"
    );
}
