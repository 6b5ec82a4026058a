//! Blocked lookups and overridden names, only where scratch files are mounted over the resolver's.

use crate::support::{DockerLab, Netns, Sandbox, Signal, Started, scenario, signal, transcript, wait_until};

/// A hosts file whose last line has no newline.
const HOSTS: &str =
    "127.0.0.1 localhost\n10.1.1.1\tDB.test  cache.test # db.test\nfd00::9 db.test\n10.1.1.2 last.test";
const OVERRIDE: &str = "dns override --domains db.test --domains last.test --address 10.9.9.9 --timeout 5m";

/// A DNS server and client. With the argument `serve` it answers on loopback, with 10.7.7.7 for names under `test`.
/// With a name and transports as arguments, it asks for the name and prints the result of each query.
const DNS: &str = r#"
import socket, sys, threading
def answer(query):
    end = query.index(0, 12) + 5
    known = query[:end - 5].lower().endswith(b'\4test')
    record = b'\xc0\x0c\0\1\0\1\0\0\0\0\0\4\x0a\7\7\7' * (known and query[end - 3] == 1)
    return query[:2] + bytes([0x81, 0x80 if known else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0]) + query[12:end] + record
def udp(server):
    while True:
        query, peer = server.recvfrom(512)
        server.sendto(answer(query), peer)
def tcp(server):
    while True:
        with server.accept()[0] as peer:
            reply = answer(peer.recv(512)[2:])
            peer.send(bytes([0, len(reply)]) + reply)
def made(host, transport):
    return socket.socket(socket.AF_INET6 if ':' in host else socket.AF_INET,
                         socket.SOCK_DGRAM if transport == 'udp' else socket.SOCK_STREAM)
if sys.argv[1] == 'serve':
    for host in ['127.0.0.53', '::1']:
        for serve in [udp, tcp]:
            server = made(host, serve.__name__)
            server.bind((host, 53))
            if serve is tcp: server.listen()
            threading.Thread(target=serve, args=[server]).start()
    print('ready', file=sys.stderr, flush=True)
else:
    labels = b''.join(bytes([len(label)]) + label.encode() for label in sys.argv[1].split('.'))
    query = b'\0\7\1\0\0\1\0\0\0\0\0\0' + labels + b'\0\0\1\0\1'
    for transport in sys.argv[2:]:
        for host in ['127.0.0.53', '::1']:
            with made(host, transport) as client:
                client.settimeout(1)
                try:
                    client.connect((host, 53))
                    client.send(len(query).to_bytes(2, 'big') * (transport == 'tcp') + query)
                    print('answer' if client.recv(512) else 'nothing', end=' ')
                except socket.timeout: print('silence', end=' ')
                except OSError: print('error', end=' ')
"#;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Mounts scratch files over the resolver's, in the sandbox's own mount namespace.
fn with_scratch_files(here: Sandbox) -> Sandbox {
    let ours = std::fs::read_link("/proc/self/ns/mnt").unwrap();
    assert_ne!(here.sh("readlink /proc/self/ns/mnt"), ours.to_str().unwrap());
    here.write("hosts", HOSTS);
    here.write(
        "resolv.conf",
        "nameserver 127.0.0.53\nsearch nope.example corp.test\noptions timeout:1 attempts:1\n",
    );
    here.sh("for f in hosts resolv.conf; do mount --bind $f /etc/$f; test /etc/$f -ef $f; done");
    here
}

fn machine() -> (Netns, Sandbox, Started) {
    let netns = Netns::new();
    let here = with_scratch_files(netns.sandbox());
    here.write("dns.py", DNS);
    let mut server = here.start_command(here.command("/usr/bin/python3").args(["dns.py", "serve"]));
    server.wait_for_notice("ready");
    (netns, here, server)
}

/// Asks for a name over IPv4 and IPv6 on each transport that follows it in `question`, and returns the results.
fn ask(here: &Sandbox, question: &str) -> String {
    here.sh(&format!("/usr/bin/python3 dns.py {question}"))
}

/// Every address that the C library finds for a name.
fn resolve(here: &Sandbox, name: &str) -> String {
    here.sh(&format!("getent -A ahosts {name} | cut -d' ' -f1 | sort -u | xargs"))
}

#[test]
#[ignore = "needs root"]
fn a_block_stops_every_transport_in_silence_or_at_once() {
    let (_netns, here, _server) = machine();
    for (flag, outcome) in [("", "silence"), (" --reject", "error")] {
        assert_eq!(ask(&here, "a.test udp tcp"), ["answer"; 4].join(" "));
        let id = here.create(&words(&format!("dns block --timeout 5m{flag}")));
        assert_eq!(ask(&here, "a.test udp tcp"), [outcome; 4].join(" "));
        here.squall(&["destroy", &id]).exits(0);
        let effect = &here.status(&id)["effect"];
        assert!(effect["landed"] == true && effect["touched"].as_u64() >= Some(4), "{effect}");
        assert_eq!(here.sh("nft list ruleset"), "");
    }
}

