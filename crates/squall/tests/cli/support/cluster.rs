//! A real Kubernetes cluster, in which each test has a namespace of its own.

use std::fs;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};

use super::lab::Lab;
use super::{BINARY, Sandbox};

pub(crate) struct Cluster {
    lab: Lab,
    has_image: Once,
}

/// A Kubernetes namespace, and a sandbox whose commands run on the node with the namespace's name in `NS`.
pub(crate) struct Tenant {
    pub(crate) sandbox: Sandbox,
    pub(crate) namespace: String,
    cluster: Arc<Cluster>,
}

impl Tenant {
    /// Makes a namespace in the cluster that all running tests share.
    pub(crate) fn new() -> Self {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(Self::start);
        *shared = Arc::downgrade(&cluster);
        drop(shared);
        Self::of(cluster)
    }

    /// Makes a namespace in a cluster that no other test uses, for a test that changes the node.
    pub(crate) fn alone() -> Self {
        Self::of(Self::start())
    }

    fn start() -> Arc<Cluster> {
        Arc::new(Cluster { lab: Lab::up("k8s"), has_image: Once::new() })
    }

    fn of(cluster: Arc<Cluster>) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let namespace = format!("test-{}", MADE.fetch_add(1, Ordering::Relaxed));
        let sandbox = cluster.lab.sandbox().with_env("NS", &namespace).with_env("no_proxy", "*");
        sandbox.sh("kubectl create namespace $NS; kubectl -n $NS wait --for=create serviceaccount/default --timeout=60s");
        Self { sandbox, namespace, cluster }
    }

    /// The flags that a scenario needs in order to act in the namespace.
    pub(crate) fn grants(&self) -> [&str; 5] {
        ["--context", "lab", "--allow-namespace", &self.namespace, "--yes"]
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, args: &str) -> String {
        self.sandbox.sh(&format!("kubectl -n $NS {args}"))
    }

    #[track_caller]
    pub(crate) fn apply(&self, yaml: &str) {
        self.sandbox.write("object.yaml", yaml);
        self.kubectl("apply -f object.yaml");
    }

    /// A Deployment and a Service, labelled `app: NAME`, whose pods are Ready on return and serve their names on
    /// port 8080. Gives the Service's address.
    pub(crate) fn deploy(&self, name: &str, replicas: u32) -> String {
        self.apply(&format!(
            "apiVersion: apps/v1\nkind: Deployment\nmetadata: {{name: {name}}}\nspec:\n  replicas: {replicas}\n  \
             selector: {{matchLabels: {{app: {name}}}}}\n  template:\n    metadata: {{labels: {{app: {name}}}}}\n    spec:\n      \
             terminationGracePeriodSeconds: 5\n      containers:\n      - name: server\n        image: lab.test/busybox:1\n        \
             resources: {{limits: {{cpu: 500m, memory: 128Mi}}, requests: {{cpu: 1m, memory: 1Mi}}}}\n        \
             readinessProbe: {{httpGet: {{port: 8080}}, periodSeconds: 1, timeoutSeconds: 10}}\n"
        ));
        self.kubectl(&format!("expose deployment {name} --port 8080"));
        self.kubectl(&format!("rollout status deployment/{name} --timeout 80s"));
        self.kubectl(&format!("get service {name} -o 'jsonpath={{.spec.clusterIP}}:8080'"))
    }

    /// Deploys `web` with pods that go on serving for some `seconds` after they are removed.
    pub(crate) fn deploy_slow_to_stop(&self, replicas: u32, seconds: u32) {
        self.deploy("web", 0);
        let container =
            serde_json::json!({"name": "server", "lifecycle": {"preStop": {"sleep": {"seconds": seconds}}}});
        let pod = serde_json::json!({"terminationGracePeriodSeconds": seconds, "containers": [container]});
        let patch = serde_json::json!({"spec": {"replicas": replicas, "template": {"spec": pod}}});
        self.kubectl(&format!("patch deployment web -p '{patch}'"));
        self.kubectl("rollout status deployment/web --timeout 80s");
    }

    /// Loads a folder of the sandbox as an image.
    pub(crate) fn load_image(&self, name: &str, folder: &str) {
        let mut load = self.cluster.lab.script("image");
        assert!(load.arg(name).arg(self.sandbox.path(folder)).status().unwrap().success());
    }

    /// The name of an image with the binary under test at `/squall`, and the libraries that it needs.
    pub(crate) fn squall_image(&self) -> &'static str {
        const NAME: &str = "lab.test/squall:1";
        self.cluster.has_image.call_once(|| {
            let root = self.sandbox.path("image");
            fs::create_dir(&root).unwrap();
            let fill = "strip -o \"$1/squall\" \"$0\"; ldd \"$0\" | grep -o '/[^ ]*' | xargs cp -L --parents -t \"$1\"";
            assert!(Command::new("sh").args(["-ec", fill, BINARY]).arg(&root).status().unwrap().success());
            assert!(self.cluster.lab.script("image").arg(NAME).arg(&root).status().unwrap().success());
        });
        NAME
    }
}

impl Drop for Tenant {
    /// Frees the namespace's pods, because the node has room for only so many.
    fn drop(&mut self) {
        if Arc::strong_count(&self.cluster) > 1 && !std::thread::panicking() {
            self.sandbox.shell("kubectl delete namespace $NS --wait=false");
        }
    }
}
