//! Probes and loads that go through a Kubernetes cluster's API, and what the engine needs of one.

use std::any::Any;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;

use crate::Error;
use crate::address::WebUrl;
use crate::diagnostic::Invalid;
use crate::fault::Leases;
use crate::load::remote::Link;
use crate::pods::{ObjectName, PodSelector};
use crate::policy::Need;
use crate::web::Headers;

#[derive(Clone)]
pub struct ReadyCheck {
    pub pods: PodSelector,
    /// How many must be Ready. `None` means as many as their workloads want, and at least one.
    pub at_least: Option<u32>,
}

/// A Service, as a URL such as `http://web.shop.svc:8080/` names it.
#[derive(Clone)]
pub struct ServicePort {
    pub namespace: ObjectName,
    pub name: ObjectName,
    pub port: u16,
    pub is_https: bool,
}

impl ServicePort {
    /// The Service of a request that goes through the API server.
    pub(crate) fn of(url: &WebUrl, headers: &Headers) -> Result<Self, Invalid> {
        if speaks_to_the_api(url, headers) {
            let message = "the API server would take these credentials or headers for itself";
            return Err(Invalid::new(message, "remove them, or reach the Service directly"));
        }
        Self::named_by(url)
    }

    pub(crate) fn named_by(url: &WebUrl) -> Result<Self, Invalid> {
        let address = url.address();
        let words: Vec<&str> = address.host.split('.').collect();
        let ([name, namespace] | [name, namespace, "svc", ..]) = words.as_slice() else {
            return Err(Invalid::new(
                "this URL names no Service",
                "write `http://SERVICE.NAMESPACE.svc:PORT/PATH`",
            ));
        };
        let is_https = url.expose().scheme() == "https";
        Ok(Self { namespace: namespace.parse()?, name: name.parse()?, port: address.port, is_https })
    }
}

/// Whether a request has credentials or headers that the API server would take as meant for itself.
pub(crate) fn speaks_to_the_api(url: &WebUrl, headers: &Headers) -> bool {
    let is_for_the_api =
        |name: &str| name == "authorization" || name == "host" || name.starts_with("impersonate-");
    !url.expose().username().is_empty() || headers.0.keys().any(|name| is_for_the_api(name.as_str()))
}

/// What became of a request that the API server took on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relayed {
    /// The Service answered with this status.
    Answered(u16),
    /// The Service gave no whole answer, for this reason.
    Failed(&'static str),
}

/// The cluster of a run, as the engine uses it. Its errors hold no secret.
#[async_trait]
pub trait ClusterView: Any + Send + Sync {
    /// Refuses if one of the namespaces among `needs` is halted. From then on, a halt of one stops the run.
    async fn heed_halt(&self, needs: &[Need]) -> Result<(), Error>;

    /// Connects, and checks the rights that `readiness` takes.
    async fn may_count(&self, pods: &PodSelector) -> Result<(), Error>;

    /// Connects, and checks the rights that `call` takes.
    async fn may_call(&self, service: &ServicePort, method: &http::Method) -> Result<(), Error>;

    /// How many of the pods are Ready, and how many their workloads want.
    async fn readiness(&self, pods: &PodSelector) -> Result<(u64, u64), Error>;

    /// Calls the Service, and returns the status and the first `most` bytes of the body.
    ///
    /// The request's URI is a path and a query. `None` means that the Service cut its answer short, and an error that
    /// the API server failed, which says nothing about the Service.
    async fn call(
        &self,
        service: &ServicePort,
        request: http::Request<Vec<u8>>,
        most: usize,
    ) -> Result<Option<(u16, Vec<u8>)>, Error>;

    /// Calls the Service as `call` does, but tells its failures from the API server's, which are the error.
    async fn relay(&self, service: &ServicePort, request: http::Request<Vec<u8>>) -> Result<Relayed, Error>;

    /// Has the API server answer a request that costs it next to nothing.
    async fn ping(&self) -> Result<(), Error>;

    /// Checks the rights that `start_generator` takes, and returns the address of each Service inside the cluster.
    async fn plan_generator(&self, services: &[&ServicePort]) -> Result<Vec<SocketAddr>, Error>;

    /// Starts a load generator in the namespace of `service`. It is gone once `leases` are released, and stops by
    /// itself if it is hung up on or outlives `term` by far.
    async fn start_generator(
        &self,
        service: &ServicePort,
        leases: &Leases,
        term: Option<Duration>,
    ) -> Result<Link, Error>;
}
