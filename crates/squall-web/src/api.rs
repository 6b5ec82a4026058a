//! The read API under `/v1`.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::words::quote;

use crate::error::ApiError;
use crate::follower::{Follower, Step};
use crate::pace::Pace;
use crate::site::Mode;
use crate::state::AppState;
use crate::store::{RunSummary, StreamStatus};
use squall_stream::envelope::FINISHED;

/// Ends the id of an event that was made from the journal. A recording of the same run numbers its events differently,
/// so a client that began with the journal must resume with it.
const JOURNAL_MARK: &str = "-journal";

type QueryPairs = Query<Vec<(String, String)>>;

/// The answer of `/v1/health`.
#[derive(Serialize)]
struct Health {
    status: &'static str,
}

/// The answer of `/v1/info`.
#[derive(Serialize)]
struct Info {
    name: &'static str,
    version: &'static str,
    mode: Mode,
    schemas: [&'static str; 1],
    capabilities: Vec<&'static str>,
}

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new()
        .route("/v1/health", get(async || Json(Health { status: "ok" })))
        .route("/v1/info", get(info))
        .route("/v1/runs", get(runs))
        .route("/v1/runs/{id}/events", get(events))
        .route("/v1/runs/{id}/result", get(result))
        .route("/v1/events", get(current_events))
}

async fn info(State(state): State<Arc<AppState>>) -> Json<Info> {
    let ingest = state.site.ingest.as_ref().map(|_| "ingest");
    Json(Info {
        name: "squall",
        version: env!("CARGO_PKG_VERSION"),
        mode: state.site.mode,
        schemas: [squall_compat::stream::SCHEMA],
        capabilities: ["runs", "events", "result", "page"].into_iter().chain(ingest).collect(),
    })
}

async fn runs(
    State(state): State<Arc<AppState>>,
    Query(filters): QueryPairs,
) -> Result<Json<Vec<RunSummary>>, ApiError> {
    let mut runs = state.run_blocking(|state| state.site.runs()).await?;
    for (name, value) in filters.iter().filter(|(_, value)| !value.is_empty()) {
        if name == "status" {
            let status = StreamStatus::deserialize(Value::from(value.as_str())).map_err(|_| {
                ApiError::bad_request("`status` is `running`, `passed`, `failed` or `errored`")
            })?;
            runs.retain(|run| run.status == status);
        } else if name == "label" {
            let (key, wanted) =
                value.split_once('=').ok_or(ApiError::bad_request("write `label=KEY=VALUE`"))?;
            runs.retain(|run| run.labels.get(key).is_some_and(|value| value == wanted));
        }
    }
    Ok(Json(runs))
}

async fn result(State(state): State<Arc<AppState>>, Path(id): Path<String>) -> Result<Json<Value>, ApiError> {
    let missing = ApiError::new(StatusCode::NOT_FOUND, format!("run {} has no result", quote(&id)));
    let last = state.run_blocking(move |state| state.site.last_event(&id)).await?;
    last.filter(|last| last.kind == FINISHED).map(|last| Json(last.data)).ok_or(missing)
}

async fn current_events(
    state: State<Arc<AppState>>,
    query: QueryPairs,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    if state.site.mode != Mode::Pull {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "name a run: /v1/runs/ID/events"));
    }
    let newest = state.run_blocking(|state| state.site.runs()).await?.into_iter().next();
    let newest = newest.ok_or(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the run has not started"))?;
    events(state, Path(newest.run_id), query, headers).await
}

async fn events(
    State(state): State<Arc<AppState>>,
    Path(id): Path<String>,
    Query(query): QueryPairs,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let asked = |name: &str| query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
    let after = headers.get("last-event-id").and_then(|value| value.to_str().ok()).or(asked("after"));
    let in_journal = after.and_then(|after| after.trim().strip_suffix(JOURNAL_MARK));
    let resumes_journal = in_journal.is_some();
    let after: u64 = in_journal.or(after).map_or(Ok(0), |after| {
        after
            .trim()
            .parse()
            .map_err(|_| ApiError::bad_request("`Last-Event-ID` and `after` are an event's `seq`"))
    })?;
    let speed = asked("speed").map(|speed| speed.parse().ok().filter(|speed: &f64| *speed >= 0.0));
    let speed = speed.map(|speed| speed.ok_or(ApiError::bad_request("`speed` is 0 or more"))).transpose()?;

    let permit = state.follower_permit()?;
    let opening = state.run_blocking(move |state| {
        state.site.open_among(&id, |source| source.is_journal() || !resumes_journal)
    });
    let (source, cursor) = opening.await?;
    let mark = if source.is_journal() { JOURNAL_MARK } else { "" };
    let mut follower = Follower::new(cursor, None);
    let pace = state.site.pace.map(|pace| Pace { speed: speed.unwrap_or(pace.speed), ..pace });
    let first = loop {
        match follower.step().await {
            Step::Event(event) if event.seq <= after => {}
            Step::Event(event) => break Some(event),
            Step::Waiting => break None,
            // This is what stops a browser from connecting again.
            Step::End => return Ok(StatusCode::NO_CONTENT.into_response()),
        }
    };
    follower.pace = pace;
    let events = futures_util::stream::unfold(
        (follower, first, permit),
        move |(mut follower, mut next, permit)| async move {
            while next.is_none() {
                match follower.step().await {
                    Step::Event(event) => next = Some(event).filter(|event| event.seq > after),
                    Step::Waiting => follower.pause().await,
                    Step::End => return None,
                }
            }
            let event = next?;
            let event =
                Event::default().id(format!("{}{mark}", event.seq)).event(&event.kind).data(event.to_line());
            Some((Ok::<_, Infallible>(event), (follower, None, permit)))
        },
    );
    Ok(Sse::new(events).keep_alive(KeepAlive::new()).into_response())
}
