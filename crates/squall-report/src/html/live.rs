//! Shows a run that is under way, with the charts and the figures of the report that will follow.

use askama::Template;
use squall_core::event::Backlog;
use squall_core::load::Tool;
use squall_core::result::{PhaseResult, RunResult};
use squall_core::words::{count, quote};

use super::escape_controls;
use super::prose::Prose;
use crate::chart::{LineChart, ProbeChart, Timeline};
use crate::live::{Fault, Live, Point, State};
use crate::wording::{self, Tone};

/// The least time over which the load's requests give a rate. A bucket at the edge of a fault can be far shorter.
const SHORTEST_RATE_S: f64 = 0.2;

/// Renders the run as the content of a page's `main` element.
pub fn live_html(live: &Live) -> String {
    let so_far = live.so_far();
    let mut body = Body { live, so_far: so_far.as_ref(), cards: Vec::new() };
    if let Some(timeline) = Timeline::of_live(live) {
        body.cards = match &so_far {
            Some(result) => body.measured(result, &timeline),
            None => body.summed_up(&timeline),
        };
    }
    escape_controls(&body.to_string())
}

#[derive(Template)]
#[template(path = "report/live.html")]
struct Body<'a> {
    live: &'a Live,
    so_far: Option<&'a RunResult>,
    cards: Vec<Card>,
}

/// One probe, or the load.
struct Card {
    name: String,
    target: String,
    /// Its figures, with the time that they are of.
    figures: Option<String>,
    waiting: Option<String>,
    /// The chart as HTML, or `None` until there is something to draw.
    chart: Option<String>,
}

