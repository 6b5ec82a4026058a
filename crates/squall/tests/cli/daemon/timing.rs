//! What runs when.

use std::time::Duration;

use super::{Daemon, job, quick, runs, time};
use crate::support::{Sandbox, Server, Signal, is_stopped, number, signal, transcript, wait_until};

#[test]
fn intervals_repeat_once_does_not_and_wait_delays_the_first_run() {
    let sandbox = Sandbox::new();
    let unscheduled = quick("idle", "").replace("schedule: {}\n", "");
    let jobs = [
        quick("often", "every: 300ms"),
        quick("single", "once: true"),
        quick("hourly", "every: 1h"),
        quick("late", "every: 1h, wait: 1s"),
        quick("later", "once: true, wait: 1h"),
        unscheduled,
    ];
    let mut daemon = Daemon::of(&sandbox, &jobs, &[]);
    daemon.wait_for(1, "runEnded", &[("name", "late"), ("result", "held")]);
    daemon.wait_for(3, "runEnded", &[("name", "often"), ("result", "held")]);
    daemon.stop(Signal::TERM);
    assert_eq!(
        ["single", "hourly", "late", "later", "idle"].map(|name| runs(&sandbox, name)),
        [1, 1, 1, 0, 0]
    );
    let late = &daemon.events("runStarted", &[("name", "late")])[0];
    assert!(time(late, "time") - time(&daemon.log()[0], "time") >= 0.99);
    assert_eq!(sandbox.status(late["runId"].as_str().unwrap())["verdict"], "held");
    assert!(sandbox.read("home/audit.log").contains("\"scenario\":\"late\""));
    assert_eq!(daemon.events("ignored", &[("name", "idle")]).len(), 1);
}

#[test]
#[ignore = "long: waits up to a minute for the next cron match"]
fn cron_runs_at_its_next_match() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::of(&sandbox, &[quick("a", "cron: '* * * * *', timezone: Asia/Kathmandu")], &[]);
    let due = time(&daemon.events("scheduled", &[])[0], "next");
    assert_eq!(due % 60.0, 0.0);
    assert!(time(&daemon.wait_for(1, "runStarted", &[])[0], "time") >= due);
    assert_eq!(daemon.metric("squall_next_run_timestamp_seconds{name=\"a\"}"), due + 60.0);
}

#[test]
fn scenarios_run_side_by_side_up_to_the_bound_and_never_beside_themselves() {
    let sandbox = Sandbox::new();
    let jobs = ["a", "b", "c"].map(|name| job(name, "every: 200ms", "10m"));
    let daemon = Daemon::of(&sandbox, &jobs, &["--max-parallel", "2"]);
    let started = daemon.wait_for(2, "faultStarted", &[]);
    daemon.wait_for(5, "skipped", &[("name", "a"), ("reason", "overlap")]);
    assert_eq!(["a", "b", "c"].map(|name| runs(&sandbox, name)).iter().sum::<usize>(), 2);
    assert_ne!(started[0]["name"], started[1]["name"]);
    assert_eq!((daemon.metric("squall_runs_active"), daemon.metric("squall_runs_queued")), (2.0, 1.0));
    sandbox.squall(&["destroy", daemon.events("runStarted", &[])[0]["runId"].as_str().unwrap()]).exits(0);
    wait_until("each has had a turn", || ["a", "b", "c"].iter().all(|name| runs(&sandbox, name) == 1));
}

#[test]
fn ticks_missed_while_frozen_are_counted_and_never_made_up() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::of(&sandbox, &[quick("a", "every: 500ms") + "dryRun: true\n"], &[]);
    daemon.wait_for(1, "runEnded", &[]);
    signal(daemon.process.pid(), Signal::STOP);
    wait_until("it is frozen", || is_stopped(daemon.process.pid()));
    std::thread::sleep(Duration::from_secs(3));
    let before = daemon.events("runEnded", &[]).len();
    let woken = std::time::Instant::now();
    signal(daemon.process.pid(), Signal::CONT);
    // One may have been under way, and one may be due at once. The others are an interval apart.
    daemon.wait_for(before + 5, "runEnded", &[]);
    assert!(woken.elapsed() >= Duration::from_secs(1), "they came in a burst");
    let missed = daemon.events("skipped", &[("reason", "missed")]);
    assert!(missed.iter().any(|line| number(&line["ticks"]) >= 4.0), "{missed:?}");
    assert!(daemon.metric("squall_ticks_skipped_total{name=\"a\",reason=\"missed\"}") >= 4.0);
}

