//! Finds the containers and pods that an environment's proxies would move into. It changes nothing.

use futures_util::future::try_join_all;
use squall_core::Error;
use squall_core::address::is_loopback;
use squall_core::fault::{Plan, Resources, Site};
use squall_core::map::Server;
use squall_core::policy::{Grants, Need};
use squall_core::scenario::Environment;
use squall_k8s::ProxyPods;

use crate::containers::Containers;
use crate::routes::Place;

const RESETS: &str = "the connections that are open already are reset before the baseline, so that they are made again \
    through the proxy, and the proxy's own are closed at the end";

/// One set of containers or pods.
pub struct PlannedRedirect {
    /// The names of the proxies that would move in.
    pub proxies: Vec<String>,
    /// What would be touched, in words.
    pub targets: Vec<String>,
    /// The grants that only the resolved targets show.
    pub needs: Vec<Need>,
}

pub(crate) enum Targets {
    Containers(Box<Containers>),
    Pods(Box<ProxyPods>),
}

pub async fn plan(
    environment: &Environment,
    grants: &Grants,
    resources: &Resources,
) -> Result<Vec<PlannedRedirect>, Error> {
    let each = Place::all_of(environment, grants).into_iter().map(async |place| {
        let (Plan { targets, needs, .. }, _) =
            resolve(&place, resources, 0).await.map_err(|error| error.context(place.subject()))?;
        Ok(PlannedRedirect {
            proxies: place.routes.listed.into_iter().map(|route| route.name).collect(),
            targets,
            needs,
        })
    });
    try_join_all(each).await
}

/// Finds the targets of a place, and the servers that they can call. `seed` draws the pods for a `count`.
pub(crate) async fn resolve(
    place: &Place,
    resources: &Resources,
    seed: u64,
) -> Result<(Plan<Targets>, Vec<Server>), Error> {
    let (target, mut targets, mut needs, servers) = match &place.scope.pods {
        Some(selector) => {
            let site = Site { scope: place.scope.clone(), resources: resources.clone(), ..Site::default() };
            let Plan { target, targets, needs, .. } = ProxyPods::plan(&site, selector, seed).await?;
            let servers = if place.routes.has_outgoing() { target.servers().await? } else { Vec::new() };
            (Targets::Pods(Box::new(target)), targets, needs, servers)
        }
        None => {
            let (Plan { target, targets, needs, .. }, servers) = Containers::plan(&place.scope).await?;
            (Targets::Containers(Box::new(target)), targets, needs, servers)
        }
    };
    // A fault can make a client repeat a real call, so a server outside the stack or the cluster needs its own grant.
    for route in &place.routes.listed {
        let is_outside = |host: &&String| !is_loopback(host) && !servers.iter().any(|server| server.is(host));
        let outside = route.host.as_ref().filter(is_outside);
        needs.extend(outside.map(|host| Need::Target { host: host.clone(), port: route.port }));
    }
    targets.push(RESETS.to_owned());
    Ok((Plan { target, targets, needs, claims: Vec::new() }, servers))
}
