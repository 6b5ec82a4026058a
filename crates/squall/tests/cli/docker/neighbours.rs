//! A fault stays on the containers that were meant and granted, whatever their neighbours do.

use crate::support::{DockerLab, scenario};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
#[ignore = "needs root and Docker"]
fn a_sidecar_needs_its_hosts_grant_and_a_peer_that_exits_ends_the_fault() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh("for name in app db; do docker run -d --name $name lab/busybox; done
        docker run -d --name side --network container:db lab/busybox sleep 600");
    for fault in ["net.partition", "port.occupy, params: {port: 81}"] {
        let yaml = scenario(&format!(
            "faults: [{{name: f, duration: 1s, in: {{container: side}}, kind: {fault}}}]\nprobes: [{{type: cmd, command: 'true'}}]"
        ));
        lab.run(&yaml, &["--allow-container", "side"]).exits(2).says("--allow-container db");
    }

    let id = lab.create(&words("net partition --in-container app --peers db"));
    lab.sh("! docker exec app ping -c1 -W1 $(docker inspect --format '{{.NetworkSettings.IPAddress}}' db); docker kill db");
    let effect = &lab.wait_for_status(&id, "failed")["effect"];
    assert!(
        effect["landed"] == false && effect["detail"].to_string().contains("`db` has exited"),
        "{effect}"
    );
}

#[test]
#[ignore = "needs root and Docker"]
fn several_containers_each_get_their_own_address_back() {
    let engine = DockerLab::up();
    let lab = engine.sandbox();
    lab.sh("docker network create shop; for name in wb wa wc; do docker run -d --name $name --label t=w --network shop lab/busybox; done");
    let addresses =
        || lab.sh("docker inspect --format '{{.NetworkSettings.Networks.shop.IPAddress}}' wa wb wc");
    let before = addresses();
    for verb in ["disconnect", "stop"] {
        let id = lab.create(&words(&format!("docker {verb} --labels t=w --count all")));
        assert_ne!(addresses(), before);
        lab.squall(&["destroy", &id]).exits(0);
        assert_eq!(addresses(), before, "{verb}");
    }
}
