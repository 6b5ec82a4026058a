//! File faults in pods, and their undo after each process or container that takes part has been killed.

use super::Web;
use crate::support::{Tenant, wait_until};

/// A folder of each sort: the container's own layer, an `emptyDir` by a `subPath`, the pod's memory and a volume claim.
const FOLDERS: [&str; 4] = ["/www", "/scratch", "/dev/shm", "/data"];

impl Web {
    /// A Deployment whose user is not root, with a file `conf` in each of `FOLDERS`. It crashes while `/scratch/poison`
    /// exists. Its volume claim and its `hostPath` are folders of the sandbox.
    fn with_volumes() -> Self {
        let tenant = Tenant::new();
        tenant.sandbox.sh("mkdir -m 777 claimed node");
        let (claimed, node) = (tenant.sandbox.path("claimed"), tenant.sandbox.path("node"));
        let (claimed, node, namespace) = (claimed.display(), node.display(), &tenant.namespace);
        tenant.apply(&format!(
            r#"---
{{apiVersion: v1, kind: List, items: [
{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {namespace}}},
  spec: {{capacity: {{storage: 1Mi}}, accessModes: [ReadWriteMany], hostPath: {{path: "{claimed}"}}}}}},
{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: store}},
  spec: {{volumeName: {namespace}, accessModes: [ReadWriteMany], resources: {{requests: {{storage: 1Mi}}}}}}}},
{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{selector: {{matchLabels: {{app: web}}}}, template: {{
  metadata: {{labels: {{app: web}}}},
  spec: {{
    terminationGracePeriodSeconds: 60,
    volumes: [{{name: scratch, emptyDir: {{}}}}, {{name: data, persistentVolumeClaim: {{claimName: store}}}}, {{name: node, hostPath: {{path: "{node}"}}}}],
    containers: [{{name: server, image: "lab.test/busybox:1", securityContext: {{runAsUser: 1000}},
      command: [sh, -c, "trap exit TERM; while [ ! -e /scratch/poison ]; do sleep 0.2; done"],
      volumeMounts: [{{name: scratch, mountPath: /scratch, subPath: inner}}, {{name: data, mountPath: /data}}, {{name: node, mountPath: /node}}]}}]}}}}}}}}]}}"#
        ));
        tenant.kubectl("rollout status deployment/web --timeout 80s");
        let web = Self { selector: format!("{{namespace: {namespace}, deployment: web}}"), tenant };
        web.inside(&format!("for folder in {}; do echo ours >$folder/conf; done", FOLDERS.join(" ")));
        web
    }

    fn pod(&self) -> String {
        self.each("metadata.name").remove(0)
    }

    /// The name, mode, owner and content of everything in these folders.
    fn files(&self, folders: &[&str]) -> String {
        let found = format!("find {} -mindepth 1", folders.join(" "));
        self.inside(&format!(
            "{found} | sort | xargs -r stat -c %n:%a:%u; {found} -type f | sort | xargs -r cat 2>&1; true"
        ))
    }

    fn destroy(&self, id: &str) {
        self.tenant.sandbox.squall(&["destroy", id]).exits(0);
    }

    /// The runners and watchdogs are killed, so that only the journal knows of their faults.
    fn kill_runner(&self) {
        self.tenant.sandbox.kill_with_watchdog(self.runner());
    }
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_script_in_a_pod_keeps_its_owner_and_comes_back() {
    let web = Web::with_volumes();
    web.inside("echo \"go() { :; }; go\" >/data/job.sh");
    let before = web.files(&["/data"]);
    let id = web.create("script exit --path /data/job.sh --function go --code 0 --message no");
    assert_eq!(web.inside("stat -c %u /data/job.sh; sh /data/job.sh"), "1000\nno");
    web.destroy(&id);
    assert_eq!(web.tenant.sandbox.status(&id)["effect"]["touched"], 1);
    assert_eq!(web.files(&["/data"]), before);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn each_kind_changes_a_pods_files_and_puts_them_back() {
    let web = Web::with_volumes();
    let before = web.files(&FOLDERS);
    for (fault, seen) in [
        ("add --path /www/new/lock --parents --content x", "/www/new/lock:644:0"),
        ("append --path /scratch/conf --content added --interval 500ms", "ours\nadded\nadded"),
        ("chmod --path /dev/shm/conf --mode 600", "/dev/shm/conf:600:1000"),
        ("delete --path /www/conf", "/www/.squall-"),
        ("move --path /data/conf --to /data/old --parents", "/data/old/conf:644:1000"),
    ] {
        let id = web.create(&format!("file {fault}"));
        wait_until(fault, || web.files(&FOLDERS).contains(seen));
        web.destroy(&id);
        assert_eq!(web.tenant.sandbox.status(&id)["effect"]["landed"], true, "{fault}");
        assert_eq!(web.files(&FOLDERS), before, "{fault}");
    }
    assert_eq!(web.each("spec.ephemeralContainers[*].name"), ["squall-agent-1"]);
    assert_eq!(web.each("spec.ephemeralContainers[*].securityContext.privileged"), [""; 0]);

    web.try_create("file add --path /node/lock")
        .exits(1)
        .says("could not be undone if the container stopped");
    assert_eq!(web.files(&["/node"]), "");
    web.try_create("file delete --path /data/nothing").exits(1).says("does not exist");

    web.tenant.kubectl("scale deployment web --replicas 2");
    web.tenant.kubectl("rollout status deployment/web --timeout 80s");
    let shared = web.files(&["/data"]);
    web.try_create("file append --path /data/conf --content twice").exits(2).says("count: 1");
    assert_eq!(web.files(&["/data"]), shared);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn files_come_back_after_the_runner_the_agent_or_its_container_is_killed() {
    let web = Web::with_volumes();
    let sandbox = &web.tenant.sandbox;
    let before = web.files(&FOLDERS);
    let is_back = || web.files(&FOLDERS) == before;

    web.create("file delete --path /data/conf");
    assert!(!is_back());
    web.kill_runner();
    wait_until("the agent undoes it", is_back);
    sandbox.squall(&["recover"]).exits(0);

    let id = web.create("file delete --path /data/conf");
    let agent = web.each("status.ephemeralContainerStatuses[0].containerID").remove(0);
    let members = format!("grep -ls {} /proc/[0-9]*/cgroup | cut -d/ -f3", agent.rsplit('/').next().unwrap());
    sandbox.sh(&format!(
        "for pid in $({members}); do if grep -q fault /proc/$pid/cmdline; then kill -9 $pid; fi; done"
    ));
    wait_until("the idle agent undoes it", is_back);
    web.destroy(&id);

    // The agent's records go with its container, so the journal's copy is all that is left.
    web.create("file move --path /www/conf --to /www/old --parents --timeout 5m");
    web.kill_container(&web.pod(), "ephemeralContainerStatuses[0]");
    web.kill_runner();
    assert!(!is_back());
    sandbox.squall(&["recover"]).exits(0);
    assert!(is_back());
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_change_on_a_volume_is_undone_after_it_has_crashed_the_container() {
    let web = Web::with_volumes();
    let volumes = &FOLDERS[1..];
    let before = web.files(volumes);
    let mut ids = [
        "delete --path /www/conf",
        "chmod --path /dev/shm/conf --mode 000",
        "append --path /data/conf --content x",
        "move --path /scratch/conf --to /data/moved --parents",
    ]
    .map(|fault| web.create(&format!("file {fault} --timeout 5m")))
    .to_vec();
    ids.push(web.create("file add --path /scratch/poison --timeout 5m"));
    wait_until("the container crashes again and again", || {
        web.each("status.containerStatuses[0].restartCount") != ["0"]
    });
    for id in &ids {
        web.destroy(id);
        assert_eq!(web.tenant.sandbox.status(id)["effect"]["landed"], false);
    }
    web.tenant.kubectl("wait --for condition=Ready pods --all --timeout 90s");
    assert_eq!(web.files(volumes), before);
    // The agents that did the undo must not make the pod use up its 60s of grace.
    web.tenant.kubectl("delete pods --all --timeout 40s");
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_change_on_a_claim_stays_on_record_until_a_pod_has_the_claim_again() {
    let web = Web::with_volumes();
    let sandbox = &web.tenant.sandbox;
    let before = web.files(&["/data"]);
    web.create("file move --path /data/conf --to /data/old --parents --timeout 5m");
    web.kill_container(&web.pod(), "ephemeralContainerStatuses[0]");
    web.kill_runner();
    web.tenant.kubectl("scale deployment web --replicas 0");
    wait_until("the pod is gone", || web.each("metadata.name").is_empty());
    sandbox.squall(&["recover"]).exits(5).says("no pod has the volume claim `store`");
    assert!(sandbox.has("claimed/old/conf"));

    web.tenant.kubectl("scale deployment web --replicas 1");
    sandbox.squall(&["recover"]).exits(0);
    web.tenant.kubectl("rollout status deployment/web --timeout 80s");
    assert_eq!(web.files(&["/data"]), before);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_change_on_a_claim_is_not_made_again_after_a_restart_or_in_the_next_pod() {
    let web = Web::with_volumes();
    let before = web.files(&["/data"]);
    let id = web.create("file delete --path /data/conf --in-count 1 --timeout 5m");
    let first = web.pod();
    web.restart(&first);
    web.tenant.kubectl("wait --for condition=Ready pods --all --timeout 60s");
    web.tenant.kubectl(&format!("delete pod {first}"));
    wait_until("the next pod is left out", || {
        web.detail(&id).contains("already changed the volume claim `store`")
    });
    let detail = web.detail(&id);
    assert!(
        detail.starts_with("took effect in 0 of 2 pods") && !detail.contains("could not start"),
        "{detail}"
    );
    web.destroy(&id);
    assert_eq!(web.files(&["/data"]), before);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn the_undo_on_a_claim_keeps_out_of_a_pod_that_shares_the_nodes_processes() {
    let web = Web::with_volumes();
    let sandbox = &web.tenant.sandbox;
    web.tenant.apply(
        "---\n{apiVersion: v1, kind: Pod, metadata: {name: backup}, spec: {hostPID: true, terminationGracePeriodSeconds: 1, \
         volumes: [{name: data, persistentVolumeClaim: {claimName: store}}], containers: [{name: c, \
         image: 'lab.test/busybox:1', command: [sleep, '600'], volumeMounts: [{name: data, mountPath: /data}]}]}}",
    );
    web.tenant.kubectl("wait --for condition=Ready pod/backup --timeout 60s");
    web.create("file delete --path /data/conf --timeout 5m");
    web.kill_container(&web.pod(), "ephemeralContainerStatuses[0]");
    web.kill_runner();
    web.tenant.kubectl("scale deployment web --replicas 0");
    wait_until("the pod is gone", || web.each("metadata.name").is_empty());
    sandbox.squall(&["recover"]).exits(5).says("`hostPID`");
    assert_eq!(web.tenant.kubectl("get pod backup -o 'jsonpath={.spec.ephemeralContainers}'"), "");

    web.tenant.kubectl("scale deployment web --replicas 1");
    sandbox.squall(&["recover"]).exits(0);
    assert!(sandbox.has("claimed/conf"));
    let added = web.each("spec.ephemeralContainers[0].securityContext.capabilities.add[*]");
    assert_eq!(added, ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "LEASE"]);
}
