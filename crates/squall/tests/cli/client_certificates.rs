//! A proxy shows a client certificate to an upstream that demands one.

use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::databases::servers::{Postgres, mariadb};
use crate::support::{Finished, Reply, Sandbox, Server, free_address, get, proxied, wait_until};
use crate::tls::certificate;

const KEYS: &str = "clientCertFile: client.pem, clientKeyFile: client.key";
const FLAGS: &str = "--client-cert-file client.pem --client-key-file client.key";

fn host_of(address: &str) -> &str {
    address.split_once(':').unwrap().0
}

/// Prepares a proxy, and gives its address.
fn prepare(sandbox: &Sandbox, name: &str, flags: &str) -> String {
    let listen = free_address();
    let line = format!("prepare proxy --name {name} --listen {listen} {flags}");
    sandbox.squall(&line.split_whitespace().collect::<Vec<_>>()).exits(0);
    listen
}

fn client(sandbox: &Sandbox, program: &str, args: &[&str]) -> Finished {
    sandbox
        .start_command(sandbox.command(program).env("LC_ALL", "C").env("no_proxy", "*").args(args))
        .finish()
}

/// Starts a server that has `upstream.pem`, and ends the handshake of any client without `client.pem`.
fn demanding_server(sandbox: &Sandbox) -> Server {
    #[allow(deprecated, reason = "the provider that the product uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let address = free_address();
    let own = certificate(sandbox, "upstream", host_of(&address));
    let mut clients = RootCertStore::empty();
    clients.add(certificate(sandbox, "client", "client").cert.der().clone()).unwrap();
    let verifier =
        WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone()).build().unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config =
        config.with_client_cert_verifier(verifier).with_single_cert(vec![own.cert.der().clone()], key);
    Server::with_tls(address, Some(config.unwrap()), |_| Reply::ok())
}

#[test]
fn a_scenario_shows_its_certificate_and_keeps_the_key_to_itself() {
    let sandbox = Sandbox::new().with_env("SQUALL_LOG", "trace");
    let server = demanding_server(&sandbox);
    let upstream = format!("https://{}", server.address);
    let key = sandbox.read("client.key");
    let secret = key.lines().nth(1).unwrap();
    let run = |upstream: &str, keys: &str| {
        let yaml = proxied(upstream, "http.latency", "delay: 1ms", "hypotheses: [error_rate <= 0]");
        sandbox
            .run(&yaml.replace("name: dep,", &format!("name: dep, {keys},")), &["--yes"])
            .never_says(secret)
    };
    run(&upstream, &format!("caFile: upstream.pem, {KEYS}")).exits(0);
    assert!(!sandbox.report().to_string().contains(secret) && !server.requests().is_empty());

    run(&server.address, KEYS).exits(1).says("makes no TLS connection to its upstream");
    for (keys, message) in [
        ("clientCertFile: client.pem", "`clientCertFile` needs a `clientKeyFile`"),
        ("clientCertFile: client.key, clientKeyFile: client.key", "holds no PEM certificate"),
        (
            "clientCertFile: upstream.pem, clientKeyFile: client.key",
            "is not the key of the first certificate",
        ),
    ] {
        run(&upstream, keys).exits(1).says(message);
    }

    let anonymous = prepare(&sandbox, "anonymous", &format!("--upstream {upstream} --ca-file upstream.pem"));
    assert_eq!(get(&anonymous, "/"), Some(502), "a refusal is the proxy's trouble, and not a hang-up");
}

#[test]
fn a_client_key_needs_a_grant() {
    let sandbox = Sandbox::new();
    let server = demanding_server(&sandbox);
    let upstream = format!("https://{}", server.address);
    let yaml = proxied(&upstream, "http.latency", "delay: 1ms", "hypotheses: [error_rate <= 0]")
        .replace("name: dep,", &format!("name: dep, caFile: upstream.pem, {KEYS},"));
    sandbox.run(&yaml, &["--untrusted"]).exits(2).says("act as the owner of `clientKeyFile`").says("--yes");
    assert!(server.requests().is_empty());

    let line = format!(
        "prepare proxy --untrusted --name a --listen {} --upstream {upstream} {FLAGS}",
        free_address()
    );
    sandbox.squall(&line.split(' ').collect::<Vec<_>>()).exits(2).says("act as the owner of").says("--yes");
}

