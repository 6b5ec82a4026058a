//! Turns what the strategy of `explore` has learnt into the result of the search.

use squall_core::document::Node;
use squall_core::event::Symptom;
use squall_core::exit::Exit;
use squall_core::fault::Impact;
use squall_core::result::Verdict;
use squall_core::search::{
    Coverage, Dependency, Exploration, Explorer, Failure, Finding, FindingId, Grade, Harm, Lab, Set, Trial,
    Way,
};
use squall_core::units::{Dur, format_duration};
use squall_core::words::{count, quote, shell_word};

use super::laboratory::Laboratory;
use super::trial_runner::{Finished, Stop};
use super::{candidates, evidence};
use crate::failure::Result;

/// A result lists at most this many of the sets that were not tried.
const MOST_LISTED: usize = 50;

/// Ends the search, and saves each finding as a scenario. `stop` is why the search ended early, if it did.
pub(super) async fn conclude(
    mut explorer: Explorer<Laboratory>,
    stop: Option<Stop>,
    mut save: impl FnMut(&Node, &[String], &str) -> Result<String>,
) -> Result<(Exploration, Exit)> {
    let stop = stop.or(explorer.lab.stop.take());
    let has_outlived = matches!(stop, Some(Stop::Outlived(_)));
    let lab = &explorer.lab;
    let names = |set: &Set| lab.catalog().names_of(set);
    let mut failures = explorer.failures();
    if has_outlived {
        lab.add_the_outlived(&mut failures);
    }
    let found: Vec<(Finding, Node)> =
        failures.iter().map(|failure| lab.finding(failure, stop.as_ref())).collect();
    let Coverage { covered, mut omitted, mut gaps } = explorer.coverage();
    omitted.extend(lab.outages.omitted.iter().cloned());
    let dependencies = grades(&explorer, &mut omitted, &mut gaps);
    let dependencies = lab.explore.complete_from_the_map(dependencies, &mut gaps);
    let unmeasured = lab.unmeasured.iter().filter(|_| explorer.is_finished());
    gaps.extend(unmeasured.map(|name| {
        format!("no trial had data for the hypothesis {}, since no fault met the calls that it counts; add a probe that causes them through a proxy that can read them, or remove it", quote(name))
    }));
    let unsettled: Vec<_> = explorer.unsettled().map(names).collect();
    let untried = explorer.untried();
    let (untried_count, untried) = (untried.len(), untried.iter().take(MOST_LISTED).map(names).collect());
    let candidates = lab.catalog().candidates.iter().map(|candidate| candidate.name.clone()).collect();

    let Laboratory { explore, runner, .. } = explorer.lab;
    let Finished { trials, stopped, exit, logs, .. } = runner.finish(stop).await;
    // A failure that outlived its fault is among the findings, which decide whether it fails the search.
    let exit = if has_outlived && exit == Exit::Violated { Exit::Inconclusive } else { exit };
    let mut findings = Vec::new();
    for (finding, document) in found {
        let faults = finding.faults.join("-and-");
        let is_taken = failures
            .iter()
            .any(|other| other.id.harm > finding.id.harm && finding.faults == trials[other.trial].faults);
        let name = if is_taken { format!("{}-{faults}", finding.id.harm.name()) } else { faults };
        let scenario = save(&document, &finding.faults, &name).map_err(|failure| failure.at_least(exit))?;
        findings.push(Finding {
            command: format!("squall run {}{}", shell_word(&scenario), explore.options.run_flags),
            scenario,
            ..finding
        });
    }
    let has_shown_all = stopped.is_none()
        && unsettled.is_empty()
        && gaps.is_empty()
        && (!findings.is_empty() || trials.iter().any(|trial| trial.verdict == Verdict::Held));
    let scenario = &explore.whole.scenario;
    let is_gone = |id: &&FindingId| has_shown_all && !findings.iter().any(|finding| finding.id == **id);
    let verdict = match findings.iter().all(|finding| finding.accepted) {
        false => Verdict::Violated,
        true if has_shown_all => Verdict::Held,
        true => Verdict::Inconclusive,
    };
    let map = explore.subject.survey.as_ref().map(|survey| survey.map.clone());
    let result = Exploration {
        name: scenario.experiment.name.clone(),
        verdict,
        summary: summary(verdict, &findings, trials.len(), map.as_ref().is_none_or(|map| map.complete)),
        no_longer_found: scenario.accepted.iter().filter(is_gone).cloned().collect(),
        findings,
        dependencies,
        map,
        gaps,
        covered,
        not_covered: omitted,
        candidates,
        unsettled,
        untried_count,
        untried,
        stopped,
        trials,
        logs,
    };
    Ok((result, exit.max(verdict.exit())))
}

fn summary(verdict: Verdict, findings: &[Finding], trials: usize, is_map_complete: bool) -> String {
    let trials = count(trials as u64, "trial");
    let accepted = findings.iter().filter(|finding| finding.accepted).count() as u64;
    let besides = if accepted > 0 {
        format!(", besides {}", count(accepted, "accepted finding"))
    } else {
        String::new()
    };
    let caveat = if is_map_complete { "" } else { ", on a map that may be incomplete" };
    match verdict {
        Verdict::Held => format!("no failure found in {trials}{besides}{caveat}"),
        Verdict::Inconclusive => format!("inconclusive after {trials}{besides}"),
        Verdict::Violated => {
            format!("{} in {trials}{besides}", count(findings.len() as u64 - accepted, "finding"))
        }
    }
}

