//! Where the requests of one client go, and how to get there.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use http::Method;
use http::request::Parts;

use super::stream::Stream;
use super::tls::{Alpn, TlsSetup};
use crate::address::Destination;
use crate::call::{self, CallVerdict};
use crate::connection::{FaultWatch, OpenUpstream};
use crate::descriptors::Permit;
use crate::error::ConnectError;
use crate::intercepted::Intercepted;
use crate::protocol::handler::Shared;

pub(super) struct Route {
    pub(super) destination: Arc<Destination>,
    pub(super) preserve_host: bool,
    pub(super) tls: Arc<TlsSetup>,
    pub(super) faults: FaultWatch,
    pub(super) shared: Arc<Shared>,
}

/// What an upstream connection holds for as long as it is open.
pub(super) type UpstreamGuard = (Permit, OpenUpstream);

impl Route {
    /// Counts a request, whatever becomes of it. `describe` gives its path, and whether it is a gRPC call.
    pub(super) fn count_call<'a>(&self, method: &Method, describe: impl FnOnce() -> (&'a str, bool)) {
        self.shared.count_call();
        if let Some(connection) = &self.destination.intercepted {
            let (path, is_grpc) = describe();
            connection.observer.request(method.as_str(), path, is_grpc);
        }
    }

    /// Whether the client believes that it talks to the upstream itself. It then sees the upstream's closes and
    /// failures as closes of its own connection, and never gets a 502 from the proxy.
    pub(super) fn is_transparent(&self) -> bool {
        self.destination.intercepted.is_some()
    }

    /// Takes a request through the rules. Unless they pass it on at once, a connection that was dialled for it in
    /// advance is closed, since a server with one thread would wait on that and serve nobody else.
    pub(super) async fn apply_rules(&self, request: &Parts, client_left: impl Future) -> CallVerdict {
        let mut applying =
            pin!(call::apply(&self.shared.control.rules.on_calls, request, &self.faults, client_left));
        poll_fn(|cx| {
            let verdict = applying.as_mut().poll(cx);
            if !matches!(verdict, Poll::Ready(CallVerdict::Forward(..))) {
                drop(self.destination.intercepted.as_ref().and_then(Intercepted::take_upstream));
            }
            verdict
        })
        .await
    }

    /// Opens a connection to the destination, once there is a descriptor for it.
    pub(super) async fn connect(&self, alpn: Alpn) -> Result<(Stream, UpstreamGuard), ConnectError> {
        let permit = self.shared.quota.permit_upstream().await;
        self.destination.intercepted.iter().for_each(Intercepted::discard_closed_upstream);
        let tcp = self.shared.quota.connect(&self.destination).await?;
        let stream = self.tls.connect(tcp, &self.destination, alpn).await.inspect_err(|error| {
            self.destination.intercepted.iter().for_each(|client| client.observer.cannot_encrypt(error));
        })?;
        Ok((stream, (permit, self.faults.note_upstream())))
    }
}
