//! A delay must do nothing but delay. Without netem, these tests exercise Squall's own packet queue.

use super::{counter, create, serve_file};
use crate::support::{BINARY, Netns, Sandbox, Signal, number, scenario, signal, wait_until};

/// Fetches `/file` within a time that a sender who is held to a few packets for each round trip needs twice over.
fn download(side: &Sandbox, host: &str) {
    side.sh(&format!("curl -sfg --noproxy '*' --max-time 15 -o got http://{host}/file"));
}

#[test]
#[ignore = "needs root"]
fn an_outgoing_delay_does_not_throttle_a_large_reply() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    let _server = serve_file(&here, 4 << 20);
    let id = create(&here, "delay --delay 50ms --source-ports 80");
    for (client, host) in [(&there, "10.0.0.1"), (&there, "[fd00::1]"), (&here, "127.0.0.1")] {
        download(client, host);
        assert!(client.read("got") == here.read("file"), "{host}");
    }
    here.squall(&["destroy", &id]).exits(0);
    let effect = &here.status(&id)["effect"];
    assert!(effect["sideEffect"].is_null() && number(&effect["measured"]) >= 45.0, "{effect}");
}

#[test]
#[ignore = "needs root"]
fn a_delayed_packet_is_still_translated_and_finds_a_link_local_peer() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    let _servers = [&here, &there].map(|side| serve_file(side, 1000));
    here.sh("nft 'add table inet nat; add chain inet nat out { type nat hook output priority -100; }; \
         add rule inet nat out tcp dport 81 redirect to :80'; ip address add fe80::1/64 dev eth0 nodad");
    there.sh("ip address add fe80::2/64 dev eth0 nodad");
    create(&here, "delay --delay 1ms --destination-ports 80-81");
    for host in ["10.0.0.2:81", "[fe80::2%25eth0]", "[fd00::2]:81", "10.0.0.2", "[fd00::2]"] {
        download(&here, host);
    }
}

#[test]
#[ignore = "needs root"]
fn waiting_packets_arrive_once_however_a_hook_goes_away() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    for (direction, sender, receiver, host) in [("out", &here, &there, 2), ("in", &there, &here, 1)] {
        let arrived = || [counter(receiver, "UdpNoPorts"), counter(receiver, "Udp6NoPorts")];
        let delay = create(&here, &format!("delay --delay 4s --direction {direction} --destination-ports 9"));
        let others = [0; 2].map(|_| create(&here, "loss --percent 5 --peers 10.0.0.9"));
        here.sh(
            "nft 'add table inet theirs; add chain inet theirs in { type filter hook input priority 0; }'",
        );
        let removals: [&dyn Fn(); 3] = [
            &|| drop(here.squall(&["destroy", &others[0]]).exits(0)),
            &|| {
                let runner = here.runner_of(&others[1]);
                signal(runner, Signal::KILL);
                wait_until("its table is gone", || {
                    !here.sh("nft list tables").contains(&format!("-{runner}-"))
                });
            },
            &|| drop(here.sh("nft delete table inet theirs")),
        ];
        let before = arrived();
        for remove in removals {
            for address in [format!("10.0.0.{host}"), format!("fd00::{host}")] {
                sender.sh(&format!("bash -c 'for n in {{1..25}}; do echo $n >/dev/udp/{address}/9; done'"));
            }
            remove();
        }
        here.squall(&["destroy", &delay]).exits(0);
        let expected = before.map(|count| count + 75);
        wait_until("all have arrived", || arrived().iter().sum::<u64>() >= expected.iter().sum());
        assert_eq!(arrived(), expected, "{direction}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_delay_that_has_to_throttle_does_not_blame_the_service() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let has_netem = here.shell("unshare --net tc qdisc add dev lo root netem").code == Some(0);
    let _server = serve_file(&here, 1 << 20);
    here.sh("ip link set lo mtu 1500");
    here.write(
        "slow.yaml",
        scenario(
            "faults: [{name: far, kind: net.delay, duration: 1s, params: {delay: 200ms, sourcePorts: 80}}]\n\
             probes: [{type: cmd, command: 'curl -s --noproxy \"*\" -m 0.8 -o /dev/null 127.0.0.1/file'}]\n\
             hypotheses: [error_rate < 1%]",
        ),
    );
    let run = here.shell(&format!("setpriv --bounding-set -net_raw {BINARY} run slow.yaml --yes"));
    if has_netem {
        run.exits(3);
    } else {
        run.exits(4).says("may not be to blame").says("CAP_NET_RAW");
    }
}

#[test]
#[ignore = "needs root"]
fn the_longest_packets_on_loopback_wait_in_each_delay_whatever_becomes_of_their_priority() {
    let (near, _far) = Netns::pair();
    // Each has a journal of its own, so both may delay the same packets.
    let sides = [near.sandbox(), near.sandbox()];
    let here = &sides[0];
    // With netem, a packet passes only one fault's device.
    let has_netem = here.shell("unshare --net tc qdisc add dev lo root netem").code == Some(0);
    let _server = serve_file(here, 4 << 20);
    let delays = sides.iter().take(if has_netem { 1 } else { 2 });
    let delays: Vec<_> =
        delays.map(|side| (side, create(side, "delay --delay 10ms --source-ports 80"))).collect();
    download(here, "127.0.0.1");
    here.sh(
        "nft 'add table inet theirs; add chain inet theirs out { type filter hook output priority 0; }; \
         add rule inet theirs out meta priority set 0'",
    );
    download(here, "[::1]");
    assert!(here.read("got") == here.read("file"));
    for (side, id) in delays {
        side.squall(&["destroy", &id]).exits(0);
        let effect = &side.status(&id)["effect"];
        // No packet has more than 64 KiB of either download.
        assert!(number(&effect["touched"]) >= if has_netem { 64.0 } else { 128.0 }, "{effect}");
        assert!(
            !effect["detail"].to_string().contains("at once") && effect["sideEffect"].is_null(),
            "{effect}"
        );
    }
}
