//! `PodChaos`.

use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;

use super::object::{Object, no_equivalent};
use super::selector::Selection;
use super::{Experiment, Kind, fault};

pub(super) const KIND: Kind = Kind {
    name: "PodChaos",
    schedule_key: "podChaos",
    keys: &["action", "containerNames", "gracePeriod"],
    translate,
};

fn translate(spec: Object, namespace: &Node, found: &mut Diagnostics) -> Option<Experiment> {
    let selection = Selection::read(spec, namespace, found);
    let action = spec.choice("action", &["pod-kill", "container-kill", "pod-failure"], found)?;
    let origin = spec.origin_of("action");
    let grace = spec.number::<u32>("gracePeriod", found).unwrap_or_default();
    let faults = match action {
        "pod-kill" => {
            spec.unused("containerNames", "on `pod-kill`", found);
            let params = match grace {
                0 => selection?.params().text("strategy", "force-delete"),
                _ => selection?.params().text("strategy", "delete").text("gracePeriod", &format!("{grace}s")),
            };
            vec![fault(action, "k8s.pod-kill", origin, params)]
        }
        "container-kill" => {
            if grace > 0 {
                spec.unused("gracePeriod", "on `container-kill`", found);
            }
            spec.needed("containerNames", found)?;
            let message =
                "Squall ends a container with TERM, where Chaos Mesh sends KILL, so it can shut down cleanly";
            found.warn(origin, message, "for a crash, use `action: pod-kill`");
            let selection = selection?;
            let containers = spec.texts("containerNames", found);
            let kill = |(name, node): &(&str, &Node)| {
                let name = if containers.len() > 1 { format!("{action}-{name}") } else { action.to_owned() };
                fault(&name, "k8s.container-kill", origin, selection.params().copy("container", Some(node)))
            };
            let faults: Vec<_> = containers.iter().map(kill).collect();
            selection.check_shared_by(&faults, "several `containerNames`", found);
            faults
        }
        _ => {
            let help = "to make pods unreachable for a time, use a `NetworkChaos` with `action: partition`";
            no_equivalent(origin, "`pod-failure`, which replaces a pod's images", help, found);
            return None;
        }
    };
    Some(Experiment { faults, acts_once: true, ..Experiment::default() })
}
