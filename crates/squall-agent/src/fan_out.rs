//! One fault on all of its targets, including those that appear while it is on.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use squall_core::fault::{Active, Context, Effect};
use squall_core::units::Quantity;
use squall_core::words::quote;
use squall_core::{Error, ErrorKind, failed};
use tokio::sync::watch::{Receiver, Sender, channel};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;

use crate::peers::PeerWatch;
use crate::protocol::{Control, RUNNER_SILENCE};
use crate::session::{RemoteFault, Session, SessionEnd, SessionState};
use crate::summary::summarize;
use crate::transport::{Target, Transport};

/// The most targets that have a fault at one time. Each takes a connection.
pub const MAX_TARGETS: usize = 100;
/// The most targets over a fault's whole life.
const MAX_SESSIONS: usize = 2000;
pub(crate) const DISCOVER_EVERY: Duration = Duration::from_secs(1);
/// How long the agents have to stop, which is less than the engine gives the fault.
const STOP_LIMIT: Duration = Duration::from_secs(8);

/// The latest session on one target.
struct Latest {
    control: Sender<Control>,
    state: Receiver<SessionState>,
    /// The target's restarts when the session was opened.
    restarts: u64,
}

/// A fault that agents run, as the engine sees it.
pub struct FanOut<T: Transport> {
    transport: Arc<T>,
    fault: Arc<RemoteFault>,
    cx: Context,
    until: Option<Instant>,
    /// What every session is told.
    control: Control,
    /// The state of every session so far, with its target's name.
    states: Vec<(String, Receiver<SessionState>)>,
    /// By the id of their target.
    latest: HashMap<String, Latest>,
    /// The ids of the targets that the effect names as left out because of an earlier change.
    passed_over: HashSet<String>,
    sessions: JoinSet<()>,
    discovery: JoinSet<Result<Vec<T::Target>, Error>>,
    peers: Option<PeerWatch>,
    /// Why the latest discovery may have left targets without the fault.
    gap: Option<String>,
}

impl<T: Transport> FanOut<T> {
    /// Returns once the fault is in place on every target that is still there.
    pub async fn start(
        transport: T,
        fault: RemoteFault,
        targets: Vec<T::Target>,
        cx: &Context,
    ) -> Result<Self, Error> {
        // All are prepared first, so that one slow target does not stagger the fault.
        try_join_all(targets.iter().map(|target| transport.prepare(target))).await?;
        let peers = transport.peer_addresses().await?;
        let due = || cx.site.duration.map(|duration| Instant::now() + duration);
        let mut fan_out = Self {
            transport: Arc::new(transport),
            fault: Arc::new(fault),
            cx: cx.clone(),
            until: due(),
            peers: peers.as_ref().map(|_| PeerWatch::default()),
            control: Control { peers, ..Control::default() },
            states: Vec::new(),
            latest: HashMap::new(),
            passed_over: HashSet::new(),
            sessions: JoinSet::new(),
            discovery: JoinSet::new(),
            gap: None,
        };
        targets.into_iter().for_each(|target| fan_out.open_session(target));
        fan_out.await_start().await?;
        fan_out.until = due();
        Ok(fan_out)
    }

    /// Waits until each session has its fault in place, or has ended.
    async fn await_start(&mut self) -> Result<(), Error> {
        let (mut started, mut missed, mut failure) = (Vec::new(), None, None);
        for (name, state) in &mut self.states {
            let settled = state.wait_for(|state| state.effect.is_some() || state.end.is_some()).await;
            match &*settled.map_err(|_| failed!("it crashed"))? {
                // The others are waited for only if their undo will not take back what they have done.
                SessionState { end: Some(SessionEnd::CouldNotStart(error)), .. } => {
                    match self.fault.acts_once {
                        true => _ = failure.get_or_insert_with(|| error.clone()),
                        false => return Err(error.clone()),
                    }
                }
                SessionState { end: Some(SessionEnd::Missed(error)), .. } => missed = Some(error.clone()),
                state => started.extend(state.effect.as_ref().map(|_| quote(name))),
            }
        }
        let gone = || Error::no_match(format!("its {}s went away before it began", T::Target::NOUN));
        match (failure, started.is_empty()) {
            (None, false) => Ok(()),
            (failure, true) => Err(failure.or(missed).unwrap_or_else(gone)),
            (Some(error), false) => {
                let message =
                    format!("{}; it has acted in {} all the same", error.message, started.join(", "));
                Err(Error { message, kind: ErrorKind::Failed, ..error })
            }
        }
    }

