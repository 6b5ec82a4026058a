//! Answers that a real cluster cannot be made to give on cue.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::{IDLE_PROBE, effect, fault};
use crate::support::{Reply, Request, Sandbox, Server, number};

pub(super) const GRANTS: [&str; 5] = ["--context", "fake", "--allow-namespace", "shop", "--yes"];

/// For `with_pods`: a budget keeps `p0`, and the others go.
const GUARDED: u16 = 0;
/// The same, but the budget gives way at the fifth try, and the file `down` then appears.
const YIELDING: u16 = 1;
/// The eviction of `p0` gets no answer, and the others go.
const SILENT: u16 = 2;

fn answer(body: &Value) -> Reply {
    Reply::Status(200, body.to_string())
}

fn refusal(code: u16) -> Reply {
    Reply::Status(
        code,
        json!({"kind": "Status", "status": "Failure", "code": code, "message": "no"}).to_string(),
    )
}

/// A cluster with one Deployment, whose controller follows it at once.
fn scaled(deployment: &mut Value, request: &Request) -> Reply {
    if request.path.contains("accessreviews") {
        return answer(&json!({"status": {"allowed": true}}));
    }
    if request.head.starts_with("patch") {
        let patch: Value = serde_json::from_str(&request.body).unwrap();
        let mut annotations = patch["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        // In a merge patch, `null` removes the key.
        annotations.retain(|_, value| !value.is_null());
        deployment["metadata"]["annotations"] = annotations.into();
        deployment["spec"] = patch["spec"].clone();
        deployment["status"] = patch["spec"].clone();
    }
    answer(deployment)
}

fn kubeconfig(address: &str, token: &str) -> String {
    format!(
        "contexts: [{{name: fake, context: {{cluster: c, user: u}}}}]\n\
         clusters: [{{name: c, cluster: {{server: 'http://{address}'}}}}]\nusers: [{{name: u, user: {{token: {token}}}}}]\n"
    )
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().with_env("no_proxy", "*");
    let path = sandbox.path("kubeconfig");
    sandbox.with_env("KUBECONFIG", path.to_str().unwrap())
}

/// Eight Ready pods, `p0` to `p7`, each on a node of its name. One that is asked to go is gone, and the answer is `status`.
pub(super) fn with_pods(status: u16) -> (Sandbox, Server) {
    with_herd(status, true)
}

fn with_herd(status: u16, are_replaced: bool) -> (Sandbox, Server) {
    let sandbox = sandbox();
    let tries = AtomicU32::new(0);
    let down = sandbox.path("down");
    let names = Mutex::new((0..8).map(|number| format!("p{number}")).collect::<BTreeSet<_>>());
    let server = Server::new(move |request| {
        let mut names = names.lock().unwrap();
        if request.path.contains("accessreviews") {
            return answer(&json!({"status": {"allowed": true}}));
        }
        if request.path.contains("/events") || request.path.contains("/configmaps") {
            return refusal(404);
        }
        if request.path.contains("/nodes") {
            let node = |name: &String| json!({"metadata": {"name": name, "uid": name}});
            return answer(&json!({"items": names.iter().map(node).collect::<Vec<_>>()}));
        }
        if status <= SILENT && request.path.contains("p0/eviction") {
            if status == SILENT {
                return Reply::Silence;
            }
            if status == GUARDED || tries.fetch_add(1, Ordering::SeqCst) < 4 {
                return refusal(429);
            }
            std::fs::write(&down, "").unwrap();
        }
        if !request.head.starts_with("get") {
            names.retain(|name| !request.path.contains(name));
            return if status == 200 || status <= SILENT { answer(&json!({})) } else { refusal(status) };
        }
        let fits = |name: &&String| !request.path.contains("fieldSelector") || request.path.contains(*name);
        let owner = json!({"apiVersion": "example.com/v1", "kind": "Herd", "name": "h", "controller": true});
        let pod = |name: &String| {
            json!({
                "metadata": {"namespace": "shop", "name": name, "uid": format!("uid-{name}"), "ownerReferences": [owner]},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
            })
        };
        let mut pods: Vec<Value> = names.iter().filter(fits).map(pod).collect();
        // Only the look at a whole workload, which has no query, sees the replacements.
        if request.path.ends_with("/pods?limit=500") && are_replaced {
            pods.extend((names.len()..8).map(|number| pod(&format!("new{number}"))));
        }
        answer(&json!({"items": pods}))
    });
    sandbox.write("kubeconfig", kubeconfig(&server.address, "t"));
    (sandbox, server)
}

fn kill(params: &str) -> String {
    fault("pod-kill", "10ms", &format!("namespace: shop, labels: {{app: web}}, {params}"))
}

#[test]
fn a_grace_period_replaces_the_pods_own() {
    let (sandbox, server) = with_pods(200);
    sandbox.run(&kill("strategy: delete, gracePeriod: 6500ms"), &GRANTS).exits(0);
    let delete = server.requests().into_iter().find(|request| request.head.starts_with("delete")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&delete.body).unwrap()["gracePeriodSeconds"], 7);
    sandbox.run(&kill("strategy: force-delete, gracePeriod: 5s"), &GRANTS).exits(1).says("no grace period");
}

