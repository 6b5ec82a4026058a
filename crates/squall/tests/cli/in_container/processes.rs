//! Processes and ports, as the container sees them.

use super::Bench;
use crate::support::wait_until;

impl Bench {
    pub(super) fn is_stopped(&self, name: &str) -> bool {
        let pid = self.inspect(name, ".State.Pid");
        self.here.sh(&format!("cat /proc/{pid}/status")).contains("T (stopped)")
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn selectors_see_only_the_containers_processes() {
    let bench = Bench::new();
    bench.start("app", "");
    bench.start("other", "");
    for selector in ["--pid 1", "--port 8080", "--match httpd"] {
        let id = bench.create("app", &format!("process pause {selector}"));
        assert_eq!([bench.is_stopped("app"), bench.is_stopped("other")], [true, false]);
        bench.destroy(&id);
        assert!(!bench.is_stopped("app"));
    }
    let outer = bench.inspect("app", ".State.Pid");
    bench.attempt("app", &format!("process pause --pid {outer} --dry-run")).says("no match");

    // Sharing a PID namespace does not make its processes the container's.
    bench.start("open", "--pid host");
    bench.attempt("open", "process pause --pid 1 --dry-run").says("no match");
    bench.attempt("open", "process pause --match dockerd --dry-run").says("no match");
    bench.attempt("open", "process pause --match httpd --dry-run").exits(0).says("in container `open`");

    bench.attempt("app", "process kill --pid 1 --signal KILL").exits(0);
    wait_until("it has exited", || bench.inspect("app", ".State.ExitCode") == "137");
    assert_eq!(bench.inspect("other", ".State.Running"), "true");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_port_is_held_in_its_container_alone() {
    let bench = Bench::new();
    bench.start("one", "");
    bench.start("two", "");
    let holds = |name| bench.inside(name, "netstat -ltn").contains("127.0.0.1:9000");
    let first = bench.create("one", "port occupy --port 9000");
    assert_eq!(
        [holds("one"), holds("two"), bench.here.sh("ss -ltn").contains(":9000")],
        [true, false, false]
    );
    let second = bench.create("two", "port occupy --port 9000");
    bench.attempt("one", "port occupy --port 9000").says(&first);
    bench.attempt("one", "port occupy --port 8080").exits(1).says("already in use");
    bench.destroy(&first);
    assert_eq!([holds("one"), holds("two")], [false, true]);
    bench.destroy(&second);
}
