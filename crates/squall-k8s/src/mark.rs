//! A reversible change to an object, which carries its undo with it as an annotation.
//!
//! The change and its mark come in one patch, and the mark goes last, so the change is never there without it.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Context, Injection, Undo, UndoAction};
use squall_core::pods::{ObjectName, Workload, WorkloadKind};
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::cluster::{
    Answer, AnyObject, ApiError, CONFLICT_TRIES, Cluster, ClusterAddress, POLL_INTERVAL, uid_of,
};
use crate::events::{self, this_process};
use crate::managed_fields::{ManagedFields, Managers};
use crate::patch::{MetadataPatch, Patch, SpecPatch};
use crate::workload::{WorkloadState, WorkloadStatus, workload_path, workload_reference};

const ANNOTATION: &str = "squall/undo";
/// How long an undo looks out for a change whose request was broken off.
const SETTLE_LIMIT: Duration = Duration::from_secs(5);

/// What a mark is about: a workload's `replicas`, or a node's `unschedulable`, which counts as 0 or 1.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Subject {
    Workload(Workload),
    Node(ObjectName),
}

/// The annotation that says how to undo a change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mark {
    id: String,
    /// The marked object's UID. A copy of the object, as from a backup, has the mark but another UID.
    uid: String,
    from: u32,
    to: u32,
    pub(crate) owner: String,
    /// The time by which the owner will have undone the change, if the fault has an end.
    pub(crate) deadline: Option<String>,
    /// Who managed the field before.
    #[serde(default)]
    managers: Managers,
}

/// A subject's object as it was read at one moment.
pub(crate) struct Snapshot {
    pub(crate) metadata: ObjectMeta,
    managed_fields: ManagedFields,
    /// The value of the subject's field.
    pub(crate) value: u32,
    /// The status of a workload. A node has the default.
    pub(crate) status: WorkloadStatus,
}

impl Snapshot {
    fn uid(&self) -> &str {
        uid_of(&self.metadata)
    }
}

impl From<WorkloadState> for Snapshot {
    fn from(WorkloadState { metadata, managed_fields, replicas, status, .. }: WorkloadState) -> Self {
        Self { metadata, managed_fields, value: replicas.unwrap_or(1), status }
    }
}

fn annotation(object: &ObjectMeta) -> Option<&String> {
    object.annotations.as_ref()?.get(ANNOTATION)
}

impl Mark {
    pub(crate) fn is_on(object: &ObjectMeta) -> bool {
        annotation(object).is_some()
    }

    pub(crate) fn read(object: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(annotation(object)?).ok()
    }

    pub(crate) fn is_overdue(&self) -> bool {
        let deadline = self.deadline.as_ref().and_then(|text| text.parse::<Timestamp>().ok());
        deadline.is_some_and(|deadline| deadline < Timestamp::now())
    }

    fn new(subject: &Subject, object: &Snapshot, to: u32, term: Option<Duration>) -> Self {
        let now = Timestamp::now();
        let pid = std::process::id();
        let deadline = term.and_then(|term| now.checked_add(term).ok());
        Self {
            id: format!("{}-{pid}", now.as_nanosecond()),
            uid: object.uid().to_owned(),
            from: object.value,
            to,
            owner: this_process(),
            deadline: deadline.map(|deadline| format!("{deadline:.0}")),
            managers: object.managed_fields.managers_of(subject.field()),
        }
    }

    pub(crate) fn is_ours_on(&self, object: &ObjectMeta) -> bool {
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

    fn read(&self, answer: &Answer) -> Result<Snapshot, ApiError> {
        match self {
            Self::Workload(workload) => WorkloadState::read(workload.kind, answer).map(Snapshot::from),
            Self::Node(_) => {
                let Node { metadata, spec, .. } = answer.read()?;
                let value = u32::from(spec.and_then(|spec| spec.unschedulable) == Some(true));
                Ok(Snapshot {
                    metadata,
                    managed_fields: answer.read()?,
                    value,
                    status: WorkloadStatus::default(),
                })
            }
        }
    }

    async fn fetch(&self, cluster: &Cluster) -> Result<Option<Snapshot>, ApiError> {
        cluster.fetch(&self.path()).await?.map(|answer| self.read(&answer)).transpose()
    }

    async fn apply(&self, cluster: &Cluster, patch: &Patch) -> Result<Snapshot, ApiError> {
        self.read(&cluster.patch(&self.path(), patch).await?)
    }

    pub(crate) fn field(&self) -> &'static [&'static str] {
        match self {
            Self::Workload(_) => &["spec", "replicas"],
            Self::Node(_) => &["spec", "unschedulable"],
        }
    }

    fn reference(&self, uid: &str) -> ObjectReference {
        match self {
            Self::Workload(workload) => workload_reference(workload, uid),
            Self::Node(name) => events::reference("Node", None, name.as_str(), uid),
        }
    }

