//! The keys of a `Schedule` that say when its experiment runs.

use std::time::Duration;

use squall_core::diagnostic::{Diagnostics, Invalid};
use squall_core::units::{Dur, format_duration};
use squall_core::words::{quote, suggest};

use super::object::{Object, no_equivalent};
use super::units;
use crate::fields::Fields;

pub(super) const KEYS: [&str; 5] =
    ["schedule", "type", "concurrencyPolicy", "historyLimit", "startingDeadlineSeconds"];

const DESCRIPTORS: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];
/// The last minute, hour, day of the month, month and day of the week.
const LAST_VALUES: [u8; 5] = [59, 23, 31, 12, 6];

#[derive(Debug, PartialEq)]
enum Times {
    Every(Duration),
    /// An expression of five fields, and its time zone.
    Cron(String, Option<String>),
}

/// The scenario's `schedule`. `duration` is how long each run's faults last.
pub(super) fn translate(spec: Object, duration: Option<Duration>, found: &mut Diagnostics) -> Option<Fields> {
    // The daemon makes no objects to prune, and never makes up for a run that it has missed.
    for key in ["historyLimit", "startingDeadlineSeconds"] {
        spec.number::<u64>(key, found);
    }
    let policy = spec.given("concurrencyPolicy");
    let policy = policy.and_then(|_| spec.choice("concurrencyPolicy", &["Forbid", "Allow"], found));
    let text: String = spec.needed_value("schedule", found)?;
    let origin = spec.origin_of("schedule");
    let times = found.value(origin, Times::parse(&text))?;
    let gap = times.least_gap();
    if policy == Some("Allow") && duration.is_some_and(|duration| duration > gap) {
        let help = format!("write `Forbid`, or keep `duration` within {}", format_duration(gap));
        let what = "`concurrencyPolicy: Allow` for runs that may overlap";
        no_equivalent(spec.origin_of("concurrencyPolicy"), what, &help, found);
    }
    let schedule = Fields::at(origin);
    Some(match times {
        // Chaos Mesh makes its first run one interval after the object is created.
        Times::Every(interval) => {
            let interval = units::duration(interval, origin);
            schedule.put("every", interval.clone()).put("wait", interval)
        }
        Times::Cron(expression, None) => schedule.text("cron", &expression),
        Times::Cron(expression, Some(zone)) => schedule.text("cron", &expression).text("timezone", &zone),
    })
}

impl Times {
    /// Reads the forms of the Go library `robfig/cron`, with an optional first field for seconds.
    fn parse(text: &str) -> Result<Self, Invalid> {
        let mut words: Vec<&str> = text.split_whitespace().collect();
        let zone = words.first().and_then(|word| word.strip_prefix("CRON_TZ=").or(word.strip_prefix("TZ=")));
        let zone = zone.map(str::to_owned);
        words.drain(..usize::from(zone.is_some()));
        let expression = match words.as_slice() {
            ["@every", interval] => {
                let seconds = interval.parse::<Dur>()?.0.as_secs();
                return Ok(Self::Every(Duration::from_secs(seconds.max(1))));
            }
            [name] if name.starts_with('@') => {
                let known = DESCRIPTORS.iter().find(|(known, _)| known == name).ok_or_else(|| {
                    let names = DESCRIPTORS.iter().map(|(name, _)| *name).chain(["@every 10m"]);
                    Invalid::new(format!("{} is not a schedule", quote(name)), suggest(name, names))
                })?;
                known.1.to_owned()
            }
            fields @ [_, _, _, _, _] | ["0" | "00", fields @ ..] if fields.len() == 5 => fields
                .iter()
                .zip(LAST_VALUES)
                .map(|(field, last)| plain_field(field, last))
                .collect::<Vec<_>>()
                .join(" "),
            [_, _, _, _, _, _] => {
                let message = "Squall has no equivalent of a `schedule` whose seconds are not 0";
                return Err(Invalid::new(message, "write an interval, such as `@every 30s`"));
            }
            _ => {
                let help = "write five cron fields such as `0 10 * * 1-5`, or `@every 10m`, or `@hourly`";
                return Err(Invalid::new(format!("{} is not a schedule", quote(text)), help));
            }
        };
        Ok(Self::Cron(expression, zone))
    }

    /// A time that is sure to pass between two starts. For a cron expression, only the minutes are considered.
    fn least_gap(&self) -> Duration {
        let minutes = match self {
            Self::Every(interval) => return *interval,
            Self::Cron(expression, _) => expression.split(' ').next().unwrap_or_default(),
        };
        let step = minutes.strip_prefix("*/").and_then(|step| step.parse::<u64>().ok());
        let gap = match step.filter(|step| *step > 0) {
            // The last step of an hour may be cut short.
            Some(step) => 59 % step + 1,
            None if minutes.parse::<u8>().is_ok() => 60,
            None => 1,
        };
        Duration::from_secs(gap * 60)
    }
}

/// A cron field without the two forms that only `robfig/cron` has: `?` for `*`, and `5/15` for `5-59/15`.
fn plain_field(field: &str, last: u8) -> String {
    let plain = |part: &str| match part.split_once('/') {
        Some((first, step)) if first.parse::<u8>().is_ok() => format!("{first}-{last}/{step}"),
        _ => part.replace('?', "*"),
    };
    field.split(',').map(plain).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_schedule_is_read_or_refused() {
        let cron =
            |expression: &str, zone: Option<&str>| Times::Cron(expression.into(), zone.map(Into::into));
        for (text, times) in [
            ("@every 1m30.9s", Times::Every(Duration::from_secs(90))),
            ("@every 10ms", Times::Every(Duration::from_secs(1))),
            ("@weekly", cron("0 0 * * 0", None)),
            ("0 3 * * 1", cron("0 3 * * 1", None)),
            ("0 5/15 1,2/6 ? * MON", cron("5-59/15 1,2-23/6 * * MON", None)),
            ("CRON_TZ=Asia/Tokyo @daily", cron("0 0 * * *", Some("Asia/Tokyo"))),
        ] {
            assert_eq!(Times::parse(text).ok(), Some(times), "{text}");
        }
        for text in ["", "TZ=UTC", "@every", "@every 1d", "@reboot", "*/5 * * * * *", "0 * * *"] {
            assert!(Times::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_least_gap_allows_for_the_end_of_an_hour() {
        let minutes = |text| Times::parse(text).unwrap().least_gap().as_secs() / 60;
        assert_eq!(
            ["*/15 * * * *", "*/25 * * * *", "7 * * * *", "1,2 * * * *"].map(minutes),
            [15, 10, 60, 1]
        );
    }
}
