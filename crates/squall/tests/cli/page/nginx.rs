//! `squall serve` behind nginx with TLS, configured as the guide says.

use std::net::TcpStream;

use serde_json::json;

use super::{get, line, request, serve, started};
use crate::support::{
    Sandbox, Server, Signal, Started, Tab, free_address, proxied, repository, signal, wait_until,
};
use crate::tls::certificate;

/// Starts nginx with the guide's `server` block, in which only the addresses and the paths are replaced.
fn start_nginx(sandbox: &Sandbox, front: &str, upstream: &str) -> Started {
    let guide = std::fs::read_to_string(repository().join("docs/guides/serve.md")).unwrap();
    let server = guide.split("```nginx\n").nth(1).unwrap().split("```").next().unwrap();
    let server = server
        .replace("listen 443", &format!("listen {front}"))
        .replace("127.0.0.1:7070", upstream)
        .replace("/etc/nginx/tls/", "");
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let main = "daemon off; master_process off; pid nginx.pid; events {}";
    sandbox.write("nginx.conf", format!("{main} http {{ access_log off; {temporary}\n{server} }}"));
    let nginx = sandbox.start_command(
        sandbox.command("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(sandbox.path("")),
    );
    wait_until("nginx listens", || TcpStream::connect(front).is_ok());
    nginx
}

fn status(host: &Sandbox, url: &str, flags: &[&str]) -> String {
    let mut curl = host.command("curl");
    curl.args(["-sS", "--noproxy", "*", "--cacert", "chaos.pem", "-o", "answer", "-w", "%{http_code}"]);
    host.start_command(curl.args(flags).arg(url)).finish().stdout
}

#[test]
fn a_forwarded_request_needs_a_token_and_the_stylesheet_does_not() {
    let (open, guarded) = (Sandbox::new(), Sandbox::new().with_env("SQUALL_STREAM_TOKEN", "sesame"));
    let [(_open, open), (_guarded, guarded)] = [&open, &guarded].map(|sandbox| serve(sandbox, &[]));
    for header in ["X-Forwarded-For: 192.0.2.1\r\n", "Forwarded: for=192.0.2.1\r\n"] {
        for line in ["GET /", "GET /v1/runs", "POST /v1/ingest"] {
            let answer = request(&open, line, header, b"");
            assert_eq!(answer.status, 403, "{line}");
            assert!(answer.text().contains("SQUALL_STREAM_TOKEN"));
        }
        let with_token = format!("{header}Authorization: Bearer sesame\r\n");
        assert_eq!(request(&guarded, "GET /", &with_token, b"").status, 200);
    }
    assert_eq!(["/", "/page.css"].map(|path| get(&guarded, path).status), [401, 200]);
}

#[test]
#[ignore = "needs nginx and curl"]
fn nginx_does_not_publish_a_server_that_has_no_token() {
    let (host, front) = (Sandbox::new(), free_address());
    certificate(&host, "chaos", front.split_once(':').unwrap().0);
    let (_server, address) = serve(&host, &[]);
    let _nginx = start_nginx(&host, &front, &address);
    assert_eq!(status(&host, &format!("https://{front}/v1/runs"), &[]), "403");
}

#[test]
#[ignore = "needs nginx, curl, Chromium and Firefox"]
fn a_run_is_pushed_and_watched_through_nginx() {
    let tabs = Tab::in_each_browser();
    let with_token = || Sandbox::new().with_env("SQUALL_STREAM_TOKEN", "sesame").with_env("CI", "");
    let (host, front) = (with_token(), free_address());
    certificate(&host, "chaos", front.split_once(':').unwrap().0);
    let (_server, address) = serve(&host, &[]);
    let _nginx = start_nginx(&host, &front, &address);
    let url = format!("https://{front}");
    let status = |path: &str, flags: &[&str]| status(&host, &format!("{url}{path}"), flags);
    assert_eq!(status("/", &[]), "401");
    // Squall takes a batch of 8 MiB, and nginx by itself only 1 MiB.
    let batch = started("large") + &line("large", 2, "run.finished", json!({ "passed": true }));
    host.write("batch", batch.clone() + &" ".repeat((8 << 20) - batch.len()));
    assert_eq!(status("/v1/ingest", &["--oauth2-bearer", "sesame", "--data-binary", "@batch"]), "200");

    for tab in &tabs {
        tab.call(json!(["logIn", "sesame"]));
        assert_eq!(tab.open(&format!("{url}/")), 200);
    }
    let upstream = Server::healthy();
    let endless = proxied(&upstream.address, "http.latency", "delay: 30ms", "hypotheses: [p50 < 5s]")
        .replace("duration: 1s", "duration: 10m");
    let laptop = with_token().with_env("SSL_CERT_FILE", host.path("chaos.pem").to_str().unwrap());
    let run = laptop.start_run(&endless, &["--yes", "--no-open", "--run-id", "watched", "--live-url", &url]);
    for tab in &tabs {
        // The overview is sent again only when it changes, so a buffer would hold this frame back for good.
        tab.wait_for_text("#entry-watched", "running");
        tab.evaluate("document.querySelector('#entry-watched a').click()");
        tab.wait_for("location.pathname == '/runs/watched' && document.querySelector('.chart')");
        tab.evaluate("window.neverReloaded = true");
    }
    signal(run.process.pid(), Signal::INT);
    run.finish().exits(130);
    for tab in &tabs {
        tab.wait_for_text(".verdict .word", "Inconclusive");
        assert_eq!(tab.evaluate("window.neverReloaded"), true);
        tab.evaluate("document.querySelector('nav a').click()");
        tab.wait_for_text("#entry-watched", "inconclusive");
        tab.evaluate("document.querySelector('#scenario-test a').click()");
        tab.wait_for("document.querySelector('#trend-watched')");
        assert_eq!(tab.evaluate("location.origin"), url);
        tab.assert_sound();
    }
}
