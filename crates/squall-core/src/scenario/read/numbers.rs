//! Decides which `cmd` probes yield a number, and checks the conditions on that number.

use super::Draft;
use super::probes::name_of;
use crate::condition::{Condition, Metric, ShortForm};
use crate::diagnostic::Invalid;
use crate::document::Node;
use crate::scenario::Check;
use crate::words::quote;

impl Draft<'_> {
    /// Whether a probe is a command whose output must be a number, because its `expect` or a condition compares it.
    pub(super) fn yields_a_number(&self, probe: &Node) -> bool {
        let is_command =
            |name: &str| ["cmd", "command"].iter().any(|known| name.trim().eq_ignore_ascii_case(known));
        let place = self.root.items("probes").iter().position(|each| std::ptr::eq(each, probe));
        let is_judged = place.map(|place| name_of(probe, place)).is_some_and(|name| {
            let mut conditions = self.root.items("hypotheses").iter().chain(self.root.items("abort"));
            conditions.any(|condition| probe_of_value(condition) == Some(&name))
        });
        probe.get_str("type").is_some_and(is_command)
            && (is_judged || probe.get("expect").is_some_and(|expect| expect.get("operator").is_some()))
    }

    /// Checks that a condition on `value` names a probe that has one. `is_named` is whether it names anything.
    pub(super) fn check_has_a_value(&self, condition: &Condition, is_named: bool) -> Result<(), Invalid> {
        match condition.probe.map(|probe| &self.scenario.experiment.probes[probe]) {
            _ if condition.metric != Metric::Value => Ok(()),
            _ if condition.load || !is_named => Err(Invalid::new(
                "`value` is the number that one `cmd` probe prints",
                "name that probe, as in `queue.value < 100`",
            )),
            Some(probe) if !matches!(probe.check, Check::Command(_)) => Err(Invalid::new(
                format!("probe {} has no `value`", quote(&probe.outline.name)),
                "only a `cmd` probe yields a number",
            )),
            _ => Ok(()),
        }
    }
}

/// The name of the probe whose `value` a hypothesis or an abort rule compares, in either of their forms.
fn probe_of_value(condition: &Node) -> Option<&str> {
    let (probe, metric) = match condition.text() {
        Some(text) => ShortForm::split(text.expose()).ok().map(|form| (form.probe, form.metric))?,
        None => (condition.get_str("probe"), condition.get("metric")?.text()?.expose()),
    };
    probe.filter(|_| metric.parse::<Metric>().is_ok_and(|metric| metric == Metric::Value))
}
