//! Finds the container that `in` names, through Docker or containerd, or beside the agent in a pod.

use std::fs;

use serde_json::Value;
use squall_core::Cause;
use squall_core::fault::{Neighbour, Site};
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::ProcessId;

use super::cgroup;
use super::container::{Container, Runtime};
use crate::container::reference::{Among, Found, Reference};
use crate::containerd_api::{self, Containerd, is_in_cgroup};
use crate::docker_api::Engine;

impl Container {
    /// The container that the fault's `in` names. `None` if the fault acts on this machine.
    pub(crate) async fn of(site: &Site) -> Result<Option<Self>, Error> {
        let Some(wanted) = &site.scope.container else { return Ok(None) };
        if let Some(neighbour) = &site.resources.neighbour {
            return Self::in_this_pod(wanted, neighbour).map(Some);
        }
        match wanted.parse::<Reference>()?.find(Among::Running).await? {
            Found::Docker(engine, found) => Self::of_docker(&engine, &found).await.map(Some),
            Found::Containerd(containerd, found) => Self::of_containerd(&containerd, &found).await.map(Some),
        }
    }

    /// The container as it is now, if it runs again after a stop.
    pub(crate) async fn restarted(&self) -> Result<Option<Self>, Error> {
        let Some(Runtime::Containerd { containerd, created, .. }) = self.runtime.as_deref() else {
            let found = self.engine().await?.find(&self.id).await?;
            return Ok(found.as_ref().and_then(Self::from_inspection));
        };
        let same = containerd.container(&self.id).await?.filter(|found| found.created_at == *created);
        let task = containerd.running_task(&self.id).await?;
        Ok(same.zip(task).and_then(|(found, task)| Self::from_task(containerd, &found, task.pid)))
    }

    /// The file on this machine that the runtime has mounted as the container's `/etc/hosts`, if there is one.
    pub(crate) async fn hosts_path(&self) -> Result<Option<String>, Error> {
        Ok(match self.runtime.as_deref() {
            Some(Runtime::Containerd { containerd, .. }) => {
                containerd.container(&self.id).await?.and_then(|found| found.source_of("/etc/hosts"))
            }
            _ => self.engine().await?.inspect(&self.id).await?["HostsPath"].as_str().map(str::to_owned),
        })
    }

    async fn engine(&self) -> Result<Engine, Error> {
        match self.runtime.as_deref() {
            Some(Runtime::Docker(endpoint)) => Engine::at(endpoint.clone()).await,
            _ => Engine::connect().await,
        }
    }

    async fn of_containerd(
        containerd: &Containerd,
        found: &containerd_api::Container,
    ) -> Result<Self, Error> {
        let name = containerd.name_of(found);
        let pid = containerd.running_task(&found.id).await?.ok_or_else(|| not_running(&name))?.pid;
        let mut container = Self::from_task(containerd, found, pid).ok_or_else(|| {
            failed!(
                "cannot enter container {}: containerd gives its PID as {pid}, and here that is no process of it",
                quote(&name)
            )
            .with_help("run Squall in the PID namespace of containerd")
        })?;
        if found.joins_a_network() {
            container.network_owner = container.oldest_on_its_network(containerd).await?;
        }
        Ok(container)
    }

    /// The container of containerd, if the PID of its task belongs to one of its own processes on this machine.
    fn from_task(containerd: &Containerd, found: &containerd_api::Container, pid: i32) -> Option<Self> {
        let cgroup = found.cgroup();
        let init = process_if(pid, |cgroups| is_in_cgroup(cgroups, &cgroup))?;
        let runtime =
            Runtime::Containerd { containerd: containerd.clone(), created: found.created_at, cgroup };
        Some(Self {
            name: containerd.name_of(found),
            id: found.id.clone(),
            init,
            network_owner: None,
            in_our_pod: false,
            runtime: Some(Box::new(runtime)),
        })
    }

    /// The name of the container that was first in this one's network, such as a pod's sandbox, if that is another.
    async fn oldest_on_its_network(&self, containerd: &Containerd) -> Result<Option<String>, Error> {
        let network = |pid: i32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        let tasks = containerd.running_tasks().await?;
        let sharing = tasks.iter().filter(|task| network(task.pid) == network(self.init.pid));
        let started = sharing.filter_map(|task| Some((ProcessId::of(task.pid).ok()??.start_time, &task.id)));
        let Some((_, id)) = started.min().filter(|(_, id)| **id != self.id) else { return Ok(None) };
        Ok(containerd.container(id).await?.map(|owner| containerd.name_of(&owner)))
    }

    async fn of_docker(engine: &Engine, found: &Value) -> Result<Self, Error> {
        let name = name_of(found);
        let pid = pid_of(found).ok_or_else(|| not_running(&name))?;
        let runtime = Some(Box::new(Runtime::Docker(engine.endpoint.clone())));
        let network_owner = match found["HostConfig"]["NetworkMode"]
            .as_str()
            .and_then(|mode| mode.strip_prefix("container:"))
        {
            Some(owner) => {
                Some(engine.inspect(owner).await.map_or(owner.to_owned(), |owner| name_of(&owner)))
            }
            None => None,
        };
        match Self::from_inspection(found) {
            Some(container) => Ok(Self { network_owner, runtime, ..container }),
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
        Some(Self { name: name_of(found), id, init, network_owner: None, in_our_pod: false, runtime: None })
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
        let container = Self {
            name: name.to_owned(),
            id: id.clone(),
            init,
            network_owner: None,
            in_our_pod: true,
            runtime: None,
        };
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

fn not_running(name: &str) -> Error {
    Error::no_match(format!("container {} is not running", quote(name))).because(Cause::NoSuchContainer)
}

fn name_of(found: &Value) -> String {
    found["Name"].as_str().unwrap_or_default().trim_start_matches('/').to_owned()
}

fn pid_of(found: &Value) -> Option<i32> {
    found["State"]["Pid"].as_i64().and_then(|pid| i32::try_from(pid).ok()).filter(|pid| *pid > 0)
}

/// The process with this PID, if it is in a cgroup that bears the container's id.
fn process_of(id: &str, pid: i32) -> Option<ProcessId> {
    process_if(pid, |cgroups| id.len() == 64 && cgroups.contains(id))
}

/// The process with this PID, if `is_meant` accepts the list of its cgroups.
fn process_if(pid: i32, is_meant: impl FnOnce(&str) -> bool) -> Option<ProcessId> {
    let process = ProcessId::of(pid).ok()??;
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    (is_meant(&cgroups) && process.is_alive().ok()?).then_some(process)
}
