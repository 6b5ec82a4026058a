//! The copies that a delay without netem sends must go nowhere that their originals could not.

use super::{counter, create, pings, serve_file};
use crate::support::{BINARY, Netns, Sandbox, wait_until};

/// Sends datagrams from one socket of the user `nobody`.
const BURST: &str =
    "setpriv --reuid 65534 bash -c 'exec 3>/dev/udp/10.0.0.2/9; for n in {1..50}; do echo $n >&3; done'";
/// Has bash send a datagram from a socket that stays open until bash ends.
const FROM_AN_OPEN_SOCKET: &str = "exec 3>/dev/udp/10.0.0.2/9; echo >&3";
/// Makes the kernel drop the packets that wait in its queue.
const REMOVE_A_HOOK: &str = "nft 'add table inet brief; add chain inet brief in { type filter hook input priority 0; }'; \
     nft delete table inet brief";
const DELAY: &str = "delay --delay 1m --destination-ports 9";

fn has_netem(side: &Sandbox) -> bool {
    side.shell("unshare --net tc qdisc add dev lo root netem").code == Some(0)
}

fn on_the_way_out(rule: &str) -> String {
    format!(
        "nft 'add table inet theirs; add chain inet theirs out {{ type filter hook output priority 0; }}; \
         add rule inet theirs out {rule}'"
    )
}

/// Ends a fault, and gives its side effect, which is empty if it had none.
fn side_effect(side: &Sandbox, id: &str) -> String {
    side.squall(&["destroy", id]).exits(0);
    side.status(id)["effect"]["sideEffect"].as_str().unwrap_or_default().to_owned()
}

#[test]
#[ignore = "needs root"]
fn no_copy_gets_past_a_policy_that_comes_during_the_delay() {
    let by_owner = "-A OUTPUT -m owner --uid-owner 65534 -j DROP";
    for (policy, then, reason) in [
        (on_the_way_out("meta skuid 65534 drop"), "true", "owner"),
        (on_the_way_out("udp dport 9 drop"), REMOVE_A_HOOK, ""),
        (on_the_way_out("meta skuid 65534 drop"), REMOVE_A_HOOK, "owner"),
        (format!("iptables-nft {by_owner}"), REMOVE_A_HOOK, "owner"),
        (format!("iptables-legacy {by_owner}"), REMOVE_A_HOOK, "owner"),
        ("ip rule add uidrange 65534-65534 lookup main".to_owned(), REMOVE_A_HOOK, "routing rule"),
    ] {
        let (near, far) = Netns::pair();
        let (here, there) = (near.sandbox(), far.sandbox());
        let has_netem = has_netem(&here);
        let id = create(&here, DELAY);
        // With netem, the firewall's refusal gets back to the sender.
        here.sh(&format!("{policy}; {BURST} || true; {then}"));
        let harm = side_effect(&here, &id);
        if has_netem || reason.is_empty() {
            assert_eq!(harm, "", "{policy}");
        } else {
            assert!(harm.starts_with("lost 50 packets") && harm.contains(reason), "{policy}: {harm}");
        }
        assert!(pings(&here, "10.0.0.2"));
        assert!(has_netem || counter(&there, "UdpNoPorts") == 0, "{policy}");
    }
}

#[test]
#[ignore = "needs root"]
fn the_firewall_still_tells_the_owners_of_open_sockets_apart() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    here.sh(&on_the_way_out("meta skuid 65534 drop"));
    let id = create(&here, DELAY);
    // Each socket stays open until the delay is over.
    let send = |user| {
        format!(
            "setpriv --reuid {user} bash -c 'exec 3>/dev/udp/10.0.0.2/9; for n in {{1..20}}; do echo >&3; done 2>&-; echo sent; exec sleep 60'"
        )
    };
    let _senders = [65533, 65534].map(|user| {
        let sender =
            here.start_command(here.command("sh").args(["-c", &format!("exec {} >{user}.log", send(user))]));
        wait_until("it has sent all", || here.shell(&format!("grep -q sent {user}.log")).code == Some(0));
        sender
    });
    assert_eq!(side_effect(&here, &id), "");
    assert!(pings(&here, "10.0.0.2"));
    assert!(has_netem(&here) || counter(&there, "UdpNoPorts") == 20);
}

#[test]
#[ignore = "needs root"]
fn no_copy_gets_past_the_filter_of_a_cgroup() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    let id = create(&here, DELAY);
    here.write("filtered.py", include_str!("filtered_cgroup.py"));
    here.write("send.sh", format!("{BURST} || true; bash -c '{FROM_AN_OPEN_SOCKET}; sh end.sh; true'"));
    here.write("end.sh", format!("{REMOVE_A_HOOK}; {BINARY} destroy {id}"));
    here.sh("/usr/bin/python3 filtered.py 'sh send.sh'");
    assert!(pings(&here, "10.0.0.2"));
    assert_eq!(counter(&there, "UdpNoPorts"), 0);
    assert!(has_netem(&here) || side_effect(&here, &id).contains("a cgroup filters"));
}

