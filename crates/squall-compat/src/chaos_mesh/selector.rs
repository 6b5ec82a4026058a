//! `selector`, `mode` and `value`: which pods are meant, and how many of them.

use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::Node;
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::object::{Object, no_equivalent};
use crate::fields::Fields;

const KEYS: [&str; 9] = [
    "namespaces",
    "labelSelectors",
    "expressionSelectors",
    "fieldSelectors",
    "podPhaseSelectors",
    "annotationSelectors",
    "nodes",
    "nodeSelectors",
    "pods",
];
const MODES: [&str; 5] = ["one", "all", "fixed", "fixed-percent", "random-max-percent"];
const USE_LABELS: &str = "choose the pods with `labelSelectors` or `pods`";
const FILL_OR_REMOVE: &str =
    "fill it in, or remove it; a selector with only `namespaces` takes all pods there";
/// The most alternatives of one selector. Each is a request to the cluster, and `In` expressions multiply them.
const MOST_ALTERNATIVES: usize = 100;

#[derive(Clone)]
pub(super) struct Selection {
    /// The selector, in Squall's keys.
    pods: Fields,
    terms: Vec<Term>,
    /// How many of the pods are drawn. `None` means all of them.
    pub(super) count: Option<Node>,
    origin: Origin,
}

/// One alternative of a selector. A pod must fit all of it.
#[derive(Clone)]
struct Term {
    namespace: Node,
    labels: Node,
    pod: Option<Node>,
}

impl Selection {
    /// Reads the `selector`, `mode` and `value` of `owner`. `namespace` is the object's own.
    pub(super) fn read(owner: Object, namespace: &Node, found: &mut Diagnostics) -> Option<Self> {
        let count = count(owner, found);
        let selector = owner.needed_object("selector", &KEYS, found)?;
        let terms = match selector.map("pods", found) {
            Some(pods) => named_terms(selector, pods, found),
            None => matching_terms(selector, namespace, found)?,
        };
        let origin = selector.node.origin.clone();
        let pods = match terms.as_slice() {
            [] => {
                found.error(&origin, "no pod can fit this selector", USE_LABELS);
                return None;
            }
            [only] => only.fields(&origin),
            several if several.len() > MOST_ALTERNATIVES => return too_many(&origin, found),
            several => Fields::at(&origin).list("anyOf", several.iter().map(|term| term.fields(&origin))),
        };
        // Any mode takes the only pod that there is.
        let is_one_pod = matches!(terms.as_slice(), [Term { pod: Some(_), .. }]);
        Some(Self { pods, terms, count: count?.filter(|_| !is_one_pod), origin })
    }

    /// The value of a fault's `in`, or of a proxy's `into`.
    pub(super) fn scope(&self) -> Fields {
        Fields::at(&self.origin).put("pods", self.pods.clone()).copy("count", self.count.as_ref())
    }

    /// All of the selector's pods, as an entry of `peers`.
    ///
    /// Chaos Mesh meets a call through a Service at the pod that receives it. Squall acts at one end only, where such
    /// a call may bear the Service's address.
    pub(super) fn as_peer(&self) -> Node {
        Fields::at(&self.origin).put("pods", self.pods.clone()).text("withServices", "true").into()
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let covers = |wide: &Self, narrow: &Self| {
            narrow.terms.iter().all(|term| wide.terms.iter().any(|wider| wider.contains(term)))
        };
        covers(self, other) && covers(other, self)
    }

    /// Whether the selectors alone show that they share pods. A pod may still fit two that ask for different labels.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let is_shared =
            |term: &Term| other.terms.iter().any(|each| each.contains(term) || term.contains(each));
        self.terms.iter().any(is_shared)
    }

    /// The selector and `count` as the parameters of a `k8s` kind.
    pub(super) fn params(&self) -> Fields {
        let all = Node::scalar("all", &self.origin);
        self.pods.clone().put("count", self.count.clone().unwrap_or(all))
    }

    /// Refuses to spread one object over several faults if each would draw pods of its own.
    pub(super) fn check_shared_by(&self, faults: &[Fields], what: &str, found: &mut Diagnostics) {
        if let Some(count) = self.count.as_ref().filter(|_| faults.len() > 1) {
            let help = "each would draw pods of its own; write `mode: all`, or give each its own object";
            no_equivalent(&count.origin, &format!("this `mode` with {what}"), help, found);
        }
    }
}

