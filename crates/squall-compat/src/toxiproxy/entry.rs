//! One proxy as the API knows it. Its toxics outlast its listener.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use squall_proxy::{
    Action, Armed, Config, ConnectionAction, Control, Direction, Protocol, Proxy, Rule, StartError,
};
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::toxic::Toxic;
use super::wire::{Error, Fields};

const LOOKUP_LIMIT: Duration = Duration::from_secs(10);
/// Stands in for an upstream that cannot be used. It is never dialled, since every client is turned away first.
const NOWHERE: &str = "upstream.invalid:1";

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) listen: String,
    pub(super) upstream: String,
    pub(super) enabled: bool,
}

impl Settings {
    /// Reads a new proxy's name and settings.
    pub(super) fn read(fields: &Fields) -> Result<(String, Self), Error> {
        let name = fields.text("name")?.unwrap_or_default();
        let settings =
            Self { listen: String::new(), upstream: String::new(), enabled: true }.merged(fields)?;
        match [("name", name), ("upstream", &settings.upstream)].iter().find(|(_, text)| text.is_empty()) {
            Some((key, _)) => Err(Error::new(400, format!("missing required field: {key}"))),
            None => Ok((name.to_owned(), settings)),
        }
    }

    pub(super) fn merged(&self, fields: &Fields) -> Result<Self, Error> {
        Ok(Self {
            listen: fields.text("listen")?.unwrap_or(&self.listen).to_owned(),
            upstream: fields.text("upstream")?.unwrap_or(&self.upstream).to_owned(),
            enabled: fields.get("enabled", "true or false", Value::as_bool)?.unwrap_or(self.enabled),
        })
    }
}

/// The address at which a proxy with this `listen` is reported: the first of a name's, with IPv4 before IPv6.
async fn resolve(listen: &str) -> Option<SocketAddr> {
    let (host, port) = split(listen);
    let host = match unless_wildcard(host) {
        "" => "0.0.0.0",
        "localhost" => "127.0.0.1",
        host => host.trim_matches(['[', ']']),
    };
    timeout(LOOKUP_LIMIT, lookup_host((host, port.parse::<u16>().ok()?))).await.ok()?.ok()?.min()
}

fn split(address: &str) -> (&str, &str) {
    address.rsplit_once(':').unwrap_or((address, ""))
}

/// Gives the empty host for a wildcard. To Go either wildcard means both IPv4 and IPv6, as no host does here.
fn unless_wildcard(host: &str) -> &str {
    if matches!(host, "0.0.0.0" | "[::]") { "" } else { host }
}

pub(super) struct Entry {
    pub(super) name: String,
    /// The proxy's settings. While it is enabled, `listen` is the address that was bound.
    pub(super) settings: Settings,
    /// What is bound when it is enabled again. `localhost` is two addresses, of which `listen` shows one.
    bind_again: Option<String>,
    pub(super) control: Arc<Control>,
    running: Option<Proxy>,
    toxics: Vec<(Toxic, Armed)>,
    /// The upstream that the config file gave. The proxy starts with it even if it is not valid, as in Toxiproxy.
    tolerated_upstream: Option<String>,
    /// While the proxy runs with such an upstream: what is wrong with that, and the rule that turns clients away.
    refusal: Option<(String, Armed)>,
}

impl Entry {
    /// Creates a proxy, and starts it if it is enabled. It listens on `home` if it has no `listen`.
    pub(super) async fn new(name: String, settings: Settings, home: IpAddr) -> Result<Self, Error> {
        Self::tolerating(None, name, settings, home).await
    }

    /// Like [`Self::new`], for the config file, where there is no caller to refuse a bad upstream to.
    pub(super) async fn configured(name: String, settings: Settings, home: IpAddr) -> Result<Self, Error> {
        Self::tolerating(Some(settings.upstream.clone()), name, settings, home).await
    }

    async fn tolerating(
        tolerated_upstream: Option<String>,
        name: String,
        settings: Settings,
        home: IpAddr,
    ) -> Result<Self, Error> {
        let (bind_again, control, running, toxics, refusal) = Default::default();
        let mut entry =
            Self { name, settings, bind_again, control, running, toxics, tolerated_upstream, refusal };
        entry.start(home).await?;
        Ok(entry)
    }

    /// Why the proxy turns every client away, if it does.
    pub(super) fn upstream_problem(&self) -> Option<&str> {
        self.refusal.as_ref().map(|(problem, _)| problem.as_str())
    }

    /// Whether `other` has this proxy's upstream, and its listen address in any spelling.
    pub(super) async fn has_addresses_of(&self, other: &Settings) -> bool {
        let Settings { listen, upstream, .. } = &self.settings;
        if *upstream != other.upstream {
            return false;
        }
        // The same words need no lookup, which might fail or give another address this time.
        if *listen == other.listen || self.bind_again.as_ref() == Some(&other.listen) {
            return true;
        }
        let own = resolve(listen).await;
        own.is_some() && own == resolve(&other.listen).await
    }

