//! A fault in only some of a selector's pods.

use super::{Web, fault};
use crate::support::{Sandbox, transcript, wait_until};

impl Web {
    /// The number of pods that have been given an address, and the names of those among them that do not answer.
    fn silent(&self) -> (usize, Vec<String>) {
        let listed = self.tenant.kubectl(
            "get pods -l app=web --no-headers -o custom-columns=A:.metadata.name,B:.status.podIP,C:.metadata.deletionTimestamp",
        );
        let rows: Vec<Vec<&str>> = listed.lines().map(|line| line.split_whitespace().collect()).collect();
        let live: Vec<_> = rows.iter().filter(|row| row[1] != "<none>" && row[2] == "<none>").collect();
        (live.len(), live.iter().filter(|row| !self.answers(row[1])).map(|row| row[0].to_owned()).collect())
    }

    fn wait_for_silent(&self, silent: usize, of: usize) -> Vec<String> {
        let mut seen = (0, Vec::new());
        wait_until(&format!("{silent} of {of} pods are silent"), || {
            seen = self.silent();
            (seen.1.len(), seen.0) == (silent, of)
        });
        seen.1
    }

    fn scale(&self, replicas: u32) {
        self.tenant.kubectl(&format!("scale deployment web --replicas {replicas}"));
        self.tenant.kubectl("rollout status deployment/web --timeout 80s");
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn one_pod_keeps_the_fault_when_it_is_unready_or_restarts_and_is_replaced_when_it_is_deleted() {
    let web = Web::new();
    web.scale(3);
    web.try_create("net loss --percent 100 --in-count 1 --dry-run").exits(0).says("1 of 3 Ready pods");
    let id = web.create("net partition --reject --ports 8080 --in-count 1 --timeout 5m");
    let first = web.wait_for_silent(1, 3).remove(0);
    web.tenant.kubectl(&format!("wait --for condition=Ready=false pod/{first} --timeout 60s"));
    assert_eq!(web.silent(), (3, vec![first.clone()]));

    web.restart(&first);
    wait_until("the restarted pod has the fault again", || {
        web.detail(&id).matches(&format!("in `{first}`")).count() == 2
    });
    assert_eq!(web.wait_for_silent(1, 3), [first.as_str()]);
    assert_eq!(web.each("spec.ephemeralContainers[0].name").len(), 1);

    web.tenant.kubectl(&format!("delete pod {first}"));
    wait_until("another pod has the fault", || web.detail(&id).matches("in `web-").count() == 3);
    assert_ne!(web.wait_for_silent(1, 3), [first]);
    web.tenant.sandbox.squall(&["destroy", &id]).exits(0);
    web.wait_for_silent(0, 3);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_percentage_follows_the_number_of_pods_up_and_down() {
    let web = Web::new();
    web.scale(2);
    let id = web.create("net partition --reject --ports 8080 --in-count 50% --timeout 5m");
    let first = web.wait_for_silent(1, 2);
    web.tenant.kubectl("scale deployment web --replicas 4");
    wait_until("a second pod has the fault", || web.detail(&id).contains("took effect in 2 of 2"));
    let both = web.wait_for_silent(2, 4);
    assert!(both.contains(&first[0]));

    // Scaling down would remove the unready pods first, so the pods are freed from their controllers.
    let healthy = web.each("metadata.name").into_iter().find(|name| !both.contains(name)).unwrap();
    web.tenant.kubectl("delete deployment web --cascade=orphan");
    web.tenant.kubectl("delete replicaset --all --cascade=orphan");
    web.tenant.kubectl(&format!("delete pod {healthy}"));
    assert_eq!(web.wait_for_silent(1, 3), first);
}

#[test]
fn a_wrong_count_or_compose_service_is_refused_offline() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for scope in [
        "pods: {namespace: shop, deployment: web, count: 1}",
        "pods: {namespace: shop, deployment: web}, count: 0",
        "pods: {namespace: shop, deployment: web}, count: 150%",
        "container: app, count: 1",
        "count: 1",
        "composeService: shop/",
        "composeService: app, container: app",
    ] {
        sandbox.validate(fault("net.loss", "percent: 5", scope, "1s"), &[]).exits(1).record(&transcript);
    }
    for scope in ["pods: {namespace: shop, deployment: web}, count: 50%", "composeService: shop/app"] {
        sandbox.validate(fault("net.loss", "percent: 5", scope, "1s"), &["--allow-namespace=shop"]).exits(0);
    }
    let create = |flag| sandbox.squall(&["create", "cpu", "hog", "--dry-run", flag]).exits(2);
    create("--in-pods={namespace: shop, pod: a, count: 1}").record(&transcript);
    create("--in-count=1").record(&transcript);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_pod_that_leaves_the_selector_is_rid_of_the_fault() {
    let mut web = Web::new();
    web.scale(2);
    web.selector = web.selector.replace("app: web", "role: leader");
    let pods = web.each("metadata.name");
    web.tenant.kubectl(&format!("label pod {} role=leader", pods[0]));
    let id = web.create("net partition --reject --ports 8080 --in-count 1 --timeout 5m");
    assert_eq!(web.wait_for_silent(1, 2), pods[..1]);
    web.tenant.kubectl(&format!("label pod {} role-", pods[0]));
    web.tenant.kubectl(&format!("label pod {} role=leader", pods[1]));
    wait_until("only the new leader is silent", || web.silent().1 == pods[1..]);

    web.tenant.kubectl(&format!("delete pod {} --force --grace-period 0", pods[1]));
    wait_until("the deleted pod is said to have gone", || web.detail(&id).contains("it went away"));
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_fault_whose_process_is_killed_in_one_pod_has_not_landed() {
    let web = Web::new();
    web.scale(2);
    let sandbox = &web.tenant.sandbox;
    let id = web.create("net partition --reject --ports 8080 --in-count 2 --timeout 5m");
    web.wait_for_silent(2, 2);
    wait_until("it has landed in both", || web.detail(&id).contains("took effect in 2 of 2"));
    let agent = web.each("status.ephemeralContainerStatuses[0].containerID").remove(0);
    let members = format!("grep -ls {} /proc/[0-9]*/cgroup | cut -d/ -f3", agent.rsplit('/').next().unwrap());
    sandbox.sh(&format!(
        "for pid in $({members}); do if grep -q fault /proc/$pid/cmdline; then kill -9 $pid; fi; done"
    ));
    wait_until("the loss is noticed", || web.detail(&id).contains("took effect in 1 of 2"));
    sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(sandbox.status(&id)["effect"]["landed"], false);
}
