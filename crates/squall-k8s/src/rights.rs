//! Asks the cluster what we may do, before anything is changed.

use futures_util::future::try_join_all;
use serde_json::json;
use squall_core::fault::FaultError;
use squall_core::words::quote;

use crate::cluster::Cluster;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Right<'a> {
    pub(crate) verb: &'a str,
    /// Such as `pods` or `pods/eviction`.
    pub(crate) resource: &'a str,
    /// `None` for all of them, and for nodes.
    pub(crate) namespace: Option<&'a str>,
}

impl Right<'_> {
    fn describe(&self) -> String {
        let place = self
            .namespace
            .map_or("in the whole cluster".to_owned(), |name| format!("in namespace {}", quote(name)));
        format!("{} {} {place}", self.verb, self.resource)
    }

    async fn is_granted(&self, cluster: &Cluster) -> Result<bool, FaultError> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let group = if ["deployments", "statefulsets", "daemonsets", "replicasets"].contains(&resource) {
            "apps"
        } else {
            ""
        };
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": {
                "verb": self.verb, "group": group, "resource": resource, "subresource": subresource, "namespace": self.namespace,
            }},
        });
        Ok(cluster.post(REVIEWS, &review).await?["status"]["allowed"] == true)
    }
}

/// Names every right that is missing. List those of the undo too.
pub(crate) async fn require(cluster: &Cluster, rights: &[Right<'_>]) -> Result<(), FaultError> {
    let granted = try_join_all(rights.iter().map(|right| right.is_granted(cluster))).await?;
    let missing: Vec<String> = rights
        .iter()
        .zip(granted)
        .filter(|(_, granted)| !granted)
        .map(|(right, _)| right.describe())
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(FaultError::Failed(format!(
        "{} does not let us {}\nhelp: grant that in a Role, or use other credentials",
        cluster.describe(),
        missing.join(", or ")
    )))
}
