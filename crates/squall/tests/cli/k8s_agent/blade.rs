//! ChaosBlade's lists of pods and containers.

use crate::blade::blade;
use crate::support::Tenant;

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_file_fault_reaches_the_listed_containers_of_the_listed_pods() {
    let tenant = Tenant::new();
    let container =
        |name| format!(r#"{{name: {name}, image: "lab.test/busybox:1", command: [sleep, "600"]}}"#);
    for pod in ["a", "b"] {
        tenant.apply(&format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {pod}}}, \
             spec: {{terminationGracePeriodSeconds: 0, containers: [{}, {}]}}}}",
            container("one"),
            container("two")
        ));
    }
    tenant.kubectl("wait --for condition=Ready pod/a pod/b --timeout 80s");
    let marked = || {
        [("a", "one"), ("a", "two"), ("b", "one"), ("b", "two")].map(|(pod, container)| {
            tenant.kubectl(&format!("exec {pod} -c {container} -- ls /")).contains("mark")
        })
    };
    let id = tenant.kubectl("get pod b -o 'jsonpath={.status.containerStatuses[1].containerID}'");
    let place = format!(
        "--namespace {} --names a,b --context lab --agent-image {}",
        tenant.namespace,
        tenant.squall_image()
    );
    for (choice, expected) in [
        ("--container-names one,two".to_owned(), [true; 4]),
        (format!("--container-ids {id}"), [false, false, false, true]),
        ("--container-index 1".to_owned(), [false, true, false, true]),
    ] {
        let line = format!("create k8s container-file add --filepath /mark {place} {choice}");
        let created = blade(&tenant.sandbox, &line).exits(0).json();
        assert_eq!(marked(), expected, "{choice}");
        blade(&tenant.sandbox, &format!("destroy {}", created["result"].as_str().unwrap())).exits(0);
    }
    assert_eq!(marked(), [false; 4]);
    let line = format!("create k8s pod-process kill --process no-such-one --ignore-not-found {place}");
    let created = blade(&tenant.sandbox, &line).exits(0).json();
    assert_eq!(tenant.sandbox.status(created["result"].as_str().unwrap())["effect"]["landed"], false);
}
