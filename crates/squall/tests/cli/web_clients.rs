//! Real clients through a prepared proxy: unharmed with no fault, and failing as expected with one.

use std::net::TcpStream;

use crate::support::{Finished, Sandbox, Server, Started, free_address, wait_until};

/// Debian's, which sees Debian's packages.
const PYTHON: &str = "/usr/bin/python3";
const WITH_TLS: &[&str] = &["--generate-ca", "ca.pem"];

/// Gives the address of the new proxy.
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

/// The script gets the address to listen on.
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
    let (sandbox, server) = (Sandbox::new(), Server::healthy());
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
