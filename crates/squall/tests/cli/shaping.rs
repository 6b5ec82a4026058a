//! Faults that queue packets, between network namespaces of the test's own.

mod netem;

use crate::support::{
    BINARY, DockerLab, Netns, Sandbox, Signal, Started, number, scenario, signal, transcript, wait_until,
};

const RATE: f64 = 500.0 * 1024.0;

fn create(side: &Sandbox, fault: &str) -> String {
    side.create(&format!("net {fault} --timeout 5m").split(' ').collect::<Vec<_>>())
}

fn state(side: &Sandbox) -> String {
    side.sh("nft list ruleset; tc qdisc show; ip -brief link")
}

/// Serves `/file`, of one megabyte.
fn serve(side: &Sandbox, port: u16) -> Started {
    side.write("file", vec![7; 1 << 20]);
    let port = port.to_string();
    let home = side.path("");
    let server =
        side.start_command(side.command("busybox").args(["httpd", "-f", "-p", &port, "-h"]).arg(home));
    let fetch = format!("curl -s --noproxy '*' -o /dev/null 127.0.0.1:{port}");
    wait_until("the server listens", || side.shell(&fetch).code == Some(0));
    server
}

/// Downloads `/file`, and returns the speed in bytes a second.
fn download(side: &Sandbox, address: &str) -> f64 {
    let curl = "curl -sfg --noproxy '*' --max-time 20 -o /dev/null -w '%{speed_download}'";
    side.sh(&format!("{curl} http://{address}/file")).parse().unwrap()
}

fn finish(side: &Sandbox, id: &str) -> serde_json::Value {
    side.squall(&["destroy", id]).exits(0);
    side.status(id)["effect"].clone()
}

#[test]
#[ignore = "needs root"]
fn bandwidth_is_capped_each_way_in_both_families_beside_another_qdisc() {
    let (near, far) = Netns::pair();
    let here = near.sandbox();
    let there = far.sandbox();
    let _servers = [serve(&here, 80), serve(&there, 80)];
    here.sh("tc qdisc add dev eth0 root handle 7: tbf rate 1gbit burst 1mb limit 1mb");
    let before = state(&here);
    for (way, client, hosts) in
        [("out", &there, ["10.0.0.1", "[fd00::1]"]), ("in", &here, ["10.0.0.2", "[fd00::2]"])]
    {
        let id = create(&here, &format!("bandwidth --rate 500KB/s --direction {way}"));
        assert!(state(&here).contains("qdisc tbf 7: dev eth0"));
        for host in hosts {
            let speed = download(client, host);
            assert!(speed < RATE * 1.05, "{way} {host}: {speed}");
        }
        let effect = finish(&here, &id);
        assert!(
            (0.7..1.1).contains(&(number(&effect["measured"]) / RATE)) && effect["landed"] == true,
            "{effect}"
        );
        assert_eq!(state(&here), before);
    }
}

