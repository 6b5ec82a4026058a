//! Chaos Mesh's objects. Each becomes a scenario without probes, whose values keep their places in the file.
//!
//! No field is dropped in silence. One that has no equivalent is an error that names it, and one that Squall can only
//! come close to is a warning.

mod dns;
mod http;
mod network;
mod object;
mod pod;
mod route;
mod schedule;
mod selector;
mod stress;
mod units;

use std::time::Duration;

use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::{Node, Value};
use squall_core::outline::Rules;
use squall_core::scenario::{API_VERSION as OUR_VERSION, Dialect};
use squall_core::units::Dur;
use squall_core::words::{alternatives, quote, suggest};

use self::object::Object;
use crate::fields::Fields;

const API_VERSION: &str = "chaos-mesh.org/v1alpha1";
const PAUSE_ANNOTATION: &str = "experiment.chaos-mesh.org/pause";
pub(crate) const TEXT_WOULD_EXPAND: &str =
    "`${env:…}` is plain text to Chaos Mesh, but would be replaced from the environment";

/// How long the inject phase of a kill lasts when nothing watches it. It is short, so that a run fits in its schedule.
const UNWATCHED_KILL: Duration = Duration::from_secs(1);
/// How long the probes of an extending file watch a kill that has no `duration`.
const WATCHED_KILL: Duration = Duration::from_secs(10);

/// The keys of `metadata`. The API server writes most of them, and they say nothing about the fault.
const METADATA_KEYS: [&str; 15] = [
    "name",
    "generateName",
    "namespace",
    "labels",
    "annotations",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "finalizers",
    "managedFields",
    "ownerReferences",
    "selfLink",
];

/// A kind of experiment that Squall can run.
struct Kind {
    name: &'static str,
    /// The key under which a `Schedule` holds this kind's spec.
    schedule_key: &'static str,
    /// The keys of its spec, besides those that all kinds have.
    keys: &'static [&'static str],
    /// Translates the spec. The second argument is the object's namespace.
    translate: fn(Object, &Node, &mut Diagnostics) -> Option<Experiment>,
}

static KINDS: [Kind; 5] = [pod::KIND, network::KIND, stress::KIND, http::KIND, dns::KIND];

/// What a spec translates to. Its faults have no `duration` yet.
#[derive(Default)]
struct Experiment {
    faults: Vec<Fields>,
    proxy: Option<Fields>,
    /// Whether the faults act once, in which case Chaos Mesh makes no use of `duration`.
    acts_once: bool,
}

/// How a translated object is used.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Alone,
    /// Another file extends it, and adds probes.
    Base,
}

/// Whether the document is meant for Chaos Mesh, even if its `apiVersion` or `kind` is wrong.
pub(crate) fn claims(document: &Node) -> bool {
    let is_its_kind = |name| name == "Schedule" || KINDS.iter().any(|kind| kind.name == name);
    document.get_str("apiVersion").is_some_and(|version| version.starts_with("chaos-mesh.org/"))
        || (document.entry("spec").is_some()
            && document.entry("faults").is_none()
            && document.get_str("kind").is_some_and(is_its_kind))
}

/// The document's dialect, or `None` after reporting why it cannot be translated.
pub(crate) fn dialect(document: &Node, found: &mut Diagnostics) -> Option<Dialect> {
    // A trial, because the reader would word the same problems again, in keys that the file does not have.
    let mut trial = Diagnostics::default();
    if rewrite(document, Role::Alone, &mut trial).is_none() || trial.has_errors() {
        trial.into_sorted().into_iter().for_each(|diagnostic| found.push(diagnostic));
        return None;
    }
    Some(Dialect {
        rules: Rules { needs_no_measurement: true, ..Rules::default() },
        expands_env: false,
        translate: |document, found| *document = rewrite(document, Role::Alone, found).unwrap_or_default(),
        ..Dialect::default()
    })
}

/// Replaces each `List` of Chaos Mesh's objects, which `kubectl get -o yaml` prints, with its items.
pub fn unpack_lists(documents: Vec<Node>) -> Vec<Node> {
    let unpack = |document: Node| {
        let items = document.items("items");
        if document.get_str("kind") == Some("List") && items.iter().any(claims) {
            items.to_vec()
        } else {
            vec![document]
        }
    };
    documents.into_iter().flat_map(unpack).collect()
}

/// The document in the form in which another file extends it. An object of Chaos Mesh becomes `squall/v1`, and any
/// other document stays as it is. Returns `None` if `found` has errors afterwards.
pub fn as_base(document: Node, found: &mut Diagnostics) -> Option<Node> {
    if !claims(&document) {
        return Some(document);
    }
    let mut base = rewrite(&document, Role::Base, found)?;
    if let Some(origin) = first_variable(&base) {
        found.error(
            origin,
            TEXT_WOULD_EXPAND,
            "write a plain value here, which the extending file can override",
        );
    }
    base.set("apiVersion", Node::scalar(OUR_VERSION, document.origin_of("apiVersion")));
    (!found.has_errors()).then_some(base)
}