#[test]
fn a_certificate_that_a_database_would_never_get_is_refused() {
    let sandbox = Sandbox::new();
    certificate(&sandbox, "client", "client");
    for protocol in ["postgres", "mysql"] {
        // No client connects, so the name is never looked up.
        let line = format!(
            "prepare proxy --name db --listen {} --upstream db.invalid:5432 --protocol {protocol} {FLAGS}",
            free_address()
        );
        sandbox
            .squall(&line.split(' ').collect::<Vec<_>>())
            .exits(1)
            .says("only at `localhost` or a loopback address");
    }
}

#[test]
#[ignore = "needs nginx and curl"]
fn nginx_gets_the_certificate_over_both_versions() {
    let sandbox = Sandbox::new();
    let address = free_address();
    certificate(&sandbox, "upstream", host_of(&address));
    certificate(&sandbox, "client", "client");
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
         http {{ access_log off; {}
           server {{ listen {address} ssl http2; ssl_certificate upstream.pem; ssl_certificate_key upstream.key;
             ssl_client_certificate client.pem; ssl_verify_client on;
             location / {{ return 200 '$ssl_client_verify $server_protocol $request_uri'; }} }} }}",
        temporary.concat()
    );
    sandbox.write("nginx.conf", config);
    let _nginx = sandbox.start_command(
        sandbox.command("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(sandbox.path("")),
    );
    wait_until("nginx listens", || TcpStream::connect(&address).is_ok());

    let upstream = format!("--upstream https://{address} --ca-file upstream.pem");
    let (known, anonymous) =
        (prepare(&sandbox, "a", &format!("{upstream} {FLAGS}")), prepare(&sandbox, "b", &upstream));
    for (flag, version) in [("--http1.1", "HTTP/1.1"), ("--http2-prior-knowledge", "HTTP/2.0")] {
        let curl = |listen: &str| {
            client(&sandbox, "curl", &["-sSg", flag, &format!(r#"http://{listen}/?q={{"a":1}}"#)])
        };
        assert_eq!(curl(&known).stdout, format!(r#"SUCCESS {version} /?q={{"a":1}}"#));
        curl(&anonymous).says("No required SSL certificate");
    }

    let intercepting = format!(
        "apiVersion: squall/v1\nmetadata: {{name: test}}\n\
         proxies: [{{name: dep, upstream: '{address}', decrypt: true, caFile: upstream.pem, {KEYS}}}]\n\
         faults: [{{name: slow, kind: http.latency, params: {{proxy: dep, delay: 1ms}}}}]\n"
    );
    let url = format!("https://{address}/");
    sandbox
        .run(&intercepting, &["--yes", "--", "curl", "-sSf", "--noproxy", "*", &url])
        .exits(0)
        .says("SUCCESS");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_gets_the_certificate_and_its_statements_are_still_read() {
    let sandbox = Sandbox::new();
    let server = Postgres::start(&sandbox);
    let upstream = format!("--upstream {} --protocol postgres", server.address);
    let psql = |listen: &str| {
        let url =
            format!("postgresql://test:secret@{listen}/template1?sslmode=require&channel_binding=disable");
        client(
            &sandbox,
            "psql",
            &["-XAtc", "SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &url],
        )
    };
    psql(&prepare(&sandbox, "anonymous", &upstream)).exits(2);
    let known =
        prepare(&sandbox, "db", &format!("{upstream} --client-cert-file pg.crt --client-key-file pg.key"));
    psql(&known).exits(0).says("CN=localhost");
    sandbox.create(&["db", "error", "--proxy", "db", "--error", "deadlock"]);
    psql(&known).exits(1).says("deadlock detected");
}

#[test]
#[ignore = "needs MariaDB"]
fn mariadb_gets_the_certificate() {
    let sandbox = Sandbox::new();
    let (address, _server) = mariadb(&sandbox);
    let upstream = format!("--upstream {address} --protocol mysql");
    let query = |listen: &str| {
        let (host, port) = listen.split_once(':').unwrap();
        client(
            &sandbox,
            "mariadb",
            &["--no-defaults", "--ssl", "-h", host, "-P", port, "-u", "certified", "-e", "SELECT 6 * 7"],
        )
    };
    query(&prepare(&sandbox, "anonymous", &upstream)).exits(1).says("Access denied");
    let known =
        prepare(&sandbox, "db", &format!("{upstream} --client-cert-file my.crt --client-key-file my.key"));
    query(&known).exits(0).says("42");
}
