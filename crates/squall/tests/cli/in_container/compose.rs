//! Faults in the replicas of a Compose service.

use super::Bench;
use crate::support::{scenario, wait_until};

impl Bench {
    /// Starts a container with the name and the labels that Compose would give it.
    fn start_replica(&self, project: &str, service: &str, number: u32) {
        let labels =
            format!("-l com.docker.compose.project={project} -l com.docker.compose.service={service}");
        self.start(&format!("{project}-{service}-{number}"), &labels);
    }

    fn try_line(&self, line: &str) -> crate::support::Finished {
        self.here.squall(&line.split(' ').collect::<Vec<_>>())
    }

    /// Whether a request from one container to another is answered.
    fn reaches(&self, from: &str, to: &str) -> bool {
        let address = self.inspect(to, ".NetworkSettings.IPAddress");
        self.here.shell(&format!("docker exec {from} /busybox nc -w 1 {address} 8080 -e /busybox true")).code
            == Some(0)
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn every_replica_of_one_projects_service_gets_the_fault_and_needs_a_grant() {
    let bench = Bench::new();
    for (project, service, number) in
        [("shop", "app", 1), ("shop", "app", 2), ("shop", "db", 1), ("blog", "app", 1)]
    {
        bench.start_replica(project, service, number);
    }
    let create = "create net partition --reject --in-compose-service";
    bench.try_line(&format!("{create} app")).exits(1).says("write `blog/app` or `shop/app`");
    bench
        .try_line(&format!("{create} nobody"))
        .exits(1)
        .says("no running match for Compose service `nobody`");

    let id = bench.try_line(&format!("{create} shop/app")).exits(0).stdout.trim_end().to_owned();
    let reached = || ["shop-app-1", "shop-app-2", "blog-app-1"].map(|from| bench.reaches(from, "shop-db-1"));
    assert_eq!(reached(), [false, false, true]);
    let effect = bench.destroy(&id);
    assert!(effect["detail"].as_str().unwrap().starts_with("took effect in 2 of 2 containers"), "{effect}");
    assert_eq!(reached(), [true; 3]);

    let yaml = scenario(
        "faults: [{name: f, kind: file.add, duration: 1s, in: {composeService: shop/app}, params: {path: /lock}}]\n\
         probes: [{type: cmd, command: 'true'}]\nhypotheses: [error_rate < 50%]",
    );
    bench
        .here
        .run(&yaml, &["--yes", "--allow-container=shop-app-1"])
        .exits(2)
        .says("--allow-container shop-app-2");
    bench.here.run(&yaml, &["--yes", "--allow-container=shop-app-*"]).exits(0).says("took effect in 2 of 2");

    let id = bench.try_line(&format!("{create} shop/app")).exits(0).stdout.trim_end().to_owned();
    assert_eq!(reached(), [false, false, true]);
    bench.here.sh("docker kill shop-app-2");
    assert_eq!(bench.here.wait_for_status(&id, "failed")["effect"]["landed"], false);
    assert!(bench.reaches("shop-app-1", "shop-db-1"));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_peer_is_the_service_of_the_targets_own_project_with_the_replicas_that_it_has_now() {
    let bench = Bench::new();
    for (project, service, number) in
        [("shop", "app", 1), ("shop", "redis", 1), ("shop", "redis", 2), ("blog", "redis", 1)]
    {
        bench.start_replica(project, service, number);
    }
    bench.start("redis", "");
    let reached = |peers: &[&str]| peers.iter().map(|to| bench.reaches("shop-app-1", to)).collect::<Vec<_>>();
    let all = ["shop-redis-1", "shop-redis-2", "blog-redis-1", "redis"];
    for (peer, expected) in [
        ("redis", [false, false, true, true]),
        ("{composeService:\tredis}", [false, false, true, true]),
        ("{composeService:\tblog/redis}", [true, true, false, true]),
        ("shop-redis-2", [true, false, true, true]),
    ] {
        let id = bench.create("shop-app-1", &format!("net partition --reject --peers {peer}"));
        assert_eq!(reached(&all), expected, "{peer}");
        bench.destroy(&id);
    }

    let id = bench.create("shop-app-1", "net partition --reject --peers redis");
    bench.start_replica("shop", "redis", 3);
    wait_until("the new replica is cut off", || reached(&["shop-redis-3"]) == [false]);
    let freed = bench.inspect("shop-redis-1", ".NetworkSettings.IPAddress");
    bench.here.sh("docker kill shop-redis-1 shop-redis-2 shop-redis-3");
    bench.start("heir", "");
    assert_eq!(bench.inspect("heir", ".NetworkSettings.IPAddress"), freed);
    wait_until("the address is no longer a peer's", || reached(&["heir", "redis"]) == [true; 2]);
    assert_eq!(bench.destroy(&id)["landed"], true);

    let attempt = |target, peer| bench.attempt(target, &format!("net partition --peers {peer}")).exits(1);
    attempt("shop-app-1", "redis").says("Compose service `shop/redis` has no running container");
    attempt("shop-app-1", "cache").says("no such service in the project `shop`");
    bench.here.sh("docker start shop-redis-1");
    attempt("heir", "{composeService:\tredis}").says("write `blog/redis` or `shop/redis`");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_new_replica_is_cut_off_over_ipv6_too() {
    let bench = Bench::new();
    bench.here.sh("docker network create --ipv6 --subnet fd00:5::/64 shop");
    let start = |name, service| {
        bench.start(
            name,
            &format!(
                "--network shop -l com.docker.compose.project=shop -l com.docker.compose.service={service}"
            ),
        );
    };
    let is_reached = |name| {
        let address = bench.inspect(name, ".NetworkSettings.Networks.shop.GlobalIPv6Address");
        bench.here.shell(&format!("docker exec app /busybox ping -c1 -W1 {address}")).code == Some(0)
    };
    [("app", "app"), ("db", "db"), ("first", "redis")]
        .into_iter()
        .for_each(|(name, service)| start(name, service));
    wait_until("both answer", || is_reached("first") && is_reached("db"));
    let id = bench.create("app", "net loss --percent 100 --peers redis");
    start("second", "redis");
    wait_until("the new replica is cut off", || !is_reached("second"));
    assert_eq!(["first", "db"].map(is_reached), [false, true]);
    bench.destroy(&id);
    wait_until("both replicas answer", || is_reached("first") && is_reached("second"));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_file_that_the_replicas_share_is_refused_and_their_own_files_are_not() {
    let bench = Bench::new();
    bench.here.sh("mkdir volume; echo ours >volume/conf");
    let options = format!(
        "-l com.docker.compose.project=shop -l com.docker.compose.service=app -v {}:/data",
        bench.here.path("volume").display()
    );
    ["one", "two"].iter().for_each(|name| bench.start(name, &options));
    for fault in [
        "delete --path /data/conf",
        "append --path /data/conf --content more",
        "chmod --path /data/conf --mode 600",
        "move --path /data/conf --to /data/old --parents",
        "add --path /data/new/lock --parents",
    ] {
        let refused = bench.try_line(&format!("create file {fault} --in-compose-service app"));
        refused.exits(2).says("name one replica with `container`");
    }
    assert_eq!(bench.here.sh("ls -A volume; cat volume/conf"), "conf\nours");
    let created =
        bench.try_line("create file chmod --path /busybox --mode 555 --in-compose-service app").exits(0);
    let effect = bench.destroy(created.stdout.trim_end());
    assert!(effect["detail"].as_str().unwrap().starts_with("took effect in 2 of 2"), "{effect}");
}
