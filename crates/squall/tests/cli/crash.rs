//! SIGKILL at seeded moments across inject and undo, for every reversible kind.
//!
//! `SQUALL_CRASH_ROUNDS=200` makes the full run, and `--nocapture` shows how fast the undo was.

use std::fs::DirEntry;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::support::{
    FailpointService, Sandbox, Server, Signal, Started, Victim, free_address, transcript, try_signal,
    wait_until,
};

const SHORT_RUN: usize = 24;

struct Case<'a> {
    kind: &'static str,
    params: String,
    /// More top-level keys for the case's scenario.
    rest: &'static str,
    /// Tells whether the fault is in place, without asking Squall.
    is_in_place: Box<dyn Fn() -> bool + 'a>,
}

struct World {
    sandbox: Sandbox,
    server: Server,
    victim: Victim,
    service: FailpointService,
    address: String,
    files: Files,
}

/// The path, length and mode of each file, sorted by path.
type Files = Vec<(PathBuf, u64, u32)>;

fn files(sandbox: &Sandbox) -> Files {
    let entries =
        ["files", "files/old"].into_iter().flat_map(|folder| sandbox.path(folder).read_dir().unwrap());
    let describe = |entry: DirEntry| {
        let facts = entry.metadata().ok()?;
        Some((entry.path(), if facts.is_dir() { 0 } else { facts.len() }, facts.mode()))
    };
    let mut files: Files = entries.flatten().filter_map(describe).collect();
    files.sort();
    files
}

