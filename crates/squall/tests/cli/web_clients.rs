//! Real clients through a prepared proxy: unharmed with no fault, and failing as expected with one.

use std::net::TcpStream;

use crate::support::{Finished, Sandbox, Server, Started, free_address, wait_until};

/// Debian's Python, which finds the modules that Debian's packages install.
const PYTHON: &str = "/usr/bin/python3";
const WITH_TLS: &[&str] = &["--generate-ca", "ca.pem"];

/// Prepares a proxy, and returns the address that it listens on.
fn prepare(sandbox: &Sandbox, name: &str, upstream: &str, flags: &[&str]) -> String {
    let listen = free_address();
    let prepare = ["prepare", "proxy", "--name", name, "--listen", &listen, "--upstream", upstream];
    sandbox.squall(&[&prepare, flags].concat()).exits(0);
    listen
}

/// Calls `client` while the fault is on the proxy `dep`.
fn under(sandbox: &Sandbox, fault: &[&str], client: impl FnOnce() -> Finished) -> Finished {
    let id = sandbox.create(&[fault, &["--proxy", "dep"]].concat());
    let finished = client();
    sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(sandbox.status(&id)["effect"]["landed"], true, "{fault:?}");
    finished
}

fn python(sandbox: &Sandbox, script: &str, args: &[&str]) -> Started {
    sandbox.start_command(sandbox.command(PYTHON).env("no_proxy", "*").args(["-c", script]).args(args))
}

/// Starts a server written in Python. The script's argument is the address to listen on.
fn python_server(sandbox: &Sandbox, script: &str) -> (Started, String) {
    let address = free_address();
    let mut server = python(sandbox, script, &[&address]);
    server.wait_for_notice("listening");
    wait_until("it accepts", || TcpStream::connect(&address).is_ok());
    (server, address)
}

fn curl(sandbox: &Sandbox, args: &[&str]) -> Finished {
    let mut curl = sandbox.command("curl");
    curl.args(["-q", "-sS", "--noproxy", "*", "-w", " %{http_code} over %{http_version}"]).args(args);
    sandbox.start_command(&mut curl).finish()
}

#[test]
#[ignore = "needs curl"]
fn curl_over_tls() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let url = format!("https://{}/", prepare(&sandbox, "dep", &server.address, WITH_TLS));
    let call = || curl(&sandbox, &["--http1.1", "--cacert", "ca.pem", &url]);
    // Neither a client that distrusts the certificate nor one without TLS harms the next.
    curl(&sandbox, &[&url]).exits(60);
    assert_ne!(curl(&sandbox, &[&url.replace("https", "http")]).code, Some(0));
    call().exits(0).says("fine 200 over 1.1");
    under(&sandbox, &["http", "reset"], call).exits(56);
    assert_ne!(under(&sandbox, &["http", "lost-response"], call).code, Some(0));
    under(&sandbox, &["http", "body", "--truncate", "2B"], call).exits(0).says("fi 200");
    call().exits(0).says("fine 200 over 1.1");
}

const ECHO_SERVER: &str = "
import asyncio, sys, websockets
async def echo(socket, *_):
    async for message in socket: await socket.send(message)
async def main():
    async with websockets.serve(echo, *sys.argv[1].split(':')):
        print('listening', file=sys.stderr); await asyncio.Future()
asyncio.run(main())";

const ECHO_CLIENT: &str = "
import asyncio, os, ssl, sys, websockets
async def main(url):
    tls = ssl.create_default_context(cafile='ca.pem') if url.startswith('wss') else None
    async with websockets.connect(url, ssl=tls, open_timeout=None) as socket:
        for message in ['hello', os.urandom(900_000)]:
            await socket.send(message); assert await socket.recv() == message
    print('closed with', socket.close_code)
asyncio.run(main(sys.argv[1]))";

#[test]
#[ignore = "needs python3-websockets"]
fn a_websocket_client_with_and_without_tls() {
    let sandbox = Sandbox::new();
    let (_server, address) = python_server(&sandbox, ECHO_SERVER);
    let secure = prepare(&sandbox, "secure", &address, WITH_TLS);
    let chained = prepare(&sandbox, "dep", &format!("https://{secure}"), &["--ca-file", "ca.pem"]);
    let plain = prepare(&sandbox, "plain", &address, &[]);
    let call = |url: &str| python(&sandbox, ECHO_CLIENT, &[url]).finish();
    for url in [format!("ws://{plain}"), format!("wss://{secure}"), format!("ws://{chained}")] {
        call(&url).exits(0).says("closed with 1000");
    }
    let refused =
        under(&sandbox, &["http", "status-inject", "--code", "503"], || call(&format!("ws://{chained}")));
    refused.exits(1).says("HTTP 503");
}

