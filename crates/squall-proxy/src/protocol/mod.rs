//! The protocols. Each is one module that implements [`Handler`], and one variant of [`Protocol`].

pub(crate) mod database;
mod detect;
mod handler;
pub(crate) mod http;
mod opaque;

use std::sync::Arc;

use self::database::{Database, Dialect};
use self::detect::Detect;
pub use self::handler::Control;
pub(crate) use self::handler::{Handler, Shared};
use self::http::{Http, Tls};
use self::opaque::Opaque;

/// What a proxy understands of its traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// HTTP/1.0, HTTP/1.1 and HTTP/2, which includes gRPC.
    #[default]
    Http,
    /// Bytes, passed on unread.
    Tcp,
    Postgres,
    Mysql,
    Redis,
    /// The protocol of a database if the first bytes show one, and HTTP otherwise.
    Auto,
}

impl From<Dialect> for Protocol {
    fn from(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Postgres => Self::Postgres,
            Dialect::Mysql => Self::Mysql,
            Dialect::Redis => Self::Redis,
        }
    }
}

impl Protocol {
    pub(crate) fn handler(self, tls: Tls, preserve_host: bool) -> Arc<dyn Handler> {
        match self {
            Self::Http => Arc::new(Http::new(tls, preserve_host)),
            Self::Tcp => Arc::new(Opaque),
            Self::Postgres => Arc::new(Database::new(Dialect::Postgres, tls)),
            Self::Mysql => Arc::new(Database::new(Dialect::Mysql, tls)),
            Self::Redis => Arc::new(Database::new(Dialect::Redis, tls)),
            Self::Auto => Arc::new(Detect::new(tls, preserve_host)),
        }
    }
}