impl World {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        let service = FailpointService::new("crash-token");
        sandbox.write("files/conf", "ours\n");
        sandbox.write("files/old/conf", "another\n");
        sandbox.write("files/job.sh", "go() { :; }\n");
        let files = files(&sandbox);
        Self {
            files,
            sandbox,
            server: Server::healthy(),
            victim: Victim::new(),
            service,
            address: free_address(),
        }
    }

    fn cases(&self) -> Vec<Case<'_>> {
        let case =
            |kind, params: &str, is_in_place| Case { kind, params: params.to_owned(), rest: "", is_in_place };
        let has_worker = move || !self.sandbox.processes("\0worker").is_empty();
        let has_changed = move || files(&self.sandbox) != self.files;
        let is_listening = move || TcpStream::connect(&self.address).is_ok();
        let (host, port) = self.address.split_once(':').unwrap();
        let proxy = format!("listen: '{}', upstream: '{}'", self.address, self.server.address);
        vec![
            case(
                "process.pause",
                &format!("{{pid: {}}}", self.victim.pid),
                Box::new(|| self.victim.is_stopped()),
            ),
            case(
                "exec",
                "{inject: 'sleep 0.02; touch fault', undo: 'sleep 0.02; rm -f fault'}",
                Box::new(|| self.sandbox.has("fault")),
            ),
            case("failpoint", &self.service.params(), Box::new(|| self.service.is_armed())),
            case("cpu.hog", "{percent: 10}", Box::new(has_worker)),
            case("memory.hog", "{size: 4MB}", Box::new(has_worker)),
            case(
                "disk.fill",
                "{size: 1MB, path: filled}",
                Box::new(move || self.sandbox.has("filled") || has_worker()),
            ),
            case("file.add", "{path: files/a/new, content: x, parents: true}", Box::new(has_changed)),
            case("file.append", "{path: files/conf, content: x, count: 3}", Box::new(has_changed)),
            case("file.append", "{path: files/log, content: x, create: true}", Box::new(has_changed)),
            case("file.chmod", "{path: files/conf, mode: '400'}", Box::new(has_changed)),
            case("file.delete", "{path: files/conf}", Box::new(has_changed)),
            case("file.move", "{path: files/conf, to: files/old, replace: true}", Box::new(has_changed)),
            case("script.delay", "{path: files/job.sh, function: go, delay: 1s}", Box::new(has_changed)),
            case("script.exit", "{path: files/job.sh, function: go}", Box::new(has_changed)),
            case("process.hog", "{count: 3}", Box::new(has_worker)),
            case("disk.burn", "{path: .}", Box::new(has_worker)),
            case("port.occupy", &format!("{{port: {port}, address: {host}}}"), Box::new(is_listening)),
            case("http.latency", &format!("{{{proxy}, delay: 1s}}"), Box::new(is_listening)),
            case("http.status-inject", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("grpc.status", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("http.reset", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("http.lost-response", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("http.body", &format!("{{{proxy}, truncate: 1B}}"), Box::new(is_listening)),
            case("http.bandwidth", &format!("{{{proxy}, rate: 1KB/s}}"), Box::new(is_listening)),
            case("http.timeout", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("tcp.latency", &format!("{{{proxy}, delay: 1s}}"), Box::new(is_listening)),
            case("tcp.bandwidth", &format!("{{{proxy}, rate: 1KB/s}}"), Box::new(is_listening)),
            case("tcp.reset", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("tcp.blackhole", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("tcp.refuse", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("tcp.drop", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case(
                "tcp.failover",
                &format!("{{{proxy}, to: '{}'}}", self.server.address),
                Box::new(is_listening),
            ),
            case("db.latency", &format!("{{{proxy}, delay: 1s}}"), Box::new(is_listening)),
            case("db.error", &format!("{{{proxy}, error: deadlock}}"), Box::new(is_listening)),
            case("db.lost-response", &format!("{{{proxy}}}"), Box::new(is_listening)),
            case("tcp.slice", &format!("{{{proxy}, size: 1B}}"), Box::new(is_listening)),
            case("tcp.limit", &format!("{{{proxy}, bytes: 1KB}}"), Box::new(is_listening)),
            case("tcp.slow-close", &format!("{{{proxy}, delay: 1s}}"), Box::new(is_listening)),
            Case {
                rest: "services: [{name: app, command: 'sleep 777 & wait'}]",
                ..case(
                    "process.pause",
                    "{service: app}",
                    Box::new(|| !self.sandbox.processes("777").is_empty()),
                )
            },
        ]
    }

    /// Starts a run of the case, and returns as soon as the run has begun.
    fn start(&self, case: &Case, duration: &str) -> Started {
        let yaml = format!(
            "apiVersion: squall/v1\nmetadata: {{name: crash}}\nbaseline: 0s\nrecover: 0s\nsteadyState: [{{type: tcp, address: '{}'}}]\n\
             faults: [{{name: f, kind: {}, duration: {duration}, allowNoEffect: true, params: {}}}]\n{}",
            self.server.address, case.kind, case.params, case.rest
        );
        let mut run = self.sandbox.start_run(&yaml, &["--yes", "--allow-pid", &self.victim.pid]);
        run.wait_for_notice("(seed ");
        run
    }

    /// Asserts that the fault is undone, that every Squall process has gone, and that no lease is open.
    #[track_caller]
    fn assert_clean(&self, case: &Case) {
        // Both at once, because a process that is in the middle of `exec` shows no environment.
        wait_until(&format!("nothing of {} is left", case.kind), || {
            self.sandbox.processes("").is_empty() && !(case.is_in_place)()
        });
        let open: i64 =
            self.sandbox.journal().query_row("SELECT count(*) FROM leases", [], |row| row.get(0)).unwrap();
        assert_eq!(open, 0, "{} left a lease open", case.kind);
    }
}

/// Kills runs of every case at random moments, and asserts that each is undone. `kill` gets the runner's PID, and
/// returns once it has started whatever is to undo the fault.
#[expect(clippy::print_stdout, reason = "the full run is also a measurement")]
fn crash_at_seeded_moments(seed: u64, kill: impl Fn(&Sandbox, i32)) {
    let rounds = std::env::var("SQUALL_CRASH_ROUNDS").map_or(SHORT_RUN, |rounds| rounds.parse().unwrap());
    let world = World::new();
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let cases = world.cases();
    let mut undo_times = Vec::new();
    let mut crash = |case: &Case, run: Started| {
        let was_in_place = (case.is_in_place)();
        let killed = Instant::now();
        kill(&world.sandbox, run.process.pid());
        wait_until(&format!("{} is undone", case.kind), || !(case.is_in_place)());
        undo_times.extend(was_in_place.then(|| (killed.elapsed(), case.kind)));
        world.assert_clean(case);
    };

    // How long each takes from its start to the end of its undo, when nothing happens to it.
    let mut spans = Vec::new();
    for case in &cases {
        let mut run = world.start(case, "20ms");
        let began = Instant::now();
        run.wait_for_notice("finished");
        spans.push(began.elapsed());
        run.finish().exits(0);
        // One kill that is sure to find the fault in place, whatever the draws do.
        let mut run = world.start(case, "10m");
        run.wait_for_notice("`f` started");
        assert!((case.is_in_place)(), "{} cannot be seen from outside", case.kind);
        crash(case, run);
    }
    for (case, span) in cases.iter().zip(&spans).cycle().take(rounds) {
        let run = world.start(case, "20ms");
        std::thread::sleep(span.mul_f64(f64::from(random.next_u32()) / f64::from(u32::MAX)));
        crash(case, run);
    }

    undo_times.sort();
    let (median, (slowest, kind)): (Duration, _) =
        (undo_times[undo_times.len() / 2].0, undo_times[undo_times.len() - 1]);
    let kills = rounds + cases.len();
    let hits = undo_times.len();
    println!(
        "{kills} kills, {hits} with the fault in place: undone in {median:.1?} at the median, {slowest:.1?} at worst ({kind})"
    );
}

#[test]
fn every_reversible_kind_has_a_case() {
    let world = World::new();
    for kind in world.sandbox.squall(&["faults", "--output", "json"]).exits(0).json().as_array().unwrap() {
        // These need a lab, and are killed in their own tests.
        let needs_lab = ["docker.", "net.", "dns.", "k8s.", "systemd."]
            .iter()
            .any(|area| kind["kind"].as_str().unwrap().starts_with(area));
        assert!(
            needs_lab
                // This one has no port to watch, and is killed with the tests of interception.
                || kind["kind"] == "tcp.connect-timeout"
                || kind["reversal"] == "irreversible"
                || world.cases().iter().any(|case| kind["kind"] == case.kind),
            "{}",
            kind["kind"]
        );
    }
}

#[test]
fn the_original_state_comes_back_by_itself_after_the_runner_is_killed() {
    crash_at_seeded_moments(1, |_, runner| try_signal(runner, Signal::KILL));
}

#[test]
fn recover_brings_the_original_state_back_after_runner_and_watchdog_are_killed() {
    crash_at_seeded_moments(2, |sandbox, runner| {
        sandbox.kill_with_watchdog(runner);
        sandbox.squall(&["recover"]).exits(0);
    });
}

/// Keeps one thread of a child from finishing its exit, as a write to a busy disk does.
struct SlowThread(i32);

impl SlowThread {
    fn of(pid: i32) -> Self {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let mut threads = threads.map(|thread| thread.file_name().to_str().unwrap().parse::<i32>().unwrap());
        // SAFETY: the request takes no pointers, only the options.
        let trace = |thread: i32| unsafe {
            libc::ptrace(libc::PTRACE_SEIZE, thread, 0usize, libc::PTRACE_O_TRACEEXIT as usize) == 0
        };
        Self(threads.find(|thread| *thread != pid && trace(*thread)).unwrap())
    }
}

impl Drop for SlowThread {
    fn drop(&mut self) {
        let mut status = 0;
        // SAFETY: `status` outlives the calls that write to it, and the others take no pointers.
        unsafe {
            libc::ptrace(libc::PTRACE_INTERRUPT, self.0, 0usize, 0usize);
            while libc::waitpid(self.0, &raw mut status, libc::__WALL) == self.0
                && libc::ptrace(libc::PTRACE_DETACH, self.0, 0usize, 0usize) != 0
            {}
        }
    }
}

#[test]
fn recover_waits_for_a_killed_runner_that_is_slow_to_exit() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let mut run =
        sandbox.start_run(&victim.pause_scenario(&server, "10m"), &["--yes", "--allow-pid", &victim.pid]);
    run.wait_for_notice("`pause` started");
    let runner = run.process.pid();
    let watchdog = sandbox.watchdogs()[0];
    // A watchdog that is stopped undoes nothing, and is not replaced.
    try_signal(watchdog, Signal::STOP);
    let slow = SlowThread::of(runner);
    try_signal(runner, Signal::KILL);

    let mut recover = sandbox.start(&["recover"]);
    recover.wait_for_notice("waiting for the killed runner");
    drop(slow);
    recover.finish().exits(0).record(&transcript);
    assert!(!victim.is_stopped());
}
