//! A SIGHUP that was ignored at the start stays ignored.

use crate::support::{BINARY, Sandbox, Server, Signal, Victim, free_address, signal, wait_until};

/// Whether the signal is in one of the masks of `/proc/PID/status`.
fn is_in_mask(pid: i32, mask: &str, signal: Signal) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let bits = status.lines().find_map(|line| line.strip_prefix(mask)).unwrap();
    u64::from_str_radix(bits.trim(), 16).unwrap() & 1 << (signal.as_raw() - 1) != 0
}

#[test]
fn a_run_under_nohup_goes_on_after_a_hangup() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    sandbox.write("a.yaml", victim.pause_scenario(&server, "10m"));
    let args = [BINARY, "run", "a.yaml", "--yes", "--allow-pid", &victim.pid];
    let mut run = sandbox.start_command(sandbox.command("nohup").args(args));
    run.wait_for_notice("`pause` started");
    signal(run.process.pid(), Signal::HUP);
    sandbox.squall(&["halt"]).exits(0);
    run.finish().exits(130).says("squall halt").never_says("SIGHUP");
}

#[test]
fn servers_and_background_processes_leave_sighup_ignored() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victim = Victim::new();
    sandbox.write("jobs/a.yaml", victim.pause_scenario(&server, "1s") + "schedule: {cron: '0 0 1 1 *'}");
    let commands = [
        (format!("daemon jobs --allow-pid {}", victim.pid), "\0daemon\0"),
        (format!("serve --listen {}", free_address()), "\0serve\0"),
        (
            format!("prepare proxy --name p --listen {} --upstream {}", free_address(), server.address),
            "\0hold\0",
        ),
        ("create exec --inject true --undo true".to_owned(), "\0watchdog\0"),
    ];
    for (args, word) in commands {
        let mut command = sandbox.command("nohup");
        command.arg(BINARY).args(args.split(' ')).env("METRICS_ADDR", free_address());
        let _started = sandbox.start_command(&mut command);
        // It is the last signal that gets a handler.
        let listens = |pid: &i32| is_in_mask(*pid, "SigCgt:", Signal::TSTP);
        wait_until(&format!("`{args}` handles signals"), || sandbox.processes(word).iter().any(listens));
        assert!(sandbox.processes(word).iter().all(|pid| is_in_mask(*pid, "SigIgn:", Signal::HUP)), "{args}");
    }
}
