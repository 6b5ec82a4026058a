//! Squall's fault kinds. Each is one file, and one line in `registry`.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod exec;
mod failpoint;
mod http;
mod process;

use squall_core::fault::Registry;

pub fn registry() -> Registry {
    Registry::default()
        .with::<http::latency::Latency>()
        .with::<http::status_inject::StatusInject>()
        .with::<http::timeout::Timeout>()
        .with::<process::pause::Pause>()
        .with::<process::kill::Kill>()
        .with::<exec::Exec>()
        .with::<failpoint::Failpoint>()
}
