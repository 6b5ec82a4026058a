//! The protocols. Each is one module that implements [`Handler`], and one variant of [`Protocol`].

mod handler;
pub(crate) mod http;
mod opaque;

use std::sync::Arc;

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
}

impl Protocol {
    pub(crate) fn handler(self, tls: Tls, preserve_host: bool) -> Arc<dyn Handler> {
        match self {
            Self::Http => Arc::new(Http::new(tls, preserve_host)),
            Self::Tcp => Arc::new(Opaque),
        }
    }
}
