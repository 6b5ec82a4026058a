//! The fault that the engine runs in place of a kind that has `in: {pods: …}`.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use squall_agent::{FanOut, RemoteFault};
use squall_core::fault::{Active, Carried, Context, Declaration, Fault, MainParameter, Plan, PodAgent, Site};
use squall_core::pods::PodSelector;
use squall_core::words::quote;
use squall_core::{Error, failed};

use super::candidates::Candidates;
use super::container::AgentSpec;
use super::container_choice;
use super::image_check::ImageCheck;
use super::peers;
use super::transport::PodTransport;
use super::volumes::FileAccess;
use crate::draw::Draw;
use crate::names::named;
use crate::pod::PodSummary;

struct PodFault {
    /// The fault as it would act on this machine. It is only asked about its parameters.
    local: Arc<dyn Fault>,
    remote: RemoteFault,
    selector: PodSelector,
    changes_files: bool,
}

/// What `resolve` hands to `inject`.
struct Resolved {
    transport: PodTransport,
    pods: Vec<PodSummary>,
    checks: Vec<ImageCheck>,
}

pub(super) fn in_pods(carried: Carried) -> Option<Arc<dyn Fault>> {
    let joins_cgroups = carried.kind.pod_agent == PodAgent::Privileged;
    Some(Arc::new(PodFault {
        remote: RemoteFault { joins_cgroups, ..RemoteFault::of(&carried) },
        selector: carried.scope.pods.clone()?,
        changes_files: carried.kind.pod_agent == PodAgent::Files,
        local: carried.fault,
    }))
}

/// The plan's line for one pod.
fn describe(spec: &AgentSpec, pod: &Pod) -> Result<String, Error> {
    let container = spec.target_in(pod)?;
    let through = match spec.reusable(pod, Some(container)) {
        Some(name) => format!("its ephemeral container {}", quote(name)),
        None => format!(
            "a new{} ephemeral container, which stays as long as the pod",
            if spec.is_privileged { ", privileged" } else { "" }
        ),
    };
    let name = named(pod.metadata.name.as_deref().unwrap_or_default());
    Ok(format!("container {} of pod {name}, through {through}", quote(container)))
}

/// The plan's line for pods of which only some get the fault.
fn describe_draw(spec: &AgentSpec, chosen: &str) -> String {
    format!(
        "{chosen}, drawn at the start, through {} ephemeral container, which stays as long as the pod",
        if spec.is_privileged { "a privileged" } else { "an" }
    )
}

#[async_trait]
impl Fault for PodFault {
    fn declaration(&self) -> Declaration {
        Declaration { uses_cluster: true, ..self.local.declaration() }
    }

    fn ramps(&self) -> Option<MainParameter> {
        self.local.ramps()
    }

    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let (selector, container) = container_choice::narrow(site, &self.selector).await?;
        let candidates = Candidates::find(site, &selector, "fault").await?;
        let chosen = candidates.describe();
        let Candidates { cluster, image, pods, found, .. } = candidates;
        let files = if self.changes_files { FileAccess::OfContainer } else { FileAccess::None };
        let spec = AgentSpec { image, is_privileged: self.remote.joins_cgroups, container, files };
        let mut targets = vec![cluster.describe()];
        // A plan has no seed, so every pod that may be drawn is checked.
        let lines = found.iter().map(|pod| describe(&spec, pod)).collect::<Result<Vec<_>, _>>()?;
        match site.scope.count {
            Some(_) => targets.push(describe_draw(&spec, &chosen)),
            None => targets.extend(lines),
        }
        let declared = self.local.declaration().cluster_peers;
        let peers =
            declared.iter().map(|peer| peer.place(Some(&self.selector))).collect::<Result<Vec<_>, _>>();
        let peers = peers.map_err(|problem| Error::failed(problem.invalid.message))?;
        targets.extend(peers::plan(&cluster, &peers).await?);
        let (checks, confirmation) = ImageCheck::plan(&cluster, &spec, &found).await?;
        targets.extend(checks.iter().map(ImageCheck::describe));
        let transport = PodTransport {
            cluster,
            selector,
            spec,
            draw: None,
            peers,
            claimants: Default::default(),
            changed: Default::default(),
        };
        Ok(Plan {
            target: Box::new(Resolved { transport, pods, checks }),
            targets,
            needs: self.selector.needs().into_iter().chain(confirmation).collect(),
            claims: Vec::new(),
        })
    }

    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let Resolved { mut transport, mut pods, checks } =
            *target.downcast().map_err(|_| failed!("it got another fault's plan"))?;
        let grants = cx.site.resources.grants.clone();
        try_join_all(checks.iter().map(|check| check.run(&transport.cluster, &grants, cx))).await?;
        if let Some(count) = cx.site.scope.count {
            pods = transport.draw.insert(Draw::new(count, cx.seed)).update(pods);
        }
        let fault = RemoteFault { grants, ..self.remote.clone() };
        Ok(Box::new(FanOut::start(transport, fault, pods, cx).await?))
    }
}
