//! Uses the crate as a service would, and its endpoint over real sockets.

#![allow(clippy::unwrap_used)]

mod environment;
mod hooks;
mod protocol;
