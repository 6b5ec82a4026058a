//! Keeps a fault that was created by hand. It is a run with one fault and no probes, in a background process.

use std::sync::Arc;
use std::time::Duration;

use squall_core::event::{Event, EventKind, FailureCause, RunEnd, Sink};
use squall_core::exit::Exit;
use squall_core::fault::{ProxyUse, Reversal};
use squall_core::scenario::Protocol;
use squall_core::words::quote;
use squall_engine::Purpose;
use squall_journal::{Run, RunType};

use crate::admission::Admitted;
use crate::detached;
use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::notice::Notice;
use crate::runner::{RunOptions, Runner};
use crate::store::{Session, Store};

/// The name of the prepared proxy that the fault acts through, if it has one.
pub fn named_proxy(loaded: &Loaded) -> Option<String> {
    match loaded.scenario.experiment.faults.first()?.fault.declaration().proxy? {
        ProxyUse::Named(name) => Some(name).filter(|_| loaded.scenario.environment.proxies.is_empty()),
        ProxyUse::Inline { .. } => None,
    }
}

fn no_such_proxy(name: &str) -> Failure {
    Failure::error(format!("there is no prepared proxy {}", quote(name)))
        .help("start one with `squall prepare proxy`, or give --listen and --upstream")
}

/// Gives the fault the prepared proxy that it names, if it names one. Without a journal there is no such proxy.
pub fn connect(loaded: &mut Loaded, store: Option<&Store>) -> Result<()> {
    if let Some(name) = named_proxy(loaded) {
        let store = store.ok_or_else(|| no_such_proxy(&name))?;
        let proxy = prepared_proxy(store, &name)?.ok_or_else(|| no_such_proxy(&name))?;
        let layer = loaded.scenario.experiment.faults[0].fault.declaration().layer;
        let given = serde_json::from_value::<Protocol>(proxy.params["protocol"].clone());
        if let Some(protocol) = given.ok().filter(|protocol| !layer.works_under(*protocol)) {
            return Err(Failure::error(format!(
                "the proxy {} speaks {}, where this fault cannot act",
                quote(&name),
                quote(protocol.name())
            ))
            .help("choose its protocol with `squall prepare proxy --protocol`"));
        }
        loaded.resources.prepared_proxy = Some(store.control.socket(proxy.key));
    }
    Ok(())
}

/// The prepared proxy of that name, if one is running.
pub fn prepared_proxy(store: &Store, name: &str) -> Result<Option<Run>> {
    let mut open = store.with(|journal| journal.open_runs())?.into_iter();
    Ok(open.find(|run| {
        run.run_type == RunType::Prepare && run.name == name && store.control.owner_lives(run.key)
    }))
}

/// Keeps the fault until its time is up or it is destroyed. Returns what it has done that cannot be undone.
///
/// The command that waits is answered once the fault is active, or with `is_async` once it is on record.
pub async fn hold(
    runner: &Runner,
    id: String,
    admitted: Admitted<'_>,
    is_async: bool,
) -> Result<Vec<String>> {
    let experiment = &admitted.loaded().scenario.experiment;
    let fault = &experiment.faults[0].outline;
    let session = runner.begin(id, RunType::Create, experiment, None)?;
    if is_async {
        detached::confirm(Vec::new());
    }
    let acts_once = fault.reversal == Reversal::Irreversible;
    let mut keeper = Keeper {
        session: session.clone(),
        timeout: fault.duration,
        acts_once,
        is_awaited: !is_async,
        allows_no_effect: fault.allow_no_effect,
        has_started: false,
        found_nothing: false,
        lasting: Vec::new(),
    };
    let result = runner
        .perform(
            &session,
            admitted,
            RunOptions { purpose: Purpose::ByHand, seed: None, shared: None },
            &mut keeper,
        )
        .await?;
    let mut message = match &result.outcome {
        RunEnd::Failed { reason, .. } | RunEnd::Refused { reason } => reason.clone(),
        _ if (keeper.has_started || keeper.found_nothing) && result.left_behind.is_empty() => {
            return Ok(keeper.lasting);
        }
        RunEnd::Interrupted { reason } => format!("the fault was interrupted ({reason})"),
        RunEnd::Completed => "the fault was ended".to_owned(),
    };
    for left in &result.left_behind {
        message += &format!("\n{}", Notice::LeftBehind { run: &session.id, leftover: left });
    }
    let exit = match result.exit() {
        Exit::Success | Exit::Inconclusive => Exit::Interrupted,
        exit => exit,
    };
    let failure = Failure::new(exit, message);
    Err(match result.outcome {
        RunEnd::Failed { cause: FailureCause::Error(cause), .. } => failure.because(cause),
        _ => failure,
    })
}

/// Follows the run: answers the command once the fault is active, and ends the run when there is no fault left to keep.
struct Keeper {
    session: Arc<Session>,
    timeout: Option<Duration>,
    acts_once: bool,
    is_awaited: bool,
    allows_no_effect: bool,
    has_started: bool,
    /// Whether the fault had no target, and was allowed to have none.
    found_nothing: bool,
    lasting: Vec<String>,
}

impl Sink for Keeper {
    fn event(&mut self, event: &Event) {
        self.has_started |= matches!(event.kind, EventKind::FaultStarted { .. });
        match &event.kind {
            EventKind::FaultStarted { .. } if self.acts_once => self.session.stop(RunEnd::Completed),
            EventKind::FaultStarted { .. } => {
                let session = self.session.clone();
                let timeout = self.timeout;
                let is_awaited = self.is_awaited;
                let lasting = self.lasting.clone();
                tokio::spawn(async move {
                    match session.mark_active(timeout) {
                        Err(failure) => session.stop(RunEnd::failed(failure)),
                        // Nobody would know its id.
                        Ok(()) if is_awaited && !detached::confirm(lasting) => {
                            session.stop(RunEnd::Interrupted {
                                reason: "`create` was ended before it could print the id".to_owned(),
                            });
                        }
                        Ok(()) => {}
                    }
                });
            }
            // Such a fault is measured without ever having started, and there is nothing to keep.
            EventKind::FaultMeasured { effect, .. }
                if self.allows_no_effect && !self.has_started && !effect.landed && !self.found_nothing =>
            {
                self.found_nothing = true;
                self.session.stop(RunEnd::Completed);
            }
            EventKind::FaultMeasured { effect, .. } => self.lasting.clone_from(&effect.lasting),
            EventKind::FaultLost { reason, .. } => self.session.stop(RunEnd::failed(reason)),
            _ => {}
        }
    }
}
