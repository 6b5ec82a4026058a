//! `k8s.node-drain`: nodes that lose their pods, as for maintenance.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Plan, Requirement, Reversal, Site, Surface,
};
use squall_core::pods::{Labels, ObjectName, PodSelector};
use squall_core::policy::Need;
use squall_core::units::Dur;
use squall_core::words::{count, quote};
use tokio::time::Instant;

use super::aftermath::{Aftermath, Course};
use super::draining::Draining;
use super::floor::Floor;
use super::group::Group;
use super::removal::{Removal, Strategy, losses};
use super::{plan_in, ready_limit};
use crate::cluster::Cluster;
use crate::mark::{Marked, Subject, uid_of};
use crate::names::listed;
use crate::owner::follow_replica_sets;
use crate::pods::{Pod, fitting, pods_path, rights_on, rights_to_select};
use crate::rights::{Right, require, require_to_look};
use crate::route::{CLUSTER, cluster_of};

/// The engine's limit, by which a cordon's own time has begun.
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
    /// Those of each node that has any.
    turns: Vec<Vec<Pod>>,
    groups: Vec<Group>,
}

struct Node {
    name: ObjectName,
    uid: String,
    is_free: Result<(), Error>,
}

/// A DaemonSet's pod, or the mirror of a static one, would come straight back.
fn belongs_to_its_node(pod: &Value) -> bool {
    let mut owners = pod["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.any(|owner| owner["kind"] == "DaemonSet")
        || pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string()
}

impl NodeDrain {
    fn cordons(&self) -> bool {
        self.cordon.unwrap_or(true)
    }

    fn floor(&self) -> Option<Floor> {
        Some(Floor {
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

    fn rights_to_look(&self) -> Vec<Right> {
        let namespace = self.namespace.as_ref().map(ObjectName::as_str);
        let own = [Right::new("list", "nodes", None).on(&self.node), Right::new("list", "pods", namespace)];
        own.into_iter().chain(self.spare.iter().flat_map(rights_to_select)).collect()
    }

    fn rights_to_cordon(&self, nodes: &[Node]) -> Vec<Right> {
        let verbs = ["get", "patch"].into_iter().filter(|_| self.cordons());
        verbs.map(|verb| Right::new(verb, "nodes", None).on(nodes.iter().map(|node| &node.name))).collect()
    }

    /// As `kubectl drain` does, it loses nothing for good unless it is told to.
    fn refuse_losses(&self, pods: &[Pod]) -> Result<(), Error> {
        let bare = pods.iter().filter(|pod| pod.owner.is_none() && self.force != Some(true));
        let with_data =
            pods.iter().filter(|pod| !pod.empty_dirs.is_empty() && self.delete_empty_dir_data != Some(true));
        let obstacles: [(Vec<&Pod>, _, _); 2] = [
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
        Err(Error::unsafe_now(format!(
            "the drain would lose for good {}\nhelp: spare those pods, or accept the loss with {}",
            losses.join(", and "),
            keys.join(" and ")
        )))
    }

    async fn nodes(&self, cluster: &Cluster) -> Result<Vec<Node>, Error> {
        let fields = self
            .node
            .as_ref()
            .map_or("spec.unschedulable=false".to_owned(), |name| format!("metadata.name={name}"));
        let labels = self.node_labels.as_ref().map(Labels::to_string).unwrap_or_default();
        let read = |node: &Value| {
            let name: ObjectName = node["metadata"]["name"].as_str()?.parse().ok()?;
            Some(Node {
                is_free: Subject::Node(name.clone()).check_unmarked(node),
                uid: uid_of(node).to_owned(),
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

    async fn turns(&self, cluster: &Cluster, nodes: &[Node]) -> Result<Vec<Vec<Pod>>, Error> {
        let mut spared = HashSet::new();
        for term in self.spare.iter().flat_map(PodSelector::terms) {
            // A misspelt guard is an error, which `allowNoEffect` must not excuse.
            let pods =
                fitting(cluster, &term).await.map_err(|error| Error::failed(format!("`spare`: {error}")))?;
            if pods.is_empty() {
                let message =
                    format!("`spare` protects nothing: no pod matches {term}; correct it, or leave it out");
                return Err(Error::failed(message));
            }
            spared.extend(pods.into_iter().map(|pod| pod.uid));
        }
        let path = self.namespace.as_ref().map_or("/api/v1/pods".to_owned(), |name| pods_path(name.as_str()));
        let movable = |object: &Value| {
            Pod::read(object).filter(|pod| {
                pod.is_live && !belongs_to_its_node(object) && !pod.is_own() && !spared.contains(&pod.uid)
            })
        };
        let mut turns = Vec::new();
        for node in nodes {
            let on_node = format!("spec.nodeName={}", node.name);
            let mut pods = cluster.list(&path, &[("fieldSelector", &on_node)], movable).await?;
            follow_replica_sets(cluster, &mut pods).await?;
            turns.push(pods);
        }
        turns.retain(|pods| !pods.is_empty());
        if turns.is_empty() {
            return Err(Error::no_match(format!("there is no pod to remove from {}", self.describe_nodes())));
        }
        Ok(turns)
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
    type Undo = Marked;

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
        let floor = (self.min_ready > Some(0) && self.namespace.is_none())
            .then(|| Problem::new("minReady", "it counts the pods of one namespace", "add `namespace`"));
        nodes.into_iter().chain(spare).chain(floor).collect()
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
        require_to_look(&cluster, &self.rights_to_look(), &self.rights_to_cordon(&[])).await?;
        let nodes = self.nodes(&cluster).await?;
        let cordoned = if self.cordons() { nodes.as_slice() } else { &[] };
        cordoned.iter().try_for_each(|node| node.is_free.clone())?;
        let claims = cordoned.iter().map(|node| Subject::claim(&node.uid)).collect();
        let turns = self.turns(&cluster, &nodes).await?;
        let pods = turns.concat();
        let namespaces: BTreeSet<&str> = pods.iter().map(|pod| pod.namespace.as_str()).collect();
        let to_remove = rights_on(&pods, &[self.strategy.unwrap_or_default().right()]);
        require(&cluster, &[self.rights_to_cordon(&nodes), to_remove].concat()).await?;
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
        let groups = Group::around(&cluster, &pods).await?;
        let plan = plan_in(cluster, Drain { nodes, turns, groups }, &description).losing(losses(&pods));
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
        let pods = drain.turns.concat();
        let floor = self.floor();
        let patience = ready_limit(self.ready_timeout);
        let aftermath = Aftermath::new(cluster.clone(), Effect::default(), Instant::now()).holding(cordons);
        Ok(Box::new(Draining {
            turns: if floor.is_some() {
                drain.turns.iter().map(Vec::len).collect()
            } else {
                vec![pods.len()]
            },
            removal: Some(Removal::new(cluster, self.strategy.unwrap_or_default(), pods)),
            floor,
            patience,
            aftermath: aftermath.awaiting(drain.groups, Course::ByThemselves, patience),
        }))
    }
}
