//! `DNSChaos`.

use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;

use super::object::{Object, no_equivalent};
use super::selector::Selection;
use super::{Experiment, Kind, fault};
use crate::fields::Fields;

pub(super) const KIND: Kind = Kind {
    name: "DNSChaos",
    schedule_key: "dnsChaos",
    keys: &["action", "patterns", "containerNames"],
    translate,
};

fn translate(spec: Object, namespace: &Node, found: &mut Diagnostics) -> Option<Experiment> {
    let selection = Selection::read(spec, namespace, found);
    let origin = spec.origin_of("action");
    if spec.choice("action", &["error", "random"], found) == Some("random") {
        let help = "Squall can make lookups fail, with `action: error`, but not answer them";
        no_equivalent(origin, "`action: random`", help, found);
    }
    if !spec.texts("patterns", found).iter().any(|(pattern, _)| *pattern == "*") {
        let help =
            "remove it to fail every lookup; an extending file can spare names with the fault's `except`";
        spec.refuse("patterns", help, found);
    }
    spec.refuse("containerNames", "remove it to fail the lookups of all the pod's containers", found);
    if !found.has_errors() {
        let message = "Squall rejects the packets of a lookup, where Chaos Mesh answers with `SERVFAIL`";
        found.warn(origin, message, "expect lookups to fail at once, but with another error");
    }
    let block = fault("dns", "dns.block", origin, Fields::at(origin).text("reject", "true"));
    Some(Experiment { faults: vec![block.put("in", selection?.scope())], ..Experiment::default() })
}
