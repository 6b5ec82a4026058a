//! Decides whether a scenario may run. This is the only place that makes an [`Admitted`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use squall_core::fault::{Resources, Reversal};
use squall_core::policy::{Grants, Need};
use squall_core::scenario::Scenario;
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use squall_engine::{PlannedFault, SharedEnvironment};
use squall_k8s::Access;
use squall_redirect::PlannedRedirect;

use crate::failure::{Failure, Result};
use crate::files::{Loaded, check_policy};
use crate::home::Home;
use crate::invocation::Invocation;
use crate::notice::Notice;
use crate::store::{Store, held_by};
use crate::unused_flags::check_unused_flags;

pub const ONLY_PLANNED: &str = "it has `dryRun: true`, so it is only planned: no faults and no load";

/// The grants of one command, with the journal in which the claims of other runs are found.
#[derive(Clone)]
pub struct Admission {
    pub store: Arc<Store>,
    pub grants: Grants,
}

/// A scenario that has passed admission, and may be run.
#[derive(Clone, Copy)]
pub struct Admitted<'a> {
    loaded: &'a Loaded,
}

/// Proof of admission that a command hands to the background process which it starts for the same scenario.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    grants: Grants,
}

impl<'a> Admitted<'a> {
    pub fn loaded(self) -> &'a Loaded {
        self.loaded
    }
}

impl Admission {
    /// Refuses what the files alone show to be forbidden, opens the journal, and cleans up after dead runners.
    pub async fn open(invocation: &Invocation, grants: Grants, scenarios: &[Loaded]) -> Result<Self> {
        let admission = Self::open_untidied(invocation, grants, scenarios)?;
        admission.store.tidy().await?;
        Ok(admission)
    }

    /// Like `open`, for a caller that calls `Store::tidy` itself, once it handles signals.
    pub fn open_untidied(invocation: &Invocation, grants: Grants, scenarios: &[Loaded]) -> Result<Self> {
        check_unused_flags(scenarios, &grants)?;
        check_policy(invocation, scenarios, &grants)?;
        Ok(Self { store: Store::open(invocation)?, grants })
    }

    /// Refuses a scenario that policy, a halt or another run's claim forbids, before any part of it starts.
    pub async fn admit<'a>(&self, loaded: &'a Loaded) -> Result<Admitted<'a>> {
        self.admit_into(None, loaded).await
    }

    /// Like `admit`, for a scenario whose environment may already be up.
    pub(crate) async fn admit_into<'a>(
        &self,
        shared: Option<&SharedEnvironment>,
        loaded: &'a Loaded,
    ) -> Result<Admitted<'a>> {
        let Self { store, grants } = self;
        let scenario = &loaded.scenario;
        check_policy(&store.invocation, std::slice::from_ref(loaded), grants)?;
        if scenario.awaits_command {
            let name = quote(&scenario.experiment.name);
            return Err(Failure::error(format!("{name} has a proxy with no `listen`, and no command to run under its faults"))
                .help("put the command after `--`, as in `squall run FILE -- pytest`; or add `services` and `probes`"));
        }
        if store.control.is_halted() {
            return Err(
                Failure::refused("Squall is halted, and refuses new faults").help("run `squall resume`")
            );
        }
        let plans = plan_in(shared, loaded, grants).await;
        // A shared environment has moved its proxies in already.
        let redirects = if shared.is_none() { plan_redirects(loaded, grants).await } else { Ok(Vec::new()) };
        let declared = scenario.needs.iter().map(|(need, _)| need);
        let needs: Vec<Need> =
            declared.chain(plans.iter().flatten().flat_map(|plan| &plan.needs)).cloned().collect();
        // A halt is the reason to give, whatever else is wrong.
        match Access::new(grants).refuse_if_halted(&needs).await {
            Ok(hidden) => {
                hidden.iter().for_each(|namespace| store.invocation.notify_of_hidden_halt(namespace))
            }
            Err(error) if plans.is_ok() || error.kind == ErrorKind::Unsafe => return Err(error.into()),
            Err(_) => {}
        }
        if let Err(Error { kind: ErrorKind::Occupied { claim }, message, .. }) = &plans
            && let Some(id) = store.with(|journal| journal.claimant(std::slice::from_ref(claim)))?
        {
            return Err(held_by(&id).context(message).into());
        }
        for (fault, planned) in scenario.experiment.faults.iter().zip(plans?) {
            let label = format!("fault {}", quote(&fault.outline.name));
            let refuse = |error: Error| error.context(&label).redacted(&scenario.redactor);
            grants.check(&planned.needs).map_err(refuse)?;
            if let Some(id) = store.with(|journal| journal.claimant(&planned.claims))? {
                return Err(refuse(held_by(&id)).into());
            }
            tracing::debug!(targets = ?planned.targets, "{label} has its grants, and no other run claims its targets");
        }
        check_redirects(&redirects?, loaded, grants)?;
        let takes_leases = !scenario.commands.is_empty()
            || scenario.experiment.faults.iter().any(|fault| fault.outline.reversal == Reversal::Leased);
        if takes_leases && squall_os::takes_namespace_down() {
            store.invocation.notify(Notice::WatchdogCannotOutlive);
        }
        tracing::info!("admitted {}", quote(&scenario.experiment.name));
        Ok(Admitted { loaded })
    }

    pub fn hand_over(&self, _: Admitted<'_>) -> Handover {
        Handover { grants: self.grants.clone() }
    }
}