impl Term {
    fn fields(&self, origin: &Origin) -> Fields {
        let labels = Some(&self.labels).filter(|labels| !labels.entries().is_empty());
        let fields = Fields::at(origin).put("namespace", self.namespace.clone());
        match (labels, &self.pod) {
            (None, None) => fields.text("wholeNamespace", "true"),
            (labels, pod) => fields.copy("labels", labels).copy("pod", pod.as_ref()),
        }
    }

    /// Whether every pod that fits `other` fits this term too.
    fn contains(&self, other: &Self) -> bool {
        let is_same = |ours: &Node, theirs: Option<&Node>| {
            ours.text().map(Text::written) == theirs.and_then(Node::text).map(Text::written)
        };
        is_same(&self.namespace, Some(&other.namespace))
            && self.pod.as_ref().is_none_or(|pod| is_same(pod, other.pod.as_ref()))
            && self.labels.entries().iter().all(|label| is_same(&label.node, other.labels.get(&label.key)))
    }

    /// This term narrowed to one value of a label, or `None` if it already asks for another value.
    fn with_label(&self, key: &str, (value, node): (&str, &Node)) -> Option<Self> {
        let mut term = self.clone();
        term.labels.set(key, node.clone());
        self.labels.get_str(key).is_none_or(|earlier| earlier == value).then_some(term)
    }
}

/// The `count` that `mode` and `value` stand for, which is `Some(None)` for all pods.
fn count(owner: Object, found: &mut Diagnostics) -> Option<Option<Node>> {
    let mode = owner.choice("mode", &MODES, found)?;
    let origin = owner.origin_of("mode");
    if matches!(mode, "one" | "all") {
        owner.unused("value", &format!("with `mode: {mode}`"), found);
        return Some((mode == "one").then(|| Node::scalar("1", origin)));
    }
    let value: u32 = owner.needed_number("value", found)?;
    if value == 0 || (mode != "fixed" && value > 100) {
        let help = if mode == "fixed" { "write a number from 1" } else { "write a number from 1 to 100" };
        found.error(owner.origin_of("value"), format!("`value` cannot be {value} with `mode: {mode}`"), help);
        return None;
    }
    if mode == "random-max-percent" {
        let message =
            format!("Squall always takes {value}% of the pods, the most that Chaos Mesh would draw");
        found.warn(origin, message, "write `mode: fixed-percent` to say so");
    }
    Some(match (mode, value) {
        ("fixed", _) => Some(Node::scalar(&value.to_string(), origin)),
        (_, 100) => None,
        // Chaos Mesh rounds a share up.
        _ => Some(Node::scalar(&format!("at least {value}%"), origin)),
    })
}

/// The terms of `pods`, which maps namespaces to names, and overrides every other key of the selector.
fn named_terms(selector: Object, pods: &Node, found: &mut Diagnostics) -> Vec<Term> {
    // The API server fills in `namespaces`, so its presence is no mistake.
    for key in KEYS.iter().filter(|key| !["pods", "namespaces"].contains(key)) {
        selector.unused(key, "beside `pods`", found);
    }
    let namespaces: Vec<&str> = pods.entries().iter().map(|entry| entry.key.as_str()).collect();
    let Some(lists) = Object::new(pods, "pods", &namespaces, found) else { return Vec::new() };
    let mut terms = Vec::new();
    for entry in pods.entries() {
        terms.extend(lists.texts(&entry.key, found).into_iter().map(|(_, pod)| Term {
            namespace: Node::scalar(&entry.key, &entry.key_origin),
            labels: Node::empty_map(&pod.origin),
            pod: Some(pod.clone()),
        }));
    }
    terms
}

