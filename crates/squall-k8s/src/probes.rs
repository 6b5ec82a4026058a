//! What probes and the load ask of the cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use async_trait::async_trait;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use squall_core::cluster::{ClusterView, Relayed, ServicePort};
use squall_core::fault::Leases;
use squall_core::load::remote::Link;
use squall_core::pods::{PodSelector, PodTerm};
use squall_core::policy::Need;
use squall_core::{Error, ErrorKind, failed};

use crate::access::Access;
use crate::agent::LoadPod;
use crate::permissions::{Permission, require};
use crate::relay::classify;
use crate::selection::select_ready;
use crate::workload::WorkloadState;

/// How much of an answer is kept to see whether it is the API server's own.
const REFUSAL_BYTES: usize = 16 << 10;

impl Access {
    /// Sends a request that is never repeated.
    async fn send_once(&self, request: Request<Vec<u8>>) -> Result<Response<Body>, Error> {
        let client = self.cluster().await?.client().await?;
        // The client's own errors may quote the URL, and with it a secret in the query.
        client.send(request.map(Into::into)).await.map_err(|_| Error::failed("the API server gave no answer"))
    }

    async fn send_to(
        &self,
        service: &ServicePort,
        mut request: Request<Vec<u8>>,
    ) -> Result<Response<Body>, Error> {
        let namespace = &service.namespace;
        let name = proxy_name(service);
        let target = request.uri();
        let path = format!("/api/v1/namespaces/{namespace}/services/{name}/proxy{target}");
        *request.uri_mut() = path.parse().map_err(|_| Error::failed("its path is not valid"))?;
        self.send_once(request).await
    }
}

/// Reads a whole body, and keeps its first `most` bytes.
async fn read_start(mut body: Body, most: usize) -> Result<Vec<u8>, Error> {
    let mut kept = Vec::new();
    while let Some(frame) = body.frame().await {
        let data =
            frame.map_err(|_| Error::failed("the answer is cut short"))?.into_data().unwrap_or_default();
        kept.extend_from_slice(&data[..data.len().min(most - kept.len())]);
    }
    Ok(kept)
}

#[async_trait]
impl ClusterView for Access {
    async fn heed_halt(&self, needs: &[Need]) -> Result<(), Error> {
        self.watch_halts(needs);
        self.refuse_if_halted(needs).await.map(drop).map_err(|error| match error.kind {
            // It ends the run, whatever its other faults have done.
            ErrorKind::Unsafe => error.with_kind(ErrorKind::Refused),
            _ => error,
        })
    }

    async fn may_count(&self, pods: &PodSelector) -> Result<(), Error> {
        require(&self.cluster().await?, &Permission::to_select(pods)).await
    }

    async fn may_call(&self, service: &ServicePort, method: &Method) -> Result<(), Error> {
        let verb = match *method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "get",
        };
        let permission = Permission::new(verb, "services/proxy", Some(service.namespace.as_str()))
            .on([proxy_name(service)]);
        require(&self.cluster().await?, &[permission]).await
    }

    async fn readiness(&self, pods: &PodSelector) -> Result<(u64, u64), Error> {
        let cluster = self.cluster().await?;
        let mut wanted = BTreeMap::new();
        for term in pods.terms().iter().filter(|term| term.pod.is_none()) {
            let Some(workload) = &term.workload else { continue };
            let object = WorkloadState::get(&cluster, workload).await?;
            wanted.extend(has_labels_of(&object, term).then(|| (workload.clone(), object.wanted())));
        }
        // The pods themselves, since a workload's status lags and counts those that are being deleted.
        let ready = select_ready(&cluster, pods).await?.len();
        Ok((ready as u64, wanted.values().sum::<usize>() as u64))
    }

    async fn call(
        &self,
        service: &ServicePort,
        request: Request<Vec<u8>>,
        most: usize,
    ) -> Result<Option<(u16, Vec<u8>)>, Error> {
        let (head, body) = self.send_to(service, request).await?.into_parts();
        match read_start(body, most).await {
            Ok(body) => classify(&head, &body).map(|_| Some((head.status.as_u16(), body))),
            Err(_) => self.ping().await.map(|()| None),
        }
    }

    async fn relay(&self, service: &ServicePort, request: Request<Vec<u8>>) -> Result<Relayed, Error> {
        let (head, body) = self.send_to(service, request).await?.into_parts();
        match read_start(body, REFUSAL_BYTES).await {
            Ok(body) => classify(&head, &body),
            // Either of the two may have broken off. It was the Service if the API server still answers.
            Err(_) => self.ping().await.map(|()| Relayed::Failed("the answer's body is cut short")),
        }
    }

    async fn ping(&self) -> Result<(), Error> {
        let request = Request::get("/version").body(Vec::new()).map_err(Error::failed)?;
        let (head, body) = self.send_once(request).await?.into_parts();
        read_start(body, 0).await?;
        // A refusal to tell its version shows just as well that it is there.
        if head.status.is_server_error() { Err(failed!("it answered {}", head.status)) } else { Ok(()) }
    }

    async fn plan_generator(&self, services: &[&ServicePort]) -> Result<Vec<SocketAddr>, Error> {
        let Some(service) = services.first() else { return Ok(Vec::new()) };
        LoadPod { cluster: &self.cluster().await?, service }.plan(services).await
    }

    async fn start_generator(
        &self,
        service: &ServicePort,
        leases: &Leases,
        term: Option<Duration>,
    ) -> Result<Link, Error> {
        let image = self.grants.agent_image.as_deref().ok_or(failed!("it was given no image"))?;
        LoadPod { cluster: &self.cluster().await?, service }.start(image, leases, term).await
    }
}

/// A Service's port as it is written in a URL, and in a Role's `resourceNames`.
fn proxy_name(ServicePort { name, port, is_https, .. }: &ServicePort) -> String {
    format!("{}{name}:{port}", if *is_https { "https:" } else { "" })
}

/// Whether every pod of the workload has the term's labels.
fn has_labels_of(workload: &WorkloadState, term: &PodTerm) -> bool {
    let given = workload.template.metadata.as_ref().and_then(|metadata| metadata.labels.as_ref());
    term.labels
        .iter()
        .flat_map(|labels| &labels.0)
        .all(|(name, value)| given.and_then(|given| given.get(name)) == Some(value))
}
