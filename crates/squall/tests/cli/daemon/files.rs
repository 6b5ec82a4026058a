//! Reading scenarios, at the start and again.

use std::fs;
use std::os::unix::fs::symlink;

use super::{Daemon, quick, runs};
use crate::support::{Sandbox, Server, Victim, transcript, wait_until};

#[test]
fn validate_refuses_bad_schedules() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for schedule in [
        "wait: 1s",
        "every: 1m, once: true",
        "every: 0s",
        "evry: 1m",
        "every: 1m, timezone: UTC",
        "cron: '0 0 10 * * *'",
        "cron: '61 * * * *'",
        "cron: 'é * * * *'",
        "cron: '0 0 30 2 *'",
        "cron: '0 0 * * *', timezone: Mars/Olympus",
    ] {
        sandbox.validate(quick("a", schedule), &[]).exits(1).record(&transcript);
    }
    let good = quick("a", "once: true");
    sandbox.validate(good.clone() + "dryRun:\n", &[]).exits(1);
    let lenient = good.replace("apiVersion: squall/v1\n", "");
    sandbox.validate(lenient + "dryrun: true\n", &[]).exits(1).record(&transcript);
}

#[test]
fn any_problem_at_the_start_exits_before_anything_runs() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let server = Server::healthy();
    sandbox.write("jobs/a.yaml", quick("a", "once: true"));
    let pause = victim.pause_scenario(&server, "1s") + "schedule: {once: true}";
    let cases: [(String, &[&str], i32); 6] = [
        (quick("b", "every: soon"), &[], 1),
        (quick("a", "every: 1h"), &[], 1),
        (pause, &[], 2),
        (quick("b", "once: true"), &["--untrusted"], 2),
        (quick("b", "once: true"), &["--metrics-addr", &server.address], 1),
        (quick("b", "once: true"), &["--webhook", "hunter22"], 2),
    ];
    for (second, flags, code) in cases {
        sandbox.write("jobs/b.yaml", second);
        sandbox
            .squall(&[&["daemon", "jobs"], flags].concat())
            .exits(code)
            .record(&transcript)
            .never_says("hunter22");
        assert_eq!(runs(&sandbox, "a"), 0);
    }
}

#[test]
fn the_path_may_come_from_a_flag_or_a_variable() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.write("jobs/a.YAML", quick("a", "every: 90s"));
    sandbox.squall(&["daemon", "--dry-run"]).exits(2).record(&transcript);
    for flag in ["--config", "-C"] {
        sandbox.squall(&["daemon", "--dry-run", flag, "jobs"]).exits(0).record(&transcript);
    }
    sandbox
        .with_env("CHAOS_CONFIG_DIR", "jobs")
        .squall(&["daemon", "--dry-run"])
        .exits(0)
        .record(&transcript);
}

#[test]
fn files_are_reloaded_and_a_bad_one_keeps_its_last_good_version() {
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let server = Server::healthy();
    let daemon = Daemon::of(&sandbox, &[quick("a", "every: 300ms")], &[]);
    let pause = victim.pause_scenario(&server, "1s") + "schedule: {once: true}";
    sandbox.write("jobs/all.yaml", "faults: [");
    sandbox.write("jobs/pause.yaml", pause);
    sandbox.write("jobs/twin.yaml", quick("a", "once: true").replace("a.runs", "twin.runs"));
    sandbox.write("jobs/new.yaml", quick("new", "once: true"));
    for (file, says) in [("all", "all.yaml:"), ("pause", "--allow-pid"), ("twin", "two scenarios")] {
        let rejected = daemon.wait_for(1, "rejected", &[("file", &format!("jobs/{file}.yaml"))]);
        assert!(rejected[0]["reason"].as_str().unwrap().contains(says), "{rejected:?}");
    }
    let before = runs(&sandbox, "a");
    wait_until("the good ones run", || runs(&sandbox, "a") > before + 1 && runs(&sandbox, "new") == 1);
    assert_eq!(runs(&sandbox, "twin"), 0);

    fs::remove_file(sandbox.path("jobs/all.yaml")).unwrap();
    wait_until("the name is free for the other file", || runs(&sandbox, "twin") == 1);
    fs::remove_dir_all(sandbox.path("jobs")).unwrap();
    daemon.wait_for(2, "removed", &[]);
    assert!(!daemon.metrics().contains("name="), "{}", daemon.metrics());
    assert_eq!(daemon.metric("squall_schedules"), 0.0);
}

#[test]
fn a_config_maps_swap_is_seen_and_restarts_only_the_schedules_that_changed() {
    let sandbox = Sandbox::new();
    let publish = |version: &str, jobs: [String; 3]| {
        sandbox.write(&format!("jobs/{version}/all.yaml"), jobs.join("---\n"));
        symlink(version, sandbox.path("jobs/..next")).unwrap();
        fs::rename(sandbox.path("jobs/..next"), sandbox.path("jobs/..data")).unwrap();
    };
    publish("..1", [quick("same", "once: true"), quick("edited", "every: 1h"), quick("moved", "every: 1h")]);
    symlink("..data/all.yaml", sandbox.path("jobs/all.yaml")).unwrap();
    let daemon = Daemon::start(&sandbox, &[]);
    daemon.wait_for(3, "runEnded", &[]);
    let edited = quick("edited", "every: 1h").replace("10ms", "20ms");
    publish("..2", [quick("same", "once: true"), edited, quick("moved", "every: 200ms")]);
    fs::remove_dir_all(sandbox.path("jobs/..1")).unwrap();
    daemon.wait_for(4, "runEnded", &[("name", "moved"), ("result", "held")]);
    assert_eq!((runs(&sandbox, "same"), runs(&sandbox, "edited")), (1, 1));
}

#[test]
fn a_scenario_is_reloaded_when_its_base_changes() {
    let sandbox = Sandbox::new();
    sandbox.write("shared/base.yaml", quick("base", "every: 1h, wait: 1h"));
    sandbox.write("jobs/part.yaml", "extends: ../shared/base.yaml\nfaults: []");
    let own = "extends: part.yaml\nmetadata: {name: a}\n\
               faults: [{name: g, kind: exec, duration: 10ms, params: {inject: 'true'}}]";
    let daemon = Daemon::of(&sandbox, &[own.to_owned()], &[]);
    sandbox.write("shared/base.yaml", quick("base", "every: soon"));
    let rejected = daemon.wait_for(1, "rejected", &[("file", "jobs/all.yaml")]);
    assert!(rejected[0]["reason"].as_str().unwrap().starts_with("shared/base.yaml:3:"), "{rejected:?}");
    // The daemon may be reading the base for `part.yaml` just now, and must not find it half written.
    sandbox.write("shared/draft", quick("base", "once: true"));
    std::fs::rename(sandbox.path("shared/draft"), sandbox.path("shared/base.yaml")).unwrap();
    daemon.wait_for(1, "runEnded", &[("name", "a"), ("result", "held")]);
    assert!(daemon.events("rejected", &[("file", "jobs/part.yaml")]).is_empty());
}
