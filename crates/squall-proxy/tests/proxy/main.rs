//! Tests the proxy from outside. Each test plays both the client and the upstream over loopback
//! sockets, so it sees the exact bytes and decides the order of events.

#![allow(clippy::unwrap_used)]

mod arrival;
mod delays;
mod failures;
mod framing;
mod http2;
mod http2_endings;
mod http_integrity;
mod late_answers;
mod layers;
mod lifecycle;
#[cfg(target_os = "linux")]
mod memory;
mod mirrors;
mod odd_heads;
mod responses;
mod reuse;
mod rules;
mod shortages;
mod streaming;
mod support;
mod tcp;
mod tcp_integrity;
mod tcp_rules;
mod transparency;
