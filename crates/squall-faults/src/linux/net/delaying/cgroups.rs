//! Finds the cgroups whose BPF programs filter what their sockets send, as for systemd's `IPAddressDeny`.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::linux::net::headers::Headers;
use crate::linux::net::sockets::cgroup_of_sender;
use crate::linux::net::uapi::*;

/// What is known of the cgroups of a network namespace's processes.
#[derive(Default)]
pub(super) struct Cgroups {
    /// Whether Squall's own is filtered, and so every copy.
    is_ours_filtered: bool,
    is_any_filtered: bool,
    /// The ids of those that have no filter, neither their own nor an ancestor's.
    unfiltered: HashSet<u64>,
}

impl Cgroups {
    /// Looks at the calling thread's namespace.
    pub(super) fn read() -> io::Result<Self> {
        let namespace = fs::metadata("/proc/thread-self/ns/net")?.ino();
        let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
        let memberships = processes
            .filter(|process| fs::metadata(process.join("ns/net")).is_ok_and(|its| its.ino() == namespace))
            .filter_map(|process| cgroup_of(&process));
        let ours = cgroup_of(Path::new("/proc/self")).unwrap_or_default();
        let is_ours_filtered = folders(&ours).any(|folder| has_egress_program(&folder));
        let mut found = Self { is_ours_filtered, ..Self::default() };
        // The root stands in for the cgroups that are out of sight, as those of a pod's other containers are.
        let cgroups: BTreeSet<String> = memberships.chain([String::new()]).collect();
        for folder in cgroups.iter().flat_map(|cgroup| folders(cgroup)) {
            if has_egress_program(&folder) {
                found.is_any_filtered = true;
            } else if rustix::fs::fstatfs(&folder)?.f_type as u64 == libc::CGROUP2_SUPER_MAGIC as u64 {
                found.unfiltered.insert(folder.metadata()?.ino());
            }
        }
        Ok(found)
    }

    /// Whether a filter may treat a copy differently. `outgoing` has the headers of its original, if that is outgoing.
    pub(super) fn may_filter(&self, outgoing: Option<Headers>) -> bool {
        let is_unfiltered =
            |headers| cgroup_of_sender(headers).is_some_and(|id| self.unfiltered.contains(&id));
        self.is_ours_filtered || (self.is_any_filtered && !outgoing.is_none_or(is_unfiltered))
    }
}

fn cgroup_of(process: &Path) -> Option<String> {
    let memberships = fs::read_to_string(process.join("cgroup")).ok()?;
    memberships.lines().find_map(|line| line.strip_prefix("0::")).map(str::to_owned)
}

fn folders(cgroup: &str) -> impl Iterator<Item = File> {
    let mounts = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
    mounts.map(|mount| File::open(format!("{mount}{cgroup}"))).into_iter().flatten()
}

fn has_egress_program(cgroup: &File) -> bool {
    // The words of `union bpf_attr`. The kernel puts the number of programs in the seventh.
    let mut query = [0_u32; 32];
    query[..3].copy_from_slice(&[cgroup.as_raw_fd() as u32, BPF_CGROUP_INET_EGRESS, BPF_F_QUERY_EFFECTIVE]);
    // SAFETY: the kernel writes only within `query`, which has the size that is given and holds no pointer.
    let status =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, query.as_mut_ptr(), size_of_val(&query)) };
    status == 0 && query[6] > 0
}
