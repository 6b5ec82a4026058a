//! `schedule`: its keys in a file, and the times that they describe.

use std::fmt;
use std::time::Duration;

use croner::parser::{CronParser, Seconds, Year};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostic::Problem;
use crate::secrets::Text;
use crate::units::{Dur, format_duration};
use crate::words::quote;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const ONE_OF: &str = "write one of `every: 10m`, `cron: \"0 10 * * 1-5\"` and `once: true`";
const FIELDS: &str =
    "the fields are minute, hour, day of the month, month and day of the week, as in `0 10 * * 1-5`";

#[derive(Clone, PartialEq)]
pub struct Schedule {
    pub recurrence: Recurrence,
    /// The delay before the first run, counted from when the schedule is loaded.
    pub wait: Duration,
}

#[derive(Clone, PartialEq)]
pub enum Recurrence {
    Every(Duration),
    Cron(Box<Cron>),
    Once,
}

#[derive(Clone)]
pub struct Cron {
    pub expression: String,
    pub zone_name: String,
    pattern: croner::Cron,
    zone: TimeZone,
}

impl PartialEq for Cron {
    fn eq(&self, other: &Self) -> bool {
        (&self.expression, &self.zone_name) == (&other.expression, &other.zone_name)
    }
}

impl Cron {
    fn new(expression: &Text, zone: Option<&Text>) -> Result<Self, Problem> {
        let wrong =
            |why: &str| Problem::new("cron", format!("{} {why}", quote(expression.written())), FIELDS);
        let fields: Vec<&str> = expression.expose().split_whitespace().collect();
        if fields.len() != 5 {
            return Err(wrong("does not have five fields"));
        }
        let expression = fields.join(" ");
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let pattern = parser
            .parse(&expression)
            .map_err(|error| wrong(&format!("is not a cron expression: {error}")))?;
        let zone_name = zone.map_or("UTC", Text::expose).to_owned();
        let known = TimeZone::get(&zone_name).ok().filter(|zone| !zone.is_unknown());
        let zone = known.ok_or_else(|| {
            let message = format!("there is no time zone {}", quote(zone.map_or("UTC", Text::written)));
            Problem::new("timezone", message, "write an IANA name, such as `Europe/Paris` or `UTC`")
        })?;
        let cron = Self { expression, zone_name, pattern, zone };
        cron.after(Timestamp::UNIX_EPOCH).ok_or_else(|| wrong("names a day that never comes"))?;
        Ok(cron)
    }

    /// The first time after `time` that matches the cron expression.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole = Timestamp::from_second(time.as_second()).ok()?;
        self.pattern.find_next_occurrence(&self.local(whole), false).ok().map(|next| next.timestamp())
    }

    pub fn local(&self, time: Timestamp) -> ZonedDateTime {
        ZonedDateTime::new(time, self.zone.clone())
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.recurrence {
            Recurrence::Every(interval) => write!(f, "every {}", format_duration(*interval))?,
            Recurrence::Cron(cron) => write!(f, "cron {} in {}", cron.expression, cron.zone_name)?,
            Recurrence::Once => f.write_str("once")?,
        }
        if self.wait.is_zero() { Ok(()) } else { write!(f, ", after {}", format_duration(self.wait)) }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ScheduleEntry {
    /// The time from one start to the next. The first is when the daemon starts.
    every: Option<Dur>,
    /// Five fields: minute, hour, day of the month, month and day of the week.
    cron: Option<Text>,
    /// The time zone of `cron`, such as `Europe/Paris`. Default: UTC.
    timezone: Option<Text>,
    /// Run one time, when the daemon starts.
    #[serde(default)]
    once: bool,
    /// Delays the first run. Default: 0s.
    wait: Option<Dur>,
}

impl ScheduleEntry {
    pub(super) fn check(&self) -> Result<Schedule, Problem> {
        let recurrence = match (self.every, &self.cron, self.once) {
            (None, Some(cron), false) => Recurrence::Cron(Box::new(Cron::new(cron, self.timezone.as_ref())?)),
            (_, None, _) if self.timezone.is_some() => {
                return Err(Problem::new("timezone", "only `cron` has a time zone", "remove `timezone`"));
            }
            (Some(Dur(interval)), None, false) if interval < SHORTEST_INTERVAL => {
                return Err(Problem::new("every", "the interval is too short", "the least is 100ms"));
            }
            (Some(Dur(interval)), None, false) => Recurrence::Every(interval),
            (None, None, true) => Recurrence::Once,
            (None, None, false) => {
                return Err(Problem::new("once", "the schedule does not say when", ONE_OF));
            }
            _ => return Err(Problem::new("every", "the schedule says when in more than one way", ONE_OF)),
        };
        Ok(Schedule { recurrence, wait: self.wait.unwrap_or_default().0 })
    }
}
