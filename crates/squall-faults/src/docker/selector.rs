//! Choosing containers.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use squall_core::Cause;
use squall_core::diagnostic::Problem;
use squall_core::fault::{ComposeService, Declaration, Plan};
use squall_core::policy::Need;
use squall_core::words::{alternatives, quote};
use squall_core::{Error, failed};

use super::snapshot::Snapshot;
use crate::docker_api::{Engine, is_name};
use crate::params::count::Count;

pub(super) const PROJECT: &str = "com.docker.compose.project";
pub(super) const SERVICE: &str = "com.docker.compose.service";
/// The label of a container that `docker compose run` started.
pub(super) const ONE_OFF: &str = "com.docker.compose.oneoff";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Selector {
    /// Choose the container with this name. Give exactly one of `name`, `id`, `labels` and `composeService`.
    name: Option<String>,
    /// Choose the container whose id starts with this text.
    id: Option<String>,
    /// Choose the running containers that have all these labels.
    labels: Option<BTreeMap<String, String>>,
    /// Choose the running containers of a Compose service, written as `SERVICE` or `PROJECT/SERVICE`.
    compose_service: Option<String>,
    /// The largest number of targets that may match, or `all` (up to 256). If more match, the fault fails. Default: 1.
    count: Option<Count>,
}

/// The chosen containers. There is at least one, and each was running when it was chosen.
pub(crate) struct Targets {
    pub(super) engine: Engine,
    pub(super) containers: Vec<Snapshot>,
}

impl Targets {
    /// The containers in the order that gives each its address back: Docker hands out the lowest free one, and undos
    /// run newest first.
    pub(super) fn highest_address_first(&self) -> Vec<&Snapshot> {
        let mut containers: Vec<&Snapshot> = self.containers.iter().collect();
        containers.sort_by_key(|container| std::cmp::Reverse(container.lowest_address()));
        containers
    }

    pub(super) fn describe(&self) -> String {
        match self.containers.as_slice() {
            [one] => one.describe(),
            several => format!("{} containers", several.len()),
        }
    }
}

impl Selector {
    /// Chooses every running replica of a Compose service.
    pub(super) fn of_service(service: &ComposeService) -> Self {
        Self {
            name: None,
            id: None,
            labels: None,
            compose_service: Some(service.written()),
            count: Some(Count::ALL),
        }
    }

