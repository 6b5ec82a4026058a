//! Docker's containers by list and by label, and their removal.

use super::Bench;
use crate::blade::blade;
use crate::support::Sandbox;

#[test]
#[ignore = "needs root and Docker"]
fn containers_are_chosen_by_list_or_labels_and_removed_only_with_consent() {
    let bench = Bench::new();
    let here = &bench.here;
    for name in ["aa", "bb", "cc"] {
        bench.start(name, &format!("--label app=web --label slot={name}"));
    }
    let marked = || ["aa", "bb", "cc"].map(|name| bench.inside(name, "ls /").contains("mark"));
    for (choice, expected) in [
        ("--container-name aa,cc,aa", [true, false, true]),
        ("--container-label-selector app=web,slot=bb", [false, true, false]),
    ] {
        blade(here, &format!("create cri file add --filepath /mark {choice}")).exits(0);
        assert_eq!(marked(), expected, "{choice}");
        blade(here, &format!("destroy cri file add {choice}")).exits(0);
        assert_eq!(marked(), [false; 3]);
    }
    let add = "create cri file add --filepath /mark";
    blade(here, &format!("{add} --container-label-selector app=web")).exits(1).says("3 containers match");
    blade(here, &format!("{add} --container-name aa,nobody")).exits(1).says("47010");
    let untrusted = "--timeout 9 --untrusted --yes --allow-container aa";
    blade(here, &format!("{add} --container-name aa,bb {untrusted}")).exits(1).says("--allow-container bb");
    assert_eq!(marked(), [false; 3]);

    let kill = "create cri process kill --process sleep --ignore-not-found --container-name";
    blade(here, &format!("{kill} nobody")).exits(1).says("47010");
    here.sh("docker exec -d bb /busybox sleep 600");
    crate::support::wait_until("it sleeps", || bench.inside("bb", "ps").contains("sleep"));
    blade(here, &format!("{kill} aa,bb,nobody")).exits(1).says("47010");
    let created = blade(here, &format!("{kill} aa,bb")).exits(0).json();
    let effect = &here.status(created["result"].as_str().unwrap())["effect"];
    assert!(effect["detail"].as_str().unwrap().contains("took effect in 1 of 2 containers"), "{effect}");
    assert!(!bench.inside("bb", "ps").contains("sleep"));

    let remove = "create cri container remove --container-name";
    blade(here, &format!("{remove} aa --force")).exits(1).says("pass `--yes`");
    blade(here, &format!("{remove} aa --force --dry-run")).exits(1).says("pass `--yes`");
    blade(here, &format!("{remove} aa --yes")).exits(1).says("is running");
    blade(here, &format!("{remove} aa --yes --force --dry-run")).exits(0);
    here.sh("docker kill bb");
    assert_eq!(here.sh("docker ps -aq").lines().count(), 3);
    blade(here, &format!("{remove} bb --yes")).exits(0);
    let outside = Sandbox::new().with_env("DOCKER_HOST", "unix:///nonexistent");
    blade(&outside, &format!("{remove} aa --yes --force --cri-endpoint {}", bench.lab.host())).exits(0);
    assert_eq!(here.sh("docker ps -a --format '{{.Names}}'"), "cc");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_that_is_named_in_several_ways_gets_the_fault_once() {
    let bench = Bench::new();
    bench.start("db", "--label app=db");
    let id = bench
        .create(&format!("db,app=db,{}", bench.inspect("db", ".Id")), "process signal --pid 1 --signal URG");
    let effect = &bench.here.status(&id)["effect"];
    assert!(effect["detail"].as_str().unwrap().contains("of 1 container;"), "{effect}");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_removal_that_fails_halfway_says_what_is_gone() {
    let bench = Bench::new();
    ["aa", "bb"].into_iter().for_each(|name| bench.start(name, ""));
    // Docker cannot delete an immutable file. This one goes with the bench's tmpfs.
    let stuck = format!("{}/stuck", bench.inspect("bb", ".GraphDriver.Data.UpperDir"));
    bench.here.sh(&format!("touch {stuck}; chattr +i {stuck}"));
    let words = ["create", "container", "remove", "--name", "aa,bb", "--force", "--yes", "--uid", "half"];
    bench.here.squall(&words).exits(1).says("cannot remove container `bb`").says("container `aa`");
    let effect = &bench.here.status("half")["effect"];
    assert!(effect["landed"] == false && effect["lasting"].as_array().unwrap().len() == 1, "{effect}");
}

#[test]
fn a_list_in_pods_that_could_take_too_many_pods_or_a_container_twice_is_refused() {
    for (scope, refusal) in [
        ("container: 'id:0123456789ab,id:ba9876543210', count: 1", Some("`count`")),
        ("container: 'app,index:0'", Some("twice")),
        ("container: 'id:0123456789ab,id:0123456789abcd'", Some("twice")),
        ("container: 'id:0123456789ab,id:ba9876543210'", None),
        ("container: 'app,sidecar', count: 1", None),
    ] {
        let yaml = crate::support::scenario(&format!(
            "faults: [{{name: f, duration: 1s, kind: process.pause, params: {{pid: 1}}, \
             in: {{pods: {{namespace: shop, labels: {{app: web}}}}, {scope}}}}}]\n\
             probes: [{{type: tcp, address: '127.0.0.1:9'}}]"
        ));
        let checked = Sandbox::new().validate(yaml, &["--allow-namespace=shop", "--yes"]);
        match refusal {
            Some(words) => checked.exits(1).says(words),
            None => checked.exits(0),
        };
    }
}

#[test]
fn only_a_grant_that_names_containerd_covers_its_containers() {
    let yaml = crate::support::scenario(
        "faults: [{name: f, duration: 1s, kind: process.pause, params: {pid: 1}, \
         in: {container: 'containerd://k8s.io/etcd'}}]\nprobes: [{type: tcp, address: '127.0.0.1:9'}]",
    );
    for glob in ["*", "c*", "*/etcd", "containerd:*"] {
        let checked = Sandbox::new().validate(&yaml, &["--allow-container", glob]);
        checked.exits(2).says("--allow-container containerd://k8s.io/etcd");
    }
    Sandbox::new().validate(&yaml, &["--allow-container", "containerd://k8s.io/*"]).exits(0);
}