/// Grades each proxy, and adds to `omitted` and `gaps` what the grades leave open.
fn grades(
    explorer: &Explorer<Laboratory>,
    omitted: &mut Vec<String>,
    gaps: &mut Vec<String>,
) -> Vec<Dependency> {
    let lab = &explorer.lab;
    let proxies = lab.explore.whole.scenario.environment.proxies.iter();
    let graded = proxies.map(|proxy| {
        let name = &proxy.name;
        let was_called = lab.runner.calls.activity(name).total > 0;
        let (mut grade, causes) = explorer.grade(name, was_called);
        let has_target = lab.catalog().targets.iter().any(|target| target.proxy.as_ref() == Some(name));
        if grade == Grade::Unknown && was_called && !has_target {
            let why = if lab.targets.are_generated() {
                "is called only between the faults, as at start-up"
            } else {
                "has no fault in the file"
            };
            omitted.push(format!("{}, which {why}", quote(name)));
        }
        if lab.runner.upkeep.abandoned.contains(name) {
            grade = if grade == Grade::Hard { grade } else { Grade::Unknown };
            gaps.push(format!(
                "after a fault, {} was not called again until a restart; if a circuit breaker stays open for long, raise --settle",
                quote(name)
            ));
        }
        let places = |set: &Set| lab.catalog().places_of(set).into_iter().map(str::to_owned).collect();
        Dependency {
            called_when: causes.iter().map(places).collect(),
            client_timeout: lab.client_timeouts.get(name).copied().map(format_duration),
            traffic: (was_called && lab.explore.subject.survey.is_none()).then(|| lab.traffic_through(proxy)),
            ..Dependency::new(name, grade)
        }
    });
    graded.collect()
}

impl Laboratory {
    /// The failure may have shown only in the baseline of the next trial, which the strategy never heard of.
    fn add_the_outlived(&self, failures: &mut Vec<Failure>) {
        let trial = self.runner.trials.len().saturating_sub(1);
        let is_known =
            failures.iter().any(|failure| failure.id.harm == Harm::Crash && failure.trial == trial);
        if let Some(set) = self.last_set.clone().filter(|_| !is_known) {
            let id = FindingId::new(Harm::Crash, self.catalog().places_of(&set), None);
            failures.push(Failure { id, sets: vec![set], trial, is_confirmed: false });
            failures.sort_by_key(|failure| failure.id.harm);
        }
    }

    /// The finding without its file, and the scenario for that.
    fn finding(
        &self,
        Failure { id, sets, trial: index, is_confirmed }: &Failure,
        stop: Option<&Stop>,
    ) -> (Finding, Node) {
        let trial = &self.runner.trials[*index];
        let outlived = match stop {
            Some(Stop::Outlived(how)) if id.harm == Harm::Crash && index + 1 == self.runner.trials.len() => {
                Some(how)
            }
            _ => None,
        };
        let evidence = self.evidence.get(&(*index, id.harm)).cloned();
        let is_of_a_command =
            self.explore.subject.survey.is_some() || self.explore.whole.scenario.experiment.command.is_some();
        let finding = Finding {
            id: id.clone(),
            class: id.harm.class(),
            accepted: self.accepts(id),
            evidence: evidence
                .or(outlived.map(|how| format!("The system did not recover from the fault: {how}.")))
                .unwrap_or_default(),
            remedy: evidence::remedy(id.harm).to_owned(),
            command: String::new(),
            run_id: trial.run_id.clone(),
            faults: self.catalog().names_of(&sets[0]),
            sites: sets[0].iter().map(|member| self.site_of(*member)).collect(),
            scenario: String::new(),
            cause: trial.cause.clone().unwrap_or_else(|| {
                if id.harm == Harm::Crash { "its health afterwards" } else { "the calls to the dependency" }
                    .to_owned()
            }),
            symptom: trial.symptom,
            diagnosis: trial
                .symptom
                .filter(|_| is_of_a_command)
                .map(|symptom| self.diagnose(symptom, &sets[0], trial)),
            alike: sets[1..].iter().map(|set| self.catalog().names_of(set)).collect(),
            confirmed: *is_confirmed,
            outlived: outlived.is_some(),
            output: trial.output.clone(),
        };
        (finding, self.document_for(&sets[0], Some(id.harm)))
    }

    fn diagnose(&self, symptom: Symptom, set: &Set, trial: &Trial) -> String {
        let document = &self.explore.subject.document;
        let of_command =
            ["commandSilence", "commandTimeout"].map(|key| document.get_str(key)?.parse::<Dur>().ok());
        let limit = of_command.into_iter().flatten().map(|limit| limit.0).min();
        let limit = format_duration(limit.unwrap_or_else(|| candidates::longest_timeout(document)));
        let what = match symptom {
            Symptom::Crashes => return "crashes".to_owned(),
            Symptom::Fails => "fails promptly".to_owned(),
            Symptom::Hangs if trial.overran => format!(
                "does not end within {}, so it retries without a limit, or its timeouts add up",
                document.get_str("commandTimeout").unwrap_or_default()
            ),
            Symptom::Hangs if self.slows(set) => {
                format!("hangs, so this call has no timeout, or one over {limit}")
            }
            Symptom::Hangs => format!("hangs, so it retries or waits without a limit, or for over {limit}"),
        };
        if trial.needed_restart { format!("{what}, and stays broken until it is restarted") } else { what }
    }

    /// Whether one of the faults keeps callers waiting.
    fn slows(&self, set: &Set) -> bool {
        set.iter().any(|member| match self.catalog().way_of(*member) {
            Way::Written => {
                self.explore.whole.scenario.experiment.faults[*member].outline.impact == Impact::Slows
            }
            way => matches!(way, Way::Slow | Way::Paused),
        })
    }
}
