//! Squall's fault kinds. Each is one file in its family's folder, and one line in `kinds`.
//!
//! `params` has the parameter types that kinds share, and `linux` what their mechanisms share.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

#![cfg_attr(
    not(target_os = "linux"),
    expect(dead_code, reason = "only Linux's mechanisms read some parameters")
)]

mod armed;
mod average;
mod calls;
mod commands;
mod container;
mod containerd_api;
mod cpu;
mod db;
mod disk;
mod dns;
mod docker;
mod docker_api;
mod exec;
mod failpoint;
mod file;
mod http;
mod io_error;
#[cfg(target_os = "linux")]
mod linux;
mod linux_kind;
mod memory;
mod net;
mod params;
pub mod plugin;
mod port;
mod process;
mod proxy;
mod script;
mod systemd;
mod tcp;

pub use docker::stack::Docker;
#[cfg(target_os = "linux")]
pub use docker::stack::Networked;
#[cfg(target_os = "linux")]
pub use linux::net::diversion::{Attempt, Decision, Diversion, Ports};
#[cfg(target_os = "linux")]
pub use linux::net::sockets::OpenConnection;
#[cfg(target_os = "linux")]
pub use linux::node::enter_node;
#[cfg(target_os = "linux")]
pub use linux::requirements::ENTERING_CONTAINERS;
#[cfg(not(target_os = "linux"))]
pub use linux_kind::elsewhere::ENTERING_CONTAINERS;
use linux_kind::{Mechanism, OnLinux};
use squall_core::fault::{Kind, Registry};

fn kinds() -> Kinds {
    Kinds::default()
        .with::<http::latency::Latency>()
        .with::<http::status_inject::StatusInject>()
        .with::<http::timeout::Timeout>()
        .with::<http::reset::Reset>()
        .with::<http::lost_response::LostResponse>()
        .with::<http::body::Body>()
        .with::<http::bandwidth::Bandwidth>()
        .with::<http::grpc_status::GrpcStatus>()
        .with::<db::latency::Latency>()
        .with::<db::error::Fail>()
        .with::<db::lost_response::LostResponse>()
        .with::<tcp::latency::Latency>()
        .with::<tcp::bandwidth::Bandwidth>()
        .with::<tcp::reset::Reset>()
        .with::<tcp::blackhole::Blackhole>()
        .with::<tcp::refuse::Refuse>()
        .with::<tcp::connect_timeout::ConnectTimeout>()
        .with::<tcp::drop::DropOpen>()
        .with::<tcp::failover::Failover>()
        .with::<tcp::slice::Slice>()
        .with::<tcp::limit::Limit>()
        .with::<tcp::slow_close::SlowClose>()
        .with::<docker::pause::Pause>()
        .with::<docker::kill::Kill>()
        .with::<docker::stop::Stop>()
        .with::<docker::restart::Restart>()
        .with::<docker::disconnect::Disconnect>()
        .with::<container::remove::Remove>()
        .with::<exec::Exec>()
        .with::<failpoint::Failpoint>()
        .with_linux::<process::pause::Pause>()
        .with_linux::<process::kill::Kill>()
        .with_linux::<process::signal::Notify>()
        .with_linux::<process::hog::ProcessHog>()
        .with_linux::<systemd::stop::Stop>()
        .with_linux::<script::delay::Delay>()
        .with_linux::<script::exit::Exit>()
        .with_linux::<cpu::hog::CpuHog>()
        .with_linux::<memory::hog::MemoryHog>()
        .with_linux::<disk::fill::DiskFill>()
        .with_linux::<disk::burn::DiskBurn>()
        .with_linux::<file::add::Add>()
        .with_linux::<file::append::Append>()
        .with_linux::<file::chmod::Chmod>()
        .with_linux::<file::delete::Delete>()
        .with_linux::<file::relocate::Move>()
        .with_linux::<port::occupy::PortOccupy>()
        .with_linux::<net::partition::Partition>()
        .with_linux::<net::loss::Loss>()
        .with_linux::<net::delay::Delay>()
        .with_linux::<net::duplicate::Duplicate>()
        .with_linux::<net::corrupt::Corrupt>()
        .with_linux::<net::reorder::Reorder>()
        .with_linux::<net::bandwidth::Bandwidth>()
        .with_linux::<dns::block::Block>()
        .with_linux::<dns::redirect::Override>()
}

/// The registry of every kind in this crate.
pub fn registry() -> Registry {
    kinds()
        .registry
        .with_compose_carrier(docker::replicas::in_replicas)
        .with_list_carrier(docker::replicas::in_each)
}

/// Runs a worker process from start to end. Its threads still run on return, so the caller must exit.
#[cfg(target_os = "linux")]
pub fn work() -> squall_core::exit::Exit {
    linux::worker::serve(&kinds().jobs)
}

#[derive(Default)]
struct Kinds {
    registry: Registry,
    #[cfg(target_os = "linux")]
    jobs: Vec<linux::worker::JobEntry>,
}

impl Kinds {
    fn with<K: Kind>(mut self) -> Self {
        self.registry = self.registry.with::<K>();
        self
    }

    fn with_linux<K: Mechanism>(mut self) -> Self {
        self = self.with::<OnLinux<K>>();
        #[cfg(target_os = "linux")]
        self.jobs.extend(K::JOB);
        self
    }
}
