//! The fault that the engine runs in place of a kind that has `in: {composeService: …}`, or a list of containers.
//!
//! It is the ordinary kind with `in: {container: …}`, once for each container of the list, or for each replica that
//! runs when the fault starts.

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};
use squall_core::fault::{
    Active, ComposeService, Context, Declaration, Effect, Fault, MainParameter, Moment, Plan, Recovery,
    Scope, Site,
};
use squall_core::policy::Need;
use squall_core::units::Quantity;
use squall_core::words::{count, quote};
use squall_core::{Cause, Error, ErrorKind, failed};

use super::selector::Selector;
use crate::container::reference::{Among, Reference};
use crate::docker_api::Engine;

struct InReplicas {
    /// The fault as it acts in one container.
    each: Arc<dyn Fault>,
    containers: Containers,
}

enum Containers {
    Service(ComposeService),
    Listed(Vec<String>),
}

/// The name of each replica's container, with the target that the kind found in it.
type Resolved = Vec<(String, Box<dyn Any + Send>)>;

/// The containers in which the fault found nothing to act on, each with the error that said so.
type Misses = Vec<(String, Error)>;

pub(crate) fn in_replicas(each: Arc<dyn Fault>, service: &ComposeService) -> Arc<dyn Fault> {
    Arc::new(InReplicas { each, containers: Containers::Service(service.clone()) })
}

pub(crate) fn in_each(each: Arc<dyn Fault>, names: Vec<String>) -> Arc<dyn Fault> {
    Arc::new(InReplicas { each, containers: Containers::Listed(names) })
}

fn inside(container: &str, site: &Site) -> Site {
    let scope = Scope { container: Some(container.to_owned()), compose_service: None, ..site.scope.clone() };
    Site { scope, ..site.clone() }
}

/// Leaves out each name that means the same container as an earlier one. The kind reports a name that means none.
async fn distinct(names: &[String]) -> Vec<String> {
    let (mut kept, mut seen) = (Vec::new(), HashSet::new());
    for name in names {
        let find = async { name.parse::<Reference>().ok()?.find(Among::Running).await.ok() };
        if find.await.is_none_or(|found| seen.insert(found.key())) {
            kept.push(name.clone());
        }
    }
    kept
}

/// Whether the error says only that this container holds nothing to act on.
fn is_miss(error: &Error) -> bool {
    error.kind == ErrorKind::NoMatch && error.cause != Some(Cause::NoSuchPeer)
}

fn is_missing_place(error: &Error) -> bool {
    matches!(error.cause, Some(Cause::NoSuchContainer | Cause::NoSuchPod))
}

/// Fails if two replicas would change one file, which they see on a volume that they share.
#[cfg(target_os = "linux")]
fn refuse_shared_file(resolved: &Resolved) -> Result<(), Error> {
    use crate::linux::file::find::FileTarget;

    let files: Vec<_> = resolved
        .iter()
        .filter_map(|(name, target)| Some((name, FileTarget::of_plan(target.as_ref())?)))
        .collect();
    for (index, (_, file)) in files.iter().enumerate() {
        if let Some((other, _)) = files[index + 1..].iter().find(|(_, other)| other.place() == file.place()) {
            let message = format!(
                "{} is on a volume that it shares with container {}, so the fault would change one file twice",
                file.location,
                quote(other)
            );
            return Err(Error::refused(message).with_help("name one replica with `container`"));
        }
    }
    Ok(())
}

#[async_trait]
impl Fault for InReplicas {
    fn declaration(&self) -> Declaration {
        self.each.declaration()
    }

