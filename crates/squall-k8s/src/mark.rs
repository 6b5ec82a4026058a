//! A reversible change to an object, which carries its undo with it as an annotation.
//!
//! The change and its mark come in one patch, and the mark goes last, so the change is never there without it.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use squall_core::Error;
use squall_core::fault::{Context, Injection, Undo, UndoAction};
use squall_core::pods::{ObjectName, Workload, WorkloadKind};
use squall_core::words::{printable, quote};
use tokio::time::{Instant, sleep};

use crate::cluster::{Address, ApiError, Cluster};
use crate::events::{self, Touched, this_process};
use crate::kinds::LOOK_EVERY;
use crate::managers::{self, Managers, TRIES};
use crate::pods::workload_path;

const ANNOTATION: &str = "squall/undo";
/// How long an undo looks out for a change whose request was broken off.
const SETTLING: Duration = Duration::from_secs(5);

/// What is changed: a workload's `replicas`, or a node's `unschedulable`, which counts as 0 or 1.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Subject {
    Workload(Workload),
    Node(ObjectName),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mark {
    id: String,
    /// A copy of the object, as from a backup, has the mark but another UID.
    uid: String,
    from: u32,
    to: u32,
    pub(crate) owner: String,
    /// By when its owner will have undone it, if the fault has an end.
    pub(crate) deadline: Option<String>,
    /// Who managed the field before.
    #[serde(default)]
    managers: Managers,
}

