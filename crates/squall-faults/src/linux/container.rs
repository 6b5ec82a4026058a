//! The container that `in` names, as a process on this machine that a fault can join.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::Error;
use squall_core::fault::{Neighbour, Plan, Site};
use squall_core::policy::Need;
use squall_core::words::quote;
use squall_os::{ProcessId, error_text};

use crate::docker::engine::Engine;
use crate::linux::cgroup;

/// A running container whose first process has been shown to be its own.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) id: String,
    pub(crate) init: ProcessId,
    /// The container whose network it has joined, if it has none of its own.
    #[serde(default)]
    pub(crate) network_owner: Option<String>,
    /// It is in the pod whose agent we are, so the network that we share is not the machine's.
    #[serde(default)]
    pub(crate) in_our_pod: bool,
}

impl Container {
    /// `None` if the fault acts on this machine.
    pub(crate) async fn of(site: &Site) -> Result<Option<Self>, Error> {
        let Some(wanted) = &site.scope.container else { return Ok(None) };
        if let Some(neighbour) = site.resources.get::<Neighbour>() {
            return Self::beside_us(wanted, neighbour).map(Some).map_err(Error::failed);
        }
        let engine = Engine::connect().await.map_err(Error::failed)?;
        let found = engine.inspect(wanted).await?;
        let name = name_of(&found);
        let pid = pid_of(&found)
            .ok_or_else(|| Error::no_match(format!("container {} is not running", quote(&name))))?;
        let network_owner = match found["HostConfig"]["NetworkMode"]
            .as_str()
            .and_then(|mode| mode.strip_prefix("container:"))
        {
            Some(owner) => {
                Some(engine.inspect(owner).await.map_or(owner.to_owned(), |owner| name_of(&owner)))
            }
            None => None,
        };
        match Self::proven(&found) {
            Some(container) => Ok(Some(Self { network_owner, ..container })),
            None => Err(Error::failed(format!(
                "cannot enter container {}: Docker gives its PID as {pid}, and here that is no process of it\n\
                 help: the engine is remote, in a virtual machine (Docker Desktop) or in another PID namespace; \
                 run Squall beside the engine, or use a `docker.*` fault",
                quote(&name)
            ))),
        }
    }

    /// From what the engine shows of it, if its PID is that of a process of its own.
    pub(crate) fn proven(found: &Value) -> Option<Self> {
        let id = found["Id"].as_str()?.to_owned();
        let init = process_of(&id, pid_of(found)?)?;
        Some(Self { name: name_of(found), id, init, network_owner: None, in_our_pod: false })
    }

    /// Its first process is its oldest, which is not PID 1 in a pod that shares its PIDs.
    fn beside_us(name: &str, Neighbour { id, joins_cgroups }: &Neighbour) -> Result<Self, String> {
        let all =
            procfs::process::all_processes().map_err(|error| format!("cannot list processes: {error}"))?;
        let members = all.flatten().filter_map(|process| process_of(id, process.pid));
        let init = members.min_by_key(|process| (process.start_time, process.pid)).ok_or_else(|| {
            format!(
                "the agent sees no process of container {}\n\
                 help: it has exited, or the node's runtime does not support `targetContainerName`",
                quote(name)
            )
        })?;
        let container =
            Self { name: name.to_owned(), id: id.clone(), init, network_owner: None, in_our_pod: true };
        if *joins_cgroups {
            cgroup::bring_into_sight(&container)?;
        }
        Ok(container)
    }

    /// As `of`, for a fault that needs processes to run in there.
    pub(crate) async fn awake(site: &Site) -> Result<Option<Self>, Error> {
        match Self::of(site).await? {
            Some(container) if cgroup::is_frozen(&container) => Err(Error::failed(format!(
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

    /// Tells its network namespace from others. `None` if it shares the machine's.
    pub(crate) fn network(&self) -> Result<Option<u64>, String> {
        let theirs = self.open("ns/net")?.metadata().map_err(|error| error_text(&error))?.ino();
        let ours = fs::metadata("/proc/self/ns/net").map_err(|error| error_text(&error))?.ino();
        Ok((theirs != ours || self.in_our_pod).then_some(theirs))
    }

    /// The grant for the name that it really has, which `in` may not have used.
    pub(crate) fn need(&self) -> Need {
        Need::Container(self.name.clone())
    }

    /// The further grant that a fault on its network takes.
    pub(crate) fn network_need(&self) -> Option<Need> {
        self.network_owner.clone().map(Need::Container)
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
            (None, Err(error)) => Err(format!(
                "cannot enter {}: {}\nhelp: run Squall as root",
                self.describe(),
                error_text(&error)
            )),
            (None, Ok(file)) => Ok(file),
        }
    }
}

fn name_of(found: &Value) -> String {
    found["Name"].as_str().unwrap_or_default().trim_start_matches('/').to_owned()
}

fn pid_of(found: &Value) -> Option<i32> {
    found["State"]["Pid"].as_i64().and_then(|pid| i32::try_from(pid).ok()).filter(|pid| *pid > 0)
}

/// The process with this PID, if it is in a cgroup that bears the container's id.
fn process_of(id: &str, pid: i32) -> Option<ProcessId> {
    let process = ProcessId::of(pid).ok()??;
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    (id.len() == 64 && cgroups.contains(id) && process.is_alive().ok()?).then_some(process)
}
