//! Which pods are meant, for every kind, scope and probe that chooses some.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnostic::{Invalid, Problem};
use crate::policy::Need;
use crate::words::quote;

/// The name of a Kubernetes object. It is safe to put in a URL's path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ObjectName(String);

crate::parsed_from_text!(ObjectName, { "type": "string", "x-value": "name" });

impl FromStr for ObjectName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_valid = text.len() <= 253
            && text.starts_with(is_plain)
            && text.chars().all(|c| is_plain(c) || ".-".contains(c));
        is_valid.then(|| Self(text.to_owned())).ok_or_else(|| {
            Invalid::new(
                format!("{} is not a Kubernetes name", quote(text)),
                "use lower-case letters, digits, `-` and `.`",
            )
        })
    }
}

impl ObjectName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Labels that an object must all have.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Labels(pub BTreeMap<String, String>);

impl Labels {
    /// `key` is the parameter that holds them.
    pub fn check(&self, key: &'static str) -> Option<Problem> {
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        let odd = self.0.iter().find(|(name, value)| name.is_empty() || !is_plain(name) || !is_plain(value));
        match odd {
            _ if self.0.is_empty() => {
                Some(Problem::new(key, "no labels would match everything", "name at least one"))
            }
            Some((name, _)) => Some(Problem::new(
                key,
                format!("the label {} has a character that Kubernetes does not allow", quote(name)),
                "use letters, digits, `-`, `_` and `.`",
            )),
            None => None,
        }
    }
}

/// As `kubectl --selector` takes them.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",").fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// The namespace. Give it with one or more of the keys below; their pods add up.
    pub namespace: ObjectName,
    /// Pods that have all of these labels.
    pub labels: Option<Labels>,
    /// The pod of this name.
    pub pod: Option<ObjectName>,
    /// The pods of this Deployment.
    pub deployment: Option<ObjectName>,
    /// The pods of this StatefulSet.
    pub stateful_set: Option<ObjectName>,
    /// The pods of this DaemonSet.
    pub daemon_set: Option<ObjectName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl WorkloadKind {
    /// As in URLs and in RBAC rules.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Deployment => "deployments",
            Self::StatefulSet => "statefulsets",
            Self::DaemonSet => "daemonsets",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub namespace: ObjectName,
    pub name: ObjectName,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, quote(self.name.as_str()))
    }
}

impl PodSelector {
    pub fn check(&self) -> Vec<Problem> {
        let is_empty = self.labels.is_none() && self.pod.is_none() && self.workloads().is_empty();
        let help = "add `labels`, `pod`, `deployment`, `statefulSet` or `daemonSet`";
        let empty = is_empty.then(|| Problem::new("namespace", "no pod is chosen", help));
        empty.into_iter().chain(self.labels.as_ref().and_then(|labels| labels.check("labels"))).collect()
    }

    pub fn workloads(&self) -> Vec<Workload> {
        let named = [
            (WorkloadKind::Deployment, &self.deployment),
            (WorkloadKind::DaemonSet, &self.daemon_set),
            (WorkloadKind::StatefulSet, &self.stateful_set),
        ];
        let workload = |(kind, name): (_, &Option<_>)| {
            Some(Workload { kind, namespace: self.namespace.clone(), name: name.clone()? })
        };
        named.into_iter().filter_map(workload).collect()
    }

    pub fn need(&self) -> Need {
        Need::Namespace(self.namespace.to_string())
    }
}

/// Such as "Deployment `web` in `shop`".
impl fmt::Display for PodSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = (self.labels.iter().map(|labels| format!("labels {}", quote(&labels.to_string()))))
            .chain(self.pod.iter().map(|pod| format!("pod {}", quote(pod.as_str()))))
            .chain(self.workloads().into_iter().map(|workload| workload.to_string()));
        write!(f, "{} in {}", parts.collect::<Vec<_>>().join(" and "), quote(self.namespace.as_str()))
    }
}
