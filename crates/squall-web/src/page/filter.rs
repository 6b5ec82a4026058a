//! Which runs and searches a list shows, as the query of `/runs` says.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use squall_core::result::Verdict;
use squall_core::words::{alternatives, quote};
use squall_report::Badge;

use super::history::{BOUNDARY, Entry, LEFT_BEHIND, NO_VERDICT, RUNNING};
use crate::error::ApiError;

const KEYS: [&str; 5] = ["scenario", "verdict", "from", "to", "before"];
pub(super) const VERDICTS: [&str; 6] = ["held", "violated", "inconclusive", "boundary", "running", "none"];

/// An empty field lets everything through, since that is what a form sends for one that was left alone.
#[derive(Clone, Default)]
pub(super) struct Filter {
    pub(super) scenario: String,
    pub(super) verdict: String,
    pub(super) from: Bound,
    pub(super) to: Bound,
    /// The place of the last entry on the page before. Unlike a page number, it stays true as new runs arrive.
    pub(super) before: Option<(Timestamp, String)>,
}

/// One end of a period. Both ends belong to it.
#[derive(Clone, Default)]
pub(super) struct Bound {
    pub(super) text: String,
    moment: Option<Timestamp>,
}

/// Which moment a bound takes from the day, minute or second that it names.
enum End {
    First,
    Last,
}

impl Filter {
    pub(super) fn parse(query: Vec<(String, String)>) -> Result<Self, ApiError> {
        let mut filter = Self::default();
        for (key, value) in query.into_iter().filter(|(_, value)| !value.is_empty()) {
            let wrong =
                |help: &str| ApiError::bad_request(format!("`{key}` cannot be {}: {help}", quote(&value)));
            let bound = |end| {
                Bound::parse(&value, end).ok_or_else(|| {
                    wrong("write a day or a time in UTC, as in 2026-03-31 or 2026-03-31T14:00")
                })
            };
            match key.as_str() {
                "scenario" => filter.scenario = value,
                "verdict" if VERDICTS.contains(&value.as_str()) => filter.verdict = value,
                "verdict" => return Err(wrong(&format!("it is {}", alternatives(VERDICTS)))),
                "from" => filter.from = bound(End::First)?,
                "to" => filter.to = bound(End::Last)?,
                "before" => {
                    let place = value
                        .split_once(',')
                        .and_then(|(time, id)| Some((time.parse().ok()?, id.to_owned())));
                    filter.before =
                        Some(place.ok_or_else(|| wrong("follow the link to older runs, or leave it out"))?);
                }
                _ => {
                    let known = alternatives(KEYS);
                    return Err(ApiError::bad_request(format!(
                        "there is no filter {}: use {known}",
                        quote(&key)
                    )));
                }
            }
        }
        match filter.from.moment.zip(filter.to.moment) {
            Some((from, to)) if from > to => {
                Err(ApiError::bad_request("`from` is later than `to`: swap them"))
            }
            _ => Ok(filter),
        }
    }

    /// Whether the entry is on one of the pages.
    pub(super) fn admits(&self, entry: &Entry) -> bool {
        let (started, _) = entry.place();
        let class = match self.verdict.as_str() {
            "held" => Some(Badge::of(Verdict::Held)),
            "violated" => Some(Badge::of(Verdict::Violated)),
            "inconclusive" => Some(Badge::of(Verdict::Inconclusive)),
            "boundary" => Some(BOUNDARY),
            "running" => Some(RUNNING),
            "none" => Some(NO_VERDICT),
            _ => None,
        };
        // That badge is red, but it is no verdict.
        let badge = Some(entry.badge()).filter(|badge| badge.word != LEFT_BEHIND.word).unwrap_or(NO_VERDICT);
        (self.scenario.is_empty() || self.scenario == entry.name())
            && class.is_none_or(|wanted| wanted.class == badge.class)
            && self.from.moment.is_none_or(|from| from <= started)
            && self.to.moment.is_none_or(|to| started <= to)
    }

    pub(super) fn asks_for(&self, verdict: &str) -> bool {
        self.verdict == verdict
    }

    /// The fields that are set, without the page.
    pub(super) fn fields(&self) -> Vec<(&'static str, &str)> {
        let values = [&self.scenario, &self.verdict, &self.from.text, &self.to.text].map(String::as_str);
        KEYS.into_iter().zip(values).filter(|(_, value)| !value.is_empty()).collect()
    }
}

impl Bound {
    fn parse(text: &str, end: End) -> Option<Self> {
        let civil = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let first: Timestamp = text.parse().ok().or_else(civil)?;
        let moment = match end {
            End::First => first,
            End::Last => first.checked_add(precision(text) - SignedDuration::from_nanos(1)).ok()?,
        };
        Some(Self { text: text.to_owned(), moment: Some(moment) })
    }

    /// The type of the form's field. One of type `date` would drop a time of day.
    pub(super) fn input_type(&self) -> &'static str {
        if self.text.contains(':') { "text" } else { "date" }
    }
}

/// The length of the smallest unit that a day or a time is written with.
fn precision(text: &str) -> SignedDuration {
    let time = text.split_once(['T', 't', ' ']).map_or("", |(_, time)| time);
    let before_offset = time.chars().take_while(|c| !"+-[".contains(*c));
    match before_offset.filter(char::is_ascii_digit).count() {
        0 => SignedDuration::from_hours(24),
        2 => SignedDuration::from_hours(1),
        4 => SignedDuration::from_mins(1),
        6 => SignedDuration::from_secs(1),
        _ => SignedDuration::from_nanos(1),
    }
}
