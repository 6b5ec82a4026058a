//! `k8s.node-drain`: nodes that lose their pods, as for maintenance.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Pod;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{Labels, ObjectName, PodSelector};
use squall_core::policy::Need;
use squall_core::units::Dur;
use squall_core::words::{count, quote};
use squall_core::{Error, ErrorKind};
use tokio::time::Instant;

use super::active_drain::ActiveDrain;
use super::health::WorkloadHealth;
use super::min_ready::MinReady;
use super::monitor::{Monitor, RecoveryMode};
use super::removal::{Removal, Strategy, losses};
use super::{plan_in, ready_limit};
use crate::access::{CLUSTER, cluster_of};
use crate::agent::is_helper_pod;
use crate::cluster::{AnyObject, Cluster, uid_of};
use crate::mark::{MarkedChange, Subject};
use crate::names::listed;
use crate::permissions::{Permission, require, require_to_find};
use crate::pod::{PodSummary, pods_path};
use crate::selection::{follow_replica_sets, select_term};

/// The longest from a cordon until the fault's duration starts, which is the limit on a fault's start.
const CORDON_LEAD: Duration = Duration::from_secs(600);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NodeDrain {
    /// The node of this name.
    node: Option<ObjectName>,
    /// The schedulable nodes that have all of these labels. With neither this nor `node`, every schedulable node.
    node_labels: Option<Labels>,
    /// Remove only the pods of this namespace. Required if no node is chosen.
    namespace: Option<ObjectName>,
    /// Pods to leave in place.
    spare: Option<PodSelector>,
    /// Keep new pods off the nodes until the fault ends. Default: true.
    cordon: Option<bool>,
    /// Only `evict` obeys disruption budgets, and `force-delete` gives no grace period. Default: evict.
    strategy: Option<Strategy>,
    /// Take one node at a time, and go on only when `namespace` has this many Ready pods. Default: 0, which takes all at once.
    min_ready: Option<u32>,
    /// How long to wait for `minReady`, for a disruption budget to let a pod go, and for workloads to be whole at the end. Default: 2m.
    ready_timeout: Option<Dur>,
    /// Also remove pods that have no controller, which are then gone for good. Default: false.
    force: Option<bool>,
    /// Also remove pods that have an `emptyDir` volume, whose data is then lost. Default: false.
    delete_empty_dir_data: Option<bool>,
}

pub(crate) struct Drain {
    nodes: Vec<Node>,
    /// The pods to remove, by node. A node that has none is left out.
    batches: Vec<Vec<PodSummary>>,
    workloads: Vec<WorkloadHealth>,
}

struct Node {
    name: ObjectName,
    uid: String,
    is_free: Result<(), Error>,
}

/// Whether the pod is a DaemonSet's or the mirror of a static one, and so would come straight back.
fn belongs_to_its_node(pod: &Pod) -> bool {
    pod.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "DaemonSet")
        || pod
            .metadata
            .annotations
            .as_ref()
            .is_some_and(|all| all.contains_key("kubernetes.io/config.mirror"))
}

impl NodeDrain {
    fn cordons(&self) -> bool {
        self.cordon.unwrap_or(true)
    }

    fn min_ready(&self) -> Option<MinReady> {
        Some(MinReady {
            namespace: self.namespace.clone()?,
            least: self.min_ready.filter(|least| *least > 0)? as usize,
        })
    }

    fn describe_nodes(&self) -> String {
        match (&self.node, &self.node_labels) {
            (Some(name), _) => format!("node {}", quote(name.as_str())),
            (_, Some(labels)) => format!("the schedulable nodes with labels {}", quote(&labels.to_string())),
            _ => "every schedulable node".to_owned(),
        }
    }

    fn permissions_to_find(&self) -> Vec<Permission> {
        let namespace = self.namespace.as_ref().map(ObjectName::as_str);
        let own = [
            Permission::new("list", "nodes", None).on(&self.node),
            Permission::new("list", "pods", namespace),
        ];
        own.into_iter().chain(self.spare.iter().flat_map(Permission::to_select)).collect()
    }

    fn permissions_to_cordon(&self, nodes: &[Node]) -> Vec<Permission> {
        let verbs = ["get", "patch"].into_iter().filter(|_| self.cordons());
        verbs
            .map(|verb| Permission::new(verb, "nodes", None).on(nodes.iter().map(|node| &node.name)))
            .collect()
    }

