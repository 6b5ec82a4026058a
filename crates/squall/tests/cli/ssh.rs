//! Faults on other hosts, through the real `ssh` and a real `sshd` in namespaces of their own.

use crate::support::{Netns, Sandbox, Signal, Started, Victim, scenario, signal, transcript, wait_until};

/// The accounts of both sides. Their homes are on a filesystem that each side mounts for itself.
const ACCOUNTS: &str = "\
    printf 'root:x:0:0::/home/root:/bin/bash\\nann:x:4242:4242::/home/ann:/bin/sh\\nsshd:x:4243:4243::/run/sshd:/bin/false\\n' >passwd
    printf 'root:*:1::::::\\nann:*:1::::::\\n' >shadow; echo 'ann ALL=(ALL) NOPASSWD: ALL' >sudoers; chmod 440 sudoers
    for file in passwd shadow sudoers; do mount --bind $file /etc/$file; done
    mount -t tmpfs -o mode=755 none /home; mount -t tmpfs -o mode=755 none /run
    mkdir -p /home/root/.ssh /home/ann /run/sshd; chown ann /home/ann";

/// A runner's machine, whose SSH config has the hosts `one` and `two`. They are two accounts on another machine.
struct Hosts {
    near: Sandbox,
    far: Sandbox,
    sshd: Started,
    _namespaces: (Netns, Netns),
}

impl Hosts {
    fn up() -> Self {
        let namespaces = Netns::pair();
        let (near, far) = (namespaces.0.sandbox(), namespaces.1.sandbox());
        near.sh(&format!("{ACCOUNTS}; ssh-keygen -qt ed25519 -N '' -f key"));
        far.write("authorized", near.read("key.pub"));
        far.sh(&format!("{ACCOUNTS}; ssh-keygen -qt ed25519 -N '' -f key; cp authorized /home/authorized"));
        far.sh("echo 'printf Welcome' >/home/root/.bashrc");
        let folder = far.path("");
        let folder = folder.display();
        far.write(
            "sshd_config",
            format!("Port 2222\nHostKey {folder}/key\nPidFile none\nAuthorizedKeysFile /home/authorized\nStrictModes no\n"),
        );
        let flags = ["-D", "-f", &format!("{folder}/sshd_config"), "-E", &format!("{folder}/log")];
        let sshd = far.start_command(far.command("unshare").args(["--uts", "/usr/sbin/sshd"]).args(flags));
        wait_until("sshd listens", || far.read("log").contains("Server listening"));
        near.write("known_hosts", format!("[10.0.0.2]:2222,[10.0.0.3]:2222 {}", far.read("key.pub")));
        near.write(
            "config",
            format!(
                "Host one\n HostName 10.0.0.2\nHost two\n HostName 10.0.0.3\n User ann\n\
                 Host one two\n Port 2222\n RequestTTY force\n IdentityFile {}\n",
                near.path("key").display()
            ),
        );
        near.sh("install -m 600 config known_hosts /home/root/.ssh");
        Self { near, far, sshd, _namespaces: namespaces }
    }

    fn create(&self, words: &str) -> String {
        self.near.create(&words.split(' ').collect::<Vec<_>>())
    }

    /// The PID of the process that runs a fault as root on the far side. Its guard's command line has the fault's id.
    fn agent(&self) -> i32 {
        let is_ours = "[ /proc/$pid/ns/net -ef /proc/self/ns/net ]";
        let list = format!(
            "for pid in $(pgrep -f '^[^ ]* agent host fault$'); do if {is_ours}; then echo $pid; fi; done"
        );
        self.far.sh(&list).parse().unwrap()
    }

    fn files(&self, name: &str) -> String {
        self.far.sh(&format!("cd /home; find . -name '{name}' | sort"))
    }
}

fn fault(kind: &str, params: &str, scope: &str, duration: &str) -> String {
    scenario(&format!(
        "faults: [{{name: f, kind: {kind}, duration: {duration}, params: {{{params}}}, in: {{{scope}}}}}]\n\
         probes: [{{name: idle, type: cmd, command: 'true'}}]\nhypotheses: [error_rate < 50%]"
    ))
}

