//! The fault that stands in for a kind with `in: {pods: …}`.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use squall_core::Error;
use squall_core::fault::{
    Active, Context, Declaration, Fault, ForPods, MainParameter, Plan, PodAgent, Reversal, Site,
};
use squall_core::pods::PodSelector;
use squall_core::words::quote;

use super::fleet::{Fleet, MOST_PODS};
use super::sidecar::{Wanted, fetch};
use super::trial::Trial;
use super::visit::Mission;
use super::wire::Tree;
use crate::Access;
use crate::names::named;
use crate::pods::{Pod, rights_in, rights_on, rights_to_select, select};
use crate::rights::{require, require_to_look};

/// An exec over a WebSocket is a `get`, and newer clusters ask for `create` as well.
const RIGHTS: [(&str, &str); 4] =
    [("get", "pods"), ("patch", "pods/ephemeralcontainers"), ("get", "pods/exec"), ("create", "pods/exec")];

struct Carried {
    /// Only ever asked about its parameters: it must not act on this machine.
    fault: Arc<dyn Fault>,
    kind: &'static str,
    params: Tree,
    selector: PodSelector,
    is_privileged: bool,
    acts_once: bool,
}

pub(super) fn carry(ForPods { kind, params, fault, pods }: ForPods) -> Arc<dyn Fault> {
    Arc::new(Carried {
        kind: kind.about.name,
        params: Tree::of(params),
        selector: pods.clone(),
        is_privileged: kind.pod_agent == PodAgent::Privileged,
        acts_once: kind.about.reversal == Reversal::Irreversible || fault.declaration().acts_once,
        fault,
    })
}

#[async_trait]
impl Fault for Carried {
    fn declaration(&self) -> Declaration {
        Declaration { uses_cluster: true, ..self.fault.declaration() }
    }

    fn ramps(&self) -> Option<MainParameter> {
        self.fault.ramps()
    }

    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let access = site.resources.get::<Access>().ok_or(Error::failed("it was given no cluster"))?;
        let image = access.grants.agent_image.clone().ok_or(Error::refused(
            "a fault in pods runs in a container of Squall's own; name its image with `--agent-image IMAGE`"
                .to_owned(),
        ))?;
        let cluster = access.cluster().await?;
        require_to_look(&cluster, &rights_to_select(&self.selector), &rights_in(&self.selector, &RIGHTS))
            .await?;

        let mut pods = select(&cluster, &self.selector).await?;
        pods.retain(|pod| pod.is_ready);
        if pods.is_empty() {
            return Err(Error::no_match(format!("found no Ready pod for {}", self.selector)));
        }
        if pods.len() > MOST_PODS {
            return Err(Error::failed(format!(
                "{} pods match, and the most is {MOST_PODS}\nhelp: narrow the selector",
                pods.len()
            )));
        }
        require(&cluster, &rights_on(&pods, &RIGHTS)).await?;
        let wanted =
            Wanted { image, is_privileged: self.is_privileged, container: site.scope.container.clone() };
        let found = try_join_all(pods.iter().map(|pod| fetch(&cluster, pod))).await.map_err(Error::failed)?;
        let mut targets = vec![cluster.describe()];
        for (pod, found) in pods.iter().zip(&found).filter_map(|(pod, found)| Some((pod, found.as_ref()?))) {
            let container = wanted.target_in(found)?;
            let through = match wanted.reusable(found, &container) {
                Some(name) => format!("its ephemeral container {}", quote(name)),
                None => format!(
                    "a new{} ephemeral container, which stays as long as the pod",
                    if self.is_privileged { ", privileged" } else { "" }
                ),
            };
            targets.push(format!(
                "container {} of pod {}, through {through}",
                quote(&container),
                named(&pod.name)
            ));
        }
        let (trials, confirmation) = Trial::plan(&cluster, &wanted, found.iter().flatten()).await?;
        targets.extend(trials.iter().map(Trial::describe));
        let mission = Mission {
            cluster,
            selector: self.selector.clone(),
            wanted,
            kind: self.kind,
            params: self.params.clone(),
            acts_once: self.acts_once,
            grants: access.grants.clone(),
        };
        Ok(Plan {
            target: Box::new((mission, pods, trials)),
            targets,
            needs: self.selector.needs().into_iter().chain(confirmation).collect(),
            claims: Vec::new(),
        })
    }

    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let target = target.downcast::<(Mission, Vec<Pod>, Vec<Trial>)>();
        let (mission, pods, trials) = *target.map_err(|_| Error::failed("it got another fault's plan"))?;
        try_join_all(trials.iter().map(|trial| trial.run(&mission, cx))).await?;
        Ok(Box::new(Fleet::launch(mission, pods, cx).await?))
    }
}