    /// Refuses to lose anything for good unless a parameter allows it, as `kubectl drain` does.
    fn refuse_losses(&self, pods: &[PodSummary]) -> Result<(), Error> {
        let bare = pods.iter().filter(|pod| pod.owner.is_none() && self.force != Some(true));
        let with_data =
            pods.iter().filter(|pod| !pod.empty_dirs.is_empty() && self.delete_empty_dir_data != Some(true));
        let obstacles: [(Vec<&PodSummary>, _, _); 2] = [
            (bare.collect(), "pods that no controller would replace", "`force: true`"),
            (with_data.collect(), "the data in the emptyDir volumes of pods", "`deleteEmptyDirData: true`"),
        ];
        let found = obstacles.into_iter().filter(|(pods, ..)| !pods.is_empty()).map(|(pods, what, key)| {
            let names: Vec<String> =
                pods.iter().map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
            (format!("{what} ({})", listed(names.iter().map(String::as_str))), key)
        });
        let (losses, keys): (Vec<_>, Vec<_>) = found.unzip();
        if losses.is_empty() {
            return Ok(());
        }
        let error = Error::unsafe_now(format!("the drain would lose for good {}", losses.join(", and ")));
        Err(error.with_help(format!("spare those pods, or accept the loss with {}", keys.join(" and "))))
    }

    async fn nodes(&self, cluster: &Cluster) -> Result<Vec<Node>, Error> {
        let fields = self
            .node
            .as_ref()
            .map_or("spec.unschedulable=false".to_owned(), |name| format!("metadata.name={name}"));
        let labels = self.node_labels.as_ref().map(Labels::to_string).unwrap_or_default();
        let read = |AnyObject { metadata }| {
            let name: ObjectName = metadata.name.as_ref()?.parse().ok()?;
            Some(Node {
                is_free: Subject::Node(name.clone()).check_unmarked(&metadata),
                uid: uid_of(&metadata).to_owned(),
                name,
            })
        };
        let nodes = cluster
            .list("/api/v1/nodes", &[("fieldSelector", &fields), ("labelSelector", &labels)], read)
            .await?;
        if nodes.is_empty() {
            return Err(Error::no_match(format!("nothing matches {}", self.describe_nodes())));
        }
        Ok(nodes)
    }

    async fn batches(&self, cluster: &Cluster, nodes: &[Node]) -> Result<Vec<Vec<PodSummary>>, Error> {
        let mut spared = HashSet::new();
        for term in self.spare.iter().flat_map(PodSelector::terms) {
            // A misspelt guard is an error, which `allowNoEffect` must not excuse.
            let pods = select_term(cluster, &term)
                .await
                .map_err(|error| error.with_kind(ErrorKind::Failed).context("`spare`"))?;
            if pods.is_empty() {
                let message =
                    format!("`spare` protects nothing: no pod matches {term}; correct it, or leave it out");
                return Err(Error::failed(message));
            }
            spared.extend(pods.into_iter().map(|pod| pod.uid));
        }
        let path = self.namespace.as_ref().map_or("/api/v1/pods".to_owned(), |name| pods_path(name.as_str()));
        let movable = |object: Pod| {
            PodSummary::of(&object).filter(|pod| {
                pod.is_live
                    && !belongs_to_its_node(&object)
                    && !pod.is_own()
                    && !is_helper_pod(&object)
                    && !spared.contains(&pod.uid)
            })
        };
        let mut batches = Vec::new();
        for node in nodes {
            let on_node = format!("spec.nodeName={}", node.name);
            let mut pods = cluster.list(&path, &[("fieldSelector", &on_node)], movable).await?;
            follow_replica_sets(cluster, &mut pods).await?;
            batches.push(pods);
        }
        batches.retain(|pods| !pods.is_empty());
        if batches.is_empty() {
            return Err(Error::no_match(format!("there is no pod to remove from {}", self.describe_nodes())));
        }
        Ok(batches)
    }
}

