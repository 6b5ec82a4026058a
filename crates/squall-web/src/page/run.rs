//! The page of one run: what its events have shown so far, and its report once it has ended.

use std::sync::Arc;
use std::time::Instant;

use askama::Template;
use jiff::Timestamp;
use serde_json::Value;
use squall_core::result::RunResult;
use squall_report::live::State;
use squall_stream::Watch;
use squall_stream::envelope::{Envelope, FAILED, FINISHED, STARTED, check_run_id};

use super::Frame;
use crate::error::ApiError;
use crate::follower::{Follower, Step};
use crate::site::{Mode, Site};
use crate::state::AppState;

/// How many times as long as it took to draw a frame passes before the next, so that a long run cannot fill a core.
const REST_FACTOR: u32 = 10;

pub(super) struct RunView {
    state: Arc<AppState>,
    follower: Follower,
    /// `None` while it is being drawn, and after that has failed.
    run: Option<Run>,
    /// The event that ended the run.
    last: Option<Envelope>,
    /// The latest frame, and until when it is good enough.
    drawn: Option<(String, Instant)>,
    title: String,
}

#[derive(Default)]
struct Run {
    watch: Watch,
    /// The data of `run.started`.
    start: Value,
    started_at: Timestamp,
}

/// How far a run's stream can be read.
enum Reach {
    Present,
    /// A stream with a heartbeat has had none since this moment. It may go on.
    Silence(Timestamp),
    /// The stream's last event, or `None` if it broke off.
    End(Option<Envelope>),
}

#[derive(Template)]
#[template(path = "run.html")]
struct Page<'a> {
    name: &'a str,
    title: &'a str,
    body: String,
    mode: Mode,
    is_final: bool,
    /// The id that commands know the run by.
    journal_id: Option<&'a str>,
    /// Where those commands must be given, in words.
    machine: String,
    series: Option<Series<'a>>,
}

/// A run's place among those of one command.
struct Series<'a> {
    number: u64,
    count: u64,
    previous: Option<&'a str>,
    /// The next run's id, and whether it has begun.
    next: Option<(&'a str, bool)>,
}

impl RunView {
    pub(super) async fn open(state: &Arc<AppState>, id: String) -> Result<Box<Self>, ApiError> {
        let mut run = Run::default();
        run.watch.live.run_id.clone_from(&id);
        let title = format!("Run {id}");
        let (_, mut cursor) = state.run_blocking(move |state| state.site.open(&id)).await?;
        cursor.add_detail();
        let follower = Follower::new(cursor, state.site.pace);
        Ok(Box::new(Self { state: state.clone(), follower, run: Some(run), last: None, drawn: None, title }))
    }

    /// The run's state and its scenario, as of the latest frame.
    pub(super) fn title(&self) -> &str {
        &self.title
    }

    /// Catches up with the run, and draws it.
    pub(super) async fn draw(&mut self) -> Result<Frame, ApiError> {
        let mut run = self.run.take().ok_or_else(|| ApiError::internal("this run cannot be read"))?;
        let reach = loop {
            match (self.follower.step().await, self.follower.silent_since()) {
                (Step::Event(event), _) if event.is_last() => self.last = Some(*event),
                (Step::Event(event), _) => run.observe(*event),
                (_, Some(since)) => break Reach::Silence(since),
                (Step::Waiting, None) => break Reach::Present,
                (Step::End, None) => break Reach::End(self.last.clone()),
            }
        };
        let recent = self.drawn.as_ref().filter(|(_, until)| Instant::now() < *until);
        if let Some((html, _)) = recent.filter(|_| !matches!(reach, Reach::End(_))) {
            self.run = Some(run);
            return Ok(Frame { html: html.clone(), is_final: false });
        }
        let began = Instant::now();
        let drawing = self.state.run_blocking(move |state| Ok((run.draw(&state.site, reach), run)));
        let ((frame, title), run) = drawing.await?;
        self.drawn = Some((frame.html.clone(), Instant::now() + began.elapsed() * REST_FACTOR));
        (self.run, self.title) = (Some(run), title);
        Ok(frame)
    }
}

impl Run {
    fn observe(&mut self, event: Envelope) {
        self.watch.observe(&event);
        if event.kind == STARTED {
            (self.start, self.started_at) = (event.data, event.ts);
        }
    }

