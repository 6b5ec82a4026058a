//! Finds the pods that a selector matches.

use std::collections::BTreeMap;

use squall_core::pods::{PodSelector, PodTerm};
use squall_core::{Error, ErrorKind};

use crate::cluster::{AnyObject, ApiError, Cluster};
use crate::owner::Owner;
use crate::pod::{PodSummary, pods_path};
use crate::workload::WorkloadState;

/// The selector's pods in any state, in order of name. A workload that does not exist is an error, which is
/// `NoMatch` if the selector has no other alternative.
pub(crate) async fn select(cluster: &Cluster, selector: &PodSelector) -> Result<Vec<PodSummary>, Error> {
    let terms = selector.terms();
    let mut found = BTreeMap::new();
    for term in &terms {
        let pods = select_term(cluster, term).await.map_err(|error| match error.kind {
            // The other alternatives may well match, so `allowNoEffect` must not excuse this.
            ErrorKind::NoMatch if terms.len() > 1 => error.with_kind(ErrorKind::Failed),
            _ => error,
        })?;
        found.extend(pods.into_iter().map(|pod| ((pod.name.clone(), pod.namespace.clone()), pod)));
    }
    Ok(found.into_values().collect())
}

/// The selector's pods that are Ready.
pub(crate) async fn select_ready(
    cluster: &Cluster,
    selector: &PodSelector,
) -> Result<Vec<PodSummary>, Error> {
    Ok(select(cluster, selector).await?.into_iter().filter(|pod| pod.is_ready).collect())
}

/// The pods of one of a selector's alternatives, in any state.
pub(crate) async fn select_term(cluster: &Cluster, term: &PodTerm) -> Result<Vec<PodSummary>, Error> {
    let mut labels: Vec<String> = term.labels.iter().map(ToString::to_string).collect();
    if let Some(workload) = &term.workload {
        // These labels only shorten the list. A workload's pods are those that it owns.
        labels.extend(WorkloadState::get(cluster, workload).await?.label_query());
    }
    let labels = labels.join(",");
    let name = term.pod.as_ref().map(|name| format!("metadata.name={name}"));
    let mut query = vec![("labelSelector", labels.as_str())];
    query.extend(name.as_deref().map(|name| ("fieldSelector", name)));
    let mut pods = list_pods(cluster, term.namespace.as_str(), &query).await?;
    follow_replica_sets(cluster, &mut pods).await?;
    if let Some(owner) = term.workload.as_ref().map(Owner::from) {
        pods.retain(|pod| pod.owner.as_ref() == Some(&owner));
    }
    Ok(pods)
}

pub(crate) async fn list_pods(
    cluster: &Cluster,
    namespace: &str,
    query: &[(&str, &str)],
) -> Result<Vec<PodSummary>, ApiError> {
    cluster.list(&pods_path(namespace), query, |pod| PodSummary::of(&pod)).await
}

/// Corrects the pods' owners by reading their ReplicaSets, where that is permitted. A ReplicaSet that was adopted
/// has a name that misleads.
pub(crate) async fn follow_replica_sets(cluster: &Cluster, pods: &mut [PodSummary]) -> Result<(), ApiError> {
    let mut owners = BTreeMap::new();
    for pod in pods {
        let Some(set) = &pod.replica_set else { continue };
        let Some(path) = set.path(&pod.namespace) else { continue };
        if !owners.contains_key(&path) {
            let object = match cluster.get::<AnyObject>(&path).await {
                Err(ApiError { status: Some(403), .. }) => None,
                answer => answer?,
            };
            let owner = object.map(|object| {
                let controller = Owner::controller_of(&object.metadata);
                controller.filter(|owner| owner.kind == "Deployment").unwrap_or_else(|| set.clone())
            });
            owners.insert(path.clone(), owner);
        }
        pod.owner = owners[&path].clone().or(pod.owner.take());
    }
    Ok(())
}
