//! How an agent in a privileged pod gets onto the node around it. The pod already shares the node's processes and network.

use std::fs::{self, File};
use std::os::fd::AsFd;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};
use squall_core::Error;

use super::cgroup;
use crate::io_error::cannot;

const NAMESPACES: [(&str, LinkNameSpaceType); 3] = [
    ("cgroup", LinkNameSpaceType::ControlGroup),
    ("uts", LinkNameSpaceType::HostNameAndNISDomainName),
    ("mnt", LinkNameSpaceType::Mount),
];

/// Joins the namespaces and the cgroups of the node's first process. Call it on the main thread, before the threads that
/// do the work are started, so that each inherits the result.
///
/// In the pod's cgroup a hog would have next to no share of the CPU, and the pod's end would kill the agent before its
/// undo.
pub fn enter_node() -> Result<(), Error> {
    // SAFETY: this gives the thread its own root and working folder, which joining a mount namespace requires. It does not
    // unshare the table of file descriptors, so those of other threads stay valid here.
    unsafe { unshare_unsafe(UnshareFlags::FS) }.map_err(cannot("leave the agent's container"))?;
    for (name, kind) in NAMESPACES {
        let what = format!("enter the node's {name} namespace");
        let namespace = File::open(format!("/proc/1/ns/{name}")).map_err(cannot(&what))?;
        move_into_link_name_space(namespace.as_fd(), Some(kind)).map_err(cannot(&what))?;
    }
    // The kubelet has marked the pod's processes as the first to kill when memory runs out. Not every node lets that go.
    let _ = fs::write("/proc/self/oom_score_adj", "0");
    cgroup::join_first_process().map_err(cannot("join the cgroups of the node"))
}
