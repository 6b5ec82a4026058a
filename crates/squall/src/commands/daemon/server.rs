//! Serves `/metrics` and `/healthz`. Nothing here can change anything.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use squall_core::words::quote;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::{sleep, timeout};

use super::metrics::Metrics;
use crate::failure::{CommandResult, Failure};

/// Callers must not use up the descriptors that a rollback needs.
const MOST_CONNECTIONS: usize = 64;
const HEAD_LIMIT: Duration = Duration::from_secs(5);
const CONNECTION_LIMIT: Duration = Duration::from_secs(30);
const LARGEST_HEAD: usize = 16 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

pub(super) async fn listen(address: &str) -> CommandResult<TcpListener> {
    let bound = if address.starts_with(':') {
        // The first takes both families, on a machine that has IPv6.
        match TcpListener::bind(format!("[::]{address}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0{address}")).await,
            bound => bound,
        }
    } else {
        TcpListener::bind(address).await
    };
    bound.map_err(|error| {
        Failure::error(format!(
            "cannot serve metrics on {}: {}",
            quote(address),
            squall_os::error_text(&error)
        ))
        .help("give --metrics-addr a free HOST:PORT, or :PORT for every interface")
    })
}

pub(super) async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let metrics = metrics.clone();
        tokio::spawn(async move {
            let _ = timeout(CONNECTION_LIMIT, converse(stream, &metrics)).await;
            drop(place);
        });
    }
}

async fn converse(stream: TcpStream, metrics: &Metrics) {
    let service = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(answer(request.method(), request.uri().path(), metrics)))
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).max_buf_size(LARGEST_HEAD);
    // An error concerns only this caller.
    let _ = http.keep_alive(false).half_close(true).serve_connection(TokioIo::new(stream), service).await;
}

fn answer(method: &Method, path: &str, metrics: &Metrics) -> Response<Full<Bytes>> {
    let (status, kind, body) = match path {
        _ if method != Method::GET && method != Method::HEAD => {
            (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "use GET\n".to_owned())
        }
        "/metrics" => (StatusCode::OK, OPEN_METRICS, block_in_place(|| metrics.page())),
        "/healthz" => (StatusCode::OK, PLAIN, "ok\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /metrics or /healthz\n".to_owned()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
