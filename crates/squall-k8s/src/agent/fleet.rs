//! A fault in all its pods: brings it to those that appear, and sums up what it did.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use squall_core::fault::{Active, Context, Effect, Evidence};
use squall_core::units::Quantity;
use squall_core::words::{count, quote};
use squall_core::{Error, ErrorKind};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::visit::{Ending, Mission, Stay, Visit};
use super::wire::Steering;
use crate::names::named;
use crate::pods::{Pod, select};

/// At once. Each takes a connection to the API server.
pub(super) const MOST_PODS: usize = 100;
/// Over the fault's whole life.
const MOST_STAYS: usize = 2000;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Less than the engine allows.
const STOP_LIMIT: Duration = Duration::from_secs(8);

pub(super) struct Fleet {
    mission: Arc<Mission>,
    cx: Context,
    until: Option<Instant>,
    steering: Sender<Steering>,
    /// With each pod's name.
    stays: Vec<(String, Receiver<Stay>)>,
    uids: HashSet<String>,
    visits: JoinSet<()>,
    search: JoinSet<Result<Vec<Pod>, Error>>,
    /// Why the latest search may have left pods without the fault.
    gap: Option<String>,
}

impl Fleet {
    /// Returns once the fault is in place in every pod that is still there.
    pub(super) async fn launch(mission: Mission, pods: Vec<Pod>, cx: &Context) -> Result<Self, Error> {
        // First all the containers, so that a slow image pull does not stagger the fault.
        try_join_all(pods.iter().map(|pod| mission.wanted.provide(&mission.cluster, pod))).await?;
        let due = || cx.site.duration.map(|duration| Instant::now() + duration);
        let mut fleet = Self {
            mission: Arc::new(mission),
            cx: cx.clone(),
            until: due(),
            steering: channel(Steering::default()).0,
            stays: Vec::new(),
            uids: HashSet::new(),
            visits: JoinSet::new(),
            search: JoinSet::new(),
            gap: None,
        };
        pods.into_iter().for_each(|pod| fleet.visit(pod));
        let mut has_started = false;
        for (_, stay) in &mut fleet.stays {
            let settled = stay.wait_for(|stay| stay.effect.is_some() || stay.end.is_some()).await;
            match &*settled.map_err(|_| Error::failed("it crashed"))? {
                Stay { end: Some(Ending::CouldNotStart(error)), .. } => return Err(error.clone()),
                stay => has_started |= stay.effect.is_some(),
            }
        }
        fleet.until = due();
        has_started.then_some(fleet).ok_or(Error::no_match("its pods went away before it began"))
    }

    fn visit(&mut self, pod: Pod) {
        let (stay, followed) = channel(Stay::default());
        let cx = Context { seed: Context::derive_seed(self.cx.seed, self.stays.len()), ..self.cx.clone() };
        self.uids.insert(pod.uid.clone());
        self.stays.push((pod.name.clone(), followed));
        let mission = self.mission.clone();
        let steering = self.steering.subscribe();
        self.visits.spawn(Visit { mission, cx, until: self.until, pod, steering, stay }.run());
    }

    fn welcome(&mut self, found: Result<Vec<Pod>, Error>) {
        self.gap = None;
        let pods = match found {
            Ok(pods) => pods,
            Err(error) if error.kind == ErrorKind::NoMatch => return,
            Err(error) => return self.gap = Some(format!("new pods could not be looked for: {error}")),
        };
        for pod in pods.into_iter().filter(|pod| pod.is_ready) {
            if self.uids.contains(&pod.uid) {
                continue;
            }
            if self.visits.len() >= MOST_PODS || self.stays.len() >= MOST_STAYS {
                return self.gap = Some("there were too many new pods to bring it to all".to_owned());
            }
            self.visit(pod);
        }
    }
}

