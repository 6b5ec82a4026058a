//! Toxiproxy's HTTP API and config file, on Squall's data path. The caller carries the requests.

mod config;
mod entry;
mod ignored;
mod metrics;
mod populate;
mod toxic;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use squall_core::fault::Context;

use self::entry::{Entry, Settings};
pub use self::wire::Reply;
use self::wire::{Error, Fields};

/// The release whose API this is.
pub const VERSION: &str = "2.12.0";
pub const REQUEST_ID_HEADER: &str = "x-toxiproxy-request-id";

/// Few enough to fit into a pipe, so that a test suite which never reads stderr cannot block the server.
const MOST_WARNINGS: usize = 100;

pub struct Options {
    /// Where a proxy listens if it is given no address.
    pub home: IpAddr,
    pub seed: u64,
    pub proxy_metrics: bool,
    pub runtime_metrics: bool,
    /// Is told once of each key of a request that had no effect.
    pub warn: fn(&str),
}

pub struct Server {
    options: Options,
    proxies: BTreeMap<String, Entry>,
    seeds_given: usize,
    warned: BTreeSet<String>,
}

/// Keeps web pages, which can reach loopback, away from the API.
pub fn refuse_browser(user_agent: &[u8]) -> Option<Reply> {
    user_agent.starts_with(b"Mozilla/").then(|| Reply::text(403, "User agent not allowed"))
}

impl Server {
    pub fn new(options: Options) -> Self {
        Self { options, proxies: BTreeMap::new(), seeds_given: 0, warned: BTreeSet::new() }
    }

    /// Answers one request. The future must be run to its end, or a proxy may be left half changed.
    pub async fn answer(&mut self, method: &str, path: &str, body: &[u8]) -> Reply {
        let segments: Vec<_> =
            path.split('/').skip(1).map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let reply = self.route(method, &segments, body).await;
        let reply = reply.unwrap_or_else(|error| Reply::error(error.status, error.message()));
        if matches!((method, reply.status), ("POST" | "PATCH", 200 | 201))
            && let (Ok(asked), Ok(result)) = (wire::parse(body), wire::parse(reply.body.as_bytes()))
        {
            for warning in ignored::warnings(&asked, &result) {
                if self.warned.len() < MOST_WARNINGS && self.warned.insert(warning.clone()) {
                    (self.options.warn)(&warning);
                }
            }
        }
        reply
    }

    async fn route(&mut self, method: &str, path: &[&str], body: &[u8]) -> Result<Reply, Error> {
        let ok = |body: Value| Reply::json(200, &body);
        let home = self.options.home;
        Ok(match (method, path) {
            ("GET", ["version"]) => Reply {
                status: 200,
                content_type: Some("application/json;charset=utf-8"),
                body: format!("{{\"version\": \"{VERSION}\"}}\n"),
            },
            (_, ["metrics"]) if self.options.proxy_metrics || self.options.runtime_metrics => self.metrics(),
            ("POST", ["reset"]) => self.reset().await?,
            ("POST", ["populate"]) => {
                let (status, mut answer, done) =
                    match async { self.populate(populate::read(body)?).await }.await {
                        Ok(done) => (201, json!({}), done),
                        Err(error) => (error.status, error.to_json(), Vec::new()),
                    };
                answer["proxies"] = if done.is_empty() { Value::Null } else { done.into() };
                Reply::json(status, &answer)
            }
            ("GET", ["proxies"]) => {
                ok(self.proxies.iter().map(|(name, entry)| (name, entry.to_json())).collect())
            }
            ("POST", ["proxies"]) => {
                let (name, settings) = Settings::read(&Fields::parse(body)?)?;
                if self.proxies.contains_key(&name) {
                    return Err(Error::new(409, "proxy already exists"));
                }
                Reply::json(201, &self.create(name, settings).await?)
            }
            ("GET", ["proxies", name]) => ok(self.proxy(name)?.to_json()),
            ("POST" | "PATCH", ["proxies", name]) => {
                let entry = self.proxy(name)?;
                entry.change(entry.settings.merged(&Fields::parse(body)?)?, home).await?;
                ok(entry.to_json())
            }
            ("DELETE", ["proxies", name]) => {
                self.proxy(name)?.stop().await;
                self.proxies.remove(*name);
                Reply::EMPTY
            }
            ("GET", ["proxies", name, "toxics"]) => ok(self.proxy(name)?.toxics()),
            ("POST", ["proxies", name, "toxics"]) => {
                let seed = self.next_seed();
                ok(self.proxy(name)?.add_toxic(&Fields::parse(body)?, seed)?)
            }
            ("GET", ["proxies", name, "toxics", toxic]) => ok(self.proxy(name)?.toxic(toxic)?),
            ("POST" | "PATCH", ["proxies", name, "toxics", toxic]) => {
                let seed = self.next_seed();
                ok(self.proxy(name)?.update_toxic(toxic, body, seed)?)
            }
            ("DELETE", ["proxies", name, "toxics", toxic]) => {
                self.proxy(name)?.remove_toxic(toxic)?;
                Reply::EMPTY
            }
            (_, ["version" | "reset" | "populate" | "proxies"] | ["proxies", _])
            | (_, ["proxies", _, "toxics"] | ["proxies", _, "toxics", _]) => {
                Reply { status: 405, ..Reply::EMPTY }
            }
            _ => Reply::text(404, "404 page not found"),
        })
    }

    fn proxy(&mut self, name: &str) -> Result<&mut Entry, Error> {
        self.proxies.get_mut(name).ok_or_else(|| Error::new(404, "proxy not found"))
    }

    fn next_seed(&mut self) -> u64 {
        self.seeds_given += 1;
        Context::derive_seed(self.options.seed, self.seeds_given)
    }

    async fn create(&mut self, name: String, settings: Settings) -> Result<Value, Error> {
        let entry = Entry::new(name.clone(), settings, self.options.home).await?;
        Ok(self.proxies.entry(name).or_insert(entry).to_json())
    }

    /// A proxy that cannot listen does not keep the others from being reset.
    async fn reset(&mut self) -> Result<Reply, Error> {
        let mut outcome = Ok(());
        for entry in self.proxies.values_mut() {
            entry.remove_toxics();
            let enabled = Settings { enabled: true, ..entry.settings.clone() };
            outcome = outcome.and(entry.change(enabled, self.options.home).await);
        }
        outcome.map(|()| Reply::EMPTY)
    }

    fn metrics(&self) -> Reply {
        let parts = [
            self.options.proxy_metrics.then(|| metrics::of_proxies(self.proxies.values())),
            self.options.runtime_metrics.then(metrics::of_process),
        ];
        let content_type = Some("text/plain; version=0.0.4; charset=utf-8");
        Reply { status: 200, content_type, body: parts.into_iter().flatten().collect() }
    }
}
