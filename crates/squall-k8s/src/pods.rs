//! Finds the pods of a selector.

use std::collections::BTreeMap;

use serde_json::Value;
use squall_core::pods::{PodSelector, PodTerm, Workload};
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};

use crate::cluster::{ApiError, Cluster};
use crate::events::Touched;
use crate::owner::{Owner, follow_replica_sets};
use crate::rights::Right;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// What is kept of a pod, so that thousands take little memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    /// Running, Ready and not being deleted.
    pub(crate) is_ready: bool,
    /// Neither finished nor being deleted.
    pub(crate) is_live: bool,
    /// It has succeeded or failed, and runs no more.
    pub(crate) has_ended: bool,
    pub(crate) has_succeeded: bool,
    /// Of all its containers together.
    pub(crate) restarts: u64,
    /// `None` if nothing would replace it.
    pub(crate) owner: Option<Owner>,
    /// The ReplicaSet that controls it, from whose name `owner` is at first only inferred.
    pub(crate) replica_set: Option<Owner>,
    /// The names of its `emptyDir` volumes, whose data goes with it.
    pub(crate) empty_dirs: Vec<String>,
}

impl Pod {
    pub(crate) fn read(pod: &Value) -> Option<Self> {
        let text = |key: &str| pod["metadata"][key].as_str().map(str::to_owned);
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let is_ready = pod["status"]["phase"] == "Running"
            && pod["metadata"]["deletionTimestamp"].is_null()
            && conditions.any(|each| each["type"] == "Ready" && each["status"] == "True");
        let has_ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let is_live = pod["metadata"]["deletionTimestamp"].is_null() && !has_ended;
        let containers = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
        Some(Self {
            namespace: text("namespace")?,
            name: text("name")?,
            uid: text("uid")?,
            is_ready,
            is_live,
            has_ended,
            has_succeeded: pod["status"]["phase"] == "Succeeded",
            restarts: containers.filter_map(|container| container["restartCount"].as_u64()).sum(),
            owner: Owner::of(pod),
            replica_set: Owner::replica_set_of(pod),
            empty_dirs: empty_dirs(&pod["spec"]).map(str::to_owned).collect(),
        })
    }

    pub(crate) fn touched(&self) -> Touched {
        Touched::new("Pod", Some(&self.namespace), &self.name, &self.uid)
    }

    /// Whether Squall itself runs in it. A pod's host name is its name, cut to 63 characters.
    pub(crate) fn is_own(&self) -> bool {
        let is_named = |host: String| host == self.name || (host.len() >= 62 && self.name.starts_with(&host));
        std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            && std::env::var("HOSTNAME").is_ok_and(is_named)
            && std::fs::read_to_string(NAMESPACE_FILE).ok().is_none_or(|own| own.trim() == self.namespace)
    }

    /// This very pod as it is by now, if it is still live. It takes only the right to list.
    pub(crate) async fn look(&self, cluster: &Cluster) -> Result<Option<Value>, ApiError> {
        let path = pods_path(&self.namespace);
        let name = format!("metadata.name={}", self.name);
        let same = |now: &Value| {
            Self::read(now).filter(|pod| pod.uid == self.uid && pod.is_live).map(|_| now.clone())
        };
        Ok(cluster.list(&path, &[("fieldSelector", &name)], same).await?.pop())
    }

    pub(crate) fn path(&self) -> String {
        format!("{}/{}", pods_path(&self.namespace), self.name)
    }
}

/// The names of the `emptyDir` volumes in a pod's spec.
pub(crate) fn empty_dirs(spec: &Value) -> impl Iterator<Item = &str> {
    let volumes = spec["volumes"].as_array().into_iter().flatten();
    volumes.filter(|volume| volume["emptyDir"].is_object()).filter_map(|volume| volume["name"].as_str())
}

pub(crate) fn workload_path(workload: &Workload) -> String {
    format!("/apis/apps/v1/namespaces/{}/{}/{}", workload.namespace, workload.kind.resource(), workload.name)
}

pub(crate) async fn get_workload(cluster: &Cluster, workload: &Workload) -> Result<Value, Error> {
    let missing =
        || Error::no_match(format!("there is no {workload} in {}", quote(workload.namespace.as_str())));
    cluster.get(&workload_path(workload)).await?.ok_or_else(missing)
}

