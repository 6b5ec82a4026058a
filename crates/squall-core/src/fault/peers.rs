//! The peers of a network fault that only a Kubernetes cluster can turn into addresses.
//!
//! The kind declares them, the runner looks them up for as long as the fault is on, and the agents are told their
//! addresses. An agent therefore needs no credentials for the cluster.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};

use crate::diagnostic::{Invalid, Problem};
use crate::pods::{ObjectName, PodSelector};
use crate::words::quote;

/// A set of single addresses.
pub type Addresses = BTreeSet<IpAddr>;

/// The most addresses that a fault follows, since they all go to the kernel in one message.
pub const MOST_PEER_ADDRESSES: usize = 2000;

/// A peer as a scenario writes it, perhaps without its namespace.
#[derive(Clone, Debug)]
pub enum ClusterPeer {
    Service { name: ObjectName, namespace: Option<ObjectName> },
    Pods { selector: Box<PodSelector>, with_services: bool },
}

/// A peer whose namespace is known.
#[derive(Clone, Debug)]
pub enum PlacedPeer {
    Service { name: ObjectName, namespace: ObjectName },
    Pods { selector: Box<PodSelector>, with_services: bool },
}

impl ClusterPeer {
    /// Gives the peer the namespace of the fault's own pods, unless it names one.
    pub fn place(&self, targets: Option<&PodSelector>) -> Result<PlacedPeer, Problem> {
        let Some(targets) = targets else {
            let help =
                "add `in: {pods: SELECTOR}`; for a service of Docker Compose, write `{composeService: NAME}`";
            return Err(Problem::new(
                "peers",
                format!("{self} can only be the peer of a fault in pods"),
                help,
            ));
        };
        let namespaces = targets.namespaces();
        let default = namespaces.first().filter(|_| namespaces.len() == 1);
        match self {
            Self::Service { name, namespace } => match namespace.as_ref().or(default) {
                Some(namespace) => {
                    Ok(PlacedPeer::Service { name: name.clone(), namespace: namespace.clone() })
                }
                None => {
                    let message = format!("{self} has no namespace, and the fault's pods are not all in one");
                    Err(Problem::new("peers", message, "add `namespace` beside `service`"))
                }
            },
            Self::Pods { selector, with_services } => {
                let selector = selector.or_in(default);
                match selector.check().pop() {
                    Some(Problem { invalid: Invalid { message, help }, .. }) => {
                        Err(Problem::new("peers", format!("in a peer's `pods`, {message}"), help))
                    }
                    None => {
                        Ok(PlacedPeer::Pods { selector: Box::new(selector), with_services: *with_services })
                    }
                }
            }
        }
    }
}

impl fmt::Display for ClusterPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service { name, namespace } => {
                write!(f, "Service {}", quote(name.as_str()))?;
                namespace.iter().try_for_each(|namespace| write!(f, " in {}", quote(namespace.as_str())))
            }
            Self::Pods { selector, with_services } => {
                let services = if *with_services { " and Services" } else { "" };
                write!(f, "the pods{services} of {}", selector.as_written())
            }
        }
    }
}

impl fmt::Display for PlacedPeer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.clone() {
            Self::Service { name, namespace } => {
                ClusterPeer::Service { name, namespace: Some(namespace) }.fmt(f)
            }
            Self::Pods { selector, with_services } => ClusterPeer::Pods { selector, with_services }.fmt(f),
        }
    }
}

/// The latest addresses of all of a fault's cluster peers. Clones share them.
#[derive(Clone, Default)]
pub struct PeerAddresses(Arc<Mutex<Addresses>>);

impl PeerAddresses {
    pub fn get(&self) -> Addresses {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set(&self, addresses: Addresses) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = addresses;
    }
}
