//! `process.pause`, `process.kill` and `exec`.

use std::os::unix::process::ExitStatusExt;

use crate::support::{
    BINARY, Owned, Sandbox, Server, Signal, Victim, free_address, is_running, is_stopped, number, scenario,
    signal, transcript, wait_until,
};

/// A text that is in no other test's command line.
fn tag() -> String {
    format!("600.{}", free_address().replace(['.', ':'], ""))
}

fn with_shop(address: &str, fault: &str, rest: &str) -> String {
    scenario(&format!(
        "services: [{{name: app, restart: true, ready: '{address}', command: '\"$SQUALL_BIN\" demo payments --listen {address}; true'}}]\n\
         faults: [{{name: fault, {fault}}}]\nprobes: [{{name: api, url: 'http://{address}/healthz', interval: 25ms, timeout: 1s}}]\n{rest}"
    ))
}

#[test]
fn a_pause_of_a_service_stops_its_whole_group_and_needs_no_grant() {
    let sandbox = Sandbox::new();
    let yaml = with_shop(
        &free_address(),
        "kind: process.pause, duration: 2s, params: {service: app}",
        "hypotheses: [error_rate > 10%, recovery < 5s]",
    );
    sandbox.run(&yaml.replace("recover: 500ms", "recover: 2s"), &[]).exits(0);
    let effect = &sandbox.report()["faultLog"][0]["effect"];
    assert_eq!((&effect["measured"], &effect["evidence"]), (&2.0.into(), &"measured".into()));
    assert!(sandbox.processes("").is_empty());
}

#[test]
fn recovery_from_a_kill_counts_from_the_kill() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let yaml = with_shop(
        &free_address(),
        "kind: process.kill, duration: 4s, params: {service: app}",
        "hypotheses: [recovery < 1m]",
    );
    sandbox.run(&yaml, &[]).exits(2).record(&transcript);
    sandbox.run(&yaml, &["--yes"]).exits(0).says("was started again");
    // The restart waits at least this long, while from the end of inject it would be next to nothing.
    assert!(number(&sandbox.report()["hypotheses"][0]["value"]) >= 0.1);
}

#[test]
fn a_process_needs_its_own_grant() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let other = Victim::new();
    let yaml = victim.pause_scenario(&server, "200ms");
    for flags in [&[][..], &["--yes"], &["--allow-pid", &other.pid], &["--allow-process", "slee"]] {
        sandbox.run(&yaml, flags).exits(2).record(&transcript).says(&format!("--allow-pid {}", victim.pid));
    }
    assert!(server.requests().is_empty());
    sandbox.run(&yaml, &["--allow-process", "sleep"]).exits(0);
}

#[test]
fn several_matches_are_an_error_unless_counted_and_a_dry_run_lists_them() {
    let sandbox = Sandbox::new();
    let tag = tag();
    let victims = [Victim::with_argument(&tag), Victim::with_argument(&tag)];
    let pause = ["create", "process", "pause", "--match", &tag];
    sandbox.squall(&pause).exits(1).says("found 2 matches").says(&victims[1].pid);
    sandbox
        .squall(&[&pause[..], &["--count", "all", "--dry-run"]].concat())
        .exits(0)
        .says(&victims[0].pid)
        .says(&victims[1].pid);
    assert!(!victims.iter().any(Victim::is_stopped));
    sandbox.squall(&[&pause[..], &["--count", "all"]].concat()).exits(0);
    assert!(victims.iter().all(Victim::is_stopped));
    sandbox.squall(&["destroy", "--all"]).exits(0);
    assert!(!victims.iter().any(Victim::is_stopped));
}

#[test]
fn a_process_is_found_by_its_name_or_its_port() {
    let sandbox = Sandbox::new();
    let name = format!("a-long-program-name-{}", tag());
    std::os::unix::fs::symlink("/bin/sh", sandbox.path(&name)).unwrap();
    let named = Owned::spawn(
        sandbox.command(sandbox.path(&name).to_str().unwrap()).args(["-c", "touch up; sleep 600; true"]),
    );
    wait_until("it has forked", || sandbox.has("up") && !sandbox.processes("sleep\0").is_empty());
    sandbox.create(&["process", "pause", "--command", &name[10..]]);
    assert!(is_stopped(named.pid()));

    // A port of the kernel's choosing, since `port` looks at every address.
    let address = std::net::TcpListener::bind("0.0.0.0:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
        .replace("0.0.0.0", "127.0.0.1");
    let server = sandbox.start(&["demo", "payments", "--listen", &address]);
    wait_until("it listens", || std::net::TcpStream::connect(&address).is_ok());
    let port = address.rsplit(':').next().unwrap();
    let plan = sandbox.squall(&["create", "process", "kill", "--port", port, "--dry-run"]).exits(0);
    plan.says(&format!("process {} (squall)", server.process.pid()));
}

#[test]
fn a_selector_that_matches_nothing_fails_and_is_quoted() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let tag = tag();
    let fault =
        format!("faults: [{{name: f, kind: process.pause, duration: 200ms, params: {{match: '{tag}'}}}}]");
    let yaml = scenario(&format!("{fault}\nprobes: [{{url: 'http://{}/'}}]", server.address));
    sandbox
        .run(&yaml, &["--allow-process", "sleep"])
        .exits(1)
        .says(&format!("no match for the process with `{tag}`"));
    assert!(server.requests().is_empty());
    sandbox
        .run(&yaml.replace("duration:", "allowNoEffect: true, duration:"), &["--allow-process", "sleep"])
        .exits(0);
}

