//! The timer for injected delays. tokio's own overshoots by about a millisecond, which would end up
//! in the user's measurements, so Linux gets a finer one.

#[cfg(target_os = "linux")]
mod timerfd;

#[cfg(target_os = "linux")]
pub(crate) use timerfd::install;
#[cfg(target_os = "linux")]
pub use timerfd::sleep_until;

#[cfg(not(target_os = "linux"))]
pub(crate) fn install() -> std::io::Result<()> {
    Ok(())
}

#[cfg(not(target_os = "linux"))]
pub async fn sleep_until(deadline: std::time::Instant) {
    tokio::time::sleep_until(deadline.into()).await;
}
