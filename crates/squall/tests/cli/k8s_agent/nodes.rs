//! Faults on the lab's node, through a pod of Squall's own.

use super::fault;
use crate::support::{Tenant, wait_until};

struct Node {
    tenant: Tenant,
    name: String,
}

impl Node {
    fn new() -> Self {
        let tenant = Tenant::new();
        Self { name: tenant.kubectl("get nodes -o 'jsonpath={.items[0].metadata.name}'"), tenant }
    }

    fn flags(&self) -> Vec<&str> {
        [&self.tenant.grants()[..], &["--agent-image", self.tenant.squall_image()]].concat()
    }

    fn create(&self, words: &str) -> String {
        let selector = format!("{{node: {}, namespace: {}}}", self.name, self.tenant.namespace);
        let words: Vec<_> = words.split(' ').collect();
        self.tenant.sandbox.create(&[&words[..], &["--in-nodes", &selector], &self.flags()].concat())
    }

    fn destroy(&self, id: &str) {
        self.tenant.sandbox.squall(&["destroy", id]).exits(0);
    }

    fn pods(&self) -> String {
        self.tenant.kubectl("get pods -o name")
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_fault_acts_on_the_node_itself_and_leaves_no_pod_and_no_record() {
    let node = Node::new();
    let Node { tenant, name } = &node;
    let sandbox = &tenant.sandbox;
    let made = sandbox.path("made").display().to_string();
    let scope =
        format!("nodes: {{labels: {{kubernetes.io/hostname: {name}}}, namespace: {}}}", tenant.namespace);
    let yaml = fault("file.add", &format!("path: {made}"), &scope, "1s");
    sandbox.run(&yaml, &node.flags()).exits(2).says(&format!("--allow-node {name}"));
    sandbox
        .run(&yaml, &[&node.flags()[..], &["--allow-node", name]].concat())
        .exits(0)
        .says("took effect in 1 of 1 node");
    assert_eq!(node.pods(), "");

    let id = node.create("cpu hog --percent 5 --workers 1");
    let in_pod_cgroups =
        "for pid in $(pgrep -f 'agent node faul[t]'); do grep -c kubepods /proc/$pid/cgroup || true; done";
    assert_eq!(sandbox.sh(in_pod_cgroups), "0");
    node.destroy(&id);

    // The kubelet's port is in this range, and carries both the agent's reports and the undo.
    let id = node.create("net loss --percent 100 --ports 10250-10251 --direction both");
    sandbox.shell("curl -m 1 http://127.0.0.1:10251/").exits(28);
    wait_until("the agent has reported the loss", || sandbox.status(&id)["effect"]["landed"] == true);
    node.destroy(&id);

    // The change is undone on the node when the pod goes, and another pod confirms that.
    let blade =
        ["k8s", "node-file", "add", "--filepath", &made, "--names", name, "--namespace", &tenant.namespace];
    wait_until("the earlier runners have exited", || sandbox.processes("\0hold\0").is_empty());
    sandbox.create(&[&blade[..], &node.flags()].concat());
    assert!(sandbox.has("made"));
    sandbox.kill_with_watchdog(sandbox.processes("\0hold\0")[0]);
    wait_until("the agent has seen the runner go", || !sandbox.has("made"));
    tenant.kubectl("delete pods --all");
    sandbox.squall(&["recover"]).exits(0);
    assert_eq!(node.pods(), "");
    sandbox.sh("test ! -e /var/lib/squall-agent");

    tenant.sandbox.sh("kubectl label namespace $NS pod-security.kubernetes.io/enforce=baseline");
    sandbox
        .run(&yaml, &[&node.flags()[..], &["--allow-node", name]].concat())
        .exits(1)
        .says("cannot start a privileged pod");
}