pub(crate) fn uid_of(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

impl Mark {
    pub(crate) fn is_on(object: &Value) -> bool {
        object["metadata"]["annotations"][ANNOTATION].is_string()
    }

    pub(crate) fn read(object: &Value) -> Option<Self> {
        serde_json::from_str(object["metadata"]["annotations"][ANNOTATION].as_str()?).ok()
    }

    pub(crate) fn is_overdue(&self) -> bool {
        let deadline = self.deadline.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        deadline.is_some_and(|deadline| deadline < Timestamp::now())
    }

    fn new(subject: &Subject, object: &Value, to: u32, term: Option<Duration>) -> Self {
        let now = Timestamp::now();
        let pid = std::process::id();
        let deadline = term.and_then(|term| now.checked_add(term).ok());
        Self {
            id: format!("{}-{pid}", now.as_nanosecond()),
            uid: uid_of(object).to_owned(),
            from: subject.value(object),
            to,
            owner: this_process(),
            deadline: deadline.map(|deadline| format!("{deadline:.0}")),
            managers: Managers::of(object, subject.field()),
        }
    }

    pub(crate) fn is_ours_on(&self, object: &Value) -> bool {
        Self::read(object).is_some_and(|found| found.id == self.id)
    }
}

impl Subject {
    pub(crate) fn path(&self) -> String {
        match self {
            Self::Workload(workload) => workload_path(workload),
            Self::Node(name) => format!("/api/v1/nodes/{name}"),
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Workload(workload) => format!("{workload} in {}", quote(workload.namespace.as_str())),
            Self::Node(name) => format!("node {}", quote(name.as_str())),
        }
    }

    pub(crate) fn value(&self, object: &Value) -> u32 {
        match self {
            Self::Workload(_) => u32::deserialize(&object["spec"]["replicas"]).unwrap_or(1),
            Self::Node(_) => u32::from(object["spec"]["unschedulable"] == true),
        }
    }

    pub(crate) fn field(&self) -> &'static [&'static str] {
        match self {
            Self::Workload(_) => &["spec", "replicas"],
            Self::Node(_) => &["spec", "unschedulable"],
        }
    }

    fn touched(&self, uid: &str) -> [Touched; 1] {
        [match self {
            Self::Workload(Workload { kind, namespace, name }) => {
                Touched::new(&format!("{kind:?}"), Some(namespace.as_str()), name.as_str(), uid)
            }
            Self::Node(name) => Touched::new("Node", None, name.as_str(), uid),
        }]
    }

    /// It fails with 409 if the object has changed since it was read.
    fn patch(&self, object: &Value, value: u32, mark: Option<&Mark>) -> Value {
        let spec = match self {
            Self::Workload(_) => json!({ "replicas": value }),
            Self::Node(_) => json!({ "unschedulable": value != 0 }),
        };
        let version = &object["metadata"]["resourceVersion"];
        let mark = mark.map(|mark| json!(mark).to_string());
        json!({ "metadata": { "resourceVersion": version, "annotations": { ANNOTATION: mark } }, "spec": spec })
    }

    pub(crate) fn claim(uid: &str) -> String {
        format!("k8s:{uid}")
    }

    /// With two marks on one object, the second would take the first's fault for the normal state.
    pub(crate) fn check_unmarked(&self, object: &Value) -> Result<(), Error> {
        if !Mark::is_on(object) {
            return Ok(());
        }
        let owner = Mark::read(object).map_or("another run".to_owned(), |mark| printable(&mark.owner));
        let why = format!(
            "{} carries a change by {owner}\nhelp: wait for that to end, or run `squall recover` with the same grants",
            self.describe()
        );
        Err(Error::occupied(Self::claim(uid_of(object)), why))
    }

    pub(crate) fn change(&self, mark: Option<&Mark>) -> String {
        match (self, mark) {
            (Self::Workload(_), Some(Mark { from, to, .. })) => {
                format!("{} is scaled from {from} to {to}", self.describe())
            }
            (Self::Node(_), Some(_)) => format!("{} is cordoned", self.describe()),
            (_, None) => format!("{} has the annotation {ANNOTATION}", self.describe()),
        }
    }

    pub(crate) fn by_hand(&self, cluster: &Cluster, mark: Option<&Mark>) -> String {
        let kubectl = cluster.address.route.kubectl();
        let (object, restore) = match self {
            Self::Workload(Workload { kind, namespace, name }) => {
                let object = format!("-n {namespace} {}/{name}", kind.resource());
                let scale = mark.map(|mark| format!("{kubectl} scale {object} --replicas {} && ", mark.from));
                (object, scale)
            }
            Self::Node(name) => {
                (format!("node/{name}"), mark.map(|_| format!("{kubectl} uncordon {name} && ")))
            }
        };
        format!("{}{kubectl} annotate {object} {ANNOTATION}-", restore.unwrap_or_default())
    }

    /// Sets the value under a lease. `None` if it had that value already, which is then not ours to undo.
    ///
    /// `lead` is the longest that may pass from here until the fault's own time starts.
    pub(crate) async fn set(
        &self,
        cluster: &Cluster,
        uid: &str,
        to: u32,
        lead: Duration,
        cx: &Context,
    ) -> Result<Option<Marked>, Error> {
        let failed = |why: String| Error::failed(format!("cannot change {}: {why}", self.describe()));
        for _ in 0..TRIES {
            let object = cluster.get(&self.path()).await?.filter(|object| uid_of(object) == uid);
            let object = object.ok_or_else(|| failed("it has been deleted".to_owned()))?;
            self.check_unmarked(&object)?;
            let mark = Mark::new(self, &object, to, cx.site.duration.map(|term| term.saturating_add(lead)));
            if mark.from == to {
                return Ok(None);
            }
            let patch = self.patch(&object, to, Some(&mark));
            let change = self.change(Some(&mark));
            let by_hand = self.by_hand(cluster, Some(&mark));
            let marked = Marked { address: cluster.address.clone(), subject: self.clone(), mark };
            let injecting = cx
                .leases
                .take(Undo::new(&marked, change.clone(), by_hand).claiming(Self::claim(uid)))
                .await?;
            let answer = match cluster.merge(&self.path(), &patch).await {
                // A patch that was repeated may conflict with its own first try.
                Err(error @ ApiError { status: Some(409), .. }) => {
                    cluster.get(&self.path()).await?.filter(|now| marked.mark.is_ours_on(now)).ok_or(error)
                }
                answer => answer,
            };
            match answer {
                Ok(_) => {
                    injecting.finish();
                    events::started(cluster, &self.touched(uid), &format!("began a fault: {change}")).await;
                    return Ok(Some(marked));
                }
                Err(ApiError { status: Some(409), .. }) => injecting.withdraw(),
                Err(error) => {
                    // Without a refusal, the change may yet take effect.
                    if matches!(error.status, Some(400..500)) {
                        injecting.withdraw();
                    }
                    return Err(failed(error.to_string()));
                }
            }
            sleep(LOOK_EVERY).await;
        }
        Err(failed("someone else keeps changing it".to_owned()))
    }

    /// As [`Self::restore`], but it leaves a value that someone else chose, although it is the one in the mark.
    ///
    /// `kubectl rollout undo` can bring an old mark back to a Deployment that has since been given that size.
    pub(crate) async fn restore_unasked(&self, cluster: &Cluster, mark: &Mark) -> Result<bool, String> {
        let is_chosen = |object: Value| {
            uid_of(&object) == mark.uid
                && self.value(&object) == mark.to
                && managers::is_only_others(&object, self.field())
        };
        if cluster.get(&self.path()).await?.is_some_and(is_chosen) {
            return Ok(false);
        }
        self.restore(cluster, mark).await
    }

    /// Takes the mark off, and the change too unless someone has set another value. `false` if it is not there.
    pub(crate) async fn restore(&self, cluster: &Cluster, mark: &Mark) -> Result<bool, String> {
        for _ in 0..TRIES {
            let Some(object) = cluster.get(&self.path()).await?.filter(|object| mark.is_ours_on(object))
            else {
                return Ok(false);
            };
            let now = self.value(&object);
            let value = if uid_of(&object) == mark.uid && now == mark.to { mark.from } else { now };
            match self.unmark(cluster, object, value, mark).await {
                Ok(after) if mark.is_ours_on(&after) || self.value(&after) != value => {
                    return Err("the cluster accepted the undo, but did not apply it".to_owned());
                }
                Ok(after) => {
                    let deed = format!("ended the fault in which {}", self.change(Some(mark)));
                    events::ended(cluster, &self.touched(uid_of(&after)), &deed).await;
                    // The change is gone by now, and the rights to tidy up are optional.
                    let _ = self.remove_copies(cluster, mark, &after).await;
                    return Ok(true);
                }
                Err(ApiError { status: Some(404 | 409), .. }) => sleep(LOOK_EVERY).await,
                Err(error) => return Err(error.into()),
            }
        }
        Err("someone else keeps changing it".to_owned())
    }

    /// A patch that changes a field takes it over, so one that is to be handed back gets its value first.
    async fn unmark(
        &self,
        cluster: &Cluster,
        mut object: Value,
        value: u32,
        mark: &Mark,
    ) -> Result<Value, ApiError> {
        let is_taken_over = managers::is_ours(&object, self.field());
        if is_taken_over && self.value(&object) != value {
            object = cluster.merge(&self.path(), &self.patch(&object, value, Some(mark))).await?;
        }
        let mut patch = self.patch(&object, value, None);
        if is_taken_over {
            patch["metadata"]["managedFields"] = mark.managers.restored(&object, self.field());
        }
        cluster.merge(&self.path(), &patch).await
    }

    /// A Deployment's controller copies annotations to its ReplicaSets, and never removes them.
    async fn remove_copies(&self, cluster: &Cluster, mark: &Mark, unmarked: &Value) -> Result<(), ApiError> {
        let Self::Workload(Workload { kind: WorkloadKind::Deployment, namespace, .. }) = self else {
            return Ok(());
        };
        // Until it has seen the mark go, it would copy it again.
        let settled = Instant::now() + SETTLING;
        let generation = unmarked["metadata"]["generation"].as_u64();
        let lags = |now: Value| now["status"]["observedGeneration"].as_u64() < generation;
        while Instant::now() < settled && cluster.get(&self.path()).await?.is_some_and(lags) {
            sleep(LOOK_EVERY).await;
        }
        let path = format!("/apis/apps/v1/namespaces/{namespace}/replicasets");
        let copy = |set: &Value| {
            set["metadata"]["name"].as_str().filter(|_| mark.is_ours_on(set)).map(str::to_owned)
        };
        for name in cluster.list(&path, &[], copy).await? {
            let patch = json!({ "metadata": { "annotations": { ANNOTATION: null } } });
            cluster.merge(&format!("{path}/{name}"), &patch).await?;
        }
        Ok(())
    }
}

/// A change that was made, and its undo.
#[derive(Serialize, Deserialize)]
pub(crate) struct Marked {
    address: Address,
    subject: Subject,
    mark: Mark,
}

impl Marked {
    /// The object as it is by now, or why the change no longer stands.
    pub(crate) async fn look(&self, cluster: &Cluster) -> Result<Result<Value, String>, ApiError> {
        let Self { subject, mark, .. } = self;
        Ok(match cluster.get(&subject.path()).await?.filter(|now| uid_of(now) == mark.uid) {
            Some(now) if subject.value(&now) == mark.to => Ok(now),
            Some(_) => Err(format!("someone else changed {}", subject.describe())),
            None => Err(format!("{} was deleted", subject.describe())),
        })
    }
}

#[async_trait]
impl UndoAction for Marked {
    const NAME: &'static str = "k8s.restore/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        let cluster = Cluster::at(&self.address).await?;
        let settled = Instant::now() + SETTLING;
        while !self.subject.restore(&cluster, &self.mark).await? {
            if injection == Injection::Finished || Instant::now() >= settled {
                break;
            }
            sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}
