//! What the `tcp.*` kinds share: choosing connections, and counting those that were touched.

pub(crate) mod bandwidth;
pub(crate) mod blackhole;
pub(crate) mod connect_timeout;
pub(crate) mod drop;
pub(crate) mod failover;
pub(crate) mod latency;
pub(crate) mod limit;
pub(crate) mod refuse;
pub(crate) mod reset;
pub(crate) mod slice;
pub(crate) mod slow_close;

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::fault::{Active, Context, Declaration, Effect, Layer, MainParameter};
use squall_core::units::{Percent, Quantity, format_duration};
use squall_core::words::count;
use squall_proxy::{Action, ConnectionAction, RuleStats};

use crate::armed::{Measure, Ramped, arm, milliseconds};
use crate::proxy::ProxyChoice;

/// The connections that a fault acts on.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Connections {
    #[serde(rename = "..proxy")]
    #[schemars(flatten)]
    proxy: ProxyChoice,
    /// The share of connections to touch, drawn once for each. Default: 100.
    percent: Option<Percent>,
    /// Which bytes to act on: `downstream` (to the client), `upstream` or `both`. Default: downstream.
    direction: Option<Direction>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    #[default]
    Downstream,
    Upstream,
    Both,
}

impl Connections {
    /// The share in words, such as `25% of connections`.
    fn share(&self) -> String {
        match self.percent.filter(|percent| *percent != Percent::ALL) {
            Some(percent) => format!("{percent} of connections"),
            None => "connections".to_owned(),
        }
    }

    /// The share and the direction in words, such as `25% of connections (downstream)`.
    fn describe(&self) -> String {
        let direction = match self.direction.unwrap_or_default() {
            Direction::Downstream => "downstream",
            Direction::Upstream => "upstream",
            Direction::Both => "both ways",
        };
        format!("{} ({direction})", self.share())
    }

    fn percent(&self) -> f64 {
        self.percent.unwrap_or(Percent::ALL).0
    }

    /// `percent` as the main parameter, for a kind that has no other quantity.
    fn main_parameter(&self) -> MainParameter {
        MainParameter::new("percent", Percent(self.percent()))
    }

    fn declare(&self, summary: String, intensity: f64) -> Declaration {
        self.proxy.declaration(Layer::Connections, summary, intensity)
    }

    /// Arms `action` for these connections. `idle` completes "of N connections, none…", for when the fault found nothing to do.
    async fn arm(
        &self,
        action: ConnectionAction,
        idle: &'static str,
        measure: Measure,
        cx: &Context,
    ) -> Result<Box<dyn Active>, Error> {
        let direction = match self.direction.unwrap_or_default() {
            Direction::Downstream => squall_proxy::Direction::Downstream,
            Direction::Upstream => squall_proxy::Direction::Upstream,
            Direction::Both => squall_proxy::Direction::Both,
        };
        let measure = Box::new(move |stats: &RuleStats, ramped| match measure(stats, ramped) {
            effect if stats.touched > 0 => effect,
            effect => {
                Effect { detail: format!("of {}, none {idle}", count(stats.drawn, "connection")), ..effect }
            }
        });
        arm(&self.proxy, self.percent(), Action::Connection(direction, action), measure, cx).await
    }
}

const NO_BYTES: &str = "carried bytes in that direction to an end that was still open";

/// The touched connections in words, such as `3 of 4 connections`.
fn touched(stats: &RuleStats) -> String {
    format!("{} of {}", stats.touched, count(stats.seen, "connection"))
}

/// Measures a kind that either happens to a connection or does not. `verb` is such as "reset".
fn measure_count(verb: &'static str) -> Measure {
    Box::new(move |stats, _| {
        let detail = format!("{verb} {}", touched(stats));
        Effect::measured(stats.touched > 0, stats.drawn as f64, stats.touched as f64, "connections", detail)
    })
}

/// Measures a kind that makes bytes or closes wait. `verb` is such as "delayed".
fn measure_wait(verb: &'static str, delay: Duration, jitter: Duration) -> Measure {
    Box::new(move |stats, ramped| {
        let requested = ramped.map_or(delay, Quantity::duration) + jitter / 2;
        let mean = stats.time.div_f64(stats.acts.max(1) as f64);
        let detail = match stats.acts {
            0 => format!("{verb} {}, but no wait has run its course", touched(stats)),
            _ => format!("{verb} {} by {} on average", touched(stats), format_duration(mean)),
        };
        Effect::delay(stats.touched > 0, milliseconds(requested), milliseconds(mean), detail)
    })
}
