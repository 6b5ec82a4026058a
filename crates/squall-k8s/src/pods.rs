//! Finds the pods of a selector.

use std::collections::BTreeMap;

use serde_json::Value;
use squall_core::fault::FaultError;
use squall_core::pods::{PodSelector, Workload};
use squall_core::words::quote;

use crate::cluster::{ApiError, Cluster};
use crate::rights::Right;

const NAMESPACE_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// What is kept of a pod, so that thousands take little memory.
#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    /// Running, Ready and not being deleted.
    pub(crate) is_ready: bool,
    /// Neither finished nor being deleted.
    pub(crate) is_live: bool,
    /// As a label selector, which its replacement should fit too.
    pub(crate) labels: String,
}

impl Pod {
    pub(crate) fn read(pod: &Value) -> Option<Self> {
        let text = |key: &str| pod["metadata"][key].as_str().map(str::to_owned);
        let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
        let is_ready = pod["status"]["phase"] == "Running"
            && pod["metadata"]["deletionTimestamp"].is_null()
            && conditions.any(|each| each["type"] == "Ready" && each["status"] == "True");
        let is_live = pod["metadata"]["deletionTimestamp"].is_null()
            && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let labels = label_terms(&pod["metadata"]["labels"]).flatten().collect::<Vec<_>>().join(",");
        Some(Self {
            namespace: text("namespace")?,
            name: text("name")?,
            uid: text("uid")?,
            is_ready,
            is_live,
            labels,
        })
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
        let (path, name) =
            (format!("/api/v1/namespaces/{}/pods", self.namespace), format!("metadata.name={}", self.name));
        let same = |now: &Value| {
            Self::read(now).filter(|pod| pod.uid == self.uid && pod.is_live).map(|_| now.clone())
        };
        Ok(cluster.list(&path, &[("fieldSelector", &name)], same).await?.pop())
    }

    pub(crate) fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.name)
    }
}

pub(crate) fn workload_path(workload: &Workload) -> String {
    format!("/apis/apps/v1/namespaces/{}/{}/{}", workload.namespace, workload.kind.resource(), workload.name)
}

pub(crate) async fn get_workload(cluster: &Cluster, workload: &Workload) -> Result<Value, FaultError> {
    let missing =
        || FaultError::NoMatch(format!("there is no {workload} in {}", quote(workload.namespace.as_str())));
    cluster.get(&workload_path(workload)).await?.ok_or_else(missing)
}

/// What `select` takes.
pub(crate) fn rights_to_select(selector: &PodSelector) -> Vec<Right<'_>> {
    let right = |verb, resource| Right { verb, resource, namespace: Some(selector.namespace.as_str()) };
    let workloads = selector.workloads().into_iter().map(|workload| right("get", workload.kind.resource()));
    workloads.chain([right("list", "pods")]).collect()
}

/// In any state, and in order of name. A workload that does not exist is `NoMatch`.
pub(crate) async fn select(cluster: &Cluster, selector: &PodSelector) -> Result<Vec<Pod>, FaultError> {
    let mut queries: Vec<_> =
        selector.labels.iter().map(|labels| ("labelSelector", labels.to_string())).collect();
    queries.extend(selector.pod.iter().map(|name| ("fieldSelector", format!("metadata.name={name}"))));
    for workload in selector.workloads() {
        let labels = label_query(&get_workload(cluster, &workload).await?["spec"]["selector"]);
        // An empty query would be every pod in the namespace.
        queries.push((
            "labelSelector",
            labels.ok_or(FaultError::Failed(format!("the selector of {workload} cannot be read")))?,
        ));
    }
    let (path, mut found) = (format!("/api/v1/namespaces/{}/pods", selector.namespace), BTreeMap::new());
    for (key, value) in &queries {
        let pods = cluster.list(&path, &[(key, value)], Pod::read).await?;
        found.extend(pods.into_iter().map(|pod| (pod.name.clone(), pod)));
    }
    Ok(found.into_values().collect())
}

fn label_terms(labels: &Value) -> impl Iterator<Item = Option<String>> {
    labels.as_object().into_iter().flatten().map(|(key, value)| Some(format!("{key}={}", value.as_str()?)))
}

/// A workload's `matchLabels` and `matchExpressions`. `None` if there are none, or one is not understood.
fn label_query(selector: &Value) -> Option<String> {
    let labels = label_terms(&selector["matchLabels"]);
    let expressions = selector["matchExpressions"].as_array().into_iter().flatten().map(|each| {
        let values = each["values"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let (key, values) = (each["key"].as_str()?, values.collect::<Vec<_>>().join(","));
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
