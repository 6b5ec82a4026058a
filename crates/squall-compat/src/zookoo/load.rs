//! `load`: a burst of requests that begins with the fault.

use std::time::Duration;

use squall_core::diagnostic::Diagnostics;
use squall_core::document::Node;

use super::keys::Map;
use crate::fields::Fields;

/// The translated `load`, and how long it lasts.
pub(super) fn translate(
    top: Map,
    interval: Option<Duration>,
    found: &mut Diagnostics,
) -> Option<(Node, Duration)> {
    let load = top.map("load", &["vus", "duration", "skipTlsVerify", "requests"], found)?;
    let users = load.needed("vus", found);
    let duration = load.needed("duration", found).and_then(|_| load.positive("duration", found));
    if let Some(interval) = interval.filter(|interval| duration >= Some(*interval)) {
        load.outlasts("duration", interval, found);
    }
    if load.flag("skipTlsVerify", found) == Some(true) {
        let message = "`skipTlsVerify` cannot be honoured: certificates are always verified";
        found.warn(
            load.origin_of("skipTlsVerify"),
            message,
            "to trust a private CA, add it to the file that SSL_CERT_FILE names",
        );
    }
    let requests =
        load.needed_map("requests", &["url", "method", "interval", "body", "contentType"], found)?;
    requests.needed("method", found);
    requests.choice("method", &["GET", "POST"], found);
    let json = requests.get("body").map(|body| Node::scalar("application/json", &body.origin));
    let request = Fields::at(&requests.node.origin)
        .copy("url", requests.needed("url", found))
        .copy("method", requests.get("method"))
        .copy("body", requests.get("body"))
        .put(
            "headers",
            Fields::at(requests.origin_of("contentType"))
                .copy("Content-Type", requests.get("contentType").or(json.as_ref())),
        );
    let translated = Fields::at(&load.node.origin)
        .text("start", "inject")
        .text("timeout", "30s")
        .copy("vus", users)
        .copy("duration", load.get("duration"))
        .duration("interval", requests.positive("interval", found).unwrap_or(Duration::from_millis(100)))
        .put("requests", request);
    Some((translated.into(), duration?))
}
