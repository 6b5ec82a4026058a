//! What the kinds that act on requests or statements share: choosing among the calls, and counting those touched.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{Active, Context, Effect, MainParameter};
use squall_core::units::{Percent, Quantity, Unit, format_duration};
use squall_core::words::count;
use squall_proxy::{Action, CallAction, RequestMatch};

use crate::armed::{Measure, arm, milliseconds};
use crate::proxy::ProxyChoice;

/// A proxy, and how many of the matching calls through it a fault touches.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Calls {
    #[serde(rename = "..proxy")]
    #[schemars(flatten)]
    pub(crate) proxy: ProxyChoice,
    /// The share of matching calls to touch, drawn for each one. Default: 100.
    percent: Option<Percent>,
    /// Leave this many matching calls alone at first. Default: 0.
    skip: Option<u64>,
    /// Touch at most this many calls. Default: no limit.
    times: Option<u64>,
}

impl Calls {
    pub(crate) fn check(&self) -> Vec<Problem> {
        let never = (self.times == Some(0))
            .then(|| Problem::new("times", "the fault would touch nothing", "write 1 or more"));
        self.proxy.check().into_iter().chain(never).collect()
    }

    pub(crate) fn percent(&self) -> f64 {
        self.percent.unwrap_or(Percent::ALL).0
    }

    /// `percent` as the main parameter, for a kind that has no other quantity.
    pub(crate) fn main_parameter(&self) -> MainParameter {
        MainParameter::new("percent", Percent(self.percent()))
    }

    /// The calls in words, such as `25% of POST requests (at most 3)`. `matching` has the words for those that match.
    pub(crate) fn describe(&self, matching: impl IntoIterator<Item = Option<String>>) -> String {
        let share =
            self.percent.filter(|percent| *percent != Percent::ALL).map(|percent| format!("{percent} of"));
        let times = self.times.map(|times| format!("at most {times}"));
        let skip = self.skip.filter(|skip| *skip > 0).map(|skip| format!("after the first {skip}"));
        let bounds: Vec<String> = times.into_iter().chain(skip).collect();
        let bounds = (!bounds.is_empty()).then(|| format!("({})", bounds.join(", ")));
        [share].into_iter().chain(matching).chain([bounds]).flatten().collect::<Vec<_>>().join(" ")
    }

    /// Measures the share of matching calls that were touched, in words such as `VERB 3 of 9 UNITs REST`.
    pub(crate) fn measure_share(&self, verb: &'static str, unit: &'static str, rest: String) -> Measure {
        let (requested, skip, times) = (self.percent(), self.skip.unwrap_or(0), self.times);
        Box::new(move |stats, ramped| {
            let mut detail = format!("{verb} {} of {}{rest}", stats.touched, count(stats.seen, unit));
            if (stats.touched + 1..stats.seen).contains(&stats.matched) {
                detail += &format!(" ({} matched)", stats.matched);
            }
            if let Some(times) = times {
                return Effect::measured(
                    stats.touched > 0,
                    times as f64,
                    stats.touched as f64,
                    "calls",
                    detail,
                );
            }
            let requested =
                ramped.filter(|asked| asked.unit == Unit::Percent).map_or(requested, |asked| asked.amount);
            let share = stats.touched as f64 * 100.0 / stats.matched.saturating_sub(skip).max(1) as f64;
            Effect::measured(stats.touched > 0, requested, share, "%", detail)
        })
    }

    /// Arms `action` for these of the calls that fit `matcher`.
    pub(crate) async fn arm(
        &self,
        matcher: RequestMatch,
        action: CallAction,
        measure: Measure,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let matcher = RequestMatch { skip: self.skip.unwrap_or(0), times: self.times, ..matcher };
        arm(&self.proxy, self.percent(), Action::Call(matcher, action), measure, cx).await
    }
}

/// Measures a kind that makes calls wait. `verb` is such as "delayed", and `unit` such as "request".
pub(crate) fn measure_wait(
    verb: &'static str,
    unit: &'static str,
    delay: Duration,
    jitter: Duration,
) -> Measure {
    Box::new(move |stats, ramped| {
        let requested = ramped.map_or(delay, Quantity::duration) + jitter / 2;
        // Waits that were cut short say less, and count only where no wait ran its course.
        let mean = match stats.served {
            0 => (stats.abandoned_time + stats.waiting_time)
                .div_f64((stats.abandoned + stats.waiting).max(1) as f64),
            served => stats.served_time.div_f64(served as f64),
        };
        let touched = format!("{verb} {} of {}", stats.touched, count(stats.seen, unit));
        let time = format_duration(mean);
        let detail = match (stats.served, stats.abandoned) {
            _ if requested.is_zero() => "its delay is zero".to_owned(),
            _ if stats.due == 0 => format!("{unit}s came only while its delay was zero"),
            _ if stats.touched == 0 => format!(
                "it chose {}, but no caller was still waiting when its delay was to begin",
                count(stats.due, unit)
            ),
            (_, 0) => format!("{touched} by {time} on average"),
            (0, _) => format!("{touched} until their callers gave up, after {time} on average"),
            (_, left) => {
                format!("{touched} by {time} on average, and {} gave up sooner", count(left, "caller"))
            }
        };
        let landed = stats.touched > 0 && !requested.is_zero();
        Effect::delay(landed, milliseconds(requested), milliseconds(mean), detail)
    })
}
