//! The text that means one container: its name, id or labels, after `containerd://NAMESPACE/` unless it is Docker's.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde_json::Value;
use squall_core::diagnostic::Invalid;
use squall_core::fault::SHORT_ID;
use squall_core::policy::CONTAINERD_SCHEME;
use squall_core::words::quote;
use squall_core::{Cause, Error, failed};

use crate::containerd_api::{self, Containerd};
use crate::docker_api::{Engine, is_name};

/// The labels in which nerdctl and Kubernetes keep a container's name. containerd itself knows only ids.
const NAME_LABELS: [&str; 2] = ["nerdctl/name", "io.kubernetes.container.name"];
/// The namespace of containerd in which Docker keeps its containers.
pub(super) const DOCKERS_NAMESPACE: &str = "moby";
const MOST_LISTED: usize = 5;

#[derive(Clone)]
pub(crate) struct Reference {
    pub(crate) written: String,
    /// The namespace of containerd. `None` means Docker.
    namespace: Option<String>,
    choice: Choice,
}

#[derive(Clone)]
enum Choice {
    NameOrId(String),
    Labels(BTreeMap<String, String>),
}

/// A container as its runtime showed it.
pub(crate) enum Found {
    Docker(Engine, Value),
    Containerd(Containerd, containerd_api::Container),
}

/// The containers among which labels, or a name that several share, may choose.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Among {
    Running,
    All,
}

squall_core::parsed_from_text!(Reference, { "type": "string", "x-value": "container" });

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let invalid = || {
            Invalid::new(
                format!("{} does not name a container", quote(text)),
                "write its name, its id or its labels as `KEY=VALUE&KEY=VALUE`, \
                 after `containerd://NAMESPACE/` if it is not Docker's",
            )
        };
        let (namespace, rest) = match text.strip_prefix(CONTAINERD_SCHEME) {
            Some(rest) => {
                let (namespace, rest) =
                    rest.split_once('/').filter(|(namespace, _)| is_name(namespace)).ok_or_else(invalid)?;
                (Some(namespace.to_owned()), rest)
            }
            None => (None, text),
        };
        let pair = |pair: &str| {
            let (key, value) = pair.split_once('=').filter(|(key, _)| !key.is_empty())?;
            Some((key.to_owned(), value.to_owned()))
        };
        let choice = match is_name(rest) {
            true => Choice::NameOrId(rest.to_owned()),
            false => Choice::Labels(rest.split('&').map(pair).collect::<Option<_>>().ok_or_else(invalid)?),
        };
        Ok(Self { written: text.to_owned(), namespace, choice })
    }
}

impl Reference {
    /// Asks the runtime for the container. If there is none, the error is `NoMatch`.
    pub(crate) async fn find(&self, among: Among) -> Result<Found, Error> {
        match &self.namespace {
            Some(namespace) => self.find_in_containerd(Containerd::new(namespace)?, among).await,
            None => self.find_in_docker(Engine::connect().await?, among).await,
        }
    }

    async fn find_in_docker(&self, engine: Engine, among: Among) -> Result<Found, Error> {
        let name = match &self.choice {
            Choice::NameOrId(name) => name.clone(),
            Choice::Labels(labels) => {
                let path = if among == Among::All { "/containers/json?all=1" } else { "/containers/json" };
                let listed = engine.get(path).await?.accepted()?;
                let fits = |entry: &&Value| labels.iter().all(|(key, value)| entry["Labels"][key] == **value);
                let text =
                    |value: &Value| value.as_str().unwrap_or_default().trim_start_matches('/').to_owned();
                let matches = listed.as_array().into_iter().flatten().filter(fits).collect();
                text(&self.only_one(matches, among, |entry| text(&entry["Names"][0]))?["Id"])
            }
        };
        let found = engine.inspect(&name).await?;
        Ok(Found::Docker(engine, found))
    }

    async fn find_in_containerd(&self, containerd: Containerd, among: Among) -> Result<Found, Error> {
        if let Choice::NameOrId(id) = &self.choice
            && let Some(found) = containerd.container(id).await?
        {
            return Ok(Found::Containerd(containerd, found));
        }
        let mut matches = containerd.containers().await?;
        matches.retain(|container| {
            let has = |key: &str, value: &String| container.labels.get(key) == Some(value);
            match &self.choice {
                Choice::Labels(labels) => labels.iter().all(|(key, value)| has(key, value)),
                Choice::NameOrId(name) => {
                    NAME_LABELS.iter().any(|key| has(key, name))
                        || (name.len() >= SHORT_ID
                            && container.id.len() == 64
                            && container.id.starts_with(name))
                }
            }
        });
        if among == Among::Running {
            let tasks = containerd.running_tasks().await?;
            matches.retain(|container| tasks.iter().any(|task| task.id == container.id));
        }
        let found = self.only_one(matches, among, |container| container.id.clone())?;
        Ok(Found::Containerd(containerd, found))
    }

    /// The one match. Several are an error, since which of them came first would be a matter of chance.
    fn only_one<T>(
        &self,
        mut matches: Vec<T>,
        among: Among,
        name: impl Fn(&T) -> String,
    ) -> Result<T, Error> {
        if matches.len() > 1 {
            let names: Vec<String> =
                matches.iter().take(MOST_LISTED).map(|each| quote(&name(each))).collect();
            let error =
                failed!("{} containers match {}: {}", matches.len(), quote(&self.written), names.join(", "));
            return Err(error.with_help("name the ones that you mean"));
        }
        let state = if among == Among::Running { "running " } else { "" };
        matches.pop().ok_or_else(|| {
            Error::no_match(format!("there is no {state}container {}", quote(&self.written)))
                .because(Cause::NoSuchContainer)
        })
    }
}

impl Found {
    pub(crate) fn id(&self) -> &str {
        match self {
            Self::Docker(_, found) => found["Id"].as_str().unwrap_or_default(),
            Self::Containerd(_, found) => &found.id,
        }
    }

    /// Text that is the same however the container was found, even if containerd showed one of Docker's.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Containerd(containerd, found) if containerd.namespace != DOCKERS_NAMESPACE => {
                format!("{}:{}", containerd.namespace, found.id)
            }
            _ => self.id().to_owned(),
        }
    }

    /// The name by which grants and messages know the container, however it was chosen.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Docker(_, found) => {
                found["Name"].as_str().unwrap_or_default().trim_start_matches('/').into()
            }
            Self::Containerd(containerd, found) => containerd.name_of(found),
        }
    }
}