#[test]
fn a_failed_run_never_stops_the_schedule() {
    let sandbox = Sandbox::new();
    let daemon = Daemon::of(
        &sandbox,
        &[quick("a", "every: 200ms").replace("echo >>", "test -e ok || exit 1; echo >>")],
        &[],
    );
    daemon.wait_for(2, "runEnded", &[("result", "error"), ("level", "error")]);
    sandbox.write("jobs/ok", "");
    daemon.wait_for(1, "runEnded", &[("result", "held")]);
    assert!(daemon.metric(r#"chaos_module_runs_total{name="a",kind="",namespace="",status="error"}"#) >= 2.0);
}

#[test]
fn other_commands_share_the_journal_with_it() {
    let sandbox = Sandbox::new();
    let mut daemon = Daemon::of(&sandbox, &["a", "b"].map(|name| quick(name, "every: 100ms")), &[]);
    sandbox.write("own.yaml", quick("own", "every: 1h"));
    for run in [(); 3].map(|()| sandbox.start(&["run", "own.yaml", "--yes"])) {
        run.finish().exits(0);
    }
    daemon.wait_for(4, "runEnded", &[]);
    let ended = daemon.events("runEnded", &[]);
    daemon.stop(Signal::TERM);
    assert!(ended.iter().all(|line| line["result"] == "held"), "{ended:?}");
}

#[test]
fn a_dry_run_shows_local_times_across_daylight_saving_and_starts_nothing() {
    let sandbox = Sandbox::new().with_env("TZDIR", "/nowhere");
    let schedules = [
        "cron: '0 10 1 1,7 *', timezone: Europe/Paris",
        "cron: '30 2 * 3 0#L', timezone: Europe/Paris",
        "cron: '30 2 * 10 0#L', timezone: Europe/Paris",
        "once: true",
    ];
    let jobs: Vec<_> =
        schedules.iter().zip(["a", "b", "c", "d"]).map(|(when, name)| quick(name, when)).collect();
    sandbox.write("all.yaml", jobs.join("---\n"));
    let rows = sandbox.squall(&["daemon", "all.yaml", "--dry-run", "--output", "json"]).exits(0).json();
    let ending = |row: usize, end: &str| {
        rows[row]["next"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|time| time.as_str().unwrap().ends_with(end))
            .count()
    };
    let winter = ending(0, "01-01T10:00:00+01:00");
    let summer = ending(0, "07-01T10:00:00+02:00");
    assert_eq!((winter + summer, winter * summer), (3, 2), "{rows}");
    assert_eq!(ending(1, "T03:00:00+02:00"), 3, "a time that is skipped runs after the gap: {rows}");
    assert_eq!(ending(2, "T02:30:00+02:00"), 3, "a time that comes twice runs once: {rows}");
    assert_eq!(ending(3, "+00:00"), 1);
    assert!(!sandbox.has("home") && !sandbox.has("d.runs"));
}

#[test]
fn a_scenario_with_dry_run_is_only_planned_and_sends_no_load() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let load =
        format!("load: {{rate: 100, requests: {{url: 'http://{}/'}}}}\ndryRun: true\n", server.address);
    let dry = job("dry", "once: true", "300ms") + &load;
    sandbox.run(&dry, &[]).exits(0).record(&transcript);
    let both = [dry, quick("real", "once: true")];
    let report = sandbox.run(&both.join("---\n"), &["--output", "json"]).exits(0).says("only planned").json();
    assert_eq!(report["name"], "real");
    let daemon = Daemon::of(&sandbox, &both, &[]);
    daemon.wait_for(2, "runEnded", &[]);
    assert_eq!(daemon.events("runEnded", &[("name", "dry"), ("result", "planned")])[0]["dryRun"], true);
    assert_eq!((runs(&sandbox, "dry"), runs(&sandbox, "real"), server.requests().len()), (0, 2, 0));
}

#[test]
#[ignore = "long: a leak shows only after more than a hundred runs"]
fn memory_and_descriptors_stay_flat() {
    let sandbox = Sandbox::new().with_env("SQUALL_KEEP_RUNS", "5");
    let daemon = Daemon::of(&sandbox, &["a", "b"].map(|name| quick(name, "every: 100ms")), &[]);
    let after = |count: usize| {
        daemon.wait_for(count, "runEnded", &[]);
        let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.process.pid())).unwrap();
        let field = |key| -> usize {
            status
                .lines()
                .find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
                .unwrap()
        };
        let open = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap().count();
        [field("RssAnon:"), field("Threads:"), open]
    };
    let early = after(30);
    let late = after(130);
    assert!((0..3).all(|n| late[n] < early[n] + [4096, 20, 50][n]), "from {early:?} to {late:?}");
    assert!(
        sandbox.journal().query_row("SELECT count(*) FROM runs", [], |row| row.get::<_, i64>(0)).unwrap()
            < 12
    );
}

#[test]
fn an_interval_runs_from_the_last_run_across_a_restart() {
    let sandbox = Sandbox::new();
    let mut first = Daemon::of(&sandbox, &[quick("hourly", "every: 1h")], &[]);
    let began = time(&first.wait_for(1, "runStarted", &[])[0], "time");
    first.wait_for(1, "runEnded", &[]);
    first.stop(Signal::TERM);

    let second = Daemon::of(&sandbox, &[quick("hourly", "every: 1h"), quick("witness", "once: true")], &[]);
    let next = time(&second.wait_for(1, "scheduled", &[("name", "hourly")])[0], "next");
    second.wait_for(1, "runEnded", &[("name", "witness")]);
    assert!((3500.0..=3601.0).contains(&(next - began)), "{}", next - began);
    assert_eq!(runs(&sandbox, "hourly"), 1);
}
