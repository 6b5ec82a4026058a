//! `k8s.pod-kill` with `every`.

use super::scripted::{GRANTS, with_pods};
use super::{effect, fault, on_web};
use crate::support::{Sandbox, Server, Tenant, transcript, wait_until};

fn kill(duration: &str, params: &str) -> String {
    fault("pod-kill", duration, &format!("namespace: shop, labels: {{app: web}}, strategy: delete, {params}"))
}

fn deleted(server: &Server) -> Vec<String> {
    let deletes = server.requests().into_iter().filter(|request| request.head.starts_with("delete"));
    deletes.map(|request| request.path).collect()
}

#[test]
fn each_round_draws_with_the_seed_and_the_effect_counts_them_all() {
    let drawn = |seed| {
        let (sandbox, server) = with_pods(200);
        let flags = [&GRANTS[..], &["--seed", seed]].concat();
        sandbox.run(&kill("6s", "every: 2s"), &flags).exits(0).says("3 pods removed in 3 rounds");
        let effect = effect(&sandbox);
        assert!(effect["touched"] == 3 && effect["acts_s"].as_array().unwrap().len() == 3, "{effect}");
        assert_eq!(sandbox.report()["faultLog"][0]["reversal"], "repeated");
        deleted(&server)
    };
    let [first, again, other] = std::thread::scope(|scope| {
        ["1", "1", "2"].map(|seed| scope.spawn(move || drawn(seed))).map(|run| run.join().unwrap())
    });
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn a_round_that_could_not_kill_is_named_and_is_no_pass() {
    let (sandbox, server) = with_pods(200);
    let yaml = kill("6s", "every: 2s, minAvailable: 7") + "  allowNoEffect: true\n";
    let run = sandbox.run(&yaml, &GRANTS).exits(4).says("landed only in part");
    run.says("1 pod removed in 3 rounds")
        .says("round 2 fell short")
        .says("`minAvailable` is 7), as did round 3");
    assert_eq!(deleted(&server).len(), 1);
}

#[test]
fn a_first_round_with_no_pod_is_no_pass_and_the_later_ones_are_tried() {
    let (sandbox, server) = with_pods(200);
    let yaml = kill("4s", "every: 2s, minAvailable: 8");
    sandbox.run(&yaml, &GRANTS).exits(1).says("`minAvailable` is 8");
    let run = sandbox.run(&(yaml + "  allowNoEffect: true\n"), &GRANTS).exits(4);
    run.says("round 1 fell short").says("as did round 2");
    assert_eq!(deleted(&server), [""; 0]);
}

#[test]
fn a_fault_made_by_hand_goes_on_until_it_is_destroyed() {
    let (sandbox, server) = with_pods(200);
    let words =
        "create k8s pod-kill --namespace shop --labels app=web --strategy delete --every 1s --context fake";
    let created = sandbox.squall(&words.split(' ').collect::<Vec<_>>()).exits(0).says("To end it now");
    wait_until("a second round has come", || deleted(&server).len() > 1);
    sandbox.squall(&["destroy", created.stdout.trim_end()]).exits(0);
    wait_until("its process is gone", || sandbox.processes("\0hold\0").is_empty());
}

#[test]
fn an_interval_that_cannot_be_kept_is_refused() {
    let transcript = transcript!();
    Sandbox::new().validate(kill("10s", "every: 10ms"), &[]).exits(1).record(&transcript);
    let (sandbox, server) = with_pods(200);
    sandbox.run(&kill("10s", "every: 10s"), &GRANTS).exits(1).record(&transcript);
    let dry_run = [&GRANTS[..], &["--dry-run"]].concat();
    sandbox
        .run(&kill("30s", "every: 10s"), &dry_run)
        .exits(0)
        .says("3 rounds in all")
        .says("acts again and again");
    assert_eq!(deleted(&server), [""; 0]);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn rounds_obey_a_budget_and_the_workload_must_be_whole_after_the_last() {
    let tenant = Tenant::new();
    tenant.deploy("web", 3);
    let sandbox = &tenant.sandbox;
    let kill = |params| {
        on_web(&tenant, "pod-kill", "8s", &format!("every: 4s, minAvailable: 1, gracePeriod: 1s, {params}"))
    };
    sandbox
        .run(&kill(""), &tenant.grants())
        .exits(0)
        .says("2 pods removed in 2 rounds")
        .says("Ready again after");

    // From here on, no pod is replaced.
    tenant.kubectl("create quota none --hard pods=0");
    tenant.kubectl("wait --for 'jsonpath={.status.hard.pods}=0' quota/none --timeout 60s");
    tenant.kubectl("create pdb web --selector app=web --min-available 2");
    tenant.kubectl("wait --for 'jsonpath={.status.disruptionsAllowed}=1' pdb/web --timeout 60s");
    sandbox.run(&kill("readyTimeout: 1s"), &tenant.grants()).exits(3).says("has 2 of 3 pods Ready");
    let effect = effect(sandbox);
    let detail = effect["detail"].as_str().unwrap();
    assert!(detail.contains("round 2 fell short") && detail.contains("disruption budget"), "{effect}");
    assert!(effect["touched"] == 1 && effect["landed"] == false, "{effect}");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn rounds_whose_pods_outlast_the_fault_are_no_pass() {
    let tenant = Tenant::new();
    tenant.deploy_slow_to_stop(3, 20);
    let yaml = on_web(&tenant, "pod-kill", "4s", "every: 2s, minAvailable: 1");
    tenant.sandbox.run(&yaml, &tenant.grants()).exits(4).says("shorten `gracePeriod`");
}
