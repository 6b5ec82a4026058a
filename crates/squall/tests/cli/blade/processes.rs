//! ChaosBlade's ways to choose and signal processes.

use super::{blade, code_of};
use crate::support::{Sandbox, Victim, is_running, wait_until};

fn create(sandbox: &Sandbox, fault: &str) -> String {
    blade(sandbox, &format!("create process {fault}")).exits(0).json()["result"].as_str().unwrap().to_owned()
}

#[test]
fn a_list_of_pids_is_one_fault_and_leaves_out_what_is_excluded() {
    let sandbox = Sandbox::new();
    let victims = [Victim::new(), Victim::with_argument("612"), Victim::new()];
    let stopped = || victims.each_ref().map(Victim::is_stopped);
    let list = victims.each_ref().map(|victim| victim.pid.as_str()).join(",");
    let id = create(&sandbox, &format!("stop --pid {list},4194400-4194500 --exclude-process 612"));
    assert_eq!(stopped(), [true, false, true]);
    blade(&sandbox, &format!("destroy {id}")).exits(0);
    assert_eq!(stopped(), [false; 3]);

    assert_eq!(code_of(blade(&sandbox, &format!("create process stop --pid {list},4194400"))), 47001);
    assert_eq!(stopped(), [false; 3]);
    let id = create(&sandbox, &format!("kill --signal 19 --pid {list},4194400 --ignore-not-found"));
    assert_eq!(stopped(), [true; 3]);
    blade(&sandbox, &format!("destroy {id}")).exits(0);
    assert_eq!(stopped(), [false; 3]);
}

#[test]
#[ignore = "needs root and Python"]
fn a_range_of_ports_takes_every_listener_in_it() {
    let namespace = crate::support::Netns::new();
    let sandbox = namespace.sandbox();
    let script = "import socket, sys, time; s = socket.create_server(('127.0.0.1', int(sys.argv[1]))); time.sleep(600)";
    let mut servers = ["7001", "7003", "7005"]
        .map(|port| sandbox.start_command(sandbox.command("python3").args(["-c", script, port])));
    wait_until("they listen", || sandbox.sh("ss -Hltn").lines().count() == 3);
    create(&sandbox, "kill --local-port 7000-7004");
    assert_eq!(servers.each_mut().map(|server| server.process.has_exited()), [true, true, false]);
}

#[test]
fn a_missing_process_that_is_ignored_is_a_success_that_has_not_landed() {
    let sandbox = Sandbox::new();
    for action in ["kill", "stop"] {
        let id = create(&sandbox, &format!("{action} --pid 4194400 --ignore-not-found"));
        let status = sandbox.status(&id);
        assert!(status["effect"]["landed"] == false && status["status"] == "undone", "{status}");
        blade(&sandbox, &format!("destroy {id}")).exits(0);
        let words = ["create", "process", action, "--pid", "4194400", "--ignore-not-found"];
        sandbox.squall(&words).exits(0).says("has not landed").never_says("is active");
    }
}

#[test]
fn a_signal_that_asks_for_a_reload_is_not_followed_by_a_kill() {
    let sandbox = Sandbox::new();
    let script = "trap 'echo hup >>got' HUP; trap 'echo rt >>got' 37; trap '' USR1; \
                  trap : TSTP TTIN TTOU; echo $$ >pid; while :; do sleep 0.05; done";
    let _server = sandbox.start_command(sandbox.command("sh").args(["-c", script]));
    let pid = sandbox.pid_in("pid");
    for (signal, got, has_landed) in
        [("1", "hup\n", true), ("RTMIN+3", "hup\nrt\n", true), ("usr1", "hup\nrt\n", false)]
    {
        let id = create(&sandbox, &format!("kill --pid {pid} --signal {signal}"));
        wait_until("it has the signal", || sandbox.read("got") == got);
        assert_eq!(sandbox.status(&id)["effect"]["landed"], has_landed, "{signal}");
    }
    // A handler is no safeguard, since the usual one tidies up and then stops the process.
    for signal in ["TSTP", "TTIN", "22"] {
        let line = format!("create process kill --pid {pid} --signal {signal}");
        blade(&sandbox, &line).exits(1).says("stopped for good");
    }
    blade(&sandbox, &format!("create process kill --pid {pid} --signal 65")).exits(1).says("is not a signal");
    assert!(is_running(pid));
}

/// Whether a signal lands in a program that blocks HUP and then runs `then`. `launcher` is the command that starts it.
fn lands(launcher: &str, then: &str, signal: &str) -> bool {
    let sandbox = Sandbox::new();
    let script = format!(
        "import os, signal, time\nsignal.pthread_sigmask(signal.SIG_BLOCK, [1])\n\
         open('pid', 'w').write(os.readlink('/proc/self') + '\\n')\nwhile True: {then}"
    );
    sandbox.write("app.py", &script);
    let line = format!("exec {launcher} python3 app.py");
    let _app = sandbox.start_command(sandbox.command("sh").args(["-c", &line]));
    let pid = sandbox.pid_in("pid");
    wait_until("it waits", || sandbox.read(&format!("/proc/{pid}/status")).contains("State:\tS"));
    let id = create(&sandbox, &format!("kill --pid {pid} --signal {signal}"));
    sandbox.status(&id)["effect"]["landed"] == true
}

#[test]
#[ignore = "needs root and Python"]
fn a_blocked_signal_lands_only_if_it_is_read() {
    let as_init = "unshare --pid --fork --kill-child";
    let seen = [
        lands("", "time.sleep(600)", "HUP"),
        lands("", "signal.sigwait([1])", "HUP"),
        lands(as_init, "signal.sigwait([1])", "HUP"),
        lands(as_init, "signal.sigwait([1])", "USR1"),
    ];
    assert_eq!(seen, [false, true, true, false]);
}

#[test]
#[ignore = "needs root"]
fn a_range_of_pids_takes_several_processes_only_if_that_is_confirmed() {
    // In a PID namespace, the range can hold nothing but this test's own processes.
    let sandbox = Sandbox::new();
    let attempt = |flags: &str| {
        sandbox.shell(&format!(
            "unshare --pid --fork --mount-proc sh -c 'sleep 60 & sleep 60 & {} create process kill {flags}; exit $?'",
            crate::support::BINARY
        ))
    };
    attempt("--pid 2-3 --dry-run").exits(2).says("2 processes").says("--yes");
    attempt("--pid 2-3").exits(2).says("--yes");
    for flags in ["--pid 2-3 --yes", "--pid 2-3 --count 2", "--pid 2,3", "--pid 1-2"] {
        attempt(&format!("{flags} --dry-run")).exits(0);
    }
}
