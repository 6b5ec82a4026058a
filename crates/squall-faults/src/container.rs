//! The container that `in` names, as a process on this machine that a fault can join.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use squall_core::fault::{FaultError, Plan, Site};
use squall_core::policy::Need;
use squall_core::words::quote;
use squall_os::{ProcessId, plain};

use crate::cgroup;
use crate::docker::engine::Engine;

/// A running container whose first process has been shown to be its own.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) init: ProcessId,
}

impl Container {
    /// `None` if the fault acts on this machine.
    pub(crate) async fn of(site: &Site) -> Result<Option<Self>, FaultError> {
        let Some(wanted) = &site.scope.container else { return Ok(None) };
        let found = Engine::connect().await.map_err(FaultError::Failed)?.inspect(wanted).await?;
        let text = |key: &str| found[key].as_str().unwrap_or_default();
        let (name, id) = (text("Name").trim_start_matches('/').to_owned(), text("Id").to_owned());
        let pid =
            found["State"]["Pid"].as_i64().and_then(|pid| i32::try_from(pid).ok()).filter(|pid| *pid > 0);
        let pid =
            pid.ok_or_else(|| FaultError::NoMatch(format!("container {} is not running", quote(&name))))?;
        match process_of(&id, pid) {
            Some(init) => Ok(Some(Self { name, id, init })),
            None => Err(FaultError::Failed(format!(
                "cannot enter container {}: Docker gives its PID as {pid}, and here that is no process of it\n\
                 help: the engine is remote, in a virtual machine (Docker Desktop) or in another PID namespace; \
                 run Squall beside the engine, or use a `docker.*` fault",
                quote(&name)
            ))),
        }
    }

    /// As `of`, for a fault that needs processes to run in there.
    pub(crate) async fn awake(site: &Site) -> Result<Option<Self>, FaultError> {
        match Self::of(site).await? {
            Some(container) if cgroup::is_frozen(&container) => Err(FaultError::Failed(format!(
                "{} is paused, so nothing can run in it; unpause it first",
                container.describe()
            ))),
            found => Ok(found),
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

    /// Tells its network namespace from others. `None` if it shares ours.
    pub(crate) fn network(&self) -> Result<Option<u64>, String> {
        let theirs = self.open("ns/net")?.metadata().map_err(|error| plain(&error))?.ino();
        let ours = fs::metadata("/proc/self/ns/net").map_err(|error| plain(&error))?.ino();
        Ok((theirs != ours).then_some(theirs))
    }

    /// The grant for the name that it really has, which `in` may not have used.
    pub(crate) fn need(&self) -> Need {
        Need::Container(self.name.clone())
    }

    /// Such as "container `db`".
    pub(crate) fn describe(&self) -> String {
        format!("container {}", quote(&self.name))
    }

    /// Says so once it has exited or restarted.
    pub(crate) fn loss(&self) -> Option<String> {
        matches!(self.init.is_alive(), Ok(false)).then(|| format!("{} has exited", self.describe()))
    }

    /// Opens an entry of its first process in `/proc`, such as `ns/net` or `root`.
    pub(crate) fn open(&self, entry: &str) -> Result<File, String> {
        let opened = File::open(PathBuf::from(format!("/proc/{}", self.init.pid)).join(entry));
        // Checked afterwards, so that the PID cannot have changed hands in between.
        match (self.loss(), opened) {
            (Some(loss), _) => Err(loss),
            (None, Err(error)) => {
                Err(format!("cannot enter {}: {}\nhelp: run Squall as root", self.describe(), plain(&error)))
            }
            (None, Ok(file)) => Ok(file),
        }
    }
}

/// The process with this PID, if it is in a cgroup that bears the container's id.
fn process_of(id: &str, pid: i32) -> Option<ProcessId> {
    let process = ProcessId::of(pid).ok()??;
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    (id.len() == 64 && cgroups.contains(id) && process.is_alive().ok()?).then_some(process)
}
