//! A directory of its own for each test, in which shell commands run without privilege.

use std::any::Any;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::RwLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use tempfile::TempDir;

use super::Profile;

const NOBODY: u32 = 65534;
/// Far longer than any healthy run. It only keeps one hang from stalling all tests.
pub const TIMEOUT: Duration = Duration::from_secs(150);
const ENVIRONMENT: [(&str, &str); 7] = [
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("UCX_TLS", "sm,self"),
    ("OMP_NUM_THREADS", "2"),
    ("OPENBLAS_NUM_THREADS", "1"),
    ("LC_ALL", "C"),
];

/// Most tests share the cores. A test that measures who gets a core locks the others out.
static CORES: RwLock<()> = RwLock::new(());

pub struct Sandbox {
    root: TempDir,
    jobs_started: AtomicU32,
    /// A guard of [`CORES`], so a test can have only one sandbox at a time.
    _cores: Box<dyn Any>,
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// A command that is running.
pub struct Job {
    child: Child,
    log: PathBuf,
}

pub fn source_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A text file in `tests/frozen`.
pub fn stored_text(name: &str) -> String {
    fs::read_to_string(source_root().join("tests/frozen").join(name)).expect(name)
}

/// The number of the line that says `LINE mark`.
pub fn marked_line(workload: &str, mark: &str) -> usize {
    let text = fs::read_to_string(source_root().join("tests/workloads").join(workload)).unwrap();
    let is_marked =
        |line: &str| line.trim_end_matches([' ', '*', '/', '}']).ends_with(&format!("LINE {mark}"));
    1 + text.lines().position(is_marked).unwrap()
}

/// Where `scripts/test` has unpacked packages that must not be installed.
pub fn unpacked(name: &str) -> PathBuf {
    let path = source_root().join("target/rigs").join(name);
    assert!(path.exists(), "{} is missing. Run the tests with scripts/test.", path.display());
    path
}

pub fn needs_root(reason: &str) {
    assert!(geteuid().is_root(), "This test needs root {reason}. Run it with scripts/test.");
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Sandbox {
    /// The workloads are in `src`, and `hpcrun-rs` is in the `PATH`.
    pub fn new() -> Self {
        Self::holding(Box::new(CORES.read()))
    }

    /// Like `with`, but no other test runs meanwhile: for results that depend on who gets a core.
    pub fn alone(script: &str) -> Self {
        let sandbox = Self::holding(Box::new(CORES.write()));
        sandbox.run(script);
        sandbox
    }

    fn holding(cores: Box<dyn Any>) -> Self {
        let root = TempDir::with_prefix("hpcrun-test-").unwrap();
        for part in ["", "bin", "log", "tmp", "work"] {
            fs::create_dir_all(root.path().join(part)).unwrap();
            fs::set_permissions(root.path().join(part), Permissions::from_mode(0o777)).unwrap();
        }
        // A shell makes the copies, since a file that this process is writing cannot be executed.
        let setup = r#"{ ln "$1" bin/ || cp "$1" bin/; } 2>/dev/null && cp -r "$2"/rigs/. bin && cp -r "$2"/workloads work/src && chmod -R a+rwX work"#;
        let mut copy = Command::new("sh");
        copy.args(["-c", setup, "sh", env!("CARGO_BIN_EXE_hpcrun-rs")])
            .arg(source_root().join("tests"));
        assert!(copy.current_dir(root.path()).status().unwrap().success());
        Self { root, jobs_started: AtomicU32::new(0), _cores: cores }
    }

    /// Makes a sandbox, and runs `script` in it to build the workloads.
    pub fn with(script: &str) -> Self {
        let sandbox = Self::new();
        sandbox.run(script);
        sandbox
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join("work").join(name)
    }

    fn spawn(&self, script: &str, is_privileged: bool) -> Job {
        let log =
            self.root().join(format!("log/{}", self.jobs_started.fetch_add(1, Ordering::Relaxed)));
        let stream = |name| fs::File::create(log.with_extension(name)).unwrap();
        // Tests started in the background or by nohup would hand ignored signals down.
        let mut command = Command::new("env");
        command.args(["--default-signal", "bash", "-ec", script]);
        command.current_dir(self.path("")).process_group(0);
        command.stdin(Stdio::null()).stdout(stream("out")).stderr(stream("err"));
        command
            .env_clear()
            .envs(ENVIRONMENT)
            .env("HOME", self.path(""))
            .env("TMPDIR", self.root().join("tmp"));
        command.env("PATH", format!("{}/bin:/usr/bin:/bin:/usr/sbin:/sbin", self.root().display()));
        if geteuid().is_root() && !is_privileged {
            command.uid(NOBODY).gid(NOBODY);
        }
        Job { child: command.spawn().unwrap(), log }
    }

    pub fn start(&self, script: &str) -> Job {
        self.spawn(script, false)
    }

    pub fn start_as_root(&self, script: &str) -> Job {
        self.spawn(script, true)
    }

    pub fn attempt(&self, script: &str) -> Ran {
        self.start(script).wait()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Ran {
        self.attempt(script).succeeded(script)
    }

    /// The script must end with this status, and say `cause` without a panic.
    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, cause: &str) -> Ran {
        assert_ne!(cause, "", "any message has an empty cause");
        let ran = self.attempt(script);
        assert_eq!(ran.status.code(), Some(status), "{script}: {ran:#?}");
        assert!(
            ran.stderr.contains(cause) && !ran.stderr.contains("panicked"),
            "{script}: {ran:#?}"
        );
        ran
    }

    pub fn profile(&self, directory: &str) -> Profile<'_> {
        Profile::new(self, directory)
    }

    /// Runs `hpcrun-rs -o NEW_DIRECTORY arguments`.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> (Ran, Profile<'_>) {
        let directory = format!("profile{}", self.jobs_started.load(Ordering::Relaxed));
        (self.run(&format!("hpcrun-rs -o {directory} {arguments}")), self.profile(&directory))
    }

