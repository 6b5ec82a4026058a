//! `daemon --dry-run`: when each scenario would run, if the daemon started now.

use std::iter::successors;

use jiff::Timestamp;
use serde_json::json;
use squall_core::scenario::{Recurrence, Schedule};
use squall_core::words::printable;

use super::clock::first_wait;
use super::last_runs::LastRuns;
use crate::load::Loaded;
use crate::output::Output;

const SHOWN: usize = 3;
const FORMAT: &str = "%Y-%m-%dT%H:%M:%S%:z";

pub(super) fn print(scheduled: &[Loaded], last_runs: &LastRuns, output: Output) {
    let now = Timestamp::now();
    let mut text = String::new();
    let mut rows = Vec::new();
    for Loaded { scenario, source, .. } in scheduled {
        let Some(schedule) = &scenario.schedule else { continue };
        let name = &scenario.experiment.name;
        let times = next_times(schedule, last_runs.of(name), now);
        let note = if scenario.dry_run { " (`dryRun`: only planned)" } else { "" };
        text += &format!("{}: {schedule}{note}\n  {}\n", printable(name), times.join("\n  "));
        rows.push(json!({
            "name": name,
            "file": source.name,
            "schedule": schedule.to_string(),
            "dryRun": scenario.dry_run,
            "next": times,
        }));
    }
    output.data(&text, &rows);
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
