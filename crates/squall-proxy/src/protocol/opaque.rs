//! The protocol of a TCP proxy, which reads nothing and gives each client one upstream connection.
//!
//! No connection is closed to free descriptors, because a silent one may be a subscriber or an open transaction.

use std::sync::Arc;

use super::handler::{Handler, Serving, Shared};
use super::http;
use crate::address::Destination;
use crate::connection::Client;
use crate::descriptors::Purpose;
use crate::error::AddressError;
use crate::intercepted::Reading;
use crate::rule::CallCheck;

#[derive(Debug)]
pub(super) struct Opaque;

impl Handler for Opaque {
    fn admission(&self) -> Purpose {
        Purpose::Pair
    }

    fn check_destination(&self, destination: &Destination) -> Result<(), AddressError> {
        if !destination.prefix.is_empty() {
            return Err(AddressError::PathWithoutHttp);
        }
        if destination.tls_name.is_some() { Err(AddressError::TlsWithoutHttp) } else { Ok(()) }
    }

    fn call_check(&self) -> Option<CallCheck> {
        None
    }

    fn serve(self: Arc<Self>, client: Client, destination: Arc<Destination>, shared: Arc<Shared>) -> Serving {
        Box::pin(async move {
            // Boxed, so that an open connection does not carry the state of connecting.
            let upstream = match Box::pin(shared.quota.connect(&destination)).await {
                Ok(upstream) => upstream,
                Err(error) => {
                    tracing::debug!(%error, "reset a client, because its upstream cannot be reached");
                    return client.reset();
                }
            };
            let watched = destination.intercepted.as_ref();
            let watched = watched.filter(|connection| matches!(connection.reading, Reading::CopyOfHttp));
            let tap = watched.map(|connection| http::watch(connection.observer.clone()));
            client.relay(upstream, &shared.control.meters, &shared.quota, tap).await;
        })
    }
}
