//! Asks the cluster what we may do, before anything is changed.

use futures_util::future::try_join_all;
use serde_json::json;
use squall_core::Error;
use squall_core::words::quote;

use crate::cluster::Cluster;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Right {
    verb: &'static str,
    /// Such as `pods` or `pods/eviction`.
    resource: &'static str,
    /// `None` for all of them, and for nodes.
    namespace: Option<String>,
    /// The objects that it is needed for, if those are known. A Role may grant it for them alone.
    names: Vec<String>,
}

impl Right {
    pub(crate) fn new(verb: &'static str, resource: &'static str, namespace: Option<&str>) -> Self {
        Self { verb, resource, namespace: namespace.map(str::to_owned), names: Vec::new() }
    }

    pub(crate) fn on(self, names: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { names: names.into_iter().map(|name| name.to_string()).collect(), ..self }
    }

    fn describe(&self) -> String {
        let place = self
            .namespace
            .as_ref()
            .map_or("in the whole cluster".to_owned(), |name| format!("in namespace {}", quote(name)));
        format!("{} {} {place}", self.verb, self.resource)
    }

    pub(crate) async fn is_granted(&self, cluster: &Cluster) -> Result<bool, Error> {
        if self.review(cluster, None).await? {
            return Ok(true);
        }
        for name in &self.names {
            if !self.review(cluster, Some(name)).await? {
                return Ok(false);
            }
        }
        Ok(!self.names.is_empty())
    }

    async fn review(&self, cluster: &Cluster, name: Option<&str>) -> Result<bool, Error> {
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
                "verb": self.verb, "group": group, "resource": resource, "subresource": subresource,
                "namespace": self.namespace, "name": name,
            }},
        });
        Ok(cluster.post(REVIEWS, &review).await?["status"]["allowed"] == true)
    }
}

/// Names every right that is missing. List those of the undo too.
pub(crate) async fn require(cluster: &Cluster, rights: &[Right]) -> Result<(), Error> {
    let granted = try_join_all(rights.iter().map(|right| right.is_granted(cluster))).await?;
    let mut missing: Vec<String> = Vec::new();
    for (right, _) in rights.iter().zip(granted).filter(|(_, granted)| !granted) {
        missing.extend(Some(right.describe()).filter(|words| !missing.contains(words)));
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "{} does not let us {}\nhelp: grant that in a Role, or use other credentials",
        cluster.describe(),
        missing.join(", or ")
    )))
}

/// Requires the rights to look for targets. If one is missing, the error also names those of `to_act` that are.
///
/// Otherwise the caller requires `to_act` itself, once it knows the names of its targets.
pub(crate) async fn require_to_look(
    cluster: &Cluster,
    to_look: &[Right],
    to_act: &[Right],
) -> Result<(), Error> {
    match require(cluster, to_look).await {
        Ok(()) => Ok(()),
        Err(error) => require(cluster, &[to_look, to_act].concat()).await.and(Err(error)),
    }
}
