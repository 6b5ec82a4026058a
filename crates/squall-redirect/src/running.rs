//! Starts the redirects of an environment, and answers for them to the engine.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures_util::future::{join_all, try_join_all};
use squall_core::fault::Context;
use squall_core::map::Map;
use squall_core::policy::Grants;
use squall_core::scenario::{Caller, Environment};
use squall_core::{Error, failed};
use squall_intercept::{Redirector, Redirects};
use squall_os::error_text;
use squall_proxy::{Mirrors, ProxySet};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::lines::{Key, Lines, lock};
use crate::map::Chart;
use crate::plan::{Targets, resolve};
use crate::pods;
use crate::routes::Place;

/// Moves proxies into Docker's containers and into pods.
pub struct Mover;

struct Running {
    /// The proxies of each place, and the place as a caller on the map if it is one.
    places: Vec<(Arc<Lines>, Option<Caller>)>,
    proxies: Arc<ProxySet>,
    chart: Mutex<Chart>,
    /// The task that follows each place, and what ends them all.
    followers: Mutex<Option<(Vec<JoinHandle<()>>, DropGuard)>>,
}

#[async_trait]
impl Redirector for Mover {
    async fn start(
        &self,
        environment: &Environment,
        proxies: &Arc<ProxySet>,
        grants: &Grants,
        cx: &Context,
    ) -> Result<Arc<dyn Redirects>, Error> {
        let stop = CancellationToken::new();
        let guard = stop.clone().drop_guard();
        let places = Place::all_of(environment, grants);
        let each = places.iter().enumerate().map(async |(index, place)| {
            let started =
                start_in(place, Context::derive_seed(cx.seed, index), grants, cx, stop.clone()).await;
            started.map_err(|error| error.context(place.subject()))
        });
        let (lines, followers): (Vec<_>, Vec<_>) =
            try_join_all(each.collect::<Vec<_>>()).await?.into_iter().unzip();
        for (key, line) in lines.iter().flat_map(|lines| lines.all()) {
            if let Key::Listed(name) = key {
                proxies.insert(vec![name], line.proxy.clone());
            }
        }
        Ok(Arc::new(Running {
            places: lines.into_iter().zip(places.into_iter().map(|place| place.caller)).collect(),
            proxies: proxies.clone(),
            chart: Mutex::new(Chart::new(environment)),
            followers: Mutex::new(Some((followers, guard))),
        }))
    }
}

async fn start_in(
    place: &Place,
    seed: u64,
    grants: &Grants,
    cx: &Context,
    stop: CancellationToken,
) -> Result<(Arc<Lines>, JoinHandle<()>), Error> {
    let (plan, servers) = resolve(place, &cx.site.resources, seed).await?;
    // The targets may have changed since the run was admitted.
    grants.check(&plan.needs)?;
    let noun = if place.scope.pods.is_some() { "pod" } else { "container" };
    let lines = Lines::new(place.routes.clone(), Mirrors::new(noun), true)
        .map_err(|error| failed!("cannot start a proxy: {}", error_text(&error)))?;
    lines.note_servers(servers.clone());
    let follower = match plan.target {
        Targets::Containers(containers) => containers.start(lines.clone(), grants, stop).await?,
        Targets::Pods(targets) => pods::start(*targets, servers, lines.clone(), cx, stop).await?,
    };
    Ok((lines, follower))
}

impl Running {
    fn callers(&self) -> Vec<(&Lines, &Caller)> {
        self.places.iter().filter_map(|(lines, caller)| Some((lines.as_ref(), caller.as_ref()?))).collect()
    }
}

#[async_trait]
impl Redirects for Running {
    fn resets(&self, proxy: Option<&str>) -> u64 {
        let is_meant =
            |key: &Key| proxy.is_none_or(|proxy| matches!(key, Key::Listed(name) if name == proxy));
        let all = self.places.iter().flat_map(|(lines, _)| lines.all());
        all.filter(|(key, _)| is_meant(key)).map(|(_, line)| line.tally().resets).sum()
    }

    async fn catch_up(&self) {
        join_all(self.places.iter().map(|(lines, _)| lines.mirrors.catch_up())).await;
    }

    fn gap(&self) -> Option<String> {
        self.places.iter().find_map(|(lines, _)| lines.mirrors.gap())
    }

    fn breakage(&self) -> Option<String> {
        self.places.iter().find_map(|(lines, _)| lines.mirrors.breakage())
    }

    fn take_lapses(&self) -> Vec<Range<Instant>> {
        self.places.iter().flat_map(|(lines, _)| lines.take_lapses()).collect()
    }

    fn mark_activity(&self) {
        lock(&self.chart).mark_activity(&self.callers());
    }

    fn map(&self) -> Option<Map> {
        let callers = self.callers();
        (!callers.is_empty()).then(|| lock(&self.chart).draw(&callers, &self.proxies, self.gap()))
    }

    async fn close(&self) {
        let Some((followers, stop)) = lock(&self.followers).take() else { return };
        drop(stop);
        join_all(followers).await;
    }
}
