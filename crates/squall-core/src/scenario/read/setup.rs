//! Reads the proxies and services, which stay up for the whole run.

use std::num::NonZeroU16;

use super::Draft;
use crate::address::Upstream;
use crate::diagnostic::Problem;
use crate::document::{Node, decode};
use crate::policy::Need;
use crate::scenario::{Protocol, Proxy, Ready, Service};
use crate::words::quote;

impl Draft<'_> {
    pub(super) fn read_proxies(&mut self) {
        for node in self.list("proxies") {
            self.read_proxy(node);
        }
    }

    pub(super) fn read_proxy(&mut self, node: &Node) {
        let Some(proxy) = self.decode_proxy(node) else { return };
        if self.scenario.environment.proxies.iter().any(|known| known.name == proxy.name) {
            self.repeated_name("proxies", node, &proxy.name);
        }
        let known = &self.scenario.environment.proxies;
        let upstream = proxy.upstream.address();
        match &proxy.listen {
            Some(listen) if known.iter().any(|known| known.listens_on(listen)) => {
                let message = format!("two proxies listen on {listen}");
                self.found.error(node.origin_of("listen"), message, "give each its own port");
            }
            None if known.iter().any(|known| {
                known.listen.is_none()
                    && known.placement.place() == proxy.placement.place()
                    && known.upstream.address().is_same_place(upstream)
            }) =>
            {
                let message = format!("two proxies take the connections {}", proxy.describe_connections());
                self.found.error(
                    node.origin_of("upstream"),
                    message,
                    "keep one, and put all the faults on it",
                );
            }
            _ => {}
        }
        self.add_proxy(Proxy { folder: self.folder_of(node), ..proxy }, node);
    }

    /// Decodes an entry of `proxies`, and checks its `from` or `into`.
    fn decode_proxy(&mut self, node: &Node) -> Option<Proxy> {
        let mut whole = node.clone();
        if node.get("into").is_some() && node.get("upstream").is_none() {
            // The upstream is the container's own port. A port that is wrong is reported under its own key.
            let port = node.get_str("port").and_then(|port| port.trim().parse::<NonZeroU16>().ok());
            let own = format!("localhost:{}", port.unwrap_or(NonZeroU16::MIN));
            whole.set("upstream", Node::scalar(&own, node.origin_of("port")));
        }
        let proxy = decode::<Proxy>(&whole, self.found)?;
        // A blank place must not turn this into a proxy for the programs on this machine.
        let blank = ["from", "into"]
            .into_iter()
            .find(|key| node.entry(key).is_some_and(|entry| entry.node.is_null()));
        let no_place = |key| {
            let help = "write `{container: NAME}`, `{composeService: NAME}` or `{pods: SELECTOR}`";
            Problem::new(key, format!("`{key}` names no container and no pods"), help)
        };
        let problem = blank.map(no_place).or_else(|| proxy.placement_problem(node.get("upstream").is_some()));
        if !self.found.accept(node, Vec::from_iter(problem)) {
            return None;
        }
        let Some((key, place)) = proxy.placement.place() else { return Some(proxy) };
        let written = node.get(key).unwrap_or(node);
        self.found.accept(written, place.check());
        match (&place.pods, &place.container) {
            (Some(pods), _) => {
                self.found.accept(written.get("pods").unwrap_or(written), pods.check());
                self.needs(pods.needs(), &written.origin);
            }
            (None, Some(container)) => self.needs([Need::Container(container.clone())], &written.origin),
            // Which containers need a grant is known once the service has been looked up.
            (None, None) if place.compose_service.is_some() => {}
            (None, None) => _ = self.found.accept(node, vec![no_place(key)]),
        }
        Some(proxy)
    }

    /// Checks a proxy and adds it to the scenario. `node` is the map with its `listen` and `upstream`.
    pub(super) fn add_proxy(&mut self, proxy: Proxy, node: &Node) {
        let (upstream, at) = (proxy.upstream.address(), node.origin_of("upstream"));
        if proxy.listens_on(upstream)
            || (upstream.is_loopback()
                && proxy.is_reached_by(upstream)
                && proxy.listen.as_ref().is_some_and(|listen| !listen.is_loopback()))
        {
            self.found.error(
                at,
                "this proxy would forward to itself",
                "`upstream` is the real dependency, on another port",
            );
        }
        if let Upstream::Url(url) = &proxy.upstream {
            let url = url.expose();
            if proxy.protocol.is_some_and(|protocol| protocol != Protocol::Http) {
                self.found.error(
                    at,
                    "this proxy cannot forward to such a URL",
                    "write `HOST:PORT`, or give it `protocol: http`",
                );
            } else if url.query().is_some() || !url.username().is_empty() || url.password().is_some() {
                self.found.error(
                    at,
                    "an upstream takes no credentials or query",
                    "the client's own are passed on",
                );
            }
        }
        self.found.accept(node, Vec::from_iter(proxy.interception_problem().or_else(|| proxy.tls_problem())));
        let generates = &proxy.tls.generate_ca;
        if generates.is_some()
            && self.scenario.environment.proxies.iter().any(|known| known.tls.generate_ca == *generates)
        {
            let message = "two proxies write their CA to this file";
            self.found.error(node.origin_of("generateCa"), message, "give each its own");
        }
        proxy.listen.iter().for_each(|listen| self.uses_address(listen, node.origin_of("listen")));
        // Whether the upstream of a proxy that moves in needs a grant is known once its name has been looked up.
        if proxy.place().is_none() {
            self.uses_address(upstream, at);
        }
        self.scenario.environment.proxies.push(proxy);
    }

    pub(super) fn read_services(&mut self) {
        for node in self.list("services") {
            let Some(mut service) = decode::<Service>(node, self.found) else { continue };
            if self.scenario.environment.services.iter().any(|known| known.name == service.name) {
                self.repeated_name("services", node, &service.name);
            }
            let is_unusable = |name: &str| name.is_empty() || name.contains(['=', '\0']);
            if let Some(name) = service.env.keys().find(|name| is_unusable(name)) {
                let message = format!("{} cannot be the name of a variable", quote(name));
                self.found.error(node.origin_of("env"), message, "write `NAME: value`");
            }
            if let Some(ready) = service.ready_address() {
                self.uses_address(ready.address(), node.origin_of("ready"));
                self.check_ready_is_its_own(ready, node);
            }
            self.runs_command("service", &service.name, &service.command, node.origin_of("command"));
            if let Some(Ready::Command(command)) = &service.ready {
                self.runs_command("`ready` of service", &service.name, command, node.origin_of("ready"));
            }
            service.folder = self.folder_of(node);
            self.scenario.environment.services.push(service);
        }
    }

    /// Reports a `ready` address that an earlier service has too. That service would answer for this one, which would
    /// then count as ready even if it never started.
    fn check_ready_is_its_own(&mut self, ready: &Upstream, node: &Node) {
        let address = ready.address();
        let is_the_same =
            |other: &Upstream| address.may_reach(other.address()) || other.address().may_reach(address);
        if let Some(earlier) = self
            .scenario
            .environment
            .services
            .iter()
            .find(|known| known.ready_address().is_some_and(is_the_same))
        {
            self.found.error(
                node.origin_of("ready"),
                format!(
                    "service {} is ready at the same address, so it would answer for this one",
                    quote(&earlier.name)
                ),
                "give this service an address that only it listens on, or leave out its `ready`",
            );
        }
    }

    fn repeated_name(&mut self, list: &str, node: &Node, name: &str) {
        self.found.error(
            node.origin_of("name"),
            format!("two {list} are named {}", quote(name)),
            "rename one",
        );
    }
}
