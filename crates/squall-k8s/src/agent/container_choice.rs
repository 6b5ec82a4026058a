//! The container that `in.container` means in a pod, when it gives `id:ID` or `index:N` in place of a name.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use serde_json::json;
use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::parse_flag_value;
use squall_core::fault::{SHORT_ID, Site};
use squall_core::pods::PodSelector;
use squall_core::words::quote;
use squall_core::{Cause, Error, failed};

use super::candidates::Candidates;

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten())
}

/// The name of the container that `index:N` means in this pod, whose status lists its containers from 0.
pub(super) fn by_index<'a>(pod: &'a Pod, written: &str) -> Option<&'a str> {
    let index = written.strip_prefix("index:")?.parse().ok()?;
    statuses(pod).nth(index).map(|status| status.name.as_str())
}

/// The pods and the container that a fault acts in. An id narrows the selector to the one pod that has it.
pub(super) async fn narrow(
    site: &Site,
    selector: &PodSelector,
) -> Result<(PodSelector, Option<String>), Error> {
    let written = site.scope.container.clone();
    let Some(id) = written.as_deref().and_then(|written| written.strip_prefix("id:")) else {
        return Ok((selector.clone(), written));
    };
    if id.len() < SHORT_ID {
        return Err(failed!("{} is too short for a container's id", quote(id))
            .with_help(format!("give at least its first {SHORT_ID} digits")));
    }
    let has_id = |status: &&ContainerStatus| {
        let own = status.container_id.as_deref().and_then(|own| own.split_once("://"));
        own.is_some_and(|(_, own)| own.starts_with(id))
    };
    let pods = Candidates::find(site, selector, "fault").await?.found;
    let (pod, status) =
        pods.iter().find_map(|pod| Some((pod, statuses(pod).find(has_id)?))).ok_or_else(|| {
            Error::no_match(format!("no Ready pod for {selector} has a container with the id {}", quote(id)))
                .because(Cause::NoSuchContainer)
        })?;
    let only = json!({ "namespace": pod.metadata.namespace, "pod": pod.metadata.name }).to_string();
    let only = PodSelector::read(&parse_flag_value(&only, &Origin::Unknown), &mut Diagnostics::default());
    let only = only.ok_or_else(|| failed!("cannot name the pod of container {}", quote(id)))?;
    Ok((only, Some(status.name.clone())))
}
