//! Faults whose runner is killed, or whose container is paused or goes away.

use serde_json::Value;

use super::Bench;
use crate::support::{Signal, try_signal, wait_until};

const FAULTS: [&str; 6] = [
    "cpu hog --percent 5",
    "memory hog --size 8MB",
    "disk fill --size 2MB --path /data/big",
    "disk burn --size 1MB --path /data",
    "port occupy --port 9000",
    "process pause --pid 1",
];
const SMALL: &str = "--cpus 0.5 --tmpfs /data:size=8m";

impl Bench {
    pub(super) fn ended(&self, id: &str) -> Value {
        wait_until("no runner is left", || self.runners().is_empty());
        self.here.status(id)
    }

    /// The runners, by the PIDs that they have outside the lab.
    fn runners(&self) -> Vec<i32> {
        let others = [self.workers(), self.here.watchdogs()].concat();
        self.here.processes("squall\0").into_iter().filter(|pid| !others.contains(pid)).collect()
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn kill_9_leaves_nothing_in_a_container_even_if_it_is_paused() {
    let bench = Bench::new();
    bench.start("app", SMALL);
    for is_paused in [false, true] {
        for fault in FAULTS {
            bench.create("app", fault);
        }
        assert_eq!((bench.workers().len(), bench.is_stopped("app")), (5, true));
        if is_paused {
            bench.here.sh("docker pause app");
            bench.attempt("app", FAULTS[0]).exits(1).says("is paused");
        }
        bench.runners().into_iter().for_each(|pid| try_signal(pid, Signal::KILL));
        wait_until("all is undone", || bench.here.processes("squall\0").is_empty());
        if is_paused {
            bench.here.sh("docker unpause app");
        }
        assert_eq!((bench.inside("app", "ls -A /data").as_str(), bench.is_stopped("app")), ("", false));
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_fault_whose_container_goes_away_has_not_landed_and_frees_its_cgroups() {
    let bench = Bench::new();
    for ending in ["restart -t 0", "rm -f"] {
        bench.start("app", SMALL);
        let container = bench.inspect("app", ".Id");
        let ids = FAULTS.map(|fault| bench.create("app", fault));
        bench.here.sh(&format!("docker {ending} app"));
        for id in ids {
            let effect = &bench.ended(&id)["effect"];
            assert_eq!(effect["landed"], false, "{effect}");
            assert!(effect["detail"].as_str().unwrap().ends_with("container `app` has exited"), "{effect}");
        }
        assert_eq!(bench.workers(), [0; 0]);
        bench.here.shell("docker rm -f app");
        assert_eq!(bench.here.sh(&format!("find /sys/fs/cgroup -name {container}")), "");
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_worker_leaves_a_dead_container_without_being_told() {
    let bench = Bench::new();
    bench.start("app", SMALL);
    bench.create("app", FAULTS[0]);
    bench.runners().into_iter().for_each(|pid| try_signal(pid, Signal::STOP));
    bench.here.sh(&format!("kill -9 {}", bench.inspect("app", ".State.Pid")));
    wait_until("the worker is gone", || bench.workers().is_empty());
}