/// Where the first value that holds a `${env:…}` was written.
pub(crate) fn first_variable(node: &Node) -> Option<&Origin> {
    match &node.value {
        Value::Scalar { text, .. } => text.written().contains("${env:").then_some(&node.origin),
        Value::List(items) => items.iter().find_map(first_variable),
        _ => node.entries().iter().find_map(|entry| first_variable(&entry.node)),
    }
}

fn rewrite(document: &Node, role: Role, found: &mut Diagnostics) -> Option<Node> {
    if document.get_str("apiVersion") != Some(API_VERSION) {
        let message = "this version of Chaos Mesh's format is not known";
        found.error(document.origin_of("apiVersion"), message, format!("write `apiVersion: {API_VERSION}`"));
        return None;
    }
    let top =
        Object::new(document, "the object", &["apiVersion", "kind", "metadata", "spec", "status"], found)?;
    let is_scheduled = document.get_str("kind") == Some("Schedule");
    let (kind, timetable) = if is_scheduled {
        top.needed("spec", found)?;
        let kind = kind_named(document.get("spec")?, "type", found)?;
        (kind, Some(top.needed_object("spec", &[&schedule::KEYS[..], &[kind.schedule_key]].concat(), found)?))
    } else {
        (kind_named(document, "kind", found)?, None)
    };
    let keys = [kind.keys, &["selector", "mode", "value", "duration", "remoteCluster"]].concat();
    let spec = match timetable {
        Some(timetable) => timetable.needed_object(kind.schedule_key, &keys, found),
        None => top.needed_object("spec", &keys, found),
    };
    let metadata = top.needed_object("metadata", &METADATA_KEYS, found)?;
    let spec = spec?;
    let name = metadata.given("name").or(metadata.given("generateName"));
    let name = name.or_else(|| metadata.needed("name", found));
    let usual = Node::scalar("default", &metadata.node.origin);
    let namespace = metadata.given("namespace").unwrap_or(&usual);
    spec.refuse("remoteCluster", "remove it, and choose the cluster with `--context`", found);

    let written = spec.value::<Dur>("duration", found).map(|duration| duration.0);
    let Experiment { faults, proxy, acts_once } = (kind.translate)(spec, namespace, found)?;
    if acts_once && role == Role::Alone && !found.has_errors() {
        spec.unused("duration", "on a kill", found);
    }
    let duration = match role {
        _ if !acts_once => written,
        Role::Alone => Some(UNWATCHED_KILL),
        Role::Base => written.filter(|written| !written.is_zero()).or(Some(WATCHED_KILL)),
    };
    // The reader asks for a `duration` that is missing, unless an extending file has given one.
    let faults = faults.into_iter().map(|fault| match duration {
        Some(duration) => fault.put("duration", units::duration(duration, spec.origin_of("duration"))),
        None => fault,
    });
    let schedule = match timetable {
        Some(timetable) => schedule::translate(timetable, duration, found)?,
        None => Fields::at(&document.origin).text("once", "true"),
    };
    let labels = metadata.map("labels", found).cloned().unwrap_or_else(|| Node::empty_map(&usual.origin));
    let labels = Fields::from(labels).text("kind", kind.name).copy("namespace", Some(namespace));
    let mut scenario = Fields::at(&document.origin)
        .put("metadata", Fields::at(&metadata.node.origin).copy("name", name).put("labels", labels))
        .copy("dryRun", pause(metadata, found).as_ref())
        .put("schedule", schedule);
    if role == Role::Alone {
        scenario = scenario.duration("baseline", Duration::ZERO).duration("recover", Duration::ZERO);
    }
    if let Some(proxy) = proxy {
        scenario = scenario.list("proxies", [proxy]);
    }
    Some(scenario.list("faults", faults).into())
}

/// The kind that `owner` names under `key`.
fn kind_named(owner: &Node, key: &str, found: &mut Diagnostics) -> Option<&'static Kind> {
    let names = || KINDS.iter().map(|kind| kind.name);
    let Some(given) = owner.get_str(key) else {
        found.error(owner.origin_of(key), format!("`{key}` is missing"), suggest("", names()));
        return None;
    };
    let kind = KINDS.iter().find(|kind| kind.name == given);
    if kind.is_none() {
        let help = format!("it reads {}, alone or in a `Schedule`", alternatives(names()));
        found.error(owner.origin_of(key), format!("Squall has no equivalent of {}", quote(given)), help);
    }
    kind
}

/// The `dryRun` of an object that is paused, which must inject nothing.
fn pause(metadata: Object, found: &mut Diagnostics) -> Option<Node> {
    let annotations = metadata.map("annotations", found)?;
    let origin = annotations.origin_of(PAUSE_ANNOTATION);
    (annotations.get_str(PAUSE_ANNOTATION) == Some("true")).then(|| {
        let message = "the object is paused, so its runs are only planned";
        found.warn(origin, message, "remove the annotation to inject its fault");
        Node::scalar("true", origin)
    })
}

/// An entry of `faults`.
fn fault(name: &str, kind: &str, origin: &Origin, params: Fields) -> Fields {
    Fields::at(origin).text("name", name).text("kind", kind).put("params", params)
}
