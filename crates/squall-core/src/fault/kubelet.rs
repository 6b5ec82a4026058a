//! The kubelet's probes of a pod, which a network fault must not take for the pod's traffic.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// How the kubelet probes one pod over the network.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probing {
    /// The addresses of the pod's node.
    pub node: Vec<IpAddr>,
    pub probes: Vec<KubeletProbe>,
}

/// A liveness, readiness or startup probe that connects to the pod.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KubeletProbe {
    pub port: u16,
    pub period_seconds: u32,
    /// How many failures in a row make the pod unready or restart its container.
    pub failure_threshold: u32,
    pub uses_tls: bool,
    /// Whether it may send data that does not name the kubelet in plain text near its start.
    pub is_opaque: bool,
}

impl Probing {
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty()
    }
}
