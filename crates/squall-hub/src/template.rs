//! Builds a starter scenario around a kind's example. The example's parameters decide its proxies, services and probe.

use serde_json::json;
use squall_core::fault::{KindEntry, Surface};

const THROUGH_A_PROXY: &str = r#"
# Faults act on what passes through this proxy. Set `upstream` to the dependency's address.
proxies:
  - {name: dependency, listen: "127.0.0.1:18080", upstream: "127.0.0.1:8080"}

# To test a service that calls the dependency, start it here, pointed at the proxy,
# and aim the probe below at the service.
# services:
#   - name: app
#     command: ./app --dependency 127.0.0.1:18080
#     ready: http://127.0.0.1:3000/healthz
"#;

const ONLY_HTTP: &str = "
# This proxy speaks HTTP. For a database or a cache, start from `squall new --kind db.latency`.
";

const BEFORE_A_DATABASE: &str = r#"
# Faults act on what passes through this proxy. Set `upstream` to the address of the database, cache or broker.
proxies:
  - {name: dependency, protocol: tcp, listen: "127.0.0.1:18080", upstream: "127.0.0.1:5432", calledFromOutside: true}

# Point your service at the proxy, and aim the probe below at the service. Start it yourself, or here:
# services:
#   - name: app
#     command: ./app --dependency 127.0.0.1:18080
#     ready: http://127.0.0.1:3000/healthz
#
# Without a service, call through the proxy with the dependency's own client, in place of the probe below:
#   - {name: query, type: cmd, command: "pg_isready -h 127.0.0.1 -p 18080"}
"#;

const INTERCEPTED: &str = r#"
# With no `listen`, the proxy takes the service's own connections to `upstream`. Set that to the dependency's address.
proxies:
  - {name: dependency, upstream: "127.0.0.1:5432"}

# Started before the run and stopped after it. Put your own command here.
services:
  - {name: app, command: ./app, ready: "127.0.0.1:3000"}
"#;

const ON_A_SERVICE: &str = r#"
# Started before the run and stopped after it. Put your own command here.
services:
  - name: app
    command: python3 -m http.server 18080 --bind 127.0.0.1
    ready: 127.0.0.1:18080
    restart: true
"#;

const IN_A_CLUSTER: &str = "
# Put your own namespace and workload in the fault, and their Service in the probe.
# Name the cluster with `--context NAME` when you run it.
";

const ON_A_CONTAINER: &str = "
# Start your containers first, and aim the probe at a published port of a service that needs this one.
# Allow the fault with `--allow-container NAME` when you run it.
";

const BESIDE_A_SERVICE: &str = "
# Start your service first, and aim the probe at a page that the fault could affect.
";

const QUICK: &[&str] = &["error_rate < 5%", "p95 < 1s", "recovery < 2s"];

/// What a scenario holds besides its fault.
struct Surroundings {
    setup: String,
    /// The YAML keys of the scenario's only probe.
    probe: String,
    duration: &'static str,
    hypotheses: &'static [&'static str],
}

impl Surroundings {
    fn new(setup: &str, url: &str) -> Self {
        Self { setup: setup.to_owned(), probe: format!("url: \"{url}\""), duration: "10s", hypotheses: QUICK }
    }

    fn of(kind: &KindEntry) -> Self {
        let given = |key| kind.about.example.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
        if kind.is_plugin {
            Self::new(BESIDE_A_SERVICE, "http://127.0.0.1:8080/")
        } else if given("proxy").is_some() {
            let proxied = Self::new(THROUGH_A_PROXY, "http://127.0.0.1:18080/");
            match kind.about.acts_on {
                Surface::TcpConnections => Self::new(BEFORE_A_DATABASE, "http://127.0.0.1:3000/"),
                Surface::Statements | Surface::ConnectAttempts => {
                    Self::new(INTERCEPTED, "http://127.0.0.1:3000/")
                }
                Surface::GrpcCalls => {
                    Self { probe: r#"type: grpc, url: "http://127.0.0.1:18080""#.into(), ..proxied }
                }
                _ => Self { setup: proxied.setup.clone() + ONLY_HTTP, ..proxied },
            }
        } else if given("service").is_some() {
            Self::new(ON_A_SERVICE, "http://127.0.0.1:18080/")
        } else if let Some(namespace) = given("namespace") {
            let service = given("deployment").unwrap_or("web");
            Self {
                setup: IN_A_CLUSTER.to_owned(),
                probe: format!("url: \"http://{service}.{namespace}.svc:8080/\", via: cluster"),
                duration: "30s",
                hypotheses: &["error_rate < 1%", "p95 < 1s"],
            }
        } else if kind.about.acts_on == Surface::Containers {
            Self::new(ON_A_CONTAINER, "http://127.0.0.1:8080/")
        } else {
            // A kind that calls a service is probed at that service.
            let address = given("url").and_then(|url| url.split('/').nth(2));
            Self::new(BESIDE_A_SERVICE, &format!("http://{}/", address.unwrap_or("127.0.0.1:8080")))
        }
    }
}

pub fn template(name: &str, kind: &KindEntry) -> String {
    let Surroundings { setup, probe, duration, hypotheses } = Surroundings::of(kind);
    let fault = example(kind, "  ").replacen("duration: 10s", &format!("duration: {duration}"), 1);
    let hypotheses: String = hypotheses.iter().map(|each| format!("  - {each}\n")).collect();
    // A JSON string is a YAML string, whatever the name holds.
    let name = json!(name);
    let kind = kind.about.name;
    format!(
        "apiVersion: squall/v1
metadata:
  name: {name}
{setup}
baseline: 3s
recover: 5s

# `squall faults {kind}` lists the parameters.
faults:
{fault}
probes:
  - {{name: home, {probe}, interval: 100ms}}

# What must stay true. The run passes only if these hold and the fault landed.
hypotheses:
{hypotheses}"
    )
}

/// The kind as an entry of `faults`, at the given indentation.
pub fn example(kind: &KindEntry, indent: &str) -> String {
    let name = kind.about.name.rsplit('.').next().unwrap_or_default();
    let head = [format!("- name: {name}"), format!("  kind: {}", kind.about.name), "  duration: 10s".into()];
    let head = head.into_iter().chain((!kind.about.example.is_empty()).then(|| "  params:".to_owned()));
    let params = kind.about.example.iter().map(|(key, value)| format!("    {key}: {value}"));
    head.chain(params).map(|line| format!("{indent}{line}\n")).collect()
}
