//! A Compose stack of nginx, an app, Redis and PostgreSQL, which is started by Compose and never edited.

use serde_json::{Value, json};

use super::{copy_the_shop, holder, status_of};
use crate::page::picture::{arrows_of, cards_of};
use crate::support::{DockerLab, Sandbox, Signal, number, repository, scenario, try_signal, wait_until};

const ORDER: &str = "http://127.0.0.1:8000/order";
const GRANT: [&str; 2] = ["--allow-container", "shop*"];

struct Shop {
    sandbox: Sandbox,
    _lab: DockerLab,
}

impl Shop {
    fn up() -> Self {
        let lab = DockerLab::up();
        let shop = Self { sandbox: lab.sandbox().with_env("no_proxy", "*"), _lab: lab };
        copy_the_shop(&shop.sandbox);
        shop.sandbox.sh("tar -C root -c . | docker import - lab/debian");
        shop.compose("up --detach");
        shop.wait_until_it_works();
        shop
    }

    fn compose(&self, words: &str) {
        let program = repository().join("target/clients/compose/bin/docker-compose");
        self.sandbox.sh(&format!("cd stack; '{}' {words}", program.display()));
    }

    fn wait_until_it_works(&self) {
        wait_until("an order is taken", || status_of(&self.sandbox, ORDER) == "200");
    }

    fn create(&self, words: &str) -> String {
        self.sandbox.create(&words.split(' ').collect::<Vec<_>>())
    }

    fn destroy(&self, id: &str) {
        self.sandbox.squall(&["destroy", id]).exits(0);
    }

    fn starts(&self) -> String {
        self.sandbox.sh("docker inspect --format '{{.Name}} {{.State.StartedAt}}' $(docker ps -aq)")
    }

    fn tables(&self) -> usize {
        let each = "for id in $(docker ps -q); do nsenter -t $(docker inspect --format '{{.State.Pid}}' $id) -n nft list tables; done";
        self.sandbox.sh(each).matches("squall").count()
    }

    /// What a line of Python prints in the app's container, or the last line of its error.
    fn in_app(&self, python: &str) -> String {
        self.sandbox.write("line.py", format!("import socket, time, redis\n{python}"));
        self.sandbox.sh("docker exec -i shop-app-1 /usr/bin/python3 - <line.py 2>&1 | tail -n1")
    }
}

fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn one_command_maps_and_searches_the_stack() {
    let shop = Shop::up();
    let (sandbox, starts) = (&shop.sandbox, shop.starts());
    sandbox.squall(&["map", "--compose", "--url", ORDER]).exits(2).says("--allow-container 'shop*'");
    let partial =
        ["map", "--compose", "shop", "--url", ORDER, "--output", "json", "--allow-container", "shop-nginx-1"];
    let partial = sandbox.squall(&partial).exits(0).json();
    assert_eq!(
        (column(&partial["dependencies"], "name"), &partial["complete"]),
        (vec!["app"], &json!(false))
    );

    sandbox.squall(&[&["explore", "--compose", "--url", ORDER], &GRANT[..]].concat()).exits(3);
    let found = sandbox.json("reports/explore.json");
    let mapped = &found["map"]["dependencies"];
    assert_eq!(column(mapped, "address"), ["app:8080", "postgres:5432", "redis:6379"]);
    assert_eq!(column(mapped, "protocol"), ["http", "postgres", "redis"]);
    assert_eq!([&mapped[0]["callers"][0], &mapped[1]["callers"][0]], ["nginx", "app"]);
    assert_eq!(column(&found["dependencies"], "grade"), ["hard", "hard", "soft"]);
    let svg = sandbox.read("reports/explore.svg");
    let cards = cards_of(&svg);
    let mut names: Vec<_> = cards.iter().map(|card| card.split('|').next().unwrap()).collect();
    names.sort_unstable();
    assert_eq!((names, arrows_of(&svg)), (vec!["app", "nginx", "postgres", "redis"], (3, 0)));
    // The requests that renew the pools during set-up are no part of the rate.
    assert!(number(&mapped[0]["rate"]["count"]) < number(&mapped[0]["requests"]), "{mapped}");
    let stored = serde_json::from_value(found.clone()).unwrap();
    assert_eq!(squall_report::exploration_svg(&stored), svg);
    let tried = found["trials"].to_string();
    assert!(tried.contains("redis-paused") && !tried.contains("killed"), "{tried}");
    assert!(
        found["notCovered"].to_string().contains("`redis-killed`: not allowed to kill a dependency"),
        "{found}"
    );
    assert_eq!((shop.starts(), shop.tables()), (starts, 0));
    assert_eq!(status_of(sandbox, ORDER), "200");

    let doubled = &found["findings"][0];
    assert_eq!(doubled["faults"], json!(["postgres-lost-response (COMMIT)"]));
    sandbox
        .squall(&[&["run", doubled["scenario"].as_str().unwrap()], &GRANT[..]].concat())
        .exits(3)
        .says("double_writes");
    assert_ne!(sandbox.sh("curl -s http://127.0.0.1:8000/doubles"), "0");
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn attempts_to_connect_fare_as_they_would_on_a_real_network() {
    let shop = Shop::up();
    let connect = |host: &str, port: u16| {
        shop.in_app(&format!("socket.create_connection(('{host}', {port}), 1); print('connected')"))
    };
    shop.sandbox.sh("docker run -d --name other --network shop_default -v /usr:/usr:ro lab/debian /usr/bin/redis-server --protected-mode no");
    wait_until("the other Redis listens", || connect("other", 6379) == "connected");

    let id = shop.create("tcp refuse --from-compose-service app --upstream redis:6379");
    assert!(connect("redis", 6379).starts_with("ConnectionRefusedError"));
    assert_eq!(connect("other", 6379), "connected");
    shop.destroy(&id);
    let id = shop.create("tcp connect-timeout --from-container shop-app-1 --upstream redis:6379");
    assert!(connect("redis", 6379).starts_with("TimeoutError"));
    shop.destroy(&id);
    let id = shop.create("tcp refuse --into-compose-service redis --port 6379");
    assert!(connect("redis", 6379).starts_with("ConnectionRefusedError"));
    shop.destroy(&id);

    // Nothing listens on this port, and a proxy must not make it look open.
    let id = shop.create("tcp latency --delay 1ms --from-compose-service app --upstream redis:6380");
    assert!(connect("redis", 6380).starts_with("ConnectionRefusedError"));
    shop.destroy(&id);

    shop.in_app("redis.Redis('other').set('name', 'other')");
    let id = shop.create("tcp failover --to other:6379 --from-compose-service app --upstream redis:6379");
    assert_eq!(shop.in_app("print(redis.Redis('redis').get('name'))"), "b'other'");
    shop.destroy(&id);
    assert_eq!(shop.in_app("print(redis.Redis('redis').get('name'))"), "None");

    let words = ["create", "tcp", "refuse", "--from-compose-service", "app", "--upstream", "rediss:6379"];
    shop.sandbox.squall(&words).exits(1).says("the name `rediss` is not known there");
    assert_eq!(shop.tables(), 0);
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn several_proxies_share_a_container_and_follow_its_restarts_and_replicas() {
    let shop = Shop::up();
    let sandbox = &shop.sandbox;
    shop.create("http status-inject --code 418 --match-path /doubles --into-compose-service app --port 8080");
    shop.create("http status-inject --code 410 --match-path / --into-compose-service app --port 8080");
    shop.create(
        "db error --error loading --match-statement GET* --from-compose-service app --upstream redis:6379",
    );
    shop.create(
        "db error --error out-of-memory --match-statement SET* --from-compose-service app --upstream redis:6379",
    );
    let statuses = |container: &str| {
        let address = sandbox.sh(&format!(
            "docker inspect --format '{{{{.NetworkSettings.Networks.shop_default.IPAddress}}}}' {container}"
        ));
        ["doubles", "", "order"].map(|page| status_of(sandbox, &format!("http://{address}:8080/{page}")))
    };
    assert_eq!(statuses("shop-app-1"), ["418", "410", "200"]);
    assert!(shop.in_app("redis.Redis('redis').get('a')").contains("BusyLoadingError"));
    assert!(shop.in_app("redis.Redis('redis').set('a', 1)").contains("maxmemory"));

    sandbox.sh("docker restart shop-app-1");
    shop.compose("up --detach --no-recreate --scale app=2");
    for container in ["shop-app-1", "shop-app-2"] {
        wait_until("the container has the faults", || statuses(container) == ["418", "410", "200"]);
    }
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn network_faults_and_firewalls_see_each_packet_once_and_on_its_own_port() {
    let shop = Shop::up();
    let pings = "r = redis.Redis('redis', socket_timeout=3); r.ping(); t = time.time(); r.ping(); print(time.time() - t)";
    for (place, target) in [
        ("--from-compose-service app --upstream redis:6379", "shop-app-1"),
        ("--into-compose-service redis --port 6379", "shop-redis-1"),
    ] {
        let proxy = shop.create(&format!("tcp latency --delay 1ms {place}"));
        for direction in ["in", "out"] {
            let words = format!("--ports 6379 --direction {direction} --in-container {target}");
            let id = shop.create(&format!("net delay --delay 700ms {words}"));
            let took: f64 = shop.in_app(pings).parse().unwrap();
            assert!((0.7..1.4).contains(&took), "{took} s with {place} and {words}");
            shop.destroy(&id);
            let id = shop.create(&format!("net loss --percent 100 {words}"));
            let said = shop.in_app("socket.create_connection(('redis', 6379), 1)");
            assert!(said.starts_with("TimeoutError"), "{said:?} with {place} and {words}");
            shop.destroy(&id);
        }
        shop.destroy(&proxy);
    }

    shop.sandbox.sh(
        "nsenter -t $(docker inspect --format '{{.State.Pid}}' shop-redis-1) -n nft 'add table inet own; \
         add chain inet own in { type filter hook input priority 0; policy drop; }; \
         add rule inet own in iif lo accept; add rule inet own in tcp dport 6379 accept'",
    );
    shop.create("db error --error loading --match-statement GET* --into-compose-service redis --port 6379");
    assert!(shop.in_app("redis.Redis('redis', socket_timeout=5).get('a')").contains("BusyLoadingError"));

    shop.sandbox.sh(
        "nsenter -t $(docker inspect --format '{{.State.Pid}}' shop-app-1) -n nft 'add table inet own; \
         add chain inet own out { type filter hook output priority 0; policy drop; }; \
         add rule inet own out oif lo accept; add rule inet own out tcp dport 6379 accept'",
    );
    let words = ["create", "tcp", "refuse", "--from-compose-service", "app", "--upstream", "redis:6379"];
    shop.sandbox.squall(&words).exits(1).says("its own firewall");
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn a_name_whose_addresses_change_is_recognised_in_the_greeting() {
    let shop = Shop::up();
    let sandbox = &shop.sandbox;
    // No container of the stack's network has this address, so it stands for a server outside.
    sandbox.sh("docker run -d --name far lab/busybox; docker run -d --name client lab/busybox");
    let in_far = "nsenter -t $(docker inspect --format '{{.State.Pid}}' far) -n";
    sandbox.sh(&format!("{in_far} ip address add 172.17.9.9/16 dev eth0"));
    let set_address = |address: &str| {
        sandbox.sh(&format!("docker exec client sh -c 'echo {address} pay.test >/etc/hosts'"))
    };
    set_address("172.17.9.1");
    shop.create("http status-inject --code 500 --from-container client --upstream pay.test:8080 --allow-target pay.test");
    set_address("172.17.9.2");
    let get = |host: &str| {
        sandbox.sh(&format!(
            "docker exec client wget -SqO/dev/null --header 'Host: {host}' http://172.17.9.9:8080/ 2>&1 | head -n1"
        ))
    };
    assert!(get("pay.test").contains("500"));
    assert!(get("other.test").contains("200"));
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn a_client_that_keeps_an_address_meets_the_fault_while_lookups_fail() {
    let shop = Shop::up();
    let sandbox = &shop.sandbox;
    sandbox.sh("docker run -d --name server lab/busybox; docker run -d --name client lab/busybox");
    let server = sandbox.sh("docker inspect --format '{{.NetworkSettings.IPAddress}}' server");
    let in_client = |script: &str| sandbox.sh(&format!("docker exec client sh -c '{script}'"));
    in_client(&format!("echo {server} pay.test >/etc/hosts; echo nameserver 127.0.0.1 >/etc/resolv.conf"));
    shop.create("http status-inject --code 500 --from-container client --upstream pay.test:8080 --allow-target pay.test");
    // An answer is trusted for a second, so only the passing of time brings another lookup.
    let answer = in_client(&format!(
        ": >/etc/hosts; sleep 2; wget -SqO/dev/null http://{server}:8080/ 2>&1 | head -n1"
    ));
    assert!(answer.contains("500"), "{answer}");
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn a_killed_runner_leaves_no_redirect_and_no_client_waiting() {
    let shop = Shop::up();
    let sandbox = &shop.sandbox;
    // A container on Docker's own bridge has no NAT rules of its own that would go on translating addresses.
    sandbox.sh("docker run -d --name server lab/busybox; docker run -d --name client lab/busybox");
    let server = sandbox.sh("docker inspect --format '{{.NetworkSettings.IPAddress}}' server");
    for place in [
        format!("--from-container client --upstream {server}:8080"),
        "--into-container server --port 8080".to_owned(),
    ] {
        let id = shop.create(&format!("http latency --delay 10m {place}"));
        let waiting = sandbox.start_command(sandbox.command("docker").args([
            "exec",
            "client",
            "wget",
            "-qO-",
            &format!("http://{server}:8080/"),
        ]));
        wait_until("the request waits", || sandbox.status(&id)["effect"]["touched"] == 1);
        try_signal(holder(sandbox), Signal::KILL);
        waiting.finish().exits(1);
        wait_until("the table is gone", || shop.tables() == 0);
        sandbox.sh(&format!("docker exec client wget -qO- http://{server}:8080/"));
    }
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn pooled_connections_meet_the_fault_and_a_server_outside_the_stack_needs_its_grant() {
    let shop = Shop::up();
    let yaml = |upstream: &str| {
        scenario(&format!(
            "proxies: [{{name: db, upstream: '{upstream}', from: {{composeService: app}}}}]\n\
             faults: [{{name: lost, kind: db.lost-response, duration: 1s, params: {{proxy: db, match: {{statement: COMMIT}}, times: 1}}}}]\n\
             probes: [{{name: order, url: '{ORDER}', interval: 100ms}}]\nhypotheses: [error_rate < 1%, double_writes < 1]"
        ))
    };
    let sandbox = &shop.sandbox;
    sandbox
        .run(&yaml("postgres:5432"), &["--dry-run"])
        .exits(2)
        .says("are reset before the baseline")
        .says("--allow-container shop-app-1");
    sandbox
        .run(&yaml("192.0.2.1:5432"), &[&GRANT[..], &["--dry-run"]].concat())
        .exits(2)
        .says("--allow-target 192.0.2.1");

    sandbox.run(&yaml("postgres:5432"), &GRANT).exits(3).says("has reset 1 open connection");
    let report = sandbox.report();
    assert_eq!(number(&report["probeSummary"][0]["failed"]), 0.0);
    // This page has no retry, so it works only if the pool holds no dead connection.
    assert_eq!(sandbox.sh("curl -s http://127.0.0.1:8000/doubles"), "1");
}

#[test]
#[ignore = "needs root and the Docker lab"]
fn every_kind_that_acts_through_a_proxy_lands() {
    let shop = Shop::up();
    let sandbox = &shop.sandbox;
    let (into_app, to_postgres) =
        ("--into-compose-service app --port 8080", "--from-compose-service app --upstream postgres:5432");
    let rows = [
        ("http latency --delay 20ms", into_app),
        ("http status-inject --code 500", into_app),
        ("http timeout", into_app),
        ("http reset", into_app),
        ("http lost-response", into_app),
        ("http body --replace x", into_app),
        ("http bandwidth --rate 100B/s", into_app),
        ("grpc status --code unavailable", "--into-compose-service nginx --port 50051"),
        ("db latency --delay 20ms", to_postgres),
        ("db error --error deadlock", to_postgres),
        ("db lost-response", to_postgres),
        ("tcp latency --delay 20ms", to_postgres),
        ("tcp bandwidth --rate 2KB/s", to_postgres),
        ("tcp reset", to_postgres),
        ("tcp blackhole", into_app),
        ("tcp refuse", to_postgres),
        ("tcp connect-timeout", into_app),
        ("tcp failover --to postgres:5432", to_postgres),
        ("tcp slice --size 8B", to_postgres),
        ("tcp limit --bytes 8B", to_postgres),
        ("tcp slow-close --delay 20ms", into_app),
    ];
    let grpc = "curl -s -m 2 --http2-prior-knowledge -H 'content-type: application/grpc' -d '' \
        http://$(docker inspect --format '{{.NetworkSettings.Networks.shop_default.IPAddress}}' shop-nginx-1):50051/shop.Orders/Place";
    for (fault, place) in rows {
        let id = shop.create(&format!("{fault} {place}"));
        wait_until(&format!("`{fault}` lands"), || {
            sandbox.shell(&if fault.starts_with("grpc") {
                grpc.to_owned()
            } else {
                format!("curl -s -m 1 {ORDER}")
            });
            sandbox.status(&id)["effect"]["landed"] == true
        });
        shop.destroy(&id);
    }

    // This kind needs a connection that is open through its proxy as it begins, so it takes a baseline.
    let yaml = scenario(&format!(
        "proxies: [{{name: db, upstream: 'postgres:5432', from: {{composeService: app}}}}]\n\
         faults: [{{name: f, kind: tcp.drop, duration: 1s, params: {{proxy: db}}}}]\n\
         probes: [{{name: order, url: '{ORDER}', interval: 100ms}}]\nhypotheses: [error_rate <= 100%]"
    ));
    sandbox.run(&yaml, &GRANT).exits(0);
    let kinds = sandbox.squall(&["faults", "--output", "json"]).exits(0).json();
    let through_a_proxy = column(&kinds, "kind")
        .into_iter()
        .filter(|kind| ["http.", "grpc.", "db.", "tcp."].iter().any(|family| kind.starts_with(family)));
    assert_eq!(through_a_proxy.count(), rows.len() + 1);
}
