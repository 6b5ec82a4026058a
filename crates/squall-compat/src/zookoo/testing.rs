//! `testing`: queries that become closing `prometheus` probes, asked of the server that the environment names.

use std::time::Duration;

use squall_core::diagnostic::Diagnostics;
use squall_core::document::{Node, Value, expand_env};
use squall_core::secrets::Redactor;

use super::keys::Map;
use crate::fields::Fields;

const DEFAULT_WAIT: Duration = Duration::from_secs(60);
const SPEC_KEYS: [&str; 7] =
    ["query", "wait", "timeWindow", "operator", "threshold", "datasourceKind", "datasourceId"];
const OPERATORS: [(&str, &str); 4] = [("eq", "=="), ("neq", "!="), ("inf", "<"), ("sup", ">")];

/// The translated `probes`, and how long after the fault they ask.
pub(super) fn translate(
    top: Map,
    interval: Option<Duration>,
    found: &mut Diagnostics,
) -> Option<(Node, Duration)> {
    let testing = top.map("testing", &["client", "specs"], found)?;
    testing.needed("client", found);
    let client = testing.choice("client", &["prometheus", "grafana"], found);
    let server = client.map(|client| server(client, testing, found)).unwrap_or_default();
    let listed = testing.needed("specs", found)?;
    let specs = match &listed.value {
        Value::List(items) => items.as_slice(),
        _ => std::slice::from_ref(listed),
    };
    if specs.is_empty() {
        found.error(&listed.origin, "`specs` is empty", "add a query, or remove `testing`");
    }
    let mut probes = Vec::new();
    let mut longest = Duration::ZERO;
    for (place, spec) in specs.iter().enumerate() {
        let Some(spec) = Map::new(spec, "an entry of `specs`", &SPEC_KEYS, found) else { continue };
        let wait = spec.positive("wait", found);
        if let Some(interval) = interval.filter(|interval| wait > Some(*interval)) {
            spec.outlasts("wait", interval, found);
        }
        longest = longest.max(wait.unwrap_or(DEFAULT_WAIT));
        let datasource = (client == Some("grafana")).then(|| spec.needed("datasourceId", found)).flatten();
        let probe =
            probe(spec, found).text("name", &format!("test-{}", place + 1)).copy("datasource", datasource);
        probes.push(
            server
                .entries()
                .iter()
                .fold(probe, |probe, entry| probe.put(&entry.key, entry.node.clone()))
                .into(),
        );
    }
    Some((Node { origin: listed.origin.clone(), value: Value::List(probes) }, longest))
}

fn probe(spec: Map, found: &mut Diagnostics) -> Fields {
    spec.choice("datasourceKind", &["prometheus"], found);
    // It has no other use: a range's last sample is the query's value now, whatever the range.
    spec.positive("timeWindow", found);
    let operator = spec.choice("operator", &OPERATORS.map(|(theirs, _)| theirs), found);
    let operator = OPERATORS.iter().find(|(theirs, _)| Some(*theirs) == operator).unwrap_or(&OPERATORS[0]).1;
    // Left blank, these would become `eq` and 0, which is another check than was meant.
    for key in ["operator", "threshold"].into_iter().filter(|key| spec.node.entry(key).is_some()) {
        spec.needed(key, found);
    }
    let at = &spec.node.origin;
    Fields::at(at)
        .text("type", "prometheus")
        .text("mode", "EOT")
        .text("timeout", "30s")
        .copy("query", spec.needed("query", found))
        .put(
            "expect",
            Fields::at(at).text("operator", operator).text("value", "0").copy("value", spec.get("threshold")),
        )
}

/// The probe's keys that say where to ask. Like any `${env:…}`, they are shown by the variable's name.
fn server(client: &str, testing: Map, found: &mut Diagnostics) -> Node {
    let env = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let variable = |key: &str| format!("{client}_{key}").to_uppercase();
    let is_set = |key: &&str| env(&variable(key)).is_some();
    if !is_set(&"url") {
        let message = format!("`client: {client}` needs the environment variable `{}`", variable("url"));
        found.error(testing.origin_of("client"), message, "set it to the server's URL");
    }
    let has_basic_auth = client == "prometheus" && !is_set(&"token") && is_set(&"username");
    let keys: &[&str] = if has_basic_auth { &["url", "username", "password"] } else { &["url", "token"] };
    let refer = |server: Fields, key| server.text(key, &format!("${{env:{}}}", variable(key)));
    let mut server =
        keys.iter().copied().filter(is_set).fold(Fields::at(testing.origin_of("client")), refer).into();
    // The reader of probes tells the scenario's own redactor.
    expand_env(&mut server, &env, &mut Redactor::default(), found);
    server
}
