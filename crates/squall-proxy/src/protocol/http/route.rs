//! Where the requests of one client go, and how to get there.

use std::sync::Arc;

use super::stream::Stream;
use super::tls::{Alpn, TlsSetup};
use crate::address::Destination;
use crate::connection::{FaultWatch, OpenUpstream};
use crate::descriptors::Permit;
use crate::error::ConnectError;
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
    /// Opens a connection to the destination, once there is a descriptor for it.
    pub(super) async fn connect(&self, alpn: Alpn) -> Result<(Stream, UpstreamGuard), ConnectError> {
        let permit = self.shared.quota.permit_upstream().await;
        let tcp = self.shared.quota.connect(&self.destination.endpoint).await?;
        Ok((self.tls.connect(tcp, &self.destination, alpn).await?, (permit, self.faults.note_upstream())))
    }
}
