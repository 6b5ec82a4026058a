//! Resolves every fault's target without changing anything, for `--dry-run` and ahead of a run.

use std::path::Path;

use squall_core::fault::{Resources, Site};
use squall_core::policy::{Grants, Need};
use squall_core::scenario::Scenario;
use squall_core::scenario::folders::Owner;
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use squall_lifecycle::resolve;

use crate::load::Generator;

pub struct PlannedFault {
    pub targets: Vec<String>,
    /// Grants that only the resolved targets show.
    pub needs: Vec<Need>,
    pub claims: Vec<String>,
}

/// One entry for each fault. A load tool that is missing is an error too. Policy is the caller's to apply.
pub async fn plan(
    scenario: &Scenario,
    folder: &Path,
    grants: &Grants,
    resources: &Resources,
) -> Result<Vec<PlannedFault>, Error> {
    Generator::check(scenario, &scenario.folders.of(Owner::Load, folder)).map_err(Error::failed)?;
    for probe in &scenario.probes {
        crate::probe::cluster::try_access(&probe.check, resources).await?;
    }
    let mut planned = Vec::new();
    for (index, fault) in scenario.outline.faults.iter().enumerate() {
        let site = site(scenario, index, folder, grants, resources);
        // A service, or an earlier fault, may yet start what it is aimed at.
        let may_match_later = !scenario.services.is_empty() || !fault.start.is_zero();
        let (targets, needs, claims) = match resolve(scenario.faults[index].fault.as_ref(), &site).await {
            Ok(plan) => (plan.targets, plan.needs, plan.claims),
            Err(error) if error.kind == ErrorKind::NoMatch && (fault.allow_no_effect || may_match_later) => {
                (vec![format!("nothing yet ({error})")], Vec::new(), Vec::new())
            }
            Err(error) => {
                let error = error.context(format!("fault {}", quote(&fault.name)));
                return Err(error.map_text(|text| scenario.redactor.redact(text)));
            }
        };
        let targets = targets.iter().map(|target| scenario.redactor.redact(target)).collect();
        planned.push(PlannedFault { targets, needs, claims });
    }
    Ok(planned)
}

pub(crate) fn site(
    scenario: &Scenario,
    fault: usize,
    folder: &Path,
    grants: &Grants,
    resources: &Resources,
) -> Site {
    Site {
        scope: scenario.faults[fault].scope.clone(),
        folder: scenario.folders.of(Owner::Fault(fault), folder),
        duration: scenario.outline.faults[fault].duration,
        ramp: scenario.outline.faults[fault].ramp.clone(),
        allowed_pids: grants.pids.clone(),
        resources: resources.clone(),
    }
}