    fn open_session(&mut self, target: T::Target) {
        debug!(kind = self.fault.kind, name = target.name(), "sending the fault to an agent");
        let (state, followed) = channel(SessionState::default());
        let seed = Context::derive_seed(self.cx.seed, self.states.len());
        let (control, told) = channel(self.control.clone());
        let latest = Latest { control, state: followed.clone(), restarts: target.restarts() };
        self.latest.insert(target.id().to_owned(), latest);
        self.states.push((target.name().to_owned(), followed));
        let session = Session {
            transport: self.transport.clone(),
            fault: self.fault.clone(),
            target,
            cx: Context { seed, ..self.cx.clone() },
            until: self.until,
            control: told,
            state,
        };
        self.sessions.spawn(session.run());
    }

    fn tell_all(&mut self, change: impl Fn(&mut Control)) {
        change(&mut self.control);
        self.latest.values().for_each(|latest| latest.control.send_modify(&change));
    }

    /// Whether the target has not had the fault, or has lost it in a way that calls for a new session.
    fn is_due(&self, target: &T::Target) -> bool {
        self.latest.get(target.id()).is_none_or(|latest| {
            let has_restarted = self.transport.keeps_a_number() && target.restarts() != latest.restarts;
            latest.state.borrow().end.is_some() && (has_restarted || latest.control.borrow().stop)
        })
    }

    fn release_surplus(&self) {
        for (_, latest) in self.latest.iter().filter(|(id, _)| self.transport.is_surplus(id)) {
            latest.control.send_modify(|control| control.stop = true);
        }
    }

    /// Leaves out a target whose files the fault has changed through a target that it is no longer in, or is about to
    /// lose. `wanted` has the ids of the targets that should have the fault now.
    fn passes_over(&mut self, target: &T::Target, wanted: &HashSet<String>) -> bool {
        let earlier = self.transport.earlier_changes(target).into_iter().find_map(|change| {
            let latest = self.latest.get(&change.through)?;
            let is_past = latest.state.borrow().end.is_some() || !wanted.contains(&change.through);
            let was_released = latest.control.borrow().stop;
            is_past.then_some((change.words, was_released))
        });
        let Some((words, was_released)) = earlier else { return false };
        let end = match was_released {
            // The earlier target counts as landed, although the change has been undone and nothing takes its place.
            true => {
                SessionEnd::CouldNotStart(failed!("in {} {}: {words}", T::Target::NOUN, quote(target.name())))
            }
            false if self.latest.contains_key(target.id()) => return true,
            false => SessionEnd::Early(words),
        };
        if self.passed_over.insert(target.id().to_owned()) {
            let state = SessionState { end: Some(end), ..SessionState::default() };
            self.states.push((target.name().to_owned(), channel(state).1));
        }
        true
    }

    /// Takes the fault for broken off wherever the agent did not answer the stop that was `asked`, since an agent that has
    /// lost its link ends its fault early. One in a container may merely be starved, so it is trusted if it spoke lately.
    fn doubt_the_silent(&mut self, asked: Instant) {
        for (_, state) in self.states.iter_mut().filter(|_| !self.fault.acts_once) {
            let last = state.borrow().clone();
            let Some(heard) = last.heard.filter(|_| last.end.is_none() && !last.has_lasted) else { continue };
            if last.container.is_none() || asked.saturating_duration_since(heard) >= RUNNER_SILENCE {
                let end = Some(SessionEnd::Broken("the agent fell silent".to_owned()));
                *state = channel(SessionState { end, ..last }).1;
            }
        }
    }

