//! The volumes of a pod that an agent mounts in order to undo a file fault once the fault's container is gone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::{Pod, Volume, VolumeMount};
use squall_core::fault::Neighbour;

/// The files that an agent must be able to change.
pub(super) enum FileAccess {
    None,
    /// Those of the container that it acts in.
    OfContainer,
    /// Those of the pod's `/dev/shm`, and of these volumes. The agent joins no container, so it outlives them all.
    OfPod(Vec<VolumeMount>),
}

fn volumes(pod: &Pod) -> impl Iterator<Item = &Volume> {
    pod.spec.iter().flat_map(|spec| &spec.volumes).flatten()
}

fn mount_point(volume: &Volume) -> String {
    format!("{}/{}", Neighbour::VOLUMES, volume.name)
}

impl FileAccess {
    /// The mounts of an agent that acts in this container.
    ///
    /// Only volumes that a later agent could reach too are mounted, and the agent refuses a path on any other. A
    /// `hostPath` is not among them, since nothing of the cluster leads to it once the pod is gone.
    pub(super) fn mounts(&self, pod: &Pod, container: Option<&str>) -> Vec<VolumeMount> {
        match self {
            Self::None => Vec::new(),
            Self::OfPod(mounts) => mounts.clone(),
            Self::OfContainer => {
                let containers = pod
                    .spec
                    .iter()
                    .flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
                let mounts = containers
                    .filter(|each| Some(each.name.as_str()) == container)
                    .flat_map(|each| &each.volume_mounts);
                let written: Vec<_> = mounts
                    .flatten()
                    .filter(|mount| mount.read_only != Some(true))
                    .map(|mount| &mount.name)
                    .collect();
                let is_reachable = |volume: &Volume| {
                    volume.empty_dir.is_some()
                        || volume.ephemeral.is_some()
                        || volume.persistent_volume_claim.is_some()
                };
                let mount = |volume: &Volume| VolumeMount {
                    name: volume.name.clone(),
                    mount_path: mount_point(volume),
                    ..VolumeMount::default()
                };
                volumes(pod)
                    .filter(|volume| is_reachable(volume) && written.contains(&&volume.name))
                    .map(mount)
                    .collect()
            }
        }
    }
}

/// The pod's PersistentVolumeClaims, by the paths at which an agent mounts them.
pub(super) fn claims(pod: &Pod) -> BTreeMap<PathBuf, String> {
    let claim = |volume: &Volume| {
        Some((mount_point(volume).into(), volume.persistent_volume_claim.as_ref()?.claim_name.clone()))
    };
    volumes(pod).filter_map(claim).collect()
}

/// The name of the volume through which the pod may write to this claim.
pub(super) fn volume_of_claim<'a>(pod: &'a Pod, claim: &str) -> Option<&'a str> {
    let is_it = |volume: &&Volume| {
        let source = volume.persistent_volume_claim.as_ref();
        source.is_some_and(|source| source.claim_name == claim && source.read_only != Some(true))
    };
    volumes(pod).find(is_it).map(|volume| volume.name.as_str())
}
