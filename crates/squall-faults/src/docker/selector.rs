//! Choosing containers.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{Declaration, Plan};
use squall_core::policy::Need;
use squall_core::words::{alternatives, quote};

use super::engine::{Engine, is_name};
use super::seen::Seen;
use crate::count::Count;

const PROJECT: &str = "com.docker.compose.project";
const SERVICE: &str = "com.docker.compose.service";
/// Marks what `docker compose run` started.
const ONE_OFF: &str = "com.docker.compose.oneoff";

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Selector {
    /// The container with this name. Give one of `name`, `id`, `labels` and `composeService`.
    name: Option<String>,
    /// The container whose id starts with this.
    id: Option<String>,
    /// Running containers that have all these labels.
    labels: Option<BTreeMap<String, String>>,
    /// The running containers of a Compose service, as `SERVICE` or `PROJECT/SERVICE`.
    compose_service: Option<String>,
    /// How many may match, or `all` (up to 256). More is an error. Default: 1.
    count: Option<Count>,
}

/// At least one container, each of which was running.
pub(crate) struct Targets {
    pub(super) engine: Engine,
    pub(super) containers: Vec<Seen>,
}

impl Targets {
    /// Docker hands out the lowest free address, and undos run newest first, so in this order each gets its own back.
    pub(super) fn highest_address_first(&self) -> Vec<&Seen> {
        let mut containers: Vec<&Seen> = self.containers.iter().collect();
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
    pub(super) fn check(&self) -> Vec<Problem> {
        let given =
            [self.name.is_some(), self.id.is_some(), self.labels.is_some(), self.compose_service.is_some()];
        let help = "give one of `name`, `id`, `labels` and `composeService`";
        let is_id = |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_hexdigit());
        let is_service = |text: &str| text.splitn(2, '/').all(|part| !part.is_empty() && !part.contains('/'));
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
        let engine = Engine::connect().await.map_err(Error::failed)?;
        let containers = self.choose(&engine).await?;
        Ok(Plan {
            targets: containers.iter().map(Seen::describe).collect(),
            needs: containers.iter().map(|container| Need::Container(container.name().to_owned())).collect(),
            claims: containers.iter().map(Seen::claim).collect(),
            target: Targets { engine, containers },
        })
    }

    async fn choose(&self, engine: &Engine) -> Result<Vec<Seen>, Error> {
        let mut chosen = match &self.name {
            Some(name) => vec![Seen(engine.inspect(name).await?)],
            None => self.search(engine).await.map_err(Error::failed)?,
        };
        if self.name.is_some() || self.id.is_some() {
            check_single(&chosen)?;
        }
        chosen.retain(|container| container.is_running() && !container.holds_squall());
        chosen.sort_by(|one, other| one.name().cmp(other.name()));
        self.check_one_project(&chosen)?;
        let most = self.count.unwrap_or(Count::ONE);
        match chosen.len() {
            0 => Err(Error::no_match(format!("found no running match for {}", self.describe()))),
            found if found > most.0 => {
                Err(most.exceeded(&self.describe(), chosen.iter().map(Seen::describe)))
            }
            _ => Ok(chosen),
        }
    }

    async fn search(&self, engine: &Engine) -> Result<Vec<Seen>, String> {
        // The start of an id must not fall to another container because its own has stopped.
        let path = if self.id.is_some() { "/containers/json?all=1" } else { "/containers/json" };
        let listed = engine.get(path).await?.accepted()?;
        let mut found = Vec::new();
        for entry in listed.as_array().into_iter().flatten().filter(|entry| self.fits(entry)) {
            found.extend(engine.find(entry["Id"].as_str().unwrap_or_default()).await?.map(Seen));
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

    /// `count: all` means a service's replicas, never its namesakes in other stacks.
    fn check_one_project(&self, chosen: &[Seen]) -> Result<(), Error> {
        let Some(service) = &self.compose_service else { return Ok(()) };
        let services: BTreeSet<String> =
            chosen.iter().map(|container| format!("{}/{service}", container.label(PROJECT))).collect();
        if services.len() < 2 {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{} Compose projects have a service {}\nhelp: write {}",
            services.len(),
            quote(service),
            alternatives(services.iter().map(String::as_str))
        )))
    }
}

/// A name or an id means one container, so say what is wrong with that one.
fn check_single(chosen: &[Seen]) -> Result<(), Error> {
    match chosen {
        [one] if one.holds_squall() => {
            Err(Error::refused(format!("{} is Squall's own, and is never a target", one.describe())))
        }
        [one] if !one.is_running() => Err(Error::no_match(format!("{} is not running", one.describe()))),
        [] | [_] => Ok(()),
        _ => Err(Error::failed(format!("{} ids start like this\nhelp: give more of the `id`", chosen.len()))),
    }
}
