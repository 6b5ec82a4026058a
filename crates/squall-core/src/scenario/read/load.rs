//! Reads `load`, and rejects keys that belong to another tool.

use std::time::Duration;

use super::Draft;
use crate::cluster::ServicePort;
use crate::condition::Metric;
use crate::diagnostic::Invalid;
use crate::document::{Node, decode};
use crate::load::NAME;
use crate::outline::{LoadOutline, Phase};
use crate::policy::Need;
use crate::scenario::load::{Beginning, LoadEntry, RequestEntry};
use crate::scenario::{Action, Generator, HttpCheck, Load, LoadRequest, Pace, Program, Tool, Traffic};
use crate::secrets::Text;
use crate::units::format_duration;
use crate::web::Redirects;
use crate::words::{count, number};
use crate::writes::Writer;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
pub const DEFAULT_LOAD_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_IN_FLIGHT: u32 = 1024;
const MOST_IN_FLIGHT: u32 = 10_000;
const RATES: std::ops::RangeInclusive<f64> = 0.01..=100_000.0;
const BUILTIN_KEYS: &[&str] =
    &["rate", "vus", "interval", "requests", "timeout", "maxInFlight", "caFile", "via"];
const EXTERNAL_KEYS: &[&str] = &["scenario", "command", "args", "timeLimit"];

