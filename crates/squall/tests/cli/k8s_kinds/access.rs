//! Clusters as they are at work: behind a proxy, with a login, with narrow Roles, and with someone on call.

use super::{on_web, write_weak_kubeconfig};
use crate::support::{BINARY, Finished, Tenant, wait_until};

/// An HTTP proxy that connects every CONNECT request to the lab's API server, and notes its target in `tunnels`.
const TUNNEL: &str = r#"
import socket, socketserver, threading

def copy(source, sink):
    while data := source.recv(65536):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)

class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        print(self.request.recv(4096).split()[1].decode(), file=open("tunnels", "a"), flush=True)
        upstream = socket.create_connection(("127.0.0.1", 6443))
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        threading.Thread(target=copy, args=(upstream, self.request), daemon=True).start()
        copy(self.request, upstream)

server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
print(f"127.0.0.1:{server.server_address[1]}", file=open("proxy", "w"), flush=True)
server.serve_forever()
"#;

fn run_with(tenant: &Tenant, variables: &str, yaml: &str) -> Finished {
    tenant.sandbox.write("test.chaos.yaml", yaml);
    tenant.sandbox.shell(&format!("{variables} {BINARY} run test.chaos.yaml {}", tenant.grants().join(" ")))
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_proxy_is_used_as_kubectl_uses_it() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let sandbox = &tenant.sandbox;
    let _tunnel = sandbox.start_command(sandbox.command("python3").args(["-c", TUNNEL]));
    wait_until("the proxy listens", || sandbox.has("proxy") && sandbox.read("proxy").ends_with('\n'));
    let recover = |variables: &str| {
        sandbox.write("tunnels", "");
        let words = "recover --context lab --allow-namespace $NS";
        sandbox.shell(&format!(
            "export no_proxy= NO_PROXY= HTTPS_PROXY=$(cat proxy) {variables}; {BINARY} {words}"
        ))
    };
    recover("").exits(0);
    assert_eq!(sandbox.read("tunnels"), "", "loopback needs no proxy");

    // Nothing in the lab listens at this address, so only the proxy leads to the cluster.
    sandbox.sh("kubectl config view --raw >far; export KUBECONFIG=far; cluster=$(kubectl config view -o 'jsonpath={.clusters[0].name}')\n\
         kubectl config set-cluster $cluster --server https://192.0.2.1:6443 --tls-server-name 127.0.0.1\n\
         cp far own; KUBECONFIG=own kubectl config set-cluster $cluster --proxy-url http://$(cat proxy)");
    for variables in ["KUBECONFIG=far NO_PROXY=a,,b", "KUBECONFIG=own HTTPS_PROXY=127.0.0.1:1 NO_PROXY='*'"] {
        recover(variables).exits(0);
        assert!(sandbox.read("tunnels").starts_with("192.0.2.1:6443"), "{variables}");
    }
    recover("KUBECONFIG=far NO_PROXY=192.0.2.0/24").exits(1).says("cannot reach the cluster");
    assert_eq!(sandbox.read("tunnels"), "");
    run_with(&tenant, "KUBECONFIG=own", &on_web(&tenant, "container-kill", "100ms", "")).exits(0);
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_login_happens_once_a_role_may_name_its_objects_and_events_tell_who_acted() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let sandbox = &tenant.sandbox;
    write_weak_kubeconfig(&tenant);
    let token = tenant.kubectl("create token default");
    // It takes longer than any call to the cluster may.
    sandbox.write("bin/login", format!(
        "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >>logins; sleep ${{TAKES:-0}}\n\
         echo '{{\"apiVersion\": \"client.authentication.k8s.io/v1\", \"kind\": \"ExecCredential\", \"status\": {{\"token\": \"{token}\"}}}}'"
    ));
    sandbox.sh("chmod +x bin/login; export KUBECONFIG=weak; kubectl config unset users.weak.token\n\
         kubectl config set-credentials weak --exec-command $PWD/bin/login --exec-api-version client.authentication.k8s.io/v1 --exec-interactive-mode IfAvailable");
    tenant.kubectl("create role named --verb get,patch --resource deployments --resource-name web");
    tenant.kubectl("create role tell --verb create --resource events");
    tenant.kubectl("create rolebinding named --role named --serviceaccount $NS:default");
    tenant.kubectl("create rolebinding tell --role tell --serviceaccount $NS:default");
    wait_until("the roles are in force", || {
        sandbox.shell("KUBECONFIG=weak kubectl -n $NS auth can-i create events").code == Some(0)
    });
    let scale = on_web(&tenant, "scale", "100ms", "replicas: 0");
    sandbox.write("logins", "");
    run_with(&tenant, "KUBECONFIG=weak USER=robin TAKES=31", &scale).exits(0).never_says(&token);
    assert_eq!(sandbox.read("logins").lines().count(), 1);
    run_with(&tenant, "KUBECONFIG=weak", &scale.replace("deployment: web", "deployment: db"))
        .exits(1)
        .says("patch deployments");

    sandbox.write("logins", "");
    let id = sandbox.sh(&format!("KUBECONFIG=weak {BINARY} create k8s scale --namespace $NS --deployment web --replicas 2 --context lab"));
    sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(sandbox.read("logins").lines().count(), 1);

    tenant.kubectl("rollout status deployment/web --timeout 80s");
    sandbox.run(&on_web(&tenant, "pod-kill", "100ms", ""), &tenant.grants()).exits(0);
    let events = tenant.kubectl(
        r#"get events -o 'jsonpath={range .items[*]}{.involvedObject.kind} {.reason} {.message}{"\n"}{end}'"#,
    );
    for told in [
        "Deployment SquallFaultStarted",
        "Deployment SquallFaultEnded",
        "Pod SquallFaultStarted",
        "Pod SquallFaultEnded",
        "run by robin",
    ] {
        assert!(events.contains(told), "{told} is not in {events}");
    }
}
