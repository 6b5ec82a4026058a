//! Containers of containerd, which is the one in the Docker lab, in a namespace of its own.

use crate::blade::blade;
use crate::support::{DockerLab, Finished, Sandbox, wait_until};

const IMAGE: &str = "docker.io/lab/busybox:latest";

struct Bench {
    here: Sandbox,
    _lab: DockerLab,
}

impl Bench {
    fn new() -> Self {
        let lab = DockerLab::up();
        lab.sandbox().sh("docker save lab/busybox | ctr -n shop images import -");
        let here = lab.sandbox().with_env("CONTAINERD_ADDRESS", "/run/containerd/containerd.sock");
        Self { here, _lab: lab }
    }

    fn start(&self, id: &str, options: &str) {
        self.here.sh(&format!("ctr -n shop run -d --null-io {options} {IMAGE} {id}"));
        wait_until("it listens", || self.inside(id, "ip link set lo up; netstat -ltn").contains(":8080"));
    }

    fn pid(&self, id: &str) -> String {
        self.here.sh(&format!("ctr -n shop tasks ls | awk '$1 == \"{id}\" {{print $2}}'"))
    }

    fn inside(&self, id: &str, script: &str) -> String {
        self.here.sh(&format!("nsenter -t {} -m -n -p -r -w /bin/sh -c '{script}; true' 2>&1", self.pid(id)))
    }

    fn attempt(&self, id: &str, fault: &str) -> Finished {
        let line = format!("create {fault} --in-container containerd://shop/{id} --timeout 2m");
        self.here.squall(&line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn create(&self, id: &str, fault: &str) -> String {
        self.attempt(id, fault).exits(0).stdout.trim_end().to_owned()
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn each_family_of_faults_acts_inside_and_is_undone() {
    let bench = Bench::new();
    let here = &bench.here;
    here.sh("echo '127.0.0.1 localhost' >hosts; mkdir small; mount -t tmpfs -o size=8m tmpfs small");
    let mounts = [("hosts", "/etc/hosts"), ("small", "/data")].map(|(from, to)| {
        format!("--mount type=bind,src={},dst={to},options=rbind:rw", here.path(from).display())
    });
    // Its id is also a part of its namespace's name, and so of its neighbour's cgroup.
    bench.start("s", &mounts.join(" "));
    bench.start("other", "--label role=spare");
    let workers = "grep -c . /sys/fs/cgroup/cpu/shop/s/cgroup.procs";
    let look = |script: &str| if script == workers { here.sh(script) } else { bench.inside("s", script) };
    for (fault, script) in [
        ("file add --path /mark", "ls /"),
        ("file move --path /www/index.html --to /data", "ls /www /data"),
        ("process pause --port 8080", "ps -o stat | grep -c T"),
        ("port occupy --port 81", "netstat -ltn | grep -c :81"),
        ("dns override --domains db.test --address 10.0.0.9", "cat /etc/hosts"),
        ("disk fill --path /data --size 1MB", "df /data"),
        ("net partition --ports 8080 --interface lo", "timeout 2 wget -qO- 127.0.0.1:8080 2>/dev/null"),
        ("cpu hog --percent 5 --workers 1", workers),
        ("memory hog --size 2MB", workers),
    ] {
        let before = look(script);
        let id = bench.create("s", fault);
        assert_ne!(look(script), before, "{fault}");
        here.squall(&["destroy", &id]).exits(0);
        wait_until(&format!("{fault} is undone"), || look(script) == before);
    }
    let all = bench.attempt("s", "process pause --command httpd --count all --dry-run").exits(0);
    assert_eq!(all.stdout.matches("target:").count(), 1, "{}", all.stdout);

    // The undo finds containerd without the variable, and the file in the container's next life.
    let id = bench.create("s", "file add --path /mark");
    here.kill_with_watchdog(here.processes("\0hold\0")[0]);
    here.sh("ctr -n shop tasks delete --force s; ctr -n shop tasks start -d --null-io s");
    assert!(bench.inside("s", "ls /").contains("mark"));
    here.sh(&format!("CONTAINERD_ADDRESS=/nonexistent {} destroy {id}", crate::support::BINARY));
    assert!(!bench.inside("s", "ls /").contains("mark"));
}

#[test]
#[ignore = "needs root and Docker"]
fn grants_and_identity_are_checked_and_a_container_can_be_removed() {
    let bench = Bench::new();
    let here = &bench.here;
    bench.start("web", "--label role=front");
    let shared = format!("--with-ns network:/proc/{}/ns/net", bench.pid("web"));
    here.sh(&format!("ctr -n shop run -d --null-io {shared} {IMAGE} side sleep 600"));
    let untrusted = "--untrusted --yes --dry-run --allow-container";
    let grant = "--allow-container containerd://shop/web";
    bench.attempt("web", &format!("file add --path /a {untrusted} web")).exits(2).says(grant);
    bench.attempt("web", &format!("file add --path /a {untrusted} containerd://shop/*")).exits(0);
    bench
        .attempt("role=front", &format!("file add --path /a {untrusted} containerd://*/role=front"))
        .exits(2)
        .says(grant);
    bench
        .attempt("side", &format!("net loss --percent 5 {untrusted} containerd://*/side"))
        .exits(2)
        .says(grant);
    bench.attempt("nobody", "file add --path /a").exits(1).says("there is no running container");
    here.shell(&format!(
        "unshare --pid --fork --mount-proc {} create file add --path /a --in-container containerd://shop/web",
        crate::support::BINARY
    ))
    .exits(1)
    .says("here that is no process of it");

    here.sh("ln -s /run/containerd/containerd.sock c.sock");
    let flags = "--container-runtime containerd --container-namespace shop --cri-endpoint";
    let cri = |action: &str| blade(here, &format!("create cri {action} {flags} c.sock"));
    blade(here, &format!("create cri file add --filepath /a --container-id web {flags} none.sock"))
        .exits(1)
        .says("no containerd listens");
    cri("file add --filepath /mark --container-label-selector role=front").exits(0);
    assert!(bench.inside("web", "ls /").contains("mark"));
    blade(here, "destroy cri file add").exits(0);
    cri("container remove --container-id side --force").exits(1).says("pass `--yes`");
    cri("container remove --container-id side --yes").exits(1).says("is running");
    cri("container remove --container-id side --yes --force").exits(0);
    assert_eq!(here.sh("ctr -n shop containers ls -q; ctr -n shop tasks ls -q"), "web\nweb");
    wait_until("its snapshot is collected", || !here.sh("ctr -n shop snapshots ls").contains("side"));
}
