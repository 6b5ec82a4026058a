//! The runner's session with the agent on one target.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use rand::TryRng;
use rand::rngs::SysRng;
use squall_core::fault::{Carried, Context, Effect, Reversal, Undo};
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_core::{Cause, Error, ErrorKind, failed};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use crate::confirmed;
use crate::params::Params;
use crate::protocol::{self, Control, ExitReason, HEARTBEAT, Inbox, Request, Status, VERSION};
use crate::transport::{Pipes, Target, Transport};

/// How long after the fault's end an agent's own deadline is. The targets do not all start at the same moment.
const DEADLINE_SLACK: Duration = Duration::from_secs(30);
/// How long a target's status may lag behind the end of its container.
const STATUS_LAG: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(250);
const WENT_AWAY: &str = "it went away";

/// The fault that every agent is asked to run.
#[derive(Clone)]
pub struct RemoteFault {
    pub kind: &'static str,
    pub params: Params,
    /// Whether the fault acts once and has no undo. Targets that appear later then do not get it.
    pub acts_once: bool,
    /// Whether the fault runs under the limits of its container.
    pub joins_cgroups: bool,
    pub grants: Grants,
}

impl RemoteFault {
    /// The fault of a scenario. It has no grants yet, and joins no cgroups.
    pub fn of(Carried { kind, params, fault, .. }: &Carried) -> Self {
        Self {
            kind: kind.about.name,
            params: Params::of(params),
            acts_once: kind.about.reversal == Reversal::Irreversible || fault.declaration().acts_once,
            joins_cgroups: false,
            grants: Grants::default(),
        }
    }
}

/// What the runner knows of the fault on one target.
#[derive(Clone, Default)]
pub(crate) struct SessionState {
    /// The name of the container that the agent acts in.
    pub(crate) container: Option<String>,
    /// The fault's effect, from the moment that the fault was in place.
    pub(crate) effect: Option<Effect>,
    pub(crate) end: Option<SessionEnd>,
    /// Whether the agent has said that the fault lasted until it was told to stop.
    pub(crate) has_lasted: bool,
    /// When the agent's latest line came.
    pub(crate) heard: Option<Instant>,
    /// The number of the latest request for a measurement that `effect` is newer than.
    pub(crate) answered: Option<u64>,
}

#[derive(Clone)]
pub(crate) enum SessionEnd {
    Stopped,
    /// The fault ended before its time for this reason, such as that the target went away.
    Early(String),
    /// The fault ended before its time through this trouble of Squall's own, while its target lived on.
    Broken(String),
    /// The fault noticed for this reason that it no longer acted, while its target lived on.
    Lost(String),
    /// The fault found nothing to act on in this target, which the scenario allows.
    Missed(Error),
    CouldNotStart(Error),
}

pub(crate) struct Session<T: Transport> {
    pub(crate) transport: Arc<T>,
    pub(crate) fault: Arc<RemoteFault>,
    pub(crate) target: T::Target,
    pub(crate) cx: Context,
    /// When the fault is due to end on all targets.
    pub(crate) until: Option<Instant>,
    pub(crate) control: Receiver<Control>,
    pub(crate) state: Sender<SessionState>,
}

impl<T: Transport> Session<T> {
    pub(crate) async fn run(self) {
        let mut control = self.control.clone();
        let prepared = tokio::select! {
            prepared = self.transport.prepare(&self.target) => Some(prepared),
            () = async { _ = control.wait_for(|control| control.stop).await } => None,
        };
        let end = match prepared {
            None => Ok(SessionEnd::Stopped),
            Some(Ok(None)) => Ok(SessionEnd::Early(WENT_AWAY.to_owned())),
            Some(Ok(Some(endpoint))) => match self.converse(&endpoint).await {
                Ok(SessionEnd::Broken(why)) => Ok(self.after_break(&endpoint, why).await),
                Ok(SessionEnd::Lost(why)) => Ok(match self.after_break(&endpoint, why).await {
                    SessionEnd::Broken(why) => SessionEnd::Lost(why),
                    end => end,
                }),
                Err(error) if self.state.borrow().effect.is_some() => {
                    // The agent sent no final measurement, so its latest may be of a fault that ended soon afterwards.
                    self.state.send_modify(|state| {
                        state.effect.iter_mut().for_each(|effect| effect.landed &= self.fault.acts_once);
                    });
                    Ok(self.after_break(&endpoint, self.name_target(error).to_string()).await)
                }
                ended => ended.map_err(|error| self.name_target(error)),
            },
            Some(Err(error)) => Err(error),
        };
        let end = match end {
            Ok(end) => end,
            Err(_) if self.transport.is_gone(&self.target).await => SessionEnd::Early(WENT_AWAY.to_owned()),
            Err(error) if self.is_excused(&error) => SessionEnd::Missed(error),
            Err(error) => SessionEnd::CouldNotStart(error),
        };
        self.state.send_modify(|state| state.end = Some(end));
    }

    fn is_excused(&self, error: &Error) -> bool {
        self.cx.site.allows_no_effect
            && error.kind == ErrorKind::NoMatch
            && error.cause != Some(Cause::NoSuchPeer)
    }

    /// Finds out whether a session that broke off ended with its target. Until that is known, it is Squall's trouble.
    async fn after_break(&self, endpoint: &T::Endpoint, why: String) -> SessionEnd {
        debug!(name = self.target.name(), "the session with an agent broke off");
        // A fault that has acted once needs its agent no longer.
        let is_done =
            self.fault.acts_once && self.state.borrow().effect.as_ref().is_some_and(|effect| effect.landed);
        if !is_done {
            self.state.send_modify(|state| state.end = Some(SessionEnd::Broken(why.clone())));
        }
        let began = Instant::now();
        loop {
            if self.transport.is_gone(&self.target).await {
                return SessionEnd::Early(WENT_AWAY.to_owned());
            } else if is_done || self.transport.has_stopped(endpoint).await {
                return SessionEnd::Early(why);
            } else if began.elapsed() >= STATUS_LAG {
                return SessionEnd::Broken(why);
            }
            sleep(LOOK_EVERY).await;
        }
    }

