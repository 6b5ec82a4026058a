//! Errors, delays and panics inside a service, which Squall switches on and off from outside.
//!
//! Put a named hook where something could go wrong, and offer the control endpoint: with
//! [`Failpoints::listen`], or from a route of your own with [`Failpoints::handle`].
//!
//! ```
//! fn save_order() -> std::io::Result<()> {
//!     squall_failpoint::global().fail("db-write")?;
//!     // The real write goes here.
//!     Ok(())
//! }
//!
//! squall_failpoint::global().listen("127.0.0.1:7070")?;
//! save_order()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! A hook fires only while it is armed, and only a hook that the environment lists can be armed:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `SQUALL_FAILPOINT` | The hooks that may be armed, with commas between them, or `*` for all |
//! | `SQUALL_FAILPOINT_TOKEN` | What every control request must carry. Without it, all are refused |
//!
//! `LITMUS_LITE_FAILPOINT` and `LITMUS_LITE_FAILPOINT_TOKEN` each stand in for one that is not set.
//! With no hook listed, no port is opened and no thread started. While none is armed, a hook takes
//! no lock and allocates nothing.

#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

mod hooks;
mod listener;
mod protocol;
mod timer;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{env, fmt, io, thread};

use hooks::Hooks;
pub use protocol::{MAX_BODY_BYTES, Reply, TOKEN_HEADER};

/// The process's failpoints, as the environment describes them at the first call.
pub fn global() -> &'static Failpoints {
    static GLOBAL: LazyLock<Failpoints> = LazyLock::new(|| {
        // A variable that is set but empty wins, so that it can switch the fall-back off.
        let read = |name: &str, fallback: &str| {
            let value = env::var_os(name).or_else(|| env::var_os(fallback));
            value.and_then(|value| value.into_string().ok()).unwrap_or_default()
        };
        Failpoints::new(
            &read("SQUALL_FAILPOINT", "LITMUS_LITE_FAILPOINT"),
            &read("SQUALL_FAILPOINT_TOKEN", "LITMUS_LITE_FAILPOINT_TOKEN"),
        )
    });
    &GLOBAL
}

/// A set of hooks with its control endpoint. Clones share what is armed.
///
/// Most services need only the one that [`global`] returns.
#[derive(Clone)]
pub struct Failpoints(Arc<Hooks>);

impl Failpoints {
    /// A set of its own, which ignores the environment: for tests, or settings kept elsewhere.
    ///
    /// `allowed` is a list with commas, or `*`. With an empty `token`, every request is refused.
    #[must_use]
    pub fn new(allowed: &str, token: &str) -> Self {
        Self(Arc::new(Hooks::new(allowed, token)))
    }

    /// Whether the hook is armed, for an effect of your own.
    #[inline]
    #[must_use]
    pub fn is_armed(&self, name: &str) -> bool {
        self.0.is_armed(name)
    }

    /// Returns an error while the hook is armed.
    ///
    /// ```
    /// let failpoints = squall_failpoint::Failpoints::new("db-write", "s3cret");
    /// assert!(failpoints.fail("db-write").is_ok());
    ///
    /// let reply = failpoints.handle("POST", Some(b"s3cret"), br#"{"name": "db-write"}"#);
    /// assert_eq!(reply.status(), 200);
    /// assert_eq!(failpoints.fail("db-write").unwrap_err().name(), "db-write");
    /// ```
    #[inline]
    pub fn fail(&self, name: &str) -> Result<(), Injected> {
        if self.is_armed(name) { Err(Injected { name: name.to_owned() }) } else { Ok(()) }
    }

    /// Blocks the thread for `time` if the hook is armed. In async code, use [`Self::delay`].
    ///
    /// A delay that has begun runs to its end, even if the hook is disarmed.
    #[inline]
    pub fn blocking_delay(&self, name: &str, time: Duration) {
        if self.is_armed(name) {
            thread::sleep(time);
        }
    }

    /// Waits for `time` if the hook is armed, on any async runtime and without blocking it.
    ///
    /// It follows the real clock, not a runtime's paused one. Dropping the future cancels the wait.
    ///
    /// ```
    /// async fn read_cache() {
    ///     let time = std::time::Duration::from_millis(300);
    ///     squall_failpoint::global().delay("cache-read", time).await;
    /// }
    /// ```
    pub async fn delay(&self, name: &str, time: Duration) {
        if self.is_armed(name) {
            timer::Sleep::new(time).await;
        }
    }

    /// Panics if the hook is armed.
    ///
    /// # Panics
    ///
    /// While the hook is armed, with a message that names it.
    #[inline]
    #[track_caller]
    pub fn panic(&self, name: &str) {
        if let Err(injected) = self.fail(name) {
            panic!("{injected}");
        }
    }

    /// Answers one control request. Call it from a route at any path, for every method.
    ///
    /// `token` is the value of the header [`TOKEN_HEADER`]. Of the body, read no more than one byte
    /// over [`MAX_BODY_BYTES`]. It does no I/O, so async code may call it directly.
    ///
    /// ```
    /// let failpoints = squall_failpoint::Failpoints::new("db-write,cache-read", "s3cret");
    /// assert_eq!(failpoints.handle("GET", None, b"").status(), 401);
    ///
    /// let reply = failpoints.handle("GET", Some(b"s3cret"), b"");
    /// assert_eq!(reply.headers(), [("Content-Type", "application/json")]);
    /// assert_eq!(reply.body(), r#"{"allowed":["cache-read","db-write"],"armed":[]}"#);
    /// ```
    pub fn handle(&self, method: &str, token: Option<&[u8]>, body: &[u8]) -> Reply {
        protocol::answer(&self.0, method, token, body)
    }

    /// Serves the control endpoint at every path of `address`, for a service with no HTTP server.
    ///
    /// It returns the bound address at once, or `None` if no hook is listed and so nothing was bound.
    /// It serves until the process ends: Squall takes a closed port to mean that nothing is armed.
    /// It speaks plain HTTP, so keep it on loopback or a network that you trust.
    ///
    /// # Errors
    ///
    /// If the address cannot be bound, or a thread cannot be started.
    ///
    /// ```
    /// use squall_failpoint::Failpoints;
    ///
    /// assert!(Failpoints::new("db-write", "s3cret").listen("127.0.0.1:0")?.is_some());
    /// assert!(Failpoints::new("", "s3cret").listen("127.0.0.1:0")?.is_none());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn listen(&self, address: impl ToSocketAddrs) -> io::Result<Option<SocketAddr>> {
        if self.0.allowed().is_empty() {
            return Ok(None);
        }
        listener::start(Arc::clone(&self.0), address).map(Some)
    }
}

/// Leaves out the token.
impl fmt::Debug for Failpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failpoints")
            .field("allowed", self.0.allowed())
            .field("armed", &self.0.armed())
            .finish_non_exhaustive()
    }
}

/// The error of an armed hook. `?` turns it into an [`io::Error`] or a boxed error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Injected {
    name: String,
}

impl Injected {
    /// The hook that fired.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Injected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "failure injected at failpoint `{}`", self.name)
    }
}

impl std::error::Error for Injected {}

impl From<Injected> for io::Error {
    fn from(injected: Injected) -> Self {
        Self::other(injected)
    }
}
