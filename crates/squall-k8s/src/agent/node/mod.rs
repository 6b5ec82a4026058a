//! The fault that the engine runs in place of a kind that has `in: {nodes: …}`.
//!
//! Each node gets a privileged pod for as long as the fault lasts. An agent that is started in it leaves that container for
//! the node itself, and then acts as Squall would if it were run there.

mod pod;
mod selection;
mod transport;
mod undo;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use squall_agent::{FanOut, MAX_TARGETS, RemoteFault, draw};
use squall_core::fault::{Active, Carried, Context, Declaration, Fault, MainParameter, Plan, Site};
use squall_core::machines::NodeSelector;
use squall_core::pods::ObjectName;
use squall_core::policy::Need;
use squall_core::words::quote;
use squall_core::{Error, failed};

use self::selection::{NodeSummary, select};
use self::transport::NodeTransport;
pub(super) use self::undo::EndOnNode;
use super::candidates::agent_image;
use crate::access::Access;
use crate::cluster::Cluster;
use crate::names::named;
use crate::permissions::{Permission, require};

/// An exec over a WebSocket is a `get`, and newer clusters ask for `create` as well.
const PERMISSIONS: [(&str, &str); 5] =
    [("create", "pods"), ("get", "pods"), ("delete", "pods"), ("get", "pods/exec"), ("create", "pods/exec")];

struct NodeFault {
    /// The fault as it would act on this machine. It is only asked about its parameters.
    local: Arc<dyn Fault>,
    remote: RemoteFault,
    selector: NodeSelector,
}

/// What `resolve` hands to `inject`.
struct Resolved {
    cluster: Cluster,
    image: String,
    nodes: Vec<NodeSummary>,
}

pub(super) fn on_nodes(carried: Carried) -> Option<Arc<dyn Fault>> {
    let (remote, selector) = (RemoteFault::of(&carried), carried.scope.nodes.clone()?);
    Some(Arc::new(NodeFault { local: carried.fault, remote, selector }))
}

impl NodeFault {
    fn namespace(&self) -> &str {
        self.selector.namespace.as_ref().map_or("default", ObjectName::as_str)
    }
}

#[async_trait]
impl Fault for NodeFault {
    fn declaration(&self) -> Declaration {
        Declaration { uses_cluster: true, ..self.local.declaration() }
    }

    fn ramps(&self) -> Option<MainParameter> {
        self.local.ramps()
    }

    /// A plan has no seed, so every node that may be drawn needs its grant.
    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let access = Access::of(site)?;
        let image = agent_image(access, "a fault on nodes")?;
        let cluster = access.cluster().await?;
        let on_pods =
            PERMISSIONS.map(|(verb, resource)| Permission::new(verb, resource, Some(self.namespace())));
        let on_nodes = ["list", "get"].map(|verb| Permission::new(verb, "nodes", None));
        require(&cluster, &on_nodes.into_iter().chain(on_pods).collect::<Vec<_>>()).await?;
        let nodes = select(&cluster, &self.selector).await?;
        let taken = site.scope.count.map_or(nodes.len(), |count| count.of(nodes.len()).min(nodes.len()));
        if taken > MAX_TARGETS {
            let error = failed!("{taken} nodes match, and the most is {MAX_TARGETS}");
            return Err(error.with_help("narrow the selector, or take fewer of its nodes with `count`"));
        }
        let line = |node: &NodeSummary| {
            let (name, namespace) = (named(&node.name), quote(self.namespace()));
            format!("node {name}, through a privileged pod in {namespace}, which is deleted afterwards")
        };
        Ok(Plan {
            targets: [cluster.describe()].into_iter().chain(nodes.iter().map(line)).collect(),
            needs: nodes.iter().map(|node| Need::Node(node.name.clone())).collect(),
            claims: Vec::new(),
            target: Box::new(Resolved { cluster, image, nodes }),
        })
    }

    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let Resolved { cluster, image, nodes } =
            *target.downcast().map_err(|_| failed!("it got another fault's plan"))?;
        let nodes = draw(nodes, cx.site.scope.count, cx.seed);
        let transport = NodeTransport::new(cluster, &nodes, self.namespace(), &image, cx);
        let fault = RemoteFault { grants: cx.site.resources.grants.clone(), ..self.remote.clone() };
        Ok(Box::new(FanOut::start(transport, fault, nodes, cx).await?))
    }
}
