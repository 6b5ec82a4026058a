//! The kinds that run in a worker process, and what their tests share.

mod cgroup_v1;
mod cgroup_v2;
mod disk;
mod hogs;
mod params;
mod port;
mod process_hog;
mod small_disk;
mod workers;

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{BINARY, Sandbox, scenario, wait_until};

const MB: u64 = 1 << 20;

/// A fault made by `create`, and destroyed when the test ends.
struct Held<'a> {
    sandbox: &'a Sandbox,
    id: String,
}

impl<'a> Held<'a> {
    /// Runs `squall create` with `words` as its arguments.
    #[track_caller]
    fn create(sandbox: &'a Sandbox, words: &str) -> Self {
        Self::through(sandbox, sandbox.command(BINARY), words)
    }

    #[track_caller]
    fn through(sandbox: &'a Sandbox, mut squall: Command, words: &str) -> Self {
        let made = sandbox.start_command(squall.args(create(words))).finish().exits(0);
        Self { sandbox, id: made.stdout.trim().to_owned() }
    }

    fn record(&self) -> Value {
        self.sandbox.status(&self.id)
    }

    /// Waits for a record that fits, and shows the last one if none does.
    #[track_caller]
    fn record_when(&self, fits: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let record = self.record();
            if fits(&record) {
                return record;
            }
            assert!(Instant::now() < deadline, "gave up waiting, at {record:#}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    #[track_caller]
    fn effect_saying(&self, text: &str) -> Value {
        self.record_when(|record| says(&record["effect"]["detail"], text))["effect"].clone()
    }

    fn holder(&self) -> i32 {
        self.sandbox.runner_of(&self.id)
    }

    fn worker(&self) -> i32 {
        worker_of(self.holder())
    }

    #[track_caller]
    fn destroy(&self) {
        self.sandbox.squall(&["destroy", &self.id]).exits(0);
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.sandbox.squall(&["destroy", &self.id]);
    }
}

fn create(words: &str) -> Vec<&str> {
    ["create"].into_iter().chain(words.split_whitespace()).chain(["--timeout", "2m"]).collect()
}

/// A command that starts Squall from a shell, which first runs `before`.
fn squall_after(sandbox: &Sandbox, before: &str) -> Command {
    let mut command = sandbox.command("sh");
    command.args(["-c", &format!("{before} && exec \"$0\" \"$@\""), BINARY]);
    command
}

fn one_fault(kind: &str, params: &str) -> String {
    scenario(&format!(
        "faults: [{{name: fault, kind: {kind}, duration: 2s, params: {{{params}}}}}]\n\
         probes: [{{name: idle, type: cmd, command: 'true', interval: 200ms, timeout: 30s}}]\n\
         hypotheses: [error_rate < 50%]"
    ))
}

fn says(value: &Value, text: &str) -> bool {
    value.as_str().is_some_and(|said| said.contains(text))
}

/// A field of /proc/PID/status, without its unit.
fn status_of(pid: i32, key: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

#[track_caller]
fn worker_of(parent: i32) -> i32 {
    let find = || {
        let pids = fs::read_dir("/proc").unwrap().flatten();
        pids.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(|pid| {
            status_of(*pid, "PPid") == Some(parent.to_string())
                && fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"\0worker\0"))
        })
    };
    let mut found = None;
    wait_until("there is a worker", || {
        found = find();
        found.is_some()
    });
    found.unwrap()
}

/// Whether the process exists. A zombie does, until it is reaped.
fn exists(pid: i32) -> bool {
    status_of(pid, "State").is_some()
}

fn anonymous_bytes(pid: i32) -> u64 {
    status_of(pid, "RssAnon").unwrap().parse::<u64>().unwrap() << 10
}

/// The cores that a process uses over a few seconds, as the kernel counts them.
fn cores_used(pid: i32) -> f64 {
    let seconds = || {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
            / rustix::param::clock_ticks_per_second() as f64
    };
    let before = seconds();
    let began = Instant::now();
    std::thread::sleep(Duration::from_secs(3));
    (seconds() - before) / began.elapsed().as_secs_f64()
}

#[track_caller]
fn assert_between(value: f64, low: f64, high: f64) {
    assert!((low..=high).contains(&value), "{value} is not between {low} and {high}");
}
