//! Partitions and loss, between two network namespaces of the test's own.

mod choosing;
mod copies;
mod delaying;

use crate::support::{Netns, Sandbox, Signal, Started, number, signal, transcript, wait_until};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn pings(from: &Sandbox, address: &str) -> bool {
    from.shell(&format!("ping -c1 -W1 {address}")).code == Some(0)
}

/// Fetches a page, and returns curl's exit code: 0 for an answer, 7 for a refusal and 28 for silence.
fn fetch(from: &Sandbox, address: &str) -> i32 {
    from.shell(&format!("curl -sg --noproxy '*' --max-time 1 -o /dev/null http://{address}/")).code.unwrap()
}

fn serve(side: &Sandbox, port: u16) -> Started {
    let server = side.start_command(side.command("busybox").args(["httpd", "-f", "-p", &port.to_string()]));
    wait_until("the server listens", || fetch(side, &format!("127.0.0.1:{port}")) == 0);
    server
}

/// Serves `/file` on port 80, with about so many bytes of text in which no line repeats.
fn serve_file(side: &Sandbox, bytes: usize) -> Started {
    side.write("file", (0..bytes / 8).map(|line| format!("{line:07}\n")).collect::<String>());
    serve(side, 80)
}

fn create(side: &Sandbox, fault: &str) -> String {
    side.create(&words(&format!("net {fault} --timeout 5m")))
}

/// One of the kernel's counters for the namespace, by the name that `nstat` gives it.
fn counter(side: &Sandbox, name: &str) -> u64 {
    side.sh(&format!("nstat -asz {name} | awk 'END {{print $2}}'")).parse().unwrap()
}

fn rules(side: &Sandbox) -> String {
    side.sh("nft list ruleset; tc qdisc show; ip -brief link")
}

#[test]
#[ignore = "needs root"]
fn a_partition_cuts_off_its_peers_in_both_families_and_nobody_else() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    here.sh("nft add table inet theirs; tc qdisc add dev eth0 root tbf rate 1gbit burst 1mb limit 1mb");
    let before = rules(&here);
    let id = here.create(&words("net partition --peers 10.0.0.2,fd00::/64 --timeout 5m"));
    assert_eq!(
        ["10.0.0.2", "fd00::2", "10.0.0.3", "127.0.0.1"].map(|peer| pings(&here, peer)),
        [false, false, true, true]
    );
    assert!(rules(&here).contains("table inet theirs"));
    here.squall(&["destroy", &id]).exits(0);
    assert!(pings(&here, "10.0.0.2") && pings(&here, "fd00::2"));
    assert_eq!(rules(&here), before);
    let effect = &here.status(&id)["effect"];
    assert_eq!((&effect["touched"], &effect["landed"]), (&2.into(), &true.into()), "{effect}");
}

#[test]
#[ignore = "needs root"]
fn ssh_and_what_is_excluded_are_spared_both_ways_even_by_a_new_neighbour() {
    let (near, far) = Netns::pair();
    let here = near.sandbox().with_env("SSH_CONNECTION", "10.0.0.2 50000 10.0.0.1 2200");
    let there = far.sandbox();
    let _servers = [22, 2200, 81, 80].map(|port| serve(&here, port));
    let id = here.create(&words("net partition --exclude 81 --timeout 5m"));
    here.sh("ip neigh flush all");
    there.sh("ip neigh flush all");
    for host in ["10.0.0.1", "[fd00::1]"] {
        assert_eq!([22, 2200, 81, 80].map(|port| fetch(&there, &format!("{host}:{port}"))), [0, 0, 0, 28]);
    }
    here.squall(&["destroy", &id]).exits(0);
    here.create(&words("net partition --ports 22 --ports 1-80 --reject --timeout 5m"));
    assert_eq!([22, 2200, 81, 80].map(|port| fetch(&there, &format!("10.0.0.1:{port}"))), [7, 0, 0, 7]);
}

#[test]
#[ignore = "needs root"]
fn a_direction_and_a_rejection_are_what_the_peer_sees() {
    let (near, far) = Netns::pair();
    let here = near.sandbox();
    let there = far.sandbox();
    let _server = serve(&there, 80);
    let echoes = || there.sh("awk '/^Icmp: [0-9]/ {print $10}' /proc/net/snmp");
    for (direction, arrives) in [("in", true), ("out", false)] {
        let id = here.create(&words(&format!("net partition --direction {direction} --timeout 5m")));
        let before = echoes();
        here.shell("ping -c1 -W1 10.0.0.2").exits(1).never_says("not permitted");
        assert_eq!(echoes() != before, arrives, "{direction}");
        here.squall(&["destroy", &id]).exits(0);
    }
    here.create(&words("net partition --reject --timeout 5m"));
    assert_eq!(["10.0.0.2", "[fd00::2]"].map(|host| fetch(&here, host)), [7, 7]);
}

