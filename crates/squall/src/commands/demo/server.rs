//! What the demo's two services have in common.

use std::net::SocketAddr;
use std::time::Duration;

use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use squall_http::server::{HttpServer, response};
use squall_runner::Failure;
use tokio::net::TcpListener;

use crate::output::CommandResult;

const SERVER: HttpServer = HttpServer { accept_pause: Duration::from_millis(15), ..HttpServer::UNLIMITED };

pub(super) const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// A status with a JSON body.
pub(super) type Answer = (StatusCode, String);

/// The order that a request names in its query, as in `?order=17`.
pub(super) fn order_in(request: &Parts) -> Option<&str> {
    request.uri.query()?.split('&').find_map(|pair| pair.strip_prefix("order="))
}

/// Serves `/healthz`, and the paths for which `handle` has an answer, until the process is ended.
pub(super) async fn serve<F>(
    listen: SocketAddr,
    handle: impl Fn(Parts) -> F + Clone + Send + 'static,
) -> CommandResult
where
    F: Future<Output = Option<Answer>> + Send + 'static,
{
    let listener = TcpListener::bind(listen).await;
    let listener = listener.map_err(|error| {
        Failure::error(format!("cannot listen on {listen}: {}", squall_os::error_text(&error)))
    })?;
    let answer = move |request: Request<hyper::body::Incoming>| {
        let handled = (request.uri().path() != "/healthz").then(|| handle(request.into_parts().0));
        async move {
            let answer = match handled {
                Some(handled) => handled.await,
                None => Some((StatusCode::OK, r#"{"status":"ok"}"#.to_owned())),
            };
            let (status, body) =
                answer.unwrap_or_else(|| (StatusCode::NOT_FOUND, r#"{"error":"not found"}"#.to_owned()));
            response(status, "application/json", body)
        }
    };
    match SERVER.serve(listener, answer).await {}
}
