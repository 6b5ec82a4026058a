//! The running proxies of a run, by name.

use std::sync::{Arc, OnceLock};

use crate::proxy::Proxy;

/// A set that can grow while others read it. No proxy leaves it, so a reference to one stays good.
#[derive(Default)]
pub struct ProxySet {
    first: OnceLock<Box<Member>>,
}

struct Member {
    names: Vec<String>,
    proxy: Arc<Proxy>,
    next: OnceLock<Box<Member>>,
}

impl ProxySet {
    /// Adds a proxy that answers to each of the names, except those that an earlier proxy has.
    pub fn insert(&self, names: Vec<String>, proxy: impl Into<Arc<Proxy>>) {
        let mut member = Box::new(Member { names, proxy: proxy.into(), next: OnceLock::new() });
        // Another thread may take the last place first.
        while let Err(rejected) = self.members().last().map_or(&self.first, |last| &last.next).set(member) {
            member = rejected;
        }
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Proxy>> {
        self.members()
            .find(|member| member.names.iter().any(|known| known == name))
            .map(|member| &member.proxy)
    }

    /// Every proxy, in the order in which they were added.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Proxy>> {
        self.members().map(|member| &member.proxy)
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        std::iter::successors(self.first.get(), |member| member.next.get()).map(|member| &**member)
    }
}
