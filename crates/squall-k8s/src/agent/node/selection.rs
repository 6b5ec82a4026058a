//! Finds the nodes of a selector. It changes nothing.

use k8s_openapi::api::core::v1::{Node, ObjectReference};
use serde::{Deserialize, Serialize};
use squall_agent::Target;
use squall_core::machines::NodeSelector;
use squall_core::pods::Labels;
use squall_core::words::suggest;
use squall_core::{Error, failed};

use crate::cluster::{AnyObject, ApiError, Cluster, uid_of};
use crate::events;
use crate::names::named;

const NODES: &str = "/api/v1/nodes";

/// What Squall needs of a node. Undo records hold it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NodeSummary {
    pub(super) name: String,
    pub(super) uid: String,
    /// The port on which the API server calls the kubelet, and so reaches an agent.
    #[serde(skip)]
    pub(super) kubelet_port: Option<u16>,
    #[serde(skip)]
    is_ready: bool,
}

impl Target for NodeSummary {
    const NOUN: &'static str = "node";

    fn name(&self) -> &str {
        &self.name
    }

    fn id(&self) -> &str {
        &self.uid
    }
}

impl NodeSummary {
    fn of(node: Node) -> Option<Self> {
        let status = node.status.unwrap_or_default();
        let kubelet = status.daemon_endpoints.and_then(|endpoints| endpoints.kubelet_endpoint);
        Some(Self {
            uid: uid_of(&node.metadata).to_owned(),
            name: node.metadata.name?,
            kubelet_port: kubelet.and_then(|endpoint| endpoint.port.try_into().ok()),
            is_ready: status
                .conditions
                .iter()
                .flatten()
                .any(|each| each.type_ == "Ready" && each.status == "True"),
        })
    }

    pub(super) fn reference(&self) -> ObjectReference {
        events::reference("Node", None, &self.name, &self.uid)
    }

    /// The UID of the node that has this one's name now, if there is one.
    pub(super) async fn present_uid(&self, cluster: &Cluster) -> Result<Option<String>, ApiError> {
        let found = cluster.get::<AnyObject>(&format!("{NODES}/{}", self.name)).await?;
        Ok(found.map(|node| uid_of(&node.metadata).to_owned()))
    }
}

/// The Ready nodes of a selector. Each node that it names must be among them.
pub(super) async fn select(cluster: &Cluster, selector: &NodeSelector) -> Result<Vec<NodeSummary>, Error> {
    let labels = selector.labels.as_ref().map(Labels::to_string).unwrap_or_default();
    narrow(cluster.list(NODES, &[("labelSelector", &labels)], NodeSummary::of).await?, selector)
}

/// Chooses among the nodes that have the selector's labels.
fn narrow(mut nodes: Vec<NodeSummary>, selector: &NodeSelector) -> Result<Vec<NodeSummary>, Error> {
    let names: Vec<&str> = selector.names().iter().map(|name| name.as_str()).collect();
    for name in &names {
        match nodes.iter().find(|node| node.name == *name) {
            Some(node) if node.is_ready => {}
            Some(_) => return Err(failed!("node {} is not Ready, so no pod can start on it", named(name))),
            None => {
                let narrowed = if selector.labels.is_some() { " with those labels" } else { "" };
                let error = Error::no_match(format!("there is no node {}{narrowed}", named(name)));
                return Err(error.with_help(suggest(name, nodes.iter().map(|node| node.name.as_str()))));
            }
        }
    }
    nodes.retain(|node| node.is_ready && (names.is_empty() || names.contains(&node.name.as_str())));
    match nodes.is_empty() {
        true => Err(Error::no_match(format!("found no Ready node among {selector}"))),
        false => Ok(nodes),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn choose(selector: Value) -> Result<String, Error> {
        let node = |(name, is_ready): (&str, bool)| NodeSummary {
            name: name.to_owned(),
            uid: String::new(),
            kubelet_port: None,
            is_ready,
        };
        let nodes = [("a", true), ("b", false), ("c", true)].map(node).into();
        let chosen = narrow(nodes, &from_value(selector).unwrap())?;
        Ok(chosen.into_iter().map(|node| node.name).collect())
    }

    #[test]
    fn labels_pass_over_a_node_that_is_not_ready_and_a_name_does_not() {
        assert_eq!(choose(json!({"labels": {"pool": "web"}})).unwrap(), "ac");
        assert_eq!(choose(json!({"node": ["c"]})).unwrap(), "c");
        assert!(choose(json!({"node": ["a", "b"]})).unwrap_err().message.contains("`b` is not Ready"));
        assert!(choose(json!({"node": ["a", "d"]})).unwrap_err().message.contains("no node `d`"));
    }
}
