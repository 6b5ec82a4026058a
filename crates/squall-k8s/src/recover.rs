//! Undoes marked changes from what the cluster itself holds, without a journal.

use squall_core::fault::Leftover;
use squall_core::pods::{ObjectName, Workload, WorkloadKind};
use squall_core::policy::{Grants, Need};
use squall_core::words::printable;
use squall_core::{Error, failed};

use crate::access::Access;
use crate::cluster::{AnyObject, ApiError, Cluster};
use crate::mark::{Mark, Subject};
use crate::names::object_name;

/// The owner of a mark, with the change that was undone or the reason why it stands.
type SweptMark = (String, Result<String, Leftover>);

/// The result of a search of a cluster for marks.
#[derive(Default)]
pub struct SweepResult {
    pub marks: Vec<SweptMark>,
    pub unsearched: Vec<Unsearched>,
}

/// A list that could not be read.
pub struct Unsearched {
    pub why: String,
    pub is_forbidden: bool,
}

/// Which marks are undone, besides those whose deadline has passed.
#[derive(Clone, Copy)]
pub enum Sweep<'a> {
    /// No other mark is undone, and each is reported.
    Overdue,
    /// No other mark is undone or reported. Nor is an overdue one whose value someone else has chosen.
    OnlyOverdue,
    All,
    /// The marks made in a pod whose name is this prefix, a hash and a suffix are undone. No other is reported.
    MadeOn(&'a str),
}

/// Undoes marks in the namespaces and on the nodes that are granted. With no such grant it contacts no cluster.
pub async fn recover(grants: &Grants, sweep: Sweep<'_>) -> Result<SweepResult, Error> {
    if grants.namespaces.is_empty() && grants.nodes.is_empty() {
        let help = "pass `--allow-namespace NAME` or `--allow-node GLOB`";
        return match grants.context {
            Some(_) => Err(Error::refused(format!("not allowed to search any part of the cluster; {help}"))),
            None => Ok(SweepResult::default()),
        };
    }
    let cluster = Access::new(grants).cluster().await?;
    let mut outcomes = Vec::new();
    let (found, unsearched) = find_marks(&cluster, grants).await?;
    for (subject, mark) in found {
        let change = subject.change(mark.as_ref());
        let is_due = |mark: &Mark| match sweep {
            Sweep::Overdue | Sweep::OnlyOverdue => mark.is_overdue(),
            Sweep::All => true,
            Sweep::MadeOn(start) => {
                let rest = mark.owner.split_once(&format!(" on {start}")).map(|(_, rest)| rest);
                mark.is_overdue() || rest.is_some_and(|rest| rest.matches('-').count() <= 1)
            }
        };
        let undone = match &mark {
            Some(mark) if is_due(mark) && matches!(sweep, Sweep::OnlyOverdue) => {
                subject.restore_unless_chosen(&cluster, mark).await
            }
            Some(mark) if is_due(mark) => subject.restore(&cluster, mark).await,
            _ if matches!(sweep, Sweep::OnlyOverdue | Sweep::MadeOn(_)) => continue,
            None => Err(failed!("this version cannot read it")),
            Some(mark) => Err(failed!(
                "its owner, {}, may still be running, and has {}; to undo it now, add `--yes`",
                printable(&mark.owner),
                mark.deadline
                    .as_ref()
                    .map_or("no deadline".to_owned(), |time| format!("until {}", printable(time)))
            )),
        };
        let owner = mark.as_ref().map_or("an unknown run".to_owned(), |mark| printable(&mark.owner));
        let by_hand = subject.by_hand(&cluster, mark.as_ref());
        match undone {
            Ok(true) => outcomes.push((owner, Ok(change))),
            Ok(false) => {}
            Err(error) => outcomes.push((owner, Err(Leftover { change, error: error.to_string(), by_hand }))),
        }
    }
    Ok(SweepResult { marks: outcomes, unsearched })
}

type Marks = Vec<(Subject, Option<Mark>)>;

/// Lists the marked objects. One list that is refused does not keep the others from being read.
pub(crate) async fn find_marks(
    cluster: &Cluster,
    grants: &Grants,
) -> Result<(Marks, Vec<Unsearched>), Error> {
    let marked = |AnyObject { metadata }| {
        let name: ObjectName = metadata.name.as_ref()?.parse().ok()?;
        Mark::is_on(&metadata).then(|| (name, Mark::read(&metadata)))
    };
    let mut found = Vec::new();
    let mut unsearched = Vec::new();
    let mut note = |what: String, listed: Result<Vec<_>, ApiError>| match listed {
        Err(error) if error.status.is_some() => {
            unsearched.push(Unsearched {
                why: format!("cannot list {what}: {error}"),
                is_forbidden: error.status == Some(403),
            });
            Ok(Vec::new())
        }
        listed => listed,
    };
    for namespace in &grants.namespaces {
        let namespace = object_name(namespace)?;
        for kind in [WorkloadKind::Deployment, WorkloadKind::StatefulSet] {
            let path = format!("/apis/apps/v1/namespaces/{namespace}/{}", kind.resource());
            for (name, mark) in
                note(format!("{} in `{namespace}`", kind.resource()), cluster.list(&path, &[], marked).await)?
            {
                found.push((Subject::Workload(Workload { kind, namespace: namespace.clone(), name }), mark));
            }
        }
    }
    if !grants.nodes.is_empty() {
        let nodes = note("nodes".to_owned(), cluster.list("/api/v1/nodes", &[], marked).await)?.into_iter();
        let granted = nodes.filter(|(name, _)| grants.allow(&Need::Node(name.to_string())));
        found.extend(granted.map(|(name, mark)| (Subject::Node(name), mark)));
    }
    Ok((found, unsearched))
}
