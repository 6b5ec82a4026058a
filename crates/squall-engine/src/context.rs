//! What a run needs besides its scenario.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use squall_core::event::RunEnd;
use squall_core::fault::{Holder, Leases, Ledger, Resources};
use squall_core::policy::Grants;
use squall_core::scenario::folders::Folder;
use squall_core::secrets::Redactor;
use squall_intercept::Redirector;
use squall_lifecycle::Queries;
use tokio::sync::watch;

#[derive(Clone)]
pub struct RunContext {
    pub run_id: String,
    pub purpose: Purpose,
    pub seed: u64,
    /// The scenario's folder.
    pub folder: PathBuf,
    pub grants: Grants,
    pub redactor: Redactor,
    pub ledger: Arc<dyn Ledger>,
    /// How long the run is planned to last. The leases of its services and commands are overdue after that.
    pub term: Option<Duration>,
    /// Variables that are added to the environment of services and probe commands.
    pub env: Vec<(String, OsString)>,
    /// What faults may use besides the scenario's own proxies and services.
    pub resources: Resources,
    /// Moves proxies into containers and pods. A scenario that has such a proxy cannot run without it.
    pub redirector: Option<Arc<dyn Redirector>>,
    pub echo: Echo,
    /// Tells the person at once what Squall changes in a program's environment.
    pub announce: Arc<dyn Fn(&str) + Send + Sync>,
    /// Asks the faults for new measurements, which go to the sink.
    pub queries: Queries,
    /// Holds a value once the run must end early. `RunEnd::Completed` requests an early end that counts as a normal
    /// one.
    pub stop: watch::Receiver<Option<RunEnd>>,
}

/// Where the output of the scenario's command goes, besides its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Echo {
    #[default]
    Nowhere,
    /// Its stdout and stderr go to Squall's own.
    Through,
    /// Both go to Squall's stderr, because stdout is for JSON.
    ToStderr,
}

/// Why a run is made, which decides how long it goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The run goes through every phase, and is judged.
    Verdict,
    /// The run is a trial of a search.
    Trial {
        /// The faults start even if most of the baseline failed, as in a search for the rate that is too high.
        tolerates_unhealthy_baseline: bool,
        extent: Extent,
    },
    /// The run holds one fault that was created by hand, so nothing waits to judge how its target recovers.
    ByHand,
}

/// How much of its planned time a trial takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Inject ends after a few samples, and there is no recover phase.
    Quick {
        /// Only the samples that start once every fault has landed count towards those few.
        awaits_landing: bool,
    },
    /// The faults last as planned.
    Ordinary {
        /// The trial ends as soon as a hypothesis can no longer hold.
        ends_early: bool,
        /// There is a recover phase even if only the death of a service could show in it.
        watches_services: bool,
    },
}

impl Purpose {
    pub(crate) fn extent(self) -> Option<Extent> {
        if let Self::Trial { extent, .. } = self { Some(extent) } else { None }
    }

    pub(crate) fn is_quick(self) -> bool {
        matches!(self.extent(), Some(Extent::Quick { .. }))
    }
}

impl RunContext {
    /// A copy of the context for one entry, which may have been inherited from a file in another folder.
    pub(crate) fn in_folder(&self, folder: &Folder) -> Self {
        Self { folder: folder.or(&self.folder), ..self.clone() }
    }

    /// The handle with which `holder` takes leases that last until the run is over.
    pub(crate) fn leases(&self, holder: Holder) -> Leases {
        Leases::new(self.ledger.clone(), holder, self.term)
    }

    /// Resolves once the run is to end early.
    pub(crate) async fn interrupted(&self) -> RunEnd {
        let mut stop = self.stop.clone();
        let end = stop.wait_for(Option::is_some).await.ok().and_then(|end| end.clone());
        match end {
            Some(end) => end,
            None => std::future::pending().await,
        }
    }
}
