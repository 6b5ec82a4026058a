//! Finds the container that `in` names, through Docker or beside the agent in a pod.

use std::fs;

use serde_json::Value;
use squall_core::Cause;
use squall_core::fault::{Neighbour, Site};
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::ProcessId;

use super::cgroup;
use super::container::Container;
use crate::docker_api::Engine;

impl Container {
    /// The container that the fault's `in` names. `None` if the fault acts on this machine.
    pub(crate) async fn of(site: &Site) -> Result<Option<Self>, Error> {
        let Some(wanted) = &site.scope.container else { return Ok(None) };
        if let Some(neighbour) = &site.resources.neighbour {
            return Self::in_this_pod(wanted, neighbour).map(Some);
        }
        let engine = Engine::connect().await?;
        let found = engine.inspect(wanted).await?;
        let name = name_of(&found);
        let pid = pid_of(&found).ok_or_else(|| {
            Error::no_match(format!("container {} is not running", quote(&name)))
                .because(Cause::NoSuchContainer)
        })?;
        let network_owner = match found["HostConfig"]["NetworkMode"]
            .as_str()
            .and_then(|mode| mode.strip_prefix("container:"))
        {
            Some(owner) => {
                Some(engine.inspect(owner).await.map_or(owner.to_owned(), |owner| name_of(&owner)))
            }
            None => None,
        };
        match Self::from_inspection(&found) {
            Some(container) => Ok(Some(Self { network_owner, ..container })),
            None => Err(failed!(
                "cannot enter container {}: Docker gives its PID as {pid}, and here that is no process of it",
                quote(&name)
            )
            .with_help(
                "the engine is remote, in a virtual machine (Docker Desktop) or in another PID namespace; \
                 run Squall beside the engine, or use a `docker.*` fault",
            )),
        }
    }

    /// The container that `docker inspect` showed, if its PID belongs to one of its own processes on this machine.
    pub(crate) fn from_inspection(found: &Value) -> Option<Self> {
        let id = found["Id"].as_str()?.to_owned();
        let init = process_of(&id, pid_of(found)?)?;
        Some(Self { name: name_of(found), id, init, network_owner: None, in_our_pod: false })
    }

    /// Finds a container of the agent's pod. Its first process is its oldest, which is not PID 1 if the pod shares its
    /// PIDs.
    fn in_this_pod(name: &str, Neighbour { id, joins_cgroups, .. }: &Neighbour) -> Result<Self, Error> {
        let all =
            procfs::process::all_processes().map_err(|error| failed!("cannot list processes: {error}"))?;
        let members = all.flatten().filter_map(|process| process_of(id, process.pid));
        let init = members.min_by_key(|process| (process.start_time, process.pid)).ok_or_else(|| {
            failed!("the agent sees no process of container {}", quote(name))
                .with_help("it has exited, or the node's runtime does not support `targetContainerName`")
        })?;
        let container =
            Self { name: name.to_owned(), id: id.clone(), init, network_owner: None, in_our_pod: true };
        if *joins_cgroups {
            cgroup::mount_missing(&container)?;
        }
        Ok(container)
    }

    /// Like `of`, but fails for a paused container, in which no process could run.
    pub(crate) async fn unpaused(site: &Site) -> Result<Option<Self>, Error> {
        match Self::of(site).await? {
            Some(container) if cgroup::is_frozen(&container) => {
                Err(failed!("{} is paused, so nothing can run in it; unpause it first", container.describe()))
            }
            found => Ok(found),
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
