//! Squall's fault kinds. Each is one file, and one line in `registry` or, if it needs Linux, in `linux::kinds`.
//!
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod armed;
mod average;
mod count;
mod docker;
#[cfg(any(test, not(target_os = "linux")))]
#[cfg_attr(target_os = "linux", expect(unreachable_pub, reason = "here it is only tested"))]
mod elsewhere;
mod exec;
mod failpoint;
mod http;
#[cfg(target_os = "linux")]
mod linux;
pub mod plugin;
mod proxy;
mod tcp;

#[cfg(not(target_os = "linux"))]
use elsewhere::register;
#[cfg(not(target_os = "linux"))]
pub use elsewhere::{ENTERING_CONTAINERS, disk_size, memory_limit};
#[cfg(target_os = "linux")]
use linux::register;
#[cfg(target_os = "linux")]
pub use linux::{ENTERING_CONTAINERS, disk_size, memory_limit, work};
use squall_core::fault::Registry;

pub fn registry() -> Registry {
    register(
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
            .with::<docker::pause::Pause>()
            .with::<docker::kill::Kill>()
            .with::<docker::stop::Stop>()
            .with::<docker::restart::Restart>()
            .with::<docker::disconnect::Disconnect>()
            .with::<exec::Exec>()
            .with::<failpoint::Failpoint>(),
    )
}