#[test]
#[ignore = "needs root"]
fn under_ipsec_tcp_data_stays_in_the_kernel_and_the_effect_says_so() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    let _server = serve_file(&here, 20_000);
    let id = create(&here, "delay --delay 50ms --source-ports 80");
    let download = || there.sh("curl -sf --noproxy '*' --max-time 20 -o got 10.0.0.1/file");
    download();
    here.sh("ip xfrm policy add dir out src 10.0.0.1 dst 10.0.0.2 proto tcp sport 80 action allow");
    download();
    let harm = side_effect(&here, &id);
    assert!(has_netem(&here) || (harm.contains("throughput") && harm.contains("IPsec")), "{harm}");
}

#[test]
#[ignore = "needs root"]
fn one_small_reply_on_each_of_two_connections_is_not_throttled() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    let _server =
        here.start_command(here.command("busybox").args(["nc", "-ll", "-p", "80", "-e", "echo", "hi"]));
    let ask = "timeout 20 bash -c 'cat </dev/tcp/10.0.0.1/80'";
    wait_until("the server answers", || there.shell(ask).code == Some(0));
    let id = here.sh(&format!(
        "setpriv --bounding-set -net_raw {BINARY} create net delay --delay 400ms --source-ports 80 --timeout 5m"
    ));
    assert_eq!(there.sh(&format!("{ask} & {ask}; wait")).lines().collect::<Vec<_>>(), ["hi"; 2]);
    assert_eq!(side_effect(&here, &id), "");
}

#[test]
#[ignore = "needs root"]
fn the_filter_of_another_cgroup_neither_throttles_a_sender_nor_loses_its_packets() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    let _server = serve_file(&here, 200_000);
    here.write("filtered.py", include_str!("filtered_cgroup.py"));
    let bystander = "touch filtered; exec timeout 60 sh -c 'until [ -e over ]; do sleep 0.05; done'";
    let _bystander = here.start_command(here.command("/usr/bin/python3").args(["filtered.py", bystander]));
    wait_until("the bystander is filtered", || here.shell("test -e filtered").code == Some(0));
    let id = create(&here, "delay --delay 50ms --source-ports 80");
    there.sh("curl -sf --noproxy '*' --max-time 20 -o got 10.0.0.1/file");
    let harm = side_effect(&here, &id);
    let id = create(&here, DELAY);
    here.write("end.sh", format!("{REMOVE_A_HOOK}; {BINARY} destroy {id}"));
    here.sh(&format!("bash -c '{FROM_AN_OPEN_SOCKET}; sh end.sh; true'"));
    here.write("over", "");
    wait_until("its cgroup is gone", || here.shell("test -e removed").code == Some(0));
    assert!(pings(&here, "10.0.0.2"));
    assert_eq!((harm.as_str(), counter(&there, "UdpNoPorts")), ("", 1));
}

#[test]
#[ignore = "needs root"]
fn a_closed_socket_loses_its_datagrams_only_to_a_rule_that_can_match_them() {
    let behind_a_jump = |tool: &str, from: &str| {
        format!("{tool} -N mesh; {tool} -A mesh -m owner --uid-owner 65534 -j DROP; {tool} -A {from} -j mesh")
    };
    let behind_a_map = "nft 'add table inet theirs; add chain inet theirs mesh; \
         add rule inet theirs mesh meta skuid 65534 drop'";
    for (policy, arrivals) in [
        (on_the_way_out("meta skuid 65534 tcp dport 9 drop"), 50),
        (on_the_way_out("meta priority 1:10 drop"), 50),
        (format!("{behind_a_map}; {}", on_the_way_out("udp dport vmap { 9 : jump mesh }")), 0),
        (behind_a_jump("iptables-nft", "OUTPUT -p tcp"), 50),
        (behind_a_jump("iptables-nft", "OUTPUT ! -p tcp"), 0),
        (behind_a_jump("iptables-legacy", "OUTPUT -p tcp"), 50),
        (behind_a_jump("iptables-legacy", "OUTPUT ! -p tcp"), 0),
        (behind_a_jump("ip6tables-legacy", "OUTPUT -p tcp"), 50),
    ] {
        let (near, far) = Netns::pair();
        let (here, there) = (near.sandbox(), far.sandbox());
        here.sh(&policy);
        let id = create(&here, DELAY);
        here.sh(&format!("{BURST} || true"));
        let harm = side_effect(&here, &id);
        assert!(pings(&here, "10.0.0.2"));
        assert_eq!(counter(&there, "UdpNoPorts"), arrivals, "{policy}: {harm}");
        assert!(arrivals == 0 || harm.is_empty(), "{policy}: {harm}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_datagram_reaches_the_firewall_with_its_whole_priority() {
    let (near, far) = Netns::pair();
    let (here, there) = (near.sandbox(), far.sandbox());
    here.sh(&on_the_way_out("meta skuid 65534 drop"));
    here.sh(&on_the_way_out("meta priority 1:10 drop"));
    let id = create(&here, DELAY);
    // The socket stays open until the delay is over.
    let script = "import contextlib, socket, subprocess, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
for priority in [0x10, 0x10010, 0x10011]:
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_PRIORITY, priority)
    with contextlib.suppress(PermissionError):
        sender.sendto(b'x', ('10.0.0.2', 9))
subprocess.run(sys.argv[1:], check=True)";
    here.write("send.py", script);
    here.sh(&format!("/usr/bin/python3 send.py {BINARY} destroy {id}"));
    assert!(pings(&here, "10.0.0.2"));
    assert_eq!(counter(&there, "UdpNoPorts"), 2);
}
