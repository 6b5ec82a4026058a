//! The pods that a proxy moves into, and the way to an agent in each.

use std::net::IpAddr;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{Container, Pod};
use serde::{Deserialize, Serialize};
use squall_agent::{Pipes, Task};
use squall_core::Error;
use squall_core::fault::{Context, Plan, Probing, Site};
use squall_core::map::Server;
use squall_core::pods::PodSelector;
use squall_core::policy::Grants;
use squall_core::words::quote;

use super::candidates::Candidates;
use super::container::{AgentContainer, AgentSpec, AgentState};
use super::image_check::ImageCheck;
use super::probing;
use super::volumes::FileAccess;
use crate::access::Access;
use crate::cluster::Cluster;
use crate::draw::Draw;
use crate::pod::{PodExt, PodSummary};
use crate::selection::select;
use crate::{events, servers};

/// The sidecars of service meshes, which redirect the pod's connections themselves.
const SIDECARS: [(&str, &str); 8] = [
    ("istio-proxy", "Istio"),
    ("linkerd-proxy", "Linkerd"),
    ("consul-dataplane", "Consul"),
    ("envoy-sidecar", "Consul"),
    ("kuma-sidecar", "Kuma"),
    ("nginx-mesh-sidecar", "NGINX Service Mesh"),
    ("osm-init", "Open Service Mesh"),
    ("proxyinit", "AWS App Mesh"),
];
/// The annotation with which Istio marks a pod whose connections it redirects with no sidecar.
const AMBIENT: &str = "ambient.istio.io/redirection";

pub struct ProxyPods {
    cluster: Cluster,
    selector: PodSelector,
    spec: AgentSpec,
    /// Set if the proxy is for only some of the pods.
    draw: Option<Draw>,
    checks: Vec<ImageCheck>,
    grants: Grants,
}

#[derive(Clone)]
pub struct ProxyPod(PodSummary);

/// An agent that has been started for a proxy.
pub struct ProxyAgent(AgentContainer);

/// Where the kubelet's probes of a pod come from, and where they go.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KubeletProbes {
    pub node: Vec<IpAddr>,
    pub ports: Vec<u16>,
    /// Those of `ports` that are probed with TLS.
    pub tls_ports: Vec<u16>,
}

impl ProxyPod {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn uid(&self) -> &str {
        &self.0.uid
    }

    pub fn is_ready(&self) -> bool {
        self.0.is_ready
    }
}

pub(super) fn containers_of(pod: &Pod) -> impl Iterator<Item = &Container> {
    pod.spec.iter().flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()))
}

fn refuse_mesh(pod: &Pod) -> Result<(), Error> {
    let sidecar = SIDECARS.iter().find(|(name, _)| containers_of(pod).any(|each| each.name == *name));
    let is_ambient =
        pod.metadata.annotations.iter().any(|all| all.get(AMBIENT).is_some_and(|state| state == "enabled"));
    let what = match sidecar {
        Some((name, mesh)) => format!("has the container {} of {mesh}", quote(name)),
        None if is_ambient => "is in Istio's ambient mesh".to_owned(),
        None => return Ok(()),
    };
    let name = quote(pod.metadata.name.as_deref().unwrap_or_default());
    Err(Error::refused(format!(
        "pod {name} {what}, which redirects its connections, so no proxy can move into it"
    ))
    .with_help("use the mesh's own fault injection, or one of the `net.*` kinds"))
}

impl KubeletProbes {
    fn of(pod: &Pod) -> Self {
        let Probing { node, probes } = probing::of(pod);
        Self {
            node,
            ports: probes.iter().map(|probe| probe.port).collect(),
            tls_ports: probes.iter().filter(|probe| probe.uses_tls).map(|probe| probe.port).collect(),
        }
    }
}

impl ProxyPods {
    /// Finds the pods of the site's scope, and checks that a proxy can move into them. Changes nothing.
    pub async fn plan(site: &Site, selector: &PodSelector, seed: u64) -> Result<Plan<Self>, Error> {
        let access = Access::of(site)?;
        let candidates = Candidates::find(site, selector, "proxy").await?;
        let chosen = format!(
            "{}, through an ephemeral container, which stays as long as the pod",
            candidates.describe()
        );
        let Candidates { cluster, image, found, .. } = candidates;
        let spec = AgentSpec {
            image,
            is_privileged: false,
            container: site.scope.container.clone(),
            files: FileAccess::None,
        };
        found.iter().try_for_each(|pod| spec.target_in(pod).and_then(|_| refuse_mesh(pod)))?;
        let (checks, confirmation) = ImageCheck::plan(&cluster, &spec, &found).await?;
        let targets =
            [cluster.describe(), chosen].into_iter().chain(checks.iter().map(ImageCheck::describe)).collect();
        let draw = site.scope.count.map(|count| Draw::new(count, seed));
        let target =
            Self { cluster, selector: selector.clone(), spec, draw, checks, grants: access.grants.clone() };
        Ok(Plan {
            target,
            targets,
            needs: selector.needs().into_iter().chain(confirmation).collect(),
            claims: Vec::new(),
        })
    }

