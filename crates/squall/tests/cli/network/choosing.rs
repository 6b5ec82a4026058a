//! Which packets a fault picks, in Squall's spelling and in ChaosBlade's.

use super::{counter, create, fetch, pings, serve, words};
use crate::support::{Netns, Sandbox, number, scenario, wait_until};

/// Makes a fault in ChaosBlade's spelling.
fn blade(side: &Sandbox, action: &str) -> String {
    side.create(&words(&format!("network {action} --timeout 5m")))
}

/// Whether a datagram gets from one side to the other. `ends` is its source port, and its destination.
fn arrives(from: &Sandbox, to: &Sandbox, (source, host, port): (u16, &str, u16), text: &str) -> bool {
    let before = counter(to, "UdpNoPorts");
    from.sh(&format!("echo {source} {source} >/proc/sys/net/ipv4/ip_local_port_range"));
    from.sh(&format!("bash -c 'echo {text} >/dev/udp/{host}/{port}'"));
    // It follows the datagram, and no fault here acts on ICMP.
    assert!(pings(from, host));
    counter(to, "UdpNoPorts") > before
}

#[test]
#[ignore = "needs root"]
fn ports_and_addresses_match_at_the_end_that_chaosblade_means() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    let datagrams = [
        (4000, "10.0.0.2", 5000),
        (4000, "10.0.0.3", 7000),
        (7000, "10.0.0.2", 5001),
        (5000, "10.0.0.2", 4000),
    ];
    let loss = "loss --percent 100 --interface eth0";
    for (action, expected) in [
        (format!("{loss} --local-port 3999-4001,9"), [false, false, true, true]),
        (format!("{loss} --local-port 4000 --remote-port 5000-5001"), [false, false, false, true]),
        (format!("{loss} --remote-port 5000,7000 --destination-ip 10.0.0.3"), [true, false, true, true]),
        (format!("{loss} --protocol tcp"), [true; 4]),
        ("drop --source-port 4000 --destination-port 5000:5001".to_owned(), [false, true, true, true]),
        ("drop --source-ip 10.0.0.1 --destination-ip 10.0.0.2".to_owned(), [false, true, false, false]),
        ("drop --source-ip 10.0.0.1 --network-traffic in".to_owned(), [true; 4]),
    ] {
        let id = blade(&here, &action);
        assert_eq!(datagrams.map(|ends| arrives(&here, &there, ends, "x")), expected, "{action}");
        here.squall(&["destroy", &id]).exits(0);
    }
    blade(&here, "drop --string-pattern shop.test --destination-port 80");
    for (from, to, host) in [(&here, &there, "10.0.0.2"), (&there, &here, "10.0.0.1")] {
        let cases = [(80, "www.shop.test"), (80, "www.shop.example"), (81, "shop.test")];
        assert_eq!(
            cases.map(|(port, text)| arrives(from, to, (4000, host, port), text)),
            [false, true, true]
        );
    }
    create(&here, "partition --protocol icmp --reject");
    assert!(!pings(&here, "10.0.0.2") && !pings(&here, "fd00::2"));
}

#[test]
#[ignore = "needs root"]
fn the_connection_of_our_own_session_is_spared_even_if_its_port_is_named() {
    let (near, far) = Netns::pair();
    let here = near.sandbox().with_env("SSH_CONNECTION", "10.0.0.2 50000 10.0.0.1 2200");
    let there = far.sandbox();
    let _server = serve(&here, 2200);
    for choice in ["--ports 2200", "--destination-ports 2200 --protocol tcp --sources 10.0.0.2"] {
        create(&here, &format!("partition --reject {choice}"));
    }
    there.sh("curl -s --noproxy '*' --max-time 20 --local-port 50000 http://10.0.0.1:2200/");
    assert_eq!(fetch(&there, "10.0.0.1:2200"), 7);
}

#[test]
#[ignore = "needs root"]
fn correlated_loss_comes_in_bursts_and_keeps_its_share() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let id = create(&here, "loss --percent 50 --correlation 80 --peers 10.0.0.2 --protocol icmp");
    // One whole cycle of the picks, in batches whose answers fit into a socket's usual buffer.
    let mut answered = Vec::new();
    for first in (0..2000).step_by(250) {
        let output = here.sh("ping -c 250 -l 250 -S 8000000 -W 1 -i 0.002 10.0.0.2 || true");
        let place = |line: &str| line.split_once("icmp_seq=")?.1.split(' ').next()?.parse::<u32>().ok();
        answered.extend(output.lines().filter_map(place).map(|place| first + place));
    }
    here.squall(&["destroy", &id]).exits(0);
    assert_eq!(number(&here.status(&id)["effect"]["touched"]), 1000.0);
    // Independent draws would make about 500 bursts.
    let bursts = answered.windows(2).filter(|pair| pair[1] > pair[0] + 1).count();
    assert!(answered.len() == 1000 && (98..=100).contains(&bursts), "{} in {bursts}", answered.len());
}

#[test]
#[ignore = "needs root"]
fn force_replaces_only_the_faults_on_the_same_interface() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let [replaced, kept] =
        ["eth0", "lo"].map(|name| blade(&here, &format!("loss --percent 100 --interface {name}")));
    let forced = "delay --time 1 --interface eth0 --force";
    here.squall(&words(&format!("create network {forced} --dry-run"))).exits(0);
    let ask = |flags: &str| here.squall(&words(&format!("create network {forced} --timeout 30s {flags}")));
    ask("--local-port abc").exits(2).says("--local-port");
    ask("--untrusted").exits(2).says("--yes");
    assert_ne!(ask(&format!("--uid {kept}")).code, Some(0));
    assert_eq!(here.status(&replaced)["status"], "active");
    blade(&here, forced);
    assert_eq!([replaced, kept].map(|id| here.status(&id)["status"].clone()), ["undone", "active"]);
    wait_until("packets get through", || pings(&here, "10.0.0.2"));
}

#[test]
fn a_parameter_that_could_not_be_honoured_is_refused_by_name() {
    for (kind, params, message) in [
        ("loss", "percent: 5, correlation: 100", "`correlation` of 100%"),
        ("delay", "delay: 1s, correlation: 20", "`correlation` has no effect without `jitter`"),
        ("reorder", "percent: 5, gap: 0", "`gap` is out of range"),
        ("partition", "protocol: icmp, sourcePorts: 80", "ICMP has no ports"),
        ("partition", "eitherPort: true, sourcePorts: 80", "`eitherPort` needs both"),
        ("partition", "sources: db", "`db` is not an address"),
        ("partition", "contains: ''", "write 1 to 128 bytes"),
    ] {
        let yaml = scenario(&format!(
            "faults: [{{name: f, duration: 1s, kind: net.{kind}, params: {{{params}}}}}]\n\
             probes: [{{type: tcp, address: '127.0.0.1:9'}}]"
        ));
        Sandbox::new().validate(yaml, &["--yes"]).exits(1).says(message);
    }
}
