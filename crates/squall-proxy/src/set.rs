//! Running proxies by name.

use std::sync::Arc;

use crate::Proxy;

#[derive(Default)]
pub struct ProxySet {
    proxies: Vec<(Vec<String>, Arc<Proxy>)>,
}

impl ProxySet {
    /// Adds a proxy that answers to each of the names.
    pub fn insert(&mut self, names: Vec<String>, proxy: Proxy) {
        self.proxies.push((names, Arc::new(proxy)));
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Proxy>> {
        self.proxies.iter().find(|(names, _)| names.iter().any(|known| known == name)).map(|(_, proxy)| proxy)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Proxy>> {
        self.proxies.iter().map(|(_, proxy)| proxy)
    }
}
