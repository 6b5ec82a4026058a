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
use tokio::time::timeout;

use crate::error::ApiError;
use crate::state::{AppState, blocking};
use crate::store::IngestError;
use squall_stream::envelope::{Envelope, MAX_BYTES};

const BODY_LIMIT: Duration = Duration::from_secs(30);

pub(super) fn routes() -> Router<Arc<AppState>> {
    Router::new().route("/v1/ingest", post(ingest_batch))
}

async fn ingest_batch(State(state): State<Arc<AppState>>, body: Body) -> Result<Response, ApiError> {
    let ingest = state.site.ingest.as_ref();
    let ingest = ingest.ok_or(ApiError::new(StatusCode::NOT_FOUND, "this server takes in no runs"))?;
    let busy = |why| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, why);
    tokio::time::sleep(ingest.delay).await;
    let _permit =
        timeout(BODY_LIMIT, ingest.permits.acquire()).await.map_err(|_| busy("too many pushes at once"))?;
    let body = timeout(BODY_LIMIT, axum::body::to_bytes(body, MAX_BYTES)).await;
    let body = body.map_err(|_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?;
    let body =
        body.map_err(|_| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "a batch holds 8 MiB at most"))?;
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
            IngestError::Conflict(why) => ApiError::new(StatusCode::CONFLICT, why),
            IngestError::Failed(why) => ApiError::internal(why),
        })?;
        echo.into_iter().for_each(|echo| receipt.new.iter().for_each(echo));
        Ok(receipt)
    });
    let receipt = receipt.await??;
    Ok(Json(receipt).into_response())
}

/// Parses a pushed batch. One bad line refuses all of it.
fn parse(body: &[u8]) -> Result<Vec<Envelope>, ApiError> {
    let lines =
        body.split(|byte| *byte == b'\n').zip(1_u64..).filter(|(line, _)| !line.trim_ascii().is_empty());
    let read = |(line, number)| {
        Envelope::parse(line).map_err(|why| ApiError::bad_request(format!("line {number}: {why}")))
    };
    lines.map(read).collect()
}
