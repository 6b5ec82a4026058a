//! Lists the running processes, so that a fault can choose its targets among them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use procfs::net::TcpState;
use procfs::process::{FDTarget, Process, Stat, StatFlags};
use rustix::io::Errno;
use rustix::process::test_kill_process;

use crate::platform::as_pid;
use crate::process::{Callers, ProcessId};
use crate::table::proc::{running, stat_of};

/// The kernel cuts a process's name to this length.
const SHORT_NAME: usize = 15;

pub struct ProcessInfo {
    pub id: ProcessId,
    /// The PID by which a person knows the process, which in a container is not that of `id`.
    pub pid: i32,
    pub name: String,
    pub command_line: String,
    /// Why the process may never be a target, if it may not.
    pub spared: Option<&'static str>,
}

/// Every running process but the kernel's own threads.
pub fn list_processes(callers: &Callers) -> io::Result<Vec<ProcessInfo>> {
    let is_kernel = |stat: &Stat| stat.flags().is_ok_and(|flags| flags.contains(StatFlags::PF_KTHREAD));
    let all = running()?.filter(|(_, stat)| !is_kernel(stat));
    let all: Vec<(Stat, Vec<String>)> = all.map(|(process, stat)| (stat, arguments(&process))).collect();
    let parents: HashMap<i32, i32> = all.iter().map(|(stat, _)| (stat.pid, stat.ppid)).collect();
    let own: HashSet<i32> =
        all.iter().filter(|(stat, arguments)| is_squall(stat, arguments)).map(|(stat, _)| stat.pid).collect();
    let lineage =
        |pid: &i32| std::iter::successors(Some(*pid), |pid| parents.get(pid).copied()).take(parents.len());
    let ancestors: HashSet<i32> = own.iter().flat_map(lineage).collect();
    all.into_iter()
        .map(|(stat, arguments)| {
            let id = ProcessId::from_row(&(&stat).into())?;
            let spared = match stat.pid {
                1 => Some("PID 1"),
                pid if own.contains(&pid) => Some("one of Squall's own processes"),
                pid if ancestors.contains(&pid) || callers.0.contains(&id) => Some("an ancestor of Squall"),
                _ => None,
            };
            Ok(ProcessInfo {
                id,
                pid: stat.pid,
                name: full_name(stat.comm, &arguments),
                command_line: arguments.join(" "),
                spared,
            })
        })
        .collect()
}

fn arguments(process: &Process) -> Vec<String> {
    process.cmdline().unwrap_or_default()
}

/// The program's whole name, where the kernel's is only the start of it.
fn full_name(short: String, arguments: &[String]) -> String {
    let names = arguments.iter().take(2).filter_map(|argument| Path::new(argument).file_name()?.to_str());
    let mut fuller = names.filter(|name| short.len() == SHORT_NAME && name.starts_with(&short));
    fuller.next().map(str::to_owned).unwrap_or(short.clone())
}

/// Whether the process is Squall's own. The demo's services run the same binary, but are there to be broken.
fn is_squall(stat: &Stat, arguments: &[String]) -> bool {
    let file =
        |pid: &str| std::fs::metadata(format!("/proc/{pid}/exe")).ok().map(|file| (file.dev(), file.ino()));
    let is_demo_service =
        matches!(arguments, [_, demo, service, ..] if demo == "demo" && !service.starts_with('-'));
    !is_demo_service
        && (stat.comm == "squall"
            || file(&stat.pid.to_string()).is_some_and(|theirs| Some(theirs) == file("self")))
}

/// The PIDs of the visible processes that listen on this TCP port or have bound this UDP port.
///
/// The port is in the network namespace of `beside`, or else in ours.
pub fn pids_on_port(port: u16, beside: Option<&ProcessId>) -> io::Result<HashSet<i32>> {
    pids_on_ports(|found| found == port, beside)
}

/// Like [`pids_on_port`], for every port that `is_wanted` accepts.
pub fn pids_on_ports(
    is_wanted: impl Fn(u16) -> bool,
    beside: Option<&ProcessId>,
) -> io::Result<HashSet<i32>> {
    let viewer = beside.map_or_else(Process::myself, |process| Process::new(process.pid));
    let viewer = viewer.map_err(io::Error::other)?;
    // A kernel without IPv6 lacks two of the four tables.
    let tcp = [viewer.tcp(), viewer.tcp6()].into_iter().flatten().flatten();
    let udp = [viewer.udp(), viewer.udp6()].into_iter().flatten().flatten();
    let tcp = tcp.filter(|socket| socket.state == TcpState::Listen && is_wanted(socket.local_address.port()));
    let udp =
        udp.filter(|socket| socket.remote_address.port() == 0 && is_wanted(socket.local_address.port()));
    let inodes: HashSet<u64> = tcp.map(|socket| socket.inode).chain(udp.map(|socket| socket.inode)).collect();
    let holds_one = |process: &Process| {
        let mut files = process.fd().into_iter().flatten().flatten();
        files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
    };
    Ok(running()?.filter(|(process, _)| holds_one(process)).map(|(_, stat)| stat.pid).collect())
}

impl ProcessId {
    /// Whether the process has a terminal that another process group is using.
    pub fn is_background_job(&self) -> bool {
        let stat = stat_of(self.pid).ok().flatten().filter(|_| self.is_alive().unwrap_or(false));
        stat.is_some_and(|stat| stat.tty_nr != 0 && stat.tpgid != stat.pgrp)
    }

    pub fn may_be_signalled(&self) -> bool {
        as_pid(self.pid).is_some_and(|pid| test_kill_process(pid) != Err(Errno::PERM))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_kernel_cut_is_completed_from_the_arguments() {
        let arguments = ["/bin/sh", "/opt/checkout-service-v2"].map(str::to_owned);
        assert_eq!(full_name("checkout-servic".into(), &arguments), "checkout-service-v2");
        assert_eq!(full_name("checkout".into(), &arguments), "checkout");
    }

    #[test]
    fn a_listener_is_found_by_its_port() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let pids = pids_on_port(listener.local_addr().unwrap().port(), None).unwrap();
        assert!(pids.contains(&(std::process::id() as i32)));
    }
}
