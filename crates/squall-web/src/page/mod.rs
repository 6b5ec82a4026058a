//! The web page. It is drawn here and sent again whenever it changes, so its script only patches it in.

mod breaking_point;
mod figures;
mod filter;
mod history;
mod list;
mod overview;
mod problem;
mod run;
mod search;
mod shared_history;
mod trend;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde::Deserialize;
use squall_report::{CHART_SCRIPT, MAP_STYLE};
use tokio::time::Instant;

pub(crate) use self::breaking_point::Sides;
pub(crate) use self::figures::Figure;
use self::filter::Filter;
pub(crate) use self::problem::as_page;
use self::run::RunView;
pub(crate) use self::shared_history::SharedHistory;
use crate::error::ApiError;
use crate::state::AppState;

const RUN_REFRESH: Duration = Duration::from_millis(250);
const LIST_REFRESH: Duration = Duration::from_secs(1);
/// How long a run's page waits for the run, since its address is printed just before its first event is sent.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(2);
/// The most runs, or searches, of which the page of a scenario remembers what it has read.
const MAX_CACHED: usize = 2_000;
const ALIVE_EVERY: Duration = Duration::from_secs(3);
const STYLE: &str = concat!(include_str!("../../assets/page.css"), include_str!("../../assets/history.css"));

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    frame: Frame,
}

/// One rendering of the content of a page's `main` element.
#[derive(PartialEq)]
struct Frame {
    html: String,
    /// Whether the page will not change again.
    is_final: bool,
}

enum View {
    Overview,
    List(Filter),
    Scenario(String),
    Search(String),
    /// A run that is not here. One that is pushed from elsewhere may be on its way.
    Awaited(String),
    Run(Box<RunView>),
}

#[derive(Deserialize)]
struct ScenarioQuery {
    #[serde(default)]
    name: String,
}

pub(super) fn routes() -> Router<Arc<AppState>> {
    let asset = |kind: &'static str, text: String| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    let script = |text: &str| asset("text/javascript; charset=utf-8", text.to_owned());
    Router::new()
        .route("/", get(async |State(state), headers| show(state, headers, "Runs", View::Overview).await))
        .route("/runs", get(list))
        .route("/searches/{id}", get(search))
        .route("/scenario", get(scenario))
        .route("/runs/{id}", get(run))
        .route("/page.js", script(include_str!("../../assets/page.js")))
        .route("/patch.js", script(include_str!("../../assets/patch.js")))
        .route("/charts.js", script(CHART_SCRIPT))
        .route(
            "/page.css",
            asset("text/css; charset=utf-8", [squall_report::STYLE, MAP_STYLE, STYLE].concat()),
        )
}

async fn scenario(
    State(state): State<Arc<AppState>>,
    Query(query): Query<ScenarioQuery>,
    headers: HeaderMap,
) -> Response {
    if query.name.is_empty() {
        return ApiError::bad_request("the scenario's name is missing: write `/scenario?name=NAME`")
            .into_response();
    }
    show(state, headers, &query.name, View::Scenario(query.name.clone())).await
}

async fn list(
    State(state): State<Arc<AppState>>,
    Query(query): Query<Vec<(String, String)>>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    Ok(show(state, headers, "Runs", View::List(Filter::parse(query)?)).await)
}

async fn search(State(state): State<Arc<AppState>>, Path(id): Path<String>, headers: HeaderMap) -> Response {
    show(state, headers, &format!("Search {id}"), View::Search(id)).await
}

async fn run(State(state): State<Arc<AppState>>, Path(id): Path<String>, headers: HeaderMap) -> Response {
    let deadline = Instant::now() + ARRIVAL_LIMIT;
    let view = loop {
        match RunView::open(&state, id.clone()).await {
            Ok(view) => break View::Run(view),
            Err(_) if Instant::now() < deadline => tokio::time::sleep(RUN_REFRESH).await,
            Err(_) => break View::Awaited(id.clone()),
        }
    };
    show(state, headers, &format!("Run {id}"), view).await
}

/// Answers with a whole page or, when the page's script asks for an event stream, with the frames that follow.
async fn show(state: Arc<AppState>, headers: HeaderMap, title: &str, mut view: View) -> Response {
    if headers.get(header::ACCEPT).is_some_and(|kind| kind == "text/event-stream") {
        return frames(state, view).into_response();
    }
    // Someone who loads a page expects to see the run that has just ended.
    state.history.expire();
    let (status, frame) = view.frame(&state).await;
    let title = if let View::Run(run) = &view { run.title() } else { title };
    (status, Html(Page { title: title.to_owned(), frame }.to_string())).into_response()
}

fn frames(state: Arc<AppState>, view: View) -> Result<Response, ApiError> {
    let start = (view, None::<Frame>, state.follower_permit()?);
    let frames = futures_util::stream::unfold(start, move |(mut view, shown, permit)| {
        let state = state.clone();
        async move {
            loop {
                match &shown {
                    Some(Frame { is_final: true, .. }) => return None,
                    Some(_) => tokio::time::sleep(view.refresh()).await,
                    None => {}
                }
                let (_, frame) = view.frame(&state).await;
                if shown.as_ref() != Some(&frame) {
                    let name = if frame.is_final { "final" } else { "frame" };
                    let event = Event::default().event(name).data(frame.html.replace('\r', ""));
                    return Some((Ok::<_, Infallible>(event), (view, Some(frame), permit)));
                }
            }
        }
    });
    // A script cannot see a comment, so this is an event. Its absence tells the page that the network has gone.
    let alive = KeepAlive::new().interval(ALIVE_EVERY).event(Event::default().event("alive").data("yes"));
    Ok(Sse::new(frames).keep_alive(alive).into_response())
}

impl View {
    /// The view as it is now, or else why it cannot be drawn, with the status for that.
    async fn frame(&mut self, state: &Arc<AppState>) -> (StatusCode, Frame) {
        match self.draw(state).await {
            Ok(frame) => (StatusCode::OK, frame),
            Err(error) if matches!(self, Self::Awaited(_)) => (error.status, problem::missing_run(&error)),
            Err(error) => (error.status, problem::frame(&error)),
        }
    }

    async fn draw(&mut self, state: &Arc<AppState>) -> Result<Frame, ApiError> {
        let html = match self {
            Self::Awaited(id) => {
                *self = Self::Run(RunView::open(state, id.clone()).await?);
                return Box::pin(self.draw(state)).await;
            }
            Self::Search(id) => {
                let id = id.clone();
                return state.run_blocking(move |state| search::draw(state, &id)).await;
            }
            Self::List(filter) => {
                let filter = filter.clone();
                state.run_blocking(move |state| list::draw(state, &filter)).await?
            }
            Self::Run(view) => return view.draw().await,
            Self::Overview => state.run_blocking(overview::draw).await?,
            Self::Scenario(name) => {
                let name = name.clone();
                state.run_blocking(move |state| trend::draw(state, &name)).await?
            }
        };
        Ok(Frame { html, is_final: false })
    }

    fn refresh(&self) -> Duration {
        if matches!(self, Self::Run(_)) { RUN_REFRESH } else { LIST_REFRESH }
    }
}
