//! Processes that a test started, and that end with it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

pub(crate) use rustix::process::Signal;
use rustix::process::{Pid, kill_process, kill_process_group};

use super::{Server, scenario, wait_until};

/// A child process that leads its own process group. Dropping this kills the group.
pub(crate) struct Owned(Child);

impl Owned {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        keep_nohup_from_children();
        Self(command.process_group(0).spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    pub(crate) fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        wait_until("the process exits", || self.has_exited());
        self.0.wait().unwrap()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.has_exited() {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

/// Keeps children from inheriting an ignored SIGHUP under `nohup`. It sets a handler instead, which ends at `exec`.
fn keep_nohup_from_children() {
    extern "C" fn pass_over(_: libc::c_int) {}
    if squall_os::is_ignored(Signal::HUP) {
        // SAFETY: the handler does nothing, so it may run at any moment.
        unsafe { libc::signal(libc::SIGHUP, pass_over as *const () as libc::sighandler_t) };
    }
}

/// Kills a process as CI runners and IDEs do: with all its descendants, and with its process group.
pub(crate) fn kill_tree(root: i32) {
    let mut tree = vec![root];
    let mut next = 0;
    while let Some(&parent) = tree.get(next) {
        // Stopped first, so that none can act on the death of another.
        try_signal(parent, Signal::STOP);
        let pids = std::fs::read_dir("/proc").unwrap();
        let pids = pids.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<i32>().ok());
        tree.extend(pids.filter(|pid| stat_field(*pid, 1) == Some(parent.to_string())));
        next += 1;
    }
    tree[1..].iter().for_each(|pid| try_signal(*pid, Signal::KILL));
    signal_group(root, Signal::KILL);
}

pub(crate) fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// A field of /proc/PID/stat, counted from after the name: 0 is the state, and 1 is the parent.
fn stat_field(pid: i32, place: usize) -> Option<String> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(place).map(str::to_owned)
}

/// The state letter of /proc, such as `S` or `T`.
fn state(pid: i32) -> Option<char> {
    stat_field(pid, 0)?.chars().next()
}

pub(crate) fn is_running(pid: i32) -> bool {
    state(pid).is_some_and(|state| !matches!(state, 'Z' | 'X'))
}

pub(crate) fn is_stopped(pid: i32) -> bool {
    state(pid) == Some('T')
}

pub(crate) fn signal_group(leader: i32, signal: Signal) {
    kill_process_group(Pid::from_raw(leader).unwrap(), signal).unwrap();
}

/// Sends a signal to a process that may have exited by now.
pub(crate) fn try_signal(pid: i32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
}

/// A process that is there to be paused or killed.
pub(crate) struct Victim {
    pub(crate) process: Owned,
    /// The PID as text, for use as an argument.
    pub(crate) pid: String,
}

impl Victim {
    pub(crate) fn new() -> Self {
        Self::with_argument("600")
    }

    pub(crate) fn with_argument(seconds: &str) -> Self {
        let process = Owned::spawn(Command::new("sleep").arg(seconds));
        Self { pid: process.pid().to_string(), process }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        is_stopped(self.process.pid())
    }

    /// A scenario whose fault `pause` stops this process, and whose probe calls a server that the fault does not touch.
    pub(crate) fn pause_scenario(&self, server: &Server, duration: &str) -> String {
        scenario(&format!(
            "faults: [{{name: pause, kind: process.pause, duration: {duration}, params: {{pid: {}}}}}]\n\
             probes: [{{url: 'http://{}/', interval: 25ms}}]\nhypotheses: [error_rate < 50%]",
            self.pid, server.address
        ))
    }
}