#[test]
#[ignore = "needs root"]
fn the_loss_that_is_reported_is_the_one_that_ping_saw() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    for direction in ["out", "in"] {
        let id = here.create(&words(&format!(
            "net loss --percent 30 --peers 10.0.0.2 --direction {direction} --timeout 5m"
        )));
        let answered: f64 =
            here.sh("ping -c 400 -i 0.002 -W 1 10.0.0.2 | grep -c 'bytes from'").parse().unwrap();
        here.squall(&["destroy", &id]).exits(0);
        let effect = &here.status(&id)["effect"];
        assert_eq!(number(&effect["touched"]), 400.0 - answered, "{effect}");
        assert!((18.0..42.0).contains(&number(&effect["measured"])), "{effect}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_kernel_ends_a_fault_whose_runner_is_killed_or_frozen() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let before = rules(&here);
    let id = here.create(&words("net partition --timeout 5m"));
    assert!(!pings(&here, "10.0.0.2"));
    here.kill_with_watchdog(here.runner_of(&id));
    wait_until("the rules are as before", || rules(&here) == before);

    let id = here.create(&words("net partition --timeout 3s"));
    here.processes("").into_iter().for_each(|pid| signal(pid, Signal::STOP));
    assert!(!pings(&here, "10.0.0.2"), "{id}");
    wait_until("its deadline has passed", || pings(&here, "10.0.0.2"));
}

#[test]
#[ignore = "needs root"]
fn a_fault_that_meets_no_packet_or_cannot_be_made_says_so() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let yaml = crate::support::scenario(
        "faults: [{name: cut, kind: net.partition, duration: 500ms, params: {peers: 10.0.0.9}}]\n\
         probes: [{type: cmd, command: 'ping -c1 10.0.0.2'}]\nhypotheses: [error_rate < 1%]",
    );
    here.run(&yaml, &["--yes"]).exits(4).says("no packet fitted");
    here.squall(&words("create net partition --timeout none")).exits(2).says("must have an end");
    here.squall(&words("create net partition --interface eth1")).exits(1).says("did you mean `eth0`");
    let powerless =
        format!("setpriv --bounding-set -net_admin {} create net partition", crate::support::BINARY);
    here.shell(&powerless).exits(1).says("CAP_NET_ADMIN");
}

#[test]
fn a_network_fault_is_checked_without_touching_anything() {
    let transcript = transcript!();
    for (fault, flags, exit) in [
        ("kind: net.partition", "", 2),
        ("kind: net.partition, in: {container: db}", "--yes", 2),
        ("kind: net.partition, in: {container: shop-db-1}", "--allow-container=db*,*-db", 2),
        ("kind: net.partition, in: {container: shop-db-1}", "--allow-container=shop-*-1", 0),
        ("kind: net.partition, params: {peers: '10.0.0.1:80'}", "--yes", 1),
        ("kind: net.partition, params: {peers: [10.0.0.0/33]}", "--yes", 1),
        ("kind: net.partition, params: {peers: 10.0.0.256}", "--yes", 1),
        ("kind: net.partition, params: {ports: 90-80}", "--yes", 1),
        ("kind: net.loss, params: {percent: 0}", "--yes", 1),
    ] {
        let yaml = crate::support::scenario(&format!(
            "faults: [{{name: f, duration: 1s, {fault}}}]\nprobes: [{{type: tcp, address: '127.0.0.1:9'}}]"
        ));
        let flags: Vec<&str> = flags.split_terminator(' ').collect();
        Sandbox::new().validate(yaml, &flags).exits(exit).record(&transcript);
    }
}

/// The quickest round trip in milliseconds, and how many of `count` pings were answered.
///
/// Without `-U`, ping takes the time at which the device got the answer.
fn round_trips(from: &Sandbox, address: &str, count: u32) -> (f64, usize) {
    let output = from.sh(&format!("ping -U -c {count} -i 0.002 -W 5 {address}"));
    let times: Vec<f64> = output
        .lines()
        .filter_map(|line| line.split_once("time=")?.1.strip_suffix(" ms")?.parse().ok())
        .collect();
    (times.iter().copied().fold(f64::MAX, f64::min), times.len())
}

#[test]
#[ignore = "needs root"]
fn a_delay_works_with_netem_or_without_and_loses_nothing() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let before = rules(&here);
    let id = here.create(&words("net delay --delay 200ms --direction both --exclude 10.0.0.3 --timeout 5m"));
    for peer in ["10.0.0.2", "fd00::2"] {
        let (quickest, answered) = round_trips(&here, peer, 200);
        assert!((400.0..600.0).contains(&quickest) && answered == 200, "{quickest}ms, {answered}");
    }
    assert!(round_trips(&here, "10.0.0.3", 5).0 < 200.0);
    here.squall(&["destroy", &id]).exits(0);
    let effect = &here.status(&id)["effect"];
    assert!(
        number(&effect["touched"]) >= 800.0 && (200.0..300.0).contains(&number(&effect["measured"])),
        "{effect}"
    );

    let id = here.create(&words("net delay --delay 1500ms --timeout 5m"));
    let waiting = here.start_command(here.command("ping").args(words("-c1 -W30 10.0.0.2")));
    wait_until("the ping is held", || {
        !here.status(&id)["effect"]["detail"].to_string().contains("no packet")
    });
    here.squall(&["destroy", &id]).exits(0);
    waiting.finish().exits(0);

    let id = here.create(&words("net delay --delay 5s --timeout 5m"));
    signal(here.runner_of(&id), Signal::KILL);
    wait_until("the rules are as before", || rules(&here) == before);
    assert!(pings(&here, "10.0.0.2"));
}
