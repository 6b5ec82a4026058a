//! A client for the few calls of containerd's gRPC API that faults use.

mod grpc;
mod messages;

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::Error;

#[cfg(target_os = "linux")]
pub(crate) use self::messages::Timestamp;
use squall_core::policy::CONTAINERD_SCHEME;

use self::messages::{ById, Containers, Kill, Mounts, Snapshot, Tasks};
pub(crate) use self::messages::{Container, Task};
use crate::io_error::cannot;

const DEFAULT_SOCKET: &str = "/run/containerd/containerd.sock";
const SIGKILL: u32 = 9;

/// One namespace of one containerd. An undo stores it, so that it reaches the same one from any environment.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Containerd {
    socket: PathBuf,
    pub(crate) namespace: String,
}

impl Containerd {
    /// A namespace of the containerd that `ctr` would use.
    pub(crate) fn new(namespace: &str) -> Result<Self, Error> {
        let address = squall_os::variable("CONTAINERD_ADDRESS");
        let address = address.as_deref().unwrap_or(DEFAULT_SOCKET);
        let socket = std::path::absolute(address.strip_prefix("unix://").unwrap_or(address))
            .map_err(cannot("use `CONTAINERD_ADDRESS`"))?;
        Ok(Self { socket, namespace: namespace.to_owned() })
    }

    /// Fails unless the containerd that `ctr` would use answers.
    pub(crate) async fn check() -> Result<(), Error> {
        Self::new("default")?.call::<()>("version.v1.Version/Version", ()).await.map(drop)
    }

    /// The name by which grants and messages know a container.
    pub(crate) fn name_of(&self, container: &Container) -> String {
        let name = container.labels.get("nerdctl/name").filter(|name| !name.is_empty());
        format!("{CONTAINERD_SCHEME}{}/{}", self.namespace, name.unwrap_or(&container.id))
    }

    pub(crate) async fn container(&self, id: &str) -> Result<Option<Container>, Error> {
        let answer = self.call::<Containers>("containers.v1.Containers/Get", ById { id: id.into() }).await?;
        Ok(answer.and_then(|mut answer| answer.containers.pop()))
    }

    pub(crate) async fn containers(&self) -> Result<Vec<Container>, Error> {
        let answer = self.call::<Containers>("containers.v1.Containers/List", ()).await?;
        Ok(answer.unwrap_or_default().containers)
    }

    /// The container's task, if it runs or is paused.
    pub(crate) async fn running_task(&self, id: &str) -> Result<Option<Task>, Error> {
        let answer = self.call::<Tasks>("tasks.v1.Tasks/Get", ById { id: id.into() }).await?;
        Ok(answer.and_then(|mut answer| answer.tasks.pop()).filter(Task::is_running))
    }

    pub(crate) async fn running_tasks(&self) -> Result<Vec<Task>, Error> {
        let answer = self.call::<Tasks>("tasks.v1.Tasks/List", ()).await?;
        Ok(answer.unwrap_or_default().tasks.into_iter().filter(Task::is_running).collect())
    }

    /// Kills every process of the container, and returns once its task has exited.
    pub(crate) async fn kill(&self, id: &str) -> Result<(), Error> {
        self.call::<()>("tasks.v1.Tasks/Kill", Kill { id: id.into(), signal: SIGKILL, all: true }).await?;
        self.call::<()>("tasks.v1.Tasks/Wait", ById { id: id.into() }).await.map(drop)
    }

    /// Removes a container that does not run. containerd then collects its snapshot.
    pub(crate) async fn remove(&self, id: &str) -> Result<(), Error> {
        self.call::<()>("tasks.v1.Tasks/Delete", ById { id: id.into() }).await?;
        self.call::<()>("containers.v1.Containers/Delete", ById { id: id.into() }).await.map(drop)
    }

