//! Faults inside pods, seen from the node and from the pod's own cgroup.

mod blade;
mod count;
mod files;
mod kubelet;
mod nodes;
mod peers;

use crate::support::{Sandbox, Signal, Tenant, number, scenario, transcript, try_signal, wait_until};

fn fault(kind: &str, params: &str, scope: &str, duration: &str) -> String {
    scenario(&format!(
        "faults: [{{name: f, kind: {kind}, duration: {duration}, params: {{{params}}}, in: {{{scope}}}}}]\n\
         probes: [{{name: idle, type: cmd, command: 'true'}}]\nhypotheses: [error_rate < 50%]"
    ))
}

/// A Deployment named `web`, with methods that create faults in its pods.
struct Web {
    tenant: Tenant,
    selector: String,
}

impl Web {
    fn new() -> Self {
        let tenant = Tenant::new();
        tenant.deploy("web", 1);
        Self { selector: format!("{{namespace: {}, labels: {{app: web}}}}", tenant.namespace), tenant }
    }

    fn flags(&self) -> Vec<&str> {
        [&self.tenant.grants()[..], &["--agent-image", self.tenant.squall_image()]].concat()
    }

    fn try_create(&self, words: &str) -> crate::support::Finished {
        let words: Vec<_> = words.split(' ').collect();
        self.tenant
            .sandbox
            .squall(&[&["create"], &words[..], &["--in-pods", &self.selector], &self.flags()].concat())
    }

    fn create(&self, words: &str) -> String {
        self.try_create(words).exits(0).stdout.trim_end().to_owned()
    }

    fn each(&self, field: &str) -> Vec<String> {
        let listed = self.tenant.kubectl(&format!("get pods -l app=web -o 'jsonpath={{.items[*].{field}}}'"));
        listed.split_whitespace().map(str::to_owned).collect()
    }

    fn answers(&self, ip: &str) -> bool {
        self.tenant.sandbox.shell(&format!("curl -sf -m 1 http://{ip}:8080/")).code == Some(0)
    }

    fn inside(&self, script: &str) -> String {
        self.tenant.kubectl(&format!("exec deploy/web -c server -- sh -c '{script}'"))
    }

    /// The number of Squall's processes in the cgroup of the pod's own container.
    fn workers(&self) -> usize {
        self.inside("for p in $(cat /sys/fs/cgroup/cpu/cgroup.procs); do cat /proc/$p/comm; done; true")
            .matches("squall")
            .count()
    }

    /// Kills every process of a pod's container. `status` is the path of the container's status, in JSONPath.
    fn kill_container(&self, pod: &str, status: &str) {
        let field = |name: &str| {
            self.tenant.kubectl(&format!("get pod {pod} -o 'jsonpath={{.status.{status}.{name}}}'"))
        };
        let before = field("containerID");
        let id = before.rsplit('/').next().unwrap();
        assert_eq!(id.len(), 64, "{before}");
        self.tenant
            .sandbox
            .sh(&format!("kill -9 $(grep -ls {id} /proc/[0-9]*/cgroup | cut -d/ -f3) || true"));
        wait_until("the container has exited", || {
            field("containerID") != before || field("state.running").is_empty()
        });
    }

    /// Kills a pod's own container, and waits until it runs again.
    fn restart(&self, pod: &str) {
        self.kill_container(pod, "containerStatuses[0]");
        self.tenant.kubectl(&format!(
            "wait --for 'jsonpath={{.status.containerStatuses[0].state.running}}' pod/{pod} --timeout 60s"
        ));
    }

    fn runner(&self) -> i32 {
        self.tenant.sandbox.processes("\0hold\0")[0]
    }

