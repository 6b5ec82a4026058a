//! `SQUALL_LOG` explains what Squall does, and changes nothing else.

use std::io::Write;
use std::process::Stdio;

use rustix::fs::{OFlags, fcntl_setfl};

use crate::support::{BINARY, Owned, Sandbox, Server, Signal, Victim, scenario, signal, wait_until};

#[test]
fn the_log_tells_of_admission_leases_and_the_verdict_and_holds_no_secret() {
    let server = Server::healthy();
    let yaml = scenario(&format!(
        "faults: [{{name: f, kind: exec, duration: 500ms, params: {{inject: 'echo ${{env:TOKEN}}', undo: 'true'}}}}]\n\
         probes: [{{url: 'http://{}/?key=${{env:TOKEN}}', interval: 25ms}}]\nhypotheses: [error_rate < 50%]",
        server.address
    ));
    let run = |filter| {
        Sandbox::new()
            .with_env("TOKEN", "s3cr3t-value")
            .with_env("SQUALL_LOG", filter)
            .run(&yaml, &[])
            .exits(0)
    };
    let all = run("trace").says("admitted").says("is on record").says("undoing lease").says("judged held");
    all.says("FaultStarted").never_says("s3cr3t-value").never_says("hyper");
    run("squall_engine=debug").says("FaultStarted").never_says("admitted");
    run("verbose").says("SQUALL_LOG is ignored").never_says("admitted");
}

#[test]
fn a_stderr_that_nobody_reads_does_not_hold_up_a_rollback() {
    let sandbox = Sandbox::new().with_env("SQUALL_LOG", "trace");
    let server = Server::healthy();
    let victim = Victim::new();
    sandbox.write("a.yaml", victim.pause_scenario(&server, "10m"));
    let (_unread, mut pipe) = std::io::pipe().unwrap();
    fcntl_setfl(&pipe, OFlags::NONBLOCK).unwrap();
    while pipe.write(b".").is_ok() {}
    fcntl_setfl(&pipe, OFlags::empty()).unwrap();

    let mut command = sandbox.command(BINARY);
    command.args(["run", "a.yaml", "--yes", "--allow-pid", &victim.pid]).stdout(Stdio::null()).stderr(pipe);
    let run = Owned::spawn(&mut command);
    wait_until("the victim is stopped", || victim.is_stopped());
    signal(run.pid(), Signal::TERM);
    wait_until("the victim runs again", || !victim.is_stopped());
}