    /// Returns the frame and its title. It blocks while it reads the sources.
    fn draw(&mut self, site: &Site, reach: Reach) -> (Frame, String) {
        let journal_id = id_in(&self.start["runId"]);
        // The journal of this machine knows better than a stream whether one of its runs lives, and how it ended.
        let lives = journal_id.and_then(|id| site.sources.iter().find_map(|source| source.lives(id)));
        let live = &mut self.watch.live;
        let (state, last) = match reach {
            Reach::End(Some(last)) => (ending_of(&last), Some(last)),
            _ if lives == Some(true) => {
                let elapsed = Timestamp::now().duration_since(self.started_at).as_secs();
                live.now_s = live.now_s.max(elapsed as f64);
                (State::Running, None)
            }
            Reach::Present => (State::Running, None),
            Reach::Silence(since) if lives.is_none() => {
                (State::Silent { since: since.strftime("%Y-%m-%d %H:%M:%S UTC").to_string() }, None)
            }
            Reach::Silence(_) | Reach::End(None) => {
                let reason = "Its events broke off before the run ended.".to_owned();
                (State::Ended { passed: None, reason }, None)
            }
        };
        let is_final = matches!(state, State::Ended { .. });
        live.state = state;

        let stored = || site.sources.iter().find_map(|source| source.full_result(journal_id?));
        let streamed = || {
            let (mut result, _) = last.as_ref().and_then(result_of).filter(|(_, tool)| tool.is_none())?;
            live.restore_samples(&mut result);
            Some(result)
        };
        // A runner stores its last events a moment after it has streamed them.
        let result = match (is_final, lives) {
            (false, _) => None,
            (true, Some(false)) => stored().or_else(streamed),
            (true, _) => streamed(),
        };
        let (word, body) = match &result {
            Some(result) => (capitalized(result.verdict.name()), squall_report::report_html(result, live)),
            None => (live.state.word().to_owned(), squall_report::live_html(live)),
        };
        let title = format!("{word}: {}", live.name);
        let is_interrupted = last.as_ref().is_some_and(|last| last.data["reason"] == "interrupted");
        let page = Page {
            name: &live.name,
            title: &title,
            body,
            mode: site.mode,
            is_final,
            journal_id: journal_id.filter(|_| site.mode != Mode::Replay),
            machine: match self.start["host"].as_str() {
                Some(host) => format!("on {host}"),
                None if lives.is_some() => "on the machine that serves this page".to_owned(),
                None => "on the machine that runs it".to_owned(),
            },
            series: Series::of(&self.start["series"], site, is_interrupted),
        };
        // The journal is about to have the samples that the stream lacked.
        let will_improve = lives == Some(true) && result.is_none_or(|result| result.probes.is_empty());
        (Frame { html: page.to_string(), is_final: is_final && !will_improve }, title)
    }
}

impl<'a> Series<'a> {
    fn of(data: &'a Value, site: &Site, is_interrupted: bool) -> Option<Self> {
        let next = id_in(&data["next"]).filter(|_| !is_interrupted);
        Some(Self {
            number: data["number"].as_u64()?,
            count: data["count"].as_u64()?,
            previous: id_in(&data["previous"]),
            next: next.map(|id| (id, site.open(id).is_ok())),
        })
    }
}

/// A run's id, if it is safe in a path and as the argument of a command.
fn id_in(value: &Value) -> Option<&str> {
    value.as_str().filter(|id| check_run_id(id).is_ok() && !id.starts_with('-'))
}

fn capitalized(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// The report in a run's last event and, if another tool wrote it, that tool's name.
pub(super) fn result_of(last: &Envelope) -> Option<(RunResult, Option<&'static str>)> {
    let mut report = if last.kind == FAILED { &last.data["result"] } else { &last.data }.as_object()?.clone();
    report.entry("probes").or_insert(Value::Array(Vec::new()));
    squall_compat::read_report(&Value::Object(report).to_string()).ok()
}

fn ending_of(last: &Envelope) -> State {
    let text = |key: &str| last.data[key].as_str().unwrap_or_default().to_owned();
    if last.kind == FINISHED {
        State::Ended { passed: last.data["passed"].as_bool(), reason: text("diagnosis") }
    } else {
        State::Ended { passed: None, reason: text("reason") }
    }
}
