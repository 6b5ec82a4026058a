//! Serves `/metrics` and `/healthz`. Nothing here can change anything.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{Method, Response, StatusCode};
use squall_core::words::quote;
use squall_http::server::{HttpServer, response};
use squall_runner::{Failure, Result};
use tokio::net::TcpListener;
use tokio::task::block_in_place;

use super::metrics::Metrics;

const SERVER: HttpServer = HttpServer {
    // Callers must not use up the descriptors that a rollback needs.
    max_connections: Some(64),
    max_head_size: Some(16 << 10),
    head_timeout: Some(Duration::from_secs(5)),
    connection_timeout: Some(Duration::from_secs(30)),
    keep_alive: false,
    half_close: true,
    ..HttpServer::UNLIMITED
};
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

pub(crate) async fn listen(address: &str) -> Result<TcpListener> {
    let bound = if address.starts_with(':') {
        // `[::]` accepts both IPv4 and IPv6, on a machine that has IPv6.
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

pub(crate) async fn serve(listener: TcpListener, metrics: Arc<Metrics>) -> Infallible {
    SERVER
        .serve(listener, move |request| {
            std::future::ready(answer(request.method(), request.uri().path(), &metrics))
        })
        .await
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
    response(status, kind, body)
}
