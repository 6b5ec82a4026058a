//! Finds the pods in which agents are to run, for a fault or for a proxy. It changes nothing.

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use squall_agent::MAX_TARGETS;
use squall_core::fault::Site;
use squall_core::pods::PodSelector;
use squall_core::words::count;
use squall_core::{Cause, Error, failed};

use crate::access::Access;
use crate::cluster::Cluster;
use crate::names::listed;
use crate::permissions::{Permission, require, require_to_select};
use crate::pod::PodSummary;
use crate::selection::select_ready;

/// An exec over a WebSocket is a `get`, and newer clusters ask for `create` as well.
const PERMISSIONS: [(&str, &str); 4] =
    [("get", "pods"), ("patch", "pods/ephemeralcontainers"), ("get", "pods/exec"), ("create", "pods/exec")];

/// The value of `--agent-image`. `subject` is what needs it, such as "a fault in pods".
pub(super) fn agent_image(access: &Access, subject: &str) -> Result<String, Error> {
    access.grants.agent_image.clone().ok_or(Error::refused(format!(
        "{subject} runs in a container of Squall's own; name its image with `--agent-image IMAGE`"
    )))
}

/// The Ready pods of a selector. A plan has no seed, so with a `count` these are all that may be drawn.
pub(super) struct Candidates {
    pub(super) cluster: Cluster,
    /// The value of `--agent-image`.
    pub(super) image: String,
    pub(super) pods: Vec<PodSummary>,
    /// The whole objects of those that are still there.
    pub(super) found: Vec<Pod>,
    /// How many of them get an agent.
    taken: usize,
}

impl Candidates {
    /// `what` is the thing that the agents run, such as "fault".
    pub(super) async fn find(site: &Site, selector: &PodSelector, what: &str) -> Result<Self, Error> {
        let access = Access::of(site)?;
        let image = agent_image(access, &format!("a {what} in pods"))?;
        let cluster = access.cluster().await?;
        require_to_select(&cluster, selector, &PERMISSIONS).await?;
        let mut pods = select_ready(&cluster, selector).await?;
        pods.retain(|pod| site.scope.count.is_none() || !pod.is_own());
        if pods.is_empty() {
            return Err(
                Error::no_match(format!("found no Ready pod for {selector}")).because(Cause::NoSuchPod)
            );
        }
        let taken = site.scope.count.map_or(pods.len(), |count| count.of(pods.len()).min(pods.len()));
        if taken > MAX_TARGETS {
            let error = failed!("{taken} pods match, and the most is {MAX_TARGETS}");
            return Err(error.with_help("narrow the selector, or take fewer of its pods with `count`"));
        }
        require(&cluster, &Permission::on_pods(&pods, &PERMISSIONS)).await?;
        let found = try_join_all(pods.iter().map(|pod| pod.fetch(&cluster))).await?;
        Ok(Self { cluster, image, pods, found: found.into_iter().flatten().collect(), taken })
    }

    /// Such as "1 of 2 Ready pods (`a`, `b`)".
    pub(super) fn describe(&self) -> String {
        let names = listed(self.pods.iter().map(|pod| pod.name.as_str()));
        format!("{} of {} ({names})", self.taken, count(self.pods.len() as u64, "Ready pod"))
    }
}
