//! The kill switch of a namespace, worked from another machine.

use super::{on_web, write_weak_kubeconfig};
use crate::support::{BINARY, Finished, Tenant, wait_until};

fn elsewhere(tenant: &Tenant, home: &str, words: &str) -> Finished {
    tenant.sandbox.shell(&format!("SQUALL_HOME=$PWD/{home} {BINARY} {words}"))
}

#[test]
#[ignore = "needs root and the Kubernetes lab"]
fn a_halt_in_the_cluster_stops_every_squall_and_keeps_it_stopped() {
    let tenant = Tenant::new();
    tenant.deploy("web", 1);
    let sandbox = &tenant.sandbox;
    let place = "--context lab --allow-namespace $NS";
    let replicas = || tenant.kubectl("get deployment web -o 'jsonpath={.spec.replicas}'");
    let scale = |duration| on_web(&tenant, "scale", duration, "replicas: 0");
    let run = sandbox.start_run(&scale("10m"), &tenant.grants());
    wait_until("it is scaled down", || replicas() == "0");
    elsewhere(&tenant, "one", "halt").exits(0).says("none in a cluster or on another machine");
    elsewhere(&tenant, "one", "halt --context lab").exits(2).says("--allow-namespace NAME");
    elsewhere(&tenant, "one", "halt --context lab --allow-namespace absent")
        .exits(1)
        .says("cannot halt namespace `absent`");
    assert_eq!(replicas(), "0");

    elsewhere(&tenant, "one", &format!("halt {place}")).exits(0).says("halted in namespace");
    assert_eq!(replicas(), "1");
    run.finish().exits(130).says("by `squall halt` in namespace");
    sandbox.run(&scale("1s"), &tenant.grants()).exits(2).says("Squall is halted in namespace");
    let create = "create k8s scale --namespace $NS --deployment web --replicas 0 --context lab";
    elsewhere(&tenant, "two", create).exits(2).says("squall resume --context lab");

    elsewhere(&tenant, "one", "resume --context lab --allow-namespace absent")
        .says("not halted in namespace `absent`");
    elsewhere(&tenant, "three", &format!("resume {place}")).exits(0).says("resumed in namespace");
    tenant.kubectl("rollout status deployment/web --timeout 80s");
    write_weak_kubeconfig(&tenant);
    tenant.kubectl("create role scale --verb get,patch --resource deployments");
    tenant.kubectl("create rolebinding scale --role scale --serviceaccount $NS:default");
    let blind = format!("KUBECONFIG=weak {BINARY} {create}");
    wait_until("the role is in force", || sandbox.shell(&format!("{blind} --dry-run")).code == Some(0));
    sandbox.shell(&blind).exits(0).says("cannot stop this Squall in namespace");
    // Its change is undone all the same, from its mark.
    elsewhere(&tenant, "three", &format!("halt {place}")).exits(0).says("is scaled from 1 to 0");
    assert_eq!(replicas(), "1");
}
