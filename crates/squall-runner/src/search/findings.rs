//! Turns the sets of faults that broke the system into the findings of `explore`.

use squall_core::document::Node;
use squall_core::event::Symptom;
use squall_core::fault::Impact;
use squall_core::search::{Failure, Finding, Trial};
use squall_core::units::{Dur, format_duration};

use super::explore::Explore;
use super::{candidates, trial};
use crate::failure::Result;

impl Explore {
    /// Saves each finding as a scenario. `outlived` is the trial from which the system did not recover.
    pub(super) fn findings(
        &self,
        trials: &[Trial],
        outlived: Option<&Trial>,
        mut save: impl FnMut(&Node, &[String]) -> Result<String>,
    ) -> Result<Vec<Finding>> {
        let trials_of = |set: &[usize]| {
            let faults = self.names_of(set);
            trials.iter().filter(move |trial| trial.faults == faults)
        };
        let symptom_of = |set: &[usize]| trials_of(set).find_map(|trial| trial.symptom);
        let is_of_a_command =
            self.subject.survey.is_some() || self.whole.scenario.experiment.command.is_some();
        let mut failures = self.explorer.failures();
        if is_of_a_command {
            failures = failures.into_iter().flat_map(|failure| self.split(failure, &symptom_of)).collect();
        }
        let outlived = outlived.map(|trial| self.set_of(&trial.faults));
        if let Some(set) =
            outlived.clone().filter(|set| !failures.iter().any(|failure| failure.sets.contains(set)))
        {
            failures.push(Failure { sets: vec![set], is_confirmed: false });
        }
        let mut findings = Vec::new();
        for Failure { mut sets, is_confirmed } in failures {
            sets.sort_by_key(|set| Some(set) != outlived.as_ref());
            let set = &sets[0];
            let faults = self.names_of(set);
            let symptom = symptom_of(set);
            let stays_broken = trials_of(set).any(|trial| trial.needed_restart);
            let overran = trials_of(set).any(|trial| trial.overran);
            let has_outlived = outlived.as_ref() == Some(set);
            findings.push(Finding {
                scenario: save(&self.with_only(set), &faults)?,
                faults,
                cause: trials_of(set)
                    .find_map(|trial| trial.cause.clone())
                    .unwrap_or_else(|| "its health afterwards".to_owned()),
                symptom,
                diagnosis: symptom
                    .filter(|_| is_of_a_command)
                    .map(|symptom| self.diagnose(symptom, set, overran, stays_broken)),
                alike: sets[1..].iter().map(|set| self.names_of(set)).collect(),
                confirmed: is_confirmed && !has_outlived,
                outlived: has_outlived,
                output: trial::output_of(trials_of(set)),
            });
        }
        Ok(findings)
    }

    /// One group for each symptom. A hang needs another fix than an error does, so neither may hide the other.
    fn split(&self, failure: Failure, symptom_of: &impl Fn(&[usize]) -> Option<Symptom>) -> Vec<Failure> {
        let mut groups: Vec<Failure> = Vec::new();
        for set in failure.sets {
            match groups.iter_mut().find(|group| symptom_of(&group.sets[0]) == symptom_of(&set)) {
                Some(group) => group.sets.push(set),
                None => {
                    groups.push(Failure { is_confirmed: self.explorer.is_confirmed(&set), sets: vec![set] })
                }
            }
        }
        groups
    }

    fn diagnose(&self, symptom: Symptom, set: &[usize], overran: bool, stays_broken: bool) -> String {
        let document = &self.subject.document;
        let of_command =
            ["commandSilence", "commandTimeout"].map(|key| document.get_str(key)?.parse::<Dur>().ok());
        let limit = of_command.into_iter().flatten().map(|limit| limit.0).min();
        let limit = format_duration(limit.unwrap_or_else(|| candidates::longest_timeout(document)));
        let faults = &self.whole.scenario.experiment.faults;
        let is_kept_waiting = set.iter().any(|member| faults[*member].outline.impact == Impact::Slows);
        let what = match symptom {
            Symptom::Crashes => return "crashes".to_owned(),
            Symptom::Fails => "fails promptly".to_owned(),
            Symptom::Hangs if overran => format!(
                "does not end within {}, so it retries without a limit, or its timeouts add up",
                document.get_str("commandTimeout").unwrap_or_default()
            ),
            Symptom::Hangs if is_kept_waiting => {
                format!("hangs, so this call has no timeout, or one over {limit}")
            }
            Symptom::Hangs => format!("hangs, so it retries or waits without a limit, or for over {limit}"),
        };
        if stays_broken { format!("{what}, and stays broken until it is restarted") } else { what }
    }
}
