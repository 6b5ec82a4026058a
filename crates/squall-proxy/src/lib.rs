//! Squall's data path: a streaming proxy that injects faults.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.
//!
//! A connection passes through four layers:
//!
//! | Layer | Module | Job |
//! |---|---|---|
//! | Arrival | `listener`, [`Proxy::adopt`] | Gives the proxy a client's socket and its [`Destination`] |
//! | Connection faults | `connection` | Delays, paces or cuts the client's bytes, under any protocol |
//! | Protocol | `protocol` | Turns the bytes into calls and forwards them, or relays them unread |
//! | Call faults | `call` | Decides which calls are delayed, answered or changed |
//!
//! A [`Proxy`] knows nothing of scenarios. Both fault layers read immutable lists of [`Rule`]s, which
//! [`Proxy::arm`] and [`Armed::disarm`] replace atomically. Connections run on the crate's own
//! threads, so a busy caller adds no jitter. No two client connections share an upstream connection.
//!
//! `docs/reference/proxy.md` says what changes with no rule armed, what a failing peer causes, and the limits.

mod address;
mod call;
mod connection;
mod descriptors;
mod error;
mod intercepted;
mod limits;
mod listener;
mod memory;
mod mirror;
mod protocol;
mod proxy;
mod remote;
mod rule;
mod set;
mod shortage;
mod socket;
mod timer;
mod workers;

pub use address::Destination;
pub use call::{Activity, CallCount, RouteOf, WatchedWrites, WriteCount};
pub use connection::{Screening, Traffic};
pub use error::{AddressError, AdoptError, RuleError, StartError};
pub use intercepted::{Dialer, Dialling, Intercepted, Kubelet, Observer, Reading};
pub use mirror::{Link, Mirror, Mirrors, Orders, Report};
#[cfg(feature = "fuzzing")]
pub use protocol::database::fuzz::converse;
pub use protocol::database::{DatabaseError, DatabaseTls, Dialect};
pub use protocol::http::{CallError, HttpConnection, HttpOrigin, ResponseSummary, Tls};
pub use protocol::{Control, Protocol};
pub use proxy::{Config, Proxy};
pub use remote::{ControlSocket, RemoteRule};
pub use rule::{
    Action, Armed, CallAction, CallName, ConnectionAction, Direction, Obstacle, Reply, RequestMatch, Rule,
    RuleStats, StatementMatch,
};
pub use set::ProxySet;
pub use shortage::Shortage;
pub use timer::sleep_until;
pub use workers::{runtime, worker};
