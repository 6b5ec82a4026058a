//! A service whose calls a test writes as a closure, with a proxy for each of its dependencies.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

use super::reply;
use crate::support::{Finished, Reply, Request, Sandbox, Server, free_address};

/// How long the service waits for a dependency.
pub(super) const TIMEOUT: Duration = Duration::from_millis(700);
pub(super) const PROBE: &str = "{name: home, url: 'http://FRONT/', interval: 50ms, timeout: 20s}";

/// The addresses of the proxies, by name.
#[derive(Clone)]
pub(super) struct Dependencies(BTreeMap<String, String>);

impl Dependencies {
    pub(super) fn get(&self, name: &str) -> bool {
        self.send(name, "GET /", "", TIMEOUT)
    }

    pub(super) fn post(&self, name: &str, path: &str, body: &str) -> bool {
        self.send(name, &format!("POST {path}"), body, TIMEOUT)
    }

    /// Whether the request gets a 200 in time.
    pub(super) fn send(&self, name: &str, request: &str, body: &str, patience: Duration) -> bool {
        let call = || {
            let mut stream = TcpStream::connect(&self.0[name])?;
            let mut status = [0; 12];
            stream.set_read_timeout(Some(patience))?;
            let length = body.len();
            stream.write_all(
                format!("{request} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n{body}")
                    .as_bytes(),
            )?;
            stream.read_exact(&mut status).map(|()| status.ends_with(b"200"))
        };
        call().unwrap_or(false)
    }
}

pub(super) struct Gateway {
    pub(super) sandbox: Sandbox,
    pub(super) dependencies: Dependencies,
    front: Server,
    backend: Server,
}

impl Gateway {
    pub(super) fn new(
        names: &[&str],
        works: impl Fn(&Dependencies, &Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::with_backend(names, Server::new(|_| Reply::ok()), works)
    }

    /// Every proxy leads to `backend`.
    pub(super) fn with_backend(
        names: &[&str],
        backend: Server,
        works: impl Fn(&Dependencies, &Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        let dependencies =
            Dependencies(names.iter().map(|name| (name.to_string(), free_address())).collect());
        let own = dependencies.clone();
        let front = Server::new(move |request| reply(works(&own, request)));
        Self { sandbox: Sandbox::new(), dependencies, front, backend }
    }

    /// Writes `a.yaml`. `FRONT` and `BACKEND` in the text stand for those addresses.
    pub(super) fn write(&self, probes: &str, rest: &str) {
        let proxies = self.dependencies.0.iter().map(|(name, listen)| {
            format!("- {{name: {name}, listen: '{listen}', upstream: 'BACKEND', calledFromOutside: true}}\n")
        });
        let yaml = format!(
            "apiVersion: squall/v1\nmetadata: {{name: shop}}\nbaseline: 200ms\nrecover: 200ms\nproxies:\n{}\
             probes: [{probes}]\nhypotheses: [error_rate < 20%]\n{rest}\n",
            proxies.collect::<String>()
        );
        self.sandbox.write(
            "a.yaml",
            yaml.replace("FRONT", &self.front.address).replace("BACKEND", &self.backend.address),
        );
    }

    pub(super) fn squall(&self, line: &str) -> Finished {
        self.sandbox.squall(&line.split(' ').collect::<Vec<_>>())
    }

    /// Explores with the usual probe, and gives the result.
    #[track_caller]
    pub(super) fn explore(&self, exit: i32) -> Value {
        self.write(PROBE, "");
        self.explore_as_written(exit)
    }

    #[track_caller]
    pub(super) fn explore_as_written(&self, exit: i32) -> Value {
        self.squall("explore a.yaml --duration 1s --output json").exits(exit).json()
    }

    /// Runs the file of the finding with this id, which must be violated, and gives the run's reason.
    #[track_caller]
    pub(super) fn reproduce(&self, result: &Value, id: &str) -> String {
        self.squall(finding(result, id)["command"].as_str().unwrap().strip_prefix("squall ").unwrap())
            .exits(3);
        self.sandbox.report()["reason"].as_str().unwrap().to_owned()
    }
}

pub(super) fn ids(result: &Value) -> Vec<&str> {
    result["findings"].as_array().unwrap().iter().map(|finding| finding["id"].as_str().unwrap()).collect()
}

#[track_caller]
pub(super) fn finding<'a>(result: &'a Value, id: &str) -> &'a Value {
    let found = result["findings"].as_array().unwrap().iter().find(|finding| finding["id"] == id);
    found.unwrap_or_else(|| panic!("no {id} in {result:#}"))
}

/// Each dependency as `NAME=GRADE`.
pub(super) fn grades(result: &Value) -> String {
    let each = result["dependencies"].as_array().unwrap().iter();
    let each =
        each.map(|each| format!("{}={}", each["proxy"].as_str().unwrap(), each["grade"].as_str().unwrap()));
    each.collect::<Vec<_>>().join(" ")
}