    /// Brings the fault to the targets that are new. Says why, if some may be left without it.
    fn add_new_targets(&mut self, discovered: Result<Vec<T::Target>, Error>) -> Option<String> {
        let noun = T::Target::NOUN;
        let targets = match discovered {
            Ok(targets) => targets,
            Err(error) if error.kind == ErrorKind::NoMatch => return None,
            Err(error) => return Some(format!("new {noun}s could not be looked for: {error}")),
        };
        let is_ending = |latest: &Latest| latest.control.borrow().stop && latest.state.borrow().end.is_none();
        // A target that is one too many must be rid of the fault before another gets it.
        if self.latest.values().any(is_ending) && targets.iter().any(|target| self.is_due(target)) {
            return Some(format!("a {noun} that was one too many had not yet given it up"));
        }
        let wanted: HashSet<String> = targets.iter().map(|target| target.id().to_owned()).collect();
        for target in targets {
            if !self.is_due(&target) || self.passes_over(&target, &wanted) {
                continue;
            }
            if self.sessions.len() >= MAX_TARGETS || self.states.len() >= MAX_SESSIONS {
                return Some(format!("there were too many new {noun}s to bring it to all"));
            }
            self.open_session(target);
        }
        None
    }
}

#[async_trait]
impl<T: Transport> Active for FanOut<T> {
    /// The fault is lost as a whole only if no other target can appear.
    async fn observe(&mut self) -> Option<String> {
        while self.sessions.try_join_next().is_some() {}
        let has_ended = |(_, state): &(String, Receiver<SessionState>)| state.borrow().end.is_some();
        if T::HAS_FIXED_TARGETS && !self.fault.acts_once && self.states.iter().all(has_ended) {
            return Some(self.effect().detail);
        }
        if let Some(Ok(discovered)) = self.discovery.try_join_next() {
            self.release_surplus();
            self.gap = self.add_new_targets(discovered);
        }
        let found = self.peers.as_mut().and_then(|peers| peers.poll(&self.transport));
        if found.is_some() && found != self.control.peers {
            self.tell_all(|control| control.peers.clone_from(&found));
        }
        if self.discovery.is_empty() && !self.fault.acts_once {
            let transport = self.transport.clone();
            self.discovery.spawn(async move {
                sleep(DISCOVER_EVERY).await;
                transport.discover().await
            });
        }
        None
    }

    async fn refresh(&mut self) {
        let query = Some(self.control.query.map_or(0, |earlier| earlier + 1));
        self.tell_all(|control| control.query = query);
        for (_, state) in &mut self.states {
            let is_current = |state: &SessionState| {
                state.answered >= query || state.effect.is_none() || state.end.is_some()
            };
            let _ = state.wait_for(is_current).await;
        }
    }

    async fn adjust(&mut self, value: Quantity) -> Result<(), Error> {
        self.tell_all(|control| control.value = Some(value));
        Ok(())
    }

    async fn stop(&mut self) {
        self.discovery.abort_all();
        self.peers.iter_mut().for_each(PeerWatch::stop);
        self.tell_all(|control| control.stop = true);
        let asked = Instant::now();
        let _ = timeout(STOP_LIMIT, async { while self.sessions.join_next().await.is_some() {} }).await;
        // No session may take a lease from here on. The leases' undos deal with agents that did not answer.
        self.sessions.shutdown().await;
        self.doubt_the_silent(asked);
    }

    fn effect(&self) -> Effect {
        let states: Vec<_> =
            self.states.iter().map(|(name, state)| (name.as_str(), state.borrow().clone())).collect();
        let mut effect = summarize(&states, T::Target::NOUN, self.fault.joins_cgroups);
        for gap in self.gap.iter().chain(self.peers.iter().flat_map(PeerWatch::gap)) {
            effect.landed = false;
            effect.detail += &format!("; {gap}");
        }
        Effect { detail: self.cx.redactor.redact(&effect.detail), ..effect }
    }
}
