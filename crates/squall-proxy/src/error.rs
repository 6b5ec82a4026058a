//! The errors that callers see, worded to be shown to a person as they are.

use std::io::{self, ErrorKind};

use crate::Shortage;

/// Why a proxy could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: String },
    #[error("cannot forward to {address}: {cause}")]
    Upstream { address: String, cause: String },
}

/// Why a rule could not be armed.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("{0:?} is not a valid header name")]
    HeaderName(String),
    /// Holds the header's name, because its value may be a secret.
    #[error("the value of the header `{0}` holds a line break or another control character")]
    HeaderValue(String),
    #[error("the header `{0}` follows from the body and cannot be set")]
    FramingHeader(String),
    #[error("an answer can have at most {0} headers")]
    TooManyHeaders(usize),
    #[error("{0:?} is not a valid HTTP method")]
    Method(String),
    #[error("the path pattern is too long")]
    PathTooLong,
    #[error("the status {0} is not between 200 and 599")]
    Status(u16),
    #[error("the percentage {0} is not between 0 and 100")]
    Percent(f64),
    #[error("the rate must be above zero")]
    ZeroRate,
    #[error("an HTTP rule needs an HTTP proxy, and this one passes plain TCP")]
    NotHttp,
    #[error("a TCP rule needs a proxy with the protocol `tcp`, and this one speaks HTTP")]
    NotTcp,
    #[error("the {0} must be above zero")]
    Zero(&'static str),
}

/// Words the failure of an upstream connection, and owns up to a shortage.
pub(crate) fn why_unreachable(error: &io::Error) -> String {
    Shortage::of(error).map_or_else(|| plain_words(error), |shortage| format!("Squall {shortage}"))
}

/// Words a socket error without the system's jargon.
pub(crate) fn plain_words(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::AddrInUse => "the port is in use".into(),
        ErrorKind::AddrNotAvailable => "the address is not available on this machine".into(),
        ErrorKind::PermissionDenied => "permission denied".into(),
        ErrorKind::ConnectionRefused => "connection refused".into(),
        ErrorKind::TimedOut => "timed out".into(),
        _ => error.to_string(),
    }
}