#[test]
fn the_seed_draws_the_pods_and_each_removal_names_its_uid() {
    let drawn = |seed| {
        let (sandbox, server) = with_pods(200);
        let flags = [&GRANTS[..], &["--seed", seed]].concat();
        sandbox.run(&kill("count: 45%, strategy: force-delete"), &flags).exits(0);
        assert_eq!(effect(&sandbox)["touched"], 3);
        let deletes = server.requests().into_iter().filter(|request| request.head.starts_with("delete"));
        let names = deletes.map(|request| {
            let options: Value = serde_json::from_str(&request.body).unwrap();
            let name = request.path.rsplit('/').next().unwrap().to_owned();
            assert_eq!(options["preconditions"]["uid"], format!("uid-{name}"));
            assert_eq!(options["gracePeriodSeconds"], 0);
            name
        });
        names.collect::<BTreeSet<_>>()
    };
    let first = drawn("1");
    assert_eq!(first, drawn("1"));
    assert_ne!(first, drawn("2"));
}

#[test]
fn a_pod_that_had_already_gone_is_no_kill() {
    for status in [404, 409] {
        let (sandbox, _server) = with_pods(status);
        sandbox.run(&kill("count: 1"), &GRANTS).exits(4).says("had already gone");
        assert_eq!(effect(&sandbox)["touched"], 0);
    }
}

#[test]
fn a_drain_with_a_floor_takes_one_node_at_a_time_and_stops_below_it() {
    for (least, exit, touched, said) in
        [(1, 0, 8, "8 of 8 pods removed"), (6, 3, 3, "`minReady` of 6 was not met within 50ms: 5 pods Ready")]
    {
        let (sandbox, _server) = with_herd(200, exit == 0);
        let params = format!("namespace: shop, cordon: false, minReady: {least}, readyTimeout: 50ms");
        let grants = [&GRANTS[..], &["--allow-node", "p*"]].concat();
        sandbox.run(&fault("node-drain", "10ms", &params), &grants).exits(exit);
        let effect = effect(&sandbox);
        assert!(
            effect["touched"] == touched && effect["detail"].as_str().unwrap().contains(said),
            "{effect}"
        );
    }
}

#[test]
fn squall_spares_its_own_pod() {
    let (sandbox, server) = with_pods(200);
    let sandbox = sandbox.with_env("KUBERNETES_SERVICE_HOST", "127.0.0.1").with_env("HOSTNAME", "p3");
    sandbox.run(&kill("count: all"), &GRANTS).exits(0);
    assert_eq!(effect(&sandbox)["touched"], 7);
    assert!(server.requests().iter().all(|request| !request.path.contains("p3")));
}

