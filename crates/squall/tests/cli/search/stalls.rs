//! Searches in which Squall itself is frozen for a while.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{answers, reply};
use crate::support::{
    PATIENCE, Sandbox, Server, Signal, Started, free_address, is_stopped, signal, wait_until,
};

/// A scenario with one proxy, and a probe whose calls show that its fault is on.
struct Rig {
    sandbox: Sandbox,
    listen: String,
    upstream: Server,
    witness: Server,
    calls: Arc<AtomicUsize>,
}

impl Rig {
    fn new() -> Self {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let witness = Server::new(move |_| {
            counter.fetch_add(1, Ordering::SeqCst);
            reply(true)
        });
        Self { sandbox: Sandbox::new(), listen: free_address(), upstream: Server::healthy(), witness, calls }
    }

    fn start(&self, front: &str, fault: &str, command: &str) -> Started {
        let yaml = format!(
            "apiVersion: squall/v1\nmetadata: {{name: shop}}\nbaseline: 100ms\n\
             proxies: [{{name: dep, listen: '{}', upstream: '{}', calledFromOutside: true}}]\n\
             faults: [{{name: f, {fault}}}]\n\
             probes:\n- {{name: checkout, url: 'http://{front}/', interval: 50ms, timeout: 3s}}\n\
             - {{name: witness, url: 'http://{}/', mode: on-chaos, interval: 100ms, timeout: 60s}}\n\
             hypotheses: [error_rate < 0.1%]\n",
            self.listen, self.upstream.address, self.witness.address
        );
        self.sandbox.write("a.yaml", yaml);
        self.sandbox.start(&command.split(' ').collect::<Vec<_>>())
    }

    fn freeze_during_a_fault(&self, search: &Started, meanwhile: impl FnOnce()) {
        let before = self.calls.load(Ordering::SeqCst);
        wait_until("a fault is on", || self.calls.load(Ordering::SeqCst) >= before + 5);
        freeze(search, meanwhile);
    }
}

fn freeze(search: &Started, meanwhile: impl FnOnce()) {
    signal(search.process.pid(), Signal::STOP);
    wait_until("Squall is stopped", || is_stopped(search.process.pid()));
    meanwhile();
    // The length of the stall is the input here, and not a wait for something.
    std::thread::sleep(Duration::from_secs(4));
    signal(search.process.pid(), Signal::CONT);
}

const SLOW: &str = "kind: http.latency, duration: 5s, params: {proxy: dep, delay: 1ms}";
const FIND: &str = "find a.yaml --vary f.delay=1ms..2ms --settle 1s --output json";

#[test]
fn a_proxy_is_not_called_unused_because_a_stall_kept_the_calls_away() {
    let rig = Rig::new();
    let is_calling = Arc::new(AtomicBool::new(false));
    let dependency = rig.listen.clone();
    let calls = is_calling.clone();
    let front = Server::new(move |_| {
        reply(!calls.load(Ordering::SeqCst) || answers(&dependency, Duration::from_secs(2)))
    });
    let fault = "kind: http.reset, duration: 5s, params: {proxy: dep}";
    let mut search = rig.start(&front.address, fault, "explore a.yaml --output json");
    rig.freeze_during_a_fault(&search, || ());
    search.wait_for_notice("repeating the trial (1 of 2): Squall itself stood still");
    is_calling.store(true, Ordering::SeqCst);
    let result = search.finish().exits(3).json();
    assert_eq!(result["dependencies"][0]["grade"], "hard", "{result:#}");
}

#[test]
fn samples_that_a_short_stall_held_up_are_no_break() {
    let rig = Rig::new();
    let find = FIND.replace("1ms..2ms", "1s..2s");
    let mut search = rig.start(&rig.listen, &SLOW.replace("5s", "20s"), &find);
    rig.freeze_during_a_fault(&search, || ());
    search.wait_for_notice("repeating the trial (1 of 2): Squall itself stood still");
    signal(search.process.pid(), Signal::INT);
    let result = search.finish().exits(130).json();
    assert!(result["trials"].as_array().unwrap().is_empty(), "{result:#}");
}

