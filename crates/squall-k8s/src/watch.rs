//! What probes ask of the cluster.

use async_trait::async_trait;
use http::{Method, Request};
use http_body_util::BodyExt;
use squall_core::fault::FaultError;
use squall_core::pods::{PodSelector, WorkloadKind};
use squall_core::scenario::{ServicePort, Watch};

use crate::Access;
use crate::pods::{get_workload, rights_to_select, select};
use crate::rights::{Right, require};

#[async_trait]
impl Watch for Access {
    async fn may_count(&self, pods: &PodSelector) -> Result<(), FaultError> {
        require(&self.cluster().await?, &rights_to_select(pods)).await
    }

    async fn may_call(&self, service: &ServicePort, method: &Method) -> Result<(), FaultError> {
        let verb = match *method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "get",
        };
        let right = Right { verb, resource: "services/proxy", namespace: Some(service.namespace.as_str()) };
        require(&self.cluster().await?, &[right]).await
    }

    async fn readiness(&self, pods: &PodSelector) -> Result<(u64, u64), String> {
        let count = async {
            let (cluster, mut wanted) = (self.cluster().await?, 0);
            for workload in pods.workloads() {
                let object = get_workload(&cluster, &workload).await?;
                wanted += match workload.kind {
                    WorkloadKind::DaemonSet => object["status"]["desiredNumberScheduled"].as_u64(),
                    _ => object["spec"]["replicas"].as_u64(),
                }
                .unwrap_or(0);
            }
            // The pods themselves, since a workload's status lags and counts those that are being deleted.
            let ready = select(&cluster, pods).await?.iter().filter(|pod| pod.is_ready).count();
            Ok::<_, FaultError>((ready as u64, wanted))
        };
        count.await.map_err(|error| error.to_string())
    }

    async fn call(
        &self,
        service: &ServicePort,
        mut request: Request<Vec<u8>>,
        most: usize,
    ) -> Result<(u16, Vec<u8>), String> {
        let (ServicePort { namespace, name, port, is_https }, target) = (service, request.uri());
        let scheme = if *is_https { "https:" } else { "" };
        let path = format!("/api/v1/namespaces/{namespace}/services/{scheme}{name}:{port}/proxy{target}");
        *request.uri_mut() = path.parse().map_err(|_| "its path is not valid")?;
        let client = self.cluster().await.map_err(|error| error.to_string())?.client();
        // The client's own errors may quote the URL, and with it a secret in the query.
        let response =
            client.send(request.map(Into::into)).await.map_err(|_| "the API server gave no answer")?;
        let (status, mut body, mut kept) = (response.status().as_u16(), response.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| "the answer is cut short")?.into_data().unwrap_or_default();
            kept.extend_from_slice(&data[..data.len().min(most - kept.len())]);
        }
        Ok((status, kept))
    }
}
