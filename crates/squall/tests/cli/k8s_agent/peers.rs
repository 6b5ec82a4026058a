//! Network faults in pods whose peers are Services and other pods.

use super::{Web, fault};
use crate::support::{Sandbox, Tenant, transcript, wait_until};

impl Web {
    /// Whether the pod gets an answer from this host and port.
    fn reaches(&self, address: &str) -> bool {
        self.inside(&format!("timeout 3 wget -qO- http://{address}/ >/dev/null 2>&1 && echo yes; true"))
            == "yes"
    }
}

/// The address and port of each live pod of a Deployment.
fn pods_of(tenant: &Tenant, name: &str) -> Vec<String> {
    let listed = tenant.kubectl(&format!("get pods -l app={name} -o 'jsonpath={{.items[*].status.podIP}}'"));
    listed.split_whitespace().map(|ip| format!("{ip}:8080")).collect()
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_service_stands_for_its_cluster_ip_and_its_pods_as_they_change() {
    let web = Web::new();
    let tenant = &web.tenant;
    let (redis, db) = (tenant.deploy("redis", 1), tenant.deploy("db", 1));
    let first = pods_of(tenant, "redis").remove(0);
    wait_until("all answer", || [&redis, &first, &db].iter().all(|address| web.reaches(address)));

    let flag = "--peers={service:\tredis}";
    web.try_create(&format!("net partition {flag} --dry-run")).exits(0).says("with 2 addresses now");
    let id = web.create(&format!("net partition --reject {flag} --timeout 5m"));
    assert_eq!([&redis, &first, &db].map(|address| web.reaches(address)), [false, false, true]);

    tenant.kubectl("scale deployment redis --replicas 2");
    tenant.kubectl("rollout status deployment/redis --timeout 80s");
    let second = pods_of(tenant, "redis").into_iter().find(|address| *address != first).unwrap();
    assert!(web.answers(second.trim_end_matches(":8080")));
    wait_until("the new pod is cut off", || !web.reaches(&second));

    // The pods still run, but are no longer the Service's.
    tenant.kubectl("delete service redis");
    wait_until("the pods are reached again", || web.reaches(&first) && web.reaches(&second));
    assert!(web.reaches(&db));
    tenant.sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(tenant.sandbox.status(&id)["effect"]["landed"], true);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn pods_of_another_namespace_are_followed_by_a_delay_and_by_a_limit_on_incoming_packets() {
    let web = Web::new();
    let other = Tenant::new();
    other.deploy("db", 1);
    let peers = format!("--peers={{pods:\t{{namespace:\t{},deployment:\tdb}}}}", other.namespace);
    for (replicas, fault) in [(2, "net delay --delay 5s"), (3, "net bandwidth --rate 10KB/s --direction in")]
    {
        let before = pods_of(&other, "db");
        let id = web.create(&format!("{fault} {peers} --timeout 5m"));
        other.kubectl(&format!("scale deployment db --replicas {replicas}"));
        other.kubectl("rollout status deployment/db --timeout 80s");
        let new = pods_of(&other, "db").into_iter().find(|address| !before.contains(address)).unwrap();
        let has_met_none = || web.detail(&id).contains("no packet fitted");
        assert!(has_met_none(), "the kubelet's probes are not from a peer");
        wait_until("the fault meets the new pod's packets", || {
            web.reaches(&new);
            !has_met_none()
        });
        web.tenant.sandbox.squall(&["destroy", &id]).exits(0);
        assert!(web.reaches(&new));
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_peer_that_matches_nothing_is_an_error_even_if_no_effect_is_allowed() {
    let web = Web::new();
    web.tenant.kubectl("create service externalname outside --external-name a.test");
    for (peer, said) in [
        ("{service: redis}", "no address for Service `redis`"),
        ("{service: outside}", "ExternalName"),
        ("{service: web, namespace: nowhere}", "Service `web` in `nowhere`"),
        ("{pods: {labels: {app: db}}}", "no address for the pods of labels `app=db`"),
        ("{pods: {anyOf: [{deployment: web}, {deployment: db}]}}", "`db`"),
    ] {
        let yaml = fault(
            "net.partition",
            &format!("peers: [10.9.9.9, {peer}]"),
            &format!("pods: {}", web.selector),
            "1s",
        );
        let yaml = yaml.replace("name: f,", "name: f, allowNoEffect: true,");
        web.tenant.sandbox.run(&yaml, &web.flags()).exits(1).says(said);
    }
    assert_eq!(web.each("spec.ephemeralContainers[*].name"), [""; 0]);
}

#[test]
fn a_wrong_peer_is_refused_offline() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let web = "pods: {namespace: shop, deployment: web}";
    let spread = "pods: {anyOf: [{namespace: a, pod: p}, {namespace: b, pod: p}]}";
    for (peer, scope) in [
        ("{service: redis}", "container: app"),
        ("{service: redis}", spread),
        ("{servce: redis}", web),
        ("{}", web),
        ("{service: redis, pods: {pod: a}}", web),
        ("{pods: {namespace: shop}}", web),
        ("{pods: {pod: a}, namespace: shop}", web),
        ("{composeService: redis}", web),
    ] {
        let yaml = fault("net.partition", &format!("peers: [{peer}]"), scope, "1s");
        sandbox.validate(yaml, &[]).exits(1).record(&transcript);
    }
    let peers = "peers: [{service: a}, {service: b, namespace: c}, {pods: {deployment: d}}, 10.0.0.1]";
    sandbox.validate(fault("net.partition", peers, web, "1s"), &["--allow-namespace=shop"]).exits(0);
    for peers in ["10.0.0.1,{service: redis, namespace: shop}", "{service: redis"] {
        sandbox
            .squall(&["create", "net", "partition", "--dry-run", "--peers", peers])
            .exits(2)
            .record(&transcript);
    }
}
