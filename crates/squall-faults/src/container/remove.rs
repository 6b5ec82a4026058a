//! `container.remove`: a container that is gone for good.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::document::OneOrMany;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
    Undo,
};
use squall_core::policy::Need;
use squall_core::words::quote;
use squall_core::{Error, ErrorKind, failed};

use super::reference::{Among, DOCKERS_NAMESPACE, Found, Reference};
use crate::docker::change::CHANGE_LIMIT;
use crate::docker::snapshot::Snapshot;

const RUNTIME: Requirement = Requirement {
    name: "Docker or containerd",
    check: || {
        Box::pin(async { super::check_runtime().await.map(|()| "works; a runtime answers".to_owned()) })
    },
};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Remove {
    /// The containers to remove, each written as in `in.container`: `db`, `app=db` or `containerd://NAMESPACE/ID`.
    name: OneOrMany<Reference>,
    /// Kill a container that still runs. Without this, Squall refuses to remove one.
    #[serde(default)]
    force: bool,
}

fn describe(container: &Found) -> String {
    format!("container {}", quote(&container.name()))
}

fn claim(container: &Found) -> String {
    format!("container:{}", container.key())
}

impl Remove {
    async fn check_removable(&self, container: &Found) -> Result<(), Error> {
        let refuse = |why: &str| Error::unsafe_now(format!("{} {why}", describe(container)));
        let (holds_squall, is_running) = match container {
            Found::Docker(_, found) => {
                let found = Snapshot(found.clone());
                (found.holds_squall(), found.is_running() || found.is_restarting())
            }
            Found::Containerd(containerd, _) if containerd.namespace == DOCKERS_NAMESPACE => {
                return Err(refuse("belongs to Docker").with_help("name it as `docker ps` does"));
            }
            Found::Containerd(containerd, found) => {
                let task = containerd.running_task(&found.id).await?;
                if task.as_ref().is_some_and(|task| task.is_paused()) {
                    return Err(refuse("is paused, so it cannot exit").with_help("resume it first"));
                }
                (containerd.holds_squall(found).await?, task.is_some())
            }
        };
        if holds_squall {
            return Err(refuse("is Squall's own, and is never a target"));
        }
        if is_running && !self.force {
            let why = "is running, and is killed only if its removal is forced";
            return Err(refuse(why).with_help("stop it first, or set `force`"));
        }
        Ok(())
    }
}

fn listed(containers: &[Found]) -> String {
    containers.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// Removes containers one by one, so that its effect says which are gone even if it fails or is cut short.
struct Removal {
    containers: Vec<Found>,
    force: bool,
    /// How many of the containers, from the first on, were seen gone.
    gone: usize,
}

#[async_trait]
impl Active for Removal {
    async fn complete(&mut self, underway: &(dyn Fn() + Sync)) -> Result<(), Error> {
        while let Some(container) = self.containers.get(self.gone) {
            if self.gone > 0 {
                underway();
            }
            let error = match self.remove(container).await {
                Ok(true) => {
                    self.gone += 1;
                    continue;
                }
                Ok(false) => failed!("its runtime still shows it"),
                Err(error) => error,
            };
            let error = error.context(format!("cannot remove {}", describe(container)));
            return Err(match &self.containers[..self.gone] {
                [] => error,
                gone => {
                    error.context(format!("after removing {}", listed(gone))).with_kind(ErrorKind::Failed)
                }
            });
        }
        Ok(())
    }

    fn effect(&self) -> Effect {
        let (gone, all) = (&self.containers[..self.gone], self.containers.len());
        let detail = match gone {
            [] => "saw no container gone".to_owned(),
            gone => format!("saw {} gone", listed(gone)),
        };
        let effect = Effect::measured(gone.len() == all, all as f64, gone.len() as f64, "containers", detail);
        Effect { lasting: gone.iter().map(loss).collect(), ..effect }
    }
}

impl Removal {
    /// Removes the container, and returns whether its runtime then no longer knows it.
    async fn remove(&self, container: &Found) -> Result<bool, Error> {
        let id = container.id();
        match container {
            Found::Docker(engine, _) => {
                let path = format!("/containers/{id}?force={}", self.force);
                engine.delete(&path, CHANGE_LIMIT).await?.accepted()?;
                Ok(engine.find(id).await?.is_none())
            }
            Found::Containerd(containerd, found) => {
                let is_there = async || {
                    let now = containerd.container(id).await;
                    now.map(|now| now.is_some_and(|now| now.created_at == found.created_at))
                };
                if !is_there().await? {
                    return Err(failed!("someone else has removed it"));
                }
                if self.force && containerd.running_task(id).await?.is_some() {
                    containerd.kill(id).await?;
                }
                containerd.remove(id).await?;
                Ok(!is_there().await?)
            }
        }
    }
}

#[async_trait]
impl Kind for Remove {
    const ABOUT: About = About {
        name: "container.remove",
        summary: "Remove containers of Docker or containerd for good, and keep their volumes",
        lands_when: "their runtime no longer knew them",
        impact: Impact::Kills,
        acts_on: Surface::Containers,
        only_disrupts: false,
        reversal: Reversal::Irreversible,
        in_container: false,
        example: &[("name", "db"), ("force", "true")],
    };
    const REQUIRES: &'static [Requirement] = &[RUNTIME];
    type Target = Vec<Found>;
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        let problem = Problem::new("name", "no container is chosen", "name at least one");
        self.name.0.is_empty().then_some(problem).into_iter().collect()
    }

    fn declare(&self) -> Declaration {
        let names: Vec<String> = self.name.0.iter().map(|each| quote(&each.written)).collect();
        Declaration {
            summary: format!("remove container {}", names.join(", ")),
            intensity: 100.0,
            needs: self.name.0.iter().map(|each| Need::Container(each.written.clone())).collect(),
            ..Declaration::default()
        }
    }

    async fn plan(&self, _: &Site) -> Result<Plan<Vec<Found>>, Error> {
        let mut containers: Vec<Found> = Vec::new();
        for reference in &self.name.0 {
            let found = reference.find(Among::All).await?;
            self.check_removable(&found).await?;
            if containers.iter().all(|other| claim(other) != claim(&found)) {
                containers.push(found);
            }
        }
        let targets: Vec<String> = containers.iter().map(describe).collect();
        let confirmation = Need::Confirmation(format!("remove {} for good", targets.join(", ")));
        let losses: Vec<String> = containers.iter().map(loss).collect();
        let plan = Plan {
            targets,
            needs: containers.iter().map(|each| Need::Container(each.name())).chain([confirmation]).collect(),
            claims: containers.iter().map(claim).collect(),
            target: containers,
        };
        Ok(plan.losing(losses))
    }

    async fn start(&self, containers: Vec<Found>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let names = listed(&containers);
        // There is nothing to undo. The lease only keeps this run off another's target.
        let undo = Undo::new(&(), format!("{names} is being removed"), "nothing".to_owned());
        cx.leases.take(Undo { claims: containers.iter().map(claim).collect(), ..undo }).await?.finish();
        Ok(Box::new(Removal { containers, force: self.force, gone: 0 }))
    }
}

fn loss(container: &Found) -> String {
    format!("{} is removed, with every file that it wrote outside its volumes", describe(container))
}
