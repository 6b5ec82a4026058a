//! Hands a field back to its former managers after a change that stays.

use tokio::time::sleep;

use crate::cluster::{AnyObject, ApiError, CONFLICT_TRIES, Cluster, POLL_INTERVAL};
use crate::managed_fields::{ManagedFields, Managers};
use crate::patch::{MetadataPatch, Patch};

/// Hands the field back if Squall manages it. That takes a patch of its own, since only a patch that changes no
/// field may set `managedFields` as it likes.
pub(crate) async fn hand_back(
    cluster: &Cluster,
    path: &str,
    field: &[&str],
    to: &Managers,
) -> Result<(), ApiError> {
    let mut tries = 1..=CONFLICT_TRIES;
    while let Some(object) = cluster.fetch(path).await? {
        let managed: ManagedFields = object.read()?;
        if !managed.is_ours(field) {
            break;
        }
        let mut metadata = MetadataPatch::if_unchanged(&object.read::<AnyObject>()?.metadata);
        metadata.managed_fields = Some(managed.handed_back(field, to));
        match cluster.patch(path, &Patch { metadata, spec: None }).await {
            Err(ApiError { status: Some(409), .. }) if tries.next().is_some() => sleep(POLL_INTERVAL).await,
            answer => return answer.map(drop),
        }
    }
    Ok(())
}