impl Draft<'_> {
    pub(super) fn read_load(&mut self) {
        let Some(node) = self.load_node() else { return };
        let unsound = request_nodes(node).iter().filter(|request| !self.check_placeholders(request, true));
        if unsound.count() > 0 {
            return;
        }
        let Some(entry) = decode::<LoadEntry>(node, self.found) else { return };
        let tool = entry.tool.unwrap_or_default();
        let duration = self.at_least_shortest(entry.duration, node, "duration");
        let start = if entry.start == Some(Beginning::Inject) { Phase::Inject } else { Phase::Steady };
        if start == Phase::Steady
            && duration.is_some_and(|duration| duration <= self.scenario.experiment.baseline)
        {
            let help = "lengthen `duration`, or write `start: inject`";
            self.found.error(node.origin_of("duration"), "the load would end before any fault starts", help);
        }
        let generator = if tool == Tool::Builtin {
            self.reject_load_keys(node, EXTERNAL_KEYS, "that is for `tool: k6`, `vegaload` or `command`");
            self.traffic(entry, node).map(Generator::Builtin)
        } else {
            self.reject_load_keys(node, BUILTIN_KEYS, "that is for `tool: builtin`");
            self.program(tool, entry, node).map(Generator::External)
        };
        let Some(generator) = generator else { return };
        let rate = match &generator {
            Generator::Builtin(Traffic { pace: Pace::Rate(rate), .. }) => Some(*rate),
            _ => None,
        };
        let summary = describe(&generator);
        let outline = LoadOutline { tool: tool.name().to_owned(), summary, start, rate, duration };
        self.scenario.experiment.load = Some(Load { outline, generator, folder: self.folder_of(node) });
    }

    fn reject_load_keys(&mut self, node: &Node, keys: &[&str], help: &str) {
        for entry in keys.iter().filter_map(|key| node.entry(key)) {
            let invalid = Invalid::new(format!("this load does not read `{}`", entry.key), help);
            self.found.error(&entry.key_origin, invalid.message, invalid.help);
        }
    }

    fn traffic(&mut self, entry: LoadEntry, node: &Node) -> Option<Traffic> {
        let pace = self.pace(&entry, node);
        let written = entry.requests.unwrap_or_default().0;
        let listed = node.get("requests").unwrap_or(node);
        let entries = written.len();
        let requests = written.into_iter().enumerate().map(|(index, request)| {
            let own = request_nodes(node).get(index).unwrap_or(listed);
            let service = match entry.via {
                Some(_) => Some(self.service_of(&request, own)?),
                None => None,
            };
            self.load_request(request, own, (index, entries), entry.ca_file.as_ref(), service)
        });
        // Every entry is read before any is given up on, so that all their problems are reported.
        let requests: Vec<LoadRequest> = requests.collect::<Vec<_>>().into_iter().collect::<Option<_>>()?;
        if requests.iter().all(|request| request.weight == 0) {
            let help =
                "list one with a weight above zero, as in `requests: [{url: \"http://127.0.0.1:8080/\"}]`";
            self.found.error(&listed.origin, "the load has no request to send", help);
            return None;
        }
        Some(Traffic {
            timeout: self.at_least_shortest(entry.timeout, node, "timeout").unwrap_or(DEFAULT_LOAD_TIMEOUT),
            max_in_flight: self.how_many(
                entry.max_in_flight.unwrap_or(DEFAULT_IN_FLIGHT),
                node,
                "maxInFlight",
            ),
            ca_file: entry.ca_file,
            pace: pace?,
            requests,
        })
    }

    /// The Service that an entry of a load with `via: cluster` calls.
    fn service_of(&mut self, entry: &RequestEntry, node: &Node) -> Option<ServicePort> {
        let unfit = [
            ("steps", entry.steps.is_some(), "give each request a `url` of its own"),
            ("readBack", entry.read_back.is_some(), "remove this key, or remove `via`"),
            ("followRedirects", entry.follow_redirects, "remove this key, and give the final `url`"),
        ];
        if let Some((key, _, help)) = unfit.into_iter().find(|(_, is_given, _)| *is_given) {
            self.found.error(
                node.origin_of(key),
                format!("a load with `via: cluster` cannot have `{key}`"),
                help,
            );
            return None;
        }
        let Some(url) = &entry.url else {
            self.found.error(&node.origin, "a request of the load needs `url`", "add it");
            return None;
        };
        let service = self.found.value(node.origin_of("url"), ServicePort::named_by(url))?;
        let consent =
            format!("send load to the Kubernetes Service `{}` in `{}`", service.name, service.namespace);
        self.needs(
            [Need::Namespace(service.namespace.to_string()), Need::Consent(consent)],
            node.origin_of("url"),
        );
        Some(service)
    }

    /// Reads the entry at `index` among the load's `entries` requests.
    fn load_request(
        &mut self,
        entry: RequestEntry,
        node: &Node,
        (index, entries): (usize, usize),
        ca_file: Option<&Text>,
        service: Option<ServicePort>,
    ) -> Option<LoadRequest> {
        let action = match (entry.steps, entry.url) {
            (Some(steps), _) => Action::Flow(self.flow(steps, node, ca_file)?),
            (None, Some(url)) => {
                if service.is_none() {
                    self.uses_address(url.address(), node.origin_of("url"));
                }
                let headers = entry.headers.unwrap_or_default();
                let is_derived = |name: &&str| headers.0.contains_key(*name);
                for name in ["content-length", "transfer-encoding"].into_iter().filter(is_derived) {
                    self.found.error(
                        node.origin_of("headers"),
                        format!("`{name}` follows from `body`"),
                        "remove it",
                    );
                }
                let statuses = entry.expect.map(|expected| expected.status.0).unwrap_or_default();
                Action::Single(Box::new(HttpCheck {
                    url,
                    method: entry.method.unwrap_or_default(),
                    headers,
                    body: entry.body,
                    ca_file: ca_file.cloned(),
                    redirects: Redirects::new(entry.follow_redirects, &statuses),
                    statuses,
                    body_rules: Default::default(),
                    json_rules: Vec::new(),
                }))
            }
            (None, None) => {
                self.found.error(
                    &node.origin,
                    "a request of the load needs `url` or `steps`",
                    "add one of them",
                );
                return None;
            }
        };
        if let Some(read_back) = entry.read_back {
            let name = if entries == 1 { NAME.to_owned() } else { format!("{NAME} request {}", index + 1) };
            let sends_the_id = action.checks().into_iter().any(HttpCheck::sends_the_id);
            self.add_read_back(read_back, node, (name, Writer::Load { index, entries }), sends_the_id);
        }
        Some(LoadRequest { action, weight: entry.weight.unwrap_or(1), service })
    }

    fn pace(&mut self, entry: &LoadEntry, node: &Node) -> Option<Pace> {
        match (entry.rate, entry.vus) {
            (Some(rate), None) if RATES.contains(&rate) => {
                self.reject_load_keys(node, &["interval"], "that is for `vus`");
                return Some(Pace::Rate(rate));
            }
            (None, Some(users)) => {
                self.reject_load_keys(node, &["maxInFlight"], "that is for `rate`");
                let interval = entry.interval.map_or(DEFAULT_INTERVAL, |interval| interval.0);
                return Some(Pace::Users { users: self.how_many(users, node, "vus"), interval });
            }
            (Some(_), None) => {
                let help = format!("write requests a second, from {} to {}", RATES.start(), RATES.end());
                self.found.error(node.origin_of("rate"), "`rate` is out of range", help);
            }
            _ => {
                let help =
                    "write `rate: 200` for requests a second, or `vus: 10` for users who wait their turn";
                self.found.error(node.origin_of("vus"), "the load needs one of `rate` and `vus`", help);
            }
        }
        None
    }

    /// Checks the range of a count of users or requests in flight, each of which may hold a connection.
    pub(super) fn how_many(&mut self, given: u32, node: &Node, key: &str) -> usize {
        if !(1..=MOST_IN_FLIGHT).contains(&given) {
            let help = format!("write a number from 1 to {MOST_IN_FLIGHT}");
            self.found.error(node.origin_of(key), format!("`{key}` is out of range"), help);
        }
        given as usize
    }

    fn program(&mut self, tool: Tool, entry: LoadEntry, node: &Node) -> Option<Program> {
        let (required, given) =
            if tool == Tool::Command { ("command", &entry.command) } else { ("scenario", &entry.scenario) };
        if given.as_ref().is_none_or(|given| given.expose().trim().is_empty()) {
            let message = format!("a load of tool `{}` needs `{required}`", tool.name());
            self.found.error(node.origin_of(required), message, "add it, or set `tool`");
            return None;
        }
        let program = Program {
            tool,
            command: entry.command.unwrap_or_else(|| tool.name().into()),
            script: entry.scenario,
            args: entry.args.unwrap_or_default(),
            time_limit: self.at_least_shortest(entry.time_limit, node, "timeLimit"),
        };
        self.runs_command("load", tool.name(), &command_line(&program), node.origin_of(required));
        Some(program)
    }

    /// Why a condition cannot be about this scenario's load, if it cannot.
    pub(super) fn check_load_metric(&self, metric: Metric) -> Result<(), Invalid> {
        match self.scenario.experiment.load.as_ref().map(|load| &load.generator) {
            _ if metric == Metric::Recovery => {
                Err(Invalid::new("the load has no `recovery`", "it takes single samples; use a probe"))
            }
            Some(Generator::External(Program { tool, .. })) if *tool != Tool::K6 && metric.is_latency() => {
                Err(Invalid::new(
                    format!("the load tool `{}` tells no latencies", tool.name()),
                    "judge its `error_rate` or `rps`, or use `tool: builtin` or `k6`",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// The entries of a load's `requests`, which is a list or a single entry.
fn request_nodes(load: &Node) -> &[Node] {
    match load.get("requests") {
        Some(only) if !only.entries().is_empty() => std::slice::from_ref(only),
        _ => load.items("requests"),
    }
}

fn command_line(program: &Program) -> Text {
    let words = || [&program.command].into_iter().chain(&program.args).chain(&program.script);
    let line = |word: fn(&Text) -> &str| words().map(word).collect::<Vec<_>>().join(" ");
    Text::new(line(Text::expose), line(Text::written))
}

/// A description of the load that is safe to show: no credentials, no URL query, and no arguments.
fn describe(generator: &Generator) -> String {
    let traffic = match generator {
        Generator::Builtin(traffic) => traffic,
        Generator::External(Program { command, script, .. }) => {
            return [command].into_iter().chain(script).map(Text::written).collect::<Vec<_>>().join(" ");
        }
    };
    let pace = match traffic.pace {
        Pace::Rate(rate) => format!("{} a second", number(rate)),
        Pace::Users { users, interval } => {
            format!("{}, each every {}", count(users as u64, "user"), format_duration(interval))
        }
    };
    let pace = if traffic.services().is_empty() { pace } else { format!("{pace}, via the cluster") };
    match traffic.requests.as_slice() {
        [LoadRequest { action: Action::Single(check), .. }] => {
            format!("{} {}, {pace}", check.method.0, check.url)
        }
        [LoadRequest { action: Action::Flow(flow), .. }] => format!("{}, {pace}", flow.describe()),
        several => format!("{} different requests, {pace}", several.len()),
    }
}