pub(crate) fn right_on(verb: &'static str, workload: &Workload) -> Right {
    Right::new(verb, workload.kind.resource(), Some(workload.namespace.as_str())).on([&workload.name])
}

/// What `select` takes.
pub(crate) fn rights_to_select(selector: &PodSelector) -> Vec<Right> {
    let workloads = selector.workloads().into_iter().map(|workload| right_on("get", &workload));
    workloads.chain(rights_in(selector, &[("list", "pods")])).collect()
}

/// Verbs and resources, in each of the selector's namespaces.
pub(crate) fn rights_in(selector: &PodSelector, rights: &[(&'static str, &'static str)]) -> Vec<Right> {
    let namespaces = selector.namespaces();
    let each = namespaces.iter().flat_map(|namespace| {
        rights.iter().map(|(verb, resource)| Right::new(verb, resource, Some(namespace.as_str())))
    });
    each.collect()
}

/// Verbs and resources, on these very pods.
pub(crate) fn rights_on(pods: &[Pod], rights: &[(&'static str, &'static str)]) -> Vec<Right> {
    let mut names = BTreeMap::<&str, Vec<&str>>::new();
    pods.iter().for_each(|pod| names.entry(&pod.namespace).or_default().push(&pod.name));
    let each = names.iter().flat_map(|(namespace, names)| {
        rights.iter().map(move |(verb, resource)| Right::new(verb, resource, Some(namespace)).on(names))
    });
    each.collect()
}

/// In any state, and in order of name. A workload that does not exist is an error, and `NoMatch` if it is alone.
pub(crate) async fn select(cluster: &Cluster, selector: &PodSelector) -> Result<Vec<Pod>, Error> {
    let terms = selector.terms();
    let mut found = BTreeMap::new();
    for term in &terms {
        let pods = fitting(cluster, term).await.map_err(|error| match error.kind {
            // The other alternatives may well match, so `allowNoEffect` must not excuse this.
            ErrorKind::NoMatch if terms.len() > 1 => error.with_kind(ErrorKind::Failed),
            _ => error,
        })?;
        found.extend(pods.into_iter().map(|pod| ((pod.name.clone(), pod.namespace.clone()), pod)));
    }
    Ok(found.into_values().collect())
}

pub(crate) async fn fitting(cluster: &Cluster, term: &PodTerm) -> Result<Vec<Pod>, Error> {
    let mut labels: Vec<String> = term.labels.iter().map(ToString::to_string).collect();
    if let Some(workload) = &term.workload {
        // These only shorten the list. Its pods are those that it owns.
        labels.extend(label_query(&get_workload(cluster, workload).await?["spec"]["selector"]));
    }
    let labels = labels.join(",");
    let name = term.pod.as_ref().map(|name| format!("metadata.name={name}"));
    let mut query = vec![("labelSelector", labels.as_str())];
    query.extend(name.as_deref().map(|name| ("fieldSelector", name)));
    let mut pods = cluster.list(&pods_path(term.namespace.as_str()), &query, Pod::read).await?;
    follow_replica_sets(cluster, &mut pods).await?;
    if let Some(owner) = term.workload.as_ref().map(Owner::from) {
        pods.retain(|pod| pod.owner.as_ref() == Some(&owner));
    }
    Ok(pods)
}

pub(crate) fn pods_path(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods")
}

fn label_terms(labels: &Value) -> impl Iterator<Item = Option<String>> {
    labels.as_object().into_iter().flatten().map(|(key, value)| Some(format!("{key}={}", value.as_str()?)))
}

/// A workload's `matchLabels` and `matchExpressions`. `None` if there are none, or one is not understood.
pub(crate) fn label_query(selector: &Value) -> Option<String> {
    let labels = label_terms(&selector["matchLabels"]);
    let expressions = selector["matchExpressions"].as_array().into_iter().flatten().map(|each| {
        let values = each["values"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let key = each["key"].as_str()?;
        let values = values.collect::<Vec<_>>().join(",");
        match each["operator"].as_str()? {
            "In" => Some(format!("{key} in ({values})")),
            "NotIn" => Some(format!("{key} notin ({values})")),
            "Exists" => Some(key.to_owned()),
            "DoesNotExist" => Some(format!("!{key}")),
            _ => None,
        }
    });
    let terms: Vec<String> = labels.chain(expressions).collect::<Option<_>>()?;
    (!terms.is_empty()).then(|| terms.join(","))
}
