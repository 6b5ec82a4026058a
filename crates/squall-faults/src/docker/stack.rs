//! What a proxy needs to know of Docker in order to move into containers.

use std::collections::{BTreeMap, BTreeSet};
#[cfg(target_os = "linux")]
use std::fs::File;

use serde_json::{Value, json};
#[cfg(target_os = "linux")]
use squall_core::fault::{Scope, Site};
use squall_core::map::Server;
#[cfg(target_os = "linux")]
use squall_core::policy::Need;
use squall_core::words::{alternatives, quote};
use squall_core::{Cause, Error};

use super::selector::{ONE_OFF, PROJECT, SERVICE};
use crate::docker_api::Engine;
#[cfg(target_os = "linux")]
use crate::linux::container::Container;

/// The engine that the `docker` command would use.
pub struct Docker(Engine);

/// A running container that has a network other than this machine's.
#[cfg(target_os = "linux")]
pub struct Networked {
    container: Container,
    /// The inode of its network namespace, which other containers may share.
    pub network: u64,
}

fn label<'a>(entry: &'a Value, key: &str) -> Option<&'a str> {
    entry["Labels"][key].as_str()
}

fn name_of(entry: &Value) -> &str {
    let mut names =
        entry["Names"].as_array().into_iter().flatten().filter_map(|name| name.as_str()?.strip_prefix('/'));
    // A link adds a name with a further slash.
    names.find(|name| !name.contains('/')).unwrap_or_default()
}

fn networks_of(entry: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entry["NetworkSettings"]["Networks"].as_object().into_iter().flatten()
}

/// The project and the service of a container, unless Compose does not run it as one of a service's replicas.
fn service_of(entry: &Value) -> Option<(&str, &str)> {
    label(entry, PROJECT).zip(label(entry, SERVICE)).filter(|_| label(entry, ONE_OFF) != Some("True"))
}

fn place_of((project, service): (&str, &str)) -> Value {
    json!({ "composeService": format!("{project}/{service}") })
}

impl Docker {
    pub async fn connect() -> Result<Self, Error> {
        Engine::connect().await.map(Self)
    }

    async fn list(&self) -> Result<Vec<Value>, Error> {
        let listed = self.0.get("/containers/json").await?.accepted()?;
        Ok(if let Value::Array(entries) = listed { entries } else { Vec::new() })
    }

    /// A running Compose project, with the place of each of its services. With no name, only one project may be running.
    pub async fn project(&self, name: Option<&str>) -> Result<(String, BTreeMap<String, Value>), Error> {
        let listed = self.list().await?;
        let services = || listed.iter().filter_map(service_of);
        let projects: BTreeSet<&str> = services().map(|(project, _)| project).collect();
        let choices = || alternatives(projects.iter().copied());
        let project = match (name, projects.first().copied(), projects.len()) {
            (Some(name), ..) if projects.contains(name) => name,
            (None, Some(only), 1) => only,
            (_, None, _) => {
                let error = Error::no_match("no Compose project is running").because(Cause::NoSuchContainer);
                return Err(error.with_help("start it with `docker compose up -d`"));
            }
            (Some(name), ..) => {
                let error = Error::no_match(format!("no Compose project {} is running", quote(name)));
                return Err(error.because(Cause::NoSuchContainer).with_help(format!("choose {}", choices())));
            }
            (None, _, several) => {
                let error = Error::refused(format!("{several} Compose projects are running"));
                return Err(error.with_help(format!("name one after `--compose`: {}", choices())));
            }
        };
        let own = services().filter(|(other, _)| *other == project);
        Ok((project.to_owned(), own.map(|service| (service.1.to_owned(), place_of(service))).collect()))
    }

    /// The running containers that share a network with one of these. Each replica is a server of its own.
    pub async fn servers_near(&self, containers: &[String]) -> Result<Vec<Server>, Error> {
        let listed = self.list().await?;
        let own = listed.iter().filter(|entry| containers.iter().any(|name| name == name_of(entry)));
        let shared: BTreeSet<&String> = own.flat_map(networks_of).map(|(name, _)| name).collect();
        let server = |entry: &Value| {
            let networks =
                || networks_of(entry).filter(|(name, _)| shared.contains(name)).map(|(_, network)| network);
            let addresses =
                networks().flat_map(|network| [&network["IPAddress"], &network["GlobalIPv6Address"]]);
            let addresses: Vec<_> = addresses.filter_map(|address| address.as_str()?.parse().ok()).collect();
            let aliases = networks().filter_map(|network| network["Aliases"].as_array()).flatten();
            let aliases =
                aliases.filter_map(Value::as_str).chain([name_of(entry)]).map(str::to_owned).collect();
            let (name, place) = match service_of(entry) {
                Some(service) => (service.1, place_of(service)),
                None => (name_of(entry), json!({ "container": name_of(entry) })),
            };
            (!addresses.is_empty()).then(|| Server { name: name.to_owned(), aliases, addresses, place })
        };
        Ok(listed.iter().filter_map(server).collect())
    }

    /// The names of the running containers that a place means. If there are none, the error is `NoMatch`.
    #[cfg(target_os = "linux")]
    pub async fn names_in(&self, place: &Scope) -> Result<Vec<String>, Error> {
        use super::selector::Selector;
        let selector = match &place.compose_service {
            Some(service) => Selector::of_service(service),
            None => Selector::of_container(place.container.clone().unwrap_or_default()),
        };
        Ok(selector.choose(&self.0).await?.iter().map(|container| container.name().to_owned()).collect())
    }
}

#[cfg(target_os = "linux")]
impl Networked {
    pub async fn find(name: &str) -> Result<Self, Error> {
        let scope = Scope { container: Some(name.to_owned()), ..Scope::default() };
        let container = Container::of(&Site { scope, ..Site::default() }).await?;
        let container =
            container.ok_or_else(|| Error::no_match(format!("there is no container {}", quote(name))))?;
        let network = container.network()?.ok_or_else(|| {
            Error::refused(format!(
                "{} shares this machine's network, so no proxy can move into it",
                container.describe()
            ))
            .with_help("give it a network of its own, or use a proxy with `listen`")
        })?;
        Ok(Self { container, network })
    }

    pub fn name(&self) -> &str {
        &self.container.name
    }

    pub fn needs(&self) -> impl Iterator<Item = Need> {
        [self.container.need()].into_iter().chain(self.container.network_need())
    }

    pub fn has_exited(&self) -> bool {
        self.container.loss().is_some()
    }

    /// Opens its network namespace, and its root folder.
    pub fn open(&self) -> Result<[File; 2], Error> {
        Ok([self.container.open("ns/net")?, self.container.open("root")?])
    }
}
