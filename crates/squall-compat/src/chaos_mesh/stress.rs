//! `StressChaos`.

use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;

use super::object::{Object, no_equivalent};
use super::selector::Selection;
use super::{Experiment, Kind, fault, units};
use crate::fields::Fields;

pub(super) const KIND: Kind = Kind {
    name: "StressChaos",
    schedule_key: "stressChaos",
    keys: &["stressors", "stressngStressors", "containerNames"],
    translate,
};

const NO_OPTIONS: &str = "remove it; Squall makes the load itself, and runs no program that takes options";

fn translate(spec: Object, namespace: &Node, found: &mut Diagnostics) -> Option<Experiment> {
    let selection = Selection::read(spec, namespace, found);
    if spec.given("stressngStressors").is_some() {
        spec.refuse("stressngStressors", "describe the load under `stressors`", found);
        return None;
    }
    spec.needed("stressors", found)?;
    let stressors = spec.object("stressors", &["cpu", "memory"], found)?;
    let hogs = [("cpu", cpu(stressors, found)), ("memory", memory(stressors, found))];
    let containers = spec.texts("containerNames", found);
    let selection = selection?;
    let mut faults = Vec::new();
    for (name, params) in hogs {
        let Some(params) = params else { continue };
        let hog =
            |called: &str| fault(called, &format!("{name}.hog"), stressors.origin_of(name), params.clone());
        if containers.is_empty() {
            faults.push(hog(name).put("in", selection.scope()));
        }
        for (container, node) in &containers {
            let called = if containers.len() > 1 { format!("{name}-{container}") } else { name.to_owned() };
            faults.push(hog(&called).put("in", selection.scope().copy("container", Some(node))));
        }
    }
    selection.check_shared_by(&faults, "several stressors or containers", found);
    Some(Experiment { faults, ..Experiment::default() })
}

fn cpu(stressors: Object, found: &mut Diagnostics) -> Option<Fields> {
    let cpu = stressors.object("cpu", &["workers", "load", "options"], found)?;
    cpu.refuse("options", NO_OPTIONS, found);
    if cpu.number::<u8>("load", found).is_some_and(|load| load < 100) {
        let message = "where a CPU limit gives each worker less than a core, `load` is a share of that part, \
            so the load is lighter than Chaos Mesh's";
        found.warn(cpu.origin_of("load"), message, "compare it with the load that the report measured");
    }
    let params = Fields::at(&cpu.node.origin).copy("workers", Some(cpu.needed("workers", found)?));
    Some(params.copy("percent", cpu.given("load")))
}

fn memory(stressors: Object, found: &mut Diagnostics) -> Option<Fields> {
    let memory = stressors.object("memory", &["workers", "size", "oomScoreAdj", "options"], found)?;
    memory.refuse("options", NO_OPTIONS, found);
    memory.refuse_unless_zero("oomScoreAdj", "remove it", found);
    // Chaos Mesh divides `size` among the workers, so their number does not change the total.
    if memory.needed_number::<u32>("workers", found) == Some(0) {
        found.error(memory.origin_of("workers"), "no worker would take memory", "write a number from 1");
    }
    let size: String = memory.needed_value("size", found)?;
    let origin = memory.origin_of("size");
    if size.ends_with('%') {
        let help = "write a size such as `256MB`; a scenario's `memory.hog` can fill a share of the limit with `upTo`";
        no_equivalent(origin, "a `size` that is a share of the node's memory", help, found);
        return None;
    }
    let bytes = found.value(origin, units::bytes(&size))?;
    Some(Fields::at(origin).text("size", &format!("{bytes}B")))
}
