//! Gives each proxy a protocol that all of its faults can act on.

use super::Draft;
use crate::address::Upstream;
use crate::diagnostic::Origin;
use crate::document::Node;
use crate::fault::Layer;
use crate::scenario::{Protocol, Proxy};
use crate::words::quote;

impl Draft<'_> {
    /// Adds a proxy that a fault describes in its own parameters.
    pub(super) fn add_inline_proxy(&mut self, mut proxy: Proxy, layer: &Layer, params: &Node) {
        proxy.protocol.take_if(|_| *layer != Layer::Connections);
        let name = proxy.name.clone();
        self.add_proxy(proxy, params);
        self.settle_protocol(&name, layer, params.origin_of("upstream"));
    }

    /// Checks that a fault on `layer` can act through the proxy, and narrows the proxy's protocol if that is open.
    pub(super) fn settle_protocol(&mut self, name: &str, layer: &Layer, origin: &Origin) {
        let is_inline = !self.names_in("proxies").contains(&name);
        let Some(proxy) = self.scenario.environment.proxies.iter_mut().find(|proxy| proxy.name == name)
        else {
            return;
        };
        if *layer == Layer::Connections {
            return;
        }
        // A proxy that faults describe inline reads what any of them needs, whatever their order.
        proxy.protocol.take_if(|protocol| is_inline && *protocol == Protocol::Tcp);
        let is_web = matches!(proxy.upstream, Upstream::Url(_));
        let known = proxy.protocol.or(is_web.then_some(Protocol::Http));
        let other_listen = "give this fault another `listen`";
        let (what, help) = match (layer, known) {
            (Layer::Requests, _) if proxy.place().is_some() && proxy.upstream.is_https() => (
                "passes TLS on unread, and cannot see requests".to_owned(),
                "choose one of the `tcp.*` kinds".to_owned(),
            ),
            (Layer::Requests, _) if proxy.listen.is_none() && proxy.upstream.is_https() && !proxy.decrypt => {
                (
                    "passes TLS on unread, and cannot see requests".to_owned(),
                    "give it `decrypt: true`, or choose one of the `tcp.*` kinds".to_owned(),
                )
            }
            (Layer::Requests, None) if proxy.reads_statements => (
                "has a fault on statements, so it sees no requests".to_owned(),
                "give each dependency its own proxy".to_owned(),
            ),
            (Layer::Requests, None | Some(Protocol::Http)) => return proxy.protocol = Some(Protocol::Http),
            (Layer::Requests, Some(Protocol::Tcp)) => (
                "passes on bytes and cannot see requests".to_owned(),
                "give it `protocol: http`, or choose one of the `tcp.*` kinds".to_owned(),
            ),
            (Layer::Statements(_), known) if known.is_none_or(|known| layer.works_under(known)) => {
                return proxy.reads_statements = true;
            }
            (Layer::Statements(needed), Some(known)) if Protocol::DATABASES.contains(&known) => {
                let needed: Vec<String> = needed.iter().map(|protocol| quote(protocol.name())).collect();
                (
                    format!("speaks {}, which has no such error", quote(known.name())),
                    format!(
                        "only {} can give it; `squall faults` describes the errors",
                        needed.join(" and ")
                    ),
                )
            }
            (Layer::Statements(_), _) => (
                "does not see statements".to_owned(),
                if is_inline {
                    other_listen
                } else {
                    "give it a `HOST:PORT` upstream, and `protocol: postgres`, `mysql` or `redis`"
                }
                .to_owned(),
            ),
            _ => (
                "is for a database, and sees no requests".to_owned(),
                "choose one of the `db.*` or `tcp.*` kinds".to_owned(),
            ),
        };
        self.found.error(origin, format!("proxy {} {what}", quote(name)), help);
    }
}
