//! Takes in the events that other machines push.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use rand::TryRng;
use rand::rngs::SysRng;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::problem::Problem;
use super::{Shared, blocking};
use crate::envelope::{Envelope, MAX_BYTES};
use crate::runs::{Recordings, Refusal};

const MOST_AT_ONCE: usize = 4;
const BODY_LIMIT: Duration = Duration::from_secs(30);

pub struct Ingest {
    recordings: Arc<Recordings>,
    places: Semaphore,
    /// Gets each event that is new. It may block.
    pub echo: Option<fn(&Envelope)>,
    /// With the share of requests that get a 503, this lets people try a sender against a poor receiver.
    pub delay: Duration,
    pub failing_share: f64,
}

impl Ingest {
    pub fn new(recordings: Arc<Recordings>) -> Self {
        let places = Semaphore::new(MOST_AT_ONCE);
        Self { recordings, places, echo: None, delay: Duration::ZERO, failing_share: 0.0 }
    }
}

pub(super) fn routes() -> Router<Arc<Shared>> {
    Router::new().route("/v1/ingest", post(take))
}

async fn take(State(shared): State<Arc<Shared>>, body: Body) -> Result<Response, Problem> {
    let ingest = shared.site.ingest.as_ref();
    let ingest = ingest.ok_or(Problem::new(StatusCode::NOT_FOUND, "this server takes in no runs"))?;
    let busy = |why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, why);
    tokio::time::sleep(ingest.delay).await;
    let _place =
        timeout(BODY_LIMIT, ingest.places.acquire()).await.map_err(|_| busy("too many pushes at once"))?;
    let body = timeout(BODY_LIMIT, axum::body::to_bytes(body, MAX_BYTES)).await;
    let body = body.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?;
    let body =
        body.map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "a batch holds 8 MiB at most"))?;
    if SysRng
        .try_next_u32()
        .is_ok_and(|draw| f64::from(draw) / (f64::from(u32::MAX) + 1.0) < ingest.failing_share)
    {
        return Err(busy("failing on purpose"));
    }
    let recordings = ingest.recordings.clone();
    let echo = ingest.echo;
    let receipt = blocking(move || {
        let receipt = recordings.ingest(parse(&body)?).map_err(|refusal| match refusal {
            Refusal::NoRoom(why) => Problem::new(StatusCode::CONFLICT, why),
            Refusal::Failed(why) => Problem::internal(why),
        })?;
        echo.into_iter().for_each(|echo| receipt.new.iter().for_each(echo));
        Ok(receipt)
    });
    let receipt = receipt.await??;
    Ok(Json(receipt).into_response())
}

/// One bad line refuses the whole batch.
fn parse(body: &[u8]) -> Result<Vec<Envelope>, Problem> {
    let lines =
        body.split(|byte| *byte == b'\n').zip(1_u64..).filter(|(line, _)| !line.trim_ascii().is_empty());
    let read = |(line, number)| {
        Envelope::parse(line).map_err(|why| Problem::bad_request(format!("line {number}: {why}")))
    };
    lines.map(read).collect()
}