#[async_trait]
impl Active for Fleet {
    /// Never lost, since other pods may yet come.
    async fn observe(&mut self) -> Option<String> {
        while self.visits.try_join_next().is_some() {}
        if let Some(Some(Ok(found))) = self.search.join_next().now_or_never() {
            self.welcome(found);
        }
        if self.search.is_empty() && !self.mission.acts_once {
            let mission = self.mission.clone();
            self.search.spawn(async move {
                sleep(LOOK_EVERY).await;
                select(&mission.cluster, &mission.selector).await
            });
        }
        None
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        self.steering.send_modify(|steering| steering.value = Some(value));
        Ok(())
    }

    async fn stop(&mut self) {
        self.search.abort_all();
        self.steering.send_modify(|steering| steering.stop = true);
        let _ = timeout(STOP_LIMIT, async { while self.visits.join_next().await.is_some() {} }).await;
        // None may take a lease from here on. The leases find out about agents that did not answer.
        self.visits.shutdown().await;
    }

    fn effect(&self) -> Effect {
        let stays: Vec<_> =
            self.stays.iter().map(|(pod, stay)| (named(pod), stay.borrow().clone())).collect();
        let mut effect = sum_up(&stays, self.mission.wanted.is_privileged);
        if let Some(gap) = &self.gap {
            (effect.landed, effect.detail) = (false, format!("{}; {gap}", effect.detail));
        }
        Effect { detail: self.cx.redactor.redact(&effect.detail), ..effect }
    }
}

/// Figures are the mean over the pods that it was in.
fn sum_up(stays: &[(String, Stay)], joins_cgroups: bool) -> Effect {
    let effects: Vec<_> = stays.iter().filter_map(|(_, stay)| stay.effect.as_ref()).collect();
    let landings = effects.iter().filter(|effect| effect.landed).count();
    let has_failed = |stay: &Stay| matches!(stay.end, Some(Ending::CouldNotStart(_)));
    let mut in_order: Vec<_> = stays.iter().collect();
    // What went wrong comes first.
    in_order.sort_by_key(|(_, stay)| (!has_failed(stay), !matches!(stay.end, Some(Ending::Early(_)))));
    let mut parts = vec![format!("landed in {landings} of {}", count(stays.len() as u64, "pod"))];
    parts.extend(in_order.iter().map(|(pod, stay)| describe(pod, stay, joins_cgroups)));
    let mean = |of: fn(&&Effect) -> f64| effects.iter().map(of).sum::<f64>() / effects.len().max(1) as f64;
    let shown = |evidence: &Evidence| effects.iter().any(|effect| effect.evidence == *evidence);
    Effect {
        landed: landings > 0 && !stays.iter().any(|(_, stay)| has_failed(stay)),
        evidence: [Evidence::Measured, Evidence::Confirmed].into_iter().find(shown).unwrap_or_default(),
        requested: mean(|effect| effect.requested),
        measured: mean(|effect| effect.measured),
        unit: effects.first().map(|effect| effect.unit.clone()).unwrap_or_default(),
        slowdown: effects.first().and_then(|effect| effect.slowdown),
        touched: effects.iter().filter_map(|effect| effect.touched).reduce(u64::saturating_add),
        detail: parts.join("; "),
        ..Effect::default()
    }
}

fn describe(pod: &str, stay: &Stay, joins_cgroups: bool) -> String {
    let limits = if joins_cgroups {
        format!(", under the limits of container {}", quote(&stay.container))
    } else {
        String::new()
    };
    match (&stay.effect, &stay.end) {
        (_, Some(Ending::CouldNotStart(error))) => {
            format!("it could not start: {}", error.to_string().lines().next().unwrap_or_default())
        }
        (Some(effect), Some(Ending::Early(why))) if !effect.detail.contains(why) => {
            format!("in {pod}{limits}: {}, then {why}", effect.detail)
        }
        (Some(effect), _) => format!("in {pod}{limits}: {}", effect.detail),
        (None, Some(Ending::Early(why))) => format!("not in {pod}: {why}"),
        (None, _) => format!("not yet in {pod}"),
    }
}
