//! Lets a pod's agent see the cgroups of the container beside it. Under v1 it is given only its own.

use std::ffi::CString;
use std::{fs, io};

use procfs::ProcessCGroup;
use squall_core::{Error, failed};
use squall_os::error_text;

use super::{folders_of, groups_of};
use crate::linux::container::Container;

/// Where the agent mounts cgroups. The folder is in its own mount namespace, which ends with its container.
const MOUNTS: &str = "/run/squall-cgroups";

/// The container's cgroups that a worker must be in. On a v1 node, only those with a controller hold a limit.
pub(super) fn to_join(container: &Container) -> Vec<ProcessCGroup> {
    let mut groups = groups_of(Some(container));
    if container.in_our_pod && groups.iter().any(has_v1_controller) {
        groups.retain(has_v1_controller);
    }
    groups
}

fn has_v1_controller(group: &ProcessCGroup) -> bool {
    group.hierarchy != 0 && group.controllers.iter().any(|name| !name.starts_with("name="))
}

/// Mounts the container's cgroups that are not visible. Fails if one is still missing, since the fault would meet other
/// limits.
pub(crate) fn mount_missing(container: &Container) -> Result<(), Error> {
    for group in to_join(container).iter().filter(|group| folders_of(group).is_empty()) {
        // Never v2: a fresh mount of it would reset the node's own mount options.
        let mounted = if has_v1_controller(group) { mount(group) } else { Ok(()) };
        // Another fault's agent may have mounted it meanwhile.
        if folders_of(group).is_empty() {
            let why = mounted.map_or_else(|error| error_text(&error), |()| "it is not mounted".to_owned());
            return Err(failed!(
                "the agent cannot reach the cgroup of {}, and so not its limits: {why}",
                container.describe()
            )
            .with_help("the node's runtime must give privileged containers the node's cgroup namespace"));
        }
    }
    Ok(())
}

fn mount(group: &ProcessCGroup) -> io::Result<()> {
    let folder = format!("{MOUNTS}/{}", group.hierarchy);
    fs::create_dir_all(&folder)?;
    let folder = CString::new(folder)?;
    let options = CString::new(group.controllers.join(","))?;
    let kind = c"cgroup".as_ptr();
    let flags = libc::MS_NOSUID | libc::MS_NODEV | libc::MS_NOEXEC;
    // SAFETY: each pointer is to a string that ends in NUL and outlives the call.
    match unsafe { libc::mount(kind, folder.as_ptr(), kind, flags, options.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
