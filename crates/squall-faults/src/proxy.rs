//! How a fault names the proxy that it acts through, and finds it.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::address::{HostPort, Upstream};
use squall_core::diagnostic::Problem;
use squall_core::fault::{Context, Declaration, Layer, Plan, ProxyUse};
use squall_core::words::quote;
use squall_proxy::{ControlSocket, Proxy, ProxySet};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ProxyChoice {
    /// The name of the proxy to act through. Or give `listen` and `upstream`.
    proxy: Option<String>,
    /// Where a proxy of its own listens. Faults with the same `listen` share one.
    listen: Option<HostPort>,
    /// What that proxy forwards to.
    upstream: Option<Upstream>,
}

/// Where the proxy of a fault runs.
pub(crate) enum ProxyLocation<'a> {
    Here(&'a Proxy),
    /// In the process of `squall prepare proxy`.
    Prepared(ControlSocket),
}

impl ProxyChoice {
    pub(crate) fn check(&self) -> Vec<Problem> {
        let help = "give `proxy: NAME`, or both `listen` and `upstream`";
        match (&self.proxy, &self.listen, &self.upstream) {
            (Some(_), None, None) | (None, Some(_), Some(_)) => Vec::new(),
            (Some(_), ..) => vec![Problem::new("proxy", "the proxy is given in two ways", help)],
            (None, Some(_), None) => vec![Problem::new("listen", "`listen` needs an `upstream`", help)],
            (None, None, Some(_)) => vec![Problem::new("upstream", "`upstream` needs a `listen`", help)],
            (None, None, None) => vec![Problem::new("proxy", "the fault has no proxy to act through", help)],
        }
    }

    pub(crate) fn declaration(&self, layer: Layer, summary: String, intensity: f64) -> Declaration {
        Declaration { summary, intensity, proxy: self.declare(), layer, ..Declaration::default() }
    }

    fn declare(&self) -> Option<ProxyUse> {
        let inline =
            || Some(ProxyUse::Inline { listen: self.listen.clone()?, upstream: self.upstream.clone()? });
        self.proxy.clone().map(ProxyUse::Named).or_else(inline)
    }

    pub(crate) fn plan(&self) -> Plan<()> {
        let name =
            self.proxy.as_deref().map(quote).or(self.listen.as_ref().map(|listen| format!("on {listen}")));
        Plan::new((), format!("the proxy {}", name.unwrap_or_default()))
    }

    pub(crate) fn find<'a>(&self, cx: &'a Context) -> Result<ProxyLocation<'a>, Error> {
        let resources = &cx.site.resources;
        let here = resources.proxies.get::<ProxySet>().and_then(|proxies| proxies.get(&self.key()));
        match (here, resources.prepared_proxy.clone().map(ControlSocket)) {
            (Some(proxy), _) => Ok(ProxyLocation::Here(proxy)),
            (None, Some(socket)) => Ok(ProxyLocation::Prepared(socket)),
            (None, None) => Err(self.failed("it is not running")),
        }
    }

    pub(crate) fn failed(&self, why: impl Display) -> Error {
        Error::failed(format!("the proxy {}: {why}", quote(&self.key())))
    }

    fn key(&self) -> String {
        self.declare().map(|proxy| proxy.key()).unwrap_or_default()
    }
}
