//! The servers of a Compose stack or a cluster, by which the calls of containers and pods get their names.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A Compose service, a container outside Compose, or a Kubernetes Service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    /// The name by which its callers reach it.
    pub name: String,
    /// The other names by which they may.
    pub aliases: Vec<String>,
    pub addresses: Vec<IpAddr>,
    /// Its containers or pods, as a fault's `in` would name them.
    pub place: Value,
}

impl Server {
    /// Whether the host is one of its names or addresses.
    pub fn is(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.');
        [&self.name].into_iter().chain(&self.aliases).any(|name| name.eq_ignore_ascii_case(host))
            || host.parse().is_ok_and(|address| self.addresses.contains(&address))
    }
}

/// The two ends of a dependency between containers or pods, each as a fault's `in` would name it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub from: Value,
    /// `None` if the dependency is outside the stack or the cluster.
    pub to: Option<Value>,
}