#[test]
fn pid_1_squall_and_its_ancestors_are_never_targets() {
    let sandbox = Sandbox::new();
    let tag = tag();
    let runner = sandbox.runner_of(&sandbox.create(&["exec", "--inject", "true", "--undo", "true"]));
    for (pid, why) in [
        (1, "PID 1"),
        (runner, "Squall's own"),
        (sandbox.watchdogs()[0], "Squall's own"),
        (std::process::id() as i32, "ancestor"),
    ] {
        sandbox
            .squall(&["create", "process", "pause", "--pid", &pid.to_string(), "--dry-run"])
            .exits(2)
            .says(why);
    }
    // The calling shell has the text in its command line, and has lost its child by the time the fault starts.
    let victim = Victim::with_argument(&tag);
    let script = format!("{BINARY} create process pause --match {tag} --count all --async; exec sleep {tag}");
    let shell = sandbox.start_command(sandbox.command("sh").args(["-c", &script]));
    wait_until("the victim is stopped", || victim.is_stopped());
    assert!(!is_stopped(shell.process.pid()));
}

#[test]
fn a_process_that_someone_else_stopped_is_left_stopped() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    signal(victim.process.pid(), Signal::STOP);
    wait_until("it is stopped", || victim.is_stopped());
    sandbox.squall(&["create", "process", "pause", "--pid", &victim.pid]).exits(1).record(&transcript);
    assert!(victim.is_stopped());
}

#[test]
fn a_kill_sends_its_signal_and_then_sigkill() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let mut victim = Victim::new();
    let id = sandbox.create(&["process", "kill", "--pid", &victim.pid, "--signal", "sighup"]);
    assert_eq!(
        (victim.process.wait().signal(), &sandbox.status(&id)["effect"]["landed"]),
        (Some(1), &true.into())
    );

    let mut stubborn =
        Owned::spawn(sandbox.command("sh").args(["-c", "trap '' TERM; echo $$ > pid; exec sleep 600"]));
    let pid = sandbox.pid_in("pid").to_string();
    sandbox
        .squall(&["create", "process", "kill", "--pid", &pid, "--sigkill-after", "100ms"])
        .exits(0)
        .record(&transcript);
    assert_eq!(stubborn.wait().signal(), Some(9));
}

#[test]
fn in_a_litmus_lite_file_an_allowed_pid_settles_which_match_is_meant() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let tag = tag();
    let victims = [Victim::with_argument(&tag), Victim::with_argument(&tag)];
    let yaml = victims[0].pause_scenario(&server, "1s").replace("apiVersion: squall/v1\n", "");
    let by_match = yaml.replace(&format!("pid: {}", victims[0].pid), &format!("match: '{tag}'"));
    for yaml in [by_match, yaml.replace("pid:", "command: other, pid:")] {
        sandbox
            .run(&yaml, &["-dry-run", "-allow-pid", &victims[0].pid])
            .exits(0)
            .says(&victims[0].pid)
            .never_says(&victims[1].pid);
    }
}

#[test]
fn exec_is_confirmed_and_its_undo_checked_by_verify() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let exec = |inject, undo| {
        sandbox.squall(&["create", "exec", "--inject", inject, "--undo", undo, "--verify", "test -e fault"])
    };
    let id = exec("touch fault; sleep 600 & echo $! > pid", "rm fault").exits(0).stdout.trim_end().to_owned();
    assert!(is_running(sandbox.pid_in("pid")));
    sandbox.squall(&["destroy", &id]).exits(0);
    assert!(!sandbox.has("fault") && !is_running(sandbox.pid_in("pid")));
    assert_eq!(sandbox.status(&id)["effect"]["evidence"], "confirmed");

    exec("true", "true").exits(1).record(&transcript);
    exec("touch fault; echo half $((1+1)); false", "rm fault").exits(1).record(&transcript);
    assert!(!sandbox.has("fault"), "what a failed inject did is undone");
    let id = exec("touch fault", "true").exits(0).stdout.trim_end().to_owned();
    sandbox.squall(&["destroy", &id]).exits(5).record(&transcript);
}

#[test]
fn an_exec_command_has_a_time_limit() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let hanging = ["create", "exec", "--inject", "sleep 600", "--undo", "true", "--command-timeout", "2s"];
    sandbox.squall(&hanging).exits(1).record(&transcript);
    assert!(sandbox.processes("sleep").is_empty());
}

#[test]
fn a_pause_that_someone_else_ends_has_not_landed() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    let mut run = sandbox.start_run(&victim.pause_scenario(&server, "5s"), &["--allow-pid", &victim.pid]);
    run.wait_for_notice("`pause` started");
    signal(victim.process.pid(), Signal::CONT);
    run.finish().exits(4).says("resumed by someone else");
}

#[test]
fn an_exec_without_an_undo_needs_yes_in_a_file_and_keeps_what_it_started() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let yaml = scenario(
        "faults: [{name: f, kind: exec, duration: 1s, params: {inject: 'true'}}]\nprobes: [{url: 'http://localhost/'}]",
    );
    sandbox.validate(yaml, &[]).exits(2).record(&transcript);
    sandbox.create(&["exec", "--inject", "sleep 600 & echo $! > pid"]);
    assert!(is_running(sandbox.pid_in("pid")));
}
