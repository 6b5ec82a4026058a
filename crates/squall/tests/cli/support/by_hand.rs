//! Faults that outlive their command, and the processes that keep them.

use std::fs;

use serde_json::Value;

use super::{Sandbox, Signal, is_running, try_signal, wait_until};

impl Sandbox {
    /// Runs `squall create`, and returns the id.
    #[track_caller]
    pub(crate) fn create(&self, args: &[&str]) -> String {
        self.squall(&[&["create"], args].concat()).exits(0).stdout.trim_end().to_owned()
    }

    pub(crate) fn status(&self, id: &str) -> Value {
        self.squall(&["status", id, "--output", "json"]).exits(0).json()
    }

    pub(crate) fn statuses(&self, filters: &[&str]) -> Vec<Value> {
        self.squall(&[&["status", "--output", "json"], filters].concat())
            .exits(0)
            .json()
            .as_array()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub(crate) fn wait_for_status(&self, id: &str, status: &str) -> Value {
        wait_until(&format!("{id} is {status}"), || self.status(id)["status"] == status);
        self.status(id)
    }

    pub(crate) fn runner_of(&self, id: &str) -> i32 {
        self.status(id)["pid"].as_i64().unwrap() as i32
    }

    /// The processes that came from this sandbox, whose command line has `word` in it.
    pub(crate) fn processes(&self, word: &str) -> Vec<i32> {
        let home = format!("SQUALL_HOME={}\0", self.path("home").display());
        let has = |pid: &i32, file: &str, text: &str| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default())
                .contains(text)
        };
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        pids.filter(|pid| has(pid, "environ", &home) && has(pid, "cmdline", word) && is_running(*pid))
            .collect()
    }

    pub(crate) fn watchdogs(&self) -> Vec<i32> {
        self.processes("\0watchdog\0")
    }

    /// Kills a runner and its watchdog so that neither can act in between.
    pub(crate) fn kill_with_watchdog(&self, runner: i32) {
        // A PID from inside a lab means another process out here.
        assert!(
            self.processes("").contains(&runner) || !is_running(runner),
            "{runner} is not this sandbox's"
        );
        try_signal(runner, Signal::STOP);
        let mut both = self.watchdogs();
        both.push(runner);
        both.iter().for_each(|pid| try_signal(*pid, Signal::KILL));
        wait_until("both are dead", || !both.iter().any(|pid| is_running(*pid)));
    }

    pub(crate) fn journal(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("home/journal.db")).unwrap()
    }
}

impl Drop for Sandbox {
    /// Kills the sandbox's processes, so that a failed test leaves no fault, and no watchdog that retries for an hour.
    fn drop(&mut self) {
        if self.has("home") {
            self.processes("").into_iter().for_each(|pid| try_signal(pid, Signal::KILL));
        }
    }
}