#[test]
#[ignore = "needs root"]
fn ssh_and_packets_that_were_not_chosen_never_enter_the_queue() {
    let (near, far) = Netns::pair();
    let here = near.sandbox();
    let there = far.sandbox();
    let _servers = [22, 81].map(|port| serve(&here, port));
    for choice in ["--exclude 81", "--ports 80", "--peers 10.0.0.9"] {
        let id = create(
            &here,
            &format!("bandwidth --rate 1KB/s --direction both {choice} --exclude fe80::/10,ff00::/8"),
        );
        for address in ["10.0.0.1:22", "[fd00::1]:22", "10.0.0.1:81"] {
            download(&there, address);
        }
        let effect = finish(&here, &id);
        assert!(
            effect["landed"] == false && effect["detail"].to_string().contains("no packet fitted"),
            "{effect}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn packets_that_still_wait_at_the_end_are_delivered() {
    let (near, far) = Netns::pair();
    let here = near.sandbox();
    let there = far.sandbox();
    let echoes = || there.sh("awk '/^Icmp: [0-9]/ {print $10}' /proc/net/snmp").parse::<u32>().unwrap();
    let id = create(&here, "bandwidth --rate 1KB/s --peers 10.0.0.2");
    let before = echoes();
    here.shell("ping -q -c 40 -l 40 -s 1000 -S 200000 -w 1 10.0.0.2");
    assert!(echoes() < before + 40);
    finish(&here, &id);
    assert!(echoes() >= before + 40);
}

#[test]
#[ignore = "needs root"]
fn two_faults_may_not_shape_the_same_packets() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    create(&here, "bandwidth --rate 1MB/s --peers 10.0.0.0/30");
    let before = state(&here);
    for choice in ["--peers 10.0.0.2", "--ports 80 --direction both"] {
        here.shell(&format!("{BINARY} create net bandwidth --rate 2MB/s {choice}"))
            .exits(2)
            .says("already shapes");
        wait_until("the refused one is gone", || state(&here) == before);
    }
    create(&here, "bandwidth --rate 2MB/s --peers 10.0.0.4");
    create(&here, "bandwidth --rate 2MB/s --peers 10.0.0.2 --direction in");
}

#[test]
#[ignore = "needs root"]
fn nothing_is_left_of_a_killed_fault_or_one_whose_device_is_taken() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let before = state(&here);
    let fault = "bandwidth --rate 1KB/s --direction both";
    signal(here.runner_of(&create(&here, fault)), Signal::KILL);
    wait_until("the watchdog has cleaned up", || state(&here) == before);

    here.kill_with_watchdog(here.runner_of(&create(&here, fault)));
    wait_until("the effect has ended", || here.sh("nft list ruleset").is_empty());
    assert!(state(&here).contains("squall"));
    // From another namespace than the fault's.
    here.sh(&format!("unshare --net {BINARY} recover"));
    assert_eq!(state(&here), before);

    let id = create(&here, fault);
    here.sh("ip link delete $(ip -brief link | grep -o -m1 '^squall[0-9a-f]*')");
    wait_until("the rest is removed", || state(&here) == before);
    wait_until("the reason is on record", || {
        here.status(&id).to_string().contains("someone else removed its queue")
    });
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_is_shaped_from_outside_and_may_exit_meanwhile() {
    let lab = DockerLab::up();
    let here = lab.sandbox();
    here.sh("docker run -d --name web lab/busybox");
    let ask = |format| here.sh(&format!("docker inspect -f '{{{{{format}}}}}' web"));
    let links = format!("nsenter --net --target {} ip -brief link", ask(".State.Pid"));
    let before = here.sh(&links);
    let fault = "bandwidth --rate 10KB/s --in-container web --direction in";
    let id = create(&here, fault);
    here.sh(&format!("ping -q -c 10 -l 10 -s 1400 -S 200000 {}", ask(".NetworkSettings.IPAddress")));
    assert!(here.sh(&links).contains("squall") && !here.sh("ip link").contains("squall"));
    assert_eq!(finish(&here, &id)["landed"], true);
    assert_eq!(here.sh(&links), before);

    let id = create(&here, fault);
    here.sh("docker kill web");
    wait_until("the fault has ended", || here.processes("").is_empty());
    assert!(here.status(&id).to_string().contains("has exited"));
    here.squall(&["recover"]).exits(0).never_says("network device");
}

#[test]
#[ignore = "needs root"]
fn a_kind_that_needs_netem_works_or_says_that_it_is_missing() {
    let (near, _far) = Netns::pair();
    let here = near.sandbox();
    let has_netem = here.shell("unshare --net tc qdisc add dev lo root netem").code == Some(0);
    let before = state(&here);
    for kind in ["duplicate", "corrupt", "reorder"] {
        let plan = here.squall(&["create", "net", kind, "--percent", "5", "--dry-run"]);
        if has_netem {
            plan.exits(0)
        } else {
            plan.exits(1).says("the kernel lacks netem")
        };
        assert_eq!(state(&here), before);
    }
}

#[test]
fn a_shape_that_would_do_nothing_or_too_much_is_refused() {
    let transcript = transcript!();
    for (kind, params) in [
        ("delay", "delay: 0s"),
        ("delay", "delay: 1s, jitter: 5s"),
        ("reorder", "percent: 5, delay: 2h"),
        ("duplicate", "percent: 0"),
        ("bandwidth", "rate: 9GB/s"),
    ] {
        let yaml = scenario(&format!(
            "faults: [{{name: f, duration: 1s, kind: net.{kind}, params: {{{params}}}}}]\n\
             probes: [{{type: tcp, address: '127.0.0.1:9'}}]"
        ));
        Sandbox::new().validate(yaml, &["--yes"]).exits(1).record(&transcript);
    }
}
