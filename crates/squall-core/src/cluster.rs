//! Probes that go through a Kubernetes cluster's API, and what the engine needs of one.

use std::any::Any;

use async_trait::async_trait;

use crate::Error;
use crate::address::WebUrl;
use crate::diagnostic::Invalid;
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
    pub(crate) fn of(url: &WebUrl, headers: &Headers) -> Result<Self, Invalid> {
        let is_for_the_api =
            |name: &str| name == "authorization" || name == "host" || name.starts_with("impersonate-");
        if !url.expose().username().is_empty() || headers.0.keys().any(|name| is_for_the_api(name.as_str())) {
            let message = "the API server would take these credentials or headers for itself";
            return Err(Invalid::new(message, "remove them, or reach the Service directly"));
        }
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
    /// The request's URI is a path and a query.
    async fn call(
        &self,
        service: &ServicePort,
        request: http::Request<Vec<u8>>,
        most: usize,
    ) -> Result<(u16, Vec<u8>), Error>;
}