fn matching_terms(selector: Object, namespace: &Node, found: &mut Diagnostics) -> Option<Vec<Term>> {
    for key in ["labelSelectors", "expressionSelectors", "fieldSelectors", "pods"] {
        selector.refuse_blank(key, FILL_OR_REMOVE, found);
    }
    for key in ["annotationSelectors", "nodes", "nodeSelectors"] {
        selector.refuse(key, USE_LABELS, found);
        selector.refuse_blank(key, &format!("remove it, and {USE_LABELS}"), found);
    }
    let phases = selector.texts("podPhaseSelectors", found);
    for (phase, node) in phases.into_iter().filter(|(phase, _)| *phase != "Running") {
        let help = "Squall acts only on Ready pods, so only `Running` is possible";
        no_equivalent(&node.origin, &format!("{} in `podPhaseSelectors`", quote(phase)), help, found);
    }
    let pod = pod_of_fields(selector, found);
    let labels = selector.map("labelSelectors", found).cloned();
    let labels = labels.unwrap_or_else(|| Node::empty_map(&selector.node.origin));
    let mut namespaces: Vec<&Node> =
        selector.texts("namespaces", found).into_iter().map(|each| each.1).collect();
    if namespaces.is_empty() {
        namespaces.push(namespace);
    } else if namespaces.len() > MOST_ALTERNATIVES {
        return too_many(selector.origin_of("namespaces"), found);
    }
    let term =
        |namespace: &Node| Term { namespace: namespace.clone(), labels: labels.clone(), pod: pod.cloned() };
    let mut terms: Vec<Term> = namespaces.into_iter().map(term).collect();
    for expression in selector.list("expressionSelectors", found) {
        let Some((key, values)) = values_of(expression, found) else { continue };
        if terms.len() * values.len() > MOST_ALTERNATIVES {
            return too_many(&expression.origin, found);
        }
        let key = key.as_str();
        let narrowed =
            terms.iter().flat_map(|term| values.iter().filter_map(move |value| term.with_label(key, *value)));
        terms = narrowed.collect();
    }
    Some(terms)
}

/// The pod that `fieldSelectors` names, if any.
fn pod_of_fields<'a>(selector: Object<'a>, found: &mut Diagnostics) -> Option<&'a Node> {
    let fields = selector.map("fieldSelectors", found)?;
    for entry in fields.entries() {
        let value = fields.get_str(&entry.key);
        if !matches!(
            (entry.key.as_str(), value),
            ("metadata.name", Some(_)) | ("status.phase", Some("Running"))
        ) {
            let what = format!("this {} in `fieldSelectors`", quote(&entry.key));
            no_equivalent(&entry.key_origin, &what, USE_LABELS, found);
        }
    }
    fields.get("metadata.name")
}

/// The label of an `In` expression, and the values that it may have.
fn values_of<'a>(
    expression: &'a Node,
    found: &mut Diagnostics,
) -> Option<(String, Vec<(&'a str, &'a Node)>)> {
    let expression = Object::new(expression, "an expression", &["key", "operator", "values"], found)?;
    let operator = expression.choice("operator", &["In", "NotIn", "Exists", "DoesNotExist"], found)?;
    if operator != "In" {
        let what = format!("`{operator}` in `expressionSelectors`");
        no_equivalent(
            expression.origin_of("operator"),
            &what,
            "list the values that you mean with `In`",
            found,
        );
        return None;
    }
    expression.needed("values", found)?;
    Some((expression.needed_value("key", found)?, expression.texts("values", found)))
}

fn too_many<T>(origin: &Origin, found: &mut Diagnostics) -> Option<T> {
    let message = format!("the selector has more than {MOST_ALTERNATIVES} combinations of names and labels");
    found.error(origin, message, "give the pods one label that they share, and select that");
    None
}