#[test]
#[ignore = "needs root"]
fn only_the_excepted_names_resolve_in_any_case_and_with_a_search_domain() {
    let (_netns, here, _server) = machine();
    let long = format!("{0}.{0}.{0}.{1}.test", "a".repeat(63), "b".repeat(41));
    here.create(&words(&format!(
        "dns block --reject --except api --except Pay-1.test. --except {long} --timeout 5m"
    )));
    for name in ["pAY-1.TEST", "api.corp.test", &long] {
        assert_eq!(ask(&here, &format!("{name} udp")), "answer answer", "{name}");
    }
    for name in ["api.other.test", "x.pay-1.test", "pay-1.tests", "pay-2.test", &long.replace("b.", "c.")] {
        assert_eq!(ask(&here, &format!("{name} udp")), "error error", "{name}");
    }
    assert_eq!(["api", "web"].map(|name| resolve(&here, name)), ["10.7.7.7", ""]);
}

#[test]
#[ignore = "needs root"]
fn the_longest_list_of_exceptions_fits_and_a_longer_one_is_refused() {
    let (_netns, here, _server) = machine();
    let stem = vec!["a".repeat(54); 4].join(".");
    let create = |names: usize| {
        let except: String = (0..names).map(|number| format!(" --except {stem}.{number}")).collect();
        here.squall(&words(&format!("create dns block --reject --timeout 5m{except}")))
    };
    create(20).exits(1).says("too many");
    create(19).exits(0);
    assert_eq!(ask(&here, &format!("{stem}.18.corp.test udp")), "answer answer");
}

#[test]
#[ignore = "needs root"]
fn the_kernel_ends_a_block_whose_runner_is_killed_or_frozen() {
    let (_netns, here, _server) = machine();
    let id = here.create(&words("dns block --timeout 5m"));
    assert_eq!(resolve(&here, "a.test."), "");
    here.kill_with_watchdog(here.runner_of(&id));
    wait_until("the rules are gone", || here.sh("nft list ruleset").is_empty());

    here.create(&words("dns block --reject --timeout 3s"));
    here.processes("squall").into_iter().for_each(|pid| signal(pid, Signal::STOP));
    assert_eq!(resolve(&here, "a.test."), "");
    wait_until("its deadline has passed", || resolve(&here, "a.test.") == "10.7.7.7");
    assert_ne!(here.sh("nft list ruleset"), "");
}

#[test]
#[ignore = "needs root"]
fn a_dns_fault_needs_an_end_and_does_not_land_for_nothing() {
    let (_netns, here, _server) = machine();
    for fault in ["block", "override --domains a.test --address ::1"] {
        here.squall(&words(&format!("create dns {fault} --timeout none"))).exits(2).says("must have an end");
    }
    let yaml = scenario(
        "faults: [{name: f, kind: dns.block, duration: 500ms, params: {except: a.test}}]\n\
         probes: [{type: cmd, command: 'getent hosts a.test'}]\nhypotheses: [error_rate < 1%]",
    );
    here.run(&yaml, &["--yes"]).exits(4).says("no lookup was sent");

    let id = here.create(&words(OVERRIDE));
    here.write("hosts", "::1 rewritten\n");
    here.squall(&["destroy", &id]);
    assert_eq!(here.status(&id)["effect"]["landed"], false);
    assert_eq!(here.read("hosts"), "::1 rewritten\n");

    here.sh("mount -o remount,bind,ro /etc/hosts");
    here.squall(&words(&format!("create {OVERRIDE}"))).exits(1).says("must be writable");
}

#[test]
#[ignore = "needs root"]
fn an_override_wins_and_its_undo_keeps_what_is_not_its_own() {
    let (netns, here, _server) = machine();
    here.sh("chown 12:34 hosts; chmod 664 hosts");
    let id = here.create(&words(OVERRIDE));
    let found = || ["db.test", "last.test", "cache.test"].map(|name| resolve(&here, name));
    assert_eq!(found(), ["10.9.9.9", "10.9.9.9", "10.1.1.1"]);

    let again = words("create dns override --domains DB.test. --address ::1 --timeout 5m");
    here.squall(&again).says(&id);
    netns.sandbox().squall(&again).exits(1).says("already overrides `db.test`");
    let second = here.create(&words("dns override --domains cache.test --address fd00::5 --timeout 5m"));
    here.sh(r"printf '\n10.2.2.2 theirs # \377\n' >>hosts");
    here.squall(&["destroy", &id]).exits(0);
    assert_eq!(found()[1..], ["10.1.1.2", "fd00::5"]);
    here.squall(&["destroy", &second]).exits(0);
    let expected = [HOSTS.as_bytes(), b"\n10.2.2.2 theirs # \xff\n"].concat();
    assert_eq!(std::fs::read(here.path("hosts")).unwrap(), expected);
    assert_eq!(here.sh("stat -c '%a %u %g' /etc/hosts"), "664 12 34");
    assert_eq!(here.status(&id)["effect"]["measured"], 2.0);
}