#[test]
fn three_stalls_in_a_row_end_the_search() {
    let rig = Rig::new();
    let mut search = rig.start(&rig.listen, SLOW, FIND);
    for notice in ["(1 of 2)", "(2 of 2)", "stalled 3 times in a row"] {
        rig.freeze_during_a_fault(&search, || ());
        search.wait_for_notice(notice);
    }
    let result = search.finish().exits(4).json();
    assert!(result["trials"].as_array().unwrap().is_empty(), "{result:#}");
}

#[test]
fn a_failure_that_outlives_a_stall_is_not_blamed_on_the_fault() {
    let rig = Rig::new();
    let is_wedged = Arc::new(AtomicBool::new(false));
    let wedged = is_wedged.clone();
    let front = Server::new(move |_| reply(!wedged.load(Ordering::SeqCst)));
    let search = rig.start(&front.address, SLOW, FIND);
    rig.freeze_during_a_fault(&search, || is_wedged.store(true, Ordering::SeqCst));
    search.finish().exits(4).says("stayed unhealthy after a stall").never_says("outlived");
}

/// A service that calls the proxy, and keeps one request waiting until it is told how to answer it.
struct Front {
    server: Server,
    has_request: Receiver<()>,
    answer: SyncSender<bool>,
}

impl Front {
    fn holding_request(nth: usize, rig: &Rig) -> Self {
        let (arrived, has_request) = sync_channel(1);
        let (answer, told) = sync_channel(1);
        let dependency = rig.listen.clone();
        let seen = AtomicUsize::new(1);
        let told = Mutex::new(told);
        let server = Server::new(move |_| {
            if seen.fetch_add(1, Ordering::SeqCst) != nth {
                return reply(answers(&dependency, PATIENCE));
            }
            arrived.send(()).unwrap();
            reply(told.lock().unwrap().recv_timeout(PATIENCE).unwrap())
        });
        Self { server, has_request, answer }
    }

    /// Starts `command`, and keeps Squall stopped while the held request is answered.
    fn search(&self, rig: &Rig, command: &str, is_healthy: bool) -> Started {
        let yaml = format!(
            "apiVersion: squall/v1\nmetadata: {{name: shop}}\nbaseline: 500ms\n\
             proxies: [{{name: dep, listen: '{}', upstream: '{}', calledFromOutside: true}}]\n\
             faults: [{{name: f, kind: http.latency, duration: 1s, params: {{proxy: dep, delay: 2s}}}}]\n\
             probes: [{{name: checkout, url: 'http://{}/', interval: 100ms, timeout: 60s}}]\n\
             hypotheses: [p99 < +1s]\n",
            rig.listen, rig.upstream.address, self.server.address
        );
        rig.sandbox.write("a.yaml", yaml);
        let search = rig.sandbox.start(&command.split(' ').collect::<Vec<_>>());
        self.has_request.recv_timeout(PATIENCE).unwrap();
        freeze(&search, || self.answer.send(is_healthy).unwrap());
        search
    }
}

/// The number of the baseline's first request. A search first sends three to check its health, and two to see its calls.
const FIRST_OF_THE_BASELINE: usize = 6;

#[test]
fn a_baseline_that_a_stall_made_slow_does_not_excuse_a_slow_dependency() {
    let rig = Rig::new();
    let front = Front::holding_request(FIRST_OF_THE_BASELINE, &rig);
    let search = front.search(&rig, "explore a.yaml --output json", true);
    let result = search.finish().exits(3).says("in the baseline").json();
    assert_eq!(result["dependencies"][0]["grade"], "hard", "{result:#}");
}

#[test]
fn a_baseline_that_failed_in_a_stall_is_repeated() {
    let rig = Rig::new();
    let front = Front::holding_request(FIRST_OF_THE_BASELINE, &rig);
    front.search(&rig, "explore a.yaml", false).finish().exits(3).says("repeating the trial (1 of 2)");
}

#[test]
fn a_stall_does_not_use_up_the_time_to_become_healthy() {
    let rig = Rig::new();
    let front = Front::holding_request(1, &rig);
    front.search(&rig, "explore a.yaml --settle 3s", false).finish().exits(3).never_says("unhealthy");
}
