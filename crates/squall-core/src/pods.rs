//! Which pods are meant, for every kind, scope and probe that chooses some.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use crate::diagnostic::{Diagnostics, Invalid, Problem, Severity};
use crate::document::{Node, Strays, check_keys, decode, schema_for};
use crate::policy::Need;
use crate::units::Percent;
use crate::words::{count, quote};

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
    /// Checks that there are labels and that their characters are valid. `key` is the parameter that holds them.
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

/// Formats the labels as `kubectl --selector` takes them.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",").fmt(f)
    }
}

/// Keys that narrow each other, and a list of alternatives that they narrow too.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    #[serde(rename = "..keys")]
    #[schemars(flatten)]
    keys: PodKeys,
    /// Only pods that fit at least one of these selectors, as in `[{deployment: web}, {pod: cache-0}]`.
    any_of: Option<Vec<PodKeys>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PodKeys {
    /// The namespace, which is required here or in each entry of `anyOf`. A pod must fit every key that is given.
    namespace: Option<ObjectName>,
    /// Only pods that have all of these labels.
    labels: Option<Labels>,
    /// Only the pod of this name.
    pod: Option<ObjectName>,
    /// Only pods that this Deployment owns.
    deployment: Option<ObjectName>,
    /// Only pods that this StatefulSet owns.
    stateful_set: Option<ObjectName>,
    /// Only pods that this DaemonSet owns.
    daemon_set: Option<ObjectName>,
    /// Lets `namespace` stand alone, and so choose all of its pods.
    #[serde(default)]
    whole_namespace: bool,
    #[serde(rename = "..blank")]
    #[schemars(skip)]
    blank: BlankKey,
}

/// The first narrowing key that is written with no value. The key's own field reads that as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct BlankKey(Option<&'static str>);

impl<'de> Deserialize<'de> for BlankKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let written = BTreeMap::<String, Option<IgnoredAny>>::deserialize(from)?;
        let narrowing = ["labels", "pod", "deployment", "statefulSet", "daemonSet", "anyOf"];
        Ok(Self(narrowing.into_iter().find(|key| matches!(written.get(*key), Some(None)))))
    }
}

/// One of a selector's alternatives. A pod must fit all of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodTerm {
    pub namespace: ObjectName,
    pub labels: Option<Labels>,
    pub pod: Option<ObjectName>,
    pub workload: Option<Workload>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl WorkloadKind {
    /// The plural resource name, as used in API paths and RBAC rules.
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

impl Workload {
    /// A selector term that matches all of the workload's pods.
    pub fn term(&self) -> PodTerm {
        PodTerm { namespace: self.namespace.clone(), labels: None, pod: None, workload: Some(self.clone()) }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, quote(self.name.as_str()))
    }
}

impl PodKeys {
    fn workloads(&self) -> impl Iterator<Item = (&'static str, WorkloadKind, &ObjectName)> {
        let named = [
            ("deployment", WorkloadKind::Deployment, &self.deployment),
            ("daemonSet", WorkloadKind::DaemonSet, &self.daemon_set),
            ("statefulSet", WorkloadKind::StatefulSet, &self.stateful_set),
        ];
        named.into_iter().filter_map(|(key, kind, name)| Some((key, kind, name.as_ref()?)))
    }

    /// These keys together with those of an entry of `anyOf`.
    fn and(&self, entry: &Self) -> Result<PodTerm, Problem> {
        let twice = |key: &'static str| {
            let message =
                format!("`{key}` has one value beside `anyOf` and another in it, which no pod fits");
            Problem::new(key, message, "give it in one of the two places")
        };
        let either = |key, outer: &Option<ObjectName>, inner: &Option<ObjectName>| match (outer, inner) {
            (Some(outer), Some(inner)) if outer != inner => Err(twice(key)),
            _ => Ok(outer.clone().or(inner.clone())),
        };
        let namespace = either("namespace", &self.namespace, &entry.namespace)?
            .ok_or_else(|| Problem::new("namespace", "the selector needs `namespace`", "add it"))?;
        let mut labels = BTreeMap::new();
        for given in self.labels.iter().chain(&entry.labels) {
            given.check("labels").map_or(Ok(()), Err)?;
            for (name, value) in &given.0 {
                if labels.insert(name.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
                    return Err(twice("labels"));
                }
            }
        }
        let mut workloads = self.workloads().chain(entry.workloads());
        let first = workloads.next();
        if let Some((key, ..)) = workloads.find(|other| Some(*other) != first) {
            let help = "for the pods of either, write `anyOf: [{deployment: A}, {statefulSet: B}]`";
            return Err(Problem::new(
                key,
                "a pod must fit every key, and none belongs to two workloads",
                help,
            ));
        }
        let term = PodTerm {
            labels: (!labels.is_empty()).then_some(Labels(labels)),
            pod: either("pod", &self.pod, &entry.pod)?,
            workload: first.map(|(_, kind, name)| Workload {
                kind,
                namespace: namespace.clone(),
                name: name.clone(),
            }),
            namespace,
        };
        let is_narrowed = term.labels.is_some() || term.pod.is_some() || term.workload.is_some();
        if !is_narrowed && !self.whole_namespace && !entry.whole_namespace {
            let help = "add `labels`, `pod`, `deployment`, `statefulSet` or `daemonSet`";
            return Err(Problem::new("namespace", "no pod is chosen", help));
        }
        if let Some(key) = self.blank.0.or(entry.blank.0).filter(|_| !is_narrowed) {
            let message = format!("`{key}` has no value, so `wholeNamespace` would choose every pod");
            return Err(Problem::new(key, message, "give it a value, or remove it to choose them all"));
        }
        Ok(term)
    }
}

