//! A fault's stay in one pod, as the runner follows it.

use std::sync::Arc;
use std::time::Duration;

use rand::TryRng;
use rand::rngs::SysRng;
use squall_core::fault::{Context, Effect};
use squall_core::pods::PodSelector;
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use tokio::io::{AsyncWrite, BufReader};
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, timeout};

use super::sidecar::{Sidecar, Wanted, fetch};
use super::undo::EndInPod;
use super::wire::{self, End, HEARTBEAT, Order, Report, Steering, Tree, VERSION};
use crate::cluster::Cluster;
use crate::events;
use crate::pods::Pod;

/// How far past the fault's end an agent's own deadline lies. Pods do not all start at the same moment.
const SLACK: Duration = Duration::from_secs(30);
/// An agent shares its pod's limits, and a hog may starve it for a while.
const AGENT_SILENCE: Duration = Duration::from_secs(30);

/// What is the same in every pod.
pub(super) struct Mission {
    pub(super) cluster: Cluster,
    pub(super) selector: PodSelector,
    pub(super) wanted: Wanted,
    pub(super) kind: &'static str,
    pub(super) params: Tree,
    pub(super) acts_once: bool,
    pub(super) grants: squall_core::policy::Grants,
}

#[derive(Clone, Default)]
pub(super) struct Stay {
    pub(super) container: String,
    /// Given once the fault was in place.
    pub(super) effect: Option<Effect>,
    pub(super) end: Option<Ending>,
}

#[derive(Clone)]
pub(super) enum Ending {
    Stopped,
    /// Before its time, as when the pod went away.
    Early(String),
    CouldNotStart(Error),
}

pub(super) struct Visit {
    pub(super) mission: Arc<Mission>,
    pub(super) cx: Context,
    /// When the fault as a whole is due to end.
    pub(super) until: Option<Instant>,
    pub(super) pod: Pod,
    pub(super) steering: Receiver<Steering>,
    pub(super) stay: Sender<Stay>,
}

const WENT_AWAY: &str = "it went away";

impl Visit {
    pub(super) async fn run(self) {
        let mut steering = self.steering.clone();
        let provided = tokio::select! {
            provided = self.mission.wanted.provide(&self.mission.cluster, &self.pod) => Some(provided),
            () = async { _ = steering.wait_for(|steering| steering.stop).await } => None,
        };
        let ending = match provided {
            None => Ok(Ending::Stopped),
            Some(Ok(None)) => Ok(Ending::Early(WENT_AWAY.to_owned())),
            Some(Ok(Some(sidecar))) => self.act(sidecar).await.map_err(|error| self.name_pod(error)),
            Some(Err(error)) => Err(error),
        };
        let has_started = self.stay.borrow().effect.is_some();
        let ending = match ending {
            Ok(ending) => ending,
            Err(error) if has_started => {
                // The agent had no last word, so its last measurement may be of a fault that soon ended.
                self.disown();
                Ending::Early(if self.is_going().await { WENT_AWAY.to_owned() } else { error.to_string() })
            }
            Err(_) if self.is_going().await => Ending::Early(WENT_AWAY.to_owned()),
            Err(error) => Ending::CouldNotStart(error),
        };
        self.stay.send_modify(|stay| stay.end = Some(ending));
    }

    fn disown(&self) {
        self.stay.send_modify(|stay| {
            stay.effect.iter_mut().for_each(|effect| effect.landed &= self.mission.acts_once)
        });
    }

    async fn is_going(&self) -> bool {
        let found = fetch(&self.mission.cluster, &self.pod).await;
        found.is_ok_and(|pod| pod.is_none_or(|pod| !pod["metadata"]["deletionTimestamp"].is_null()))
    }

    fn name_pod(&self, error: Error) -> Error {
        match error.kind {
            ErrorKind::Occupied { .. } => error,
            _ => error.context(format!("in pod {}", quote(&self.pod.name))),
        }
    }

    fn order(&self, id: u64, sidecar: &Sidecar) -> Order {
        let mut ramp = self.cx.site.ramp.clone();
        let now = self.steering.borrow().value;
        // A pod that comes late joins the ramp where it is.
        ramp.iter_mut().for_each(|ramp| ramp.from = now.unwrap_or(ramp.from));
        Order {
            version: VERSION.to_owned(),
            id: format!("{:016x}", id),
            kind: self.mission.kind.to_owned(),
            params: self.mission.params.clone(),
            container: sidecar.target.clone(),
            container_id: sidecar.target_id.clone(),
            seed: self.cx.seed,
            term: self.until.map(|until| until.saturating_duration_since(Instant::now()) + SLACK),
            ramp,
            grants: self.mission.grants.clone(),
        }
    }

    async fn act(&self, sidecar: Sidecar) -> Result<Ending, Error> {
        let id = SysRng
            .try_next_u64()
            .map_err(|error| Error::failed(format!("the system gives no random numbers: {error}")))?;
        let cluster = &self.mission.cluster;
        let order = self.order(id, &sidecar);
        self.stay.send_modify(|stay| stay.container.clone_from(&sidecar.target));
        let undo = EndInPod { cluster: cluster.address.clone(), sidecar, id: order.id.clone() };
        let injecting = self.cx.leases.take(undo.lease(self.mission.kind)).await?;
        let deed = format!("began the fault {} in this pod", quote(self.mission.kind));
        events::started(cluster, &[self.pod.touched()], &deed).await;
        let mut process = match undo.sidecar.exec(cluster, &[wire::FAULT]).await {
            Ok(process) => process,
            Err(why) => {
                injecting.withdraw();
                return Err(Error::failed(why));
            }
        };
        // The undo also stops an order that has yet to arrive.
        injecting.finish();
        let pipes = process.stdin().zip(process.stdout());
        let (mut input, output) = pipes.ok_or(Error::failed("the agent has no pipes"))?;
        let mut output = BufReader::new(output);
        let listen = async {
            loop {
                let heard = wire::receive(&mut output, AGENT_SILENCE).await;
                let Report { effect, end } =
                    heard.map_err(|what| Error::failed(format!("the agent {what}")))?;
                self.stay.send_modify(|stay| stay.effect = effect);
                return match end {
                    None => continue,
                    Some(End::Stopped) => Ok(Ending::Stopped),
                    Some(End::Lost(why)) => Ok(Ending::Early(why)),
                    Some(End::NoMatch(why)) => Err(Error::no_match(why)),
                    Some(End::Refused(why)) => Err(Error::refused(why)),
                    Some(End::Failed(why)) => Err(Error::failed(why)),
                };
            }
        };
        tokio::select! {
            ending = listen => ending,
            never = self.steer(&mut input, &order) => match never {},
        }
    }

    /// If the agent stops hearing us it ends the fault, which its reports then show.
    async fn steer(&self, input: &mut (impl AsyncWrite + Unpin), order: &Order) -> std::convert::Infallible {
        let mut steering = self.steering.clone();
        let mut is_heard = wire::send(input, order).await;
        while is_heard {
            let now = *steering.borrow_and_update();
            is_heard = wire::send(input, &now).await
                && !now.stop
                && !matches!(timeout(HEARTBEAT, steering.changed()).await, Ok(Err(_)));
        }
        std::future::pending().await
    }
}
