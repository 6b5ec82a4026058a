//! Writes what a survey has found as a scenario, which holds no secret.

use std::time::Duration;

use serde_json::{Value, json};
use squall_core::document::Node;
use squall_core::map::Dependency;
use squall_core::scenario::{API_VERSION, DEFAULT_PROBE_TIMEOUT};
use squall_core::units::format_duration;
use squall_engine::{Nature, Page};

use super::{Survey, via};
use crate::failure::{Failure, Result};

/// Rounds up.
pub(crate) fn whole_seconds(time: Duration) -> Duration {
    Duration::from_secs(time.as_secs() + u64::from(time.subsec_nanos() > 0))
}

pub(crate) fn proxy_for(dependency: &Dependency) -> Value {
    json!({
        "name": dependency.name,
        "upstream": dependency.address,
        "from": dependency.edge.as_ref().map(|edge| &edge.from),
        "protocol": match dependency.protocol {
            protocol if protocol.is_http() => "http",
            database if !dependency.statements.is_empty() => database.name(),
            _ => "tcp",
        },
        "decrypt": dependency.decrypted.then_some(true),
    })
}

impl Survey {
    /// A scenario with the command and a proxy for each dependency that may get faults, but with no fault yet.
    /// `timeout` is how long a server's answer may take.
    pub(crate) fn document(&self, timeout: Option<Duration>) -> Result<Node> {
        let proxies: Value = self.targets().map(proxy_for).collect();
        let mut document = Node::from_json(
            &json!({ "apiVersion": API_VERSION, "metadata": { "name": self.name }, "proxies": proxies }),
        );
        let rest = match &self.clean.nature {
            Nature::Ends { .. } => json!({ "command": self.script }),
            Nature::Serves(pages) => self.of_server(pages, timeout)?,
            Nature::KeepsRunning if self.script.is_none() => {
                return Err(
                    Failure::error("no page was probed, so nothing can judge the stack").help("pass `--url`")
                );
            }
            Nature::KeepsRunning => {
                return Err(Failure::error(
                    "the command neither ended nor served a page, so nothing can judge it",
                )
                .help("pass `--url`; for a worker, write a scenario with `ready` and a `cmd` probe"));
            }
        };
        Node::from_json(&rest)
            .entries()
            .iter()
            .for_each(|entry| document.set(&entry.key, entry.node.clone()));
        Ok(document)
    }

    fn of_server(&self, pages: &[Page], timeout: Option<Duration>) -> Result<Value> {
        let slowest = pages.iter().map(|page| page.slowest).max().unwrap_or_default();
        let timeout =
            format_duration(timeout.unwrap_or(DEFAULT_PROBE_TIMEOUT.max(whole_seconds(4 * slowest))));
        let mut ready = None;
        let mut probes = Vec::new();
        for (index, page) in pages.iter().enumerate() {
            let url = page
                .found_at
                .map_or_else(|| self.urls[index].clone(), |address| format!("http://{address}/"));
            // A server need not have a page at `/`, but a page that a person named must work.
            if page.status >= if page.found_at.is_some() { 500 } else { 400 } {
                let output =
                    self.clean.output.iter().map(|output| format!("\nits last output:{}", output.quoted()));
                let shown = squall_core::secrets::public_url(&url);
                let message = format!(
                    "with no fault, {shown} answers with status {}{}",
                    page.status,
                    output.collect::<String>()
                );
                return Err(Failure::error(message).help("pass `--url` with a page that works for a GET"));
            }
            ready.get_or_insert_with(|| {
                page.found_at.map_or_else(|| url.clone(), |address| address.to_string())
            });
            // A fallback may answer with another status of success. With one sample at a time, a server that
            // handles one request at a time builds no queue that would look like a hang.
            let status = if page.status < 300 { json!("2xx") } else { json!(page.status) };
            probes.push(json!({
                "name": name_of(&url), "url": url, "via": via(&url).filter(|_| self.script.is_none()),
                "interval": "50ms", "timeout": timeout, "maxInFlight": 1,
                "expect": { "status": status },
            }));
        }
        Ok(json!({
            "services": self.script.as_ref().map(|script| {
                json!([{ "name": self.name, "command": script, "ready": ready, "readyTimeout": "60s" }])
            }),
            "baseline": "300ms",
            "recover": "500ms",
            "probes": probes,
            "hypotheses": ["error_rate < 5%"],
        }))
    }

    /// A scenario that runs as it is. It has one gentle delay, on the first dependency that is sure to feel it.
    pub fn starter(&self) -> Result<Node> {
        let mut document = self.document(None)?;
        let Some(target) = self.targets().find(|target| target.is_reached) else {
            let why = self.advice().unwrap_or_else(|| "the map says why each got none".to_owned());
            return Err(Failure::error("there is no dependency to put a fault on").help(why));
        };
        // A test suite may make thousands of calls, one after another.
        let (duration, delay) = if self.is_of_a_server() { (Some("3s"), "100ms") } else { (None, "10ms") };
        let fault = json!({
            "name": format!("{}-slow", target.name),
            "kind": if target.protocol.is_http() { "http.latency" } else { "tcp.latency" },
            "duration": duration,
            "params": { "proxy": target.name, "delay": delay },
        });
        // Under a delay, one sample at a time could not keep up.
        document.items_mut("probes").iter_mut().for_each(|probe| _ = probe.remove("maxInFlight"));
        document.set("faults", Node::from_json(&json!([fault])));
        Ok(document)
    }
}

/// A probe's name: the last part of its path, if that is a plain word.
fn name_of(url: &str) -> &str {
    let path = url.split(['?', '#']).next().unwrap_or_default();
    let last = path.split('/').skip(3).filter(|part| !part.is_empty()).last().unwrap_or("home");
    let is_word = last.len() <= 16
        && last.chars().all(|c| c.is_ascii_lowercase() || c == '-')
        && last != squall_core::load::NAME;
    if is_word { last } else { "page" }
}