impl PodSelector {
    /// Reads a selector that stands alone. A key that it does not know is an error, since ignoring one would widen it.
    pub fn read(node: &Node, found: &mut Diagnostics) -> Option<Self> {
        let strays = Strays { severity: Severity::Error, misplaced: &|_, _| None };
        check_keys(node, &schema_for::<Self>(), ("pods", "a selector", "key"), strays, found);
        decode::<Self>(node, found).filter(|selector| found.accept(node, selector.check()))
    }

    fn try_terms(&self) -> Result<Vec<PodTerm>, Problem> {
        match self.any_of.as_deref() {
            None => Ok(vec![self.keys.and(&PodKeys::default())?]),
            Some([]) => Err(Problem::new("anyOf", "no pod is chosen", "list at least one selector")),
            Some(entries) => entries.iter().map(|entry| self.keys.and(entry)).collect(),
        }
    }

    /// The selector with this namespace in each alternative that names none.
    pub fn or_in(&self, namespace: Option<&ObjectName>) -> Self {
        let mut selector = self.clone();
        let fill = |keys: &mut PodKeys| keys.namespace = keys.namespace.take().or(namespace.cloned());
        match &mut selector.any_of {
            Some(entries) if self.keys.namespace.is_none() => entries.iter_mut().for_each(fill),
            _ => fill(&mut selector.keys),
        }
        selector
    }

    /// The selector in words, even if it leaves its namespace to a default.
    pub fn as_written(&self) -> String {
        let unnamed = ObjectName(String::new());
        self.or_in(Some(&unnamed)).to_string()
    }

    pub fn check(&self) -> Vec<Problem> {
        self.try_terms().err().into_iter().collect()
    }

    /// The selector's alternatives: a pod is selected if it matches any. Empty if `check` finds a problem.
    pub fn terms(&self) -> Vec<PodTerm> {
        self.try_terms().unwrap_or_default()
    }

    pub fn workloads(&self) -> BTreeSet<Workload> {
        self.terms().into_iter().filter_map(|term| term.workload).collect()
    }

    pub fn namespaces(&self) -> BTreeSet<ObjectName> {
        self.terms().into_iter().map(|term| term.namespace).collect()
    }

    pub fn needs(&self) -> Vec<Need> {
        self.namespaces().iter().map(|name| Need::Namespace(name.to_string())).collect()
    }
}

/// Such as "Deployment `web` with labels `tier=front` in `shop`".
impl fmt::Display for PodTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owned = (self.pod.iter().map(|pod| format!("pod {}", quote(pod.as_str()))))
            .chain(self.workload.iter().map(Workload::to_string));
        let owned = Some(owned.collect::<Vec<_>>().join(" of ")).filter(|text| !text.is_empty());
        let labels = self.labels.iter().map(|labels| format!("labels {}", quote(&labels.to_string())));
        let parts: Vec<String> = owned.into_iter().chain(labels).collect();
        match self.namespace.as_str() {
            "" if parts.is_empty() => "the whole namespace".fmt(f),
            "" => parts.join(" with ").fmt(f),
            namespace if parts.is_empty() => write!(f, "namespace {}", quote(namespace)),
            namespace => write!(f, "{} in {}", parts.join(" with "), quote(namespace)),
        }
    }
}

impl fmt::Display for PodSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.terms().iter().map(PodTerm::to_string).collect::<Vec<_>>().join(" or ").fmt(f)
    }
}

/// How many of a selector's pods a fault takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodCount {
    Number(usize),
    Share(Percent),
    /// A share that is rounded up, which is written as in `at least 50%`.
    AtLeast(Percent),
}

