//! `HTTPChaos`, which becomes a proxy in front of a port of the pods, and faults on that proxy.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, Value};
use squall_core::units::Dur;

use super::object::{Object, no_equivalent};
use super::selector::Selection;
use super::{Experiment, Kind, fault};
use crate::fields::Fields;

pub(super) const KIND: Kind = Kind {
    name: "HTTPChaos",
    schedule_key: "httpChaos",
    keys: &[
        "target",
        "port",
        "path",
        "method",
        "code",
        "request_headers",
        "response_headers",
        "abort",
        "delay",
        "replace",
        "patch",
        "tls",
    ],
    translate,
};

const PROXY: &str = "pods";
const REPLACE_KEYS: [&str; 6] = ["code", "body", "headers", "path", "method", "queries"];

fn translate(spec: Object, namespace: &Node, found: &mut Diagnostics) -> Option<Experiment> {
    let selection = Selection::read(spec, namespace, found);
    let port = spec.needed("port", found);
    spec.refuse("tls", "Squall can fault only plain HTTP in a pod", found);
    spec.refuse("patch", "to send another body, write it whole under `replace`", found);
    let is_response = spec.choice("target", &["Request", "Response"], found)? == "Response";
    for key in ["code", "response_headers"] {
        if is_response {
            spec.refuse(key, "choose the calls by `path`, `method` or `request_headers`", found);
        } else {
            spec.unused(key, "with `target: Request`", found);
        }
    }
    let params = common_params(spec, found);
    let mut faults = Vec::new();
    if spec.value("abort", found) == Some(true) {
        spec.unused("delay", "beside `abort`", found);
        spec.unused("replace", "beside `abort`", found);
        let kind = if is_response { "http.lost-response" } else { "http.reset" };
        faults.push(fault("abort", kind, spec.origin_of("abort"), params));
    } else {
        if spec.value::<Dur>("delay", found).is_some() {
            let at = if is_response { "response" } else { "request" };
            let params = params.clone().copy("delay", spec.given("delay")).text("at", at);
            faults.push(fault("delay", "http.latency", spec.origin_of("delay"), params));
        }
        if is_response {
            faults.extend(replacement(spec, params, found));
        } else {
            spec.refuse("replace", "Squall can replace parts of a response, but not of a request", found);
        }
    }
    if faults.is_empty() && !found.has_errors() {
        found.error(&spec.node.origin, "this changes no call", "add `abort: true`, `delay` or `replace`");
    }
    if !found.has_errors() {
        warn_of_spared_probes(spec, found);
    }
    let proxy = Fields::at(spec.origin_of("port")).text("name", PROXY).copy("port", port);
    Some(Experiment { faults, proxy: Some(proxy.put("into", selection?.scope())), acts_once: false })
}

/// Warns if `path` is so wide that Chaos Mesh would fault the kubelet's probes along with the other calls.
fn warn_of_spared_probes(spec: Object, found: &mut Diagnostics) {
    let path = spec.given("path").and_then(Node::text);
    if path.is_none_or(|path| path.written().trim_start_matches('/').starts_with(['*', '?'])) {
        let origin = spec.origin_of(if path.is_some() { "path" } else { "port" });
        let message = "Squall spares the kubelet's probes of this port, which Chaos Mesh would fault too";
        found.warn(origin, message, "to fault a probe, write its exact path as `path`");
    }
}

/// The parameters that name the proxy and choose the calls.
fn common_params(spec: Object, found: &mut Diagnostics) -> Fields {
    let origin = &spec.node.origin;
    let matcher = Fields::at(origin)
        .copy("method", spec.given("method"))
        .copy("path", spec.given("path").filter(|_| spec.node.get_str("path") != Some("*")))
        .copy("headers", spec.map("request_headers", found));
    let matcher = Some(Node::from(matcher)).filter(|matcher| !matcher.entries().is_empty());
    Fields::at(origin).text("proxy", PROXY).copy("match", matcher.as_ref())
}

/// The fault that the `replace` of a response stands for.
fn replacement(spec: Object, params: Fields, found: &mut Diagnostics) -> Option<Fields> {
    let replace = spec.object("replace", &REPLACE_KEYS, found)?;
    for key in ["path", "method", "queries"] {
        replace.unused(key, "with `target: Response`", found);
    }
    let body = body(replace, found);
    let origin = &replace.node.origin;
    let Some(code) = replace.given("code") else {
        replace.refuse("headers", "Squall sets headers only on an answer of its own, so add a `code`", found);
        return Some(fault("replace", "http.body", origin, params.put("replace", body?)));
    };
    let message = "Squall answers with this `code` itself, so the pod does not get the request, and its own \
        headers and body are not sent";
    found.warn(&code.origin, message, "to let the pod do the work and then fail the call, use `abort: true`");
    let params = params.put("code", code.clone()).copy("body", body.as_ref());
    Some(fault(
        "replace",
        "http.status-inject",
        origin,
        params.copy("headers", replace.map("headers", found)),
    ))
}

fn body(replace: Object, found: &mut Diagnostics) -> Option<Node> {
    let encoded: String = replace.value("body", found)?;
    let origin = replace.origin_of("body");
    let Ok(bytes) = STANDARD.decode(encoded.replace(['\r', '\n'], "")) else {
        found.error(origin, "`body` is not base64", "Chaos Mesh takes it encoded, as `base64` prints it");
        return None;
    };
    let Ok(text) = String::from_utf8(bytes) else {
        no_equivalent(origin, "a `body` that is not UTF-8 text", "encode a text", found);
        return None;
    };
    Some(Node { origin: origin.clone(), value: Value::Scalar { text: text.as_str().into(), quoted: true } })
}
