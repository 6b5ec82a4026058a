//! Reads `observability`, and makes sure that what a `prometheus` probe expects is judged.

use super::Draft;
use crate::condition::{Condition, Limit, Metric, Operator};
use crate::diagnostic::Origin;
use crate::document::{Node, decode};
use crate::judge::reads_failures;
use crate::outline::{Hypothesis, Phase};
use crate::scenario::prometheus::ObservabilityEntry;
use crate::scenario::{Observability, Prometheus};
use crate::secrets::{MASK, Text};

const MOST_QUERIES: usize = 20;

impl Draft<'_> {
    pub(super) fn read_observability(&mut self) {
        let Some(node) = self.root.get("observability") else { return };
        let folder = self.folder_of(node);
        let entry = decode::<ObservabilityEntry>(node, self.found).and_then(|entry| entry.prometheus);
        let (Some(entry), Some(node)) = (entry, node.get("prometheus")) else { return };
        let headers = entry.headers.unwrap_or_default();
        let queries = entry.queries.0;
        let server = Prometheus { url: entry.url, headers, ca_file: entry.ca_file, access: entry.access };
        self.asks_prometheus(&server, &queries, node, node.origin_of("queries"));
        if queries.len() > MOST_QUERIES {
            let help = format!("the limit is {MOST_QUERIES}");
            self.found.error(node.origin_of("queries"), "there are too many queries", help);
        }
        self.scenario.experiment.observability = Some(Observability { server, queries, folder });
    }

    /// Checks a Prometheus server and its queries, and records the grant that its address needs. `node` holds the
    /// server's keys, and `origin` is the position of the queries.
    pub(super) fn asks_prometheus(
        &mut self,
        server: &Prometheus,
        queries: &[Text],
        node: &Node,
        origin: &Origin,
    ) {
        self.uses_address(server.url.address(), node.origin_of("url"));
        if let Some(password) = &server.access.password {
            self.scenario.redactor.hide(password.expose(), MASK);
        }
        self.found.accept(node, Vec::from_iter(server.problem()));
        if queries.iter().any(|query| query.expose().trim().is_empty()) {
            self.found.error(origin, "the query is blank", "write PromQL, such as `min(up)`");
        }
    }

    /// Adds a hypothesis for each probe that reads a metric and whose failures nothing judges. Otherwise the probe could fail
    /// throughout a run that passes.
    pub(super) fn imply_hypotheses(&mut self) {
        for (index, probe) in self.scenario.experiment.outline().probes.into_iter().enumerate() {
            let experiment = &self.scenario.experiment;
            let is_judged = experiment.hypotheses.iter().any(|each| reads_failures(&each.condition, index));
            let is_guard = (experiment.abort.iter())
                .any(|rule| rule.condition.probe.is_some() && reads_failures(&rule.condition, index));
            if !probe.is_passive || !probe.mode.repeats() || is_judged || is_guard {
                continue;
            }
            let condition = Condition {
                probe: Some(index),
                load: false,
                metric: Metric::ErrorRate,
                operator: Operator::AtMost,
                limit: Limit::Absolute(0.0),
                limit_text: "0%".to_owned(),
            };
            self.scenario.experiment.hypotheses.push(Hypothesis {
                name: format!("{} holds (implied)", probe.name),
                condition,
                phase: Phase::Inject,
                allow_no_data: false,
                confidence: None,
            });
        }
    }
}