    /// The patch that sets the value and the mark. It fails with 409 if the object has changed since it was read.
    fn patch(&self, object: &Snapshot, value: u32, mark: Option<&Mark>) -> Patch {
        let spec = match self {
            Self::Workload(_) => SpecPatch::Replicas(value),
            Self::Node(_) => SpecPatch::Unschedulable(value != 0),
        };
        let mut metadata = MetadataPatch::if_unchanged(&object.metadata);
        // Every part of a mark can be written as JSON.
        metadata
            .annotations
            .insert(ANNOTATION, mark.map(|mark| serde_json::to_string(mark).unwrap_or_default()));
        Patch { metadata, spec: Some(spec) }
    }

    pub(crate) fn claim(uid: &str) -> String {
        format!("k8s:{uid}")
    }

    /// Refuses an object that has a mark. With two marks, the second would take the first's fault for the normal state.
    pub(crate) fn check_unmarked(&self, object: &ObjectMeta) -> Result<(), Error> {
        if !Mark::is_on(object) {
            return Ok(());
        }
        let owner = Mark::read(object).map_or("another run".to_owned(), |mark| printable(&mark.owner));
        let message = format!("{} carries a change by {owner}", self.describe());
        let help = "wait for that to end, or run `squall recover` with the same grants";
        Err(Error::occupied(Self::claim(uid_of(object)), message).with_help(help))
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
    ) -> Result<Option<MarkedChange>, Error> {
        let cannot_change = |error: Error| error.context(format!("cannot change {}", self.describe()));
        for _ in 0..CONFLICT_TRIES {
            let object = self.fetch(cluster).await?.filter(|object| object.uid() == uid);
            let object = object.ok_or_else(|| cannot_change(failed!("it has been deleted")))?;
            self.check_unmarked(&object.metadata)?;
            let mark = Mark::new(self, &object, to, cx.site.duration.map(|term| term.saturating_add(lead)));
            if mark.from == to {
                return Ok(None);
            }
            let patch = self.patch(&object, to, Some(&mark));
            let change = self.change(Some(&mark));
            let by_hand = self.by_hand(cluster, Some(&mark));
            let marked = MarkedChange { address: cluster.address.clone(), subject: self.clone(), mark };
            let injecting = cx
                .leases
                .take(Undo::new(&marked, change.clone(), by_hand).claiming(Self::claim(uid)))
                .await?;
            let answer = match cluster.patch(&self.path(), &patch).await.map(drop) {
                // A patch that was repeated may conflict with its own first try.
                Err(error @ ApiError { status: Some(409), .. }) => self
                    .fetch(cluster)
                    .await?
                    .filter(|now| marked.mark.is_ours_on(&now.metadata))
                    .map(drop)
                    .ok_or(error),
                answer => answer,
            };
            match answer {
                Ok(()) => {
                    injecting.finish();
                    events::started(cluster, &[self.reference(uid)], &format!("began a fault: {change}"))
                        .await;
                    return Ok(Some(marked));
                }
                Err(ApiError { status: Some(409), .. }) => injecting.withdraw(),
                Err(error) => {
                    // Without a refusal, the change may yet take effect.
                    if matches!(error.status, Some(400..500)) {
                        injecting.withdraw();
                    }
                    return Err(cannot_change(error.into()));
                }
            }
            sleep(POLL_INTERVAL).await;
        }
        Err(cannot_change(failed!("someone else keeps changing it")))
    }

    /// Does what [`Self::restore`] does, but leaves a value that someone else chose, although it is the one in the
    /// mark.
    ///
    /// `kubectl rollout undo` can bring an old mark back to a Deployment that has since been given that size.
    pub(crate) async fn restore_unless_chosen(&self, cluster: &Cluster, mark: &Mark) -> Result<bool, Error> {
        let is_chosen = |object: Snapshot| {
            object.uid() == mark.uid
                && object.value == mark.to
                && object.managed_fields.is_only_others(self.field())
        };
        if self.fetch(cluster).await?.is_some_and(is_chosen) {
            return Ok(false);
        }
        self.restore(cluster, mark).await
    }

    /// Takes the mark off, and the change too unless someone has set another value. `false` means there was no mark.
    pub(crate) async fn restore(&self, cluster: &Cluster, mark: &Mark) -> Result<bool, Error> {
        // The mark's owner may see the value go back and take the mark off first. The undo is this call's all the same.
        let mut has_set_value = false;
        for _ in 0..CONFLICT_TRIES {
            let Some(object) = self.fetch(cluster).await?.filter(|object| mark.is_ours_on(&object.metadata))
            else {
                return Ok(has_set_value);
            };
            let now = object.value;
            let value = if object.uid() == mark.uid && now == mark.to { mark.from } else { now };
            debug!(subject = self.describe(), now, value, "taking the mark off, and leaving this value");
            match self.unmark(cluster, object, value, mark, &mut has_set_value).await {
                Ok(after) if mark.is_ours_on(&after.metadata) || after.value != value => {
                    return Err(failed!("the cluster accepted the undo, but did not apply it"));
                }
                Ok(after) => {
                    let action = format!("ended the fault in which {}", self.change(Some(mark)));
                    events::ended(cluster, &[self.reference(after.uid())], &action).await;
                    // The change is gone by now, and the permissions to tidy up are optional.
                    let _ = self.remove_copies(cluster, mark, &after).await;
                    return Ok(true);
                }
                Err(ApiError { status: Some(404 | 409), .. }) => sleep(POLL_INTERVAL).await,
                Err(error) => return Err(error.into()),
            }
        }
        Err(failed!("someone else keeps changing it"))
    }