#[test]
fn wrong_places_and_missing_grants_are_refused_offline() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for (kind, params, scope, flags, exit) in [
        ("cpu.hog", "percent: 10", "ssh: localhost", "", 2),
        ("cpu.hog", "percent: 10", "ssh: [a, ann@b]", "--allow-target a --allow-target root@b", 2),
        ("cpu.hog", "percent: 10", "ssh: a", "--allow-target a:5432", 2),
        ("cpu.hog", "percent: 10", "ssh: a, sudo: true", "--allow-target a", 2),
        ("cpu.hog", "percent: 10", "ssh: a, sshKey: key", "--allow-target a", 2),
        ("cpu.hog", "percent: 10", "ssh: a", "--allow-target a --untrusted", 2),
        ("net.loss", "percent: 10", "ssh: a", "--allow-target a", 2),
        ("process.pause", "command: nginx", "ssh: a", "--allow-target a", 2),
        ("cpu.hog", "percent: 10", "nodes: {node: a}", "", 2),
        ("cpu.hog", "percent: 10", "nodes: {node: a, namespace: ops}", "--allow-node a", 2),
        ("cpu.hog", "percent: 10", "ssh: -oProxyCommand=id", "", 1),
        ("cpu.hog", "percent: 10", "ssh: [a, a]", "", 1),
        ("cpu.hog", "percent: 10", "ssh: []", "", 1),
        ("cpu.hog", "percent: 10", "ssh: ", "", 1),
        ("cpu.hog", "percent: 10", "ssh: a, container: db", "", 1),
        ("cpu.hog", "percent: 10", "sudo: true", "", 1),
        ("cpu.hog", "percent: 10", "nodes: {namespace: ops}", "", 1),
        ("docker.pause", "name: db", "ssh: a", "", 1),
    ] {
        let flags: Vec<_> = flags.split_whitespace().collect();
        sandbox.validate(fault(kind, params, scope, "1s"), &flags).exits(exit).record(&transcript);
    }
    let proxy = "proxies: [{name: db, upstream: 'db:5432', from: {ssh: a}}]";
    let yaml = format!("{}{proxy}", fault("tcp.refuse", "proxy: db", "", "1s").replace(", in: {}", ""));
    sandbox.validate(yaml, &[]).exits(1).says("does not take `ssh`");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_list_of_hosts_gets_the_binary_once_and_keeps_nothing_else() {
    let hosts = Hosts::up();
    let Hosts { near, far, .. } = &hosts;
    let add = |scope: &str| fault("file.add", "path: made", scope, "1s");
    let grants = ["--yes", "--allow-target", "one", "--allow-target", "two"];
    near.run(&add("ssh: [one, two]"), &grants[..3]).exits(2).says("--allow-target two");
    assert!(!far.read("log").contains("Accepted"));
    near.squall(&["create", "file", "add", "--path", "made", "--in-ssh", "10.0.0.2:2222"])
        .exits(1)
        .says("Permission denied")
        .says("`ssh -p 2222 10.0.0.2 true` must work");
    let keyed =
        ["create", "file", "add", "--path", "made", "--in-ssh", "ann@10.0.0.2:2222", "--in-ssh-key", "key"];
    near.squall(&[&keyed[..], &["--dry-run"]].concat()).exits(0).says("to which Squall is first sent");
    assert_eq!(hosts.files("*squall*"), "");

    let id = hosts.create("file add --path made --in-ssh one,two");
    assert_eq!(far.sh("stat -c %U /home/root/made /home/ann/made"), "root\nann");
    near.squall(&["destroy", &id]).exits(0);
    assert_eq!(hosts.files("made"), "");
    let copies = || far.sh("ls -i /home/*/.cache/squall/*");
    let sent = copies();
    assert_eq!(sent.lines().count(), 2);

    // Two logins look around and one runs the fault. Another after its end would shorten the measured recovery.
    let logins = || far.read("log").matches("Accepted").count();
    let before = logins();
    near.run(&add("ssh: one"), &grants).exits(0);
    assert_eq!(logins() - before, 3);
    near.run(&add("ssh: [one, two], count: 1"), &grants).exits(0).says("took effect in 1 of 1 host");
    assert_eq!(copies(), sent);
    near.run(&fault("file.delete", "path: absent", "ssh: one", "1s"), &grants).exits(1).says("in host `one`");
    assert_eq!(far.sh("find /home/*/.local/state/squall -mindepth 1"), "");

    let blade = "file add --filepath made --channel ssh --ssh-host 10.0.0.2 --ssh-port 2222 --ssh-user ann --ssh-key key";
    let id = hosts.create(&format!("{blade} --install-path /opt/blade --override-blade-release"));
    assert_eq!(hosts.files("made"), "./ann/made");
    near.squall(&["destroy", &id]).exits(0);

    // A name that has come to lead to another machine confirms nothing.
    let id = hosts.create("file add --path made --in-ssh one");
    let rename =
        |name: &str| far.sh(&format!("nsenter --uts --target {} hostname {name}", hosts.sshd.process.pid()));
    let name = rename("");
    rename("another");
    near.kill_with_watchdog(near.runner_of(&id));
    near.squall(&["recover"]).exits(5).says("it now leads to another");
    rename(&name);
    near.squall(&["recover"]).exits(0);

    // The undo needs no copy that was sent before.
    let id = hosts.create("file add --path made --in-ssh two");
    far.sh("rm -r /home/ann/.cache");
    near.kill_with_watchdog(near.runner_of(&id));
    near.squall(&["recover"]).exits(0);
    assert_eq!(hosts.files("made"), "");

    near.sh(": >/home/root/.ssh/known_hosts");
    near.run(&add("ssh: one"), &grants).exits(1).says("Host key verification failed");
}

