//! Squall's data path: a streaming reverse proxy for HTTP/1.1 and HTTP/2, and a TCP proxy.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.
//!
//! A [`Proxy`] knows nothing of scenarios. It reads an immutable list of [`Rule`]s, which
//! [`Proxy::arm`] and [`Armed::disarm`] replace atomically. Connections run on the crate's own
//! threads, so a busy caller adds no jitter. No two client connections share an upstream connection.
//!
//! `docs/guides/proxy.md` says what changes with no rule armed, what a failing peer causes, and the limits.

mod address;
mod error;
mod http1;
mod http2;
mod limits;
mod listener;
mod proxy;
mod relay;
mod remote;
mod response;
mod room;
mod rules;
mod set;
mod shortage;
mod socket;
mod stream;
mod tcp;
mod timer;
mod tls;
mod workers;

pub use error::{RuleError, StartError};
pub use http1::{Answered, CallError, Callee, Line};
pub use proxy::{Config, Protocol, Proxy};
pub use remote::{RemoteRule, Socket};
pub use rules::{Action, Armed, RequestMatch, Rule, RuleStats};
pub use set::ProxySet;
pub use shortage::Shortage;
pub use tcp::{ArmedTcp, Direction, TcpAction, TcpControl, TcpRule, TcpStats, Traffic};
pub use timer::sleep_until;
pub use tls::Tls;
pub use workers::runtime;
