//! The web page. It is drawn here and sent again whenever it changes, so its script only swaps it in.

mod overview;
mod trend;
mod watch;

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
use tokio::time::Instant;

pub use self::overview::ActiveFault;
pub(super) use self::trend::Trends;
use self::watch::Watch;
use super::Shared;
use super::problem::Problem;

const RUN_REFRESH: Duration = Duration::from_millis(250);
const LIST_REFRESH: Duration = Duration::from_secs(1);
/// A run's address is printed just before its first event is sent.
const ARRIVAL_LIMIT: Duration = Duration::from_secs(2);
const SCRIPT: &str = include_str!("../../../assets/page.js");
const STYLE: &str = include_str!("../../../assets/page.css");

#[derive(Template)]
#[template(path = "page.html")]
struct Page {
    title: String,
    frame: Frame,
}

/// What is inside a page's `main`.
struct Frame {
    html: String,
    /// It will not change again.
    is_final: bool,
}

enum View {
    Overview,
    Scenario(String),
    Run(Box<Watch>),
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    let asset = |kind: &'static str, text: String| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route(
            "/",
            get(async |State(shared), headers| show(shared, headers, "Runs", Ok(View::Overview)).await),
        )
        .route("/scenario", get(scenario))
        .route("/runs/{id}", get(run))
        .route("/page.js", asset("text/javascript; charset=utf-8", SCRIPT.to_owned()))
        .route("/page.css", asset("text/css; charset=utf-8", [squall_report::STYLE, STYLE].concat()))
}

async fn scenario(
    State(shared): State<Arc<Shared>>,
    Query(named): Query<Named>,
    headers: HeaderMap,
) -> Response {
    show(shared, headers, &named.name, Ok(View::Scenario(named.name.clone()))).await
}

async fn run(State(shared): State<Arc<Shared>>, Path(id): Path<String>, headers: HeaderMap) -> Response {
    let deadline = Instant::now() + ARRIVAL_LIMIT;
    let watch = loop {
        match Watch::open(&shared, id.clone()).await {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(RUN_REFRESH).await,
            watch => break watch,
        }
    };
    show(shared, headers, &format!("Run {id}"), watch.map(View::Run)).await
}

/// One address gives a page and, to its script, the frames that follow.
async fn show(shared: Arc<Shared>, headers: HeaderMap, title: &str, view: Result<View, Problem>) -> Response {
    if headers.get(header::ACCEPT).is_some_and(|kind| kind == "text/event-stream") {
        return view.and_then(|view| frames(shared, view)).into_response();
    }
    let frame = match view {
        Ok(mut view) => view.draw(&shared).await,
        Err(problem) => Err(problem),
    };
    // A run that is pushed from elsewhere may be on its way, so the script keeps asking.
    let (status, frame) = frame
        .map_or_else(|problem| (problem.status, notice(&problem.message)), |frame| (StatusCode::OK, frame));
    (status, Html(Page { title: title.to_owned(), frame }.to_string())).into_response()
}

fn frames(shared: Arc<Shared>, view: View) -> Result<Response, Problem> {
    let start = (view, None::<Frame>, shared.place()?);
    let frames = futures_util::stream::unfold(start, move |(mut view, shown, place)| {
        let shared = shared.clone();
        async move {
            loop {
                match &shown {
                    Some(Frame { is_final: true, .. }) => return None,
                    Some(_) => tokio::time::sleep(view.refresh()).await,
                    None => {}
                }
                let frame = view.draw(&shared).await.unwrap_or_else(|problem| notice(&problem.message));
                if shown.as_ref().is_none_or(|shown| shown.html != frame.html) {
                    let name = if frame.is_final { "final" } else { "frame" };
                    let event = Event::default().event(name).data(frame.html.replace('\r', ""));
                    return Some((Ok::<_, Infallible>(event), (view, Some(frame), place)));
                }
            }
        }
    });
    Ok(Sse::new(frames).keep_alive(KeepAlive::new()).into_response())
}

impl View {
    async fn draw(&mut self, shared: &Arc<Shared>) -> Result<Frame, Problem> {
        let html = match self {
            Self::Run(watch) => return watch.draw().await,
            Self::Overview => shared.ask(overview::draw).await?,
            Self::Scenario(name) => {
                let name = name.clone();
                shared.ask(move |shared| trend::draw(shared, &name)).await?
            }
        };
        Ok(Frame { html, is_final: false })
    }

    fn refresh(&self) -> Duration {
        if matches!(self, Self::Run(_)) { RUN_REFRESH } else { LIST_REFRESH }
    }
}

fn notice(message: &str) -> Frame {
    #[derive(Template)]
    #[template(
        source = r#"<p class="card notice doubtful">Nothing to show yet: {{ message }}.</p>"#,
        ext = "html"
    )]
    struct Notice<'a> {
        message: &'a str,
    }
    Frame { html: Notice { message }.to_string(), is_final: false }
}
