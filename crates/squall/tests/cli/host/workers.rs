//! A worker's life: it is confirmed, watched, reaped, and never outlives its parent.

use std::process::Stdio;

use super::{Held, create, exists, one_fault, says, squall_after, status_of, worker_of};
use crate::support::{BINARY, Owned, Sandbox, Signal, is_running, signal, transcript, wait_until};

#[test]
fn a_worker_has_its_own_group_and_is_reaped_while_the_run_goes_on() {
    let sandbox = Sandbox::new();
    let yaml = one_fault("memory.hog", "size: 4MB").replace("recover: 500ms", "recover: 10m");
    let mut run = sandbox.start_run(&yaml, &[]);
    let worker = worker_of(run.process.pid());
    assert_eq!(status_of(worker, "NSpgid"), Some(worker.to_string()));
    wait_until("the worker is reaped", || !exists(worker));
    assert!(!run.process.has_exited());
}

#[test]
fn a_worker_ends_by_itself_when_its_stdin_closes() {
    use std::io::{BufRead, BufReader, Write};
    let sandbox = Sandbox::new();
    let (stdin, mut orders) = std::io::pipe().unwrap();
    let (reports, stdout) = std::io::pipe().unwrap();
    let mut worker = Owned::spawn(sandbox.command(BINARY).arg("worker").stdin(stdin).stdout(stdout));
    writeln!(orders, r#"{{"name": "cpu.hog", "job": {{"goal": {{"Each": 5}}, "workers": 1}}}}"#).unwrap();
    let mut reports = BufReader::new(reports).lines();
    assert!(reports.next().unwrap().unwrap().contains("Reading"));
    drop(orders);
    assert!(worker.wait().success());

    let mut never_ordered = Owned::spawn(sandbox.command(BINARY).arg("worker").stdin(Stdio::null()));
    assert!(never_ordered.wait().success());
}

#[test]
fn even_a_stopped_worker_goes_when_its_parent_is_killed() {
    let sandbox = Sandbox::new();
    let hog = Held::create(&sandbox, "cpu hog --percent 5");
    let worker = hog.worker();
    signal(worker, Signal::STOP);
    let effect = hog.record_when(|record| {
        says(&record["effect"]["detail"], "has not run") && record["effect"]["landed"] == false
    });
    signal(hog.holder(), Signal::KILL);
    wait_until(&format!("the worker of {effect} is gone"), || !is_running(worker));
}

#[test]
fn a_worker_that_dies_at_once_fails_the_fault_and_leaves_no_file() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    // Past this limit, of 1MB or 2MB depending on the shell, the kernel kills with SIGXFSZ.
    let mut squall = squall_after(&sandbox, "ulimit -c 0 && ulimit -f 2048");
    let failed = sandbox.start_command(squall.args(create("disk fill --size 3MB --path partial"))).finish();
    failed.exits(1).record(&transcript);
    assert!(!sandbox.has("partial"));
}

#[test]
fn status_tells_of_a_killed_worker_and_does_not_call_it_an_oom_kill() {
    let sandbox = Sandbox::new();
    let hog = Held::create(&sandbox, "memory hog --size 4MB");
    let worker = hog.worker();
    signal(worker, Signal::KILL);
    hog.record_when(|record| says(&record["error"], "its worker was killed by signal 9"));
    assert!(!exists(worker));
    hog.destroy();
}

#[test]
fn a_run_whose_worker_was_killed_does_not_pass() {
    let sandbox = Sandbox::new();
    let yaml = one_fault("disk.fill", "size: 64KB, path: made").replace("duration: 2s", "duration: 6s");
    let run = sandbox.start_run(&yaml, &["--yes"]);
    let worker = worker_of(run.process.pid());
    // Its second report confirms the fault, and a third shows that the second is out.
    wait_until("the file is made", || sandbox.has("made"));
    let writes = || {
        let io = std::fs::read_to_string(format!("/proc/{worker}/io")).unwrap();
        io.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse::<u32>().ok()).unwrap()
    };
    let so_far = writes();
    wait_until("the worker has confirmed", || writes() >= so_far + 3);
    signal(worker, Signal::KILL);
    run.finish().exits(4).says("then its worker was killed by signal 9");
    assert!(!sandbox.has("made"));
}