    fn detail(&self, id: &str) -> String {
        self.tenant.sandbox.status(id)["effect"]["detail"].as_str().unwrap_or_default().to_owned()
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn loss_follows_new_pods_and_ends_when_the_runner_is_killed_or_silent() {
    let web = Web::new();
    let sandbox = &web.tenant.sandbox;
    let first = web.each("status.podIP").remove(0);
    assert!(web.answers(&first));
    let id = web.create("net loss --percent 100");
    assert!(!web.answers(&first));
    assert_eq!(web.each("spec.ephemeralContainers[*].securityContext.privileged"), [""; 0]);

    web.tenant.kubectl("scale deployment web --replicas 2");
    wait_until("it lands in the new pod too", || {
        web.each("status.podIP").iter().for_each(|ip| _ = web.answers(ip));
        web.detail(&id).contains("took effect in 2 of 2 pods")
    });
    let both = web.each("status.podIP");
    assert!(!both.iter().any(|ip| web.answers(ip)));
    sandbox.kill_with_watchdog(web.runner());
    wait_until("both answer again", || both.iter().all(|ip| web.answers(ip)));
    sandbox.squall(&["recover"]).exits(0);

    web.tenant.kubectl("wait --for condition=Ready pods --all --timeout 60s");
    web.create("net loss --percent 100");
    assert!(!web.answers(&first));
    try_signal(web.runner(), Signal::STOP);
    wait_until("the agent misses the heartbeat", || web.answers(&first));
    assert_eq!(web.each("spec.ephemeralContainers[*].name"), ["squall-agent-1"; 2]);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_process_hog_leaves_no_zombie_in_a_pod_whose_first_process_does_not_reap() {
    let tenant = Tenant::new();
    tenant.kubectl("create deployment web --image lab.test/busybox:1 -- sleep 900");
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    let web = Web { selector: format!("{{namespace: {}, deployment: web}}", tenant.namespace), tenant };
    let of_the_user = || {
        web.tenant.kubectl(
            "exec deploy/web -c busybox -- sh -c 'cat /proc/[0-9]*/status | grep -c ^Uid:.4321; true'",
        )
    };
    let id = web.create("process hog --count 5 --user 4321");
    assert_eq!(of_the_user(), "6", "the worker and its five");
    web.tenant.sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(of_the_user(), "0");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_hog_is_charged_to_the_container_and_ends_when_the_runner_is_killed() {
    let web = Web::new();
    let sandbox = &web.tenant.sandbox;
    let used = || web.inside("cat /sys/fs/cgroup/cpuacct/cpuacct.usage").parse::<u64>().unwrap();
    let before = used();
    let yaml = fault(
        "cpu.hog",
        "workers: 1, percent: 40",
        &format!("pods: {}, container: server", web.selector),
        "4s",
    );
    sandbox.run(&yaml, &web.flags()).exits(0).says("took effect in 1 of 1 pod").says("container `server`");
    let effect = &sandbox.report()["faultLog"][0]["effect"];
    assert!(effect["landed"] == true && number(&effect["measured"]) > 20.0, "{effect}");
    assert!(used() - before > 400_000_000, "the container was not charged for {effect}");
    assert_eq!(web.workers(), 0);

    web.create("cpu hog --workers 1 --percent 20");
    assert_eq!(web.workers(), 1);
    sandbox.kill_with_watchdog(web.runner());
    wait_until("the worker is gone", || web.workers() == 0);
    assert_eq!(web.each("spec.ephemeralContainers[*].name"), ["squall-agent-1"]);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn the_other_kinds_act_on_the_containers_own_processes_and_files() {
    let web = Web::new();
    let sandbox = &web.tenant.sandbox;
    let pid = web.inside("sleep 600 >/dev/null 2>&1 </dev/null & echo $!");
    let is_stopped = || web.inside(&format!("cat /proc/{pid}/stat")).contains(") T ");
    let id = web.create("process pause --command sleep");
    assert!(is_stopped());
    web.try_create("process pause --command sleep").exits(1);
    sandbox.squall(&["destroy", &id]).exits(0);
    assert!(!is_stopped());

    for words in ["net delay --delay 50ms", "memory hog --size 8MB", "port occupy --port 9000"] {
        sandbox.squall(&["destroy", &web.create(words)]).exits(0);
    }
    let used =
        || web.inside("df -k /dev/shm | tail -1").split_whitespace().nth(2).unwrap().parse::<u64>().unwrap();
    let id = web.create("disk fill --size 2MB --path /dev/shm");
    assert!(used() > 1900);
    sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(used(), 0);
    web.try_create("disk fill --size 1MB --path /dev/shm/named").exits(1).says("folder");

    // With the agent's whole container gone, nobody can say that the process runs again.
    let id = web.create("process pause --command sleep");
    for agent in web.each("status.ephemeralContainerStatuses[*].containerID") {
        let agent = agent.rsplit('/').next().unwrap();
        web.inside(&format!("kill -9 $(grep -l {agent} /proc/[0-9]*/cgroup | cut -d/ -f3)"));
    }
    assert!(is_stopped());
    sandbox.squall(&["destroy", &id]).exits(5).says("delete pod");
    web.tenant.kubectl("delete pods -l app=web");
    sandbox.squall(&["recover"]).exits(0);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_pod_that_shares_with_its_node_is_refused_untouched() {
    let web = Web::new();
    web.try_create("net loss --percent 1 --in-container servr").exits(1).says("did you mean `server`");
    for key in ["hostNetwork", "hostPID"] {
        web.tenant.apply(&format!(
            "apiVersion: v1\nkind: Pod\nmetadata: {{name: open, labels: {{app: web}}}}\nspec: {{{key}: true, \
             terminationGracePeriodSeconds: 0, containers: [{{name: c, image: 'lab.test/busybox:1', command: [sleep, '600']}}]}}"
        ));
        web.tenant.kubectl("wait --for condition=Ready pod/open --timeout 60s");
        web.try_create("net loss --percent 1 --ports 9 --timeout 1s").exits(2).says(key);
        assert_eq!(web.each("spec.ephemeralContainers[*].name"), [""; 0]);
        web.tenant.kubectl("delete pod open");
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn an_image_that_does_not_work_is_found_out_before_a_pod_is_changed() {
    let web = Web::new();
    let yaml = fault("net.loss", "percent: 1", &format!("pods: {}", web.selector), "1s");
    for image in ["lab.test/sqall:1", "lab.test/busybox:1"] {
        let flags = [&web.tenant.grants()[..], &["--agent-image", image]].concat();
        web.tenant.sandbox.run(&yaml, &flags).exits(1).says("does not work, so no pod was changed");
        assert_eq!(web.each("spec.ephemeralContainers[*].name"), [""; 0]);
        wait_until("the trial's pod is gone", || !web.tenant.kubectl("get pods -o name").contains("squall"));
    }
    web.tenant.kubectl("create quota none --hard pods=0");
    web.tenant.kubectl("wait --for 'jsonpath={.status.hard.pods}=0' quota/none --timeout 60s");
    let flags = [&web.tenant.grants()[..4], &["--agent-image", "lab.test/sqall:1"]].concat();
    web.tenant.sandbox.run(&yaml, &flags).exits(2).says("without trying its image first").says("quota");
    assert_eq!(web.each("spec.ephemeralContainers[*].name"), [""; 0]);
}

#[test]
fn a_wrong_fault_in_pods_is_refused_offline() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let web = "pods: {namespace: shop, deployment: web}";
    for (kind, params, scope, exit) in [
        ("net.loss", "percent: 5", web, 2),
        ("net.loss", "percent: 0", web, 1),
        ("net.loss", "percent: 5", "pods: {namespace: shop}", 1),
        ("net.loss", "percent: 5", "pods: {namespace: shop, pod: a, lables: {a: b}}", 1),
        ("net.loss", "percent: 5", "pods: ", 1),
        ("net.loss", "percent: 5, peers: redis", web, 1),
        ("net.delay", "delay: 5ms, exclude: [22, redis]", web, 1),
        ("dns.override", "domains: a.test, address: 127.0.0.1", web, 1),
        ("exec", "inject: 'true', undo: 'true'", web, 1),
    ] {
        sandbox.validate(fault(kind, params, scope, "1s"), &[]).exits(exit).record(&transcript);
    }
    let yaml = fault("net.loss", "percent: 5", &format!("{web}, container: app"), "1s");
    sandbox.validate(&yaml, &["--allow-namespace", "shop"]).exits(0);
    let create = |pods| sandbox.squall(&["create", "cpu", "hog", "--dry-run", "--in-pods", pods]);
    create("{namespace: shop, pod: a}").exits(2).record(&transcript);
    create("{namespace: shop, pod: a, lables: {a: b}}").exits(2).record(&transcript);
    create("web").exits(2);
    create("").exits(2);
}
