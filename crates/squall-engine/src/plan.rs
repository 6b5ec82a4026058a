//! Resolves every fault's target without changing anything, for `--dry-run` and ahead of a run.

use std::path::Path;

use squall_core::fault::{Resources, Site};
use squall_core::policy::{Grants, Need};
use squall_core::scenario::{Scenario, ScenarioFault};
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use squall_lifecycle::resolve;

use crate::load::Generator;

pub struct PlannedFault {
    pub targets: Vec<String>,
    /// The needs that became known only when the targets were resolved.
    pub needs: Vec<Need>,
    pub claims: Vec<String>,
}

/// Returns one entry for each fault. A load tool that is missing is an error too. The caller applies policy.
///
/// `awaits_services` says that the scenario has services which are not running yet.
pub async fn plan(
    Scenario { experiment, redactor, .. }: &Scenario,
    awaits_services: bool,
    folder: &Path,
    grants: &Grants,
    resources: &Resources,
) -> Result<Vec<PlannedFault>, Error> {
    Generator::check(experiment, folder)?;
    Generator::check_route(experiment, grants, resources).await?;
    for probe in &experiment.probes {
        crate::probe::cluster::try_access(&probe.check, resources).await?;
    }
    let mut planned = Vec::new();
    for entry @ ScenarioFault { outline: fault, .. } in &experiment.faults {
        let site = site(entry, folder, grants, resources);
        // A service, or an earlier fault, may yet start this fault's target.
        let may_match_later = awaits_services || !fault.start.is_zero();
        let (targets, needs, claims) = match resolve(entry.fault.as_ref(), &site).await {
            Ok(plan) => (plan.targets, plan.needs, plan.claims),
            Err(error) if error.kind == ErrorKind::NoMatch && (fault.allow_no_effect || may_match_later) => {
                (vec![format!("nothing yet ({error})")], Vec::new(), Vec::new())
            }
            Err(error) => {
                let error = error.context(format!("fault {}", quote(&fault.name)));
                return Err(error.redacted(redactor));
            }
        };
        let targets = targets.iter().map(|target| redactor.redact(target)).collect();
        planned.push(PlannedFault { targets, needs, claims });
    }
    Ok(planned)
}

pub(crate) fn site(entry: &ScenarioFault, folder: &Path, grants: &Grants, resources: &Resources) -> Site {
    Site {
        scope: entry.scope.clone(),
        folder: entry.folder.or(folder),
        duration: entry.outline.duration,
        ramp: entry.outline.ramp.clone(),
        allows_no_effect: entry.outline.allow_no_effect,
        allowed_pids: grants.pids.clone(),
        resources: resources.clone(),
    }
}