    /// Sets the value and removes the mark. A patch that changes a field takes it over, so a field that is to be
    /// handed back gets its value in an earlier patch, after which `has_set_value` is true.
    async fn unmark(
        &self,
        cluster: &Cluster,
        mut object: Snapshot,
        value: u32,
        mark: &Mark,
        has_set_value: &mut bool,
    ) -> Result<Snapshot, ApiError> {
        let is_taken_over = object.managed_fields.is_ours(self.field());
        if is_taken_over && object.value != value {
            object = self.apply(cluster, &self.patch(&object, value, Some(mark))).await?;
            *has_set_value = true;
        }
        let mut patch = self.patch(&object, value, None);
        if is_taken_over {
            patch.metadata.managed_fields =
                Some(object.managed_fields.handed_back(self.field(), &mark.managers));
        }
        self.apply(cluster, &patch).await
    }

    /// Removes the mark from a Deployment's ReplicaSets. Its controller copies annotations there, and never removes
    /// them.
    async fn remove_copies(
        &self,
        cluster: &Cluster,
        mark: &Mark,
        unmarked: &Snapshot,
    ) -> Result<(), ApiError> {
        let Self::Workload(Workload { kind: WorkloadKind::Deployment, namespace, .. }) = self else {
            return Ok(());
        };
        // Until the controller has seen the mark go, it would copy it again.
        let settled = Instant::now() + SETTLE_LIMIT;
        let lags = |now: Snapshot| !now.status.has_seen(&unmarked.metadata);
        while Instant::now() < settled && self.fetch(cluster).await?.is_some_and(lags) {
            sleep(POLL_INTERVAL).await;
        }
        let path = format!("/apis/apps/v1/namespaces/{namespace}/replicasets");
        let marked = |AnyObject { metadata }| metadata.name.clone().filter(|_| mark.is_ours_on(&metadata));
        let mut patch = Patch::default();
        patch.metadata.annotations.insert(ANNOTATION, None);
        for name in cluster.list(&path, &[], marked).await? {
            cluster.patch(&format!("{path}/{name}"), &patch).await?;
        }
        Ok(())
    }
}

/// A change that was made, and its undo.
#[derive(Serialize, Deserialize)]
pub(crate) struct MarkedChange {
    address: ClusterAddress,
    subject: Subject,
    mark: Mark,
}

/// Whether a change is still in place.
pub(crate) enum ChangeState {
    InPlace(Box<Snapshot>),
    /// The change no longer stands, for this reason.
    Reverted(String),
}

impl MarkedChange {
    pub(crate) async fn state(&self, cluster: &Cluster) -> Result<ChangeState, ApiError> {
        let Self { subject, mark, .. } = self;
        Ok(match subject.fetch(cluster).await?.filter(|now| now.uid() == mark.uid) {
            Some(now) if now.value == mark.to => ChangeState::InPlace(Box::new(now)),
            Some(_) => ChangeState::Reverted(format!("someone else changed {}", subject.describe())),
            None => ChangeState::Reverted(format!("{} was deleted", subject.describe())),
        })
    }
}

#[async_trait]
impl UndoAction for MarkedChange {
    const NAME: &'static str = "k8s.restore/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        let cluster = Cluster::reconnect(&self.address).await?;
        let settled = Instant::now() + SETTLE_LIMIT;
        while !self.subject.restore(&cluster, &self.mark).await? {
            if injection == Injection::Finished || Instant::now() >= settled {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_change_and_its_mark_come_in_one_patch_that_needs_the_version_which_was_read() {
        let subject = Subject::Node("n1".parse().unwrap());
        let manager =
            json!({"manager": "m", "operation": "Update", "fieldsV1": {"f:spec": {"f:unschedulable": {}}}});
        let node = json!({"metadata": {"uid": "u", "resourceVersion": "7", "managedFields": [manager]}});
        let node = subject.read(&node.into()).unwrap();
        let mark = Mark::new(&subject, &node, 1, None);

        let patch = json!(subject.patch(&node, 1, Some(&mark)));
        assert_eq!(patch["spec"], json!({"unschedulable": true}));
        let marked = serde_json::from_value(patch["metadata"].clone()).unwrap();
        assert!(mark.is_ours_on(&marked) && subject.check_unmarked(&marked).is_err());
        let stored = json!(Mark::read(&marked));
        assert_eq!(stored["managers"], json!([{"manager": "m", "operation": "Update", "fieldsV1": {}}]));
        assert_eq!((&stored["from"], &stored["to"]), (&json!(0), &json!(1)));

        let metadata = json!({"resourceVersion": "7", "annotations": {ANNOTATION: null}});
        assert_eq!(
            json!(subject.patch(&node, 0, None)),
            json!({"metadata": metadata, "spec": {"unschedulable": false}})
        );
    }
}
