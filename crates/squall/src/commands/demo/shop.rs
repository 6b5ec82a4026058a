//! The small shop that the demo and the examples break.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::server::{IDEMPOTENCY_KEY, order_in, serve};
use crate::output::CommandResult;

const IMPATIENCE: Duration = Duration::from_millis(500);
const RESILIENT_PATIENCE: Duration = Duration::from_millis(250);
const ATTEMPTS: usize = 5;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Build {
    /// Waits for payments, and fails when it does
    Naive,
    /// Has a timeout and a fallback
    Resilient,
    /// Has a timeout, and fails at it
    Impatient,
    /// Repeats a charge that failed
    Retrying,
    /// Repeats a charge that failed, with an idempotency key
    Idempotent,
}

pub(super) async fn serve_shop(
    listen: SocketAddr,
    payments: SocketAddr,
    prices: Vec<SocketAddr>,
    build: Build,
) -> CommandResult {
    let prices: &[SocketAddr] = prices.leak();
    serve(listen, move |request| async move {
        if request.uri.path() != "/checkout" {
            return None;
        }
        let (status, body) = checkout(payments, prices, build, order_in(&request)).await;
        Some((status, body.to_owned()))
    })
    .await
}

async fn answers_in_time(backend: SocketAddr) -> bool {
    matches!(timeout(IMPATIENCE, charge(backend, None, None)).await, Ok(Ok(())))
}

async fn checkout(
    payments: SocketAddr,
    prices: &[SocketAddr],
    build: Build,
    order: Option<&str>,
) -> (StatusCode, &'static str) {
    let failed = (StatusCode::BAD_GATEWAY, r#"{"order":"failed"}"#);
    let mut has_price = prices.is_empty();
    for source in prices {
        has_price = has_price || answers_in_time(*source).await;
    }
    let charged = (StatusCode::OK, r#"{"order":"accepted","payment":"charged"}"#);
    match build {
        _ if !has_price => failed,
        Build::Impatient if answers_in_time(payments).await => charged,
        Build::Impatient => failed,
        Build::Naive => match charge(payments, order, None).await {
            Ok(()) => charged,
            Err(_) => failed,
        },
        Build::Resilient => match timeout(RESILIENT_PATIENCE, charge(payments, order, None)).await {
            Ok(Ok(())) => charged,
            _ => (StatusCode::OK, r#"{"order":"accepted","payment":"queued"}"#),
        },
        Build::Retrying | Build::Idempotent => {
            let key = order.filter(|_| build == Build::Idempotent);
            for _ in 0..ATTEMPTS {
                if charge(payments, order, key).await.is_ok() {
                    return charged;
                }
            }
            failed
        }
    }
}

async fn charge(
    payments: SocketAddr,
    order: Option<&str>,
    key: Option<&str>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(payments).await?)).await?;
    tokio::spawn(connection);
    let query = order.map(|order| format!("?order={order}")).unwrap_or_default();
    let mut request = Request::post(format!("/charge{query}")).header(HOST, payments.to_string());
    if let Some(key) = key {
        request = request.header(IDEMPOTENCY_KEY, key);
    }
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    let is_charged = response.status().is_success();
    response.into_body().collect().await?;
    if is_charged { Ok(()) } else { Err("declined".into()) }
}
