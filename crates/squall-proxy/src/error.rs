//! The errors that callers see, worded to be shown to a person as they are.

use std::io::{self, ErrorKind};

use crate::{Dialect, Shortage};

/// Why a proxy could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: String },
    #[error("cannot forward to {address}: {cause}")]
    Upstream { address: String, cause: AddressError },
}

impl StartError {
    /// Names the upstream without the parts of its URL that may be secret.
    pub(crate) fn upstream(text: &str, cause: AddressError) -> Self {
        let shown = text.rsplit('@').next().and_then(|rest| rest.split('?').next()).unwrap_or_default();
        Self::Upstream { address: shown.to_owned(), cause }
    }
}

/// Why a proxy did not take over a connection.
#[derive(Debug, thiserror::Error)]
pub enum AdoptError {
    #[error("cannot forward to its destination: {0}")]
    Destination(#[from] AddressError),
    #[error("cannot use its socket: {0}")]
    Socket(#[from] io::Error),
    #[error("the proxy has stopped")]
    Stopped,
}

/// Why an address cannot be listened on or forwarded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("the port must be a number from 0 to 65535")]
    PortNumber,
    #[error("the port is missing; write HOST:PORT")]
    NoPort,
    #[error("nothing can listen on port 0")]
    PortZero,
    #[error("write HOST:PORT, with an IPv6 address in brackets")]
    NoBrackets,
    #[error("the host is not a valid name or address")]
    Host,
    #[error("the host is missing; write HOST:PORT")]
    NoHost,
    #[error("write HOST:PORT or http[s]://HOST[:PORT][/prefix]")]
    Scheme,
    #[error("the URL cannot hold a user name or password")]
    Credentials,
    #[error("the URL cannot hold a query or a fragment")]
    Query,
    #[error("the path holds a character that must be escaped")]
    Path,
    #[error("a TCP upstream cannot have a path")]
    PathWithoutHttp,
    #[error("a TCP proxy passes TLS on unread; write HOST:PORT")]
    TlsWithoutHttp,
    #[error("the host cannot be the name on a certificate")]
    CertificateName,
    #[error("no certificates are given to verify it with")]
    NoTrust,
    #[error(
        "a database is shown the proxy's client certificate only at `localhost` or a loopback address; \
         remove the certificate, and give it to the client"
    )]
    RemoteClientCertificate,
    #[error("that is the proxy's own address")]
    Loop,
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
    #[error("the pattern is too long")]
    PathTooLong,
    #[error("the status {0} is not between 200 and 599")]
    Status(u16),
    #[error("the percentage {0} is not between 0 and 100")]
    Percent(f64),
    #[error("an HTTP rule needs an HTTP proxy, and this one has another protocol")]
    NotHttp,
    #[error(
        "a rule on statements needs a proxy for PostgreSQL, MySQL or Redis, and this one has another protocol"
    )]
    NotADatabase,
    #[error("{0} has no such error; `squall faults` says which database has which")]
    NoSuchError(Dialect),
    #[error("the new upstream is the proxy's own address")]
    Loop,
    #[error("a rule on connections and a rule on calls cannot take each other's place")]
    OtherLayer,
    #[error("the {0} must be above zero")]
    Zero(&'static str),
}

/// Why a protocol has no connection to its upstream. The client reads this in the proxy's own answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error("Squall {0}")]
    Shortage(Shortage),
    #[error("{}", error_text(.0))]
    Socket(io::Error),
    #[error(transparent)]
    Address(#[from] AddressError),
    #[error("its certificate is from an unknown CA; give the proxy a CA file")]
    UnknownCa,
    #[error("it demands a client certificate that it trusts; give the proxy one")]
    ClientCertificate,
    #[error("it does not speak TLS; try `http://`")]
    NotTls,
    #[error("the TLS handshake failed: {}", error_text(.0))]
    Handshake(io::Error),
    #[error("the TLS handshake timed out")]
    HandshakeTimeout,
    #[error("it does not answer")]
    Silent,
    #[error("it does not speak HTTP/2, which gRPC needs")]
    NotHttp2,
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> Self {
        Shortage::of(&error).map_or(Self::Socket(error), Self::Shortage)
    }
}

/// The text of a socket error, without the system's jargon.
pub(crate) fn error_text(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::AddrInUse => "the port is in use".into(),
        ErrorKind::AddrNotAvailable => "the address is not available on this machine".into(),
        ErrorKind::PermissionDenied => "permission denied".into(),
        ErrorKind::ConnectionRefused => "connection refused".into(),
        ErrorKind::TimedOut => "timed out".into(),
        _ => error.to_string(),
    }
}
