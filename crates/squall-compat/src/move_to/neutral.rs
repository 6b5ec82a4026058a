//! litmus-lite's neutral form of a scenario, and the YAML outline that it makes of that.

use serde_json::{Value, json};
use squall_core::condition::Metric;
use squall_core::document::Node;
use squall_core::outline::{Hypothesis, Mode, Phase};
use squall_core::scenario::{API_VERSION, Scenario};
use squall_core::units::format_duration;
use squall_core::words::quote;

use super::Adapter;

const TOP_KEYS: [&str; 9] =
    ["apiVersion", "kind", "metadata", "target", "faults", "steadyState", "probes", "hypotheses", "rollback"];
const FAULT_KEYS: [&str; 4] = ["name", "kind", "duration", "params"];
const PROBE_KEYS: [&str; 9] =
    ["name", "type", "mode", "url", "command", "method", "interval", "timeout", "expect"];

pub(super) fn write(adapter: Adapter, document: &Node, scenario: &Scenario, notes: &mut Vec<String>) -> Node {
    let outline = &scenario.experiment.outline();
    let is_neutral = adapter == Adapter::Neutral;
    let mut leave_out = |owner: &str, map: &Node, known: &[&str]| {
        let keys = map.entries().iter().filter(|entry| !known.contains(&entry.key.as_str()));
        let keys: Vec<String> = keys.map(|entry| quote(&entry.key)).collect();
        notes.extend((!keys.is_empty()).then(|| format!("not carried over{owner}: {}", keys.join(", "))));
    };
    leave_out("", document, &TOP_KEYS);
    document
        .get("metadata")
        .into_iter()
        .for_each(|metadata| leave_out(" from `metadata`", metadata, &["name"]));
    let field = |map: &Node, key| map.get(key).map(Node::to_json);

    let faults = document.items("faults").iter().zip(&outline.faults).map(|(fault, read)| {
        leave_out(&format!(" from fault {}", quote(&read.name)), fault, &FAULT_KEYS);
        let tunables = fault.get("params").map(|params| with_proxy_written_out(params, document));
        json!({ "name": read.name, "kind": read.kind, "duration": field(fault, "duration"), "tunables": tunables })
    });
    let faults: Value = faults.collect();
    let probes = document.items("steadyState").iter().chain(document.items("probes")).zip(&outline.probes);
    let probes = probes.map(|(probe, read)| {
        leave_out(&format!(" from probe {}", quote(&read.name)), probe, &PROBE_KEYS);
        let kind = probe.get_str("type").map_or("http".to_owned(), |kind| kind.trim().to_lowercase());
        let mut written = json!({
            "name": read.name,
            "type": if kind == "command" && !is_neutral { "cmd" } else { &kind },
            "mode": match read.mode {
                Mode::Continuous if !is_neutral => json!("Continuous"),
                Mode::OnChaos if !is_neutral => json!("OnChaos"),
                mode => json!(mode),
            },
        });
        PROBE_KEYS[3..].iter().for_each(|key| written[*key] = json!(field(probe, key)));
        written
    });
    let probes: Value = probes.collect();
    let (plain, finer): (Vec<_>, Vec<_>) = outline.hypotheses.iter().partition(|each| is_plain(each));
    notes.extend(finer.iter().map(|each| {
        format!(
            "not carried over: hypothesis {}, for its probe, phase, confidence or relative limit",
            quote(&each.name)
        )
    }));
    let hypotheses = plain.iter().map(|Hypothesis { name, condition, allow_no_data, .. }| {
        json!({
            "name": name, "metric": condition.metric.name(), "operator": condition.operator,
            "value": condition.limit_text, "allowNoData": allow_no_data.then_some(true),
        })
    });
    if document.get_str("apiVersion") == Some(API_VERSION) {
        notes.push("there all faults last as long as the longest, and probes are judged together".to_owned());
    }
    let longest = outline.faults.iter().filter_map(|fault| fault.duration).max().unwrap_or_default();
    let spec = Node::from_json(&json!({
        "target": field(document, "target").unwrap_or(json!({})),
        "faults": faults,
        "probes": probes,
        "hypotheses": hypotheses.collect::<Value>(),
        "duration": format_duration(longest),
        "rollback": "always",
    }));
    if is_neutral {
        let mut whole = Node::from_json(
            &json!({ "apiVersion": crate::litmus::API_VERSION, "kind": "Experiment", "name": outline.name }),
        );
        spec.entries().iter().for_each(|entry| whole.set(&entry.key, entry.node.clone()));
        return whole;
    }
    notes.push(
        "this is an outline from which to write a ChaosEngine by hand; LitmusChaos cannot run it".to_owned(),
    );
    let mut whole = Node::from_json(
        &json!({ "apiVersion": "litmuschaos.io/v4", "kind": "Experiment", "metadata": { "name": outline.name } }),
    );
    whole.set("spec", spec);
    whole
}

fn is_plain(Hypothesis { condition, phase, confidence, .. }: &Hypothesis) -> bool {
    let usual = if condition.metric == Metric::Recovery { Phase::Recover } else { Phase::Inject };
    condition.probe.is_none()
        && !condition.load
        && !condition.limit.is_relative()
        && *phase == usual
        && confidence.is_none()
}

/// A fault's parameters with its proxy's addresses, since in these formats a fault describes its own proxy.
fn with_proxy_written_out(params: &Node, document: &Node) -> Value {
    let mut params = params.clone();
    let name = params.get_str("proxy");
    if let Some(proxy) =
        document.items("proxies").iter().find(|proxy| name.is_some() && proxy.get_str("name") == name)
    {
        params.remove("proxy");
        for key in ["listen", "upstream"] {
            params.set(key, proxy.get(key).cloned().unwrap_or_default());
        }
    }
    params.to_json()
}
