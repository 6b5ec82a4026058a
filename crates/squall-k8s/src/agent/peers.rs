//! Looks up the addresses of the Services and pods that a network fault has as its peers.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use k8s_openapi::api::core::v1::{Pod, Service};
use squall_core::fault::{Addresses, MOST_PEER_ADDRESSES, PlacedPeer};
use squall_core::pods::{Labels, ObjectName};
use squall_core::{Cause, Error, ErrorKind, failed};

use crate::cluster::Cluster;
use crate::permissions::{Permission, require};
use crate::pod::{PodSummary, pods_path};
use crate::selection::{list_pods, select, select_term};

/// Checks that each peer may be read and has an address, and returns the plan's line for each.
pub(super) async fn plan(cluster: &Cluster, peers: &[PlacedPeer]) -> Result<Vec<String>, Error> {
    require(cluster, &peers.iter().flat_map(permissions).collect::<Vec<_>>()).await?;
    let found = look_up(cluster, peers).await?;
    // An alternative of a selector that names a workload which does not exist must not hide behind the others.
    for peer in peers {
        if let PlacedPeer::Pods { selector, .. } = peer {
            select(cluster, selector)
                .await
                .map_err(|error| error.context("in `peers`").because(Cause::NoSuchPeer))?;
        }
    }
    let describe = |(peer, addresses): (&PlacedPeer, &Addresses)| match addresses.len() {
        0 => Err(Error::no_match(format!("in `peers`: found no address for {peer}"))
            .with_help(why_no_address(peer))
            .because(Cause::NoSuchPeer)),
        1 => Ok(format!("as a peer, {peer}, with 1 address now")),
        several => Ok(format!("as a peer, {peer}, with {several} addresses now")),
    };
    peers.iter().zip(&found).map(describe).collect()
}

/// The addresses of all the peers together. A peer that has gone away since the plan adds none.
pub(super) async fn addresses(cluster: &Cluster, peers: &[PlacedPeer]) -> Result<Addresses, Error> {
    Ok(look_up(cluster, peers).await?.into_iter().flatten().collect())
}

fn why_no_address(peer: &PlacedPeer) -> &'static str {
    match peer {
        PlacedPeer::Service { .. } => {
            "check its name and `namespace`; it needs a ClusterIP or pods, which an ExternalName Service lacks"
        }
        PlacedPeer::Pods { .. } => "check the selector; a pod with `hostNetwork` has no address of its own",
    }
}

fn permissions(peer: &PlacedPeer) -> Vec<Permission> {
    match peer {
        PlacedPeer::Service { name, namespace } => vec![
            Permission::new("get", "services", Some(namespace.as_str())).on([name]),
            Permission::new("list", "pods", Some(namespace.as_str())),
        ],
        PlacedPeer::Pods { selector, with_services } => {
            let namespaces = selector.namespaces().into_iter().filter(|_| *with_services);
            let to_list = namespaces.map(|each| Permission::new("list", "services", Some(each.as_str())));
            Permission::to_select(selector).into_iter().chain(to_list).collect()
        }
    }
}

async fn look_up(cluster: &Cluster, peers: &[PlacedPeer]) -> Result<Vec<Addresses>, Error> {
    let found = try_join_all(peers.iter().map(|peer| addresses_of(cluster, peer))).await?;
    match found.iter().map(Addresses::len).sum() {
        ..=MOST_PEER_ADDRESSES => Ok(found),
        all => Err(failed!("the peers have {all} addresses, and the most is {MOST_PEER_ADDRESSES}")
            .with_help("name fewer pods, or give their block of addresses")),
    }
}

async fn addresses_of(cluster: &Cluster, peer: &PlacedPeer) -> Result<Addresses, Error> {
    let (selector, with_services) = match peer {
        PlacedPeer::Service { name, namespace } => return of_service(cluster, namespace, name).await,
        PlacedPeer::Pods { selector, with_services } => (selector, *with_services),
    };
    // The Services' pods are listed first, so that a peer which has just been created is not taken for a stranger.
    let mut fronts = Vec::new();
    for namespace in selector.namespaces().iter().filter(|_| with_services) {
        fronts.extend(Front::all_in(cluster, namespace).await?);
    }
    let mut pods = Vec::new();
    for term in selector.terms() {
        match select_term(cluster, &term).await {
            Err(error) if error.kind == ErrorKind::NoMatch => {}
            found => pods.extend(found?),
        }
    }
    let uids: BTreeSet<String> = pods.iter().map(|pod| pod.uid.clone()).collect();
    fronts.retain(|front| !front.pods.is_empty() && front.pods.is_subset(&uids));
    Ok(fronts.into_iter().flat_map(|front| front.addresses).chain(of_pods(pods)).collect())
}

/// A Service's ClusterIPs, and the UIDs of the live pods that they lead to.
struct Front {
    addresses: Addresses,
    pods: BTreeSet<String>,
}

impl Front {
    async fn all_in(cluster: &Cluster, namespace: &ObjectName) -> Result<Vec<Self>, Error> {
        let labelled = |pod: Pod| {
            let summary = PodSummary::of(&pod).filter(|summary| summary.is_live)?;
            Some((summary.uid, pod.metadata.labels?))
        };
        let pods = cluster.list(&pods_path(namespace.as_str()), &[], labelled).await?;
        let front = |service: Service| {
            let spec = service.spec?;
            let wanted = spec.selector.filter(|labels| !labels.is_empty())?;
            let backing = pods
                .iter()
                .filter(|(_, labels)| wanted.iter().all(|(key, value)| labels.get(key) == Some(value)));
            Some(Self {
                addresses: spec.cluster_ips?.iter().filter_map(|text| text.parse().ok()).collect(),
                pods: backing.map(|(uid, _)| uid.clone()).collect(),
            })
        };
        Ok(cluster.list(&format!("/api/v1/namespaces/{namespace}/services"), &[], front).await?)
    }
}

/// A client sends to the ClusterIP, but to a pod's address if the Service is headless or the cluster balances at the
/// socket. Pods count whether or not they are Ready, so that a new one is cut off before it is sent anything.
async fn of_service(
    cluster: &Cluster,
    namespace: &ObjectName,
    name: &ObjectName,
) -> Result<Addresses, Error> {
    let service = cluster.get::<Service>(&format!("/api/v1/namespaces/{namespace}/services/{name}")).await?;
    let spec = service.and_then(|service| service.spec).unwrap_or_default();
    let mut addresses: Addresses =
        spec.cluster_ips.iter().flatten().filter_map(|text| text.parse().ok()).collect();
    // To the API an empty selector means every pod, and to a Service none.
    if let Some(labels) = spec.selector.filter(|labels| !labels.is_empty()) {
        let labels = Labels(labels).to_string();
        addresses
            .extend(of_pods(list_pods(cluster, namespace.as_str(), &[("labelSelector", &labels)]).await?));
    }
    Ok(addresses)
}

fn of_pods(pods: Vec<PodSummary>) -> Addresses {
    pods.into_iter().flat_map(|pod| pod.addresses).collect()
}
