//! TLS on either leg of a proxy.

use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rcgen::{CertifiedKey, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign;

use crate::support::{Reply, Sandbox, Server, free_address, get, scenario, transcript};

/// A certificate resolver that notes the server name that each client asks for.
#[derive(Debug)]
struct Recording {
    key: Arc<sign::CertifiedKey>,
    names: Mutex<Vec<Option<String>>>,
}

impl ResolvesServerCert for Recording {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<sign::CertifiedKey>> {
        self.names.lock().unwrap().push(hello.server_name().map(str::to_owned));
        Some(self.key.clone())
    }
}

/// Makes a self-signed certificate for `host`, and writes it to `NAME.pem` and its key to `NAME.key`.
pub(crate) fn certificate(sandbox: &Sandbox, name: &str, host: &str) -> CertifiedKey<KeyPair> {
    let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    sandbox.write(&format!("{name}.pem"), made.cert.pem());
    sandbox.write(&format!("{name}.key"), made.signing_key.serialize_pem());
    made
}

/// Starts a server on `ip`, whose certificate for `host` is saved as `upstream.pem`. Returns its port and resolver too.
fn https_server(sandbox: &Sandbox, ip: &str, host: &str, body: String) -> (Server, u16, Arc<Recording>) {
    #[allow(deprecated, reason = "the provider that the product uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let made = certificate(sandbox, "upstream", host);
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let key = sign::CertifiedKey::from_der(vec![made.cert.der().clone()], key, &provider).unwrap();
    let recording = Arc::new(Recording { key: Arc::new(key), names: Mutex::default() });
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_cert_resolver(recording.clone());
    let server = Server::with_tls(format!("{ip}:0"), Some(config), move |_| Reply::Status(200, body.clone()));
    let port = server.address.rsplit_once(':').unwrap().1.parse().unwrap();
    (server, port, recording)
}

/// A scenario with a proxy that has `keys`, a fault on it, and a probe that calls it over TLS and trusts `ca.pem`.
fn through_tls(listen: &str, upstream: &str, keys: &str) -> String {
    scenario(&format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{upstream}', {keys}}}]\n\
         faults: [{{name: f, kind: http.latency, duration: 1s, params: {{proxy: dep, delay: 1ms}}}}]\n\
         probes: [{{url: 'https://{listen}/', caFile: ca.pem, interval: 100ms, timeout: 60s, \
                    expect: {{body: {{contains: fine}}}}}}]\n\
         hypotheses: [error_rate <= 0]"
    ))
}

#[test]
fn a_run_has_tls_on_both_legs_with_the_upstreams_host_and_name() {
    let sandbox = Sandbox::new();
    let (server, port, seen) = https_server(&sandbox, "127.0.0.1", "localhost", "x".repeat(300_000) + "fine");
    let keys = "caFile: upstream.pem, generateCa: ca.pem";
    let yaml = through_tls(&free_address(), &format!("https://localhost:{port}/api"), keys);
    // The second run replaces the first one's CA.
    for _ in 0..2 {
        sandbox.run(&yaml, &[]).exits(0);
    }
    let request = &server.requests()[0];
    assert!(request.path == "/api/" && request.head.contains(&format!("host: localhost:{port}\r\n")));
    assert_eq!(seen.names.lock().unwrap()[0].as_deref(), Some("localhost"));
    assert!(!sandbox.read("ca.pem").contains("PRIVATE"));
}

#[test]
fn a_listener_shows_the_users_certificate() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    certificate(&sandbox, "ca", listen.split_once(':').unwrap().0);
    sandbox.run(&through_tls(&listen, &server.address, "certFile: ca.pem, keyFile: ca.key"), &[]).exits(0);
}

#[test]
#[ignore = "needs IPv6 on loopback"]
fn a_listener_on_ipv6_loopback_has_a_certificate_for_that_address() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = TcpListener::bind("[::1]:0").unwrap().local_addr().unwrap().to_string();
    sandbox.run(&through_tls(&listen, &server.address, "generateCa: ca.pem"), &[]).exits(0);
    assert!(!server.requests().is_empty());
}

