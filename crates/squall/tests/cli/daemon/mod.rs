//! `squall daemon`, with local kinds.

mod files;
mod reporting;
mod stopping;
mod timing;

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::support::{BINARY, Owned, Sandbox, Signal, free_address, signal, wait_until};

/// A short scenario that adds a line to `NAME.runs`, keeps `NAME.on` while its fault lasts, and holds.
fn job(name: &str, schedule: &str, duration: &str) -> String {
    format!(
        "apiVersion: squall/v1\nmetadata: {{name: {name}}}\nschedule: {{{schedule}}}\nbaseline: 0s\nrecover: 0s\n\
         faults: [{{name: f, kind: exec, duration: {duration}, params: \
         {{inject: 'echo >> $SQUALL_HOME/../{name}.runs; touch $SQUALL_HOME/../{name}.on', \
         undo: 'rm -f $SQUALL_HOME/../{name}.on'}}}}]\n\
         probes:\n  - {{name: end, type: cmd, mode: EOT, timeout: 30s, command: 'true'}}\n"
    )
}

fn quick(name: &str, schedule: &str) -> String {
    job(name, schedule, "10ms")
}

fn runs(sandbox: &Sandbox, name: &str) -> usize {
    sandbox.read(&format!("{name}.runs")).len()
}

struct Daemon<'a> {
    sandbox: &'a Sandbox,
    process: Owned,
    address: String,
}

impl<'a> Daemon<'a> {
    /// Runs the folder `jobs`, after writing these documents to `jobs/all.yaml`.
    fn of(sandbox: &'a Sandbox, documents: &[String], flags: &[&str]) -> Self {
        sandbox.write("jobs/all.yaml", documents.join("---\n"));
        Self::start(sandbox, flags)
    }

    fn start(sandbox: &'a Sandbox, flags: &[&str]) -> Self {
        let address = free_address();
        let mut command = sandbox.command(BINARY);
        command.args(["daemon", "jobs", "--yes"]).args(flags).env("METRICS_ADDR", &address);
        let file = |name| File::create(sandbox.path(name)).unwrap();
        let mut process = Owned::spawn(command.stdout(file("log")).stderr(file("stderr")));
        wait_until("the daemon has started", || {
            assert!(!process.has_exited(), "{}", sandbox.read("stderr"));
            sandbox.read("log").contains("\"scheduled\"")
        });
        Self { sandbox, process, address }
    }

    /// The daemon's log so far. A line that is not JSON fails the test.
    fn log(&self) -> Vec<Value> {
        let log = self.sandbox.read("log");
        let whole = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The log's lines for this event that have all of these fields.
    fn events(&self, event: &str, fields: &[(&str, &str)]) -> Vec<Value> {
        let fits =
            |line: &Value| line["event"] == event && fields.iter().all(|(key, value)| line[key] == *value);
        self.log().into_iter().filter(fits).collect()
    }

    #[track_caller]
    fn wait_for(&self, count: usize, event: &str, fields: &[(&str, &str)]) -> Vec<Value> {
        wait_until(&format!("{event} {fields:?} is logged {count} times"), || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            self.events(event, fields).len() >= count
        });
        self.events(event, fields)
    }

    fn metrics(&self) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let mut page = String::new();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page
    }

    #[track_caller]
    fn metric(&self, series: &str) -> f64 {
        let page = self.metrics();
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
    }

    #[track_caller]
    fn stop(&mut self, by: Signal) {
        signal(self.process.pid(), by);
        assert_eq!(self.process.wait().code(), Some(0), "{}", self.sandbox.read("log"));
    }
}

fn time(line: &Value, key: &str) -> f64 {
    line[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() as f64 / 1e3
}
