//! Host faults with `in`, against a real engine, and seen from outside.

mod cgroup_v2;
mod compose;
mod containerd;
mod disk;
mod endings;
mod files;
mod hogs;
mod lists;
mod processes;

use serde_json::Value;

use crate::support::{DockerLab, Finished, Sandbox, scenario, transcript, wait_until};

const MB: f64 = (1 << 20) as f64;

/// An engine with the image `bare`, which holds one static program and nothing else.
struct Bench {
    here: Sandbox,
    lab: DockerLab,
}

impl Bench {
    fn new() -> Self {
        let lab = DockerLab::up();
        let here = lab.sandbox();
        // So that a container's own layer is on a small tmpfs too.
        here.sh("cd $(docker info -f '{{.DockerRootDir}}'); mount -t tmpfs -o size=32m tmpfs overlay2; mkdir overlay2/l");
        here.sh("tar -C /bin -c busybox | docker import - bare");
        Self { here, lab }
    }

    /// Starts a container whose PID 1 serves port 8080.
    fn start(&self, name: &str, options: &str) {
        self.here.sh(&format!("docker run -d --name {name} {options} bare /busybox httpd -f -p 8080 -h /"));
        wait_until("it listens", || self.inside(name, "netstat -ltn").contains(":8080"));
    }

    fn inside(&self, name: &str, applet: &str) -> String {
        self.here.sh(&format!("docker exec {name} /busybox {applet}"))
    }

    fn inspect(&self, name: &str, field: &str) -> String {
        self.here.sh(&format!("docker inspect -f '{{{{{field}}}}}' {name}"))
    }

    fn counter(&self, name: &str, controller: &str, file: &str) -> f64 {
        let id = self.inspect(name, ".Id");
        self.here.sh(&format!("cat /sys/fs/cgroup/{controller}/docker/{id}/{file}")).parse().unwrap()
    }

    fn attempt(&self, name: &str, fault: &str) -> Finished {
        let line = format!("create {fault} --in-container {name}");
        self.here.squall(&line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn create(&self, name: &str, fault: &str) -> String {
        self.attempt(name, &format!("{fault} --timeout 2m")).exits(0).stdout.trim_end().to_owned()
    }

    #[track_caller]
    fn destroy(&self, id: &str) -> Value {
        self.here.squall(&["destroy", id]).exits(0);
        self.here.status(id)["effect"].clone()
    }

    fn workers(&self) -> Vec<i32> {
        self.here.processes("\0worker\0")
    }
}

#[test]
fn the_containers_grant_covers_what_is_inside_but_gives_no_consent() {
    let transcript = transcript!();
    for (fault, flags, exit) in [
        ("process.pause, params: {pid: 1}", "--yes", 2),
        ("process.pause, params: {pid: 1}", "--allow-container=db", 0),
        ("port.occupy, params: {port: 80, address: 10.0.0.2}", "--allow-container=db", 0),
        ("disk.fill", "--allow-container=db", 2),
        ("memory.hog, params: {upTo: 50}", "--allow-container=db", 2),
    ] {
        let yaml = scenario(&format!(
            "faults: [{{name: f, duration: 1s, in: {{container: db}}, kind: {fault}}}]\n\
             probes: [{{type: tcp, address: '127.0.0.1:9'}}]"
        ));
        Sandbox::new().validate(yaml, &[flags]).exits(exit).record(&transcript);
    }
    Sandbox::new().squall(&["faults", "cpu.hog"]).record(&transcript);
    Sandbox::new().squall(&["faults", "http.latency"]).never_says("container");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_fault_that_cannot_enter_fails_and_acts_nowhere() {
    let bench = Bench::new();
    bench.start("app", "--tmpfs /tmp:size=8m");
    let outside = Sandbox::new().with_env("DOCKER_HOST", &bench.lab.host());
    for fault in [
        "cpu hog --percent 5",
        "memory hog --size 1MB",
        "disk fill --size 1MB",
        "disk burn --size 1MB",
        "port occupy --port 81",
        "process pause --pid 1",
        "process kill --pid 1",
    ] {
        bench.attempt("nobody", &format!("{fault} --dry-run")).says("there is no container `nobody`");
        let line = format!("create {fault} --in-container app --dry-run");
        outside.squall(&line.split(' ').collect::<Vec<_>>()).exits(1).says("here that is no process of it");
    }
    let read_only = format!(
        "unshare --mount sh -ec 'mount -o remount,bind,ro /sys/fs/cgroup/pids; \
         {} create cpu hog --percent 5 --timeout 5s --in-container app'",
        crate::support::BINARY
    );
    bench.here.shell(&read_only).exits(1).says("cannot join the cgroup");
    assert_eq!(bench.workers(), [0; 0]);

    let yaml = scenario(
        "services: [{name: web, command: 'sleep 60'}]\nprobes: [{type: cmd, command: 'true'}]\n\
         faults: [{name: f, kind: process.pause, duration: 1s, in: {container: app}, params: {service: web}}]",
    );
    bench.here.run(&yaml, &["--yes", "--allow-container=app"]).exits(1).says("remove `in`");
}