#[test]
#[ignore = "needs root"]
fn the_hosts_file_comes_back_byte_for_byte_after_kill_9() {
    let (_netns, here, _server) = machine();
    let id = here.create(&words(OVERRIDE));
    assert_ne!(here.read("hosts"), HOSTS);
    signal(here.runner_of(&id), Signal::KILL);
    here.wait_for_status(&id, "undone");
    assert_eq!(here.read("hosts"), HOSTS);

    let id = here.create(&words(OVERRIDE));
    here.kill_with_watchdog(here.runner_of(&id));
    assert_ne!(here.read("hosts"), HOSTS);
    for _ in 0..2 {
        here.squall(&["destroy", &id]).exits(0);
        assert_eq!(here.read("hosts"), HOSTS);
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_block_in_a_container_reaches_dockers_own_resolver() {
    let lab = DockerLab::up();
    let here = with_scratch_files(lab.sandbox());
    here.sh("docker network create --internal shop
        for name in app db cache; do docker run -d --name $name --network shop lab/busybox; done");
    let finds = |from: &str, name: &str| {
        here.shell(&format!("docker exec {from} timeout 2 nslookup -type=a {name}. 127.0.0.11")).code
            == Some(0)
    };
    for flag in ["", " --reject"] {
        here.create(&words(&format!("dns block --in-container app --except cache --timeout 5m{flag}")));
        assert_eq!([finds("app", "db"), finds("app", "cache"), finds("cache", "db")], [false, true, true]);
        here.processes("\0hold\0").into_iter().for_each(|pid| signal(pid, Signal::KILL));
        wait_until("lookups work again", || finds("app", "db"));
        assert!(
            !here
                .sh("nsenter -n -t $(docker inspect -f '{{.State.Pid}}' app) nft list tables")
                .contains("squall")
        );
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn an_override_in_a_container_is_undone_however_it_ends_and_stays_inside() {
    let lab = DockerLab::up();
    let here = with_scratch_files(lab.sandbox());
    here.write("mounted", HOSTS);
    here.sh("docker run -d --name app --cap-add SYS_ADMIN lab/busybox
        docker run -d --name own -v $PWD/mounted:/etc/hosts lab/busybox
        docker run -d --name shares -v /etc/hosts:/etc/hosts lab/busybox");
    let content = |name: &str| here.sh(&format!("cat $(docker inspect -f '{{{{.HostsPath}}}}' {name})"));
    let create = |name: &str| {
        let id = here.create(&words(&format!("{OVERRIDE} --in-container {name}")));
        assert!(here.sh(&format!("docker exec {name} cat /etc/hosts")).starts_with("10.9.9.9 db.test #"));
        id
    };
    let before = content("app");
    create("app");
    here.processes("\0hold\0").into_iter().for_each(|pid| signal(pid, Signal::KILL));
    wait_until("the file is as before", || content("app") == before);
    for (name, action) in [("app", "restart"), ("own", "restart"), ("own", "stop")] {
        let id = create(name);
        here.sh(&format!("docker {action} -t0 {name}"));
        here.squall(&["destroy", &id]).never_says("left behind");
        assert_eq!(here.status(&id)["effect"]["landed"], false);
        assert!(!content(name).contains("squall"), "{name} {action}");
    }
    assert_eq!(here.read("mounted"), HOSTS);

    let endless = "create dns override --domains a.test --address ::1 --timeout none --in-container";
    here.squall(&words(&format!("{endless} shares"))).exits(2).says("must have an end");
    here.sh(r#"docker exec app sh -ec "umount /etc/hosts; ln -sf $PWD/mounted /etc/hosts""#);
    here.squall(&words(&format!("{endless} app"))).exits(1).says("no such file");
    assert_eq!([here.read("mounted"), here.read("hosts")], [HOSTS; 2]);
}

#[test]
fn a_dns_fault_is_checked_without_touching_anything() {
    let transcript = transcript!();
    for (kind, params, flags, exit) in [
        ("block", "", "", 2),
        ("override", "domains: a, address: '::1'", "", 2),
        ("override", "domains: [a, b_c.test.], address: 10.0.0.1", "--yes", 0),
        ("override", r#"domains: "a\n::2 b", address: '::1'"#, "--yes", 1),
        ("override", "domains: 'a b', address: '::1'", "--yes", 1),
        ("override", "domains: 10.0.0.1, address: '::1'", "--yes", 1),
        ("override", "domains: [], address: '::1'", "--yes", 1),
        ("override", "domains: a, address: b.test", "--yes", 1),
        ("block", "except: '*.test'", "--yes", 1),
    ] {
        let yaml = scenario(&format!(
            "faults: [{{name: f, duration: 1s, kind: dns.{kind}, params: {{{params}}}}}]\n\
             probes: [{{type: tcp, address: '127.0.0.1:9'}}]"
        ));
        let flags: Vec<&str> = flags.split_terminator(' ').collect();
        Sandbox::new().validate(yaml, &flags).exits(exit).record(&transcript);
    }
}
