//! Undoes marked changes from what the cluster itself holds, without a journal.

use serde_json::Value;
use squall_core::fault::{FaultError, Leftover};
use squall_core::pods::{ObjectName, Workload, WorkloadKind};
use squall_core::policy::{Grants, Need};
use squall_core::words::{printable, quote};

use crate::Access;
use crate::cluster::Cluster;
use crate::mark::{Mark, Subject};

/// Searches the namespaces and nodes that are granted, and with none contacts no cluster.
///
/// Gives the owner of each mark, with the change that was undone or the reason why it stands.
pub async fn recover(grants: &Grants) -> Result<Vec<(String, Result<String, Leftover>)>, FaultError> {
    if grants.namespaces.is_empty() && grants.nodes.is_empty() {
        let help = "pass `--allow-namespace NAME` or `--allow-node GLOB`";
        return match grants.context {
            Some(_) => {
                Err(FaultError::Refused(format!("not allowed to search any part of the cluster; {help}")))
            }
            None => Ok(Vec::new()),
        };
    }
    let (cluster, mut outcomes) = (Access::new(grants).cluster().await?, Vec::new());
    for (subject, mark) in find(&cluster, grants).await? {
        let change = subject.change(mark.as_ref());
        let undone = match &mark {
            None => Err("this version cannot read it".to_owned()),
            Some(mark) if grants.yes || mark.is_overdue() => subject.restore(&cluster, mark).await,
            Some(mark) => Err(format!(
                "its owner may still be running, and has {}; to undo it now, add `--yes`",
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
            Err(error) => outcomes.push((owner, Err(Leftover { change, error, by_hand }))),
        }
    }
    Ok(outcomes)
}

async fn find(cluster: &Cluster, grants: &Grants) -> Result<Vec<(Subject, Option<Mark>)>, FaultError> {
    let marked = |object: &Value| {
        let name: ObjectName = object["metadata"]["name"].as_str()?.parse().ok()?;
        Mark::is_on(object).then(|| (name, Mark::read(object)))
    };
    let mut found = Vec::new();
    for namespace in &grants.namespaces {
        let namespace: ObjectName = namespace
            .parse()
            .map_err(|_| FaultError::Failed(format!("{} is not a namespace's name", quote(namespace))))?;
        for kind in [WorkloadKind::Deployment, WorkloadKind::StatefulSet] {
            let path = format!("/apis/apps/v1/namespaces/{namespace}/{}", kind.resource());
            for (name, mark) in cluster.list(&path, &[], marked).await? {
                found.push((Subject::Workload(Workload { kind, namespace: namespace.clone(), name }), mark));
            }
        }
    }
    if !grants.nodes.is_empty() {
        let nodes = cluster.list("/api/v1/nodes", &[], marked).await?.into_iter();
        let granted = nodes.filter(|(name, _)| grants.allow(&Need::Node(name.to_string())));
        found.extend(granted.map(|(name, mark)| (Subject::Node(name), mark)));
    }
    Ok(found)
}