#[test]
fn credentials_that_expire_during_the_undo_are_read_again() {
    let sandbox = sandbox();
    let file = sandbox.path("kubeconfig");
    let deployment = json!({"metadata": {"uid": "u"}, "spec": {"replicas": 3}, "status": {"replicas": 3}});
    let deployment = Mutex::new(deployment);
    let server = Server::new(move |request| {
        if request.body.contains(r#""replicas":3"#) && request.head.contains("bearer stale") {
            std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("stale", "fresh")).unwrap();
            return refusal(401);
        }
        scaled(&mut deployment.lock().unwrap(), request)
    });
    sandbox.write("kubeconfig", kubeconfig(&server.address, "stale"));
    sandbox.run(&fault("scale", "10ms", "namespace: shop, deployment: web, replicas: 1"), &GRANTS).exits(0);
    let patches: Vec<_> =
        server.requests().into_iter().filter(|request| request.head.starts_with("patch")).collect();
    let [change, _refused, undo] = patches.as_slice() else { panic!("{patches:?}") };
    assert!(change.body.contains(r#""replicas":1"#) && change.body.contains("deadline"), "{change:?}");
    assert!(undo.body.contains(r#""replicas":3"#) && undo.head.contains("bearer fresh"), "{undo:?}");
}

#[test]
fn a_throttled_call_is_repeated_and_only_an_evictions_refusal_is_a_budget() {
    let (sandbox, _cluster) = with_pods(429);
    sandbox.run(&kill("strategy: delete"), &GRANTS).exits(1).says("cannot delete").never_says("blocked");
    sandbox.run(&kill(""), &GRANTS).exits(4).says("blocked for");

    // The change and its undo are each throttled once.
    let state = Mutex::new((json!({"metadata": {"uid": "u"}, "spec": {"replicas": 3}}), 0));
    let server = Server::new(move |request| {
        let (deployment, patches) = &mut *state.lock().unwrap();
        *patches += usize::from(request.head.starts_with("patch"));
        if request.head.starts_with("patch") && *patches % 2 == 1 {
            Reply::Throttle
        } else {
            scaled(deployment, request)
        }
    });
    sandbox.write("kubeconfig", kubeconfig(&server.address, "t"));
    sandbox.run(&fault("scale", "10ms", "namespace: shop, deployment: web, replicas: 1"), &GRANTS).exits(0);
    let patches: Vec<_> =
        server.requests().into_iter().filter(|request| request.head.starts_with("patch")).collect();
    assert!(
        patches.len() == 4 && patches.iter().all(|patch| patch.path.ends_with("?fieldManager=squall")),
        "{patches:?}"
    );
}

#[test]
fn a_fault_that_a_budget_stops_halfway_is_said_to_have_landed_in_part() {
    let (sandbox, _server) = with_pods(GUARDED);
    sandbox.run(&kill("count: all"), &GRANTS).exits(4).says("landed only in part: the cluster showed 7 of 8");
}

#[test]
fn a_drain_is_judged_while_it_waits_for_a_budget_and_an_abort_does_not_hide_what_it_did() {
    let grants = [&GRANTS[..], &["--allow-node", "p*"]].concat();
    let drain = |rest: &str| {
        let failing = "probes: [{type: cmd, command: 'false', mode: on-chaos, interval: 50ms}]";
        fault("node-drain", "10ms", "namespace: shop, cordon: false, readyTimeout: 3s")
            .replace(IDLE_PROBE, &format!("{failing}\n{rest}"))
    };
    let (sandbox, _server) = with_pods(GUARDED);
    sandbox.run(&drain("hypotheses: [error_rate < 1%]"), &grants).exits(3);
    assert!(number(&sandbox.report()["probeSummary"][0]["failed"]) > 3.0);

    let (sandbox, _server) = with_pods(GUARDED);
    sandbox.run(&drain("abort: [error_rate > 50%]").replace("3s}", "5m}"), &grants).exits(3).says("aborted");
    assert!(
        effect(&sandbox)["detail"].as_str().unwrap().contains("of 8 pods removed"),
        "{}",
        effect(&sandbox)
    );
}

#[test]
fn the_time_that_a_drain_waits_for_a_budget_dilutes_nothing() {
    let (sandbox, _server) = with_pods(YIELDING);
    let judged = "probes: [{type: cmd, command: 'test ! -e down', mode: on-chaos, interval: 50ms}]\nhypotheses: [error_rate < 60%]";
    let yaml = fault("node-drain", "1s", "namespace: shop, cordon: false").replace(IDLE_PROBE, judged);
    sandbox
        .run(&yaml, &[&GRANTS[..], &["--allow-node", "p*"]].concat())
        .exits(3)
        .says("once it was complete");
}

#[test]
fn a_drain_is_under_way_from_its_first_eviction_although_another_is_still_unanswered() {
    let (sandbox, _server) = with_pods(SILENT);
    let yaml = fault("node-drain", "1s", "namespace: shop, cordon: false");
    let mut run = sandbox.start_run(&yaml, &[&GRANTS[..], &["--allow-node", "p*"]].concat());
    run.wait_for_notice("`f` is under way");
    sandbox.squall(&["halt"]).exits(0);
    run.finish().exits(130).says("what can be undone was rolled back");
    let report = sandbox.squall(&["report", "last", "--output", "json"]).json();
    let detail = report["faultLog"][0]["effect"]["detail"].as_str().unwrap();
    assert!(detail.contains("(evict: `p") && !detail.contains("8 of 8"), "{detail}");
}

#[test]
fn a_halt_is_seen_although_the_cluster_is_slow_to_show_it() {
    let sandbox = sandbox();
    let is_halted = Arc::new(AtomicBool::new(false));
    let halt = is_halted.clone();
    let deployment = Mutex::new(json!({"metadata": {"uid": "u"}, "spec": {"replicas": 3}}));
    let server = Server::new(move |request| {
        if request.path.contains("squall-halt") && halt.load(Ordering::SeqCst) {
            std::thread::sleep(Duration::from_secs(4));
            return answer(&json!({"metadata": {"name": "squall-halt"}}));
        }
        scaled(&mut deployment.lock().unwrap(), request)
    });
    sandbox.write("kubeconfig", kubeconfig(&server.address, "t"));
    let mut run =
        sandbox.start_run(&fault("scale", "10m", "namespace: shop, deployment: web, replicas: 1"), &GRANTS);
    run.wait_for_notice("`f` started");
    is_halted.store(true, Ordering::SeqCst);
    run.finish().exits(130).says("by `squall halt` in namespace `shop`");
}
