//! What others know a container by, and a disconnect may cost it: its MAC addresses and its published ports.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::Value;

use super::snapshot::Snapshot;
use crate::docker_api::{SETS_MAC, Version};

/// From this API until `SETS_MAC`, a connect ignores the MAC address that it is given (Docker 25 to 29.2).
const IGNORES_MAC: Version = (1, 44);
/// From this API on, the engine draws MAC addresses at random and no longer derives them (Docker 28).
const RANDOM_MAC: Version = (1, 48);
/// From this API on, `Config.MacAddress` is not shown.
const HIDES_CONFIGURED_MAC: Version = (1, 52);

/// What becomes of a connection's MAC address when it is made again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MacFate {
    /// The address follows from the IP address, and must not be kept without that.
    Derived,
    Restored,
    /// The engine drew it, and draws another, as at each start of the container.
    Redrawn,
    /// Someone chose it, and the engine cannot set it again.
    Lost,
    /// The engine cannot set it again, and does not show whether someone chose it.
    MayBeLost,
}

/// Tells what becomes of a MAC address. `newest` is the engine's newest API, and `spoken` the one in which it showed
/// the container.
pub(super) fn mac_fate(
    container: &Snapshot,
    network: &str,
    connection: &Value,
    newest: Version,
    spoken: Version,
) -> MacFate {
    let mac = connection["MacAddress"].as_str().unwrap_or_default();
    let is_configured =
        container.0["Config"]["MacAddress"].as_str().is_some_and(|own| own.eq_ignore_ascii_case(mac));
    let address = connection["IPAddress"].as_str().and_then(|address| address.parse::<Ipv4Addr>().ok());
    let is_derived = address
        .map(|address| address.octets())
        .is_some_and(|[a, b, c, d]| mac == format!("02:42:{a:02x}:{b:02x}:{c:02x}:{d:02x}"));
    let mode = &container.0["HostConfig"]["NetworkMode"];
    let is_first_network = mode == network
        || (mode.is_string() && *mode == connection["NetworkID"])
        || (mode == "default" && network == "bridge");
    if mac.is_empty() || (is_derived && (!is_configured || newest < RANDOM_MAC)) {
        MacFate::Derived
    } else if spoken < IGNORES_MAC || spoken >= SETS_MAC {
        MacFate::Restored
    } else if is_configured || newest < RANDOM_MAC {
        MacFate::Lost
    } else if is_first_network && spoken < HIDES_CONFIGURED_MAC {
        MacFate::Redrawn
    } else {
        MacFate::MayBeLost
    }
}

fn bindings(ports: &Value) -> impl Iterator<Item = (&str, &str)> {
    ports.as_object().into_iter().flatten().flat_map(|(port, bindings)| {
        let on_host = bindings.as_array().into_iter().flatten();
        on_host.map(move |binding| (port.as_str(), binding["HostPort"].as_str().unwrap_or_default()))
    })
}

fn describe((port, on_host): (&str, &str)) -> String {
    format!("{on_host}->{port}")
}

/// The container's published ports, each written as `8080->80/tcp`.
pub(super) fn published_ports(container: &Snapshot) -> BTreeSet<String> {
    bindings(&container.0["NetworkSettings"]["Ports"]).map(describe).collect()
}

/// The published ports whose host number the engine chose. It chooses afresh at each connect, and cannot be told one.
pub(super) fn dynamic_ports(container: &Snapshot) -> BTreeSet<String> {
    let asked: BTreeSet<_> = bindings(&container.0["HostConfig"]["PortBindings"]).collect();
    bindings(&container.0["NetworkSettings"]["Ports"])
        .filter(|given| !asked.contains(given))
        .map(describe)
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mac_address_fares_as_its_engine_allows() {
        let derived = "02:42:0a:09:00:02";
        let other = "02:42:0a:09:00:63";
        for (newest, spoken, mac, configured, network, fate) in [
            (41, 41, derived, "", "first", MacFate::Derived),
            (41, 41, other, other, "first", MacFate::Restored),
            (47, 47, derived, "", "second", MacFate::Derived),
            (47, 47, other, "", "second", MacFate::Lost),
            (51, 48, other, other, "first", MacFate::Lost),
            (51, 48, other, "", "first", MacFate::Redrawn),
            (51, 48, other, "", "second", MacFate::MayBeLost),
            (53, 52, other, "", "first", MacFate::MayBeLost),
            (55, 54, other, "", "second", MacFate::Restored),
        ] {
            let container = Snapshot(
                json!({"Config": {"MacAddress": configured}, "HostConfig": {"NetworkMode": "first"}}),
            );
            let connection = json!({"MacAddress": mac, "IPAddress": "10.9.0.2"});
            assert_eq!(
                mac_fate(&container, network, &connection, (1, newest), (1, spoken)),
                fate,
                "1.{newest} {network}"
            );
        }
    }
}
