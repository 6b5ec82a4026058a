//! The pod in which the load's generator runs, and the runner's connection to it.
//!
//! The generator is the pod's only process, and the runner attaches to it. So the pod has nothing left to run once
//! the runner hangs up, and the load's requests and secrets never appear in its spec.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, LocalObjectReference, Pod, PodSpec, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{AttachParams, AttachedProcess};
use squall_core::cluster::ServicePort;
use squall_core::fault::Leases;
use squall_core::load::remote::{Command, Commands, LONGEST_LINE, Link, Report, Reports, TASK, VERSION};
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::json_lines::{self, Reader, ReceiveError};
use tokio::io::{AsyncRead, AsyncWrite};

use super::container::{BINARY, confined_to};
use super::own_pod::{
    LOAD, await_running, confined_spec, create, deadline_after, metadata, never_ready, resources,
};
use crate::cluster::{Cluster, uid_of};
use crate::permissions::{Permission, require};
use crate::pod::pods_path;

const CONTAINER: &str = "load";
/// An attach over a WebSocket is a `get`, and newer clusters ask for `create` as well.
const PERMISSIONS: [(&str, &str); 5] = [
    ("create", "pods"),
    ("get", "pods"),
    ("delete", "pods"),
    ("get", "pods/attach"),
    ("create", "pods/attach"),
];
/// The planned length that stands in for that of a run which has none.
const LONGEST_TERM: Duration = Duration::from_secs(24 * 60 * 60);
const PIPE_BYTES: usize = 64 << 10;

fn describe(service: &ServicePort) -> String {
    format!("the Service {} in {}", quote(service.name.as_str()), quote(service.namespace.as_str()))
}

async fn read_service(cluster: &Cluster, service: &ServicePort) -> Result<Service, Error> {
    let path = format!("/api/v1/namespaces/{}/services/{}", service.namespace, service.name);
    let found = cluster.get(&path).await?;
    found.ok_or_else(|| failed!("{} does not exist", describe(service)).with_help("check the load's `url`"))
}

/// The address at which pods reach a Service's port. It takes no name lookup, and so no DNS in the cluster.
fn address_of(object: &Service, service: &ServicePort) -> Result<SocketAddr, Error> {
    let spec = object.spec.clone().unwrap_or_default();
    let Some(ip) = spec.cluster_ip.and_then(|ip| ip.parse::<IpAddr>().ok()) else {
        let error = failed!("{} has no cluster IP", describe(service));
        return Err(error.with_help("name a Service that is neither headless nor an ExternalName"));
    };
    let ports = spec
        .ports
        .into_iter()
        .flatten()
        .filter(|port| port.protocol.as_deref().is_none_or(|name| name == "TCP"));
    let ports: Vec<i32> = ports.map(|port| port.port).collect();
    if !ports.contains(&service.port.into()) {
        let known = ports.iter().map(i32::to_string).collect::<Vec<_>>().join(", ");
        let error = failed!("{} has no TCP port {}", describe(service), service.port);
        return Err(error.with_help(format!("write one of its ports in the load's `url`: {known}")));
    }
    Ok(SocketAddr::new(ip, service.port))
}

pub(crate) struct LoadPod<'a> {
    pub(crate) cluster: &'a Cluster,
    /// The Service in whose namespace the pod runs.
    pub(crate) service: &'a ServicePort,
}

