//! `daemon --dry-run`: when each scenario would run, if the daemon started now.

use std::iter::successors;

use jiff::Timestamp;
use serde::Serialize;
use squall_core::scenario::{Recurrence, Schedule};
use squall_runner::files::Loaded;

use super::clock::first_wait;
use super::last_runs::LastRuns;

const SHOWN: usize = 3;
const FORMAT: &str = "%Y-%m-%dT%H:%M:%S%:z";

/// The next runs of one scenario. The field names are a public format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upcoming {
    pub name: String,
    pub file: String,
    pub schedule: String,
    pub dry_run: bool,
    pub next: Vec<String>,
}

impl Upcoming {
    /// Returns `None` for a scenario without a schedule.
    pub(crate) fn of(Loaded { scenario, source, .. }: &Loaded, last_runs: &LastRuns) -> Option<Self> {
        let schedule = scenario.schedule.as_ref()?;
        let name = scenario.experiment.name.clone();
        let next = next_times(schedule, last_runs.of(&name), Timestamp::now());
        Some(Self {
            name,
            file: source.name.clone(),
            schedule: schedule.to_string(),
            dry_run: scenario.dry_run,
            next,
        })
    }
}

fn next_times(schedule: &Schedule, last_run: Option<Timestamp>, now: Timestamp) -> Vec<String> {
    let first = now.checked_add(first_wait(schedule, last_run, now)).ok();
    let in_utc = |time: Timestamp| time.strftime(FORMAT).to_string();
    match &schedule.recurrence {
        Recurrence::Once => first.into_iter().map(in_utc).collect(),
        Recurrence::Every(interval) => {
            successors(first, |time| time.checked_add(*interval).ok()).take(SHOWN).map(in_utc).collect()
        }
        Recurrence::Cron(cron) => (successors(first, |time| cron.after(*time)).skip(1).take(SHOWN))
            .map(|time| cron.local(time).strftime(FORMAT).to_string())
            .collect(),
    }
}
