//! Squall's fault kinds. Each is one file, and one line in `registry`.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod amount;
mod armed;
mod average;
mod cgroup;
mod container;
mod count;
mod cpu;
mod disk;
mod docker;
mod exec;
mod failpoint;
mod file;
mod http;
mod memory;
mod net;
pub mod plugin;
mod port;
mod process;
mod proxy;
mod requirements;
mod tcp;
mod worker;

pub use requirements::ENTERING_CONTAINERS;
use squall_core::exit::Exit;
use squall_core::fault::Registry;

/// The bytes of which a memory hog's `upTo` is a share.
pub fn memory_limit() -> Option<u64> {
    Some(cgroup::Memory::find(None).ok()?.level().ok()?.total)
}

/// The bytes of which a disk fill's `upTo` is a share.
pub fn disk_size(folder: &std::path::Path) -> Option<u64> {
    Some(disk::place::level_of(folder).ok()?.total)
}

pub fn registry() -> Registry {
    Registry::default()
        .with::<http::latency::Latency>()
        .with::<http::status_inject::StatusInject>()
        .with::<http::timeout::Timeout>()
        .with::<http::reset::Reset>()
        .with::<http::lost_response::LostResponse>()
        .with::<http::body::Body>()
        .with::<http::bandwidth::Bandwidth>()
        .with::<http::grpc_status::GrpcStatus>()
        .with::<tcp::latency::Latency>()
        .with::<tcp::bandwidth::Bandwidth>()
        .with::<tcp::reset::Reset>()
        .with::<tcp::blackhole::Blackhole>()
        .with::<tcp::refuse::Refuse>()
        .with::<tcp::slice::Slice>()
        .with::<tcp::limit::Limit>()
        .with::<tcp::slow_close::SlowClose>()
        .with::<process::pause::Pause>()
        .with::<process::kill::Kill>()
        .with::<docker::pause::Pause>()
        .with::<docker::kill::Kill>()
        .with::<docker::stop::Stop>()
        .with::<docker::restart::Restart>()
        .with::<docker::disconnect::Disconnect>()
        .with::<exec::Exec>()
        .with::<failpoint::Failpoint>()
        .with::<cpu::hog::CpuHog>()
        .with::<memory::hog::MemoryHog>()
        .with::<disk::fill::DiskFill>()
        .with::<disk::burn::DiskBurn>()
        .with::<file::add::Add>()
        .with::<file::append::Append>()
        .with::<file::chmod::Chmod>()
        .with::<file::delete::Delete>()
        .with::<file::relocate::Move>()
        .with::<port::occupy::PortOccupy>()
        .with::<net::partition::Partition>()
        .with::<net::loss::Loss>()
        .with::<net::delay::Delay>()
        .with::<net::duplicate::Duplicate>()
        .with::<net::corrupt::Corrupt>()
        .with::<net::reorder::Reorder>()
        .with::<net::bandwidth::Bandwidth>()
        .with::<net::dns::block::Block>()
        .with::<net::dns::redirect::Override>()
}

/// The whole life of a worker process. Its threads still run on return, so the caller must exit.
pub fn work() -> Exit {
    worker::serve(&[
        worker::offer::<cpu::hog::Load>(),
        worker::offer::<memory::hog::Hold>(),
        worker::offer::<disk::fill::Fill>(),
        worker::offer::<disk::burn::Burn>(),
        worker::offer::<port::occupy::Occupy>(),
    ])
}