impl Body<'_> {
    /// The cards of a stream that carries its measurements.
    fn measured(&self, result: &RunResult, timeline: &Timeline) -> Vec<Card> {
        let load = result.load.iter().map(|load| {
            let has_a_rate = load.series.iter().any(|point| point.end_s - point.offset_s >= SHORTEST_RATE_S);
            Card {
                name: "load".to_owned(),
                target: load.summary.clone(),
                figures: self.phase_so_far(&load.phases, "request"),
                waiting: self.waiting(None),
                chart: LineChart::of_load(load, timeline)
                    .filter(|_| has_a_rate)
                    .map(|chart| chart.to_string()),
            }
        });
        let places = result.probe_summary.iter().enumerate().filter(|(_, probe)| probe.mode.repeats());
        let probes =
            ProbeChart::all(result, timeline).into_iter().zip(places).map(|((probe, chart), (place, _))| {
                Card {
                    name: probe.name.clone(),
                    target: probe.target.clone(),
                    figures: self.phase_so_far(&probe.phases, "sample"),
                    waiting: self.waiting(Some(place)),
                    chart: chart.map(|chart| chart.to_string()),
                }
            });
        load.chain(probes).collect()
    }

    /// The cards of a stream that has only points.
    fn summed_up(&self, timeline: &Timeline) -> Vec<Card> {
        let card = |name: &str, target: &str, points: &[Point], waiting| Card {
            name: name.to_owned(),
            target: target.to_owned(),
            figures: points.last().map(|last| {
                let p95 = last.p95_ms.map(|p95| format!(", p95 {}", wording::seconds(p95 / 1e3)));
                let (moment, errors) = (wording::moment(last.offset_s), wording::share(last.error_rate));
                format!("At {moment}: errors {errors}{}", p95.unwrap_or_default())
            }),
            waiting,
            chart: LineChart::of_points(points, timeline).map(|chart| chart.to_string()),
        };
        let live = self.live;
        let load = without_slivers(&live.load);
        let load_chart = LineChart::of_load_points(&load, timeline).map(|chart| chart.to_string());
        let mut cards = vec![Card { chart: load_chart, ..card("load", "", &load, self.waiting(None)) }];
        if live.is_pooled() {
            cards.push(card("All probes", POOLED, &live.points, None));
        } else {
            let probes = live.probes.iter().enumerate().filter(|(_, probe)| probe.is_charted);
            cards.extend(probes.map(|(place, probe)| {
                card(&probe.name, &probe.target, &probe.points, self.waiting(Some(place)))
            }));
        }
        cards.retain(|card| card.figures.is_some() || card.waiting.is_some());
        cards
    }

    /// The figures of the present phase, which are those that the report will give if it ends now.
    fn phase_so_far(&self, phases: &[PhaseResult], noun: &str) -> Option<String> {
        let (present, _) = self.live.phases.last().filter(|_| !self.live.has_gaps)?;
        let figures = &phases.iter().find(|phase| phase.name == *present)?.figures;
        let [_, _, errors, _, p95, ..] = wording::figures(figures);
        Some(match figures.samples {
            0 => format!("No figures for {} yet", present.label()),
            all => format!("In {} so far: {}, errors {errors}, p95 {p95}", present.label(), count(all, noun)),
        })
    }

    fn waiting(&self, probe: Option<usize>) -> Option<String> {
        let backlog =
            self.live.backlogs.iter().find(|backlog| backlog.probe == probe && self.is_running())?;
        let requests = backlog.requests.map_or("requests".to_owned(), |requests| count(requests, "request"));
        Some(format!("{requests} waiting, the oldest for {}", self.age(backlog)))
    }

    fn age(&self, backlog: &Backlog) -> String {
        wording::moment((self.live.now_s - backlog.since.as_secs_f64()).floor().max(1.0))
    }

    fn is_running(&self) -> bool {
        matches!(self.live.state, State::Running)
    }

    /// The CSS class and the symbol that show how the run stands.
    fn badge(&self) -> (&'static str, &'static str) {
        let tone = match self.live.state {
            State::Running => return ("running", "●"),
            State::Silent { .. } => Tone::Excused,
            State::Ended { passed: Some(true), .. } => Tone::Good,
            State::Ended { passed: Some(false), .. } => Tone::Bad,
            State::Ended { passed: None, .. } => Tone::Doubtful,
        };
        (tone.css_class(), tone.mark())
    }

    fn reason(&self) -> String {
        let faults = &self.live.faults;
        let describe = |fault: &Fault| match fault.summary.as_str() {
            "" => format!("Fault {} is in place.", quote(&fault.name)),
            summary => format!("Fault {} is in place: {summary}.", quote(&fault.name)),
        };
        let active = faults.iter().filter(|fault| fault.start_s.is_some() && fault.end_s.is_none());
        match &self.live.state {
            State::Ended { reason, .. } => reason.clone(),
            State::Silent { since } => {
                format!("No news since {since}. The run may have been killed, or cut off from this server.")
            }
            State::Running => {
                active.map(describe).reduce(|one, next| format!("{one} {next}")).unwrap_or_else(|| {
                    let is_over = faults.iter().all(|fault| fault.end_s.is_some());
                    match self.live.phases_ended_s {
                        Some(_) => "The phases are over. Squall is making its last checks, and cleaning up.",
                        None if is_over => "The faults' time is over.",
                        None => "Waiting for a fault to start.",
                    }
                    .to_owned()
                })
            }
        }
    }

    fn headline(&self) -> Vec<(&'static str, String)> {
        let live = self.live;
        let phase = live.phases.last().map_or("starting", |(phase, _)| phase.label());
        let phase = if live.phases_ended_s.is_some() { "closing" } else { phase }.to_owned();
        let labels = if self.is_running() { ["Phase", "Elapsed"] } else { ["Last phase", "Last heard at"] };
        let mut figures = vec![(labels[0], phase), (labels[1], wording::moment(live.now_s.floor()))];
        figures.extend(self.so_far.filter(|_| !live.has_gaps).into_iter().flat_map(super::failure_counts));
        figures
    }

    /// How long the oldest request has waited, or `None` if the stream cannot tell.
    fn longest_wait(&self) -> Option<String> {
        let result = self.so_far.filter(|_| self.is_running())?;
        // An external tool reports a request only when it has ended, and so do the checks outside the phases.
        let is_in_a_phase = !self.live.phases.is_empty() && self.live.phases_ended_s.is_none();
        let sees_all = is_in_a_phase && result.load.iter().all(|load| load.tool == Tool::Builtin.name());
        let oldest = self.live.backlogs.iter().min_by_key(|backlog| backlog.since);
        oldest.map(|backlog| self.age(backlog)).or_else(|| sees_all.then(|| "under 1s".to_owned()))
    }

    /// The CSS class and the words that show how a fault stands.
    fn fault_state(&self, fault: &Fault) -> (&'static str, &'static str) {
        match (fault.start_s, fault.end_s) {
            (_, Some(_)) if fault.rollback == "ok" => (Tone::Excused.css_class(), "ended"),
            (_, Some(_)) => (Tone::Bad.css_class(), "not undone"),
            (None, None) if self.is_running() => (Tone::Excused.css_class(), "not started"),
            (None, None) => (Tone::Excused.css_class(), "not seen to start"),
            (Some(_), None) if self.is_running() => ("injected", "in place"),
            (Some(_), None) => (Tone::Doubtful.css_class(), "not seen to end"),
        }
    }
}

/// The caption of the chart of all probes together.
pub(super) const POOLED: &str = "pooled each second, so a frequent probe can hide a slow one";

/// Leaves out the points that cover too short a time for their rate to mean anything.
fn without_slivers(points: &[Point]) -> Vec<Point> {
    let is_sliver = |point: &&Point| {
        point.requests.zip(point.failed).is_some_and(|(requests, failed)| {
            point.rps * SHORTEST_RATE_S > requests.saturating_sub(failed) as f64
        })
    };
    points.iter().filter(|point| !is_sliver(point)).copied().collect()
}
