//! An app container that calls a database container, under each fault in turn.

use serde_json::Value;

use super::{containers, crash};
use crate::support::{DockerLab, Sandbox, number, samples, scenario, wait_until};

struct Row {
    /// The fault's YAML keys, except for its name and duration.
    fault: &'static str,
    /// A script that succeeds only while the fault is in place. `order` makes one call to the app.
    is_felt: &'static str,
    /// Checks the fault's effect, and the samples that the probe took while the fault was in place.
    check: fn(&Value, &[&Value]),
}

const ROWS: &[Row] = &[
    Row {
        fault: "kind: docker.pause, params: {name: db}",
        is_felt: "! order",
        check: |effect, calls| {
            assert_eq!([&effect["requested"], &effect["measured"]].map(number), [1.0, 1.0]);
            assert_mostly_failed(calls);
        },
    },
    Row {
        fault: "kind: net.partition, in: {container: app}, params: {peers: db}",
        is_felt: "! order",
        check: |effect, calls| {
            assert_eq!(effect["measured"], effect["requested"]);
            assert!(number(&effect["touched"]) >= calls.len() as f64 / 2.0, "{effect}");
            assert_mostly_failed(calls);
        },
    },
    Row {
        fault: "kind: net.delay, in: {container: app}, params: {peers: db, delay: 300ms}",
        is_felt: "order --write-out '%{time_total}' | tail -n1 | awk '{exit !($1 >= 0.6)}' && nsenter -t $(docker inspect --format '{{.State.Pid}}' app) -n nft list tables | grep -q squall",
        check: |effect, calls| {
            assert!((300.0..400.0).contains(&number(&effect["measured"])), "{effect}");
            // The connection's first packet waits, and then the request.
            let slow =
                calls.iter().filter(|call| call["ok"] == true && number(&call["latency_ns"]) >= 6e8).count();
            assert!(slow * 2 >= calls.len(), "{calls:?}");
        },
    },
    Row {
        fault: "kind: cpu.hog, in: {container: app}, params: {upTo: 60}",
        is_felt: "sed 's,.*,/proc/&/comm,' /sys/fs/cgroup/cpu/docker/$(docker inspect --format '{{.Id}}' app)/cgroup.procs | xargs grep -sx squall | grep -q .",
        check: |effect, _| {
            assert!(effect["detail"].to_string().contains("0.5 cores"), "{effect}");
            assert!((40.0..85.0).contains(&number(&effect["measured"])), "{effect}");
        },
    },
];

const APP: &str = "10.9.0.10";
/// The app under test. It serves `/cgi-bin/order`, which fails unless the database answers within two seconds.
const STACK: &str = r#"
    mkdir cgi-bin
    cat >cgi-bin/order <<'END'
#!/bin/sh
row=$(timeout 2 wget -qO- http://db:8080/) || printf 'Status: 503 Unavailable\r\n'
printf 'Content-Type: text/plain\r\n\r\n%s\n' "$row"
END
    chmod 755 cgi-bin cgi-bin/order
    docker network create --subnet 10.9.0.0/24 shop
    docker run -d --name db --network shop lab/busybox
    docker run -d --name app --network shop --ip 10.9.0.10 --cpus 0.5 -v "$PWD/cgi-bin:/www/cgi-bin:ro" lab/busybox"#;

/// Asserts that the app answered most calls with an error. The last calls may outlast the fault.
fn assert_mostly_failed(calls: &[&Value]) {
    let failed = calls.iter().filter(|call| call["status"] == 503).count();
    assert!(failed > 0 && failed * 2 >= calls.len(), "{calls:?}");
}

fn succeeds(lab: &Sandbox, script: &str) -> bool {
    let order =
        format!("order() {{ curl -sf --noproxy '*' --max-time 10 http://{APP}:8080/cgi-bin/order \"$@\"; }}");
    lab.shell(&format!("{order}; {script}")).code == Some(0)
}

/// Describes the containers, their processes except for calls under way, and each network namespace's rules and qdiscs.
fn everything(lab: &Sandbox) -> String {
    let namespaces = lab.sh("for pid in 1 $(docker inspect --format '{{.State.Pid}}' app db); do
            nsenter -t $pid -n sh -c 'nft --stateless list ruleset; iptables-legacy -S; tc qdisc show; ip -brief link'
            [ $pid = 1 ] || for member in $(cat /sys/fs/cgroup/cpu$(sed -n 's/.*:cpu://p' /proc/$pid/cgroup)/cgroup.procs); do
                grep -sx squall /proc/$member/comm || true
            done
            echo $pid
        done");
    format!("{}\n{namespaces}", containers(lab))
}

#[test]
#[ignore = "needs root and Docker"]
fn each_fault_has_the_effect_that_was_asked_for_and_a_crash_leaves_nothing() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh(STACK);
    wait_until("the app serves", || succeeds(&lab, "order"));
    let before = everything(&lab);
    let grants = ["--allow-container=app,db", "--allow-target", APP, "--yes"];
    for Row { fault, is_felt, check } in ROWS {
        let lasting = |duration: &str| {
            scenario(&format!(
                "faults: [{{name: f, duration: {duration}, {fault}}}]\n\
                 probes: [{{name: order, url: 'http://{APP}:8080/cgi-bin/order', interval: 200ms, timeout: 10s}}]\n\
                 hypotheses: [error_rate <= 100%]"
            ))
        };
        assert!(!succeeds(&lab, is_felt), "{fault}");
        lab.run(&lasting("6s"), &grants).exits(0);
        let report = lab.report();
        let effect = &report["faultLog"][0]["effect"];
        assert_eq!(effect["landed"], true, "{fault}: {}", report["faultLog"]);
        check(effect, &samples(&report, "order", "inject"));
        assert_eq!(everything(&lab), before, "{fault}");

        let _run = lab.start_run(&lasting("5m"), &grants);
        wait_until(&format!("{fault} is felt"), || succeeds(&lab, is_felt));
        assert_ne!(everything(&lab), before, "{fault}");
        crash(&lab, "run", true);
        wait_until(&format!("nothing is left of {fault}"), || everything(&lab) == before);
        assert!(succeeds(&lab, "order") && !succeeds(&lab, is_felt), "{fault}");
        wait_until("no watchdog is left", || lab.watchdogs().is_empty());
    }
}
