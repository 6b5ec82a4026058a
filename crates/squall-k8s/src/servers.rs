//! Finds the Services that pods may call, and the workloads whose calls are to be mapped.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, Service};
use serde_json::{Value, json};
use squall_core::map::Server;
use squall_core::pods::{Labels, ObjectName, PodSelector, WorkloadKind};
use squall_core::policy::Need;
use squall_core::{Cause, Error};

use crate::access::Access;
use crate::cluster::{ApiError, Cluster};
use crate::pod::{PodSummary, pods_path};
use crate::selection::{follow_replica_sets, list_pods, select};

/// A Service that has a selector. One that has none may lead anywhere.
struct Selecting {
    name: String,
    labels: Labels,
    /// Empty if the Service is headless.
    cluster_ips: Vec<IpAddr>,
}

/// Without the permission to list them, the namespace has no Services that Squall knows.
async fn services_in(cluster: &Cluster, namespace: &str) -> Result<Vec<Selecting>, ApiError> {
    let read = |service: Service| {
        let spec = service.spec?;
        let cluster_ips =
            spec.cluster_ips.iter().flatten().filter_map(|address| address.parse().ok()).collect();
        let labels = Labels(spec.selector.filter(|labels| !labels.is_empty())?);
        Some(Selecting { name: service.metadata.name?, labels, cluster_ips })
    };
    match cluster.list(&format!("/api/v1/namespaces/{namespace}/services"), &[], read).await {
        Err(ApiError { status: Some(403), .. }) => Ok(Vec::new()),
        listed => listed,
    }
}

/// `own` are the callers' namespaces, in which a Service goes by its name alone.
pub(crate) async fn in_namespaces(
    cluster: &Cluster,
    own: &BTreeSet<String>,
    others: &[String],
) -> Result<Vec<Server>, Error> {
    let others = others.iter().filter(|name| name.parse::<ObjectName>().is_ok());
    let mut servers = Vec::new();
    for namespace in own.iter().chain(others).collect::<BTreeSet<_>>() {
        for Selecting { name, labels, cluster_ips } in services_in(cluster, namespace).await? {
            let mut addresses = cluster_ips;
            if addresses.is_empty() {
                let of_pod = |pod: Pod| pod.status?.pod_ips;
                let query = [("labelSelector", &*labels.to_string())];
                let found = cluster.list(&pods_path(namespace), &query, of_pod).await?;
                addresses = found.iter().flatten().filter_map(|each| each.ip.parse().ok()).collect();
            }
            let aliases =
                ["", ".svc", ".svc.cluster.local"].map(|end| format!("{name}.{namespace}{end}")).to_vec();
            let name = if own.len() == 1 && own.contains(namespace) { name } else { aliases[0].clone() };
            let place = json!({ "pods": { "namespace": namespace, "labels": labels.0 } });
            servers.push(Server { name, aliases, addresses, place });
        }
    }
    Ok(servers)
}

/// The pods whose calls are to be mapped.
pub enum Mapped {
    Selected(PodSelector),
    Namespace(ObjectName),
}

impl Mapped {
    fn namespaces(&self) -> BTreeSet<ObjectName> {
        match self {
            Self::Selected(selector) => selector.namespaces(),
            Self::Namespace(name) => [name.clone()].into(),
        }
    }

    pub fn needs(&self) -> Vec<Need> {
        self.namespaces().iter().map(|name| Need::Namespace(name.to_string())).collect()
    }

    /// A name for a scenario about these pods.
    pub fn name(&self) -> String {
        self.namespaces().iter().map(ObjectName::as_str).collect::<Vec<_>>().join("-")
    }
}

impl Access {
    /// The workloads that have a Ready pod among these, each with its name and its place. A workload is named after the
    /// first Service that leads to it, if one does.
    pub async fn callers(&self, mapped: &Mapped) -> Result<Vec<(String, Value)>, Error> {
        let cluster = self.cluster().await?;
        let (mut pods, wanted) = match mapped {
            Mapped::Selected(selector) => (select(&cluster, selector).await?, selector.to_string()),
            Mapped::Namespace(name) => {
                let mut pods = list_pods(&cluster, name.as_str(), &[]).await?;
                follow_replica_sets(&cluster, &mut pods).await?;
                (pods, format!("namespace `{name}`"))
            }
        };
        pods.retain(|pod| pod.is_ready && !pod.is_own());
        if pods.is_empty() {
            return Err(Error::no_match(format!("found no Ready pod for {wanted}")).because(Cause::NoSuchPod));
        }
        let mut callers = BTreeMap::new();
        let mut services = BTreeMap::new();
        for pod in &pods {
            let (name, place) = caller_of(pod, mapped);
            if callers.contains_key(&place.to_string()) {
                continue;
            }
            if !services.contains_key(&pod.namespace) {
                services.insert(&pod.namespace, services_in(&cluster, &pod.namespace).await?);
            }
            let labels = pod.fetch(&cluster).await?.and_then(|pod| pod.metadata.labels).unwrap_or_default();
            let leads_here = |service: &&Selecting| {
                service.labels.0.iter().all(|(key, value)| labels.get(key) == Some(value))
            };
            let service =
                services[&pod.namespace].iter().filter(leads_here).min_by_key(|service| service.name != name);
            callers.insert(place.to_string(), (service.map_or(name, |service| service.name.clone()), place));
        }
        Ok(callers.into_values().collect())
    }
}

/// The name and the place of a pod's workload, within what was selected. A pod stands for itself if it was chosen by
/// name, or has no workload.
fn caller_of(pod: &PodSummary, mapped: &Mapped) -> (String, Value) {
    let terms = if let Mapped::Selected(selector) = mapped { selector.terms() } else { Vec::new() };
    let is_named = terms.iter().any(|term| term.pod.as_ref().is_some_and(|name| name.as_str() == pod.name));
    let workload = pod.owner.as_ref().and_then(|owner| Some((owner.workload_kind()?, &owner.name)));
    let (key, name) = match workload.filter(|_| !is_named) {
        Some((WorkloadKind::Deployment, name)) => ("deployment", name),
        Some((WorkloadKind::StatefulSet, name)) => ("statefulSet", name),
        Some((WorkloadKind::DaemonSet, name)) => ("daemonSet", name),
        None => ("pod", &pod.name),
    };
    let mut pods = json!({ "namespace": pod.namespace, key: name });
    if let [only] = terms.as_slice()
        && let Some(labels) = &only.labels
    {
        pods["labels"] = json!(labels.0);
    }
    (name.clone(), json!({ "pods": pods }))
}
