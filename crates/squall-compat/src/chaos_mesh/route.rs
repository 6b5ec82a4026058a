//! Which packets a `NetworkChaos` affects, and in which pods Squall acts on them.
//!
//! Chaos Mesh can draw some of the pods at both ends. A fault of Squall's draws only among the pods that it acts in, and
//! its peers are all the pods of a selector. So the fault goes to the end that is drawn.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;
use squall_core::words::quote;

use super::object::{Object, no_equivalent};
use super::selector::Selection;
use crate::fields::Fields;

const USUAL_DEVICE: &str = "eth0";

/// The packets that some pods exchange with some peers.
pub(super) struct Route {
    /// The pods in which the fault acts.
    pub(super) home: Selection,
    /// Whether `home` is the object's `target`, and not its own selector.
    is_in_target: bool,
    /// What tells this route's faults from those of the other route, if there are two.
    pub(super) suffix: &'static str,
    /// As seen from `home`.
    direction: &'static str,
    interface: String,
    peers: Vec<Node>,
    port: Option<u16>,
}

impl Route {
    /// Whether the fault acts on packets as they arrive in `home`.
    pub(super) fn takes_arrivals(&self) -> bool {
        self.direction != "out"
    }

    /// Adds the parameters that choose this route's packets.
    pub(super) fn narrow(&self, params: Fields) -> Fields {
        let mut params = params.text("direction", self.direction).text("interface", &self.interface);
        if !self.peers.is_empty() {
            params = params.list("peers", self.peers.iter().cloned());
        }
        match self.port {
            Some(port) => params.text("ports", &port.to_string()),
            None => params,
        }
    }
}

pub(super) fn routes(
    spec: Object,
    is_partition: bool,
    namespace: &Node,
    found: &mut Diagnostics,
) -> Option<Vec<Route>> {
    let source = Selection::read(spec, namespace, found);
    if spec.node.get("target").is_none() {
        spec.refuse_blank("target", "give it a `selector` and a `mode`, or remove it", found);
        spec.refuse_blank("externalTargets", "list addresses, or remove it to affect every peer", found);
    }
    let target = spec.object("target", &["selector", "mode", "value"], found);
    let target = target.map(|target| Selection::read(target, namespace, found));
    let (addresses, port) = external_targets(spec, found);
    let direction = match spec.given("direction") {
        Some(_) => spec.choice("direction", &["to", "from", "both"], found)?,
        None => "to",
    };
    if !is_partition && direction != "to" && (target.is_none() || !addresses.is_empty()) {
        let message = format!("`direction: {direction}` needs a `target`, and takes no `externalTargets`");
        found.error(spec.origin_of("direction"), message, "only `partition` can do without; write `to`");
    }
    let [at_source, at_target] = match direction {
        "to" => ["out", "in"],
        "from" => ["in", "out"],
        _ => ["both", "both"],
    };
    let (device, target_device) = (device(spec, "device", found), device(spec, "targetDevice", found));
    let source = source?;
    let mut in_source = Route {
        home: source.clone(),
        is_in_target: false,
        suffix: "",
        direction: at_source,
        interface: device,
        peers: addresses,
        port,
    };
    let Some(target) = target else {
        spec.unused("targetDevice", "without `target`", found);
        return Some(vec![in_source]);
    };
    let target = target?;
    let is_symmetric = source.is_same_as(&target) && in_source.interface == target_device;
    let has_addresses = !in_source.peers.is_empty();
    in_source.peers.push(target.as_peer());
    let in_target = Route {
        home: target,
        is_in_target: true,
        suffix: "",
        direction: at_target,
        interface: target_device,
        peers: vec![source.as_peer()],
        port: None,
    };
    let routes = match (&source.count, &in_target.home.count) {
        _ if port.is_some() => {
            let what = "`externalTargets` with a port beside a `target`";
            no_equivalent(spec.origin_of("externalTargets"), what, "give each its own object", found);
            None
        }
        (count, Some(drawn)) if count.is_some() || has_addresses => {
            let other = if has_addresses {
                "beside `externalTargets`"
            } else {
                "for both the pods and their `target`"
            };
            let what = format!("a `mode` other than `all` {other}");
            no_equivalent(&drawn.origin, &what, "write `mode: all` here, or name one pod with `pods`", found);
            None
        }
        (_, Some(_)) => Some(vec![in_target]),
        (Some(_), _) => Some(vec![in_source]),
        // With a free choice, packets are shaped as they leave, which is what Chaos Mesh does.
        _ if is_partition || direction == "to" => Some(vec![in_source]),
        _ if direction == "from" || is_symmetric => Some(vec![Route { direction: "out", ..in_target }]),
        _ if source.overlaps(&in_target.home) => {
            let what = "`direction: both` between selectors that share pods";
            let help =
                "those pods would get two faults; write `to` or `from`, or select other pods in `target`";
            no_equivalent(spec.origin_of("direction"), what, help, found);
            None
        }
        _ => Some(vec![
            Route { direction: "out", suffix: "-to", ..in_source },
            Route { direction: "out", suffix: "-from", ..in_target },
        ]),
    }?;
    // Two routes are one at each end, each on its own device.
    if let [only] = routes.as_slice() {
        check_devices(spec, only, is_partition, direction, found);
    }
    Some(routes)
}