#[async_trait]
impl Kind for NodeDrain {
    const ABOUT: About = About {
        name: "k8s.node-drain",
        summary: "Cordon nodes and remove their pods",
        lands_when: "the cluster showed the pods terminating or gone, blocked no eviction, and kept the cordon",
        impact: Impact::Kills,
        acts_on: Surface::Cluster,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("node", "worker-1"), ("namespace", "shop")],
    };
    const REQUIRES: &'static [Requirement] = &[CLUSTER];
    type Target = (Cluster, Drain);
    type Undo = MarkedChange;

    fn check(&self) -> Vec<Problem> {
        let nodes = match (&self.node, &self.node_labels, &self.namespace) {
            (Some(_), Some(_), _) => {
                Some(Problem::new("nodeLabels", "the nodes are chosen twice", "give `node` or `nodeLabels`"))
            }
            (None, None, None) => Some(Problem::new(
                "node",
                "this would drain the whole cluster",
                "add `node`, `nodeLabels` or `namespace`",
            )),
            (_, labels, _) => labels.as_ref().and_then(|labels| labels.check("nodeLabels")),
        };
        let spare =
            self.spare.iter().flat_map(PodSelector::check).map(|problem| Problem { key: "spare", ..problem });
        let min_ready = (self.min_ready > Some(0) && self.namespace.is_none())
            .then(|| Problem::new("minReady", "it counts the pods of one namespace", "add `namespace`"));
        nodes.into_iter().chain(spare).chain(min_ready).collect()
    }

    fn declare(&self) -> Declaration {
        let only = self.namespace.as_ref().map(|name| format!(" of the pods in {}", quote(name.as_str())));
        // Without a cordon it only acts once, for which consent is asked anyway.
        let consent =
            self.cordons().then(|| Need::Consent("remove a node's pods, which cannot be undone".to_owned()));
        let needs = (self.node.iter().map(|name| Need::Node(name.to_string())))
            .chain(self.namespace.iter().map(|name| Need::Namespace(name.to_string())))
            .chain(consent);
        Declaration {
            summary: format!("drain {}{}", self.describe_nodes(), only.unwrap_or_default()),
            intensity: 1.0,
            needs: needs.collect(),
            acts_once: !self.cordons(),
            uses_cluster: true,
            ..Declaration::default()
        }
    }

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
        let cluster = cluster_of(site).await?;
        require_to_find(&cluster, &self.permissions_to_find(), &self.permissions_to_cordon(&[])).await?;
        let nodes = self.nodes(&cluster).await?;
        let cordoned = if self.cordons() { nodes.as_slice() } else { &[] };
        cordoned.iter().try_for_each(|node| node.is_free.clone())?;
        let claims = cordoned.iter().map(|node| Subject::claim(&node.uid)).collect();
        let batches = self.batches(&cluster, &nodes).await?;
        let pods = batches.concat();
        let namespaces: BTreeSet<&str> = pods.iter().map(|pod| pod.namespace.as_str()).collect();
        let to_remove = Permission::on_pods(&pods, &[self.strategy.unwrap_or_default().permission()]);
        require(&cluster, &[self.permissions_to_cordon(&nodes), to_remove].concat()).await?;
        self.refuse_losses(&pods)?;
        let needs = (nodes.iter().map(|node| Need::Node(node.name.to_string())))
            .chain(namespaces.iter().map(|name| Need::Namespace((*name).to_owned())))
            .collect();
        let description = format!(
            "{} ({}) of {} on {}",
            count(pods.len() as u64, "pod"),
            listed(pods.iter().map(|pod| pod.name.as_str())),
            listed(namespaces),
            listed(nodes.iter().map(|node| node.name.as_str()))
        );
        let workloads = WorkloadHealth::of_owners(&cluster, &pods).await?;
        let plan = plan_in(cluster, Drain { nodes, batches, workloads }, &description).losing(losses(&pods));
        Ok(Plan { needs, claims, ..plan })
    }

    async fn start(&self, (cluster, drain): Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let mut cordons = Vec::new();
        // All of them first, or pods would move to a node that is about to be drained.
        if self.cordons() {
            for Node { name, uid, .. } in drain.nodes {
                cordons.extend(Subject::Node(name).set(&cluster, &uid, 1, CORDON_LEAD, cx).await?);
            }
        }
        let pods = drain.batches.concat();
        let min_ready = self.min_ready();
        let ready_timeout = ready_limit(self.ready_timeout);
        let monitor = Monitor::new(cluster.clone(), Effect::default(), Instant::now()).holding(cordons);
        Ok(Box::new(ActiveDrain {
            batches: if min_ready.is_some() {
                drain.batches.iter().map(Vec::len).collect()
            } else {
                vec![pods.len()]
            },
            removal: Some(Removal::new(cluster, self.strategy.unwrap_or_default(), pods)),
            min_ready,
            ready_timeout,
            monitor: monitor.awaiting(drain.workloads, RecoveryMode::Immediate, ready_timeout),
        }))
    }
}
