//! The run as one point a second.

use std::time::Duration;

use super::record::Record;
use super::samples::{Samples, Tick};
use crate::event::Sample;
use crate::outline::Phase;
use crate::result::{Point, ProbePoint};

const BUCKET: Duration = Duration::from_secs(1);

/// One point for each second. A second without samples gets none, so that missing data cannot be read as an outage.
pub(super) fn points(record: &Record) -> Vec<Point> {
    let is_of_the_service = |sample: &&Sample| !record.outline().probes[sample.probe].is_passive;
    let sampled: Vec<&Sample> = record
        .samples
        .iter()
        .copied()
        .filter(|sample| sample.phase.is_some())
        .filter(is_of_the_service)
        .collect();
    let windows: Vec<_> = Phase::ALL.into_iter().filter_map(|phase| record.window(phase)).collect();
    let (Some(first), Some(last)) = (windows.first(), windows.last()) else { return Vec::new() };
    let buckets = sampled.chunk_by(|one, next| one.started.as_secs() == next.started.as_secs());
    buckets
        .map(|samples| {
            let from = Duration::from_secs(samples[0].started.as_secs());
            let span = (from + BUCKET).min(last.end).saturating_sub(from.max(first.start));
            let figures_of = |samples: &[&Sample]| {
                let ticks = samples.iter().copied().map(Tick::own).collect();
                Samples { ticks, span, rules: record.outline().rules }.figures()
            };
            let figures = figures_of(samples);
            let mut by_probe = samples.to_vec();
            by_probe.sort_by_key(|sample| sample.probe);
            let probes = by_probe.chunk_by(|one, next| one.probe == next.probe).map(|own| {
                let figures = figures_of(own);
                ProbePoint {
                    probe: own[0].probe,
                    p95_ms: figures.p95.as_micros() as f64 / 1e3,
                    p99_ms: figures.p99.as_micros() as f64 / 1e3,
                    error_rate: figures.error_rate,
                    rps: figures.rps,
                }
            });
            Point {
                t: record.timestamp(from),
                offset_s: from.as_secs_f64(),
                intensity: intensity_at(record, from),
                p95_ms: figures.p95.as_millis() as u64,
                error_rate: figures.error_rate,
                availability: figures.availability,
                rps: figures.rps,
                phase: record.phase_at(from),
                probes: probes.collect(),
            }
        })
        .collect()
}

/// The intensity of the fault that was active at `offset`. If several were, the last in the scenario counts.
fn intensity_at(record: &Record, offset: Duration) -> f64 {
    let faults = record.outline().faults.iter().zip(&record.faults);
    let mut active = faults.filter_map(|(fault, seen)| {
        let since = seen.window().filter(|window| window.contains(&offset))?.start;
        Some(fault.ramp.as_ref().map_or(fault.intensity, |ramp| ramp.at(offset - since).amount))
    });
    active.next_back().unwrap_or(0.0)
}
