//! The two small services that the demo and the examples break.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use squall_http::server::{HttpServer, response};
use squall_runner::Failure;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::output::CommandResult;

const SERVER: HttpServer = HttpServer { accept_pause: Duration::from_millis(15), ..HttpServer::UNLIMITED };
const CHARGE_TIME: Duration = Duration::from_millis(15);
const IMPATIENCE: Duration = Duration::from_millis(500);
const RESILIENT_PATIENCE: Duration = Duration::from_millis(250);

type Answer = (StatusCode, &'static str);

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Build {
    /// Waits for payments, and fails when it does
    Naive,
    /// Has a timeout and a fallback
    Resilient,
    /// Has a timeout, and fails at it
    Impatient,
}

pub(super) async fn serve_payments(listen: SocketAddr) -> CommandResult {
    serve(listen, "/charge", || async {
        sleep(CHARGE_TIME).await;
        (StatusCode::OK, r#"{"charged":true}"#)
    })
    .await
}

pub(super) async fn serve_shop(
    listen: SocketAddr,
    payments: SocketAddr,
    prices: Vec<SocketAddr>,
    build: Build,
) -> CommandResult {
    let prices: &[SocketAddr] = prices.leak();
    serve(listen, "/checkout", move || checkout(payments, prices, build)).await
}

async fn answers_in_time(backend: SocketAddr) -> bool {
    matches!(timeout(IMPATIENCE, charge(backend)).await, Ok(Ok(())))
}

async fn checkout(payments: SocketAddr, prices: &[SocketAddr], build: Build) -> Answer {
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
        Build::Naive => match charge(payments).await {
            Ok(()) => charged,
            Err(_) => failed,
        },
        Build::Resilient => match timeout(RESILIENT_PATIENCE, charge(payments)).await {
            Ok(Ok(())) => charged,
            _ => (StatusCode::OK, r#"{"order":"accepted","payment":"queued"}"#),
        },
    }
}

async fn charge(payments: SocketAddr) -> Result<(), Box<dyn Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(TcpStream::connect(payments).await?)).await?;
    tokio::spawn(connection);
    let request = Request::post("/charge").header(HOST, payments.to_string()).body(Empty::<Bytes>::new())?;
    let response = sender.send_request(request).await?;
    let is_charged = response.status().is_success();
    response.into_body().collect().await?;
    if is_charged { Ok(()) } else { Err("declined".into()) }
}

/// Serves `/healthz` and one other path until the process is ended.
async fn serve<F>(
    listen: SocketAddr,
    path: &'static str,
    handle: impl Fn() -> F + Copy + Send + Sync + 'static,
) -> CommandResult
where
    F: Future<Output = Answer> + Send + 'static,
{
    let listener = TcpListener::bind(listen).await;
    let listener = listener.map_err(|error| {
        Failure::error(format!("cannot listen on {listen}: {}", squall_os::error_text(&error)))
    })?;
    let answer = move |request: Request<hyper::body::Incoming>| async move {
        let (status, body) = match request.uri().path() {
            "/healthz" => (StatusCode::OK, r#"{"status":"ok"}"#),
            asked if asked == path => handle().await,
            _ => (StatusCode::NOT_FOUND, r#"{"error":"not found"}"#),
        };
        response(status, "application/json", body)
    };
    match SERVER.serve(listener, answer).await {}
}
