//! The page under real clicks and keys. `tests/readers/usage.js` has the checks.

use crate::exports::reader;
use crate::rig::Sandbox;

const RUNS: [&str; 4] = ["heat", "ring", "threads", "python"];

fn use_pages(browser: &str, scheme: &str) {
    let sandbox = Sandbox::new();
    for name in RUNS {
        sandbox.copy_stored(&format!("format-2/{name}"));
        sandbox.run(&format!(
            "mv format-2/{name} .; hpcrun-rs html {name} -o {name}.html; hpcrun-rs html {name} --brief -o {name}-brief.html"
        ));
    }
    sandbox.run("hpcrun-rs html heat --rank 1 --time 1..2 -o part.html");
    // Firefox refuses to run as root in another user's home.
    reader(
        &sandbox,
        &format!(r#"HOME=$(mktemp -d) node "$ROOT/tests/readers/usage.js" {browser} {scheme}"#),
    );
}

#[test]
fn in_chromium_and_light() {
    use_pages("chromium", "light");
}

#[test]
fn in_firefox_and_dark() {
    use_pages("firefox", "dark");
}

#[test]
#[ignore = "long: the same steps in the other colours"]
fn in_chromium_and_dark() {
    use_pages("chromium", "dark");
}

#[test]
#[ignore = "long: the same steps in the other colours"]
fn in_firefox_and_light() {
    use_pages("firefox", "light");
}