    pub(super) fn of_container(name: String) -> Self {
        Self { name: Some(name), id: None, labels: None, compose_service: None, count: None }
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let given =
            [self.name.is_some(), self.id.is_some(), self.labels.is_some(), self.compose_service.is_some()];
        let help = "give one of `name`, `id`, `labels` and `composeService`";
        let is_id = |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_hexdigit());
        let is_service = |text: &str| text.parse::<ComposeService>().is_ok();
        let problem = match given.iter().filter(|is_given| **is_given).count() {
            0 => Problem::new("name", "no container is chosen", help),
            2.. => Problem::new("name", "the container is chosen in several ways", help),
            _ if self.name.as_deref().is_some_and(|name| !is_name(name)) => {
                Problem::new("name", "this is not a container's name", "write it as `docker ps` shows it")
            }
            _ if self.id.as_deref().is_some_and(|id| !is_id(id)) => Problem::new(
                "id",
                "this is not a container's id",
                "an id is hexadecimal; a name goes under `name`",
            ),
            _ if self.labels.as_ref().is_some_and(BTreeMap::is_empty) => {
                Problem::new("labels", "an empty selector would match every container", "give a label")
            }
            _ if self.compose_service.as_deref().is_some_and(|service| !is_service(service)) => Problem::new(
                "composeService",
                "this is not a service",
                "write `SERVICE` or `PROJECT/SERVICE`",
            ),
            _ => return Vec::new(),
        };
        vec![problem]
    }

    pub(super) fn describe(&self) -> String {
        let labelled = |labels: &BTreeMap<String, String>| {
            let pairs: Vec<String> =
                labels.iter().map(|(key, value)| quote(&format!("{key}={value}"))).collect();
            format!("the container labelled {}", pairs.join(", "))
        };
        (self.name.as_deref().map(|name| format!("container {}", quote(name))))
            .or_else(|| self.id.as_deref().map(|id| format!("the container with id {}", quote(id))))
            .or_else(|| self.labels.as_ref().map(labelled))
            .or_else(|| {
                self.compose_service.as_deref().map(|name| format!("Compose service {}", quote(name)))
            })
            .unwrap_or_default()
    }

    pub(super) fn declare(&self, verb: &str) -> Declaration {
        Declaration {
            summary: format!("{verb} {}", self.describe()),
            intensity: 100.0,
            needs: self.name.iter().cloned().map(Need::Container).collect(),
            ..Declaration::default()
        }
    }

    pub(super) async fn plan(&self) -> Result<Plan<Targets>, Error> {
        let engine = Engine::connect().await?;
        let containers = self.choose(&engine).await?;
        Ok(Plan {
            targets: containers.iter().map(Snapshot::describe).collect(),
            needs: containers.iter().map(|container| Need::Container(container.name().to_owned())).collect(),
            claims: containers.iter().map(Snapshot::claim).collect(),
            target: Targets { engine, containers },
        })
    }

    pub(super) async fn choose(&self, engine: &Engine) -> Result<Vec<Snapshot>, Error> {
        let mut chosen = match &self.name {
            Some(name) => vec![Snapshot(engine.inspect(name).await?)],
            None => self.search(engine).await?,
        };
        if self.name.is_some() || self.id.is_some() {
            check_single(&chosen)?;
        }
        chosen.retain(|container| container.is_running() && !container.holds_squall());
        chosen.sort_by(|one, other| one.name().cmp(other.name()));
        self.check_one_project(&chosen)?;
        let most = self.count.unwrap_or(Count::ONE);
        match chosen.len() {
            0 => Err(Error::no_match(format!("found no running match for {}", self.describe()))
                .because(Cause::NoSuchContainer)),
            found if found > most.0 => {
                Err(most.exceeded(&self.describe(), chosen.iter().map(Snapshot::describe)))
            }
            _ => Ok(chosen),
        }
    }

    async fn search(&self, engine: &Engine) -> Result<Vec<Snapshot>, Error> {
        // The start of an id must not fall to another container because its own has stopped.
        let path = if self.id.is_some() { "/containers/json?all=1" } else { "/containers/json" };
        let listed = engine.get(path).await?.accepted()?;
        let mut found = Vec::new();
        for entry in listed.as_array().into_iter().flatten().filter(|entry| self.fits(entry)) {
            found.extend(engine.find(entry["Id"].as_str().unwrap_or_default()).await?.map(Snapshot));
        }
        Ok(found)
    }

    fn fits(&self, entry: &Value) -> bool {
        let id = entry["Id"].as_str().unwrap_or_default();
        let has = |key: &str, value: &str| entry["Labels"][key] == value;
        let serves = |wanted: &str| match wanted.split_once('/') {
            Some((project, service)) => has(PROJECT, project) && has(SERVICE, service),
            None => has(SERVICE, wanted),
        };
        self.id.as_ref().is_some_and(|start| id.starts_with(&start.to_ascii_lowercase()))
            || self.labels.as_ref().is_some_and(|labels| labels.iter().all(|(key, value)| has(key, value)))
            || (self.compose_service.as_deref().is_some_and(serves) && !has(ONE_OFF, "True"))
    }

    /// Fails if the containers are of several Compose projects, since `count: all` means only one service's replicas.
    fn check_one_project(&self, chosen: &[Snapshot]) -> Result<(), Error> {
        let Some(service) = &self.compose_service else { return Ok(()) };
        require_one_project(service, chosen.iter().map(|container| container.label(PROJECT)))
    }
}

/// Fails if the containers that run a service are of several projects, and says how to name each.
pub(super) fn require_one_project<'a>(
    service: &str,
    projects: impl Iterator<Item = &'a str>,
) -> Result<(), Error> {
    let services: BTreeSet<String> = projects.map(|project| format!("{project}/{service}")).collect();
    if services.len() < 2 {
        return Ok(());
    }
    Err(failed!("{} Compose projects have a service {}", services.len(), quote(service))
        .with_help(format!("write {}", alternatives(services.iter().map(String::as_str)))))
}

/// Explains why the one container that a name or an id means cannot be a target, if it cannot.
fn check_single(chosen: &[Snapshot]) -> Result<(), Error> {
    match chosen {
        [one] if one.holds_squall() => {
            Err(Error::refused(format!("{} is Squall's own, and is never a target", one.describe())))
        }
        [one] if !one.is_running() => {
            Err(Error::no_match(format!("{} is not running", one.describe())).because(Cause::NoSuchContainer))
        }
        [] | [_] => Ok(()),
        _ => Err(failed!("{} ids start like this", chosen.len()).with_help("give more of the `id`")),
    }
}
