//! Asks the cluster what Squall may do, before anything is changed.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use squall_core::pods::{PodSelector, Workload};
use squall_core::words::quote;
use squall_core::{Error, failed};

use crate::cluster::Cluster;
use crate::pod::PodSummary;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permission {
    verb: &'static str,
    /// A resource such as `pods` or `pods/eviction`.
    resource: &'static str,
    /// The namespace, which is `None` for all namespaces and for nodes.
    namespace: Option<String>,
    /// The objects that the permission is needed for, if those are known. A Role may grant it for them alone.
    names: Vec<String>,
}

impl Permission {
    pub(crate) fn new(verb: &'static str, resource: &'static str, namespace: Option<&str>) -> Self {
        Self { verb, resource, namespace: namespace.map(str::to_owned), names: Vec::new() }
    }

    pub(crate) fn on(self, names: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { names: names.into_iter().map(|name| name.to_string()).collect(), ..self }
    }

    pub(crate) fn on_workload(verb: &'static str, workload: &Workload) -> Self {
        Self::new(verb, workload.kind.resource(), Some(workload.namespace.as_str())).on([&workload.name])
    }

    /// Each of these verbs and resources, on these very pods.
    pub(crate) fn on_pods(pods: &[PodSummary], actions: &[(&'static str, &'static str)]) -> Vec<Self> {
        let mut names = BTreeMap::<&str, Vec<&str>>::new();
        pods.iter().for_each(|pod| names.entry(&pod.namespace).or_default().push(&pod.name));
        let each = names.iter().flat_map(|(namespace, names)| {
            actions.iter().map(move |(verb, resource)| Self::new(verb, resource, Some(namespace)).on(names))
        });
        each.collect()
    }

    /// Each of these verbs and resources, in each of the selector's namespaces.
    fn in_namespaces(selector: &PodSelector, actions: &[(&'static str, &'static str)]) -> Vec<Self> {
        let namespaces = selector.namespaces();
        let each = namespaces.iter().flat_map(|namespace| {
            actions.iter().map(|(verb, resource)| Self::new(verb, resource, Some(namespace.as_str())))
        });
        each.collect()
    }

    /// The permissions that it takes to find a selector's pods.
    pub(crate) fn to_select(selector: &PodSelector) -> Vec<Self> {
        let workloads = selector.workloads().into_iter().map(|workload| Self::on_workload("get", &workload));
        workloads.chain(Self::in_namespaces(selector, &[("list", "pods")])).collect()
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
        let attributes = ResourceAttributes {
            verb: Some(self.verb.to_owned()),
            group: Some(group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: self.namespace.clone(),
            name: name.map(str::to_owned),
            ..ResourceAttributes::default()
        };
        let spec =
            SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let answer = cluster.post(REVIEWS, &SelfSubjectAccessReview { spec, ..Default::default() }).await?;
        Ok(answer.read::<SelfSubjectAccessReview>()?.status.is_some_and(|status| status.allowed))
    }
}

/// Fails with an error that names every missing permission. The caller lists those of its undo too.
pub(crate) async fn require(cluster: &Cluster, permissions: &[Permission]) -> Result<(), Error> {
    let granted = try_join_all(permissions.iter().map(|permission| permission.is_granted(cluster))).await?;
    let mut missing: Vec<String> = Vec::new();
    for (permission, _) in permissions.iter().zip(granted).filter(|(_, granted)| !granted) {
        missing.extend(Some(permission.describe()).filter(|words| !missing.contains(words)));
    }
    if missing.is_empty() {
        return Ok(());
    }
    let error = failed!("{} does not let us {}", cluster.describe(), missing.join(", or "));
    Err(error.with_help("grant that in a Role, or use other credentials"))
}

/// Requires the permissions to find targets. If one is missing, the error also names those of `to_act` that are.
///
/// Otherwise the caller requires `to_act` itself, once it knows the names of its targets.
pub(crate) async fn require_to_find(
    cluster: &Cluster,
    to_find: &[Permission],
    to_act: &[Permission],
) -> Result<(), Error> {
    match require(cluster, to_find).await {
        Ok(()) => Ok(()),
        Err(error) => require(cluster, &[to_find, to_act].concat()).await.and(Err(error)),
    }
}

/// Does what [`require_to_find`] does, for a fault that takes these verbs and resources on a selector's pods.
pub(crate) async fn require_to_select(
    cluster: &Cluster,
    selector: &PodSelector,
    actions: &[(&'static str, &'static str)],
) -> Result<(), Error> {
    require_to_find(cluster, &Permission::to_select(selector), &Permission::in_namespaces(selector, actions))
        .await
}
