//! Reads `readBack`, and checks and implies the hypotheses on `lost` and `duplicated`.

use std::time::Duration;

use super::Draft;
use crate::condition::{Condition, Limit, Metric, Operator};
use crate::diagnostic::Invalid;
use crate::document::Node;
use crate::load::NAME;
use crate::outline::{Hypothesis, Mode, Phase};
use crate::scenario::read_back::ReadBackEntry;
use crate::scenario::{Generator, Listing, Pace, ReadBack};
use crate::writes::{LedgerOutline, MOST_WRITES, Writer};

const DEFAULT_WITHIN: Duration = Duration::from_secs(10);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

impl Draft<'_> {
    /// Reads the `readBack` of `owner`. `sends_the_id` is whether the system gets the ids of its samples.
    pub(super) fn add_read_back(
        &mut self,
        entry: ReadBackEntry,
        owner: &Node,
        (name, writer): (String, Writer),
        sends_the_id: bool,
    ) {
        let node = owner.get("readBack").unwrap_or(owner);
        if !sends_the_id {
            let help = "put `${sample:id}` into the URL, a header or the body, where the system stores it";
            self.found.error(&node.origin, "no request sends an id that could be read back", help);
        }
        let (listing, read_back) = match (entry.command, entry.url) {
            (Some(command), None) => {
                for key in ["headers", "caFile"].into_iter().filter_map(|key| node.entry(key)) {
                    let message = format!("a read-back by `command` does not read `{}`", key.key);
                    self.found.error(&key.key_origin, message, "that is for `url`");
                }
                self.runs_command("read-back of", &name, &command, node.origin_of("command"));
                (Listing::Command(command), "a command".to_owned())
            }
            (None, Some(url)) => {
                self.uses_address(url.address(), node.origin_of("url"));
                let shown = format!("GET {url}");
                let headers = entry.headers.unwrap_or_default();
                (Listing::Url { url: Box::new(url), headers, ca_file: entry.ca_file }, shown)
            }
            _ => {
                let help = "write one, as in `readBack: {command: \"psql -Atc 'select ref from orders'\"}`";
                return self.found.error(&node.origin, "`readBack` needs one of `command` and `url`", help);
            }
        };
        let within = entry.within.map_or(DEFAULT_WITHIN, |within| within.0);
        let timeout = self.at_least_shortest(entry.timeout, node, "timeout").unwrap_or(DEFAULT_TIMEOUT);
        // A file may add a read-back to a probe that it inherits from another folder.
        let folder = self.folder_of(node.get("command").or(node.get("caFile")).unwrap_or(node));
        let outline = LedgerOutline { name, writer, read_back, within };
        self.scenario.experiment.read_backs.push(ReadBack {
            outline,
            listing,
            timeout,
            folder,
            json: entry.json,
        });
    }

    /// Checks that a condition on `lost` or `duplicated` is about something that has a `readBack`.
    pub(super) fn check_has_a_ledger(&self, condition: &Condition) -> Result<(), Invalid> {
        let mut read_backs = self.scenario.experiment.read_backs.iter();
        // After an error, the entry with the `readBack` may be one that could not be read.
        if !condition.metric.counts_writes()
            || self.found.has_errors()
            || read_backs.any(|read_back| read_back.outline.is_judged_by(condition))
        {
            return Ok(());
        }
        Err(Invalid::new(
            format!("`{}` counts writes that are read back, and these are not", condition.metric.name()),
            "add `readBack` to the probe, or to a request of the load",
        ))
    }

    /// Adds `lost < 1` and `duplicated < 1` for each ledger that has no hypothesis on that metric.
    pub(super) fn imply_ledger_hypotheses(&mut self) {
        let experiment = &mut self.scenario.experiment;
        for ledger in experiment.read_backs.iter().map(|read_back| &read_back.outline) {
            for metric in [Metric::Lost, Metric::Duplicated] {
                let mut conditions = experiment.hypotheses.iter().map(|hypothesis| &hypothesis.condition);
                if conditions.any(|condition| condition.metric == metric && ledger.is_judged_by(condition)) {
                    continue;
                }
                let (probe, subject) = match ledger.writer {
                    Writer::Probe(index) => (Some(index), ledger.name.as_str()),
                    Writer::Load { .. } => (None, NAME),
                };
                let condition = Condition {
                    probe,
                    load: probe.is_none(),
                    metric,
                    operator: Operator::Below,
                    limit: Limit::Absolute(1.0),
                    limit_text: "1".to_owned(),
                };
                experiment.hypotheses.push(Hypothesis {
                    name: format!("{subject}.{condition}"),
                    condition,
                    phase: Phase::Recover,
                    allow_no_data: false,
                    confidence: None,
                });
            }
        }
    }

    /// Refuses a scenario that is sure to make more writes than a ledger keeps.
    pub(super) fn limit_writes(&mut self) {
        let experiment = &self.scenario.experiment;
        let inject = experiment.outline().inject().unwrap_or_default();
        let whole = experiment.baseline + inject + experiment.recover;
        let writes = |writer: Writer| match writer {
            Writer::Probe(index) => {
                let probe = &experiment.probes.get(index)?.outline;
                Some(
                    if probe.mode == Mode::OnChaos { inject } else { whole }.div_duration_f64(probe.interval),
                )
            }
            Writer::Load { index, .. } => {
                let load = experiment.load.as_ref()?;
                let Generator::Builtin(traffic) = &load.generator else { return None };
                let Pace::Rate(rate) = traffic.pace else { return None };
                let weights: f64 = traffic.requests.iter().map(|request| f64::from(request.weight)).sum();
                let open =
                    if load.outline.start == Phase::Steady { whole } else { whole - experiment.baseline };
                let time = load.outline.duration.map_or(open, |duration| duration.min(open));
                Some(rate * time.as_secs_f64() * f64::from(traffic.requests.get(index)?.weight) / weights)
            }
        };
        for ledger in experiment.read_backs.iter().map(|read_back| &read_back.outline) {
            if writes(ledger.writer).is_some_and(|writes| writes > MOST_WRITES as f64) {
                let key = if matches!(ledger.writer, Writer::Probe(_)) { "probes" } else { "load" };
                let message = format!(
                    "{} would make more than the {MOST_WRITES} writes that can be read back",
                    ledger.describe()
                );
                self.found.error(self.root.origin_of(key), message, "write less often, or shorten the run");
            }
        }
    }
}
