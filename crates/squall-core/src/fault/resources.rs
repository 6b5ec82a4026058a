//! The things around a run that its faults may act on or must spare.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use super::{PeerAddresses, Probing};
use crate::cluster::ClusterView;
use crate::policy::Grants;

#[derive(Clone, Default)]
pub struct Resources {
    /// The folder of the journal, whose filesystem must keep some room. It may not exist yet.
    pub state_folder: Option<PathBuf>,
    /// Set if this process is an agent in a pod, where `Scope::container` names another container of that pod.
    pub neighbour: Option<Neighbour>,
    /// In an agent, the addresses of the fault's `Declaration::cluster_peers`, which the runner keeps up to date.
    pub peer_addresses: PeerAddresses,
    /// In an agent on a node, the port through which the runner reaches it. Network faults leave that port alone.
    pub link_port: Option<u16>,
    /// What a person has allowed. An agent checks the targets that it finds against these.
    pub grants: Grants,
    /// The control socket of the prepared proxy that a fault created by hand acts through.
    pub prepared_proxy: Option<PathBuf>,
    pub cluster: Option<Arc<dyn ClusterView>>,
    /// The run's own proxies, as a `squall_proxy::ProxySet`. It is empty until the environment is up.
    pub proxies: Handle,
    /// The processes of the run's services, as `squall_os::ServiceGroups`. It is empty until the environment is up.
    pub services: Handle,
    /// The processes that started a fault by hand and must be spared, as `squall_os::Callers`.
    pub callers: Handle,
}

/// Another container in the pod of an agent.
#[derive(Clone)]
pub struct Neighbour {
    /// The id that the container runtime gave it, which is also in the names of its cgroups.
    pub id: String,
    pub joins_cgroups: bool,
    /// The probes of all of the pod's containers, since they share its network.
    pub probing: Probing,
}

impl Neighbour {
    /// The folder in which an agent for file faults has the container's volumes, each under its name.
    pub const VOLUMES: &str = "/volumes";
}

/// Holds a value whose type this crate cannot name, because the crate that defines it does I/O.
#[derive(Clone, Default)]
pub struct Handle(Option<Arc<dyn Any + Send + Sync>>);

impl Handle {
    pub fn new(value: Arc<impl Any + Send + Sync>) -> Self {
        Self(Some(value))
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.as_ref()?.downcast_ref()
    }
}
