//! An environment that stays up while a search or a survey uses it, with its own record in the journal.

use std::sync::Arc;

use squall_core::event::RunEnd;
use squall_core::exit::Exit;
use squall_core::policy::Grants;
use squall_engine::{Purpose, SharedEnvironment};
use squall_journal::{RecordedEnd, RunType, SearchCommand, SearchRole, Status};

use crate::admission::Admission;
use crate::failure::{Failure, Result};
use crate::files::{Loaded, announce_commands};
use crate::invocation::Invocation;
use crate::notice::Notice;
use crate::random;
use crate::runner::Runner;
use crate::search::SearchRecord;
use crate::store::Session;

pub(crate) struct Stage {
    pub(crate) runner: Runner,
    pub(crate) session: Arc<Session>,
    pub(crate) environment: SharedEnvironment,
}

impl Stage {
    /// Admits the scenario, and starts its proxies and services. `search` is `None` for a survey.
    pub(crate) async fn open(
        invocation: &Invocation,
        loaded: &Loaded,
        grants: &Grants,
        seed: u64,
        search: Option<SearchCommand>,
    ) -> Result<Self> {
        let scenario = &loaded.scenario;
        let admission = Admission::open(invocation, grants.clone(), std::slice::from_ref(loaded)).await?;
        let admitted = admission.admit(loaded).await?;
        announce_commands(invocation, scenario);
        let runner = Runner::new(admission)?;
        let role = search.map(SearchRole::Search);
        let is_search = role.is_some();
        let session = runner.begin(random::new_id()?, RunType::Search, &scenario.experiment, role)?;
        let context = runner.context(&session, admitted, Purpose::Verdict, seed);
        let mut stage =
            Self { runner, session: session.clone(), environment: SharedEnvironment::new(scenario, context) };
        let start = async {
            session.mark_active(None)?;
            stage.environment.set_up().await.map_err(Failure::error)
        };
        match unless_stopped(&session, start).await.flatten() {
            Ok(()) => Ok(stage),
            Err(failure) => {
                if is_search {
                    stage.record().gave_up(&failure);
                }
                Err(stage.give_up(failure).await)
            }
        }
    }

    /// The journal's entry for the search that this environment belongs to.
    pub(crate) fn record(&self) -> SearchRecord {
        SearchRecord { store: self.runner.admission.store.clone(), key: self.session.key }
    }

    /// Stops the environment because of `failure`, and returns that with the exit code for both.
    pub(crate) async fn give_up(self, failure: Failure) -> Failure {
        let exit = self.tear_down(Some(failure.to_string())).await;
        failure.at_least(exit)
    }

    /// Stops the environment, and ends its record. The exit code says whether anything was left behind.
    pub(crate) async fn tear_down(self, error: Option<String>) -> Exit {
        let leftovers = self.environment.tear_down().await;
        for leftover in &leftovers {
            self.runner.invocation().notify(Notice::LeftBehind { run: &self.session.id, leftover });
        }
        self.session.end(&RecordedEnd { status: Status::Undone, error, verdict: None }).await;
        if leftovers.is_empty() { Exit::Success } else { Exit::LeftBehind }
    }
}

/// Gives up on `work` at a signal, a `halt` or a `destroy` of the session.
pub(crate) async fn unless_stopped<T>(session: &Session, work: impl Future<Output = T>) -> Result<T> {
    let mut requests = session.stop_requests();
    let stop = async { requests.wait_for(Option::is_some).await.ok().and_then(|stop| stop.clone()) };
    tokio::select! {
        biased;
        stop = stop => {
            let reason = match &stop {
                Some(RunEnd::Interrupted { reason }) => reason,
                _ => "by `squall destroy`",
            };
            Err(Failure::new(Exit::Interrupted, format!("interrupted ({reason})")))
        }
        result = work => Ok(result),
    }
}
