//! The container that `in` names, as a process on this machine that a fault can join.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use squall_core::fault::Plan;
use squall_core::policy::Need;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::{ProcessId, error_text};

use crate::containerd_api::{Containerd, Timestamp};
use crate::docker_api::endpoint::Endpoint;
use crate::io_error::io_failure;

/// A running container whose first process has been shown to be its own.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) init: ProcessId,
    /// The container whose network it has joined, if it has none of its own.
    #[serde(default)]
    pub(crate) network_owner: Option<String>,
    /// Whether Squall runs as an agent in the container's pod, so that the network they share is not the machine's.
    #[serde(default)]
    pub(crate) in_our_pod: bool,
    /// Where to ask about it again. `None` means the engine that the `docker` command would use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) runtime: Option<Box<Runtime>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Runtime {
    Docker(Endpoint),
    Containerd {
        containerd: Containerd,
        created: Option<Timestamp>,
        /// The end of the path of the container's cgroup. Its id may be too short to tell the cgroup by.
        cgroup: PathBuf,
    },
}

impl Container {
    /// Whether the path of a cgroup shows that it is this container's.
    pub(crate) fn is_named_by(&self, path: &Path) -> bool {
        match self.runtime.as_deref() {
            Some(Runtime::Containerd { cgroup, .. }) => path.ends_with(cgroup),
            _ => !self.id.is_empty() && path.to_string_lossy().contains(&self.id),
        }
    }

    /// Adds the container, if there is one, to a plan's needs and words.
    pub(crate) fn around<T>(container: Option<&Self>, mut plan: Plan<T>) -> Plan<T> {
        if let Some(container) = container {
            plan.needs.push(container.need());
            plan.targets.iter_mut().for_each(|line| *line = format!("in {}: {line}", container.describe()));
        }
        plan
    }

    /// The inode of the container's network namespace. `None` if it shares the machine's.
    pub(crate) fn network(&self) -> Result<Option<u64>, Error> {
        let theirs = self.open("ns/net")?.metadata().map_err(io_failure)?.ino();
        let ours = fs::metadata("/proc/self/ns/net").map_err(io_failure)?.ino();
        Ok((theirs != ours || self.in_our_pod).then_some(theirs))
    }

    /// The grant for the container's real name, since `in` may have given an id.
    pub(crate) fn need(&self) -> Need {
        Need::Container(self.name.clone())
    }

    /// The further grant that a fault on its network takes.
    pub(crate) fn network_need(&self) -> Option<Need> {
        self.network_owner.clone().map(Need::Container)
    }

    /// The container's name in messages, such as "container `db`".
    pub(crate) fn describe(&self) -> String {
        format!("container {}", quote(&self.name))
    }

    /// A message that the container has exited, once it has exited or restarted.
    pub(crate) fn loss(&self) -> Option<String> {
        matches!(self.init.is_alive(), Ok(false)).then(|| format!("{} has exited", self.describe()))
    }

    /// Opens an entry of its first process in `/proc`, such as `ns/net` or `root`.
    pub(crate) fn open(&self, entry: &str) -> Result<File, Error> {
        let opened = File::open(PathBuf::from(format!("/proc/{}", self.init.pid)).join(entry));
        // Checked afterwards, so that the PID cannot have changed hands in between.
        match (self.loss(), opened) {
            (Some(loss), _) => Err(Error::failed(loss)),
            (None, Err(error)) => Err(failed!("cannot enter {}: {}", self.describe(), error_text(&error))
                .with_help("run Squall as root")),
            (None, Ok(file)) => Ok(file),
        }
    }
}
