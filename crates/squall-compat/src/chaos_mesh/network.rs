//! `NetworkChaos`: what happens to the packets. [`route`](super::route) says which packets those are.

use squall_core::diagnostic::{Diagnostics, Origin};
use squall_core::document::Node;
use squall_core::units::Dur;

use super::object::{Object, no_equivalent};
use super::route::routes;
use super::{Experiment, Kind, fault, units};
use crate::fields::Fields;

pub(super) const KIND: Kind = Kind {
    name: "NetworkChaos",
    schedule_key: "networkChaos",
    keys: &[
        "action",
        "direction",
        "target",
        "externalTargets",
        "device",
        "targetDevice",
        "delay",
        "loss",
        "duplicate",
        "corrupt",
        "rate",
        "bandwidth",
    ],
    translate,
};

const ACTIONS: [&str; 7] = ["delay", "loss", "duplicate", "corrupt", "netem", "partition", "bandwidth"];
/// Chaos Mesh applies all of these that are given, whichever of them `action` names.
const NETEM_KEYS: [&str; 5] = ["delay", "loss", "duplicate", "corrupt", "rate"];

/// One thing that is done to packets.
struct Treatment {
    /// The name of the kind after `net.`.
    name: &'static str,
    origin: Origin,
    params: Fields,
}

impl Treatment {
    fn new(name: &'static str, origin: &Origin) -> Self {
        Self { name, origin: origin.clone(), params: Fields::at(origin) }
    }

    fn with(self, key: &str, value: Node) -> Self {
        Self { params: self.params.put(key, value), ..self }
    }

    /// Copies a number that has the same name in Squall, unless it is so low that it changes nothing.
    fn copy_above(self, owner: Object, key: &str, neutral: f64, found: &mut Diagnostics) -> Self {
        let matters =
            owner.number::<f64>(key, found).is_some_and(|number| !(0.0..=neutral).contains(&number));
        match owner.given(key).filter(|_| matters) {
            Some(value) => self.with(key, value.clone()),
            None => self,
        }
    }
}

fn translate(spec: Object, namespace: &Node, found: &mut Diagnostics) -> Option<Experiment> {
    let action = spec.choice("action", &ACTIONS, found)?;
    let used: &[&str] = match action {
        "partition" => &[],
        "bandwidth" => &["bandwidth"],
        _ => &NETEM_KEYS,
    };
    for key in NETEM_KEYS.iter().chain(&["bandwidth"]).filter(|key| !used.contains(key)) {
        spec.unused(key, &format!("with `action: {action}`"), found);
    }
    let treatments = match action {
        "partition" => vec![Treatment::new("partition", spec.origin_of("action"))],
        "bandwidth" => bandwidth(spec, found).into_iter().collect(),
        _ => netem(spec, found),
    };
    let mut faults = Vec::new();
    for route in routes(spec, action == "partition", namespace, found)? {
        if let Some(cap) = treatments.iter().find(|each| each.name == "bandwidth" && route.takes_arrivals()) {
            let help = "Chaos Mesh caps each sender, and here all senders would share one cap; write \
                `mode: all` for the pods that receive";
            no_equivalent(&cap.origin, "a `rate` on packets to pods that a `mode` draws", help, found);
        }
        let placed: Vec<Fields> = (treatments.iter())
            .map(|Treatment { name, origin, params }| {
                let called = format!("{name}{}", route.suffix);
                let fault = fault(&called, &format!("net.{name}"), origin, route.narrow(params.clone()));
                fault.put("in", route.home.scope())
            })
            .collect();
        route.home.check_shared_by(&placed, "several effects", found);
        faults.extend(placed);
    }
    Some(Experiment { faults, ..Experiment::default() })
}

