//! Finds scenarios that are well formed, but cannot show what their author hopes to see.

use super::Draft;
use crate::condition::{Condition, Metric};
use crate::diagnostic::Origin;
use crate::judge::{STREAK, Window};
use crate::outline::{AbortRule, Hypothesis, Mode, Phase, ProbeOutline, is_about};
use crate::scenario::{Generator, Proxy};
use crate::units::format_duration;
use crate::words::quote;

/// The most samples that a run may take. Every sample is kept in memory, so that percentiles are exact.
const MOST_SAMPLES: u128 = 2_000_000;

impl Draft<'_> {
    pub(super) fn lint(&mut self) {
        let is_misspelt =
            self.found.has_errors() && self.root.entries().iter().any(|entry| entry.key.starts_with("hypo"));
        if self.root.items("hypotheses").is_empty()
            && self.scenario.experiment.hypotheses.is_empty()
            && !is_misspelt
            && (self.samples_repeatedly() || !self.is_judged_by_a_command())
            && !self.dialect.rules.needs_no_measurement
        {
            let help = "add one, such as `hypotheses: [error_rate < 5%]`";
            let at = self
                .root
                .entry("hypotheses")
                .map_or(self.root.origin_of("metadata"), |entry| &entry.key_origin);
            self.found.warn(at, "there are no hypotheses, so nothing says how much may fail", help);
        }
        if self.all_probes_were_read() {
            self.lint_proxies();
            self.limit_samples();
            self.limit_writes();
        }
    }

    fn all_probes_were_read(&self) -> bool {
        self.scenario.experiment.probes.len()
            == self.root.items("probes").len() + self.root.items("steadyState").len()
    }

    fn lint_proxies(&mut self) {
        let traffic = self.scenario.experiment.load.as_ref().and_then(|load| match &load.generator {
            Generator::Builtin(traffic) => Some(traffic),
            Generator::External(_) => None,
        });
        // A command can call anything, so with one in the scenario any proxy may be in use.
        if !self.root.items("services").is_empty()
            || self.is_judged_by_a_command()
            || self.load_node().is_some() != traffic.is_some()
            || self.scenario.experiment.probes.iter().any(|probe| probe.check.addresses().is_empty())
        {
            return;
        }
        let callers = (self.scenario.experiment.addresses().into_iter())
            .chain(self.scenario.environment.proxies.iter().map(|proxy| proxy.upstream.address()));
        let is_called = |proxy: &Proxy| {
            proxy.called_from_outside || callers.clone().any(|caller| proxy.is_reached_by(caller))
        };
        let uncalled = self.scenario.environment.proxies.iter().filter(|proxy| !is_called(proxy));
        for listen in uncalled.filter_map(|proxy| proxy.listen.as_ref()) {
            let params = self.root.items("faults").iter().filter_map(|fault| fault.get("params"));
            let listens =
                self.root.items("proxies").iter().chain(params).filter_map(|node| node.get("listen"));
            let shown = listen.to_string();
            let at = listens
                .into_iter()
                .find(|listen| listen.text().is_some_and(|text| text.written().trim() == shown));
            self.found.warn(
                at.map_or(&Origin::Unknown, |listen| &listen.origin),
                format!(
                    "nothing in this scenario calls the proxy on {shown}, so its faults may touch no request"
                ),
                "point a probe or a service at it, or list it under `proxies` with `calledFromOutside: true`",
            );
        }
    }

    fn limit_samples(&mut self) {
        let outline = &self.scenario.experiment.outline();
        let inject = outline.inject().unwrap_or_default();
        let samples = outline.probes.iter().map(|probe| match probe.mode {
            Mode::Continuous => {
                (outline.baseline + inject + outline.recover).as_nanos() / probe.interval.as_nanos()
            }
            Mode::OnChaos => inject.as_nanos() / probe.interval.as_nanos(),
            Mode::Start | Mode::End => 1,
        });
        if samples.sum::<u128>() > MOST_SAMPLES {
            let message = format!("the probes would take more than {MOST_SAMPLES} samples");
            self.found.error(
                self.root.origin_of("probes"),
                message,
                "raise their `interval`, or shorten the run",
            );
        }
    }

    /// The probes that a condition is about, if all were read.
    fn probes_for(&self, condition: &Condition) -> Option<impl Iterator<Item = &ProbeOutline>> {
        let probes = self.scenario.experiment.probes.iter().map(|probe| &probe.outline).enumerate();
        let chosen =
            probes.filter(move |(place, probe)| probe.mode.repeats() && is_about(condition, *place, probe));
        self.all_probes_were_read().then(|| chosen.map(|(_, probe)| probe))
    }

    pub(super) fn lint_hypothesis(&mut self, hypothesis: &Hypothesis, origin: &Origin) {
        let problem = self.lacks_samples(hypothesis).or_else(|| self.may_miss_a_window(hypothesis));
        if let Some((message, help)) = problem.filter(|_| !hypothesis.allow_no_data) {
            self.found.warn(origin, message, help);
        }
    }

    /// A warning and its help if a window is shorter than the time between two samples, and so may get none.
    fn may_miss_a_window(&self, hypothesis: &Hypothesis) -> Option<(String, &'static str)> {
        let outline = &self.scenario.experiment.outline();
        let condition = &hypothesis.condition;
        let windows = Window::all(outline).into_iter().filter(|_| hypothesis.phase == Phase::Inject);
        let mut spans = windows.map(|window| (window.planned(outline), window));
        spans.find_map(|(span, window)| {
            let length = span.end.saturating_sub(span.start);
            let (sampler, interval, help) = if condition.load {
                let interval = self.scenario.experiment.load.as_ref()?.spacing()?;
                ("the load".to_owned(), interval, "send more requests, or lengthen the fault")
            } else {
                // An `on-chaos` probe takes its first sample as the first fault starts.
                let first = outline.faults.iter().map(|fault| fault.start).min();
                let may_miss = |probe: &&ProbeOutline| probe.mode != Mode::OnChaos || Some(span.start) != first;
                let probe = self.probes_for(condition)?.filter(may_miss).max_by_key(|probe| probe.interval)?;
                let help = "shorten the probe's `interval`, or lengthen the fault";
                (format!("probe {}", quote(&probe.name)), probe.interval, help)
            };
            let message = format!(
                "{sampler} samples every {}, so it may take no sample in the {} of {}, and the run would be inconclusive",
                format_duration(interval),
                format_duration(length),
                window.describe(outline)
            );
            (interval > length).then_some((message, help))
        })
    }

    fn lacks_samples(&self, hypothesis: &Hypothesis) -> Option<(String, &'static str)> {
        let outline = &self.scenario.experiment.outline();
        let condition = &hypothesis.condition;
        if condition.load {
            let has_baseline = outline.load.as_ref()?.start == Phase::Steady && !outline.baseline.is_zero();
            let needs_baseline = condition.limit.is_relative() || hypothesis.phase == Phase::Steady;
            let message = "this hypothesis needs the load's baseline, and it has none".to_owned();
            let help = "give the load `start: baseline`, and the scenario a `baseline` above zero";
            return (needs_baseline && !has_baseline).then_some((message, help));
        }
        let judged: Vec<_> =
            self.probes_for(condition)?.filter(|probe| probe.mode.samples_in(hypothesis.phase)).collect();
        if judged.is_empty() {
            let message =
                format!("no probe gives this hypothesis samples in the {} phase", hypothesis.phase.label());
            let help = if outline.probes.iter().any(|probe| probe.is_passive) {
                "without samples it fails; use a `continuous` probe that calls the system itself"
            } else {
                "without samples it fails; use a `continuous` probe"
            };
            return Some((message, help));
        }
        // The phases' lengths are unknown if the top level could not be read.
        if outline.name.is_empty() {
            return None;
        }
        if condition.limit.is_relative() {
            let probe =
                judged.iter().find(|probe| probe.mode != Mode::Continuous || outline.baseline.is_zero())?;
            let message =
                format!("this limit is relative, but probe {} takes no baseline samples", quote(&probe.name));
            return Some((message, "it needs a `continuous` probe and a `baseline` above zero"));
        }
        let too_slow = |probe: &&&ProbeOutline| probe.interval * STREAK as u32 > outline.recover;
        let probe = judged.iter().find(too_slow).filter(|_| condition.metric == Metric::Recovery)?;
        let message =
            format!("probe {} cannot take the {STREAK} samples that show recovery", quote(&probe.name));
        Some((message, "lengthen `recover`, or shorten the probe's `interval`"))
    }

    pub(super) fn lint_abort_rule(&mut self, rule: &AbortRule, origin: &Origin) {
        if self.all_probes_were_read() && !self.scenario.experiment.outline().can_fire(rule) {
            let message = format!(
                "this can never abort the run: no probe takes {} samples in its window",
                rule.min_samples
            );
            self.found.warn(
                origin,
                message,
                "shorten the probe's `interval`, or set `window` or `minSamples`",
            );
        }
    }
}
