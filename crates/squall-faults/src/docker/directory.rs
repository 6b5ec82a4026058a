//! The addresses of containers and of Compose services.

use std::net::IpAddr;

use serde_json::Value;
use squall_core::Error;
use squall_core::fault::{Addresses, ComposeService};

use super::selector::{ONE_OFF, PROJECT, SERVICE, require_one_project};
use crate::docker_api::Engine;

/// All of an engine's containers at one moment, running or not.
pub(crate) struct Directory(Vec<Value>);

/// The addresses that a container has now: one of each IP version on each of its networks.
pub(crate) fn addresses_of(container: &Value) -> impl Iterator<Item = IpAddr> {
    let networks =
        container["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|all| all.values());
    networks
        .flat_map(|network| [&network["IPAddress"], &network["GlobalIPv6Address"]])
        .filter_map(|address| address.as_str()?.parse().ok())
}

fn project_of(container: &Value) -> Option<&str> {
    container["Labels"][PROJECT].as_str()
}

fn is_up(container: &&Value) -> bool {
    container["State"] == "running" || container["State"] == "paused"
}

impl Directory {
    pub(crate) async fn read(engine: &Engine) -> Result<Self, Error> {
        let listed = engine.get("/containers/json?all=1").await?.accepted()?;
        Ok(Self(listed.as_array().cloned().unwrap_or_default()))
    }

    /// The Compose project of the container with this id.
    pub(crate) fn project_of(&self, id: &str) -> Option<&str> {
        project_of(self.0.iter().find(|container| container["Id"] == id)?)
    }

    fn replicas(&self, service: &ComposeService) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |container| {
            container["Labels"][SERVICE] == service.name.as_str()
                && container["Labels"][ONE_OFF] != "True"
                && service.project.as_deref().is_none_or(|project| project_of(container) == Some(project))
        })
    }

    /// Whether the service has a container, even one that has stopped.
    pub(crate) fn knows(&self, service: &ComposeService) -> bool {
        self.replicas(service).next().is_some()
    }

    /// The service with the project that runs it, if it names none. It is an error if several do.
    pub(crate) fn with_project(&self, service: &ComposeService) -> Result<ComposeService, Error> {
        let projects = || self.replicas(service).filter(is_up).filter_map(project_of);
        require_one_project(&service.name, projects())?;
        let project = service.project.as_deref().or(projects().next()).map(str::to_owned);
        Ok(ComposeService { project, ..service.clone() })
    }

    /// The addresses of the service's running replicas.
    pub(crate) fn addresses(&self, service: &ComposeService) -> Addresses {
        self.replicas(service).filter(is_up).flat_map(addresses_of).collect()
    }
}
