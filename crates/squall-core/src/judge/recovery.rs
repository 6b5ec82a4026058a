//! How long one probe took to be healthy again.

use std::time::Duration;

use super::record::Record;
use crate::event::Sample;
use crate::fault::Reversal;
use crate::outline::{Mode, Phase};

/// Healthy samples in a row that count as recovered.
pub(crate) const STREAK: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Recovery {
    NoData,
    Never { watched: Duration, samples: u64 },
    After { time: Duration, relapses: u64, samples: u64 },
}

impl Recovery {
    pub(super) fn time(&self) -> Duration {
        match *self {
            Self::NoData => Duration::ZERO,
            Self::Never { watched: time, .. } | Self::After { time, .. } => time,
        }
    }
}

pub(super) fn of(record: &Record, probe: usize) -> Recovery {
    let outline = record.outline();
    let Some(recover) =
        record.window(Phase::Recover).filter(|_| outline.probes[probe].mode == Mode::Continuous)
    else {
        return Recovery::NoData;
    };
    let all_act_once = outline.faults.iter().all(|fault| fault.reversal == Reversal::Irreversible);
    if all_act_once && !outline.rules.recovery_from_inject_end {
        let mut acts: Vec<Duration> =
            record.faults.iter().filter_map(|fault| Some(fault.window()?.start)).collect();
        acts.sort();
        if !acts.is_empty() {
            return after_acts(&acts, &record.by_probe[probe]);
        }
    }
    until_streak(recover.start, &record.samples_in(Phase::Recover, Some(probe)).samples)
}

/// The slowest recovery from any act. A failure is put down to the last act before it.
fn after_acts(acts: &[Duration], samples: &[&Sample]) -> Recovery {
    let since_first = samples.iter().filter(|sample| sample.started >= acts[0]).count() as u64;
    if since_first == 0 {
        return Recovery::NoData;
    }
    let (mut slowest, mut last_relapses) = (Duration::ZERO, 0);
    for (place, act) in acts.iter().enumerate() {
        let blamed = *act..acts.get(place + 1).copied().unwrap_or(Duration::MAX);
        let Some(first) =
            samples.iter().position(|sample| !sample.ok() && blamed.contains(&sample.finished()))
        else {
            continue;
        };
        match until_streak(*act, &samples[first..]) {
            Recovery::After { time, relapses, .. } => {
                (slowest, last_relapses) = (slowest.max(time), relapses)
            }
            not_recovered => return not_recovered,
        }
    }
    Recovery::After { time: slowest, relapses: last_relapses, samples: since_first }
}

fn until_streak(from: Duration, samples: &[&Sample]) -> Recovery {
    let Some(last) = samples.last() else { return Recovery::NoData };
    let count = samples.len() as u64;
    match samples.windows(STREAK).position(|streak| streak.iter().all(|sample| sample.ok())) {
        Some(first) => Recovery::After {
            time: samples[first].started.saturating_sub(from),
            relapses: samples[first..].iter().filter(|sample| !sample.ok()).count() as u64,
            samples: count,
        },
        None => Recovery::Never { watched: last.started.saturating_sub(from), samples: count },
    }
}