#[test]
fn an_upstream_is_called_only_if_its_certificate_is_trusted_and_has_its_name() {
    let sandbox = Sandbox::new();
    let (server, port, _) = https_server(&sandbox, "127.0.0.1", "localhost", String::new());
    let trusted = ["--ca-file", "upstream.pem"];
    for (host, flags, status) in
        [("localhost", &[][..], 502), ("127.0.0.1", &trusted, 502), ("localhost", &trusted, 200)]
    {
        assert!(server.requests().is_empty());
        let listen = free_address();
        let upstream = format!("https://{host}:{port}");
        let prepare = ["prepare", "proxy", "--name", "dep", "--listen", &listen, "--upstream", &upstream];
        sandbox.squall(&[&prepare, flags].concat()).exits(0);
        assert_eq!(get(&listen, "/"), Some(status), "{host} {flags:?}");
        sandbox.squall(&["revoke", "dep"]).exits(0);
    }
}

#[test]
fn a_faults_own_proxy_reaches_an_https_upstream_over_ipv6() {
    let (ip, host) =
        if TcpListener::bind("[::1]:0").is_ok() { ("[::1]", "::1") } else { ("127.0.0.1", "127.0.0.1") };
    let sandbox = Sandbox::new();
    let (_server, port, _) = https_server(&sandbox, ip, host, String::new());
    let roots = sandbox.path("upstream.pem");
    let sandbox = sandbox.with_env("SSL_CERT_FILE", roots.to_str().unwrap());
    let listen = free_address();
    let upstream = format!("https://{ip}:{port}");
    let id =
        sandbox.create(&["http", "latency", "--delay", "1ms", "--listen", &listen, "--upstream", &upstream]);
    assert_eq!(get(&listen, "/"), Some(200));
    sandbox.squall(&["destroy", &id]).exits(0);
}

#[test]
fn bad_keys_and_files_are_explained_before_any_fault_starts() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    certificate(&sandbox, "ca", "localhost");
    certificate(&sandbox, "other", "localhost");
    let precious = sandbox.read("other.key");
    for keys in [
        "certFile: ca.pem",
        "keyFile: ca.key",
        "certFile: ca.pem, keyFile: ca.key, generateCa: new.pem",
        "caFile: ca.pem",
        "generateCa: new.pem, protocol: tcp",
        "generateCa: sub/../new.pem",
        "generateCa: other.key",
        "generateCa: nowhere/new.pem",
        "certFile: nowhere.pem, keyFile: ca.key",
        "certFile: ., keyFile: ca.key",
        "certFile: other.key, keyFile: ca.key",
        "certFile: ca.pem, keyFile: ca.pem",
        "certFile: ca.pem, keyFile: other.key",
    ] {
        let run = sandbox.run(&through_tls(&free_address(), &free_address(), keys), &[]);
        run.exits(1)
            .record(&transcript)
            .never_says("`f` started")
            .never_says(precious.lines().nth(1).unwrap());
    }
    assert_eq!(sandbox.read("other.key"), precious);
}

#[test]
fn a_generated_ca_neither_leaves_the_folder_nor_replaces_that_of_a_running_proxy() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    let yaml = crate::support::proxied(&server.address, "http.timeout", "", "")
        .replace("name: dep,", "name: dep, generateCa: link/ca.pem,");
    sandbox.write("inner/test.chaos.yaml", yaml);
    std::os::unix::fs::symlink("..", sandbox.path("inner/link")).unwrap();
    sandbox.squall(&["run", "inner/test.chaos.yaml"]).exits(1).record(&transcript);
    assert!(!sandbox.has("ca.pem"));

    let prepare = |name| {
        sandbox.squall(&[
            "prepare",
            "proxy",
            "--name",
            name,
            "--listen",
            &listen,
            "--upstream",
            &server.address,
            "--generate-ca",
            "ca.pem",
        ])
    };
    prepare("first").exits(0);
    let ca = sandbox.read("ca.pem");
    prepare("second").exits(1).record(&transcript);
    assert_eq!(sandbox.read("ca.pem"), ca);
}