    fn ramps(&self) -> Option<MainParameter> {
        self.each.ramps()
    }

    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let names = match &self.containers {
            Containers::Listed(names) if site.scope.pods.is_some() => names.clone(),
            Containers::Listed(names) => distinct(names).await,
            Containers::Service(service) => {
                let replicas = Selector::of_service(service).choose(&Engine::connect().await?).await?;
                replicas.iter().map(|replica| replica.name().to_owned()).collect()
            }
        };
        let mut misses = Misses::new();
        let (mut resolved, mut targets, mut needs, mut claims) =
            (Resolved::new(), Vec::new(), Vec::new(), Vec::new());
        for name in names {
            let plan = match self.each.resolve(&inside(&name, site)).await {
                // One container without the process must not spare those that have it, nor hide that another is missing.
                Err(error) if is_miss(&error) && !is_missing_place(&error) => {
                    misses.push((name, error));
                    continue;
                }
                // `allowNoEffect` would take this for a miss of the whole fault, and so spare the other containers.
                Err(error) if error.cause == Some(Cause::NoSuchContainer) => {
                    return Err(error.with_kind(ErrorKind::Failed));
                }
                plan => plan?,
            };
            needs.extend(site.scope.pods.is_none().then(|| Need::Container(name.clone())));
            resolved.push((name, plan.target));
            targets.extend(plan.targets);
            needs.extend(plan.needs);
            claims.extend(plan.claims);
        }
        if let Some((_, error)) = misses.first().filter(|_| resolved.is_empty() || !site.allows_no_effect) {
            return Err(error.clone());
        }
        #[cfg(target_os = "linux")]
        refuse_shared_file(&resolved)?;
        Ok(Plan { target: Box::new((resolved, misses)), targets, needs, claims })
    }

    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let (resolved, mut misses): (Resolved, Misses) =
            *target.downcast().map_err(|_| failed!("it got another fault's plan"))?;
        let (mut replicas, mut failure) = (Vec::new(), None);
        for (stream, (name, target)) in resolved.into_iter().enumerate() {
            // With one seed, every container of the list is taken from the same drawn pods.
            let seed =
                if cx.site.scope.pods.is_some() { cx.seed } else { Context::derive_seed(cx.seed, stream) };
            let cx = Context { site: inside(&name, &cx.site), seed, ..cx.clone() };
            match self.each.inject(target, &cx).await {
                Ok(active) => replicas.push(Replica { name, active, is_lost: false }),
                Err(error) if cx.site.allows_no_effect && is_miss(&error) => misses.push((name, error)),
                Err(error) => {
                    failure = Some(error.context(format!("in container {}", quote(&name))));
                    break;
                }
            }
        }
        if replicas.is_empty() {
            let miss = misses.pop().map(|(_, error)| error);
            return Err(failure.or(miss).unwrap_or_else(|| Error::no_match("it found no container")));
        }
        Ok(Box::new(Replicas { started: replicas, misses, failure, in_pods: cx.site.scope.pods.is_some() }))
    }
}

struct Replica {
    name: String,
    active: Box<dyn Active>,
    is_lost: bool,
}

struct Replicas {
    started: Vec<Replica>,
    misses: Misses,
    /// Why the fault could not start in the next container. What it has done in the others must still be reported.
    failure: Option<Error>,
    /// Whether each part is itself a fault in several pods, which also does not land if it could not reach one of them.
    in_pods: bool,
}

#[async_trait]
impl Active for Replicas {
    async fn complete(&mut self, underway: &(dyn Fn() + Sync)) -> Result<(), Error> {
        if let Some(error) = self.failure.clone() {
            let names: Vec<String> = self.started.iter().map(|replica| quote(&replica.name)).collect();
            return Err(error.context(format!("after it had started in {}", names.join(", "))));
        }
        try_join_all(self.started.iter_mut().map(|replica| replica.active.complete(underway))).await.map(drop)
    }

    /// The loss of one replica ends the fault in all of them, as it does in a single container.
    async fn observe(&mut self) -> Option<String> {
        let mut first_loss = None;
        for replica in &mut self.started {
            let loss = replica.active.observe().await;
            replica.is_lost |= loss.is_some();
            first_loss = first_loss.or(loss);
        }
        first_loss
    }

    async fn refresh(&mut self) {
        join_all(self.started.iter_mut().map(|replica| replica.active.refresh())).await;
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        try_join_all(self.started.iter_mut().map(|replica| replica.active.adjust(value))).await.map(drop)
    }

    async fn stop(&mut self) {
        join_all(self.started.iter_mut().map(|replica| replica.active.stop())).await;
    }

    async fn follow_recovery(&mut self, moment: Moment) -> Recovery {
        let answers =
            join_all(self.started.iter_mut().map(|replica| replica.active.follow_recovery(moment))).await;
        let urgency = |answer: &Recovery| match answer {
            Recovery::Over => 0,
            Recovery::Watching => 1,
            Recovery::Waiting(_) => 2,
        };
        answers.into_iter().max_by_key(urgency).unwrap_or(Recovery::Over)
    }

    fn effect(&self) -> Effect {
        let effects: Vec<Effect> = self.started.iter().map(|replica| replica.active.effect()).collect();
        let each = || self.started.iter().zip(&effects);
        let landings = effects.iter().filter(|effect| effect.landed).count();
        let all = effects.len() + self.misses.len() + usize::from(self.failure.is_some());
        let mut parts = vec![format!("took effect in {landings} of {}", count(all as u64, "container"))];
        parts.extend(
            each().map(|(replica, effect)| format!("in {}: {}", quote(&replica.name), effect.detail)),
        );
        parts.extend(
            self.misses.iter().map(|(name, why)| format!("not in {}: {}", quote(name), why.headline())),
        );
        parts.extend(self.failure.iter().map(|error| format!("it could not start {}", error.headline())));
        let whole = Effect::mean_of(&effects);
        let blocked = whole.blocked || self.failure.is_some();
        let fell_short = each().any(|(replica, effect)| (replica.is_lost || self.in_pods) && !effect.landed);
        Effect { landed: landings > 0 && !blocked && !fell_short, blocked, detail: parts.join("; "), ..whole }
    }
}

#[cfg(test)]
mod tests;
