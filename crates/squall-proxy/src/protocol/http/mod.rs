//! HTTP/1.1 and HTTP/2, with or without TLS on either leg.

mod frame;
mod http1;
mod http2;
mod reply;
mod request;
mod response;
mod route;
pub(super) mod stream;
mod tls;
mod watch;
mod write;

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

pub use self::http1::{CallError, HttpConnection, HttpOrigin, ResponseSummary};
pub(super) use self::request::check_rule;
use self::route::Route;
pub use self::tls::Tls;
use self::tls::TlsSetup;
pub(super) use self::watch::watch;
use super::handler::{Handler, Serving, Shared};
use crate::address::Destination;
use crate::connection::{Client, ClientStream};
use crate::descriptors::Purpose;
use crate::error::AddressError;
use crate::rule::CallCheck;

#[derive(Debug)]
pub(super) struct Http {
    tls: Arc<TlsSetup>,
    preserve_host: bool,
}

impl Http {
    pub(super) fn new(tls: Tls, preserve_host: bool) -> Self {
        Self { tls: Arc::new(TlsSetup::new(tls)), preserve_host }
    }
}

impl Handler for Http {
    fn admission(&self) -> Purpose {
        Purpose::Client
    }

    fn check_destination(&self, destination: &Destination) -> Result<(), AddressError> {
        self.tls.check(destination)
    }

    fn call_check(&self) -> Option<CallCheck> {
        Some(check_rule)
    }

    fn serve(self: Arc<Self>, client: Client, destination: Arc<Destination>, shared: Arc<Shared>) -> Serving {
        Box::pin(client.serve(shared.quota.clone(), move |client| {
            let Self { tls, preserve_host } = &*self;
            let route = Route {
                destination,
                preserve_host: *preserve_host,
                tls: tls.clone(),
                faults: client.watch(),
                shared,
            };
            serve(client, Rc::new(route))
        }))
    }
}

/// Serves a client in the version that it asks for, in its TLS handshake or with its first bytes.
async fn serve(client: ClientStream, route: Rc<Route>) {
    // Checking a token takes its lock, so each connection has its own.
    let draining = route.shared.draining.child_token();
    let Some(Some(client)) = draining.run_until_cancelled(route.tls.accept(client)).await else { return };
    let http2 = if client.has_agreed_on_http2() {
        Some((client, Bytes::new()))
    } else {
        http1::serve(client, route.clone(), draining).await
    };
    if let Some((client, already_read)) = http2 {
        Box::pin(http2::serve(client, already_read, route)).await;
    }
}
