//! A look at the running processes, for choosing targets among them.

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

pub struct Surveyed {
    pub id: ProcessId,
    /// The PID that a person knows it by, which in a container is not that of `id`.
    pub pid: i32,
    pub name: String,
    pub command_line: String,
    /// Why it may never be a target.
    pub spared: Option<&'static str>,
}

/// Every running process but the kernel's own threads.
pub fn survey(callers: &Callers) -> io::Result<Vec<Surveyed>> {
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
            Ok(Surveyed {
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

/// The demo's services are in the same file, and are there to be broken.
fn is_squall(stat: &Stat, arguments: &[String]) -> bool {
    let file =
        |pid: &str| std::fs::metadata(format!("/proc/{pid}/exe")).ok().map(|file| (file.dev(), file.ino()));
    let is_demo_service =
        matches!(arguments, [_, demo, service, ..] if demo == "demo" && !service.starts_with('-'));
    !is_demo_service
        && (stat.comm == "squall"
            || file(&stat.pid.to_string()).is_some_and(|theirs| Some(theirs) == file("self")))
}

/// The PIDs of those that listen on a TCP port, or have bound a UDP one, as far as we may see.
///
/// The port is in the network namespace of `beside`, or else in ours.
pub fn pids_on_port(port: u16, beside: Option<&ProcessId>) -> io::Result<HashSet<i32>> {
    let viewer = beside.map_or_else(Process::myself, |process| Process::new(process.pid));
    let viewer = viewer.map_err(io::Error::other)?;
    // A kernel without IPv6 lacks two of the four tables.
    let tcp = [viewer.tcp(), viewer.tcp6()].into_iter().flatten().flatten();
    let udp = [viewer.udp(), viewer.udp6()].into_iter().flatten().flatten();
    let tcp = tcp.filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port);
    let udp = udp.filter(|socket| socket.remote_address.port() == 0 && socket.local_address.port() == port);
    let inodes: HashSet<u64> = tcp.map(|socket| socket.inode).chain(udp.map(|socket| socket.inode)).collect();
    let holds_one = |process: &Process| {
        let mut files = process.fd().into_iter().flatten().flatten();
        files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
    };
    Ok(running()?.filter(|(process, _)| holds_one(process)).map(|(_, stat)| stat.pid).collect())
}

impl ProcessId {
    /// Whether it has a terminal that another process group is using.
    pub fn is_background_job(&self) -> bool {
        let stat = stat_of(self.pid).ok().flatten().filter(|_| self.is_alive().unwrap_or(false));
        stat.is_some_and(|stat| stat.tty_nr != 0 && stat.tpgid != stat.pgrp)
    }

    pub fn may_be_signalled(&self) -> bool {
        as_pid(self.pid).is_some_and(|pid| test_kill_process(pid) != Err(Errno::PERM))
    }
}
