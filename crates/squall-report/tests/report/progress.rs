use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use squall_core::event::{Event, EventKind, Sink};
use squall_report::Progress;

use crate::html::assert_says;
use crate::runs::{Reply, Run, injecting, landed, secs, slowed};

const NEVER: Duration = Duration::from_secs(3600);
const IN_CHILD: &str = "SQUALL_TEST_PROGRESS_CHILD";

#[test]
fn plain_lines_follow_the_run() {
    let run = Run::unstarted("shop\u{1b}")
        .at(
            0.0,
            EventKind::ProxyListening {
                name: "pay".into(),
                listen: ":9001".into(),
                upstream: ":9000".into(),
            },
        )
        .at(0.0, EventKind::ServiceStarting { name: "shop".into() })
        .at(0.4, EventKind::ServiceReady { name: "shop".into() });
    let second = Run::new("again")
        .probe("api", |at| if injecting(at) { Reply::Failed("status 503") } else { Reply::Ok(5.0) })
        .fault("slow", 3.0, 9.0, landed())
        .at(5.0, EventKind::Warning { message: "unseen".into() })
        .at(8.9, EventKind::Aborted { reason: "too many errors".into() });
    let (reader, writer) = io::pipe().unwrap();
    let mut progress = Progress::to_writer(writer, NEVER);
    run.events().iter().chain(&second.events()).for_each(|event| progress.event(event));
    progress.finish();
    let expected = r"   0.0s  run       shop\u{1b} (seed 424242)
   0.0s  proxy     `pay` forwards :9001 to :9000
   0.0s  service   `shop` is starting
   0.4s  service   `shop` is ready
   0.4s  run       finished
   0.0s  run       again (seed 424242)
   0.0s  baseline  for 3s
   3.0s  inject    for 6s (baseline so far: 60 samples, 0 failed)
   3.0s  fault     `slow` started: delay requests by 300ms
   8.9s  abort     too many errors
   9.0s  fault     `slow` ended and was rolled back
  13.0s  recover   for 5s (inject so far: 200 samples, 200 failed)
  18.0s  run       finished (recover: 100 samples, 0 failed)
";
    assert_eq!(io::read_to_string(reader).unwrap(), expected);
}

#[test]
fn a_quiet_run_has_a_heartbeat() {
    let (reader, writer) = io::pipe().unwrap();
    let mut progress = Progress::to_writer(writer, Duration::from_millis(50));
    slowed().events().iter().take_while(|event| event.at < secs(8.0)).for_each(|event| progress.event(event));
    let (found, beats) = std::sync::mpsc::sync_channel(1);
    let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
    thread::spawn(move || found.send(lines.find(|line| line.contains("inject    94 samples"))));
    let beat = beats.recv_timeout(Duration::from_secs(30)).unwrap().unwrap();
    assert_says(&beat, &["0 failed", "lately 300ms", "active: `slow`"]);
    progress.finish();
}

/// Runs a test again in a process of its own, whose stderr is a pipe that nobody reads.
fn in_child(test: &str, close_stderr: bool) {
    let (reader, writer) = io::pipe().unwrap();
    let _held_open = (!close_stderr).then_some(reader);
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", test]).env(IN_CHILD, "1").stdout(Stdio::piped()).stderr(writer);
    let mut child = command.spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while child.try_wait().unwrap().is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(20));
    }
    let _ = child.kill();
    let mut output = String::new();
    child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert!(child.wait().unwrap().success() && output.contains("1 passed"), "{output}");
}

/// Far more than a pipe and the queue can hold.
fn flood_stderr() {
    let event = Event { at: Duration::ZERO, kind: EventKind::Aborted { reason: "x".repeat(1000) } };
    let mut progress = Progress::start(false);
    (0..20_000).for_each(|_| progress.event(&event));
    progress.finish();
}

#[test]
fn a_full_stderr_blocks_neither_the_engine_nor_the_stderr_lock() {
    if env::var_os(IN_CHILD).is_none() {
        return in_child("progress::a_full_stderr_blocks_neither_the_engine_nor_the_stderr_lock", false);
    }
    flood_stderr();
    drop(io::stderr().lock());
}

#[test]
fn a_closed_stderr_panics_no_thread() {
    if env::var_os(IN_CHILD).is_none() {
        return in_child("progress::a_closed_stderr_panics_no_thread", true);
    }
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    flood_stderr();
}
