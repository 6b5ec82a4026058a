//! `run FILE -- COMMAND`, and scenarios whose proxies have no `listen`.

use super::{one_fault, port_of, squall, with_caller};
use crate::support::{
    Reply, Sandbox, Server, Signal, free_address, is_running, scenario, signal, transcript, try_signal,
    wait_until,
};

#[test]
fn a_command_holds_only_if_it_succeeds_and_the_fault_landed() {
    let (sandbox, server, other) = (with_caller(), Server::healthy(), Server::healthy());
    sandbox.write("a.yaml", one_fault(&server.address, "http.status-inject", "code: 503"));
    let run = |steps: String| squall(&sandbox, &format!("run a.yaml --junit junit.xml -- ./caller {steps}"));

    run(format!("optional={} get={}", server.address, other.address)).exits(0).says("The command succeeded");
    run(format!("get={}", other.address)).exits(4).says("fault `fault` did not land");
    let failed =
        run(format!("get={}", server.address)).exits(3).says("exited with status 1 under fault `fault`");
    assert!(failed.stderr.contains("\nFAILED get: InvalidData\n"), "its output passes through");
    assert_eq!(sandbox.report()["output"][0]["lines"][0], "FAILED get: InvalidData");
    assert!(sandbox.read("report.logs/command.log").contains("FAILED get"));
    assert!(sandbox.read("junit.xml").contains("<failure message=\"the command exited with status 1\""));
    assert_eq!((server.requests().len(), other.requests().len()), (0, 2));
    assert_eq!(squall(&sandbox, "report last --output json").json()["command"]["symptom"], "fails");
}

#[test]
fn a_refusal_and_a_connect_timeout_are_real_and_never_reach_the_upstream() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    for (kind, verb, error) in [
        ("tcp.refuse", "get", "ConnectionRefused"),
        ("tcp.refuse", "peer", "ConnectionRefused"),
        ("tcp.connect-timeout", "get", "TimedOut"),
    ] {
        sandbox.write("a.yaml", one_fault(&server.address, kind, ""));
        let line = format!("run a.yaml -- ./caller {verb}={}", server.address);
        squall(&sandbox, &line).exits(3).says(&format!("FAILED {verb}: {error}")).says("1 of 1 connection");
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_connect_that_was_left_unanswered_completes_when_a_shorter_fault_ends() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    let yaml =
        one_fault(&server.address, "tcp.connect-timeout", "").replace("params", "duration: 3s, params");
    sandbox.write("a.yaml", yaml);
    let line = format!("run a.yaml -- ./caller peer={0} patient={0}", server.address);
    squall(&sandbox, &line).exits(0).says(&format!("peer {}", server.address));
    assert!(sandbox.report()["command"]["elapsed_ns"].as_u64().unwrap() > 1_000_000_000);
}

#[test]
fn localhost_means_both_loopback_addresses_and_no_other() {
    let sandbox = with_caller();
    let [v4, v6] =
        ["127.0.0.1:0", "[::1]:0"].map(|address| Server::with_tls(address.into(), None, |_| Reply::ok()));
    let mapped = format!("[::ffff:127.0.0.1]:{}", port_of(&v4.address));
    for (upstream, dialled, exit) in [
        (format!("localhost:{}", port_of(&v4.address)), &v4.address, 3),
        (format!("127.0.0.1:{}", port_of(&v6.address)), &v6.address, 3),
        (v4.address.clone(), &mapped, 3),
        (format!("127.0.0.2:{}", port_of(&v4.address)), &v4.address, 4),
    ] {
        sandbox.write("a.yaml", one_fault(&upstream, "tcp.reset", ""));
        squall(&sandbox, &format!("run a.yaml -- ./caller get={dialled}")).exits(exit);
    }
}

#[test]
fn a_service_is_intercepted_and_its_probe_is_not() {
    let (sandbox, server, front) = (with_caller(), Server::healthy(), free_address());
    let upstream = &server.address;
    let yaml = scenario(&format!(
        "proxies: [{{name: dep, upstream: '{upstream}'}}]\n\
         services: [{{name: shop, command: ./caller serve {front} patient={upstream}, ready: '{front}'}}]\n\
         faults: [{{name: down, kind: http.reset, duration: 2s, params: {{proxy: dep}}}}]\n\
         probes:\n- {{name: shop, url: 'http://{front}/work', interval: 50ms, timeout: 60s}}\n\
         - {{name: direct, url: 'http://{upstream}/', interval: 50ms, timeout: 60s}}\n\
         hypotheses: [shop.error_rate > 50%, direct.error_rate <= 0%]"
    ));
    sandbox.run(&yaml, &[]).exits(0);
}

#[test]
fn a_typed_command_keeps_its_words_and_its_folder_and_json_stays_whole() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    sandbox.write(
        "chaos/a.yaml",
        one_fault(&server.address, "tcp.latency", "delay: 1ms") + "command: app ${env:UNSET}",
    );
    let script = format!("./caller patient={} && printf '%s|' \"$@\"", server.address);
    let words = ["a b", "$HOME", "${env:HOME}", "it's", "", "--yes"];
    let line =
        [&["run", "chaos/a.yaml", "--output", "json", "--", "sh", "-c", &script, "sh"], words.as_slice()]
            .concat();
    let finished = sandbox.squall(&line).exits(0);
    assert!(finished.stderr.contains("a b|$HOME|${env:HOME}|it's||--yes|"), "{}", finished.stderr);
    assert_eq!(finished.json()["verdict"], "held");
}

