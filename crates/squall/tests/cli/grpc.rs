//! The `grpc` probe and `grpc.status`, against a health service of a few lines.

use std::convert::Infallible;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::runtime::Runtime;

use crate::support::{Sandbox, Server, free_address, proxied, samples, scenario, transcript};

/// Serves gRPC health checks until the runtime is dropped. The service `ill` is not serving, and `ghost` is unknown.
fn health_service() -> (Runtime, String) {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let address = free_address();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(&address)).unwrap();
    let check = |request: Request<Incoming>| async move {
        let is_check = request.uri().path() == "/grpc.health.v1.Health/Check";
        let asked = request.into_body().collect().await?.to_bytes();
        let (code, message): (u16, &'static [u8]) = match &asked[7..] {
            _ if !is_check => (12, b""),
            b"ghost" => (5, b""),
            b"ill" => (0, b"\0\0\0\0\x02\x08\x02"),
            _ => (0, b"\0\0\0\0\x02\x08\x01"),
        };
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
        let body =
            Full::new(Bytes::from(message)).with_trailers(async { Some(Ok::<_, Infallible>(trailers)) });
        // Like a real server's, the body does not announce its length.
        hyper::Result::Ok(Response::new(body.map_frame(|frame| frame)))
    };
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service_fn(check)),
            );
        }
    });
    (runtime, address)
}

/// A scenario with `grpc.status` on a proxy with TLS, and a probe `api` that calls through the proxy.
pub(crate) fn failing_calls(upstream: &str) -> String {
    let listen = free_address();
    scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{upstream}', generateCa: ca.pem}}]\n\
         faults: [{{name: f, kind: grpc.status, duration: 1s, params: {{proxy: dep, code: 8}}}}]\n\
         steadyState: [{{type: grpc, url: 'https://{listen}', caFile: ca.pem, timeout: 60s}}]\n\
         probes: [{{name: api, type: grpc, url: 'https://{listen}', caFile: ca.pem, interval: 25ms, timeout: 60s}}]\n\
         hypotheses: [error_rate < 5%]"
    ))
}

#[test]
fn the_probe_sees_the_status_that_the_fault_gives() {
    let sandbox = Sandbox::new();
    let (_service, address) = health_service();
    sandbox.run(&failing_calls(&address), &[]).exits(3).says("with RESOURCE_EXHAUSTED");
    let report = sandbox.report();
    let has_status =
        |sample: &&serde_json::Value| sample.to_string().contains("gRPC status RESOURCE_EXHAUSTED");
    assert!(samples(&report, "api", "inject").iter().any(has_status));
    assert!(!samples(&report, "api", "recover").iter().all(has_status));
}

#[test]
fn the_probe_is_healthy_only_while_the_service_is_serving() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let (_service, address) = health_service();
    let gate = |keys: &str| {
        let fault = "faults: [{name: f, kind: exec, duration: 1ms, params: {inject: 'true', undo: 'true'}}]";
        sandbox.run(&scenario(&format!("{fault}\nsteadyState: [{{type: grpc, timeout: 60s, {keys}}}]")), &[])
    };
    gate(&format!("url: 'http://{address}', service: db")).exits(0);
    gate(&format!("url: 'http://{address}', service: ill")).exits(1).record(&transcript);
    gate(&format!("url: 'http://{address}', service: ghost")).exits(1).record(&transcript);
    gate(&format!("url: 'http://{}'", free_address())).exits(1).record(&transcript);
    gate(&format!("address: '{address}'")).exits(1).record(&transcript);
    gate(&format!("url: 'http://{address}', method: GET")).exits(1).record(&transcript);
}

#[test]
fn the_fault_needs_a_failing_status_and_grpc_traffic() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = |params| proxied(&server.address, "grpc.status", params, "hypotheses: [error_rate <= 0]");
    sandbox.validate(yaml("code: UNAVAILBLE"), &[]).exits(1).record(&transcript);
    sandbox.validate(yaml("code: 0"), &[]).exits(1).record(&transcript);
    sandbox.run(&yaml("code: internal"), &[]).exits(4).says("no matching gRPC call");
}