crate::parsed_from_text!(PodCount, { "type": ["integer", "string"], "x-value": "number, percent or all" });

impl Default for PodCount {
    fn default() -> Self {
        Self::Number(1)
    }
}

impl FromStr for PodCount {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let count = match text.trim() {
            all if all.eq_ignore_ascii_case("all") => Some(Self::Share(Percent::ALL)),
            share if share.ends_with('%') => match share.strip_prefix("at least ") {
                Some(share) => share.parse().ok().map(Self::AtLeast),
                None => share.parse().ok().map(Self::Share),
            },
            number => number.parse().ok().map(Self::Number),
        };
        count.filter(|count| count.size() > 0.0).ok_or_else(|| {
            let help = "write a number from 1, a percentage such as `50%`, or `all`";
            Invalid::new(format!("{} is not a count", quote(text)), help)
        })
    }
}

impl fmt::Display for PodCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("pod").fmt(f)
    }
}

impl PodCount {
    /// Such as "2 hosts", or "50% of the hosts".
    pub fn describe(self, noun: &str) -> String {
        match self {
            Self::Number(number) => count(number as u64, noun),
            Self::Share(share) if share == Percent::ALL => format!("all {noun}s"),
            Self::Share(share) => format!("{share} of the {noun}s"),
            Self::AtLeast(share) => format!("at least {share} of the {noun}s"),
        }
    }

    pub fn size(self) -> f64 {
        match self {
            Self::Number(number) => number as f64,
            Self::Share(share) | Self::AtLeast(share) => share.0,
        }
    }

    /// How many of this many pods are taken. A plain share is rounded down, but never to none.
    pub fn of(self, pods: usize) -> usize {
        match self {
            Self::Number(number) => number,
            Self::Share(share) => ((pods as f64 * share.0 / 100.0) as usize).max(1),
            Self::AtLeast(share) => ((pods as f64 * share.0 / 100.0).ceil() as usize).max(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{PodCount, PodSelector};
    use crate::diagnostic::Diagnostics;
    use crate::document::{decode, parse};

    fn read(yaml: &str) -> PodSelector {
        let mut found = Diagnostics::default();
        decode(&parse(yaml, &mut found)[0], &mut found).expect("it is a selector")
    }

    #[test]
    fn a_share_is_rounded_down_but_never_to_no_pod() {
        for (text, taken) in [("3", 3), ("45%", 3), ("1%", 1), ("ALL", 8)] {
            assert_eq!(text.parse::<PodCount>().unwrap().of(8), taken, "{text}");
        }
        assert!(["0", "0%", "some"].iter().all(|text| text.parse::<PodCount>().is_err()));
    }

    #[test]
    fn a_share_with_at_least_is_rounded_up() {
        let half: PodCount = "at least 50%".parse().unwrap();
        assert_eq!([1, 3, 4].map(|pods| half.of(pods)), [1, 2, 2]);
    }

    #[test]
    fn the_keys_beside_any_of_narrow_each_of_its_entries() {
        let selector =
            read("{namespace: a, labels: {x: y}, anyOf: [{deployment: web}, {pod: p, labels: {z: w}}]}");
        assert_eq!(
            selector.to_string(),
            "Deployment `web` with labels `x=y` in `a` or pod `p` with labels `x=y,z=w` in `a`"
        );
        assert_eq!(read("anyOf: [{namespace: a, pod: p}, {namespace: b, pod: p}]").needs().len(), 2);
    }

    #[test]
    fn a_whole_namespace_is_chosen_only_on_request() {
        assert_eq!(read("{namespace: a, wholeNamespace: true}").to_string(), "namespace `a`");
        assert_eq!(read("{namespace: a, wholeNamespace: false}").terms(), []);
    }

    #[test]
    fn a_selector_that_would_choose_everything_or_nothing_has_no_terms() {
        for (yaml, message) in [
            ("{namespace: a, anyOf: []}", "no pod is chosen"),
            ("{namespace: a, anyOf: [{pod: p}, {}]}", "no pod is chosen"),
            ("{namespace: a, anyOf: [{labels: {}}]}", "would match everything"),
            ("{anyOf: [{namespace: a, pod: p}, {pod: q}]}", "needs `namespace`"),
            ("{namespace: a, anyOf: [{namespace: b, pod: p}]}", "which no pod fits"),
            ("{namespace: a, labels: {x: y}, anyOf: [{labels: {x: z}}]}", "which no pod fits"),
            ("{namespace: a, deployment: d, statefulSet: s}", "two workloads"),
        ] {
            let selector = read(yaml);
            assert!(selector.check()[0].invalid.message.contains(message), "{yaml}");
            assert_eq!(selector.terms(), []);
        }
    }
}
