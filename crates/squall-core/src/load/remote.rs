//! What the runner and a load generator in a pod say to each other, as lines of JSON.
//!
//! The runner sends an [`Order`], and then [`Command`]s. The generator answers with [`Report`]s. Every moment is a
//! number of microseconds on the generator's own clock, which the runner learns by asking for it.
//!
//! An order holds secrets, and travels on the generator's stdin. Reports also end up in the pod's log, and hold none.

use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::scenario::Pace;

/// The word after `squall agent` that starts a generator.
pub const TASK: &str = "load";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How long either side may be silent before the other takes it for dead.
pub const SILENCE: Duration = Duration::from_secs(10);
pub const LONGEST_LINE: usize = 64 << 20;

/// The load to send.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub version: String,
    pub pace: Pace,
    pub timeout: Duration,
    pub max_in_flight: usize,
    /// How long the load runs before the first fault.
    pub baseline: Duration,
    pub seed: u64,
    pub requests: Vec<OrderedRequest>,
    /// The content of the load's `caFile`.
    pub certificates: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct OrderedRequest {
    pub url: String,
    /// The Service's address, which is dialled in place of the URL's host.
    pub address: SocketAddr,
    pub method: String,
    pub headers: Vec<(String, String)>,
    pub body: Option<String>,
    pub statuses: Vec<String>,
    pub weight: u32,
}

#[derive(Serialize, Deserialize)]
pub enum Command {
    Order(Box<Order>),
    /// Asks for a [`Report::Clock`].
    Clock,
    Heartbeat,
    /// Starts the load, which was due to begin at this moment.
    Start(u64),
    /// No request is due from this moment on.
    Stop(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Clock(u64),
    /// What has happened since the last such report. It is sent several times a second while the load runs.
    Progress {
        now: u64,
        /// Every request that was due before this moment has now been reported.
        horizon: u64,
        requests: Vec<Sent>,
        /// Since when the generator stood still, if it did.
        stalled: Option<u64>,
    },
    /// The generator cannot do its job, for this reason, which says nothing about the service.
    Trouble(String),
    /// The last request has been reported.
    End,
}

/// One finished request. There are thousands a second, so the keys are short.
#[derive(Serialize, Deserialize)]
pub struct Sent {
    #[serde(rename = "d")]
    pub due: u64,
    #[serde(rename = "l")]
    pub latency: u64,
    #[serde(rename = "s", default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(rename = "f", default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
}

/// The runner's connection to a generator. Dropping it hangs up.
pub struct Link {
    pub commands: Box<dyn Commands>,
    pub reports: Box<dyn Reports>,
}

#[async_trait]
pub trait Commands: Send {
    async fn send(&mut self, command: &Command) -> Result<(), Error>;
}

#[async_trait]
pub trait Reports: Send {
    /// Waits for the next report. It is safe to cancel.
    async fn receive(&mut self) -> Result<Report, Error>;
}
