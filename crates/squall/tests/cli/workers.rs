//! A service without a port is ready by a command or by its log, and is judged by a number that a probe prints.

use crate::support::{Sandbox, Signal, is_running, samples, scenario, signal, transcript, wait_until};

const FAULT: &str = "faults:
  - {name: outage, kind: exec, duration: 1s, params: {inject: 'touch broken', undo: 'rm broken'}}";

fn with_worker(keys: &str) -> String {
    scenario(&format!(
        "{FAULT}
services: [{{name: worker, command: sh worker.sh, env: {{FLAG: up}}, {keys}}}]
steadyState: [{{type: cmd, command: test -e up, timeout: 30s}}]
probes: [{{type: cmd, command: 'true', timeout: 30s}}]
hypotheses: [error_rate < 5%]"
    ))
}

fn with_queue(keys: &str, rest: &str) -> String {
    scenario(&format!(
        "{FAULT}\nprobes: [{{name: queue, type: cmd, command: sh depth.sh, interval: 50ms, timeout: 30s, {keys}}}]\n{rest}"
    ))
}

/// A sandbox whose queue has the depth 3, except that one sample under the fault prints `once`.
fn queue_with(once: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let script =
        "echo a warning >&2; if [ -e broken ] && mkdir seen 2>/dev/null; then echo ONCE; else echo ' 3'; fi";
    sandbox.write("depth.sh", script.replace("ONCE", once));
    sandbox
}

#[test]
fn the_run_waits_for_a_command_or_a_line_at_the_start_and_at_a_restart() {
    for ready in ["{command: 'test -e $FLAG'}", r"{log: '^consuming \d+$'}"] {
        let sandbox = Sandbox::new();
        // The second start outlasts the phases, so only a run that waits for it sees the file again.
        sandbox.write(
            "worker.sh",
            "echo connecting; [ -e crashed ] && sleep 2; sleep 0.5; touch up; echo consuming 4
             [ -e crashed ] && exec sleep 600
             until [ -e broken ]; do sleep 0.02; done; rm up; touch crashed; exit 7",
        );
        sandbox.run(&with_worker(&format!("restart: true, ready: {ready}")), &[]).exits(0);
        assert_eq!(sandbox.report()["services"][0]["restarts"], 1, "{ready}");
        assert!(sandbox.has("up"), "{ready}");
    }
}

#[test]
fn a_worker_that_never_gets_ready_says_what_was_awaited() {
    let sandbox = Sandbox::new();
    sandbox.write("worker.sh", "echo connecting; exec sleep 600");
    let run =
        |ready: &str| sandbox.run(&with_worker(&format!("readyTimeout: 2s, ready: {ready}")), &[]).exits(1);
    run("{log: consuming}").says("its output did not match `consuming` its last output: | connecting");
    run("{command: 'echo no broker; exit 2'}")
        .says("`ready` of service `worker`: echo no broker")
        .says("its `ready` command exited with status 2 that command's last output: | no broker");
}

#[test]
fn a_ready_command_ends_when_the_runner_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.write("worker.sh", "exec sleep 600");
    let yaml = with_worker("readyTimeout: 10m, ready: {command: 'echo $$ > pid; exec sleep 600'}");
    let run = sandbox.start_run(&yaml, &[]);
    let pid = sandbox.pid_in("pid");
    signal(run.process.pid(), Signal::KILL);
    wait_until("the command has ended", || !is_running(pid));
}

#[test]
fn the_worst_sample_decides_and_the_numbers_are_drawn() {
    let sandbox = queue_with("250.5");
    let yaml = with_queue("", "hypotheses: [queue.value < 100, queue.value >= 3]");
    sandbox.run(&yaml, &[]).exits(3);
    let report = sandbox.report();
    let judged =
        |place: usize| (&report["hypotheses"][place]["observed"], &report["hypotheses"][place]["passed"]);
    assert_eq!([judged(0), judged(1)], [(&"250.5".into(), &false.into()), (&"3".into(), &true.into())]);
    assert_eq!(samples(&report, "queue", "steady")[0]["value"], 3.0);
    assert!(sandbox.read("report.html").contains("The value of queue over time: at most 250.5"));
    queue_with("99").run(&yaml, &[]).exits(0);
}

#[test]
fn a_number_can_be_expected_of_each_sample_and_can_abort_the_run() {
    let expecting = with_queue("expect: {operator: '<', value: 100}", "");
    queue_with("250").run(&expecting, &[]).exits(3).says("the value is 250, expected < 100");
    queue_with("-7").run(&expecting, &[]).exits(0);
    let guarded = with_queue("", "abort: [queue.value > 100]");
    queue_with("250").run(&guarded, &[]).exits(3).says("came true for probe `queue`: 250");
}

#[test]
fn output_that_is_no_number_is_never_a_pass_unless_failures_are_allowed() {
    let judged_by =
        |hypotheses: &str| with_queue("", &format!("hypotheses: [queue.value < 100, {hypotheses}]"));
    for output in ["", "NaN", "3 jobs"] {
        queue_with(output).run(&judged_by(""), &[]).exits(3).says("the output is not a number");
    }
    queue_with("oops").run(&judged_by("recovery < 10s"), &[]).exits(4).says("yielded no number");
    queue_with("oops").run(&judged_by("error_rate < 90%"), &[]).exits(0);

    let silent = Sandbox::new();
    let yaml = with_queue("mode: on-chaos", "hypotheses: [queue.value < 100, error_rate <= 100%]");
    silent.run(&yaml, &[]).exits(4).says("no sample of probe `queue` yielded a number");
}

#[test]
fn slips_are_reported_at_their_place() {
    let transcript = transcript!();
    let yaml = scenario(&format!(
        "{FAULT}
services:
  - {{name: a, command: a, ready: {{log: '('}}}}
  - {{name: b, command: b, ready: {{log: '.*'}}}}
  - {{name: c, command: c, ready: {{log: up, command: 'true'}}}}
  - {{name: d, command: d, ready: {{comand: 'true'}}}}
  - {{name: e, command: e, ready: {{command: ' '}}}}
probes:
  - {{name: queue, type: cmd, command: depth, expect: {{value: 3}}}}
  - {{name: port, type: tcp, address: '127.0.0.1:1', expect: {{operator: '<'}}}}
hypotheses:
  - value < 1
  - port.value < 1
  - queue.value < 2x
  - queue.value < many
  - {{probe: queue, metric: value, operator: '<', value: 1, confidence: 95%}}"
    ));
    Sandbox::new().validate(yaml, &[]).exits(1).record(&transcript);
}

#[test]
fn a_new_scenario_aims_no_http_probe_at_a_tcp_proxy() {
    let sandbox = Sandbox::new();
    sandbox.squall(&["new", "--kind", "tcp.latency"]).exits(0);
    let yaml = sandbox.read("tcp-latency.chaos.yaml");
    assert!(
        yaml.contains(r#"protocol: tcp, listen: "127.0.0.1:18080""#)
            && !yaml.contains("http://127.0.0.1:18080")
    );
    sandbox.squall(&["validate", "--strict", "tcp-latency.chaos.yaml"]).exits(0);
}