    fn name_target(&self, error: Error) -> Error {
        match error.kind {
            ErrorKind::Occupied { .. } => error,
            _ => error.context(format!("in {} {}", T::Target::NOUN, quote(self.target.name()))),
        }
    }

    fn request(&self, endpoint: &T::Endpoint) -> Result<Request, Error> {
        let id =
            SysRng.try_next_u64().map_err(|error| failed!("the system gives no random numbers: {error}"))?;
        let mut ramp = self.cx.site.ramp.clone();
        // A target that comes late joins the ramp at its present value.
        if let Some((ramp, value)) = ramp.as_mut().zip(self.control.borrow().value) {
            ramp.from = value;
        }
        Ok(Request {
            version: VERSION.to_owned(),
            id: format!("{id:016x}"),
            kind: self.fault.kind.to_owned(),
            params: self.fault.params.clone(),
            container: self.transport.container(endpoint),
            link_port: self.transport.link_port(endpoint),
            allows_no_effect: self.cx.site.allows_no_effect,
            seed: self.cx.seed,
            term: self.until.map(|until| until.saturating_duration_since(Instant::now()) + DEADLINE_SLACK),
            ramp,
            grants: self.fault.grants.clone(),
            peers: self.control.borrow().peers.clone().unwrap_or_default(),
        })
    }

    /// Takes a lease, starts the agent, and talks to it until the fault is over.
    async fn converse(&self, endpoint: &T::Endpoint) -> Result<SessionEnd, Error> {
        let kind = self.fault.kind;
        let request = self.request(endpoint)?;
        let container = request.container.as_ref().map(|container| container.name.clone());
        self.state.send_modify(|state| state.container = container);
        let injecting = self.cx.leases.take(self.transport.lease(endpoint, kind, &request.id)).await?;
        let Pipes { input, output, connection: _connection } =
            match self.transport.connect(endpoint, kind).await {
                Ok(pipes) => pipes,
                Err(error) => {
                    injecting.withdraw();
                    return Err(error);
                }
            };
        // The undo also stops a request that has yet to arrive.
        injecting.finish();
        let copied = Sender::new(None);
        tokio::select! {
            end = self.listen(output, endpoint, &request.id, &copied) => end,
            never = self.send_heartbeats(input, &request, copied.subscribe()) => match never {},
        }
    }

    /// Follows the agent's lines. `copied` gets the number of each of its leases once a copy is on record.
    async fn listen(
        &self,
        output: impl AsyncRead + Unpin,
        endpoint: &T::Endpoint,
        id: &str,
        copied: &Sender<Option<u64>>,
    ) -> Result<SessionEnd, Error> {
        let mut inbox = Inbox::from_agent(output);
        loop {
            let Status { effect, has_lasted, is_undone, end, cause, to_copy, answered } =
                inbox.receive().await?;
            let is_new = |(number, _): &(u64, Undo)| end.is_none() && Some(*number) > *copied.borrow();
            if let Some((number, lease)) = to_copy.filter(is_new) {
                self.cx.leases.take(self.transport.copy_of(endpoint, id, number, lease)?).await?.finish();
                copied.send_replace(Some(number));
            }
            if is_undone && end.is_some() {
                confirmed::note(id);
            }
            let has_landed = effect.as_ref().is_some_and(|effect| effect.landed);
            self.state.send_modify(|state| {
                state.has_lasted = has_lasted;
                (state.effect, state.answered, state.heard) = (effect, answered, Some(Instant::now()));
            });
            return match end {
                None => continue,
                Some(ExitReason::Stopped) => Ok(SessionEnd::Stopped),
                Some(ExitReason::Lost(why)) if has_landed => Ok(SessionEnd::Early(why)),
                Some(ExitReason::Lost(why)) => Ok(SessionEnd::Lost(why)),
                Some(ExitReason::Interrupted(why)) => Ok(SessionEnd::Broken(why)),
                Some(ExitReason::NoMatch(error)) => Err(Error { kind: ErrorKind::NoMatch, cause, ..error }),
                Some(ExitReason::Refused(error)) => Err(Error { kind: ErrorKind::Refused, cause, ..error }),
                Some(ExitReason::Failed(error)) => Err(Error { cause, ..error }),
            };
        }
    }

    /// A write that fails is not reported here: an agent that hears nothing ends the fault, and says so itself.
    async fn send_heartbeats(
        &self,
        mut input: impl AsyncWrite + Unpin,
        request: &Request,
        mut copied: Receiver<Option<u64>>,
    ) -> Infallible {
        let mut control = self.control.clone();
        let mut is_heard = protocol::send(&mut input, request).await;
        let mut known_peers = request.peers.clone();
        while is_heard {
            let mut latest =
                Control { copied: *copied.borrow_and_update(), ..control.borrow_and_update().clone() };
            latest.peers.take_if(|peers| *peers == known_peers);
            known_peers = latest.peers.clone().unwrap_or(known_peers);
            let news = async {
                tokio::select! {
                    changed = control.changed() => changed,
                    changed = copied.changed() => changed,
                }
            };
            is_heard = protocol::send(&mut input, &latest).await
                && !latest.stop
                && !matches!(timeout(HEARTBEAT, news).await, Ok(Err(_)));
        }
        std::future::pending().await
    }
}