#[test]
#[ignore = "needs curl"]
fn curl_over_http2_to_upstreams_with_and_without_it() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let secure = prepare(&sandbox, "secure", &server.address, WITH_TLS);
    let chained = prepare(&sandbox, "dep", &format!("https://{secure}"), &["--ca-file", "ca.pem"]);
    curl(&sandbox, &["--cacert", "ca.pem", &format!("https://{secure}/")]).exits(0).says("fine 200 over 2");
    let url = format!("http://{chained}/");
    let call = || curl(&sandbox, &["--http2-prior-knowledge", "--data", "order", &url]);
    call().exits(0).says("fine 200 over 2");
    assert_eq!(server.requests().last().unwrap().body, "order");
    let no_content = || curl(&sandbox, &["--http2-prior-knowledge", &url]);
    under(&sandbox, &["http", "status-inject", "--code", "204"], no_content).exits(0).says("204 over 2");
    curl(&sandbox, &["--http2-prior-knowledge", "-X", "GET", "-H", "Content-Length:", "--data", "x", &url]);
    assert!(server.requests().last().unwrap().head.contains("transfer-encoding: chunked"));
    under(&sandbox, &["http", "lost-response"], call).exits(92);
    under(&sandbox, &["http", "body", "--replace", "odd"], call).exits(0).says("odd 200 over 2");
    under(&sandbox, &["http", "bandwidth", "--rate", "100B/s"], call).exits(0).says("fine 200 over 2");
}

#[test]
#[ignore = "needs curl"]
fn curl_gets_the_injected_answer_to_an_http2_upload() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let url = format!("https://{}/", prepare(&sandbox, "dep", &server.address, WITH_TLS));
    // Far more than a stream's window, so that the upload cannot be over when the rule decides.
    sandbox.write("order", "x".repeat(3 << 20));
    let call = |flags: &[&str]| curl(&sandbox, &[&["-i", "--cacert", "ca.pem", &url], flags].concat());
    for flags in [&["--data-binary", "@order"][..], &["--data-binary", "@order", "-H", "Content-Length:"]] {
        under(&sandbox, &["http", "status-inject", "--code", "503"], || call(flags))
            .exits(0)
            .says("503 over 2");
    }
    let as_grpc = || call(&["--data-binary", "@order", "-H", "Content-Type: application/grpc"]);
    under(&sandbox, &["grpc", "status", "--code", "aborted"], as_grpc).exits(0).says("grpc-status: 10");
    assert!(server.requests().is_empty());
}

const GRPC_SERVER: &str = "
import grpc, sys
from concurrent.futures import ThreadPoolExecutor
def chat(messages, context):
    context.set_trailing_metadata([('sum', 'all')])
    yield from messages
server = grpc.server(ThreadPoolExecutor(8), [
    grpc.method_handlers_generic_handler('test.Echo', {'Chat': grpc.stream_stream_rpc_method_handler(chat)}),
    grpc.method_handlers_generic_handler('grpc.health.v1.Health',
        {'Check': grpc.unary_unary_rpc_method_handler(lambda *_: bytes([8, 1]))})])
server.add_insecure_port(sys.argv[1]); server.start()
print('listening', file=sys.stderr); server.wait_for_termination()";

/// A streaming gRPC client that sends each message only once the one before has come back.
const GRPC_CLIENT: &str = "
import grpc, os, queue, sys
trust = lambda: grpc.ssl_channel_credentials(open(sys.argv[2], 'rb').read())
channel = grpc.secure_channel(sys.argv[1], trust()) if sys.argv[2:] else grpc.insecure_channel(sys.argv[1])
outbox = queue.Queue()
call = channel.stream_stream('/test.Echo/Chat')(iter(outbox.get, None))
try:
    for message in [b'hello', os.urandom(900_000), b'bye']:
        outbox.put(message); assert next(call) == message
    outbox.put(None); assert not list(call)
    print(call.code(), dict(call.trailing_metadata()))
except grpc.RpcError as error:
    outbox.put(None); print(error.code(), error.details())";

#[test]
#[ignore = "needs python3-grpcio"]
fn a_grpc_client_with_a_streaming_call() {
    let sandbox = Sandbox::new();
    let (_server, address) = python_server(&sandbox, GRPC_SERVER);
    let plain = prepare(&sandbox, "dep", &address, &[]);
    let secure = prepare(&sandbox, "tls", &address, WITH_TLS);
    let call = || python(&sandbox, GRPC_CLIENT, &[&plain]).finish();
    call().says("StatusCode.OK {'sum': 'all'}");
    python(&sandbox, GRPC_CLIENT, &[&secure, "ca.pem"]).finish().says("StatusCode.OK {'sum': 'all'}");
    let status =
        ["grpc", "status", "--code", "aborted", "--message", "100% busy", "--match-path", "/test.Echo/*"];
    under(&sandbox, &status, call).says("StatusCode.ABORTED 100% busy");
    under(&sandbox, &["http", "reset"], call).says("StatusCode.INTERNAL");
    under(&sandbox, &["http", "bandwidth", "--rate", "4MB/s"], call).says("StatusCode.OK {'sum': 'all'}");
    // The probe, against a server that we did not write.
    Sandbox::new().run(&crate::grpc::failing_calls(&address), &[]).exits(3).says("RESOURCE_EXHAUSTED");
}
