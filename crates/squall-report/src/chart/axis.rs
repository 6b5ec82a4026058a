//! Positions, scales and round numbers. Nothing here yields a coordinate that is not finite.

use std::fmt;
use std::time::Duration;

use squall_core::units::format_duration;

use crate::wording;

const MAX_TIME_STEPS: f64 = 6.0;
/// The least height of one step of a value axis, in pixels.
const STEP_HEIGHT: u32 = 24;
/// The largest value that is drawn, which keeps the differences between values finite.
const LARGEST: f64 = 1e100;
const CLOCK_STEPS: [f64; 14] =
    [1.0, 2.0, 5.0, 10.0, 15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 7200.0];

/// A horizontal position, as a share of a chart's width from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct XPos(f64);

impl XPos {
    pub(super) fn new(share: f64) -> Self {
        Self(if share > 0.0 { share.min(1.0) } else { 0.0 })
    }

    pub(super) fn share(self) -> f64 {
        self.0
    }
}

impl fmt::Display for XPos {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e4).round() / 100.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(super) from: XPos,
    pub(super) to: XPos,
}

impl Span {
    pub(super) fn width(self) -> XPos {
        XPos::new(self.to.0 - self.from.0)
    }
}

/// A horizontal axis of seconds since the start of the run.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeAxis {
    from: f64,
    pub(super) length: f64,
}

impl TimeAxis {
    pub(super) fn covering(moments: impl Iterator<Item = f64>) -> Option<Self> {
        let ranges = moments.filter(|moment| moment.is_finite()).map(|moment| (moment, moment));
        let (from, to) = ranges.reduce(|(from, to), (moment, _)| (from.min(moment), to.max(moment)))?;
        // A run that got going at once reads better from zero.
        let from = if from < to * 0.03 { 0.0 } else { from };
        Some(Self { from, length: (to - from).max(0.001) })
    }

    pub(super) fn at(self, moment: f64) -> XPos {
        XPos::new((moment - self.from) / self.length)
    }

    pub(super) fn holds(self, moment: f64) -> bool {
        (self.from..=self.from + self.length).contains(&moment)
    }

    pub(super) fn span(self, from: f64, to: f64) -> Span {
        Span { from: self.at(from), to: self.at(to) }
    }

    pub(super) fn moment(self, x: XPos) -> f64 {
        self.from + x.0 * self.length
    }

    /// The seconds between two ticks.
    pub(super) fn step(self) -> f64 {
        let least = self.length / MAX_TIME_STEPS;
        match CLOCK_STEPS.into_iter().find(|step| *step >= least) {
            _ if least <= 0.5 => round_up(least),
            Some(step) => step,
            None => round_up(least / 3600.0) * 3600.0,
        }
    }

    pub(super) fn ticks(self) -> Vec<(XPos, String)> {
        self.ticks_from(0.0, self.from + self.length)
    }

    /// Ticks that count from `origin`, for so many seconds.
    pub(super) fn ticks_from(self, origin: f64, seconds: f64) -> Vec<(XPos, String)> {
        let step = self.step();
        let first = ((self.from - origin) / step).ceil().max(0.0);
        (0..=MAX_TIME_STEPS as u32)
            .map(|place| (first + f64::from(place)) * step)
            .filter(|elapsed| *elapsed <= seconds)
            .map(|elapsed| (self.at(origin + elapsed), tick_label(elapsed)))
            .collect()
    }
}

/// A vertical axis with round steps, which covers zero and every value.
#[derive(Clone, Copy, Debug)]
pub(super) struct ValueAxis {
    step: f64,
    /// The bottom of the axis, in steps from zero.
    lowest: i32,
    highest: i32,
    top: u32,
    bottom: u32,
}

impl ValueAxis {
    pub(super) fn covering(values: impl Iterator<Item = f64>, top: u32, bottom: u32) -> Self {
        let values = values.map(|value| value.clamp(-LARGEST, LARGEST));
        let (low, high) = values.fold((0.0, 0.0), |(low, high), value| (value.min(low), value.max(high)));
        let reach = if high - low > 1.0 / LARGEST { high - low } else { 1.0 };
        let step = round_up(reach / f64::from(((bottom - top) / STEP_HEIGHT).max(1)));
        let lowest = (low / step).floor() as i32;
        let highest = ((low + reach) / step).ceil() as i32;
        Self { step, lowest, highest, top, bottom }
    }

    pub(super) fn at(self, value: f64) -> u32 {
        let share = (value / self.step - f64::from(self.lowest)) / f64::from(self.highest - self.lowest);
        self.bottom - (share.clamp(0.0, 1.0) * f64::from(self.bottom - self.top)).round() as u32
    }

    pub(super) fn ticks(self, label: fn(f64) -> String) -> Vec<(u32, String)> {
        let values = (self.lowest..=self.highest).map(|place| f64::from(place) * self.step);
        values.map(|value| (self.at(value), if value == 0.0 { "0".into() } else { label(value) })).collect()
    }
}

pub(super) fn latency_label(milliseconds: f64) -> String {
    wording::seconds(milliseconds / 1e3)
}

pub(super) fn share_label(percent: f64) -> String {
    wording::share(percent / 100.0)
}

/// A number to four significant digits and in few characters, such as `2.5k`.
pub(super) fn compact(value: f64) -> String {
    let rounded = |value: f64| format!("{value:.3e}").parse().unwrap_or(value);
    let value = rounded(value);
    let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, suffix) = scales.into_iter().find(|(scale, _)| value.abs() >= *scale).unwrap_or((1.0, ""));
    match value.abs() {
        0.0 => "0".to_owned(),
        1e-3..1e15 => format!("{}{suffix}", rounded(value / scale)),
        _ => format!("{value:e}"),
    }
}

fn tick_label(seconds: f64) -> String {
    format_duration(Duration::from_micros((seconds * 1e6).round() as u64))
}

/// The least of 1, 2 or 5 times a power of ten that is at least `least`.
fn round_up(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= least).unwrap_or(power * 10.0)
}
