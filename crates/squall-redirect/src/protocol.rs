//! What the runner and an agent that runs proxies say to each other, as lines of JSON.
//!
//! The runner sends one [`Assignment`], and then an [`Update`] for each round and at every heartbeat. The agent answers
//! each update with a [`Status`], and sends further ones as its proxies see traffic.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use squall_core::Error;
use squall_core::map::Server;
use squall_k8s::KubeletProbes;
use squall_proxy::{Orders, Report};

use crate::lines::{Key, Tally};
use crate::routes::Routes;

#[derive(Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub(crate) version: String,
    pub(crate) routes: Routes,
    pub(crate) kubelet: KubeletProbes,
    pub(crate) checks_names: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Update {
    pub(crate) round: u64,
    pub(crate) orders: Vec<(Key, Orders)>,
    /// The Services, if they have changed.
    pub(crate) servers: Vec<Server>,
    /// A host and a port that the agent is to connect to, and to give the address of.
    pub(crate) wanted: Option<(String, u16)>,
    pub(crate) stop: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Status {
    /// The latest round whose orders have been carried out.
    pub(crate) round: u64,
    /// What is new since the previous status.
    pub(crate) lines: Vec<(Key, Tally, Option<Report>)>,
    /// The server that was wanted, and its address.
    pub(crate) reached: Option<((String, u16), SocketAddr)>,
    pub(crate) gap: Option<String>,
    pub(crate) breakage: Option<String>,
    /// Why the redirect could not be made. This is the agent's last line.
    pub(crate) error: Option<Error>,
}