#[test]
#[ignore = "needs root and sshd"]
fn a_fault_on_a_host_ends_whoever_is_killed_and_when_the_link_drops() {
    let hosts = Hosts::up();
    let Hosts { near, far, .. } = &hosts;
    let victim = Victim::new();
    let pause = format!("process pause --pid {} --in-ssh one --timeout 10m", victim.pid);

    let id = hosts.create(&pause);
    assert!(victim.is_stopped());
    near.kill_with_watchdog(near.runner_of(&id));
    wait_until("the agent has seen the runner go", || !victim.is_stopped());
    near.squall(&["recover"]).exits(0);

    // With the runner frozen, only the guard on the host can act.
    let id = hosts.create(&pause);
    let frozen: Vec<i32> = near.watchdogs().into_iter().chain([near.runner_of(&id)]).collect();
    frozen.iter().for_each(|pid| signal(*pid, Signal::STOP));
    signal(hosts.agent(), Signal::KILL);
    wait_until("the guard has seen the agent go", || !victim.is_stopped());
    frozen.iter().for_each(|pid| signal(*pid, Signal::CONT));
    near.squall(&["destroy", &id]).exits(0);

    let id = hosts.create(&pause);
    signal(hosts.agent(), Signal::STOP);
    wait_until("the guard has given the frozen agent up", || !victim.is_stopped());
    near.wait_for_status(&id, "failed");

    let yaml = fault("process.pause", &format!("pid: {}", victim.pid), "ssh: one", "15s");
    let mut run = near.start_run(&yaml, &["--allow-target", "one", "--allow-pid", &victim.pid]);
    run.wait_for_notice("`f` started");
    assert!(victim.is_stopped());
    far.sh(
        "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }'",
    );
    wait_until("the agent has missed its heartbeats", || !victim.is_stopped());
    far.sh("nft delete table inet cut");
    run.finish().exits(4);
    assert_eq!(near.report()["faultLog"][0]["effect"]["landed"], false);
}

#[test]
#[ignore = "needs root and sshd"]
fn a_partition_through_sudo_spares_the_link_on_any_port() {
    let hosts = Hosts::up();
    let near = &hosts.near;
    let reaches = || near.shell("ping -c1 -W1 10.0.0.3").code == Some(0);
    near.squall(&["create", "net", "partition", "--peers", "10.0.0.1", "--in-ssh", "two"])
        .exits(1)
        .says("--in-sudo");
    let id = hosts.create("net partition --peers 10.0.0.1 --in-ssh two --in-sudo");
    assert_eq!(std::fs::read_to_string(format!("/proc/{}/comm", hosts.agent())).unwrap(), "squall\n");
    assert!(!reaches());
    // The effect comes over the link, so this shows that the link lives.
    wait_until("the agent has reported the dropped ping", || near.status(&id)["effect"]["landed"] == true);
    near.squall(&["destroy", &id]).exits(0);
    assert!(reaches());
}