impl LoadPod<'_> {
    fn namespace(&self) -> &str {
        self.service.namespace.as_str()
    }

    /// Checks the permissions for the pod and its undo, and finds the address of each of `services`.
    pub(crate) async fn plan(&self, services: &[&ServicePort]) -> Result<Vec<SocketAddr>, Error> {
        let on_pods =
            PERMISSIONS.map(|(verb, resource)| Permission::new(verb, resource, Some(self.namespace())));
        let to_read = |each: &&ServicePort| {
            Permission::new("get", "services", Some(each.namespace.as_str())).on([&each.name])
        };
        require(self.cluster, &services.iter().map(to_read).chain(on_pods).collect::<Vec<_>>()).await?;
        let mut addresses = Vec::new();
        for service in services {
            addresses.push(address_of(&read_service(self.cluster, service).await?, service)?);
        }
        Ok(addresses)
    }

    /// The pull secrets of one of the Service's pods, if those may be listed.
    async fn pull_secrets(&self, service: &Service) -> Option<Vec<LocalObjectReference>> {
        let selector = service.spec.as_ref()?.selector.as_ref()?;
        let labels =
            selector.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        let secrets = |pod: Pod| pod.spec?.image_pull_secrets;
        self.cluster
            .list(&pods_path(self.namespace()), &[("labelSelector", &labels)], secrets)
            .await
            .ok()?
            .pop()
    }

    async fn manifest(&self, name: &str, image: &str, term: Option<Duration>) -> Result<Pod, Error> {
        let service = read_service(self.cluster, self.service).await?;
        let container = Container {
            name: CONTAINER.to_owned(),
            image: Some(image.to_owned()),
            command: Some([BINARY, "agent", TASK].map(str::to_owned).into()),
            stdin: Some(true),
            stdin_once: Some(true),
            termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
            resources: Some(resources(("250m", "64Mi"), ("1", "512Mi"))),
            security_context: Some(confined_to(&[])),
            ..Container::default()
        };
        // If even its lease is lost, the pod is deleted with the Service.
        let owner = OwnerReference {
            api_version: "v1".to_owned(),
            kind: "Service".to_owned(),
            name: self.service.name.to_string(),
            uid: uid_of(&service.metadata).to_owned(),
            ..OwnerReference::default()
        };
        let metadata = metadata(name, LOAD, owner);
        let spec = PodSpec {
            containers: vec![container],
            active_deadline_seconds: Some(deadline_after(term.unwrap_or(LONGEST_TERM))),
            readiness_gates: Some(never_ready()),
            image_pull_secrets: self.pull_secrets(&service).await,
            enable_service_links: Some(false),
            ..confined_spec()
        };
        Ok(Pod { metadata, spec: Some(spec), status: None })
    }

    /// Creates the pod under a lease, waits until it runs, and attaches to it.
    pub(crate) async fn start(
        &self,
        image: &str,
        leases: &Leases,
        term: Option<Duration>,
    ) -> Result<Link, Error> {
        let (cluster, namespace) = (self.cluster, self.namespace());
        let name = format!("{LOAD}-{:x}", Timestamp::now().as_nanosecond());
        let manifest = self.manifest(&name, image, term).await?;
        let undo = create(cluster, namespace, &manifest, "sends the load", leases).await?;
        await_running(cluster, &undo.path, CONTAINER).await?;
        let streams = AttachParams::default().container(CONTAINER).stdin(true).stdout(true).stderr(false);
        let streams = streams.max_stdin_buf_size(PIPE_BYTES).max_stdout_buf_size(PIPE_BYTES);
        let mut process = cluster.attach(namespace, &name, &streams).await?;
        let (input, output) = process.stdin().zip(process.stdout()).ok_or(failed!("it has no pipes"))?;
        Ok(Link {
            commands: Box::new(Input(input)),
            reports: Box::new(Output { reader: Reader::new(output, LONGEST_LINE), _connection: process }),
        })
    }
}

struct Input<W>(W);

struct Output<R> {
    reader: Reader<R>,
    _connection: AttachedProcess,
}

#[async_trait]
impl<W: AsyncWrite + Send + Unpin> Commands for Input<W> {
    async fn send(&mut self, command: &Command) -> Result<(), Error> {
        json_lines::send(&mut self.0, command).await.map_err(|_| failed!("the connection to it has ended"))
    }
}

#[async_trait]
impl<R: AsyncRead + Send + Unpin> Reports for Output<R> {
    async fn receive(&mut self) -> Result<Report, Error> {
        self.reader.receive().await.map_err(|error| match error {
            ReceiveError::Closed | ReceiveError::Io(_) => failed!("the connection to it has ended"),
            ReceiveError::Malformed(_) | ReceiveError::TooLong { .. } => {
                failed!("it does not speak as Squall {VERSION} does")
            }
        })
    }
}
