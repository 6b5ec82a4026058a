//! Reads probes, and rejects keys that belong to another probe type.

use std::time::Duration;

use super::Draft;
use crate::diagnostic::Invalid;
use crate::document::{Node, decode};
use crate::outline::{Mode, ProbeOutline};
use crate::pods::PodSelector;
use crate::policy::Need;
use crate::scenario::probe::{ProbeEntry, ProbeType};
use crate::scenario::{
    Check, CommandCheck, Expectation, GrpcCheck, HttpCheck, Probe, Prometheus, PrometheusCheck, ReadyCheck,
    ServicePort,
};
use crate::units::Dur;
use crate::web::{Redirects, StatusPattern};
use crate::writes::Writer;

const DEFAULT_INTERVAL: Duration = Duration::from_millis(200);
/// The default interval of `prometheus` probes. A metric changes only when it is scraped, but the default baseline and
/// recover phases still need a few samples.
const PASSIVE_INTERVAL: Duration = Duration::from_secs(1);
pub const DEFAULT_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const SHORTEST: Duration = Duration::from_millis(1);

/// A type's name, the keys of its own with the required one first, and its keys under `expect`.
type Keys = (&'static str, &'static [&'static str], &'static [&'static str]);
const HTTP: Keys = (
    "http",
    &["url", "method", "headers", "body", "followRedirects", "caFile", "via", "steps", "readBack"],
    &["status", "body", "json"],
);
const CMD: Keys = ("cmd", &["command", "readBack"], &["contains", "operator", "value"]);
const TCP: Keys = ("tcp", &["address"], &[]);
const GRPC: Keys = ("grpc", &["url", "service", "headers", "caFile"], &[]);
const K8S: Keys = ("k8s", &["pods"], &["ready"]);
const PROMETHEUS: Keys = (
    "prometheus",
    &["url", "query", "datasource", "token", "username", "password", "headers", "caFile"],
    &["operator", "value"],
);

impl Draft<'_> {
    pub(super) fn read_probes(&mut self) {
        for (key, is_gate) in [("steadyState", true), ("probes", false)] {
            for (place, node) in self.list(key).iter().enumerate() {
                // A dialect may have added credentials that the file does not hold.
                node.collect_secrets(&mut self.scenario.redactor);
                let is_http =
                    node.get_str("type").is_none_or(|name| name.trim().eq_ignore_ascii_case("http"));
                if !self.check_placeholders(node, is_http) {
                    continue;
                }
                if let Some(entry) = decode::<ProbeEntry>(node, self.found) {
                    self.add_probe(entry, node, place, is_gate);
                }
            }
        }
        // A scheduled scenario may deliberately inject faults without measuring, if it has an empty `probes`.
        let is_on_purpose = self.root.get("schedule").is_some() && self.root.get("probes").is_some();
        if !is_on_purpose
            && !self.is_judged_by_a_command()
            && self.root.items("steadyState").is_empty()
            && self.root.items("probes").is_empty()
            && self.load_node().is_none()
            && !self.dialect.rules.needs_no_measurement
        {
            let help = "add `probes: [{name: home, url: \"http://127.0.0.1:8080/\"}]`";
            self.found.error(
                self.root.origin_of("probes"),
                "there are no probes, so nothing would be measured",
                help,
            );
        }
    }

    fn add_probe(&mut self, mut entry: ProbeEntry, node: &Node, place: usize, is_gate: bool) {
        let mode = match entry.mode {
            Some(Mode::End) => Mode::End,
            _ if is_gate => Mode::Start,
            mode => mode.unwrap_or(Mode::Continuous),
        };
        let name = self.probe_name(node, place, is_gate, mode);
        let asks_a_server = matches!(entry.probe_type, Some(ProbeType::Prometheus | ProbeType::K8s));
        let is_passive = asks_a_server || self.yields_a_number(node);
        let usual_interval = if asks_a_server { PASSIVE_INTERVAL } else { DEFAULT_INTERVAL };
        let interval = self.at_least_shortest(entry.interval, node, "interval").unwrap_or(usual_interval);
        let timeout = self.at_least_shortest(entry.timeout, node, "timeout").unwrap_or(DEFAULT_PROBE_TIMEOUT);
        let max_in_flight = entry.max_in_flight.map(|most| self.how_many(most, node, "maxInFlight"));
        let read_back = entry.read_back.take().filter(|_| {
            matches!(
                entry.probe_type.unwrap_or_default(),
                ProbeType::Http | ProbeType::Cmd | ProbeType::Command
            )
        });
        let Some(check) = self.check(entry, node) else { return };
        match read_back {
            Some(read_back) if mode.repeats() => {
                let writer = Writer::Probe(self.scenario.experiment.probes.len());
                self.add_read_back(read_back, node, (name.clone(), writer), check.sends_the_id());
            }
            Some(_) => self.found.error(
                node.origin_of("readBack"),
                "this probe samples only once, so it makes no write under the faults",
                "move `readBack` to a `continuous` or `on-chaos` probe",
            ),
            None => {}
        }
        match &check {
            Check::Command(check) => {
                self.runs_command("probe", &name, &check.command, node.origin_of("command"))
            }
            Check::Http(check) => self.uses_address(check.url.address(), node.origin_of("url")),
            // Each step has noted its own address.
            Check::Flow(_) => {}
            Check::Grpc(check) => self.uses_address(check.url.address(), node.origin_of("url")),
            Check::Prometheus(check) => self.asks_prometheus(
                &check.server,
                std::slice::from_ref(&check.query),
                node,
                node.origin_of("query"),
            ),
            Check::Ready(check) => self.needs(check.pods.needs(), node.origin_of("pods")),
            Check::Service(service, _) => {
                self.needs([Need::Namespace(service.namespace.to_string())], node.origin_of("url"))
            }
            Check::Tcp(address) => self.uses_address(address, node.origin_of("address")),
        }
        let max_in_flight = max_in_flight.unwrap_or(match check {
            Check::Command(_) => 1,
            Check::Prometheus(_) | Check::Ready(_) => 4,
            _ => 256,
        });
        let outline = ProbeOutline { name, mode, target: check.describe(), interval, timeout, is_passive };
        let is_gate = is_gate || mode == Mode::Start;
        let folder = self.folder_of(node);
        self.scenario.experiment.probes.push(Probe { outline, check, is_gate, max_in_flight, folder });
    }

    /// The name of a probe in reports. Names need not be given or unique, so a sampling probe may get a number added.
    fn probe_name(&self, node: &Node, place: usize, is_gate: bool, mode: Mode) -> String {
        let base = if is_gate { format!("steady-state-{}", place + 1) } else { name_of(node, place) };
        let base = given_name(node).unwrap_or(base);
        let probes = || self.scenario.experiment.probes.iter().map(|probe| &probe.outline);
        let is_taken = |name: &String| {
            mode.repeats() && probes().any(|probe| probe.mode.repeats() && probe.name == *name)
        };
        let mut names = [base.clone()].into_iter().chain((2..).map(|number| format!("{base} ({number})")));
        names.find(|name| !is_taken(name)).unwrap_or_default()
    }

    pub(super) fn at_least_shortest(
        &mut self,
        time: Option<Dur>,
        node: &Node,
        key: &str,
    ) -> Option<Duration> {
        let time = time?.0;
        if time < SHORTEST {
            self.found.error(node.origin_of(key), format!("`{key}` is too short"), "the least is `1ms`");
        }
        Some(time.max(SHORTEST))
    }

    fn check(&mut self, entry: ProbeEntry, node: &Node) -> Option<Check> {
        let expect = entry.expect.unwrap_or_default();
        let (keys, check) = match entry.probe_type.unwrap_or_default() {
            ProbeType::Http if entry.steps.is_some() => {
                let flow = self.flow(entry.steps.unwrap_or_default(), node, entry.ca_file.as_ref())?;
                (HTTP, Some(Check::Flow(flow)))
            }
            ProbeType::Http => {
                let statuses = expect.status.map_or(vec![StatusPattern::Exactly(200)], |statuses| statuses.0);
                let follow_redirects = entry.follow_redirects.unwrap_or_default();
                if follow_redirects && entry.via.is_some() {
                    self.found.error(
                        node.origin_of("followRedirects"),
                        "a probe with `via: cluster` cannot follow redirects",
                        "remove this key, and give the final `url`",
                    );
                }
                let check = entry.url.map(|url| HttpCheck {
                    url,
                    method: entry.method.unwrap_or_default(),
                    headers: entry.headers.unwrap_or_default(),
                    body: entry.body,
                    ca_file: entry.ca_file,
                    redirects: Redirects::new(follow_redirects, &statuses),
                    statuses,
                    body_rules: expect.body.unwrap_or_default(),
                    json_rules: expect.json.unwrap_or_default().0,
                });
                match check.map(Box::new) {
                    Some(check) if entry.via.is_some() => {
                        let service = self
                            .found
                            .value(node.origin_of("url"), ServicePort::of(&check.url, &check.headers))?;
                        (HTTP, Some(Check::Service(service, check)))
                    }
                    check => (HTTP, check.map(Check::Http)),
                }
            }
            ProbeType::K8s => {
                let problems = entry.pods.iter().flat_map(PodSelector::check).collect();
                self.found.accept(node.get("pods").unwrap_or(node), problems).then_some(())?;
                (
                    K8S,
                    entry
                        .pods
                        .map(|pods| Check::Ready(Box::new(ReadyCheck { pods, at_least: expect.ready }))),
                )
            }
            ProbeType::Cmd | ProbeType::Command => {
                let contains = expect.contains.map(|needle| needle.0);
                if expect.operator.is_some() != expect.value.is_some() {
                    self.found.error(
                        node.origin_of("expect"),
                        "`operator` and `value` need each other",
                        r#"write both, as in `expect: {operator: "<", value: 100}`"#,
                    );
                }
                let expected = expect
                    .operator
                    .zip(expect.value)
                    .map(|(operator, limit)| Expectation { operator, limit });
                let yields_a_number = self.yields_a_number(node);
                let check = entry.command.map(|command| CommandCheck {
                    command,
                    contains,
                    yields_a_number,
                    expected,
                });
                (CMD, check.map(Check::Command))
            }
            ProbeType::Tcp => (TCP, entry.address.map(Check::Tcp)),
            ProbeType::Grpc => {
                let check = entry.url.map(|url| GrpcCheck {
                    url,
                    service: entry.service.unwrap_or_default(),
                    headers: entry.headers.unwrap_or_default(),
                    ca_file: entry.ca_file,
                });
                (GRPC, check.map(|check| Check::Grpc(Box::new(check))))
            }
            ProbeType::Prometheus => {
                let (Some(query), Some(operator), Some(limit)) = (entry.query, expect.operator, expect.value)
                else {
                    self.found.error(
                        &node.origin,
                        "a probe of type `prometheus` needs `query`, and `expect` with `operator` and `value`",
                        r#"write them as in `query: min(up), expect: {operator: "==", value: 1}`"#,
                    );
                    return None;
                };
                let headers = entry.headers.unwrap_or_default();
                let ca_file = entry.ca_file;
                let server = entry.url.map(|url| Prometheus { url, headers, ca_file, access: entry.access });
                let expected = Expectation { operator, limit };
                let check = server.map(|server| PrometheusCheck { server, query, expected });
                (PROMETHEUS, check.map(|check| Check::Prometheus(Box::new(check))))
            }
        };
        self.reject_foreign_keys(keys, node);
        if check.is_none() {
            let name = keys.0;
            let required = keys.1[0];
            self.found.error(
                &node.origin,
                format!("a probe of type `{name}` needs `{required}`"),
                "add it, or set `type`",
            );
        }
        check
    }

    fn reject_foreign_keys(&mut self, (own, own_keys, own_expectations): Keys, node: &Node) {
        // Types share some keys, and each is reported once.
        let mut settled = own_keys.to_vec();
        let mut settled_expectations = own_expectations.to_vec();
        for (other, keys, expectations) in
            [HTTP, TCP, GRPC, PROMETHEUS, CMD, K8S].into_iter().filter(|keys| keys.0 != own)
        {
            let unsettled = expectations.iter().filter(|key| !settled_expectations.contains(key));
            for entry in keys
                .iter()
                .filter(|key| !settled.contains(key))
                .filter_map(|key| node.entry(key))
                .chain(unsettled.filter_map(|key| node.get("expect")?.entry(key)))
            {
                let message = format!("a probe of type `{own}` does not read `{}` here", entry.key);
                let invalid = Invalid::new(message, format!("that is for `type: {other}`"));
                self.found.error(&entry.key_origin, invalid.message, invalid.help);
            }
            settled.extend(keys);
            settled_expectations.extend(expectations);
        }
    }
}

fn given_name(probe: &Node) -> Option<String> {
    let name = probe.get("name")?.text()?.written();
    (!name.trim().is_empty()).then(|| name.to_owned())
}

/// The name of an entry of `probes`, by which conditions refer to it.
pub(super) fn name_of(probe: &Node, place: usize) -> String {
    given_name(probe).unwrap_or_else(|| format!("probe-{}", place + 1))
}