    /// Applies new settings. If they cannot be used, the old ones come back.
    pub(super) async fn change(&mut self, wanted: Settings, home: IpAddr) -> Result<(), Error> {
        let has_moved = !self.has_addresses_of(&wanted).await;
        if !has_moved && wanted.enabled == self.settings.enabled {
            return Ok(());
        }
        let before = (self.settings.clone(), self.bind_again.clone());
        self.stop().await;
        self.bind_again.take_if(|_| wanted.listen != before.0.listen);
        self.settings = wanted;
        let started = self.start(home).await;
        if started.is_err() {
            (self.settings, self.bind_again) = before;
            self.resume(home).await;
        }
        started
    }

    /// Takes a [`Self::stop`] back. If another program has taken the port since, the proxy shows as disabled.
    pub(super) async fn resume(&mut self, home: IpAddr) {
        if self.running.is_none() {
            self.settings.enabled &= self.start(home).await.is_ok();
        }
    }

    pub(super) fn holds_port_of(&self, other: &Settings) -> bool {
        self.running
            .as_ref()
            .and_then(Proxy::local_addr)
            .is_some_and(|address| split(&other.listen).1.parse() == Ok(address.port()))
    }

    async fn start(&mut self, home: IpAddr) -> Result<(), Error> {
        let Settings { listen, upstream, enabled: true } = &self.settings else { return Ok(()) };
        let listen = match (&self.bind_again, split(listen)) {
            (Some(earlier), _) => earlier.clone(),
            _ if listen.is_empty() => SocketAddr::new(home, 0).to_string(),
            _ if !listen.contains(':') => listen.clone(),
            (_, (host, port)) => {
                format!("{}:{}", unless_wildcard(host), if port.is_empty() { "0" } else { port })
            }
        };
        let is_tolerated = self.tolerated_upstream.as_ref() == Some(upstream);
        let upstream =
            if upstream.starts_with(':') { format!("localhost{upstream}") } else { upstream.clone() };
        let host = split(&listen).0.to_owned();
        let config = Config { listen, upstream, protocol: Protocol::Tcp, ..Config::default() };
        let mut started = Proxy::start_with(config.clone(), self.control.clone()).await;
        let mut refusal = None;
        if is_tolerated && let Err(problem @ StartError::Upstream { .. }) = &started {
            let action = Action::Connection(Direction::Both, ConnectionAction::Refuse);
            let rule = self.control.arm(Rule { percent: 100.0, seed: 0, action }).map_err(Error::bad_body)?;
            refusal = Some((problem.to_string(), rule));
            started =
                Proxy::start_with(Config { upstream: NOWHERE.to_owned(), ..config }, self.control.clone())
                    .await;
        }
        let proxy = started.map_err(|error| {
            Error::new(
                if matches!(error, StartError::Upstream { .. }) { 400 } else { 500 },
                error.to_string(),
            )
        })?;
        if let Some(address) = proxy.local_addr() {
            self.settings.listen = address.to_string();
            self.bind_again = Some(format!("{host}:{}", address.port()));
        }
        (self.running, self.refusal) = (Some(proxy), refusal);
        Ok(())
    }

    /// Stops the proxy. On return the port is free and every connection is closed.
    pub(super) async fn stop(&mut self) {
        if let Some(proxy) = self.running.take() {
            proxy.shutdown(Duration::ZERO).await;
        }
        self.refusal = None;
    }

    pub(super) fn add_toxic(&mut self, fields: &Fields, seed: u64) -> Result<Value, Error> {
        let toxic = Toxic::identify(fields)?;
        if self.find_toxic(&toxic.name).is_ok() {
            return Err(Error::new(409, "toxic already exists"));
        }
        let toxic = toxic.merged(fields)?;
        let armed = self.control.arm(toxic.rule(seed)).map_err(Error::bad_body)?;
        Ok(self.toxics.push_mut((toxic, armed)).0.to_json())
    }

    pub(super) fn update_toxic(&mut self, name: &str, body: &[u8], seed: u64) -> Result<Value, Error> {
        let index = self.find_toxic(name)?;
        let (toxic, armed) = &mut self.toxics[index];
        let updated = toxic.clone().merged(&Fields::parse(body)?)?;
        armed.replace(updated.rule(seed)).map_err(Error::bad_body)?;
        *toxic = updated;
        Ok(toxic.to_json())
    }

    pub(super) fn remove_toxic(&mut self, name: &str) -> Result<(), Error> {
        drop(self.toxics.remove(self.find_toxic(name)?));
        Ok(())
    }

    pub(super) fn remove_toxics(&mut self) {
        self.toxics.clear();
    }

    fn find_toxic(&self, name: &str) -> Result<usize, Error> {
        let index = self.toxics.iter().position(|(toxic, _)| toxic.name == name);
        index.ok_or_else(|| Error::new(404, "toxic not found"))
    }

    pub(super) fn toxic(&self, name: &str) -> Result<Value, Error> {
        Ok(self.toxics[self.find_toxic(name)?].0.to_json())
    }

    pub(super) fn toxics(&self) -> Value {
        let mut toxics: Vec<_> = self.toxics.iter().map(|(toxic, _)| toxic).collect();
        toxics.sort_by_key(|toxic| toxic.direction != Direction::Upstream);
        toxics.into_iter().map(Toxic::to_json).collect()
    }

    pub(super) fn to_json(&self) -> Value {
        let Settings { listen, upstream, enabled } = &self.settings;
        json!({
            "name": self.name, "listen": listen, "upstream": upstream, "enabled": enabled,
            "Logger": {}, "toxics": self.toxics(),
        })
    }
}