    /// Whether this process runs in the container. A cgroup namespace hides the cgroup, but not the top layer.
    pub(crate) async fn holds_squall(&self, container: &Container) -> Result<bool, Error> {
        let read = |file| fs::read_to_string(format!("/proc/self/{file}")).unwrap_or_default();
        if is_in_cgroup(&read("cgroup"), &container.cgroup()) {
            return Ok(true);
        }
        if container.snapshot_key.is_empty() {
            return Ok(false);
        }
        let snapshot =
            Snapshot { snapshotter: container.snapshotter.clone(), key: container.snapshot_key.clone() };
        let answer = self.call::<Mounts>("snapshots.v1.Snapshots/Mounts", snapshot).await?;
        let mounts = read("mountinfo");
        let roots = mounts.lines().filter(|mount| mount.split(' ').nth(4) == Some("/"));
        let ours: Vec<&str> = roots.flat_map(|mount| mount.split([' ', ','])).collect();
        let mut options = answer.unwrap_or_default().mounts.into_iter().flat_map(|mount| mount.options);
        Ok(options.any(|option| option.starts_with("upperdir=") && ours.contains(&option.as_str())))
    }
}

impl Container {
    /// The container's OCI runtime specification.
    fn spec(&self) -> Value {
        self.spec.as_ref().and_then(|spec| serde_json::from_slice(&spec.value).ok()).unwrap_or_default()
    }

    /// The end of the path of the container's cgroup, which no other container's has.
    pub(crate) fn cgroup(&self) -> PathBuf {
        cgroup_of(self.spec()["linux"]["cgroupsPath"].as_str().unwrap_or_default(), &self.id)
    }

    /// Whether it joins a network namespace that was there before, as the containers of a pod do.
    pub(crate) fn joins_a_network(&self) -> bool {
        let spec = self.spec();
        let mut namespaces = spec["linux"]["namespaces"].as_array().into_iter().flatten();
        namespaces.any(|namespace| namespace["type"] == "network" && namespace["path"].is_string())
    }

    /// The path on this machine that is mounted at `destination` in the container.
    pub(crate) fn source_of(&self, destination: &str) -> Option<String> {
        let spec = self.spec();
        let mount = spec["mounts"].as_array()?.iter().rfind(|mount| mount["destination"] == destination)?;
        mount["source"].as_str().map(str::to_owned)
    }
}

/// Reads a `cgroupsPath`, which is a path, or `SLICE:PREFIX:NAME` under systemd's driver.
fn cgroup_of(written: &str, id: &str) -> PathBuf {
    match written.trim_matches('/').split(':').collect::<Vec<_>>()[..] {
        [""] => id.into(),
        [_, prefix, name] if !written.contains('/') => format!("{prefix}-{name}.scope").into(),
        // A random id is enough, and a cgroup namespace may hide what comes before it.
        _ if id.len() == 64 && Path::new(written).ends_with(id) => id.into(),
        _ => written.trim_matches('/').into(),
    }
}

/// Whether the process whose `/proc/PID/cgroup` has this text is in or below a cgroup whose path ends in `end`.
pub(crate) fn is_in_cgroup(cgroups: &str, end: &Path) -> bool {
    let paths = cgroups.lines().filter_map(|line| line.splitn(3, ':').nth(2));
    paths.flat_map(|path| Path::new(path).ancestors()).any(|path| path.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_matched_by_whole_names() {
        for (written, seen, is_its_own) in [
            ("/shop/web", "0::/shop/web", true),
            ("/shop/web", "3:cpu:/lab/shop/web/init.scope", true),
            ("/shop/web", "0::/shop/web2", false),
            ("/shop/web", "0::/other/web", false),
            ("system.slice:nerdctl:web", "0::/system.slice/nerdctl-web.scope", true),
            ("", "0::/system.slice/web", true),
            ("/", "0::/", false),
        ] {
            assert_eq!(is_in_cgroup(seen, &cgroup_of(written, "web")), is_its_own, "{written} {seen}");
        }
    }
}