/// Reports the devices that an object's only route cannot honour. `direction` is the object's own.
fn check_devices(spec: Object, route: &Route, is_partition: bool, direction: &str, found: &mut Diagnostics) {
    // Chaos Mesh shapes packets at their sender, and cuts them at both ends.
    let has_changed_ends = if is_partition { route.is_in_target } else { route.takes_arrivals() };
    if has_changed_ends {
        for key in ["device", "targetDevice"] {
            if device(spec, key, &mut Diagnostics::default()) != USUAL_DEVICE {
                let what = format!("this `{key}` when a `mode` moves the fault to the other end");
                let help = "write `mode: all` for both the pods and their `target`";
                no_equivalent(spec.origin_of(key), &what, help, found);
            }
        }
    } else if is_partition {
        if let Some(unused) = spec.given("targetDevice") {
            let message =
                "`targetDevice` is not used, because Squall cuts the packets in the selector's pods";
            found.warn(&unused.origin, message, "remove it, and name the device of those pods with `device`");
        }
    } else if direction != "both" {
        let key = if route.is_in_target { "device" } else { "targetDevice" };
        spec.unused(key, &format!("with `direction: {direction}`"), found);
    }
}

/// A device's name, without the `@if12` that `ip link` prints after it.
fn device(spec: Object, key: &str, found: &mut Diagnostics) -> String {
    let written: Option<String> = spec.value(key, found);
    written.as_deref().and_then(|name| name.split('@').next()).unwrap_or(USUAL_DEVICE).to_owned()
}

/// The addresses and blocks of `externalTargets`, and the port that they all have, if any.
fn external_targets(spec: Object, found: &mut Diagnostics) -> (Vec<Node>, Option<u16>) {
    let mut ports = BTreeSet::new();
    let mut peers = Vec::new();
    for (text, node) in spec.texts("externalTargets", found) {
        let Some((network, port)) = split_port(text) else {
            let help =
                "write an address or a block, such as `192.0.2.0/24`; Squall looks up no host names here";
            no_equivalent(&node.origin, &format!("{} in `externalTargets`", quote(text)), help, found);
            continue;
        };
        ports.insert(port);
        peers.push(Node::scalar(&network, &node.origin));
    }
    if ports.len() > 1 {
        let help = "give them all the same port or none, or give each port its own object";
        no_equivalent(
            spec.origin_of("externalTargets"),
            "`externalTargets` with different ports",
            help,
            found,
        );
    }
    (peers, ports.pop_first().flatten())
}

/// An address or a block, and the port after it. `None` if the text is neither.
fn split_port(text: &str) -> Option<(String, Option<u16>)> {
    let is_network = |text: &str| {
        let (address, bits) = text.split_once('/').unwrap_or((text, "0"));
        address.parse::<IpAddr>().is_ok() && bits.parse::<u8>().is_ok()
    };
    if is_network(text) {
        return Some((text.to_owned(), None));
    }
    let (network, port) = match text.parse::<SocketAddr>() {
        Ok(socket) => (socket.ip().to_string(), socket.port()),
        Err(_) => {
            let (network, port) = text.rsplit_once(':').filter(|(network, _)| is_network(network))?;
            (network.to_owned(), port.parse().ok()?)
        }
    };
    Some((network, Some(port).filter(|port| *port != 0)))
}