    /// Copies what `scripts/conda` has installed to where `nobody` can run it, and returns that folder.
    pub fn lend(&self, name: &str) -> String {
        let (from, to) = (unpacked(name), self.root().join(name));
        let copy =
            format!("cp -al '{0}' '{1}' || cp -aT '{0}' '{1}'", from.display(), to.display());
        self.start_as_root(&copy).wait().succeeded(&copy);
        to.display().to_string()
    }

    /// Copies a run of `tests/frozen` into a directory of the same name.
    pub fn copy_stored(&self, name: &str) {
        let run = source_root().join("tests/frozen").join(name).join("run");
        let copy = format!("mkdir -p {name}; cp -r '{}'/. {name}; chmod -R a+rwX .", run.display());
        self.start_as_root(&copy).wait().succeeded(&copy);
    }

    /// Merges a run of `tests/frozen` again, and returns it with the truths that its workload printed.
    pub fn replay(&self, name: &str) -> (Ran, Profile<'_>) {
        self.copy_stored(name);
        let merge = self.run(&format!("isolated merge {name}"));
        (Ran { stdout: stored_text(&format!("{name}/truth.txt")), ..merge }, self.profile(name))
    }

    /// The default output directories.
    pub fn default_profiles(&self) -> Vec<String> {
        let names = fs::read_dir(self.path("")).unwrap().map(|entry| entry.unwrap().file_name());
        names
            .map(|name| name.into_string().unwrap())
            .filter(|name| name.contains("hpcrun-"))
            .collect()
    }

    /// The processes that this sandbox's commands have left running, with their arguments.
    pub fn processes(&self) -> Vec<(Pid, Vec<String>)> {
        let all = procfs::process::all_processes().unwrap().flatten();
        let ours =
            all.filter(|process| process.cwd().is_ok_and(|cwd| cwd.starts_with(self.root())));
        ours.map(|process| (Pid::from_raw(process.pid), process.cmdline().unwrap_or_default()))
            .collect()
    }

    pub fn collectors(&self) -> Vec<Pid> {
        let is_collector = |words: &[String]| words.get(1).is_some_and(|word| word == "__collect");
        self.processes()
            .into_iter()
            .filter(|(_, words)| is_collector(words))
            .map(|(pid, _)| pid)
            .collect()
    }

    pub fn wait_until_profiler_exits(&self) {
        let is_ours =
            |words: &Vec<String>| words.first().is_some_and(|word| word.ends_with("hpcrun-rs"));
        wait_until("no hpcrun-rs is left", || {
            !self.processes().iter().any(|(_, words)| is_ours(words))
        });
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.processes().into_iter().for_each(|(pid, _)| _ = kill(pid, Signal::SIGKILL));
    }
}

impl Job {
    /// The command's process id, which is also the id of its process group.
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn wait(mut self) -> Ran {
        wait_until(&format!("the command of {} ends", self.log.display()), || {
            self.child.try_wait().unwrap().is_some()
        });
        let read = |name| {
            String::from_utf8_lossy(&fs::read(self.log.with_extension(name)).unwrap()).into()
        };
        Ran { status: self.child.wait().unwrap(), stdout: read("out"), stderr: read("err") }
    }
}

impl Ran {
    #[track_caller]
    pub fn succeeded(self, what: &str) -> Self {
        assert!(self.status.success(), "{what}: {}\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// The value that the workload printed as `truth NAME VALUE`.
    #[track_caller]
    pub fn truth(&self, name: &str) -> f64 {
        let prefix = format!("truth {name} ");
        let value = self.stdout.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no truth {name} in {self:#?}")).trim().parse().unwrap()
    }
}
