//! Where the requests of one client go, and how to get there.

use std::pin::pin;
use std::sync::Arc;

use http::Method;
use http::request::Parts;
use tokio::time::timeout;

use super::request::Request;
use super::stream::Stream;
use super::tls::{Alpn, TlsSetup};
use crate::address::Destination;
use crate::call::{self, CallVerdict};
use crate::connection::{FaultWatch, OpenUpstream};
use crate::descriptors::Permit;
use crate::error::ConnectError;
use crate::intercepted::{Intercepted, Kubelet};
use crate::limits;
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
        if self.destination.is_for_the_kubelet() {
            return;
        }
        self.shared.count_call();
        let (connection, census) = (self.destination.intercepted.as_ref(), self.shared.census.get());
        if connection.is_some() || census.is_some() {
            let (path, is_grpc) = describe();
            connection.inspect(|connection| connection.observer.request(method.as_str(), path, is_grpc));
            census.inspect(|census| census.note_request(method, path, is_grpc));
        }
    }

    /// Whether the client believes that it talks to the upstream itself. It then sees the upstream's closes and
    /// failures as closes of its own connection, and never gets a 502 from the proxy.
    pub(super) fn is_transparent(&self) -> bool {
        self.destination.intercepted.is_some()
    }

    /// Takes a request through the rules. If they answer it or hold it for long, a connection that was dialled for it
    /// in advance is closed, since a server with one thread would wait on that and serve nobody else.
    pub(super) async fn apply_rules(&self, request: &Parts, client_left: impl Future) -> CallVerdict {
        let may_be_a_probe = self
            .destination
            .intercepted
            .as_ref()
            .is_some_and(|connection| connection.kubelet != Kubelet::Absent);
        let request = Request { head: request, may_be_a_probe };
        let applying = call::apply(&self.shared.control.rules.on_calls, &request, &self.faults, client_left);
        let Some(connection) = &self.destination.intercepted else { return applying.await };
        let mut applying = pin!(applying);
        let early = timeout(limits::UNUSED_UPSTREAM, &mut applying).await;
        if !matches!(early, Ok(CallVerdict::Forward(..))) {
            drop(connection.take_upstream());
        }
        match early {
            Ok(verdict) => verdict,
            Err(_) => applying.await,
        }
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
