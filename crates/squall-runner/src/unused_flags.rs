//! Refuses a flag that names a cluster, pods or a container when no fault acts there.
//!
//! Whoever passed it meant a fault to act there, and the fault would act on this machine instead.

use squall_core::fault::{Scope, Surface};
use squall_core::policy::Grants;
use squall_core::scenario::ScenarioFault;

use crate::failure::{Failure, Result};
use crate::files::Loaded;
use crate::home::variable;

pub fn check_unused_flags(loaded: &[Loaded], grants: &Grants) -> Result<()> {
    let scenarios = || loaded.iter().map(|each| &each.scenario);
    let has_fault = |is_such: fn(&ScenarioFault) -> bool| {
        scenarios().flat_map(|each| &each.experiment.faults).any(is_such)
    };
    let places = || scenarios().flat_map(|each| each.environment.places());
    let has_cluster = scenarios().any(|each| each.uses_cluster());
    let is_in_pods = scenarios().any(|each| each.experiment.uses_agent_image())
        || places().any(|place| place.pods.is_some());
    let is_outside = has_fault(|fault| !fault.fault.declaration().uses_cluster);
    // The Helm chart always passes its own image, whatever its scenarios are.
    let has_agent_image = grants
        .agent_image
        .as_deref()
        .is_some_and(|image| variable("SQUALL_IMAGE").is_none_or(|own| own != image));
    let has_container = has_fault(|fault| {
        fault.scope.container.is_some() || fault.scope.is_in_docker() || fault.acts_on == Surface::Containers
    }) || places().any(Scope::is_in_docker);
    let (pods, container) = if grants.typed {
        ("`--in-pods SELECTOR`", "`--in-container NAME`")
    } else {
        ("`in: {pods: SELECTOR}`", "")
    };
    // A file's grants may be wider than its needs, but those of a typed fault can only be meant for that fault.
    let flags = [
        ("--context", grants.context.is_some() && !has_cluster, "a cluster", pods),
        ("--agent-image", has_agent_image && !is_in_pods && is_outside, "pods", pods),
        (
            "--allow-namespace",
            grants.typed && !grants.namespaces.is_empty() && !has_cluster,
            "a cluster",
            pods,
        ),
        ("--allow-node", grants.typed && !grants.nodes.is_empty() && !has_cluster, "a cluster", pods),
        (
            "--allow-container",
            grants.typed && !grants.containers.is_empty() && !has_container,
            "a container",
            container,
        ),
    ];
    match flags.into_iter().find(|(_, is_unused, ..)| *is_unused) {
        Some((flag, _, place, key)) => Err(Failure::refused(format!(
            "{flag} is given, but no fault acts in {place}"
        ))
        .help(format!("to act there, give the fault {key}; to act on this machine, leave out {flag}"))),
        None => Ok(()),
    }
}
