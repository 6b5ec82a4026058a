//! `/populate`: puts a whole list of proxies in place, or none of it.

use serde_json::Value;

use super::Server;
use super::entry::{Entry, Settings};
use super::wire::{self, Error, Fields};

/// Each name that was given a new proxy, in order, and the proxy that it had before.
type Changes = Vec<(String, Option<Entry>)>;

pub(super) fn read(body: &[u8]) -> Result<Vec<(String, Settings)>, Error> {
    let read = wire::parse_proxies(body)?.into_iter().zip(1..).map(|(proxy, number)| {
        let read = Fields::of(proxy, "each proxy").and_then(|fields| Settings::read(&fields));
        read.map_err(|error| Error {
            status: 400,
            reason: format!("{} at proxy {number}", error.reason),
            ..error
        })
    });
    read.collect()
}

impl Server {
    pub(super) async fn populate(&mut self, listed: Vec<(String, Settings)>) -> Result<Vec<Value>, Error> {
        let mut done = Vec::new();
        let mut changes = Changes::new();
        for (name, settings) in listed {
            match self.place(name, settings, &mut changes).await {
                Ok(proxy) => done.push(proxy),
                Err(error) => {
                    self.take_back(changes).await;
                    return Err(error);
                }
            }
        }
        for mut replaced in changes.into_iter().filter_map(|(_, old)| old) {
            replaced.stop().await;
        }
        Ok(done)
    }

    /// Puts one proxy in place. The one that it replaces keeps running, unless its port is needed.
    async fn place(
        &mut self,
        name: String,
        settings: Settings,
        changes: &mut Changes,
    ) -> Result<Value, Error> {
        if let Some(kept) = self.proxies.get(&name)
            && kept.has_addresses_of(&settings).await
        {
            return Ok(kept.to_json());
        }
        changes.push((name.clone(), self.proxies.remove(&name)));
        loop {
            let cannot_listen = match self.create(name.clone(), settings.clone()).await {
                Err(error) if error.status == 500 => error,
                outcome => return outcome,
            };
            let mut replaced = changes.iter_mut().filter_map(|(_, old)| old.as_mut());
            replaced.find(|old| old.holds_port_of(&settings)).ok_or(cannot_listen)?.stop().await;
        }
    }

    /// Undoes the changes in reverse order, so that each port is free before its earlier owner asks for it.
    async fn take_back(&mut self, changes: Changes) {
        for (name, old) in changes.into_iter().rev() {
            if let Some(mut new) = self.proxies.remove(&name) {
                new.stop().await;
            }
            if let Some(mut old) = old {
                old.resume(self.options.home).await;
                self.proxies.insert(name, old);
            }
        }
    }
}
