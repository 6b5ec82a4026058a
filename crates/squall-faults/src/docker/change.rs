//! What the kinds share once containers are chosen: a change under a lease, its watch, and its undo.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::fault::{Active, Context, Effect, Injection, Undo};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};

use super::selector::Targets;
use super::snapshot::Snapshot;
use crate::docker_api::Engine;
use crate::docker_api::endpoint::Endpoint;

/// How long the engine has for a change, beyond any grace that the container gets.
pub(crate) const CHANGE_LIMIT: Duration = Duration::from_secs(30);
/// How long an undo looks out for a change whose request was broken off.
const SETTLING: Duration = Duration::from_secs(5);
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(100);

/// One run of one container on one engine, from its start to its exit.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ContainerInstance {
    endpoint: Endpoint,
    id: String,
    started_at: String,
}

impl ContainerInstance {
    pub(super) fn new(engine: &Engine, container: &Snapshot) -> Self {
        let id = container.id().to_owned();
        let started_at = container.started_at().to_owned();
        Self { endpoint: engine.endpoint.clone(), id, started_at }
    }

    pub(super) fn was_restarted(&self, now: &Snapshot) -> bool {
        now.started_at() != self.started_at
    }
}

#[async_trait]
pub(super) trait Restore: Sync {
    fn subject(&self) -> &ContainerInstance;

    /// How long the container may take over the change.
    fn grace(&self) -> Duration {
        Duration::ZERO
    }

    /// Undoes the change and checks that it is gone. Returns `false` if there is no sign that it was made.
    async fn restore(&self, engine: &Engine, now: &Snapshot) -> Result<bool, Error>;

    /// Carries out the undo. A container that has been removed has nothing to restore.
    async fn undo(&self, injection: Injection) -> Result<(), Error> {
        let engine = Engine::at(self.subject().endpoint.clone()).await?;
        let settled = Instant::now() + self.grace() + SETTLING;
        while let Some(now) = engine.find(&self.subject().id).await? {
            let was_made = self.restore(&engine, &Snapshot(now)).await?;
            if was_made || injection == Injection::Finished || Instant::now() >= settled {
                break;
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}

/// The container as it is by now, if it has not been removed.
pub(super) async fn inspect_again(engine: &Engine, container: &Snapshot) -> Result<Option<Snapshot>, Error> {
    Ok(engine.find(container.id()).await?.map(Snapshot))
}

/// A request that changes a container.
pub(super) struct Change<'a> {
    pub(super) verb: &'a str,
    pub(super) path: String,
    pub(super) body: Value,
    pub(super) grace: Duration,
}

impl<'a> Change<'a> {
    /// A request whose route ends in its verb.
    pub(super) fn new(verb: &'a str, container: &Snapshot, query: &str) -> Self {
        let path = format!("/containers/{}/{verb}{query}", container.id());
        Self { verb, path, body: Value::Null, grace: Duration::ZERO }
    }

    /// A request that stops the container, which gets its own grace period to exit.
    pub(super) fn graceful(verb: &'a str, container: &Snapshot) -> Self {
        Self::within(verb, container, container.grace())
    }

    /// A request that stops the container, which has `grace` to exit.
    pub(super) fn within(verb: &'a str, container: &Snapshot, grace: Duration) -> Self {
        Self { grace, ..Self::new(verb, container, &format!("?t={}", grace.as_secs())) }
    }

    /// Records `undo`, and then sends the request.
    pub(super) async fn make(
        self,
        engine: &Engine,
        container: &Snapshot,
        undo: Undo,
        cx: &Context,
    ) -> Result<(), Error> {
        let failed = |why: Error| why.context(format!("cannot {} {}", self.verb, container.describe()));
        let injecting = cx.leases.take(undo).await?;
        let answer = engine.post(&self.path, &self.body, self.grace + CHANGE_LIMIT).await.map_err(failed)?;
        // The engine may fail halfway. But if it declines, someone else got there first, and that is theirs to undo.
        if answer.status.is_success() || answer.status.is_server_error() {
            injecting.finish();
        } else {
            injecting.withdraw();
        }
        answer.accepted().map(drop).map_err(failed)
    }
}

impl Targets {
    /// Fails if a container is paused, since the change would end a pause that someone else made.
    pub(super) fn check_unpaused(&self) -> Result<(), Error> {
        match self.containers.iter().find(|container| container.is_paused()) {
            Some(paused) => Err(failed!("{} is already paused", paused.describe())),
            None => Ok(()),
        }
    }

    /// Checks that the engine shows the change, and goes on checking.
    ///
    /// `deviation` gets a container as it was and as it is, and says why the change does not stand.
    pub(super) async fn watch(
        self,
        effect: Effect,
        deviation: impl Fn(&Snapshot, &Snapshot) -> Option<&'static str> + Send + Sync + 'static,
    ) -> Result<Box<dyn Active>, Error> {
        let watch = Watch { effect, targets: self, deviation: Box::new(deviation), loss: None };
        match watch.first_deviation().await? {
            Some(deviation) => Err(failed!("the fault did not hold: {deviation}")),
            None => Ok(Box::new(watch)),
        }
    }

    /// The fault's effect, once the engine has shown every container in that state.
    pub(super) fn effect(&self, state: &str) -> Effect {
        let all = self.containers.len() as f64;
        Effect::measured(true, all, all, "containers", format!("Docker showed {} {state}", self.describe()))
    }
}

type Deviation = dyn Fn(&Snapshot, &Snapshot) -> Option<&'static str> + Send + Sync;

struct Watch {
    targets: Targets,
    deviation: Box<Deviation>,
    effect: Effect,
    loss: Option<String>,
}

impl Watch {
    async fn first_deviation(&self) -> Result<Option<String>, Error> {
        for before in &self.targets.containers {
            let now = inspect_again(&self.targets.engine, before).await?;
            if let Some(deviation) = now.map_or(Some("was removed"), |now| (self.deviation)(before, &now)) {
                return Ok(Some(format!("{} {deviation}", before.describe())));
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Active for Watch {
    /// Checks the containers. An engine that does not answer is no loss, as long as it answers at the end.
    async fn observe(&mut self) -> Option<String> {
        self.loss = self.first_deviation().await.ok()?;
        self.loss.clone()
    }

    async fn stop(&mut self) {
        if self.loss.is_none() {
            // It stands if this look fails, or is cut short.
            self.loss = Some("Docker no longer answered".to_owned());
            if let Ok(deviation) = self.first_deviation().await {
                self.loss = deviation;
            }
        }
    }

    fn effect(&self) -> Effect {
        self.effect.clone().unless_lost(self.loss.as_deref())
    }
}

/// A fault that has acted once.
pub(crate) struct Done(pub(crate) Effect);

impl Active for Done {
    fn effect(&self) -> Effect {
        self.0.clone()
    }
}

/// How a container that should have kept running has failed to.
pub(super) fn ended(before: &Snapshot, now: &Snapshot) -> Option<&'static str> {
    if now.is_running() {
        (now.started_at() != before.started_at()).then_some("was restarted")
    } else {
        Some("has exited")
    }
}
