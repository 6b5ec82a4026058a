//! A scratch folder with its own `SQUALL_HOME`, and ways to run Squall in it.

mod browser;
mod by_hand;
mod cluster;
mod failpoint;
mod lab;
mod process;
mod server;
mod transcript;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub(crate) use browser::Tab;
pub(crate) use cluster::Tenant;
pub(crate) use failpoint::FailpointService;
pub(crate) use lab::{DockerLab, Netns, SystemdLab};
pub(crate) use process::{
    Owned, Signal, Victim, is_running, is_stopped, kill_tree, signal, signal_group, try_signal,
};
use serde_json::Value;
pub(crate) use server::{Reply, Request, Server, ask, get};
use tempfile::TempDir;
pub(crate) use transcript::{Transcript, transcript};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_squall");
/// The longest that a test waits for anything. It is meant to tell a hang from a slow machine, not to time the product.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// Polls until the condition holds, and fails the test after [`PATIENCE`].
///
/// Many tests wait at once, and some conditions start a process or read all of /proc. So the pause grows with the
/// time already waited and with the condition's cost, which leaves the CPU to the processes under test.
#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    loop {
        let asked = Instant::now();
        if condition() {
            return;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        let pause = (began.elapsed() / 16).min(Duration::from_millis(30)) + asked.elapsed() * 3;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// A loopback address that no other test has, in this process or another.
///
/// Every number has a fixed count of digits, so that the columns in a diagnostic are the same in every run.
pub(crate) fn free_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let [high, middle, low] = [155 * 155, 155, 1].map(|unit| 100 + std::process::id() / unit % 155);
    format!("127.{high}.{middle}.{low}:{}", 20_000 + NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A `squall/v1` scenario with short phases, followed by the keys in `rest`.
pub(crate) fn scenario(rest: &str) -> String {
    format!("apiVersion: squall/v1\nmetadata: {{name: test}}\nbaseline: 500ms\nrecover: 500ms\n{rest}\n")
}

/// A scenario with one fault on a proxy in front of `upstream`, and a probe `api` that calls through the proxy.
pub(crate) fn proxied(upstream: &str, kind: &str, params: &str, rest: &str) -> String {
    let listen = free_address();
    scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{upstream}'}}]\n\
         faults: [{{name: fault, kind: {kind}, duration: 1s, params: {{proxy: dep, {params}}}}}]\n\
         probes:\n  - {{name: api, url: 'http://{listen}/', interval: 25ms, timeout: 10s}}\n{rest}"
    ))
}

pub(crate) struct Sandbox {
    folder: TempDir,
    started: AtomicU32,
    env: Vec<(String, String)>,
    /// The command that enters the sandbox's lab. It is empty if the sandbox has no lab.
    entry: Vec<OsString>,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            started: AtomicU32::new(0),
            env: Vec::new(),
            entry: Vec::new(),
        }
    }

    pub(crate) fn with_env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    fn within(mut self, entry: &Command) -> Self {
        self.entry = [entry.get_program()].into_iter().chain(entry.get_args()).map(Into::into).collect();
        self.entry.extend(["env".into(), "-C".into(), self.folder.path().into()]);
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The file's text, which is empty if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub(crate) fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Waits for a file in which a command writes a PID.
    pub(crate) fn pid_in(&self, name: &str) -> i32 {
        // Read once, because the command may be writing it again.
        let mut text = String::new();
        wait_until(&format!("{name} is written"), || {
            text = self.read(name);
            text.ends_with('\n')
        });
        text.trim().parse().unwrap()
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut words = self.entry.iter().cloned().chain([program.into()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command.current_dir(self.folder.path()).env("SQUALL_HOME", self.path("home")).env("NO_COLOR", "1");
        // These would change what is printed, and so the snapshots.
        command.env_remove("COLUMNS").env_remove("SQUALL_LOG");
        command.envs(self.env.iter().cloned()).stdin(Stdio::null());
        command
    }

    pub(crate) fn start(&self, args: &[&str]) -> Started {
        self.start_command(self.command(BINARY).args(args))
    }

    pub(crate) fn start_command(&self, command: &mut Command) -> Started {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let stdout = self.path(&format!(".out-{number}"));
        let stderr = self.path(&format!(".err-{number}"));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let words = words.map(|word| word.to_string_lossy().into_owned()).collect();
        Started { process: Owned::spawn(command), words, folder: self.folder.path().into(), stdout, stderr }
    }

    pub(crate) fn squall(&self, args: &[&str]) -> Finished {
        self.start(args).finish()
    }

    /// Saves the scenario as `test.chaos.yaml`, and starts `squall run` on it.
    pub(crate) fn start_run(&self, yaml: &str, flags: &[&str]) -> Started {
        self.write("test.chaos.yaml", yaml);
        self.start(&[&["run", "test.chaos.yaml"], flags].concat())
    }

    pub(crate) fn run(&self, yaml: &str, flags: &[&str]) -> Finished {
        self.start_run(yaml, flags).finish()
    }

    pub(crate) fn validate(&self, yaml: impl AsRef<[u8]>, flags: &[&str]) -> Finished {
        self.write("test.chaos.yaml", yaml);
        self.squall(&[&["validate", "test.chaos.yaml"], flags].concat())
    }

    pub(crate) fn report(&self) -> Value {
        self.json("report.json")
    }
}

pub(crate) struct Started {
    pub(crate) process: Owned,
    words: Vec<String>,
    folder: PathBuf,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Started {
    #[track_caller]
    pub(crate) fn wait_for_notice(&mut self, text: &str) {
        wait_until(&format!("stderr says {text:?}"), || {
            let has_exited = self.process.has_exited();
            let stderr = fs::read_to_string(&self.stderr).unwrap();
            assert!(stderr.contains(text) || !has_exited, "exited without saying {text:?}:\n{stderr}");
            stderr.contains(text)
        });
    }

    /// Waits for the process to exit. A search may take long on a busy machine, so a process that still prints progress
    /// gets more time.
    pub(crate) fn finish(mut self) -> Finished {
        let began = Instant::now();
        let told = || fs::metadata(&self.stderr).map_or(0, |file| file.len());
        while !self.process.has_exited() && began.elapsed() < 5 * PATIENCE {
            let before = told();
            wait_until("the process exits", || self.process.has_exited() || told() != before);
        }
        let code = self.process.wait().code();
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        let stdout = read(&self.stdout);
        let stderr = read(&self.stderr);
        Finished { code, stdout, stderr, words: self.words, folder: self.folder }
    }
}

pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
    /// The program and its arguments.
    words: Vec<String>,
    /// The folder of the sandbox that ran the program.
    folder: PathBuf,
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that the text is on stdout or stderr, however it is wrapped. This is for output that depends on timing
    /// or on the machine, and for values that a snapshot masks. Other output goes into a [`Transcript`].
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let all = format!("{}\n{}", self.stdout, self.stderr);
        assert!(unwrapped(&all).contains(&unwrapped(text)), "{text:?} is not in:\n{all}");
        self
    }

    #[track_caller]
    pub(crate) fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} is in:\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}", self.stdout))
    }
}

/// A report's samples of one probe in one phase.
pub(crate) fn samples<'a>(report: &'a Value, probe: &str, phase: &str) -> Vec<&'a Value> {
    report["probes"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|sample| sample["name"] == probe && sample["phase"] == phase)
        .collect()
}

pub(crate) fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