fn netem(spec: Object, found: &mut Diagnostics) -> Vec<Treatment> {
    let mut treatments: Vec<_> = delay(spec, found).into_iter().collect();
    treatments.extend(["loss", "duplicate", "corrupt"].into_iter().filter_map(|key| share(spec, key, found)));
    treatments.extend(spec.object("rate", &["rate"], found).and_then(|rate| cap(rate, found)));
    let mut shaping = treatments.iter().filter(|treatment| treatment.name != "loss");
    if let (Some(first), Some(second)) = (shaping.next(), shaping.next()) {
        let what = format!("`{}` and `{}` on the same packets", first.name, second.name);
        no_equivalent(&second.origin, &what, "keep one of them; only `loss` goes with another", found);
    }
    if treatments.is_empty() && !found.has_errors() {
        let help = "add `delay`, `loss`, `duplicate`, `corrupt` or `rate`, with a value above zero";
        found.error(spec.origin_of("action"), "this changes no packet", help);
    }
    treatments
}

/// Reads `loss`, `duplicate`, `corrupt` or `reorder`, each of which has its percentage under its own name.
fn share(owner: Object, key: &'static str, found: &mut Diagnostics) -> Option<Treatment> {
    let known = [key, "correlation", "gap"];
    let share = owner.object(key, if key == "reorder" { &known } else { &known[..2] }, found)?;
    share.needed_number::<f64>(key, found).filter(|percent| *percent != 0.0)?;
    let treatment = Treatment::new(key, &share.node.origin).with("percent", share.given(key)?.clone());
    // To `tc`, a gap of 0 and one of 1 both mean that any packet may go ahead.
    Some(treatment.copy_above(share, "correlation", 0.0, found).copy_above(share, "gap", 1.0, found))
}

fn delay(spec: Object, found: &mut Diagnostics) -> Option<Treatment> {
    let delay = spec.object("delay", &["latency", "jitter", "correlation", "reorder"], found)?;
    let jitter = delay.value::<Dur>("jitter", found).unwrap_or_default().0;
    let reorder = share(delay, "reorder", found);
    let latency = delay.needed_value::<Dur>("latency", found)?.0;
    let origin = delay.origin_of("latency");
    if jitter.is_zero() {
        if delay.number::<f64>("correlation", found).is_some_and(|percent| percent != 0.0) {
            delay.unused("correlation", "without `jitter`", found);
        }
        if latency.is_zero() {
            if reorder.is_some() {
                let help = "packets overtake only those that are delayed, so write a `latency` above zero";
                no_equivalent(origin, "`reorder` with a `latency` of zero", help, found);
            }
            return None;
        }
        let treatment = reorder.unwrap_or_else(|| Treatment::new("delay", &delay.node.origin));
        return Some(treatment.with("delay", units::duration(latency, origin)));
    }
    let at = delay.origin_of("jitter");
    if reorder.is_some() {
        no_equivalent(at, "`jitter` together with `reorder`", "keep one of them", found);
    } else if jitter > latency {
        no_equivalent(at, "a `jitter` above the `latency`", "make it no longer than `latency`", found);
    }
    // Chaos Mesh's jitter goes both ways, and Squall's only adds.
    let least = units::duration(latency.checked_sub(jitter)?, origin);
    let spread = units::duration(2 * jitter, at);
    let treatment = Treatment::new("delay", &delay.node.origin).with("delay", least).with("jitter", spread);
    Some(treatment.copy_above(delay, "correlation", 0.0, found))
}

fn bandwidth(spec: Object, found: &mut Diagnostics) -> Option<Treatment> {
    let bucket =
        spec.needed_object("bandwidth", &["rate", "limit", "buffer", "peakrate", "minburst"], found)?;
    for key in ["peakrate", "minburst"] {
        bucket.refuse_unless_zero(key, "remove it; Squall has one rate", found);
    }
    // Chaos Mesh requires these two, so to refuse them would be to refuse the action.
    if let Some(size) = bucket.given("limit").or(bucket.given("buffer")) {
        let message = "`limit` and `buffer` are not applied, because Squall sizes the queue from `rate`";
        found.warn(&size.origin, message, "expect the same rate, but other bursts and drops");
    }
    cap(bucket, found)
}

fn cap(owner: Object, found: &mut Diagnostics) -> Option<Treatment> {
    let rate: String = owner.needed_value("rate", found)?;
    let origin = owner.origin_of("rate");
    let rate = found.value(origin, units::bytes_per_second(&rate))?;
    Some(Treatment::new("bandwidth", origin).with("rate", Node::scalar(&format!("{rate}B/s"), origin)))
}