    pub async fn check_image(&self, cx: &Context) -> Result<(), Error> {
        try_join_all(self.checks.iter().map(|check| check.run(&self.cluster, &self.grants, cx)))
            .await
            .map(drop)
    }

    /// The pods that should have the proxy now. A pod need not be Ready, so that its agent can be there before its
    /// first call.
    pub async fn current(&self) -> Result<Vec<ProxyPod>, Error> {
        let mut pods = match &self.draw {
            Some(draw) => draw.refresh(&self.cluster, &self.selector).await?,
            None => select(&self.cluster, &self.selector).await?,
        };
        pods.retain(|pod| pod.is_live && !pod.is_own());
        Ok(pods.into_iter().map(ProxyPod).collect())
    }

    /// Whether the pod with this UID is now one too many.
    pub fn is_surplus(&self, uid: &str) -> bool {
        self.draw.as_ref().is_some_and(|draw| draw.leaves_out(uid))
    }

    /// The Services in the pods' namespaces, and in the others that are granted.
    pub async fn servers(&self) -> Result<Vec<Server>, Error> {
        let own = self.selector.namespaces().iter().map(ToString::to_string).collect();
        servers::in_namespaces(&self.cluster, &own, &self.grants.namespaces).await
    }

    /// Starts an agent for a proxy. `None` means that the pod went away first.
    pub async fn connect(
        &self,
        ProxyPod(pod): &ProxyPod,
    ) -> Result<Option<(ProxyAgent, Pipes, KubeletProbes)>, Error> {
        let Some(found) = pod.fetch(&self.cluster).await? else { return Ok(None) };
        refuse_mesh(&found)?;
        let Some(agent) = self.spec.find_or_add(&self.cluster, pod).await? else { return Ok(None) };
        // A pod that was new had no node yet.
        let is_placed = found.status.as_ref().is_some_and(|status| status.host_ip.is_some());
        let found = if is_placed { found } else { pod.fetch(&self.cluster).await?.unwrap_or(found) };
        events::started(&self.cluster, &[pod.reference()], "moved a proxy into this pod").await;
        let pipes = agent.exec(&self.cluster, Task::Proxy).await?;
        Ok(Some((ProxyAgent(agent), pipes, KubeletProbes::of(&found))))
    }

    /// Whether the pod is Ready now. If that cannot be told, it is taken to be.
    pub async fn is_serving(&self, ProxyPod(pod): &ProxyPod) -> bool {
        let found = pod.fetch(&self.cluster).await;
        !found.is_ok_and(|found| found.and_then(|pod| PodSummary::of(&pod)).is_none_or(|pod| !pod.is_ready))
    }

    /// Whether the agent is known to have ended with its pod or with the pod's container, and not by itself.
    pub async fn has_ended_with_its_target(&self, ProxyAgent(agent): &ProxyAgent) -> bool {
        let is_leaving = |pod: Option<Pod>| pod.is_none_or(|pod| pod.is_terminating());
        agent.pod().fetch(&self.cluster).await.is_ok_and(is_leaving)
            || matches!(agent.state(&self.cluster).await, Ok(AgentState::GoneWithTarget))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_mesh_is_refused_by_name_also_when_its_sidecar_is_an_init_container() {
        let refusal = |pod| refuse_mesh(&from_value(pod).unwrap()).err().map(|error| error.message);
        let spec = json!({"containers": [{"name": "app"}], "initContainers": [{"name": "linkerd-proxy"}]});
        assert!(
            refusal(json!({"metadata": {"name": "web"}, "spec": spec}))
                .unwrap()
                .contains("`linkerd-proxy` of Linkerd")
        );
        assert!(
            refusal(json!({"metadata": {"annotations": {AMBIENT: "enabled"}}})).unwrap().contains("ambient")
        );
        assert_eq!(refusal(json!({"metadata": {}, "spec": {"containers": [{"name": "envoy"}]}})), None);
    }

    #[test]
    fn a_probe_may_name_its_port() {
        let container = json!({
            "name": "app", "ports": [{"name": "admin", "containerPort": 9443}],
            "livenessProbe": {"httpGet": {"port": "admin", "scheme": "HTTPS"}},
            "readinessProbe": {"tcpSocket": {"port": 8080}},
        });
        let pod =
            json!({"metadata": {}, "spec": {"containers": [container]}, "status": {"hostIP": "10.0.0.1"}});
        let probes = KubeletProbes::of(&from_value(pod).unwrap());
        assert_eq!((probes.ports, probes.tls_ports, probes.node.len()), (vec![9443, 8080], vec![9443], 1));
    }
}