impl Handover {
    /// In the background process: takes up the admission. `loaded` is the scenario that was admitted, read again.
    pub fn take_up(self, store: Arc<Store>, loaded: &Loaded) -> (Admission, Admitted<'_>) {
        (Admission { store, grants: self.grants }, Admitted { loaded })
    }
}

/// Resolves a scenario's targets. It changes nothing, and does not need the journal.
pub async fn plan(loaded: &Loaded, grants: &Grants) -> Result<Vec<PlannedFault>, Error> {
    plan_in(None, loaded, grants).await
}

/// Resolves the containers and pods that the scenario's proxies move into. It changes nothing.
pub async fn plan_redirects(loaded: &Loaded, grants: &Grants) -> Result<Vec<PlannedRedirect>, Error> {
    let Scenario { environment, redactor, .. } = &loaded.scenario;
    match squall_redirect::plan(environment, grants, &resources(loaded, grants)).await {
        // A service may yet start them. Their grants are then checked as the proxies move in.
        Err(error) if error.kind == ErrorKind::NoMatch && !environment.services.is_empty() => Ok(Vec::new()),
        planned => planned.map_err(|error| error.redacted(redactor)),
    }
}

pub(crate) fn check_redirects(
    redirects: &[PlannedRedirect],
    loaded: &Loaded,
    grants: &Grants,
) -> Result<(), Error> {
    let allowed = grants.check(redirects.iter().flat_map(|redirect| &redirect.needs));
    allowed.map_err(|error| error.redacted(&loaded.scenario.redactor))
}

async fn plan_in(
    shared: Option<&SharedEnvironment>,
    loaded: &Loaded,
    grants: &Grants,
) -> Result<Vec<PlannedFault>, Error> {
    // A login may take longer than finding a target is given. A missing grant is left for the plan to report.
    if loaded.scenario.uses_cluster()
        && let Err(error) = Access::new(grants).log_in().await
        && error.kind == ErrorKind::Failed
    {
        return Err(error);
    }
    let awaits_services = shared.is_none() && !loaded.scenario.environment.services.is_empty();
    let resources = shared.map_or_else(|| resources(loaded, grants), SharedEnvironment::resources);
    squall_engine::plan(&loaded.scenario, awaits_services, &loaded.folder, grants, &resources).await
}

/// Does all that is done with a scenario that has `dryRun`: plans it and checks its grants. Returns its targets.
pub async fn rehearse(loaded: &Loaded, grants: &Grants) -> Result<Vec<String>> {
    let faults = plan(loaded, grants).await?;
    let allowed = faults.iter().try_for_each(|fault| grants.check(&fault.needs));
    allowed.map_err(|error| error.redacted(&loaded.scenario.redactor))?;
    let redirects = plan_redirects(loaded, grants).await?;
    check_redirects(&redirects, loaded, grants)?;
    let of_redirects = redirects.into_iter().flat_map(|redirect| redirect.targets);
    Ok(of_redirects.chain(faults.into_iter().flat_map(|fault| fault.targets)).collect())
}

/// What the scenario's faults may use besides its own environment.
pub(crate) fn resources(loaded: &Loaded, grants: &Grants) -> Resources {
    Resources {
        cluster: Some(Arc::new(Access::new(grants))),
        state_folder: Home::locate().ok(),
        grants: grants.clone(),
        ..loaded.resources.clone()
    }
}