#[test]
fn a_secret_that_a_command_repeats_is_not_stored() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    sandbox.write("a.yaml", one_fault(&server.address, "tcp.reset", ""));
    sandbox.write("t.sh", format!("echo \"wrong login $2\"; ./caller get={}", server.address));
    squall(&sandbox, "run a.yaml -- sh t.sh --password hu5h&9f(x").exits(3);
    for stored in [sandbox.report()["output"].to_string(), sandbox.read("report.logs/command.log")] {
        assert!(stored.contains("wrong login ***") && !stored.contains("9f(x"), "{stored}");
    }
}

#[test]
fn a_typed_command_is_kept_in_every_format() {
    let sandbox = Sandbox::new();
    sandbox.write("a.yaml", "kind: Killing\nmetadata: {name: a, namespace: shop}\nscenario: {interval: 4m, matchers: {deploymentName: cart}}\n");
    squall(&sandbox, "validate a.yaml --allow-namespace shop --yes -- pytest")
        .exits(1)
        .says("before the command starts");
}

#[test]
fn a_command_that_hangs_is_ended_with_all_that_it_started() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    let command =
        format!("command: ./caller pid=pid patient={} & wait\ncommandSilence: 3s\n", server.address);
    sandbox.run(&(one_fault(&server.address, "tcp.blackhole", "") + &command), &[]).exits(3);
    assert_eq!(sandbox.report()["command"]["symptom"], "hangs");
    assert!(!is_running(sandbox.pid_in("pid")));
}

#[test]
fn after_kill_9_the_command_is_ended_and_a_process_that_escapes_can_still_connect() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    sandbox.write("a.yaml", one_fault(&server.address, "tcp.connect-timeout", ""));
    // It leaves the group and drops both marks, so that the watchdog cannot find it.
    let escape =
        format!("exec 187<&-; exec ./caller pid=escaped await=go patient={} pid=connected", server.address);
    sandbox.write("escape.sh", escape);
    let script =
        "setsid env -u SQUALL_MARK bash escape.sh >/dev/null 2>&1 & exec ./caller pid=pid await=never";
    let mut run = sandbox.start(&["run", "a.yaml", "--", "sh", "-c", script]);
    let [command, escaped] = ["pid", "escaped"].map(|name| sandbox.pid_in(name));
    let keeper = keeper_of(run.process.pid());
    signal(run.process.pid(), Signal::KILL);
    run.process.wait();
    wait_until("the command is ended", || !is_running(command));

    sandbox.write("go", "");
    wait_until("the other has tried to connect", || !is_running(escaped));
    try_signal(escaped, Signal::KILL);
    assert!(sandbox.has("connected"));
    wait_until("the keeper has ended", || !is_running(keeper));
}

/// The process whose stdin is a pipe that `runner` holds, and whose stdout is a seccomp listener.
fn keeper_of(runner: i32) -> i32 {
    let link = |path: String| std::fs::read_link(path).unwrap_or_default();
    let held = std::fs::read_dir(format!("/proc/{runner}/fd")).unwrap().flatten();
    let held: Vec<_> = held.filter_map(|entry| std::fs::read_link(entry.path()).ok()).collect();
    let mut pids = std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_keeper = |pid: &i32| {
        link(format!("/proc/{pid}/fd/1")).to_string_lossy().contains("seccomp")
            && held.contains(&link(format!("/proc/{pid}/fd/0")))
    };
    pids.find(is_keeper).expect("the run has a keeper")
}

#[test]
fn files_that_cannot_intercept_are_explained() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let plain = one_fault("127.0.0.1:5432", "tcp.refuse", "");
    sandbox.validate(&plain, &["--strict"]).exits(0);
    sandbox.run(&plain, &[]).exits(1).record(&transcript);
    sandbox.run(&plain, &["--untrusted", "--", "true"]).exits(2).record(&transcript);
    sandbox.run(&plain, &["--dry-run", "--", "true"]).exits(0).record(&transcript);
    sandbox.validate(one_fault("db.example:5432", "tcp.refuse", ""), &[]).exits(2).record(&transcript);
    for yaml in [
        one_fault("https://localhost:8443", "http.reset", ""),
        one_fault("http://localhost/api", "http.reset", ""),
        plain.replace("name: dep,", "name: dep, generateCa: ca.pem,"),
        plain.replace("}]\nfaults", "}, {name: two, upstream: 'localhost:5432'}]\nfaults"),
        one_fault("127.0.0.1:5432", "tcp.connect-timeout", "")
            .replace("name: dep,", "name: dep, listen: '127.0.0.1:1', decrypt: true,")
            + "command: 'true'",
        plain.clone() + "schedule: {every: 1h}",
        "apiVersion: squall/v1\nmetadata: {name: test}\ncommand: 'true'\nservices: [{name: db, command: sleep 9}]\n\
         faults: [{name: kill, kind: process.kill, params: {service: db}}]"
            .to_owned(),
    ] {
        sandbox.validate(yaml, &[]).exits(1).record(&transcript);
    }
    // Anyone may call a proxy that listens, so a fault without an end on it needs consent.
    let listening = plain.replace("name: dep,", "name: dep, listen: '127.0.0.1:1',") + "command: 'true'";
    sandbox.validate(&listening, &[]).exits(2).record(&transcript);
    sandbox.validate(&listening, &["--", "true"]).exits(0);
}
