//! The flags that say in which containers or pods, or on which machines, ChaosBlade acts.

use std::net::Ipv6Addr;

use serde_json::{Map, Value, json};

use super::Refusal;
use super::actions::Draft;

/// The flags that say how ChaosBlade gets its own files into a container or onto a host. Squall needs none of those files.
pub(super) const DELIVERY_FLAGS: [&str; 12] = [
    "blade-override",
    "blade-release",
    "blade-tar-file",
    "chaosblade-deploy-mode",
    "chaosblade-download-url",
    "chaosblade-override",
    "chaosblade-path",
    "chaosblade-release",
    "image-repo",
    "image-version",
    "install-path",
    "override-blade-release",
];
const DEFAULT_NAMESPACE: &str = "k8s.io";

/// Translates the flags that choose containers and their runtime to a list of Squall's container names.
pub(super) fn containers(draft: &mut Draft) -> Result<String, Refusal> {
    let namespace = draft.given.take("container-namespace");
    let old_endpoint = draft.given.take("docker-endpoint");
    let endpoint = draft.given.take("cri-endpoint").or(old_endpoint);
    let (variable, prefix) = match draft.given.take("container-runtime").as_deref() {
        None | Some("docker") => ("DOCKER_HOST", String::new()),
        Some("containerd") => (
            "CONTAINERD_ADDRESS",
            format!("containerd://{}/", namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)),
        ),
        Some(other) => {
            return Err(Refusal::malformed("container-runtime", other, "`docker` or `containerd`"));
        }
    };
    draft.env.extend(endpoint.map(|endpoint| match endpoint.contains('/') && !endpoint.contains("://") {
        true => (variable, format!("unix://{endpoint}")),
        false => (variable, endpoint),
    }));
    let names = ["container-id", "container-name"].map(|flag| draft.given.list(flag));
    let labels = draft.given.take("container-label-selector");
    let names = match (names.into_iter().flatten().next(), labels) {
        (Some(names), _) => names,
        (None, Some(labels)) if labels.contains('&') => {
            return Err(Refusal::malformed("container-label-selector", &labels, "labels without `&`"));
        }
        (None, Some(labels)) => {
            let pairs = pairs("container-label-selector", &labels)?;
            vec![pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("&")]
        }
        (None, None) => return Err(Refusal::missing("container-id|container-name|container-label-selector")),
    };
    Ok(names.iter().map(|name| format!("{prefix}{name}")).collect::<Vec<_>>().join(","))
}

/// Reads a list of labels. One that is malformed is an error, since leaving it out would choose more targets.
fn pairs<'a>(flag: &str, labels: &'a str) -> Result<Vec<(&'a str, &'a str)>, Refusal> {
    let pair = |pair: &'a str| pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
    let pairs: Option<_> = labels.split(',').map(pair).collect();
    pairs.ok_or_else(|| Refusal::malformed(flag, labels, "KEY=VALUE"))
}

/// Translates the flags that choose pods to a Squall pod selector.
pub(super) fn pods(draft: &mut Draft) -> Result<Map<String, Value>, Refusal> {
    let mut selector = Map::from_iter([("namespace".to_owned(), json!(draft.given.needed("namespace")?))]);
    let names = draft.given.list("names");
    let labels = draft.given.take("labels");
    match names.as_deref() {
        None if labels.is_none() => return Err(Refusal::missing("names|labels")),
        None => {}
        Some([name]) => _ = selector.insert("pod".to_owned(), json!(name)),
        Some(names) => {
            selector.insert("anyOf".to_owned(), names.iter().map(|name| json!({ "pod": name })).collect());
        }
    }
    if let Some(labels) = labels {
        selector.insert("labels".to_owned(), pairs("labels", &labels)?.into_iter().collect());
    }
    Ok(selector)
}

/// Translates the flags that choose nodes to a Squall node selector.
pub(super) fn nodes(draft: &mut Draft) -> Result<Value, Refusal> {
    let mut selector =
        Map::from_iter(draft.given.list("names").map(|names| ("node".to_owned(), json!(names))));
    if let Some(labels) = draft.given.take("labels") {
        selector.insert("labels".to_owned(), pairs("labels", &labels)?.into_iter().collect());
    }
    if selector.is_empty() {
        return Err(Refusal::missing("names|labels"));
    }
    selector.extend(draft.given.take("namespace").map(|name| ("namespace".to_owned(), json!(name))));
    Ok(Value::Object(selector))
}

/// Translates `--channel` and the flags of its SSH form. Without it the fault acts on this machine.
pub(super) fn channel(draft: &mut Draft) -> Result<(), Refusal> {
    match draft.given.take("channel").as_deref() {
        Some("ssh") => {}
        None | Some("local") if draft.given.has("ssh-host") => return Err(Refusal::missing("channel")),
        None | Some("local") => return Ok(()),
        Some(other) => return Err(Refusal::malformed("channel", other, "`ssh`")),
    }
    let hosts = draft.given.list("ssh-host").ok_or_else(|| Refusal::missing("ssh-host"))?;
    let user = draft.given.take("ssh-user").map(|user| format!("{user}@")).unwrap_or_default();
    let port = draft.given.number("ssh-port")?;
    let login = |host: &String| match port {
        Some(port) if host.parse::<Ipv6Addr>().is_ok() => format!("{user}[{host}]:{port}"),
        Some(port) => format!("{user}{host}:{port}"),
        None => format!("{user}{host}"),
    };
    // Nobody is asked for a passphrase. A key that has one works once ssh-agent holds it.
    draft.given.switch("ssh-key-passphrase")?;
    draft.put("in-ssh", hosts.iter().map(login).collect::<Vec<_>>().join(",")).copy("ssh-key", "in-ssh-key");
    draft.machine = None;
    Ok(())
}

/// Translates the flags that say how many of the chosen pods or nodes are taken. `None` means all.
pub(super) fn count(draft: &mut Draft) -> Result<Option<String>, Refusal> {
    match (draft.given.number("evict-count")?, draft.given.number("evict-percent")?) {
        (Some(_), Some(_)) => {
            Err(Refusal::unsupported("`--evict-count` with `--evict-percent`", "give one of them"))
        }
        (count, share) => Ok(count.map(|count| count.to_string()).or(share.map(|share| format!("{share}%")))),
    }
}

/// Translates the flags that choose containers of a pod. None is chosen if the pod's default one is meant.
pub(super) fn pod_containers(draft: &mut Draft) -> Result<Vec<String>, Refusal> {
    // `kubectl` shows an id after the name of its runtime.
    let by_id = |id: String| format!("id:{}", id.rsplit("://").next().unwrap_or_default());
    let ids = draft.given.list("container-ids").map(|ids| ids.into_iter().map(by_id).collect());
    let names = draft.given.list("container-names");
    let index = draft.given.number("container-index")?.map(|index| vec![format!("index:{index}")]);
    Ok(ids.or(names).or(index).unwrap_or_default())
}

/// Each id names its own pod, so a `count` of the pods would not limit how many are hit.
pub(super) fn refuse_draw_among_ids(containers: &[String], count: &str) -> Result<(), Refusal> {
    if containers.iter().filter(|each| each.starts_with("id:")).count() < 2 {
        return Ok(());
    }
    let flag = if count.ends_with('%') { "evict-percent" } else { "evict-count" };
    Err(Refusal::unsupported(
        &format!("`--{flag}` with several `--container-ids`"),
        "list only the ids that you mean",
    ))
}
